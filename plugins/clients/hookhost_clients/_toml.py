"""Edits TOML, leaving all other text as it is.

tomlkit counts a comment above a table as part of the table before it, and would move or delete
it with that one. So keys and tables are added and removed as text wherever that is possible.
"""

import contextlib
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tomlkit

loads = tomllib.loads
_COMMENT = re.compile(
    r'"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^"\\]|\\.)*+"|' r"'''.*?'{3,5}|'[^']*+'|(#[^\r\n]*+)", re.DOTALL
)


def dumps(value: Any) -> str:
    return tomlkit.dumps(value)


def put(text: str, path: Sequence[str | int], value: Any) -> str:
    """Set a key, making the tables that lead to it, or insert an item. The text must load."""
    newline = "\r\n" if "\r\n" in text else "\n"
    added, last = None, path[-1]
    if isinstance(last, str) and isinstance(value, dict):
        nested = value
        for key in reversed(path):
            nested = {key: nested}
        gap = newline * (1 if text.endswith("\n") else 2) if text else ""
        added = text + gap + dumps(nested).replace("\n", newline)
    elif isinstance(last, str) and (header := re.search(_header(path[:-1]) + r"\].*\n", text)):
        line = dumps({last: value}).replace("\n", newline)
        added = text[: header.end()] + line + text[header.end() :]
    # It does not load if the key was there already, or its table is written inline.
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if added and loads(added):
            return added
    document = tomlkit.parse(text)
    if isinstance(last, int):
        _parent(document, path).insert(last, value)
    else:
        _parent(document, path)[last] = value
    edited = document.as_string()
    only_crlf = newline == "\r\n" and text.count("\n") == text.count(newline)
    return re.sub(r"\r?\n", newline, edited) if only_crlf else edited


def remove(text: str, path: Sequence[str | int]) -> str:
    """Take out one table, key or item, which must exist."""
    document = tomlkit.parse(text)
    del _parent(document, path)[path[-1]]
    # Comments and blank lines count only where more of the table follows them.
    body = r"(?:(?:[ \t]*(?:#.*)?\r?\n)*+[ \t]*[^\[#\s].*\n?)*"
    shorter = re.sub(_header(path) + r"[.\]].*\n?" + body, "", text)
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if loads(shorter) == loads(document.as_string()):
            return _with_lost_comments(text, shorter)
    return _with_lost_comments(text, document.as_string())


def _with_lost_comments(before: str, after: str) -> str:
    """Put the comments of a part that was taken out on lines of their own, where it was."""
    comments = [Counter(filter(None, _COMMENT.findall(text))) for text in (before, after)]
    newline = "\r\n" if "\r\n" in before else "\n"
    lost = "".join(comment + newline for comment in (comments[0] - comments[1]).elements())
    differing = (n for n, char in enumerate(after) if char != before[n : n + 1])
    place = after.rfind("\n", 0, next(differing, len(after))) + 1
    return after[:place] + lost + after[place:]


def _header(path: Sequence[str | int]) -> str:
    """A pattern for a table's header up to its last key, with any blank line above it."""
    dotted = r"\s*\.\s*".join(f"[\"']?{re.escape(str(key))}[\"']?" for key in path)
    return rf"(?m)^(?:\r?\n)?[ \t]*\[\s*{dotted}\s*"


def _parent(document: Any, path: Sequence[str | int]) -> Any:
    for key in path[:-1]:
        document = document[key]
    return document
