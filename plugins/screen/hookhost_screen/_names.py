"""Which names are those of credentials, and which values under such a name are secret."""

import functools
import re
from typing import Any, Literal

from ._hints import KINDS_OF_KEY, LONGEST_NAME, NAME_ENDING
from ._text import MARK
from ._values import is_placeholder, is_random, is_wordy, mentions_secrets, word_set, words_of

Kind = Literal["password", "token", "header"]


AUTHORIZATION = re.compile(
    r"(?i:bearer|basic|token|api-?key|key|bot|oauth|ssws|negotiate|ntlm|splunk|dpop) {1,8}"
    r"([\w.~+/=:|%-]{8,}+)(?![({\[])",
    re.ASCII,
)
_ENDING = re.compile(rf"{NAME_ENDING}\Z")
_RESOURCE = re.compile(r"(?:[a-z]+-){2,}[a-z\d]+")
_LABEL = re.compile(r"\w[/=:]\w")
_TOKEN = re.compile(r"[\w.+/=~:|%!*-]+", re.ASCII)
# An address, a path, a time, a version, a colour, a number, escaped characters or a type.
_NOT_A_VALUE = re.compile(
    r"\w+://|~/|[A-Z]:\\|arn:|\.{0,2}(?:/[a-z\d._-]+)+/?$|[\^~<>=v]*\d+\.[\dx*.]+(?:-[\w.-]+)?$"
    r"|[\w-]+(?:/[\w.-]+)+\.[a-z]{2,7}$|\d{4}-\d\d-\d\dT\d\d:[\d:.+Z-]+$"
    r"|(?:#|0x)[\da-fA-F_]{1,40}$|(?:\\u[\da-f]{4})+$"
    r"|(?:Uint8Array|Base64[A-Z][A-Za-z]{2,12}|bytes32|uint256)$"
)
_SECRET_KEYS = frozenset(KINDS_OF_KEY.split("|"))
# Tokens that an agent must pass on to do its work, and keys that are meant to be known.
_NOT_SECRET = word_set(
    """next page paging pagination continuation continue cursor sync resume idempotency progress
    request change marker start starting last prev previous forward backward lock task csrf xsrf
    public pub publishable site cache gpg existing"""
)
# The first words of names for messages and switches, such as `ERR_BAD_PASSWORD`.
_ABOUT_A_SECRET = word_set("err error msg label invalid forgot show has is use ask render")
_ANY_TOKEN = word_set("a the my api access auth bearer id jwt key oauth personal token value")
_NO_VALUE = word_set(
    """true false yes no on off none null nil undefined required optional str string bytes int bool
    any text value password passwd pass pwd"""
)
# What a schema, a form's error or a status line says of a password.
_SAID_OF_A_PASSWORD = word_set(
    """boolean number object unknown never char varchar float integer bytearray hash hashed
    encrypted plain plaintext empty blank unset missing invalid incorrect wrong expired changed
    unchanged enabled disabled prompt input always"""
)


@functools.lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """What a variable, key or header of this name holds."""
    is_path = "/" in name.rpartition(":")[2]
    if is_path or not (ending := _ENDING.search(name)):
        return None
    last, stem = words_of(ending[0])[0], name[: ending.start()].rpartition(".")[2]
    before = words_of(stem)
    previous = before[-1] if before else ""
    if previous in _NOT_SECRET or (before and before[0] in _ABOUT_A_SECRET):
        return None
    # As in "bypass" and "MONKEY".
    inside_word = stem[-1:].isalpha() and stem[-1].isupper() == ending[0][0].isupper()
    match last:
        case "password" | "passwd" | "passphrase" | "secret":
            return "password"
        case "pass" | "pwd" | "pw":
            return None if inside_word or name == "PWD" else "password"
        case "key" if previous == "secret":
            return "password"
        case "key":
            in_capitals = previous and name.isupper() and not inside_word
            return "token" if previous in _SECRET_KEYS or in_capitals else None
        case "token" if previous == "client":  # AWS's name for an idempotency key.
            return None
        case "authorization":
            return "header"
    return "token"


def is_credential(name: str, value: str, *, setting: bool = False) -> bool:
    """Whether the value is secret. In a `setting`, such as a line of an env file, a word can be."""
    kind = kind_of(name)
    if kind == "header" and (header := AUTHORIZATION.fullmatch(value)):
        token = header[1]
        described = token.isalpha() or token.isupper() or _ANY_TOKEN.issuperset(words_of(token))
        return not (is_placeholder(token) or (described and is_wordy(token) and not _mixed(token)))
    if len(value) < 4 or is_placeholder(value) or _NOT_A_VALUE.match(value):
        return False
    if kind != "password":
        long_enough = len(value) >= 16 or (setting and len(value) >= 8 and _mixed(value))
        return bool(long_enough and _TOKEN.fullmatch(value) and is_random(value))
    if setting:
        return not _is_constant(name, value)
    if len(value) < 6 or " " in value:
        return False
    if len(value) >= 12 and value.isascii() and is_random(value):
        return not _is_resource(name, value)
    if is_wordy(value) and (_LABEL.search(value) or _is_resource(name, value)):
        return False
    return _mixed(value) and not (mentions_secrets(value) and value.isidentifier())


def is_word_password(name: str, word: str) -> bool:
    """Whether a word in small letters, which a config file gives to this name, is a password."""
    if not name.lower().endswith(("password", "passphrase")) or word in _SAID_OF_A_PASSWORD:
        return False
    # A translation such as "passwort", or the name of a stored secret such as "db-password".
    is_label = word.startswith("passw") or ("-" in word and mentions_secrets(word))
    return not is_label and is_credential(name, word, setting=True)


def _is_resource(name: str, value: str) -> bool:
    """Kubernetes and its like refer to a secret by a name such as `web-tls-2024`."""
    return name.lower() == "secret" and _RESOURCE.fullmatch(value) is not None


def _is_constant(name: str, value: str) -> bool:
    """Whether it is a switch, a size, or a name, as in `PASSWORD = "password"`."""
    if value.lower() in _NO_VALUE or words_of(value) == words_of(name):
        return True
    if value.isdigit():
        return len(value) < 6
    names_another = value.isupper() or ("_" in value and mentions_secrets(value))
    return names_another and not _mixed(value) and value.isidentifier() and is_wordy(value)


def _mixed(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def remove_named(value: Any) -> Any:
    """A copy of structured data without the secrets that show only beside their names."""
    if isinstance(value, list):  # A header as a pair, or an option and its value.
        names = [
            name if isinstance(name, str) and _labels_the_next(name, len(value)) else ""
            for name in ["", *value[:-1]]
        ]
        return [_under(name, item) for name, item in zip(names, value, strict=False)]
    if not isinstance(value, dict):
        return value
    labels = (value.get(key) for key in ("name", "Name", "key", "Key"))
    label = next((label for label in labels if isinstance(label, str)), "")
    return {
        key: _under(label if key in ("value", "Value") else key, item)
        for key, item in value.items()
    }


def _labels_the_next(name: str, length: int) -> bool:
    is_header = "-" in name or name.lower() == "authorization"
    return name.startswith("--") or (length == 2 and (is_header or name.isupper()))


def _under(name: str, item: Any) -> Any:
    if not (kind := kind_of(name) if len(name) <= LONGEST_NAME else None):
        return remove_named(item)
    if kind == "header" and isinstance(item, list):
        return [_under(name, each) for each in item]
    if not isinstance(item, str):
        return remove_named(item)
    if not is_credential(name, item, setting=name.isupper() and " " not in item):
        return item
    header = AUTHORIZATION.fullmatch(item) if kind == "header" else None
    return item[: header.start(1) if header else 0] + MARK
