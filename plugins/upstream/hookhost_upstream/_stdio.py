"""A server that is a child process."""

import asyncio
import os
from collections.abc import Callable

from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from hookhost import HookhostError, Host, Program, start_program

from ._settings import Settings, network_variables
from ._stream import MALFORMED, MAX_MESSAGE, TOO_LARGE, Fault, Stream, encode, parse

_ENDLESS_LINE = 2**30
_MAX_UNREAD = 4 * MAX_MESSAGE
_KEPT_END = 256
_KEPT_STDERR = 2**14


class Child(Stream):
    _program: Program

    def __init__(self, name: str, settings: Settings, host: Host, on_end: Callable[[], None]):
        super().__init__(on_end)
        self._name, self._settings, self._host = name, settings, host
        self._started = False
        self._ending: asyncio.TimerHandle | None = None
        self._line, self._dropped = bytearray(), 0
        self._stderr = b""

    async def open(self) -> None:
        base = self._host.folder_of(f"upstream.{self._name}")
        name, *arguments = self._settings.command
        folder, adopted = self._settings.folder(base), bool(self._settings.adopted)
        if os.path.dirname(name):
            name = str((folder if adopted else base) / os.path.expanduser(name))
        inherited = {} if adopted else get_default_environment() | network_variables()
        own = dict(self._settings.own_variables)
        if adopted and "PATH" in own:  # Relative folders are skipped, but the entry chose these.
            listed = filter(None, own["PATH"].split(os.pathsep))
            own["PATH"] = os.pathsep.join(str(folder / each) for each in listed)
        try:
            self._program = start_program(
                [name, *arguments],
                on_stdout=self._on_stdout,
                on_stderr=self._on_stderr,
                cwd=folder,
                env=inherited | own,
                inherit_env=adopted,
                setting=f"[upstream.{self._name}] command",
            )
        except HookhostError as error:
            raise Fault(f"could not be started: {str(error).rstrip('.')}") from None
        self._started = True
        self._program.exited.add_done_callback(lambda _: self._end_soon("exited"))

    async def send(self, item: SessionMessage, /) -> None:
        if (unsent := self._program.unsent) is None or unsent > _MAX_UNREAD:
            self._end_soon("stopped reading its input")
        elif self.ended is None:
            self._program.write(encode(item.message) + b"\n")

    def _on_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_KEPT_STDERR:]

    def _on_stdout(self, data: bytes) -> None:
        if not data:
            self._end_soon("closed its output")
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
                self.blame(self._line[:_KEPT_END], b"", TOO_LARGE)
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
            self.blame(line[:_KEPT_END], line[-_KEPT_END:], TOO_LARGE if dropped else MALFORMED)

    def _end_soon(self, why: str) -> None:
        """Its last reply and its exit status may still be on their way."""

        def end() -> None:
            status = self._program.exited.result() if self._program.exited.done() else None
            hint = " (if it lacks a program, set env.PATH for it)" if status == 127 else ""
            self.end(why if status is None else f"exited with status {status}{hint}")

        if self._ending is None:
            self._ending = asyncio.get_running_loop().call_later(0.1, end)

    def stderr(self) -> str:
        text = self._stderr.decode(errors="replace")
        # A line that was cut could hold half a secret, which would not be recognised.
        return text if len(self._stderr) < _KEPT_STDERR else text.partition("\n")[2]

    async def close(self) -> None:
        if self._started:
            try:
                self._program.write(b"", last=True)
                await asyncio.wait([self._program.exited], timeout=0.3)
            finally:
                await self._program.stop(grace=0.7)
