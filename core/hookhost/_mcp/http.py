"""Streamable HTTP in both protocol eras: the SDK's transport, behind our gate."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Receive, Scope, Send

from .._errors import HookhostError
from .._host import Host
from .._http.gate import Gate
from .._http.listener import Listener
from .._http.settings import HttpSettings, is_loopback, listen
from .._http.tokens import Identity, digest
from .door import Context, Door

_FLUSH_TIMEOUT = 2


def _identify(ctx: Context) -> Mapping[str, Any]:
    """From this very request, so that a session follows its caller's newest token."""
    assert ctx.request is not None
    who: Identity | None = ctx.request.scope["hookhost.identity"]
    known = {"actor": who.actor, "groups": who.groups, "session": who.session} if who else {}
    session = ctx.request.headers.get("mcp-session-id")
    if session and ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        known["session"] = f"mcp-{digest(session)[:24]}"  # The id itself is a key to the session.
    return known


def _check_exposure(host: Host, settings: HttpSettings, bound: str, *, auth: bool) -> None:
    if not is_loopback(bound) and (host.dev or not auth):
        cause = "HOOKHOST_DEV=1" if host.dev else "--no-auth"
        raise HookhostError(f"{cause} is for loopback only. Drop it, or listen on 127.0.0.1.")
    if auth and host.store.in_memory and not settings.oidc:
        raise HookhostError(
            "A store in memory, as under HOOKHOST_DEV=1, holds no tokens, so nobody could call. "
            "Add --no-auth, or use a lasting store."
        )


async def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.02)


async def _finish_calls(host: Host, gate: Gate) -> None:
    await _wait_until(lambda: not (gate.posts or host._runs), host._settings.drain_timeout)
    for run in host._runs:
        run.cancel()
    await _wait_until(lambda: not host._runs, 2 * host._settings.hook_timeout)
    await _wait_until(lambda: not gate.posts, _FLUSH_TIMEOUT)


@contextlib.asynccontextmanager
async def serving(
    host: Host, name: str, address: str, *, auth: bool, interceptors: bool
) -> AsyncIterator[str]:
    """Start the host and serve it. Gives the URL; leaving finishes the calls in flight."""
    settings: HttpSettings = host._config.structure(host._settings.http, HttpSettings, "host.http")
    # Its warnings quote what callers send, session ids included.
    logging.getLogger("mcp.server").setLevel(logging.ERROR)

    async def transport(who: Identity | None, scope: Scope, receive: Receive, send: Send) -> None:
        scope["hookhost.identity"] = who
        if who:  # The SDK keeps a session for the client that opened it.
            scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=who.actor, scopes=[]))
        await sessions.handle_request(scope, receive, send)

    with listen(address) as socket:
        bound, port = socket.getsockname()[:2]
        _check_exposure(host, settings, bound, auth=auth)
        gate = Gate(settings, host.store, transport, bound=address, auth=auth)
        listener = Listener(gate, settings.max_connections)
        await host.store.write(lambda transaction: None)  # Found now, if it cannot be written.
        async with host:
            door = Door(host, name, _identify, interceptors=interceptors)
            sessions = StreamableHTTPSessionManager(
                door.server,
                session_idle_timeout=settings.session_timeout,
                max_request_body_size=settings.max_body_bytes,
                max_sessions=settings.max_sessions,
            )
            if gate.issuer:
                await gate.issuer.refresh()
            async with listener.accepting(socket), sessions.run():
                try:
                    yield f"http://{address.rpartition(':')[0]}:{port}/mcp"
                finally:
                    gate.closing = listener.should_exit = True
                    door.listeners.close()
                    await _finish_calls(host, gate)


async def serve_http(
    host: Host, name: str, address: str, *, auth: bool, interceptors: bool
) -> None:
    """Serve until SIGTERM, SIGINT or SIGHUP."""

    async def serve() -> None:
        async with serving(host, name, address, auth=auth, interceptors=interceptors) as url:
            gc.freeze()
            print(f"hookhost: serving {url}", file=sys.stderr, flush=True)
            await asyncio.Future()

    def stop() -> None:
        if not task.cancelling():  # A second signal must not cost the receipts.
            task.cancel()

    task = asyncio.create_task(serve())
    for signal_name in ("SIGTERM", "SIGINT", "SIGHUP"):
        # Not on Windows, nor outside the main thread.
        with contextlib.suppress(AttributeError, RuntimeError, ValueError):
            number = getattr(signal, signal_name)
            if signal_name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await task
