"""Answers `tools/list` and `tools/call` from a host, in both protocol eras."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

import mcp_types as types
import pydantic
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from mcp_types.methods import serialize_server_result, validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from .._host.host import Host
from .._model.door import ASK_TIMEOUT, Answer, Caller
from .._model.errors import Denied, HookhostError
from .._model.result import ERROR_META, RPC_ERROR_META, Result
from .._model.version import __version__
from .features import Features
from .only_client import ROOTS, OnlyClient
from .pacer import Pacer
from .peers import Audience, Context, RequestPeer, is_modern
from .questions import Question, Questions, Request
from .replies import is_plain_text, protocol_error, tool_list, tool_result

Identify = Callable[[Context], Mapping[str, Any]]
"""Gives the `actor`, `groups` and `session` of a request."""
PacerOf = Callable[[Context], tuple[Pacer, object]]
"""Gives the pacer of a request's client, and what stands for the request there."""

_log = logging.getLogger("hookhost")
_MALFORMED = "A call needs a string `name`, and `arguments` must be an object of valid text."
_PACED = ("tools/list", "resources/read", "prompts/get")
_CAN_ASK = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)


def can_ask(session: ServerSession) -> bool:
    """Whether the client said that it shows forms. The SDK would send one anyway, and wait."""
    modern = session.protocol_version in MODERN_PROTOCOL_VERSIONS
    return (modern or session.can_send_request) and session.check_client_capability(_CAN_ASK)


def caller_of(ctx: Context, **identity: Any) -> Caller:
    """The caller behind a request. It can be asked directly only in the handshake era."""
    session = ctx.session

    async def ask(
        message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Answer:
        if not can_ask(session):
            return Answer("unavailable")
        given = await session.elicit_form(message, dict(schema or {}), ctx.request_id)
        return Answer(given.action, given.content or {})

    hello = session.client_params
    wants_progress = ctx.meta is not None and "progress_token" in ctx.meta
    return Caller(
        client=hello.client_info.name if hello else "",
        meta=(ctx.params or {}).get("_meta") or {},
        ask=None if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else ask,
        progress=session.report_progress if wants_progress else None,
        **identity,
    )


class McpDoor:
    """The SDK's low-level server, wired to a host that has started."""

    def __init__(
        self,
        host: Host,
        name: str,
        audience: Audience,
        pacer_of: PacerOf,
        identify: Identify | None = None,
        *,
        interceptors: bool,
    ) -> None:
        self.host = host
        self.unanswered = 0
        """Calls and listings, whether held or started."""
        self._pacer_of, self._identify = pacer_of, identify
        self._questions = Questions(host, shared=identify is not None)
        self._audience = audience
        self._only_client = audience if isinstance(audience, OnlyClient) else None
        self._listings: dict[str, dict[str, Any]] = {}
        self._header_schemas: dict[str, Mapping[str, Any] | None] = {}
        self._announcing: set[asyncio.Task[None]] = set()
        self.features = Features(host, audience, self.caller, self._make_call)
        self.server: Server[Any] = Server(
            name,
            version=__version__,
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        self._server_info = self.server.server_info_stamp
        self.features.add_to(self.server)
        # Replaces the SDK's tracing, which costs time on every message even with no exporter.
        self.server.middleware[:] = [self._receive]
        host.on_tools_changed(self._tools_changed)
        if interceptors:
            from .interceptors import add_interceptors

            add_interceptors(self.server, host, self.caller)

    def caller(self, ctx: Context) -> Caller:
        # A remote caller has no roots here: they would choose the project that rules speak of.
        roots = self._only_client.folders if self._only_client else None
        identity = self._identify(ctx) if self._identify else {}
        return caller_of(ctx, peer=RequestPeer(ctx), roots=roots, **identity)

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        """The SDK walks it on each HTTP call, to check the arguments that headers repeat."""
        if name not in self._header_schemas and (tool := self.host.tools.get(name)):
            schema = tool.input_schema
            self._header_schemas[name] = schema if "x-mcp-header" in repr(schema) else None
        return self._header_schemas.get(name)

    async def _list(self, ctx: Context, _params: object) -> Any:
        version = ctx.protocol_version
        await self.features.offer(ctx, ctx.method, ctx.params or {})
        try:
            shown = {tool.name for tool in await self.host.tools_for(self.caller(ctx))}
        except HookhostError as error:
            raise MCPError(types.INTERNAL_ERROR, f"{error} No tools are listed.") from None
        if version not in self._listings:
            self._listings[version] = tool_list(self.host.tools.values(), version)
        whole = self._listings[version]
        return {**whole, "tools": [tool for tool in whole["tools"] if tool["name"] in shown]}

    async def _call(self, ctx: Context, params: types.CallToolRequestParams) -> Any:
        reply = await self._make_call(ctx, params, params.name, params.arguments)
        if isinstance(reply, Question):
            return reply
        return self._answer(params.name, reply, is_modern(ctx))

    async def _make_call(
        self, ctx: Context, params: Any, tool: str, arguments: Any
    ) -> Result | Question:
        caller = self.caller(ctx)
        if not is_modern(ctx):
            return await self.host.call(tool, arguments, caller=caller)
        only, able = self._only_client, ctx.session.client_capabilities
        asks_for_roots = only and able and able.roots and self._reads_roots()
        if only and asks_for_roots and (question := only.ask_for_roots(params)):
            return question
        if params.request_state is None and not (able and (able.elicitation or able.sampling)):
            return await self.host.call(tool, arguments, caller=caller)
        answered = params.request_state, params.input_responses
        asks = can_ask(ctx.session)
        return await self._questions.call(Request(tool, arguments, caller, asks, *answered))

    def _reads_roots(self) -> bool:
        """Asking costs a modern client a round trip, so it is only done if they may be used."""
        hooks = self.host.hooks
        return bool(hooks["describe_call"] or hooks["resolve_effects"] or hooks["handle_request"])

    async def _call_directly(self, ctx: Context, params: Mapping[str, Any]) -> dict[str, Any]:
        """A call after a handshake. The SDK's own route would validate the request twice, and
        rebuild a result of plain text, which every version of the protocol takes as it is."""
        validate_client_request(ctx.method, ctx.protocol_version, params)
        name, caller = params["name"], self.caller(ctx)
        result = await self.host.call(name, params.get("arguments"), caller=caller)
        wire = self._answer(name, result, modern=False)
        if result.structured_content is None and all(map(is_plain_text, result.content)):
            return wire
        try:
            return serialize_server_result(ctx.method, ctx.protocol_version, wire)
        except pydantic.ValidationError:  # Its text would quote the result.
            _log.error("The result of %s does not fit MCP %s.", name, ctx.protocol_version)
            raise MCPError(types.INTERNAL_ERROR, "Handler returned an invalid result") from None

    def _answer(self, name: str, result: Result, modern: bool) -> dict[str, Any]:
        unknown = result.is_error and result.error_code == "unknown_tool"
        if unknown and (name not in self.host.tools or result.meta[ERROR_META]["plugin"] == "host"):
            raise MCPError(types.INVALID_PARAMS, result.text, {"_meta": result.meta})
        if result.is_error and RPC_ERROR_META in result.meta:
            raise protocol_error(result)
        wire = tool_result(result, modern)
        if modern:  # The SDK would add a deep copy of it.
            wire["_meta"] = {types.SERVER_INFO_META_KEY: self._server_info, **result.meta}
        return wire

    async def _receive(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if self._only_client and ctx.method != "initialize":
            self._only_client.hear(ctx)
        if ctx.method == "tools/call" or ctx.method in _PACED:
            return await self._pace(ctx, call_next)
        reply = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(reply, dict):
            return await self.features.introduce(ctx, reply)
        if ctx.method == "notifications/roots/list_changed" and self._only_client:
            await self.features.offer(ctx, ctx.method, {})
        return reply

    async def _pace(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Hold the requests that can have large replies until their client has room for them.

        A call that never reaches our handler is an attempt all the same, and gets its record.
        """
        is_call, params = ctx.method == "tools/call", ctx.params or {}
        name = given if isinstance(given := params.get("name"), str) else ""
        kind = name[:256] if is_call else ctx.method
        reply: HandlerResult = None
        pacer, request = self._pacer_of(ctx)
        self.unanswered += 1
        try:
            # A repeat brings the answer to a question, and its call has had its turn.
            is_repeat = is_modern(ctx) and params.get("requestState") not in (None, "", ROOTS)
            is_repeat = is_repeat and ctx.method != "tools/list"
            if not is_repeat and (turn := pacer.start(request, kind)) is not None:
                try:
                    refusal = await turn
                except asyncio.CancelledError:
                    if is_call:
                        reason = "The call was cancelled while it waited. The tool did not run."
                        await self._refuse(ctx, name, Denied(reason, code="cancelled"))
                    raise
                if refusal is not None:
                    if is_call:
                        return tool_result(await self._refuse(ctx, name, refusal), is_modern(ctx))
                    raise MCPError(types.INTERNAL_ERROR, str(refusal))
            if (
                is_call and self._only_client and name not in self.host.tools
            ):  # A plugin may be about to list it.
                await self.features.offer(ctx, "tools/list", {})
            if is_call and not is_modern(ctx) and ctx.session.client_params is not None:
                reply = await self._call_directly(ctx, params)
            else:
                reply = await call_next(ctx)
            return reply
        except pydantic.ValidationError:
            if not is_call:
                raise
            result = await self._refuse(ctx, name, Denied(_MALFORMED, code="invalid_arguments"))
            raise MCPError(types.INVALID_PARAMS, result.text, {"_meta": result.meta}) from None
        finally:
            self.unanswered -= 1
            pacer.end(request, kind, reply)

    async def _refuse(self, ctx: Context, name: str, refusal: Denied) -> Result:
        arguments = (ctx.params or {}).get("arguments")
        return await self.host.call(name, arguments, caller=self.caller(ctx), refuse=refusal)

    def _tools_changed(self) -> None:
        self._listings.clear()
        self._header_schemas.clear()
        task = asyncio.create_task(self._audience.notify("notifications/tools/list_changed", {}))
        self._announcing.add(task)
        task.add_done_callback(self._announcing.discard)
