"""The strings inside a JSON value, and what they say once their escapes are read."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

# Any number of backslashes, since JSON is often quoted inside JSON.
_ESCAPE = re.compile(r'\\(?<!\\\\)\\*+(u[0-9a-fA-F]{4}|[nrt/"])')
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


def _character(escape: re.Match[str]) -> str:
    if short := _SHORT.get(escape[1]):
        return short
    code = int(escape[1][1:], 16)
    return "\ufffd" if 0xD800 <= code <= 0xDFFF else chr(code)


def readings(text: str) -> tuple[str, ...]:
    """The text as it stands and, if it has JSON escapes, with those read."""
    if "\\" in text and len(plain := _ESCAPE.sub(_character, text)) != len(text):
        return text, plain
    return (text,)


def escaped_offsets(text: str) -> Callable[[int], int]:
    """Maps a UTF-8 offset in the second of `readings(text)` to one in the first."""
    plain, raw, done = [0], [0], 0
    for escape in _ESCAPE.finditer(text):
        gap = len(text[done : escape.start()].encode())
        plain.append(plain[-1] + gap + len(_character(escape).encode()))
        raw.append(raw[-1] + gap + len(escape[0]))
        done = escape.end()

    def locate(offset: int) -> int:
        index = bisect_right(plain, offset) - 1
        return raw[index] + offset - plain[index]

    return locate
