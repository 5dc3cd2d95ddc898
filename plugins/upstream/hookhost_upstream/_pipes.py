"""A child's standard streams as real pipes. Not for Windows, whose pipes cannot be polled.

uvloop would give the child sockets, on which opening /dev/stdin fails, and its own pipe transports
close a file twice, which can take another thread's file with it.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator

_CHUNK = 2**16


class Pipes(asyncio.WriteTransport):
    """Writes to the child's input, and gives its output to the protocol."""

    def __init__(self, protocol: asyncio.SubprocessProtocol) -> None:
        self._protocol, self._loop = protocol, asyncio.get_running_loop()
        self._ours: dict[int, int] = {}
        self._unsent = bytearray()

    @contextlib.contextmanager
    def far_ends(self) -> Iterator[list[int]]:
        """Gives the three ends to start the child with. Reading begins once it has started."""
        theirs: list[int] = []
        try:
            for number in range(3):
                reading, writing = os.pipe()
                theirs.append(writing if number else reading)
                self._ours[number] = reading if number else writing
                os.set_blocking(self._ours[number], False)
            yield theirs
            for number in (1, 2):
                self._loop.add_reader(self._ours[number], self._read, number)
        finally:
            for fd in theirs:
                os.close(fd)

    def _read(self, number: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._ours[number], _CHUNK):
                self._protocol.pipe_data_received(number, data)
            else:
                self.shut(number)
                self._protocol.pipe_connection_lost(number, None)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent += data
        self._flush()
        if self._unsent:
            self._loop.add_writer(self._ours[0], self._flush)

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self._ours[0], self._unsent)]
            if not self._unsent:
                self._loop.remove_writer(self._ours[0])
        except BlockingIOError:
            pass
        except OSError:  # The child has closed its end.
            self.close()

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def is_closing(self) -> bool:
        return 0 not in self._ours

    def close(self) -> None:
        """End the child's input."""
        self._unsent.clear()
        self.shut(0)

    def shut(self, *numbers: int) -> None:
        for number in self._ours.keys() & numbers:
            fd = self._ours.pop(number)
            (self._loop.remove_reader if number else self._loop.remove_writer)(fd)
            os.close(fd)
