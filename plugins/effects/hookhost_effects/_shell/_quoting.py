"""The quotes, escapes and expansions inside one word.

tree-sitter says where a word starts and ends. It overlooks some substitutions inside one, such
as those in `${a#$(b)}` and in backquotes, so the inside is read here.
"""

import re
from typing import Protocol

from ._limits import Budget
from ._syntax import Arithmetic, Node, Parameter, Part, Substitution, Text, Unparsable, Word

_UNQUOTED = re.compile(r"""[\\'"$` \t\n;&|()<>]""")
_IN_QUOTES = re.compile(r'[\\"$`]')
_IN_A_DOCUMENT = re.compile(r"[\\$`]")
_IN_BRACES = re.compile(r"""[\\'"$`}]""")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED = re.compile(
    r"([#!](?=[\w@*]))?(\w+|[@*#?$!-])(?:\[([^]]*)\])?(:?[-=+?]|##?|%%?|//?|[:^,@]|(?=[}*]))"
)
_ANSI_C = re.compile(r"'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKQUOTED = re.compile(r"((?:[^`\\]|\\.)*+)`", re.DOTALL)
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8}|[0-7]{1,3}|.)")
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


class Parser(Protocol):
    budget: Budget

    def script(self, text: str) -> Node: ...

    def substitution(self, text: str) -> Node | None: ...


def unescape(text: str) -> str:
    """With the escapes of `$'...'` and `printf` replaced."""

    def character(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8) % 256)
        if len(code) == 1:
            return _LETTERS.get(code, match[0])
        number = int(code[1:], 16)
        return chr(number) if number < 0xD800 else "\ufffd"

    return _ESCAPE.sub(character, text)


def word(text: str, parser: Parser) -> Word:
    if not _UNQUOTED.search(text):
        return (Text(text, False),)
    return _Reader(text, parser).parts(_UNQUOTED, quoted=False)


def document(text: str, parser: Parser) -> Word:
    """Text in which only `$`, backquotes and backslashes are special."""
    return _Reader(text, parser).parts(_IN_A_DOCUMENT, quoted=True)


class _Reader:
    def __init__(self, text: str, parser: Parser) -> None:
        self._text, self._parser, self._at = text, parser, 0

    def parts(self, special: re.Pattern[str], *, quoted: bool, until: str = "") -> Word:
        text, parts = self._text, list[Part]()
        while found := special.search(text, self._at):
            if found.start() > self._at:
                parts.append(Text(text[self._at : found.start()], quoted))
            self._at = found.end()
            if found[0] == until:
                return tuple(parts)
            parts += self._special(found[0], quoted, until)
        if until:
            raise Unparsable
        return (*parts, Text(text[self._at :], quoted)) if self._at < len(text) else tuple(parts)

    def _special(self, character: str, quoted: bool, until: str) -> Word:
        following = self._text[self._at : self._at + 1]
        if character == "\\":
            if quoted and following not in ("$", "`", "\\", "\n", until):
                return (Text("\\", True),)
            self._at += 1
            return () if following == "\n" else (Text(following or "\\", True),)
        if character == "'":
            return (Text("'" if quoted else self._up_to("'"), True),)
        if character == '"':
            return self.parts(_IN_QUOTES, quoted=True, until='"') or (Text("", True),)
        if character == "`":
            escaped = r'\\([$`\\"])' if until == '"' else r"\\([$`\\])"
            body = re.sub(escaped, r"\1", self._take(_BACKQUOTED)[1])
            return (Substitution("$(", self._parser.script(body), quoted),)
        if character in "$<>" and following == "(":
            return (self._substitution(quoted),)
        if character == "$":
            return self._dollar(following, quoted)
        raise Unparsable  # A shell would end the word here, and tree-sitter did not.

    def _dollar(self, following: str, quoted: bool) -> Word:
        if following == "{":
            self._at += 1
            prefix, name, index, operator = self._take(_BRACED).groups("")
            if operator == "@" and self._text.startswith("P", self._at):
                raise Unparsable  # It runs the substitutions in the variable's value.
            with self._parser.budget.deeper():
                operand = self.parts(
                    _IN_BRACES, quoted=quoted and operator[:1] in ":-=+", until="}"
                )
                subscript = document(index, self._parser)
            return (Parameter(name, quoted, prefix, subscript, operator, operand),)
        if following == "'" and not quoted:
            return (Text(unescape(self._take(_ANSI_C)[1]).partition("\0")[0], True),)
        if following == '"' and not quoted:
            return ()
        if _NAME.match(following):
            return (Parameter(self._take(_NAME)[0], quoted),)
        return (Text("$", quoted),)

    def _substitution(self, quoted: bool) -> Part:
        """It ends at the first `)` at which it parses."""
        start = end = self._at - 1
        while end := self._text.find(")", end) + 1:
            text = self._text[start:end]
            if (body := self._parser.substitution(text)) is not None:
                self._at = end
                if text.startswith("$((") and text.endswith("))"):
                    return Arithmetic((Substitution("$(", body, True),))
                return Substitution(text[:2], body, quoted)
        raise Unparsable

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (match := pattern.match(self._text, self._at)):
            raise Unparsable
        self._at = match.end()
        return match

    def _up_to(self, end: str) -> str:
        start, self._at = self._at, self._text.find(end, self._at) + 1
        if not self._at:
            raise Unparsable
        return self._text[start : self._at - 1]
