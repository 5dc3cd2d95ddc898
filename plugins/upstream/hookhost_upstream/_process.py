"""What `loop.subprocess_exec` gives, for a loop that cannot be trusted with it. Not for Windows.

uvloop gives a child sockets, on which opening /dev/stdin fails, and every file that we inherited.
Its pipe transports close a file twice, which can take another thread's file with it.
"""

import asyncio
import contextlib
import os
import threading
from subprocess import PIPE, Popen
from typing import IO, Any

_CHUNK = 2**16


class Process(asyncio.SubprocessTransport):
    def __init__(self, protocol: asyncio.SubprocessProtocol, argv: list[str], **options: Any):
        self._protocol, self._loop = protocol, asyncio.get_running_loop()
        self._child = child = Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, **options)
        assert child.stdin and child.stdout and child.stderr
        self._input, self._outputs = _Input(child.stdin), {1: child.stdout, 2: child.stderr}
        for number, pipe in self._outputs.items():
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._read, number)
        protocol.connection_made(self)
        threading.Thread(target=self._wait, name="upstream", daemon=True).start()

    def _wait(self) -> None:
        self._child.wait()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._protocol.process_exited)

    def _read(self, number: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._outputs[number].fileno(), _CHUNK):
                self._protocol.pipe_data_received(number, data)
            else:
                self._shut(number)
                self._protocol.pipe_connection_lost(number, None)

    def _shut(self, number: int) -> None:
        with self._outputs.pop(number) as pipe:
            self._loop.remove_reader(pipe.fileno())

    def get_pid(self) -> int:
        return self._child.pid

    def get_returncode(self) -> int | None:
        return self._child.returncode

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return self._input if fd == 0 else None

    def close(self) -> None:
        for number in list(self._outputs):
            self._shut(number)


class _Input(asyncio.WriteTransport):
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._loop, self._unsent = pipe, asyncio.get_running_loop(), bytearray()
        os.set_blocking(pipe.fileno(), False)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent += data
        self._flush()
        if self._unsent:
            self._loop.add_writer(self._pipe.fileno(), self._flush)

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self._pipe.fileno(), self._unsent)]
            if not self._unsent:
                self._loop.remove_writer(self._pipe.fileno())
        except BlockingIOError:
            pass
        except OSError:  # The child has closed its end.
            self.close()

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def is_closing(self) -> bool:
        return self._pipe.closed

    def close(self) -> None:
        if not self._pipe.closed:
            self._unsent.clear()
            self._loop.remove_writer(self._pipe.fileno())
            self._pipe.close()
