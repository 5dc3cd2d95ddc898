"""Streamable HTTP in both protocol eras: the SDK's transport, behind our gate."""

import asyncio
import contextlib
import functools
import gc
import hashlib
import logging
import sys
import weakref
from collections.abc import AsyncIterator, Mapping
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from .._config.http import HttpSettings, is_loopback
from .._host.host import Host
from .._model.door import Caller
from .._model.errors import HookhostError
from .http_gate import Gate, unavailable
from .http_json import choosing
from .http_listener import STALL_TIMEOUT, Listener, listen
from .mcp import McpDoor
from .pacer import Pacer
from .peers import Audience, Context, is_modern

_FLUSH_TIMEOUT = 2


def _identify(ctx: Context) -> Mapping[str, Any]:
    """From this very request, so that a session follows its caller's newest token."""
    assert ctx.request is not None
    who: Caller = ctx.request.scope["hookhost.caller"]
    # Two actors must never share a session, as they would the host's own.
    session = who.session or (who.actor and f"actor-{who.actor}")
    if not is_modern(ctx) and (mcp_session := ctx.request.headers.get("mcp-session-id")):
        # A digest, because whoever knows the id itself can use the session.
        session = f"mcp-{hashlib.sha256(mcp_session.encode()).hexdigest()[:24]}"
    return {"actor": who.actor, "groups": who.groups, "session": session}


@functools.lru_cache(1024)
def _as_user(actor: str) -> AuthenticatedUser:
    return AuthenticatedUser(AccessToken(token="", client_id=actor, scopes=[]))


def _pacer_of(ctx: Context) -> tuple[Pacer, object]:
    assert ctx.request is not None
    return ctx.request.scope["hookhost.pacer"], ctx.request.scope["hookhost.request"]


def _check_access(host: Host, settings: HttpSettings, bound: str, *, auth: bool) -> None:
    if not is_loopback(bound) and (host.dev or not auth):
        cause = "HOOKHOST_DEV=1" if host.dev else "--no-auth"
        raise HookhostError(f"{cause} is for loopback only. Drop it, or listen on 127.0.0.1.")
    if not auth:
        return
    # A host that was made from a list of plugins gets the bundled way to sign in.
    if not host.hooks["authenticate_bearer"]:
        try:
            host.enable("hookhost_http_auth")
        except HookhostError as error:
            raise HookhostError(f"No plugin checks tokens, so nobody could call. {error}") from None
    only_tokens = host.hooks["authenticate_bearer"] == ("hookhost_http_auth",) and not settings.oidc
    if only_tokens and host.store.in_memory:
        raise HookhostError(
            "A store in memory, as under HOOKHOST_DEV=1, holds no tokens, so nobody could call. "
            "Add --no-auth, or use a lasting store."
        )


@contextlib.asynccontextmanager
async def serving(
    host: Host, name: str, address: str, *, auth: bool, interceptors: bool
) -> AsyncIterator[str]:
    """Start the host and serve it. Gives the URL; leaving finishes the calls in flight."""
    settings: HttpSettings = host.read_settings("host.http", HttpSettings)
    # Its warnings quote what callers send, session ids included.
    logging.getLogger("mcp.server").setLevel(logging.ERROR)
    pacers: weakref.WeakValueDictionary[object, Pacer] = weakref.WeakValueDictionary()

    async def transport(who: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        # In the handshake era a call outlives its connection, so connections alone bound nothing.
        if door.unanswered >= settings.max_connections + host.settings.max_calls:
            return await unavailable("Too many calls are unanswered.")(scope, receive, send)
        client = who.actor, who.session, dict(scope["headers"]).get(b"mcp-session-id")
        pacer = pacers.get(client) or pacers.setdefault(client, Pacer(STALL_TIMEOUT))
        connection = scope["state"]["hookhost.connection"]
        scope["hookhost.pacer"] = connection.pacer = pacer
        scope["hookhost.caller"] = who
        if who.actor:  # The SDK keeps a session for the client that opened it.
            scope["user"] = _as_user(who.actor)
        with pacer.delivering() as scope["hookhost.request"]:
            await sdk(scope, receive, send)
            # The whole of a reply stays in memory until its last byte is sent.
            await connection.flow.drain()

    with listen(address) as socket:
        bound, port = socket.getsockname()[:2]
        _check_access(host, settings, bound, auth=auth)
        host.peer = audience = Audience()
        async with host:
            await host.store.write(lambda transaction: None)  # Fail now if it cannot be written.
            door = McpDoor(host, name, audience, _pacer_of, _identify, interceptors=interceptors)
            sessions = StreamableHTTPSessionManager(
                door.server,
                session_idle_timeout=settings.session_timeout,
                max_request_body_size=settings.max_body_bytes,
                max_sessions=settings.max_sessions,
            )
            json_mode = StreamableHTTPSessionManager(
                door.server, json_response=True, max_request_body_size=settings.max_body_bytes
            )
            sdk = choosing(sessions.handle_request, json_mode.handle_request)
            gate = Gate(host, settings, transport, await host.routes(), bound=address, auth=auth)
            listener = Listener(gate, settings.max_connections)
            async with listener.accepting(socket), sessions.run(), json_mode.run():
                try:
                    yield f"http://{address.rpartition(':')[0]}:{port}/mcp"
                finally:
                    gate.closing = listener.should_exit = True
                    door.features.listeners.close()
                    for pacer in list(pacers.values()):
                        pacer.close()
                    await _finish_requests(host, gate)


async def _finish_requests(host: Host, gate: Gate) -> None:
    await gate.answered(0.1)  # A request that was let in may not have become a call yet.
    await host.drain()
    await gate.answered(_FLUSH_TIMEOUT)


async def serve_http(
    host: Host, name: str, address: str, *, auth: bool, interceptors: bool
) -> None:
    """Serve until cancelled."""
    async with serving(host, name, address, auth=auth, interceptors=interceptors) as url:
        gc.freeze()
        lines = [f"hookhost: serving {url}"]
        if hasattr(host.plugins.get("console"), "link"):  # Another package's may lack the method.
            lines.append(f"hookhost: the console is at {url.removesuffix('/mcp')}/console")
        print("\n".join(lines), file=sys.stderr, flush=True)
        await asyncio.Future()
