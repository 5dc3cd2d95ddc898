"""Reads and writes file descriptors without blocking the loop: a child's pipes, or our own.

The event loop's pipe transports will not do. uvloop closes a pipe twice, which can close a file
that another thread has just opened. Files, terminals and Windows pipes cannot be polled, so a
thread serves them.
"""

import asyncio
import os
import stat
import sys
from collections.abc import Callable

from .threads import off_loop

_CHUNK = 2**16


class _Pipe:
    """Owns a descriptor, and closes it once no thread is using it."""

    def __init__(self, fd: int) -> None:
        mode = os.fstat(fd).st_mode
        self._fd, self._loop, self.closed = fd, asyncio.get_running_loop(), False
        self._is_socket = stat.S_ISSOCK(mode)
        self._pollable = sys.platform != "win32" and (self._is_socket or stat.S_ISFIFO(mode))
        self._in_thread = False

    def _close(self) -> None:
        # On Windows, closing waits for a blocked read, which a grandchild can keep open for ever.
        if not self.closed and not self._in_thread:
            os.close(self._fd)
        self.closed = True

    def _start_thread(self, work: Callable[[], bytes | int], then: Callable[..., None]) -> None:
        def done(future: "asyncio.Future[bytes | int]") -> None:
            self._in_thread = False
            if self.closed:
                os.close(self._fd)
            else:
                then(future.result())

        off_loop(work).add_done_callback(done)
        self._in_thread = True


class Reader(_Pipe):
    """Once resumed, passes each chunk to `receive`, and b"" at the end."""

    def __init__(self, fd: int, receive: Callable[[bytes], None]) -> None:
        super().__init__(fd)
        self._receive, self._reading = receive, False

    def resume(self) -> None:
        if not (self._reading or self.closed):
            self._reading = True
            if self._pollable:
                self._loop.add_reader(self._fd, self._on_readable)
            elif not self._in_thread:
                self._start_thread(self._read, self._deliver)

    def pause(self) -> None:
        if self._reading and self._pollable:
            self._loop.remove_reader(self._fd)
        self._reading = False

    def close(self) -> None:
        self.pause()
        self._close()

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, _CHUNK)
        except OSError as error:
            if self._pollable and isinstance(error, BlockingIOError):
                raise
            return b""

    def _on_readable(self) -> None:
        try:
            data = self._read()
        except BlockingIOError:
            return
        self._deliver(data)

    def _deliver(self, data: bytes) -> None:
        if not data:
            self.close()
        self._receive(data)
        # A thread reads only once. And uvloop reports a reset socket only once, even if there is
        # data to read before its end.
        if self._reading and (self._is_socket or not self._pollable):
            self.pause()
            self.resume()


class Writer(_Pipe):
    """Writes in order and never blocks. What the other side has not taken waits in `unsent`."""

    def __init__(self, fd: int, on_broken: Callable[[], object] = lambda: None) -> None:
        super().__init__(fd)
        self.unsent, self._on_broken, self._closing = bytearray(), on_broken, False
        self.flushed = asyncio.Event()
        self.flushed.set()
        if self._pollable:
            os.set_blocking(fd, False)

    def write(self, data: bytes) -> None:
        if self.closed or self._closing:
            return
        if self.unsent:
            self.unsent += data
        elif (written := self._write(data) if self._pollable else 0) < 0:
            self._advance(written)
        elif written < len(data):
            self.unsent += memoryview(data)[written:]
            self.flushed.clear()
            if self._pollable:
                self._loop.add_writer(self._fd, lambda: self._advance(self._write(self.unsent)))
            else:
                self._advance(0)

    def close(self, *, flush: bool = False) -> None:
        """Close at once or, with `flush`, when all is written."""
        self._closing = True
        if not (flush and self.unsent):
            if self.unsent and self._pollable:
                self._loop.remove_writer(self._fd)
            self.unsent.clear()
            self.flushed.set()
            self._close()

    def _write(self, data: bytes | bytearray) -> int:
        """How many bytes were written, or -1 if the other side has gone."""
        try:
            return os.write(self._fd, data)
        except OSError as error:
            return 0 if isinstance(error, BlockingIOError) else -1

    def _advance(self, written: int) -> None:
        if written < 0:
            self.close()
            self._on_broken()
            return
        del self.unsent[:written]
        if not self.unsent:
            if self._pollable:
                self._loop.remove_writer(self._fd)
            self.flushed.set()
            if self._closing:
                self._close()
        elif not self._pollable:
            chunk = bytes(self.unsent[:_CHUNK])
            self._start_thread(lambda: self._write(chunk), self._advance)
