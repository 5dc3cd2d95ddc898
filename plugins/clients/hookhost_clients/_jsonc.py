"""Edits JSON with comments and trailing commas in place, leaving all other text as it is."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_COMMENT = re.compile(_STRING + r"|(//[^\r\n]*+|/\*.*?\*/)|/\*.*", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|[{\[,]\s*+,|(,)(?=\s*+[}\]])", re.DOTALL)
_GAP = re.compile(r"[\s,:]*+")
_INDENT = re.compile(r'[\r\n]([ \t]+)"')
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    key: str | int
    """An array's items have their index."""
    start: int
    value: int
    end: int


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Spaces in place of the pattern's group, so that positions still fit the original."""
    return pattern.sub(lambda m: re.sub(r"[^\r\n]", " ", m[1]) if m[1] else m[0], text)


def _newline(text: str) -> str:
    return found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"


class _Source:
    def __init__(self, text: str) -> None:
        self.uncommented = self.strict = text
        try:  # Many times quicker than blanking, and the large files are plain JSON.
            json.loads(text)
        except ValueError:
            self.uncommented = _blank(_COMMENT, text)
            self.strict = _blank(_LAST_COMMA, self.uncommented)

    def skip(self, position: int) -> int:
        gap = _GAP.match(self.strict, position)
        return gap.end() if gap else position

    def members(self, brace: int) -> tuple[list[_Member], int]:
        """The members of the object or array that opens here, and where it closes."""
        found: list[_Member] = []
        position = self.skip(brace + 1)
        while self.strict[position] not in "}]":
            key, after = len(found), position
            if self.strict[brace] == "{":
                key, after = _decode(self.strict, position)
            value = self.skip(after)
            found.append(_Member(key, position, value, _decode(self.strict, value)[1]))
            position = self.skip(found[-1].end)
        return found, position

    def follow(self, path: Sequence[str | int]) -> tuple[int, int, _Member | None]:
        """The last container on the path that exists: its depth, its brace and the member in it."""
        brace, depth = self.skip(0), 0
        while True:
            # Of two equal keys, clients read the last.
            member = {m.key: m for m in self.members(brace)[0]}.get(path[depth])
            if member is None or depth == len(path) - 1:
                return depth, brace, member
            brace, depth = member.value, depth + 1


def loads(text: str) -> Any:
    strict = _Source(text).strict
    return json.loads(strict) if strict.strip() else {}


def dumps(value: Any) -> str:
    return json.dumps(value, indent=2)


def put(text: str, path: Sequence[str | int], value: Any) -> str:
    """Set a key, making the objects that lead to it, or insert an item. The text must load."""
    newline = _newline(text)
    if not (source := _Source(text)).strict.strip():
        kept = text.rstrip() and text.rstrip() + newline
        return put(f"{kept}{{}}{newline}", path, value)
    depth, brace, member = source.follow(path)
    unit = indent[1] if (indent := _INDENT.search(source.strict)) else "  "
    line = newline + unit * (depth + 1)
    for key in reversed(path[depth + 1 :]):
        value = {key: value}
    spelled = json.dumps(value, indent=unit).replace("\n", line)
    if member and isinstance(member.key, int):
        gap = text[len(text[: member.start].rstrip(" \t\r\n")) : member.start]
        return f"{text[: member.start]}{spelled},{gap or ' '}{text[member.start :]}"
    if member:
        return text[: member.value] + spelled + text[member.end :]

    members, close = source.members(brace)
    last = members[-1].end if members else brace + 1
    trailing = "," in source.uncommented[last:close]
    between = text[last:close].rstrip(" \t\r\n")
    padding = text[last + len(between) : close]
    label = f"{json.dumps(path[depth])}: " if isinstance(path[depth], str) else ""
    return "".join(
        [
            text[:last],
            "," if members and not trailing else "",
            between + line + label + spelled,
            "," if trailing else "",
            padding if newline in padding else newline + unit * depth,
            text[close:],
        ]
    )


def remove(text: str, path: Sequence[str | int]) -> str:
    """Take out an item, or a key and any earlier ones like it. It must exist."""
    while True:
        source = _Source(text)
        _, brace, member = source.follow(path)
        if member is None:
            return text
        members, close = source.members(brace)
        start, end = member.start, member.end
        if source.uncommented[start:end] != text[start:end]:
            text = _with_comments_first(text, start, end)
            continue
        comma = source.uncommented.find(",", end, source.skip(end))
        if comma < 0 and len(members) > 1:
            comma = source.uncommented.find(",", members[-2].end)
        elif comma == end:
            comma, end = -1, end + 1
        # Its line goes too, unless that would join what follows to a comment above.
        if text[end : end + 1] in ("\r", "\n"):
            start = len(text[:start].rstrip(" \t\r\n"))
        elif text[end - 1 : end + 1] == ", ":
            end += 1
        if not (text[brace + 1 : start] + text[end:close]).strip():
            start, end = brace + 1, close
        for left, right in sorted([(start, end), (comma, comma + 1)], reverse=True):
            text = text[:left] + text[right:] if left >= 0 else text
        if isinstance(member.key, int):
            return text


def _with_comments_first(text: str, start: int, end: int) -> str:
    """Move the comments in a span to lines before it, so that they outlast it."""
    gap = _newline(text) + text[len(text[:start].rstrip(" \t")) : start]
    span = text[start:end]
    comments = "".join(found[1] + gap for found in _COMMENT.finditer(span) if found[1])
    return text[:start] + comments + _blank(_COMMENT, span) + text[end:]
