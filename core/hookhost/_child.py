"""A running program: its pipes, and the end of its process group.

The event loop's own subprocesses and pipes will not do. uvloop gives a child sockets, on which
opening /dev/stdout fails, and closes a pipe twice, which can take another thread's file with it.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO, Any

from ._errors import ToolError
from ._groups import own_process_group, signal_group
from ._threads import off_loop

# Clients follow their own SIGTERM with SIGKILL after about two seconds; we must be done by then.
_POLITE_SECONDS = 1.0
_FLUSH_SECONDS = 0.25
_CHUNK = 2**16


class _Output:
    """Keeps the start of one stream, and counts the rest."""

    def __init__(self, limit: int) -> None:
        self.kept, self.cut, self._limit = bytearray(), 0, limit

    def read(self, fd: int) -> bool:
        data, room = os.read(fd, _CHUNK), self._limit - len(self.kept)
        self.kept += data[:room]
        self.cut += max(0, len(data) - room)
        return bool(data)


class Child:
    """Starts a program, which must then be attended to."""

    def __init__(
        self,
        argv: list[str],
        cwd: str | os.PathLike[str] | None,
        env: dict[str, str],
        feed: bytes | None,
        max_output: int,
    ) -> None:
        self.out, self.err = _Output(max_output), _Output(max_output)
        self.exit_code: int | None = None
        self._feed = memoryview(feed or b"")
        if cwd is not None and not os.path.isdir(cwd):
            raise ToolError(f"Cannot start {argv[0]}: {cwd} is not a folder. Create it first.")
        try:
            if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
                # A parent can leave it so, and every program would then seem to exit with 0.
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL if feed is None else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            hint = "Check the program, its first line and its arguments."
            raise ToolError(f"Cannot start {argv[0]}: {error}. {hint}") from None

    async def attend(self, timeout: float) -> None:
        """Feed and read it until it exits or the time is up, then end its group."""
        process, exited = self._process, None
        pumps: list[asyncio.Task[None]] = []
        try:
            with own_process_group(process.pid):
                exited = off_loop(process.wait)
                pumps += [
                    _pump(pipe, step, writing=pipe is process.stdin)
                    for pipe, step in [
                        (process.stdout, self.out.read),
                        (process.stderr, self.err.read),
                        (process.stdin, self._write),
                    ]
                    if pipe is not None
                ]
                try:
                    await asyncio.wait([exited], timeout=timeout)
                    if exited.done():
                        self.exit_code = exited.result()
                        # Something that it started may hold the pipes open for ever.
                        await asyncio.wait(pumps[:2], timeout=_FLUSH_SECONDS)
                finally:
                    await _ask_to_end(process.pid)
        finally:
            for pump in pumps:
                pump.cancel()
            if exited is not None:
                ending: list[asyncio.Future[Any]] = [exited, *pumps]
                await asyncio.wait(ending, timeout=_POLITE_SECONDS)

    def _write(self, fd: int) -> bool:
        self._feed = self._feed[os.write(fd, self._feed[:_CHUNK]) :]
        return bool(self._feed)


def _pump(pipe: IO[bytes], step: Callable[[int], bool], *, writing: bool) -> "asyncio.Task[None]":
    """Repeat `step` whenever the pipe is ready, until it returns False. Closes the pipe."""
    task = asyncio.create_task(_repeat(pipe.fileno(), step, writing))
    task.add_done_callback(lambda _: pipe.close())
    return task


async def _repeat(fd: int, step: Callable[[int], bool], writing: bool) -> None:
    with contextlib.suppress(OSError):  # The program has closed its end.
        if sys.platform == "win32":  # Its pipes cannot be polled.
            while await off_loop(step, fd):
                pass
            return
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        os.set_blocking(fd, False)
        (loop.add_writer if writing else loop.add_reader)(fd, ready.set)
        try:
            while await ready.wait():
                ready.clear()
                with contextlib.suppress(BlockingIOError):
                    if not step(fd):
                        return
        finally:
            (loop.remove_writer if writing else loop.remove_reader)(fd)


async def _ask_to_end(group: int) -> None:
    deadline = time.monotonic() + _POLITE_SECONDS
    if sys.platform != "win32" and signal_group(group, signal.SIGTERM):
        while time.monotonic() < deadline and signal_group(group, 0):
            await asyncio.sleep(0.01)
