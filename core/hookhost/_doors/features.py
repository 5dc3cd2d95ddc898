"""Hands what MCP has besides tools to the plugins: resources, prompts, completion and logging."""

import asyncio
import collections
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPError

from .._host.host import Host
from .._model.door import Caller, Request
from .._model.errors import HookhostError
from .._model.result import Result
from .peers import Audience, Context, connection_of, is_modern, session_of
from .questions import Question
from .replies import REFUSED, protocol_error

MAX_SUBSCRIPTIONS = 1000
_CACHEABLE = {
    "resources/list": types.PaginatedRequestParams,
    "resources/templates/list": types.PaginatedRequestParams,
    "prompts/list": types.PaginatedRequestParams,
    "resources/read": types.ReadResourceRequestParams,
}
_OTHERS = {
    "prompts/get": types.GetPromptRequestParams,
    "completion/complete": types.CompleteRequestParams,
}

MakeCall = Callable[[Context, Any, str, Any], Awaitable[Result | Question]]


class _Asking(BaseException):
    """Ends a request with a question. No `Exception`, so that the hook does not catch it."""


class Features:
    def __init__(
        self, host: Host, audience: Audience, caller: Callable[[Context], Caller], call: MakeCall
    ) -> None:
        self._host, self._audience, self._caller, self._call = host, audience, caller, call
        self.listeners = ListenHandler(audience.bus)
        self._subscribers: collections.Counter[str] = collections.Counter()
        self._releasing: set[asyncio.Task[None]] = set()

    def add_to(self, server: Server[Any]) -> None:
        add = server.add_request_handler
        for method, kind in (_CACHEABLE | _OTHERS).items():
            add(method, kind, self._answer)
        add("logging/setLevel", types.SetLevelRequestParams, self._set_level)
        add("resources/subscribe", types.SubscribeRequestParams, self._subscribe)
        add("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe)
        add("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen)

    async def introduce(self, ctx: Context, reply: dict[str, Any]) -> dict[str, Any]:
        """The SDK's answer to `initialize` or `server/discover`, with what the plugins offer."""
        try:
            offered = await self._host.describe_server()
        except HookhostError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        capabilities = {**offered.pop("capabilities"), "tools": {"listChanged": True}}
        if is_modern(ctx) and (info := offered.pop("serverInfo", None)):
            offered["_meta"] = {types.SERVER_INFO_META_KEY: info}
        elif not is_modern(ctx):
            session = self._audience.join(ctx)
            connection_of(ctx).exit_stack.callback(self._release, ctx, session.uris)
        return {**reply, **offered, "capabilities": capabilities}

    async def offer(
        self, ctx: Context, method: str, params: Mapping[str, Any], typed: Any = None
    ) -> Mapping[str, Any] | None:
        """The first answer of a `handle_request` hook."""

        async def call(tool: str, arguments: Mapping[str, Any]) -> Result:
            if isinstance(reply := await self._call(ctx, typed, tool, arguments), Question):
                raise _Asking(reply)
            if reply.is_error:
                raise protocol_error(reply)
            return reply

        try:
            return await self._host.handle_request(Request(method, params, self._caller(ctx), call))
        except HookhostError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    async def _answer(self, ctx: Context, typed: Any) -> Any:
        try:
            reply = await self.offer(ctx, ctx.method, ctx.params or {}, typed)
        except _Asking as asking:
            return asking.args[0]
        if reply is None:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", ctx.method)
        if not is_modern(ctx):
            return dict(reply)
        # Forbid caching, since no guard is asked when a client uses a cached reply.
        fresh = {"ttlMs": 0, "cacheScope": "private"} if ctx.method in _CACHEABLE else {}
        return {**reply, **fresh, "resultType": "complete"}

    async def _set_level(self, ctx: Context, typed: types.SetLevelRequestParams) -> Any:
        if session := session_of(ctx):
            session.log_level = typed.level
        return await self._answer(ctx, typed)

    async def _subscribe(self, ctx: Context, typed: types.SubscribeRequestParams) -> Any:
        session = session_of(ctx)
        assert session is not None
        if len(session.uris) >= MAX_SUBSCRIPTIONS:
            raise MCPError(REFUSED, f"A client may have {MAX_SUBSCRIPTIONS} subscriptions.")
        reply = await self._answer(ctx, typed)
        self._subscribers.update({typed.uri} - session.uris)
        session.uris.add(typed.uri)
        return reply

    async def _unsubscribe(self, ctx: Context, typed: types.UnsubscribeRequestParams) -> Any:
        session = session_of(ctx)
        assert session is not None
        self._subscribers -= collections.Counter({typed.uri} & session.uris)
        session.uris.discard(typed.uri)
        return {} if typed.uri in self._subscribers else await self._answer(ctx, typed)

    async def _listen(self, ctx: Context, typed: types.SubscriptionsListenRequestParams) -> Any:
        """Plugins see the modern era's subscriptions as those of the handshake era."""
        wanted, uris = typed.notifications, []
        try:
            for uri in list(dict.fromkeys(wanted.resource_subscriptions or ()))[:MAX_SUBSCRIPTIONS]:
                with contextlib.suppress(MCPError):  # The acknowledgement leaves it out.
                    if await self.offer(ctx, "resources/subscribe", {"uri": uri}) is not None:
                        uris.append(uri)
                        self._subscribers[uri] += 1
            wanted.resource_subscriptions = uris
            return await self.listeners(ctx, typed)
        finally:
            self._release(ctx, uris)

    def _release(self, ctx: Context, uris: Iterable[str]) -> None:
        """A client has gone. Plugins hear of each resource that has lost its last subscriber."""

        async def unsubscribe() -> None:
            for uri in released:
                if uri not in self._subscribers:
                    with contextlib.suppress(MCPError):
                        await self.offer(ctx, "resources/unsubscribe", {"uri": uri})

        if released := collections.Counter(uris):
            self._subscribers -= released
            self._releasing.add(task := asyncio.create_task(unsubscribe()))
            task.add_done_callback(self._releasing.discard)
