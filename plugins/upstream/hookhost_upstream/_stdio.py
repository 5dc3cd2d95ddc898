"""A server that is a child process."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from hookhost import Host, ToolError, find_program, own_process_group

from ._process import Process
from ._settings import Settings
from ._stream import MALFORMED, MAX_MESSAGE, TOO_LARGE, Fault, Stream, encode, parse

_ENDLESS_LINE = 2**30
_MAX_UNREAD = 4 * MAX_MESSAGE
_KEPT_END = 256
_KEPT_STDERR = 2**14
# Servers put the id before the result or at the very end, where content cannot imitate it.
_ID_FIRST = re.compile(rb'\s*\{(?![^{\[]*"method")[^{\[]*?"id"\s*:\s*(\d{1,18})\s*[,}]')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')


class Child(Stream, asyncio.SubprocessProtocol):
    def __init__(self, name: str, settings: Settings, host: Host, on_end: Callable[[], None]):
        super().__init__(on_end)
        self._name, self._settings, self._host = name, settings, host
        self._starting: asyncio.Future[Any] | None = None
        self._ending: asyncio.TimerHandle | None = None
        self._exited, self._group = asyncio.Event(), contextlib.ExitStack()
        self._line, self._dropped = bytearray(), 0
        self._stderr = b""

    async def open(self) -> None:
        base, (name, *arguments) = self._host.config_dir, self._settings.command
        if os.path.dirname(name):
            name = str(base / os.path.expanduser(name))
        env = get_default_environment() | self._settings.env
        # Not our own working directory: there, a cloned repository could choose what `npx` runs.
        cwd = self._settings.cwd or (base if base.is_dir() else Path.home())
        try:
            key = f"[upstream.{self._name}] command"
            program = find_program(name, setting=key, path=env.get("PATH"))
            # nvm and Homebrew keep a script's interpreter beside it, off a desktop client's PATH.
            usual = env.get("PATH") or os.defpath, os.path.dirname(program)
            env["PATH"] = os.pathsep.join([*map(str, self._host.path), *usual])
            spawn = self._spawn([program, *arguments], cwd=cwd, env=env, start_new_session=True)
            # Shielded, since a cancellation in mid-start would leave us without the group's id.
            self._starting = asyncio.ensure_future(spawn)
            await asyncio.shield(self._starting)
        except (ToolError, OSError, ValueError) as error:
            raise Fault(f"could not be started: {str(error).rstrip('.')}") from None

    async def _spawn(self, argv: list[str], **options: Any) -> None:
        if sys.platform == "win32":  # Its pipes cannot be polled, and it has no uvloop.
            await asyncio.get_running_loop().subprocess_exec(lambda: self, *argv, **options)
        else:
            Process(self, argv, **options)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        self._group.enter_context(own_process_group(self._process.get_pid()))

    async def send(self, item: SessionMessage, /) -> None:
        if self._stdin.is_closing() or self._stdin.get_write_buffer_size() > _MAX_UNREAD:
            self._end_soon("stopped reading its input")
        elif self.ended is None:
            self._stdin.write(encode(item.message) + b"\n")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
            return
        *whole, rest = data.split(b"\n")
        for piece in whole:
            if piece or self._line:
                self._extend(piece)
                self._take_line()
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        self._line += piece
        if self._dropped or len(self._line) > MAX_MESSAGE:
            if not self._dropped:
                self._blame(self._line[:_KEPT_END], b"", TOO_LARGE)
            self._dropped += len(self._line) - 2 * _KEPT_END
            del self._line[_KEPT_END:-_KEPT_END]
            if self._dropped > _ENDLESS_LINE:
                self.end("sent a line without end")

    def _take_line(self) -> None:
        line, dropped = self._line.removeprefix(b"\xef\xbb\xbf"), self._dropped
        self._line, self._dropped = bytearray(), 0
        if not dropped and b'"jsonrpc"' not in line and b'"result"' not in line:
            return  # Many servers print a banner or a log here.
        messages = [] if dropped else parse(line)
        for message in messages:
            self.deliver(message)
        if not messages:
            self._blame(line[:_KEPT_END], line[-_KEPT_END:], TOO_LARGE if dropped else MALFORMED)

    def _blame(self, head: bytearray, tail: bytearray | bytes, why: str) -> None:
        """Fail the request that an unreadable line was meant for, and no other."""
        for found in (_ID_FIRST.match(head), _ID_LAST.search(tail)):
            if found:
                self.fail(int(found[1]), why)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end_soon("closed its output")

    def process_exited(self) -> None:
        self._exited.set()
        self._end_soon("exited")

    def _end_soon(self, why: str) -> None:
        """Its last reply and its exit status may still be on their way."""

        def end() -> None:
            status = self._process.get_returncode()
            hint = " (if it lacks a program, set env.PATH for it)" if status == 127 else ""
            self.end(why if status is None else f"exited with status {status}{hint}")

        if self._ending is None:
            self._ending = asyncio.get_running_loop().call_later(0.1, end)

    def last_words(self) -> str:
        text = self._stderr.decode(errors="replace")
        # A line that was cut could hold half a secret, which would not be recognised.
        return text if len(self._stderr) < _KEPT_STDERR else text.partition("\n")[2]

    async def close(self) -> None:
        if self._starting is None:
            return
        await asyncio.wait([self._starting])
        if self._starting.cancelled() or self._starting.exception():
            return
        try:
            self._stdin.close()
            await self._wait_for_exit(0.3)
            self._signal_group(signal.SIGTERM)
            for _ in range(14):
                if not self._signal_group(0):
                    break
                await asyncio.sleep(0.05)
        finally:
            self._group.close()
            try:
                await self._wait_for_exit(0.3)
            finally:
                self._process.close()

    async def _wait_for_exit(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._exited.wait()

    def _signal_group(self, number: int) -> bool:
        """Whether any process of the child's group is left."""
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.get_pid(), number)
                return True
        return False
