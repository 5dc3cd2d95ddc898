"""Finds PEM, OpenSSH and PGP private keys, whatever stands between their lines.

A key is an armour line with a chain of base64 lines beside it. Either end may be cut off, and each
line may have a prefix, as `grep` prints it, or quotes, as code has it.
"""

import itertools
import re
from collections.abc import Iterator

from ._text import Span
from ._values import is_wordy

_ARMOUR = re.compile(rb"----[- ](BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?[- ]----")
# A whole run of base64. One that goes on with a dot or a dash is part of a file's name.
_LINE = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{16,}+=*+(?![._:]\w|-\w)")
_PIECE = re.compile(rb"=?[A-Za-z0-9+/]+=*")
_HEADERS = re.compile(rb"(?:\s++[\w-]++: [^\r\n]*+)*+")
_BLANK = re.compile(rb"[^A-Za-z\0\"']*+")
_WORD, _HEX = re.compile(rb"[A-Za-z]{2,}"), re.compile(rb"[0-9A-F]+")
_MAX_GAP, _FULL_LINE, _WIDTHS = 400, 60, (64, 70, 76)


def private_keys(data: bytes) -> Iterator[Span]:
    marks = [None, *_ARMOUR.finditer(data), None]
    for first, last in itertools.pairwise(marks):
        begin = first.span() if first and first[1] == b"BEGIN" else None
        end = last.span() if last and last[1] == b"END" else None
        if begin or end:
            room = first.end() if first else 0, last.start() if last else len(data)
            yield from _joined(data, _parts(data, begin, end, room))


def _parts(data: bytes, begin: Span | None, end: Span | None, room: Span) -> list[Span]:
    """The key between two armour lines, of which one may be missing or belong to other text."""
    lines = [line.span() for line in _LINE.finditer(data, *room)]
    parts = []
    if begin and (headers := _HEADERS.match(data, *room)):
        begin = begin[0], headers.end() if lines and headers.end() < lines[0][0] else begin[1]
        parts = _chain(data, begin, lines)
    if begin and end and len(whole := [line for line in lines if _is_whole(data, line)]) > 1:
        # Between both ends of a key, its full lines count however far apart they are.
        parts = sorted({begin, *parts, *whole})
    if end and parts and end[0] - parts[-1][1] < 3 * max(_MAX_GAP, parts[-1][0] - parts[-2][1]):
        parts.append(end)
    elif end:
        rest = [line for line in lines if not parts or line > parts[-1]]
        parts += _chain(data, end, rest[::-1])[::-1]
    if end and parts[-1:] == [end]:
        parts[-1:-1] = _short_lines(
            data, parts[-3][1] if len(parts) > 2 else room[0], parts[-2], end[0]
        )
    return parts


def _is_encoded(line: bytes) -> bool:
    """Whether a run is more likely part of a key than a name, a path or a digest."""
    if _HEX.fullmatch(line) and len(set(line)) > 4:
        return False
    return not line.islower() and (len(line) >= _FULL_LINE or not is_wordy(line.decode()))


def _is_whole(data: bytes, line: Span) -> bool:
    return line[1] - line[0] in _WIDTHS and _is_encoded(data[slice(*line)])


def _chain(data: bytes, armour: Span, lines: list[Span]) -> list[Span]:
    """The armour and the lines that follow closely on it; nothing if no line does."""
    chain = [armour]
    for line in lines:
        earlier, later = sorted([line, chain[-1]])
        if later[0] - earlier[1] > _MAX_GAP:
            break
        # Words between two lines must be a prefix, which the earlier line has too.
        words = set(_WORD.findall(data, earlier[1], later[0]))
        prefix = _WORD.findall(data, max(0, earlier[0] - _MAX_GAP), earlier[0])
        size = line[1] - line[0]
        in_place = not words or size >= _FULL_LINE or (words.issubset(prefix) and size >= 32)
        if (len(chain) > 1 and not words) or (in_place and _is_encoded(data[slice(*line)])):
            chain.append(line)
    return chain if len(chain) > 1 else []


def _short_lines(data: bytes, after: int, line: Span, stop: int) -> list[Span]:
    """What is left of a key after this line: all but the prefix that the line has too."""
    usual = set(_PIECE.findall(data, max(after, line[0] - max(_MAX_GAP, stop - line[1])), line[0]))
    return [
        piece.span()
        for piece in _PIECE.finditer(data, line[1], stop)
        if piece[0] not in usual and not piece[0].isdigit()
    ]


def _joined(data: bytes, parts: list[Span]) -> Iterator[Span]:
    """Parts with only white space or line numbers between them become one."""
    for index, part in enumerate(parts):
        after = parts[index + 1][0] if index + 1 < len(parts) else part[1]
        yield part[0], after if _BLANK.fullmatch(data, part[1], after) else part[1]
