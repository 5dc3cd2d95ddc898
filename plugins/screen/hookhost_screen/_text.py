"""The strings inside a JSON value, and what they say once their escapes are read."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from typing import Any

import re2

MARK = "[redacted]"
Span = tuple[int, int]

# Any number of backslashes, since JSON is often quoted inside JSON.
_ESCAPE = re.compile(r'\\(?<!\\\\)\\*+(u[0-9a-fA-F]{4}|[nrt/"])')
_ESCAPE_OR_COLOUR = _ESCAPE.pattern.encode() + rb"|\x1b\[[0-9;]*+[mK]"
_SHORT = {"n": "\n", "r": "\r", "t": "\t", "/": "/", '"': '"'}


def strings(value: Any, *, numbers: bool = False) -> list[str]:
    """Every string and key in a value and, with `numbers`, the digits of each whole number."""
    found, pending = [], [value]
    for item in pending:
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, dict):
            found += item
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        elif numbers and type(item) is int:
            found.append(str(item))
    return found


def those(texts: list[str], test: Callable[[list[str]], bool]) -> list[str]:
    """The texts that pass a test, which is put to many at once so that clean ones cost little."""
    if not test(texts):
        return []
    if len(texts) <= 1:
        return texts
    step = max(1, len(texts) // 32)
    return [text for n in range(0, len(texts), step) for text in those(texts[n : n + step], test)]


def substitute(value: Any, changes: dict[str, str]) -> Any:
    """A copy in which each string, key and whole number named in `changes` is replaced."""
    if isinstance(value, list):
        return [substitute(item, changes) for item in value]
    if isinstance(value, dict):
        copy: dict[str, Any] = {}
        for key, item in value.items():
            name: str = changes.get(key) or key
            while name != key and (name in copy or name in value):
                name += f" {len(copy)}"
            copy[name] = substitute(item, changes)
        return copy
    return changes.get(str(value), value) if type(value) in (str, int) else value


def _read(escape: str) -> str:
    if short := _SHORT.get(escape):
        return short
    code = int(escape[1:], 16)
    return "\ufffd" if 0xD800 <= code <= 0xDFFF else chr(code)


def readings(text: str) -> tuple[str, ...]:
    """The text as it stands and, if it has JSON escapes, with those read."""
    if "\\" in text and len(plain := _ESCAPE.sub(lambda e: _read(e[1]), text)) != len(text):
        return text, plain
    return (text,)


def compile_bytes(pattern: str) -> Any:
    """An RE2 pattern that takes each byte as a character, which compiles and runs quicker."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    return re2.compile(pattern.encode(), options)


def in_each_reading(data: bytes, find: Callable[[bytes], Iterable[Span]]) -> list[Span]:
    """What `find` finds in UTF-8 text as it stands, and once its escapes and colours are read."""
    spans = list(find(data))
    if b"\\" not in data and b"\x1b" not in data:
        return spans
    # Each escape's start and end, as an offset in the plain text and in the raw one.
    pieces, plain, raw = [], [0], [0]
    for escape in re.finditer(_ESCAPE_OR_COLOUR, data):
        gap = data[raw[-1] : escape.start()]
        character = _read(escape[1].decode()).encode() if escape[1] else b""
        pieces += [gap, character]
        plain += [plain[-1] + len(gap), plain[-1] + len(gap) + len(character)]
        raw += escape.span()
    for start, end in find(b"".join([*pieces, data[raw[-1] :]])) if pieces else ():
        first, last = bisect_right(plain, start) - 1, bisect_left(plain, end)
        last -= last == len(plain) or plain[last] > end
        spans.append((raw[first] + start - plain[first], raw[last] + end - plain[last]))
    return spans
