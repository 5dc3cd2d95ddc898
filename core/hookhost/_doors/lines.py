"""Splits the client's input into lines of a bounded length."""

import asyncio
import collections

from .._runtime.pipes import Reader

MAX_LINE_BYTES = 16 * 2**20
_KEPT_ENDS = 256


class Oversize(bytes):
    """The two ends of a line that was too long to keep."""


class LineReader:
    """Reads only a little ahead, so a flood of input waits in the pipe and not in memory."""

    def __init__(self, fd: int) -> None:
        self._reader = Reader(fd, self._receive)
        self._lines: collections.deque[bytes] = collections.deque()
        self._partial, self._oversize = bytearray(), False
        self._arrived: asyncio.Future[None] | None = None
        self.close = self._reader.close

    async def line(self) -> bytes | None:
        """The next line, or None at end of input."""
        while not self._lines and not self._reader.closed:
            self._reader.resume()
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        return self._lines.popleft() if self._lines else None

    def _receive(self, data: bytes) -> None:
        if self._lines:
            self._reader.pause()
        *whole, rest = (data or b"\n").split(b"\n")
        for piece in whole:
            self._append(piece)
            self._lines.append((Oversize if self._oversize else bytes)(self._partial))
            self._partial, self._oversize = bytearray(), False
        self._append(rest)
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    def _append(self, piece: bytes) -> None:
        self._partial += piece
        if self._oversize or len(self._partial) > MAX_LINE_BYTES:
            self._oversize = True
            del self._partial[_KEPT_ENDS:-_KEPT_ENDS]
