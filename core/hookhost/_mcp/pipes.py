"""Lines in and bytes out over two file descriptors, without a thread where the system allows."""

import asyncio
import collections
import os
import stat
import sys

from .._threads import off_loop

MAX_LINE_BYTES = 16 * 2**20
_MAX_BACKLOG = 64 * 2**20
_CHUNK = 2**16
_KEPT_ENDS = 256


class Oversize(bytes):
    """The two ends of a line that was too long to keep."""


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


class LineReader:
    """Reads only a little ahead, so a flood of input waits in the pipe and not in memory."""

    def __init__(self, fd: int) -> None:
        self._fd, self._pollable = fd, _is_pipe(fd)
        self._is_socket = stat.S_ISSOCK(os.fstat(fd).st_mode)
        self._loop = asyncio.get_running_loop()
        self._lines: collections.deque[bytes] = collections.deque()
        self._partial = bytearray()
        self._oversize = self._ended = self._watching = False
        self._arrived: asyncio.Future[None] | None = None

    async def line(self) -> bytes | None:
        """The next line, or None at end of input."""
        while not self._lines and not self._ended:
            if not self._pollable:
                self._feed(await off_loop(self._read))
                continue
            if not self._watching:
                self._loop.add_reader(self._fd, self._on_readable)
                self._watching = True
            self._arrived = self._loop.create_future()
            await self._arrived
        return self._lines.popleft() if self._lines else None

    def close(self) -> None:
        if self._watching:
            self._loop.remove_reader(self._fd)
            self._watching = False

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, _CHUNK)
        except BlockingIOError:
            raise
        except OSError:
            return b""

    def _on_readable(self) -> None:
        enough = self._lines or self._ended
        # uvloop reports a reset socket only once, though data may come before its end.
        if enough or self._is_socket:
            self.close()
        try:
            if not enough:
                self._feed(self._read())
        except BlockingIOError:
            pass
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    def _feed(self, data: bytes) -> None:
        self._ended = not data
        *whole, rest = (data or b"\n").split(b"\n")
        for piece in whole:
            self._append(piece)
            self._lines.append((Oversize if self._oversize else bytes)(self._partial))
            self._partial, self._oversize = bytearray(), False
        self._append(rest)

    def _append(self, piece: bytes) -> None:
        self._partial += piece
        if self._oversize or len(self._partial) > MAX_LINE_BYTES:
            self._oversize = True
            del self._partial[_KEPT_ENDS:-_KEPT_ENDS]


class Writer:
    """Writes whole messages in order. A client that stops reading never blocks the loop."""

    def __init__(self, fd: int) -> None:
        self._fd, self._pollable = fd, _is_pipe(fd)
        self._loop = asyncio.get_running_loop()
        self._backlog = bytearray()
        self._flusher: asyncio.Task[None] | None = None
        self.broken = asyncio.Event()
        if self._pollable:
            os.set_blocking(fd, False)

    async def write(self, data: bytes) -> None:
        if self._pollable and self._flusher is None:
            data = data[self._try(data) :]
        if data:
            self._backlog += data
            self._flusher = self._flusher or asyncio.create_task(self._flush())
            await self.flushed()

    @property
    def congested(self) -> bool:
        return len(self._backlog) > _MAX_BACKLOG

    async def flushed(self) -> None:
        if self._flusher is not None:
            await asyncio.shield(self._flusher)  # A message cut short would break the stream.

    def _try(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self._loop.call_soon_threadsafe(self.broken.set)
            return len(data)

    async def _flush(self) -> None:
        writable = asyncio.Event()
        if self._pollable:
            self._loop.add_writer(self._fd, writable.set)
        try:
            while self._backlog:
                if self._pollable:
                    await writable.wait()
                    writable.clear()
                    written = self._try(self._backlog)
                else:
                    written = await off_loop(self._try, bytes(self._backlog))
                del self._backlog[:written]
        finally:
            self._flusher = None
            if self._pollable:
                self._loop.remove_writer(self._fd)
