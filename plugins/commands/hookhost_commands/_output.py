"""One stream of a program's output: plain text, of which the start and the end are kept."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

Redact = Callable[[str], Awaitable[Any]]

_CONTROL = re.compile(rb"[\x07\x08\x0e\x0f\x1b]|\xc2\x9b")
# The forms of ECMA-48: colours and cursor movement; titles and links; short escapes; bell, shifts.
_CODE = re.compile(
    rb"(?:\x1b\[|\xc2\x9b)[0-?]*+[ -/]*+[@-~]"
    rb"|\x1b[]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)"
    rb"|\x1b[ -/]*+[0-~]?"
    rb"|[\x07\x0e\x0f]"
)
# Manual pages print bold as "a", backspace, "a". Only the last one shows.
_OVERSTRUCK = re.compile(rb"(?:[ -~]|[\xc2-\xf4][\x80-\xbf]{1,3})?\x08")
_LONGEST_CODE = 8192
_MARGIN = 16_384
"""Bytes kept beyond a cut, to see whether it would divide a secret."""
_MADE_UP_ENDING = hashlib.sha512().hexdigest() + '@host"'
"""Completes a token, a password in a URL or a quoted value that a program left unfinished."""


class Shown(NamedTuple):
    text: str
    dropped: int
    """How many bytes were left out of its middle."""


class Output:
    """Collects a stream in memory of about `limit` bytes, however much comes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._room = limit // 2 + 1 + _MARGIN
        self._start, self._end, self._unfinished = bytearray(), bytearray(), b""
        self._size = 0
        self.lines = 0

    def receive(self, chunk: bytes) -> None:
        """Take the next chunk. The last is empty."""
        self.lines += chunk.count(b"\n")
        data, self._unfinished = self._unfinished + chunk, b""
        if chunk:
            # A code may go on in the next chunk, but never past the end of its line.
            whole = data.rfind(b"\n") + 1
            if len(data) - whole > 2 * _LONGEST_CODE:
                whole = _between_codes(data, whole, len(data) - _LONGEST_CODE)
            data, self._unfinished = data[:whole], data[whole:]
        if _CONTROL.search(data):
            data = _CODE.sub(b"", data)
            data = _OVERSTRUCK.sub(b"", data) if b"\b" in data else data
        self._size += len(data)
        room = self._room - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -self._room]

    async def shown(self, redact: Redact, *, interrupted: bool) -> Shown:
        """The text for the result. `interrupted` says that the program may have stopped mid-word.

        Half a secret would pass the `redact` hooks, so no cut is made inside what they remove.
        """
        self.receive(b"")
        data = bytes(self._start + self._end)
        stop = len(data)
        if interrupted and data:
            stop = await _safe_stop(data + _MADE_UP_ENDING.encode(), stop, redact)
        if self._size <= self._limit:
            return Shown(data[:stop].decode(errors="replace"), 0)
        half = self._limit // 2
        head, tail = half, len(data) - (self._limit - half)
        # Cut at the ends of lines, unless that would cost more than half of what may be kept.
        head = data.rfind(b"\n", head // 2, head) + 1 or head
        tail = data.find(b"\n", tail - 1, (tail + len(data)) // 2) + 1 or tail
        first = data[: await _safe_stop(data, head, redact)]
        last = data[await _safe_start(data, tail, redact) : stop]
        dropped = self._size - len(first) - len(last)
        gap = f"[... {dropped} bytes left out ...]\n".encode()
        gap = gap if first.endswith(b"\n") else b"\n" + gap
        return Shown((first + gap + last).decode(errors="replace"), dropped)


def _between_codes(data: bytes, start: int, place: int) -> int:
    """The first offset from `place` on that is not inside a terminal code."""
    for code in _CODE.finditer(data, max(start, place - _LONGEST_CODE)):
        if code.end() > place:
            return place if code.start() >= place else code.end()
    return place


async def _redacted(data: bytes, start: int, stop: int, redact: Redact) -> str:
    return str(await redact(data[max(0, start) : stop].decode(errors="replace")))


def _in_character(data: bytes, place: int) -> bool:
    return b"\x80" <= data[place : place + 1] <= b"\xbf"


async def _safe_stop(data: bytes, cut: int, redact: Redact) -> int:
    """Move a cut back until the text before it is redacted as it would be without the cut."""
    step = 1
    while cut > 0:
        if not _in_character(data, cut):
            whole = await _redacted(data, cut - _MARGIN, cut + _MARGIN, redact)
            if whole.startswith(await _redacted(data, cut - _MARGIN, cut, redact)):
                return cut
        cut, step = cut - step, step * 2
    return 0


async def _safe_start(data: bytes, cut: int, redact: Redact) -> int:
    """Move a cut on until the text after it is redacted as it would be without the cut."""
    step = 1
    while cut < len(data):
        if not _in_character(data, cut):
            whole = await _redacted(data, cut - _MARGIN, cut + _MARGIN, redact)
            if whole.endswith(await _redacted(data, cut, cut + _MARGIN, redact)):
                return cut
        cut, step = cut + step, step * 2
    return len(data)
