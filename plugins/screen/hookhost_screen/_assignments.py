"""Finds the values that are given to the names of credentials, in config files and in code.

Every pattern here reads a bounded stretch or consumes what it reads, so the time stays linear.
"""

import re
from collections.abc import Iterator

from ._hints import ASSIGNMENT, LONGEST_NAME, NAME_ENDING
from ._names import AUTHORIZATION, Kind, is_credential, is_word_password, kind_of
from ._text import Span, compile_bytes
from ._values import is_wordy, mentions_secrets

# The end of a name, and in a lookahead one of the ways to give it a value.
_NAMED = re.compile(
    NAME_ENDING
    + r"""(?=
      (?P<typed>    (?::[ ]?&?\w{1,20}|[ ]string)[ ]=[ ](?=[bru]?["']) )  # password: str = "x"
    | (?P<default>  (?:["'][\])])?[ ](?:\|\||\?\?|or)[ ](?=["']) )  # env.PASSWORD || "x"
    | (?P<assigned> ["'`]?\]?[ \t]{0,40} (?: \??=(?!=|~[\s/])>? | :(?!:)=? )
                    (?: [ ][|>]-?\s{1,80} | \s{0,80}(?=["']) | [ \t]{0,40} ) )
    | (?P<paired>   ["']?,?\s{0,80}["']?[vV]alue["']?[ ]?[:=][ ]? ) # name: PASSWORD, value: x
    | (?P<argument> ["'],[ ]?(?=["']) | [ (](?=["']) )              # setenv("PASSWORD", "x")
    | (?P<element>  >(?=[^<\s]) )                                   # <password>x</password>
    | (?P<word>     [ ](?![-=]) )                                   # --password x
    )""",
    re.VERBOSE | re.ASCII,
)
_HINT = compile_bytes(ASSIGNMENT)
_OVERLAP, _LOOKAHEAD = 3, 96
_NAME = re.compile(r"[\w.-]*", re.ASCII)
_QUOTED = re.compile(r"""[bru]?(["'`])((?:(?!\1)[^\\\n\0]|\\.){1,8192}+)\1""")
_WORD = re.compile(r"""(["']?)([a-z][a-z-]{3,63}+)\1""")
_LONG = 256
# It ends at white space, a quote, an escaped line break, a closing tag or the next parameter.
_BARE = re.compile(
    r"""(?![bfru]?["'])(?:(?![;&,][A-Za-z][\w.]{1,40}=|</\w+>|'(?!\w)|\\++[nrt"])[^\s"`\0\x1b])"""
    f"{{1,{_LONG}}}",
    re.ASCII,
)
_REST_OF_TOKEN = re.compile(r"[\w.+/=~%-]*", re.ASCII)
# A line may be indented, commented out, in a diff, or numbered as an editor or grep does it.
_LINE_START = re.compile(r"(?:[\n\0]|\d[:\t-]|\w:|\xe2\x86\x92)[ \t#>+-]*+(?:export |ENV )?\Z")
_LINE_END = re.compile(r"[ \t]{0,80}(?:[\r\n\0]|\Z)|[ \t]{1,80}\#")
_DIRECTIVE = re.compile(r"(?:ENV |login \S{1,80}\s{1,40})\Z")
# Prose says "set DB_PASSWORD first" too, so here a plain word is no password.
_SET = re.compile(r"\bset(?:env|x| -\w{1,4})? (?:\S{1,80}:)?\Z")
_EXPRESSION = re.compile(r"[!&*@$(\[]{0,2}([A-Za-z_]\w*)(?:[(\[<]|(?:\??\.|->|::)[A-Za-z_#])")
_PAST_A_QUOTE = re.compile(r"""["'`][^\s\0]{1,80}(?=[\r\n\0]|\Z)""")
_FIELDS = re.compile(r"\w{0,40}:")
# Code assigns inside a function, so it is indented. An ini file does not indent.
_MARGIN = re.compile(r"(?:[\n\0]|\d[:\t-]|\w:|\xe2\x86\x92)[+-]?\Z")
_CODE_GOES_ON = re.compile(r"[^\n\0]{0,200}\n(?:[ \t\d:+-]|\xe2\x86\x92){0,80}+[)}.,?]")
_OPERATORS = re.compile(r"[(){}\[\]|<>,;?]|&&")


def assignments(data: bytes) -> Iterator[Span]:
    text, done = data.decode("latin-1"), 0  # One character for each byte, so that offsets agree.
    for match in _names(data, text):
        if match.start() < done:
            continue
        before = "\n" + text[max(0, match.start() - LONGEST_NAME) : match.start()]
        stem = _matched(_NAME, before[::-1], 0)[::-1].lstrip("-")
        name, before = stem + match[0], before.removesuffix(stem)
        if before.endswith("\\") and stem.startswith(("n", "r", "t")):
            continue  # It follows an escape, and is seen when the text is read without those.
        if before[-1] == "/" and before[-2:-1].isalnum():
            continue  # The name of a file.
        if (kind := kind_of(name)) and (span := _value(text, match, before, name, kind)):
            done = span[1]
            if span[0] < span[1]:
                yield span


def _names(data: bytes, text: str) -> Iterator[re.Match[str]]:
    """RE2 finds the places many times quicker, but cannot look ahead as `_NAMED` does."""
    position = 0
    while hint := _HINT.search(data, position):
        start, end = hint.span()
        position = max(start + 1, end - _OVERLAP)
        for match in _NAMED.finditer(text, start, end + _LOOKAHEAD):
            if match.start() >= end:
                break
            position = max(position, match.end())
            yield match


def _value(text: str, match: re.Match[str], before: str, name: str, kind: Kind) -> Span | None:
    """Where the value of a named credential is, unless what follows the name is not one.

    An empty span passes over a long value that is no secret, so that it is read only once.
    """
    form = match.lastgroup or ""
    start, sign = match.end(form), match[form]
    directive = form == "word" and _DIRECTIVE.search(before) is not None
    if form == "word" and not (directive or before.endswith("--") or _SET.search(before)):
        return None
    if sign == ":" and (before.endswith(":") or _FIELDS.match(text, start)):
        return None  # One of many fields, as in an ARN or /etc/passwd.
    if name == "PASS" and not sign.strip().startswith("="):  # A test runner's verdict.
        return None
    if form == "argument" and not _labels_an_argument(name, kind, sign, before):
        return None
    quoted = _QUOTED.match(text, start)
    if kind == "header" and (header := AUTHORIZATION.match(text, start + bool(quoted))):
        return header.span(1) if is_credential(name, header[0]) else None
    # As a shell, an env file or a command line has it, where a bare word is not a variable.
    setting = directive or (sign == "=" and (name.isupper() or before.endswith("--")))
    if quoted and setting and quoted[1] == "`":  # The shell runs it.
        return None
    if form == "assigned" and (word := _word_in_config(text, start, before, name, sign)):
        return word
    if quoted:
        setting |= form not in ("argument", "default") and name.isupper() and " " not in quoted[2]
        return quoted.span(2) if is_credential(name, quoted[2], setting=setting) else None
    return _bare_value(text, match, before, name, setting=setting)


def _word_in_config(text: str, start: int, before: str, name: str, sign: str) -> Span | None:
    """A password that is a plain word, on a line of its own as YAML or an ini file has it."""
    word = _WORD.match(text, start)
    if not (word and is_word_password(name, word[2]) and _LINE_END.match(text, word.end())):
        return None
    if sign.strip() == "=":
        is_config = _MARGIN.search(before)
    else:
        is_config = _LINE_START.search(before) if sign.startswith(": ") else None
    return word.span(2) if is_config and not _CODE_GOES_ON.match(text, start) else None


def _bare_value(
    text: str, match: re.Match[str], before: str, name: str, *, setting: bool
) -> Span | None:
    form = match.lastgroup or ""
    start, sign = match.end(form), match[form]
    value = _matched(_BARE, text, start)
    if form == "element" and not text.startswith("</", start + len(value)) and len(value) < _LONG:
        return None
    if len(value) == _LONG:
        stop = start + _LONG
        secret = is_credential(name, value) and not _OPERATORS.search(value)
        return (start, stop + len(_matched(_REST_OF_TOKEN, text, stop))) if secret else (stop, stop)
    if setting and value and _LINE_START.search(before):
        value += _matched(_PAST_A_QUOTE, text, start + len(value))
    alone = bool(_LINE_END.match(text, start + len(value)) and _LINE_START.search(before))
    # YAML under a name in capitals is an environment, as Compose and Kubernetes have it.
    if name.isupper() and (form == "paired" or (alone and sign == ": ")):
        setting = not (value[:1].isupper() and value.isalpha())  # That is the name of a type.
    if (trimmed := value.rstrip(",;)]}")) != value and not (alone and _ends_password(value)):
        if sign.endswith(" ") and trimmed.isidentifier() and (alone or is_wordy(trimmed)):
            return None
        value, setting, alone = trimmed, False, False
    if form != "element" and _may_be_code(value, setting=setting, alone=alone):
        return None
    return (start, start + len(value)) if is_credential(name, value, setting=setting) else None


def _labels_an_argument(name: str, kind: Kind, sign: str, before: str) -> bool:
    """`setPassword("x")` and `set("API_KEY", "x")` give a value. `f("pass", "x")` may not."""
    if "," in sign:
        return name not in ("pass", "secret", "auth", "token") or before.endswith("--")
    return sign == " " or not name.lower().endswith(("credential", "credentials"))


def _ends_password(value: str) -> bool:
    """Whether a closing bracket or a comma at the end of a line is part of a generated password."""
    return re.search(r"[!#%&*@^~]", value) is not None and not is_wordy(value)


def _may_be_code(value: str, *, setting: bool, alone: bool) -> bool:
    """Without quotes, only a value that no programmer would write can be told from code."""
    if code := _EXPRESSION.match(value):
        plain_name = is_wordy(code[1]) or (code[1].islower() and len(code[1]) < 12)
        has_signs = (alone or setting) and re.search(r"[#%@^~!]", value)
        if is_wordy(value) or (plain_name and not has_signs):
            return True
    if setting:
        return False
    if not alone and _OPERATORS.search(value):
        return True
    named = mentions_secrets(value) or ("_" in value and is_wordy(value))
    return value.isidentifier() and (len(value) < 7 or named)


def _matched(pattern: re.Pattern[str], text: str, start: int) -> str:
    return match[0] if (match := pattern.match(text, start)) else ""
