"""uvicorn, with bounds on what an open connection can cost before it has shown a token."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from .._config.http import split_authority
from .._model.errors import HookhostError
from .http_parser import BoundedProtocol
from .pacer import ROOM, Pacer

_BACKLOG = 1024
_FIRST_REQUEST_TIMEOUT = 10
_LINGER = 2
STALL_TIMEOUT = 30
# Longer than the 60 s of most load balancers, which would otherwise reuse a closing connection.
_KEEP_ALIVE = 75
_FULL = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n\r\n"
    b"Too many connections ([host.http] max_connections). Try again soon.\n"
)


class _Connection(BoundedProtocol):
    """uvicorn counts a connection, and starts its clock, only once a whole request has come."""

    limit: int
    pacer: Pacer | None = None
    """That of the client whose request came last."""
    _stalled: tuple[Pacer, asyncio.TimerHandle] | None = None
    _until_lost: asyncio.Timeout | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"hookhost.connection": self}  # Becomes each request's `state`.
        self._watch = self.loop.call_later(_FIRST_REQUEST_TIMEOUT, self._end_if_idle, None)
        if len(self.connections) > self.limit:
            transport.write(_FULL)
            transport.close()

    def _end_if_idle(self, finished_earlier: object) -> None:
        finished = self.cycle if self.cycle and self.cycle.response_complete else None
        if self.cycle is finished_earlier:
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(_KEEP_ALIVE, self._end_if_idle, finished)

    def _unread(self) -> int:
        return self.transport.get_write_buffer_size()

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.pacer is not None:
            self.pacer.outputs.add(self._unread)
            self._end_if_stalled(self.pacer, None)

    def _end_if_stalled(self, pacer: Pacer, unread_earlier: int | None) -> None:
        """Several programs can share a token, and one that hangs must not hold up the rest."""
        unread = self._unread()
        timer = self.loop.call_later(STALL_TIMEOUT, self._end_if_stalled, pacer, unread)
        self._stalled = pacer, timer
        if unread == unread_earlier and pacer.unread() >= ROOM:
            self._end_stall()
            self.transport.abort()

    def _end_stall(self) -> None:
        if self._stalled is not None:
            (pacer, timer), self._stalled = self._stalled, None
            pacer.outputs.discard(self._unread)
            timer.cancel()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._end_stall()

    @contextlib.asynccontextmanager
    async def until_lost(self) -> AsyncIterator[None]:
        """Cancel the block if the client hangs up."""
        self.flow.resume_reading()  # A large body pauses it, and then nothing would be noticed.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as block:
                self._until_lost = block
                try:
                    yield
                finally:
                    if self._until_lost is block:  # The next request may have begun.
                        self._until_lost = None

    def connection_lost(self, exc: Exception | None) -> None:
        if self._until_lost is not None and not self.cycle.response_complete:
            self._until_lost.reschedule(self.loop.time())
        self._end_stall()
        self.app_state = {}
        self._watch.cancel()
        super().connection_lost(exc)


class Listener(uvicorn.Server):
    def __init__(self, app: ASGIApp, max_connections: int) -> None:
        _allow_files(max_connections + 4 * _BACKLOG)
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=type("Connection", (_Connection,), {"limit": max_connections}),
            ws="none",
            lifespan="off",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE,
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
            log_level="error",  # It warns of every malformed request.
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no handlers. If the SDK's streams saw them, they would drop calls in flight."""
        yield

    @contextlib.asynccontextmanager
    async def accepting(self, bound: socket.socket) -> AsyncIterator[None]:
        """Serve until `should_exit` is set. On leaving, hang up on whoever lingers."""
        serving = asyncio.create_task(self.serve([bound]))
        try:
            yield
        finally:
            self.should_exit = True
            await asyncio.wait([serving], timeout=_LINGER)
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            await serving
            for server in self.servers:  # An older uvicorn does not, if stopped as it starts.
                server.close()


def listen(address: str) -> socket.socket:
    """Bind `HOST:PORT`. Nothing is accepted until the server runs."""
    name, port = split_authority(address)
    if port is None:
        raise HookhostError(f"{address!r} is not HOST:PORT. Write 127.0.0.1:8000 or [::1]:8000.")
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        listener = socket.create_server((name, port), family=family)
    except (OSError, TypeError) as error:
        raise HookhostError(f"Cannot listen on {address}: {error}. Try another address.") from None
    # Inherited by each connection. Without it, a reply's body waits for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_files(wanted: int) -> None:
    """The usual soft limit of 1024 would leave none for the store or a tool."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                raised = wanted if hard < 0 else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
