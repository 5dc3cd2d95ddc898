"""The process that keeps a host running between the steps of agents. `hook.py` starts it.

It never reloads. When anything that it was made from changes, it stops listening, and the next
hook starts another.
"""

import asyncio
import contextlib
import gc
import marshal
import os
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

from hookhost import HookhostError, Host

from ._door import Door, Request, answer_fault
from ._watched import Watched, config_files
from .hook import DEV, IMPORT_PATH, TAKEN, shared_variables

IDLE_SECONDS = 900
_POLL_SECONDS = 2
_DEADLINE = 15  # Below the hook's, so that the call ends with a record and a reason.
_PATH = "/usr/local/bin:/usr/bin:/bin"
Reply = tuple[str, str | list[str]]


@contextlib.asynccontextmanager
async def _opened() -> AsyncIterator[Door | Exception]:
    """The door, or why the host does not start."""
    async with contextlib.AsyncExitStack() as stack:
        opened: Door | Exception
        try:
            opened = Door()
            _keep_shared_variables(opened.host)
            await stack.enter_async_context(opened.host)
        except Exception as error:
            opened = error
        yield opened


def _keep_shared_variables(host: Host) -> None:
    """Keep only the variables that every agent of this process has in common."""
    if sys.platform != "win32":
        kept = shared_variables(dict(os.environ), list(host.config_variables))
        os.environ.clear()
        os.environ.update({"PATH": _PATH} | kept)


async def _reply(door: Door | Exception, request: Request) -> Reply:
    try:
        if isinstance(door, Exception):
            raise door
        async with asyncio.timeout(_DEADLINE):
            return "answer", await door.answer(request)
    except TimeoutError:
        cause = f"The checks took over {_DEADLINE} seconds."
    except Exception as error:
        cause = str(error) if isinstance(error, HookhostError) else repr(error)
    answer = answer_fault(request, cause)
    return ("fault", cause) if answer is None else ("answer", answer)


class Resident:
    """Serves the socket that it was given as standard input."""

    def __init__(self, name: str) -> None:
        self._name, self._listener = name, socket.socket(fileno=os.dup(0))
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self._env = dict(os.environ)
        self._own_socket, self._sources = Watched(), Watched()
        self._own_socket.add([f"{name}.sock"], edits=False)
        # Installing, upgrading or removing a package changes a folder on the path.
        self._sources.add([*config_files(), *sys.path])
        self._serving: set[asyncio.Task[None]] = set()
        self._last_used = time.monotonic()

    async def run(self) -> None:
        async with _opened() as door:
            if isinstance(door, Door):
                await door.prepare()
                self._sources.add([door.host.store.path], edits=False)
            gc.freeze()
            with open(f"{self._name}.pid", "a", encoding="ascii") as pid_file:
                pid_file.write(" ready ")
            try:
                await self._accept(door)
            finally:
                self._stop_listening()
            await asyncio.gather(*self._serving, return_exceptions=True)

    async def _accept(self, door: Door | Exception) -> None:
        self._listener.setblocking(False)
        has_request = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._listener, has_request.set)
        while not (self._own_socket.changed() or self._sources.changed()):
            has_request.clear()
            with contextlib.suppress(BlockingIOError):
                while True:
                    task = asyncio.create_task(self._serve(door, self._listener.accept()[0]))
                    self._serving.add(task)
                    task.add_done_callback(self._serving.discard)
                    self._last_used = time.monotonic()
            # If the host did not start, exit: the cause may be fixed before the next hook.
            if isinstance(door, Exception) or time.monotonic() - self._last_used > IDLE_SECONDS:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(has_request.wait(), _POLL_SECONDS)

    def _stop_listening(self) -> None:
        """Hooks that are still in the queue lose their connection, and try again."""
        asyncio.get_running_loop().remove_reader(self._listener)
        if not self._own_socket.changed():
            Path(f"{self._name}.sock").unlink(missing_ok=True)
        self._listener.close()

    async def _serve(self, door: Door | Exception, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with (
            connection,
            contextlib.suppress(OSError, EOFError),
        ):  # The hook has gone.
            if not _is_the_owner(connection):
                return
            connection.setblocking(False)
            data = bytearray()
            async with asyncio.timeout(_DEADLINE):
                while chunk := await loop.sock_recv(connection, 2**18):
                    data += chunk
            request = Request(*marshal.loads(data))
            await loop.sock_sendall(connection, TAKEN)
            reads = sorted(door.host.config_variables) if isinstance(door, Door) else []
            reply: Reply = "elsewhere", reads
            if shared_variables(request.env, reads) == shared_variables(self._env, reads):
                reply = await _reply(door, request)
            await asyncio.wait_for(loop.sock_sendall(connection, marshal.dumps(reply)), _DEADLINE)


def _is_the_owner(connection: socket.socket) -> bool:
    """The folder's mode already keeps others out. Linux lets us check too."""
    if sys.platform != "linux":
        return True
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


async def _answer_once() -> None:
    request, output = Request(*marshal.load(sys.stdin.buffer)), sys.stdout.buffer
    with contextlib.redirect_stdout(sys.stderr):
        async with _opened() as door:
            marshal.dump(await _reply(door, request), output)


def main() -> None:
    """Serve under the name in the last argument or, given none, answer one request."""
    os.environ.pop(DEV, None)
    sys.path[:0] = filter(None, os.environ.get(IMPORT_PATH, "").split(os.pathsep))
    asyncio.run(Resident(sys.argv[2]).run() if sys.argv[2:] else _answer_once())
