"""Finds secrets by the syntax around them: in a URL, on a command line, or after `Bearer`.

Every pattern here reads a bounded stretch or consumes what it reads, so the time stays linear.
"""

import re
from collections.abc import Iterator

from ._text import Span, compile_bytes
from ._values import is_placeholder, is_random, word_set, words_of

_IN_URL = re.compile(r"""://([^\s/:"'<>\[?#,;|\0]{0,256}):([^\s/"<>\0]{1,4096})@""", re.ASCII)
_PORT = re.compile(r"\d{1,5}[,;|?#')\]&\\]")
_NEXT_COLUMN = re.compile(r"@[\w-]++[.:][\w.:-]*+[,;|?]", re.ASCII)
_OPTIONS, _ARGUMENT = r"(?= )[^\n|;&]{0,200}? ", r"""()["']?([^\s"'`\\\0-][^\s"'`\0]{2,255})"""
# Each has a word that is quick to look for, and gives a user and a password.
_IN_COMMANDS = (
    ("curl", r"""curl\b[^\n]{0,200}? (?:-u|--user) ?["']?([^\s:"']{1,80}):([^\s"'\0]{1,256})"""),
    ("mysql", r"""mysql\w{0,5}(?= )[^\n|;]{0,200}? -()p["']?([^\s"'\0]{3,256})"""),
    ("sshpass", rf"sshpass -p ?{_ARGUMENT}"),
    ("redis-cli", rf"redis-cli{_OPTIONS}-a {_ARGUMENT}"),
    (" login ", rf"\b(?:docker|podman|registry|az|oc) login{_OPTIONS}-p {_ARGUMENT}"),
    ("requirepass", rf"(?<![a-z] )requirepass {_ARGUMENT}"),
    (" BY '", r"IDENTIFIED BY ()'([^'\n]{1,256})'"),
    (" by '", r"identified by ()'([^'\n]{1,256})'"),
    (
        ":5432:",
        r"(?m)(?<![\w.*/-])[\w.*-]{1,253}:5432:[a-z*][\w-]{0,62}:([a-z*][\w-]{0,62}):(\S{3,256})",
    ),
    ("@tcp(", r"""(?<![\w:/])(\w{1,80}):([^\s"'`]{1,256})@tcp\("""),
)
# Where a value is secret if it looks random.
_IF_RANDOM = compile_bytes(
    r"(?:Bearer|bearer|BEARER|Basic|Api[Kk]ey) ([\w.~+/=-]{15,}[\w=+/-])"
    r"""|(?i:cookie)["']?: ["']?(?:[^\s;]+; ){0,20}?[\w.-]*?"""
    r"""(?i:sess(?:ion)?_?(?:id)?|\bsid)=([\w.%+/=-]{16,})"""
    r"""|client-key-data"?: "?([\w+/=]{40,})"""  # The private key in a kubeconfig.
    r"""|(?:auth ?= ?|Auth)\([^\s(]+, ?["']([^\s"']{12,})["']\)"""  # A login for Python's requests.
    r"|://(\w{32,})@"  # A token in place of a user's name.
    r"|(?:sql|gres|mongodb|srv|rediss?|amqps?)://[\w.-]*:([\w+=]+/[\w+/=]*)@"  # Left unescaped.
)
_ANY_USER = word_set("user username userid myuser login name foo") | {""}
_ANY_PASSWORD = word_set("password pass passwd passphrase pwd mypassword mypass token bar")


def credentials(data: bytes) -> Iterator[Span]:
    text = data.decode("latin-1")  # One character for each byte, so that offsets agree.
    for match in _IN_URL.finditer(text):
        column = _NEXT_COLUMN.search(password := match[2])
        password = password[: column.start()] if column else password
        is_image = text.startswith("sha256:", match.end())  # docker://alpine:3.19@sha256:...
        if not (is_image or _PORT.match(password)) and _is_password_of(match[1], password):
            yield match.start(2), match.start(2) + len(password)
    for word, pattern in _IN_COMMANDS:
        for match in re.finditer(pattern, text, re.ASCII) if word in text else ():
            if _is_password_of(match[1], match[2]):
                yield match.span(2)
    for found in _IF_RANDOM.finditer(data):
        start, end = found.span(found.lastindex)
        if is_random(text[start:end]):
            yield start, end


def _is_password_of(user: str, password: str) -> bool:
    """`user:password` shows where a password goes. `admin:password` is somebody's login."""
    anybody = user.strip("[]{}$").lower() in _ANY_USER
    if anybody and password.strip("[]").lower() in _ANY_PASSWORD:
        return False
    in_capitals = password.isupper() and not _ANY_PASSWORD.isdisjoint(words_of(password))
    return not in_capitals and not is_placeholder(password)
