"""The MCP clients as plugins reach them: the one behind a request, and all of them at once."""

import asyncio
import collections
import contextlib
from collections.abc import Mapping
from typing import Any, cast, get_args

import mcp_types as types
import pydantic
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import event_from_wire
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from .._model.values import FrozenDict

Context = ServerRequestContext[Any, Any]
_LOG, _UPDATED = "notifications/message", "notifications/resources/updated"
_LEVELS = get_args(types.LoggingLevel)
_MAX_WAITING = 256


def is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def plain(model: pydantic.BaseModel | None) -> dict[str, Any]:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True) if model else {}


class _Raw(pydantic.BaseModel, extra="allow"):
    """Any message or result, as it is."""


def _message(method: str, params: Mapping[str, Any]) -> Any:
    return _Raw.model_validate({"method": method, "params": params or None})


def _is_wanted(method: str, params: Mapping[str, Any], level: str | None) -> bool:
    wanted = _LEVELS[_LEVELS.index(level) :] if level in _LEVELS else ()
    return method != _LOG or params.get("level") in wanted


class Session:
    """What a client of the handshake era has asked to hear of, outside its requests."""

    def __init__(self, session: ServerSession) -> None:
        self.sdk = session
        self.log_level = "debug"
        self.uris: set[str] = set()
        self._waiting: collections.deque[Any] = collections.deque(maxlen=_MAX_WAITING)
        self._sender: asyncio.Task[None] | None = None

    def post(self, method: str, params: Mapping[str, Any]) -> None:
        """A client that does not read holds up nobody, and loses the oldest messages."""
        if _is_wanted(method, params, self.log_level):
            self._waiting.append(_message(method, params))
            if self._sender is None or self._sender.done():
                self._sender = asyncio.create_task(self._send())

    async def _send(self) -> None:
        with contextlib.suppress(Exception):  # The client has gone.
            while self._waiting:
                await self.sdk.send_notification(self._waiting.popleft())

    async def request(self, method: str, params: Mapping[str, Any]) -> dict[str, Any]:
        return (await self.sdk.send_request(_message(method, params), _Raw)).model_dump()


def connection_of(ctx: Context) -> Any:
    """The SDK has no public way to keep state with a session, or to hear that it has ended."""
    return ctx.session._connection


def session_of(ctx: Context) -> Session | None:
    return cast(Session | None, connection_of(ctx).state.get("hookhost"))


class RequestPeer:
    """The client behind one request."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self.is_modern = ctx, is_modern(ctx)

    @property
    def capabilities(self) -> Mapping[str, Any] | None:
        return plain(self._ctx.session.client_capabilities)

    @property
    def log_level(self) -> str | None:
        if session := session_of(self._ctx):
            return session.log_level
        return cast(str | None, (self._ctx.meta or {}).get(types.LOG_LEVEL_META_KEY))

    @property
    def envelope(self) -> Mapping[str, str]:
        ctx = self._ctx
        headers = {} if ctx.request is None else ctx.request.headers
        return {
            "transport": "stdio" if ctx.request is None else "http",
            "protocol_version": ctx.protocol_version,
            "request_id": str(ctx.request_id),
            **{name: headers[name] for name in ("traceparent", "tracestate") if name in headers},
        }

    async def request(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        about = ServerMessageMetadata(related_request_id=self._ctx.request_id)
        reply = await self._ctx.session.send_request(_message(method, params), _Raw, metadata=about)
        return reply.model_dump()

    async def notify(self, method: str, params: Mapping[str, Any]) -> None:
        if _is_wanted(method, params, self.log_level):
            ctx = self._ctx
            await ctx.session.send_notification(_message(method, params), ctx.request_id)


class Audience:
    """All of a door's clients. They get only notices of changes: others could be private."""

    capabilities: Mapping[str, Any] | None = None
    is_modern = False
    log_level: str | None = None
    envelope: Mapping[str, str] = FrozenDict()

    def __init__(self) -> None:
        self.bus = InMemorySubscriptionBus()
        self.sessions: set[Session] = set()

    def join(self, ctx: Context) -> Session:
        session = connection_of(ctx).state["hookhost"] = session_of(ctx) or Session(ctx.session)
        self.sessions.add(session)
        connection_of(ctx).exit_stack.callback(self.sessions.discard, session)
        return session

    async def request(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        raise MCPError(types.INVALID_REQUEST, "No client can be asked outside a call.")

    async def notify(self, method: str, params: Mapping[str, Any]) -> None:
        event = event_from_wire(method, params)
        for session in self.sessions:
            if self._is_for(session, method, params):
                session.post(method, params)
        if event is not None:
            await self.bus.publish(event)

    def _is_for(self, session: Session, method: str, params: Mapping[str, Any]) -> bool:
        if method == _UPDATED:
            return params.get("uri") in session.uris
        return method.endswith("/list_changed")
