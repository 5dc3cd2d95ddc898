"""Answers `tools/list` and `tools/call` from a host, in both protocol eras."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import mcp_types as types
import pydantic
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from .. import __version__
from .._call import ASK_TIMEOUT, Answer, Caller
from .._host import Host
from .._pipeline import Stop
from .._result import Result
from .._rounds import Question, Rounds
from .._tool import Tool
from .._values import printable

Context = ServerRequestContext[Any, Any]
Identify = Callable[[Context], Mapping[str, Any]]
"""Gives the `actor`, `groups` and `session` of a request."""

_log = logging.getLogger("hookhost")
_QUESTION_KEY = "hookhost"
_CAN_ASK = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)


def can_ask(session: ServerSession) -> bool:
    """Whether the client said that it shows forms. The SDK would send one anyway, and wait."""
    modern = session.protocol_version in MODERN_PROTOCOL_VERSIONS
    return (modern or session.can_send_request) and session.check_client_capability(_CAN_ASK)


def read_answer(responses: Mapping[str, Any] | None) -> Answer:
    """The answer in a repeated request. Anything else is no answer."""
    given = (responses or {}).get(_QUESTION_KEY)
    if isinstance(given, types.ElicitResult):
        return Answer(given.action, given.content or {})
    return Answer("cancel")


def input_required(question: Question) -> types.InputRequiredResult:
    form = types.ElicitRequestFormParams(
        message=question.message, requested_schema=dict(question.schema)
    )
    return types.InputRequiredResult(
        input_requests={_QUESTION_KEY: types.ElicitRequest(params=form)},
        request_state=question.state,
    )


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
        ask=None if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else ask,
        progress=session.report_progress if wants_progress else None,
        **identity,
    )


def _listing(tools: Iterable[Tool], version: str) -> dict[str, Any]:
    """The tool list, less any tool over which the SDK would refuse to send all of it."""
    envelope = types.ListToolsResult(tools=[]).model_dump(by_alias=True, exclude_none=True)
    listed = []
    for tool in (tool for tool in tools if tool.listed):
        wire = tool.to_json()
        old = version not in MODERN_PROTOCOL_VERSIONS
        if old and tool.output_schema and tool.output_schema.get("type") != "object":
            del wire["outputSchema"]
        try:
            serialize_server_result("tools/list", version, {**envelope, "tools": [wire]})
        except pydantic.ValidationError as error:
            where = printable(".".join(map(str, error.errors()[0]["loc"][2:])))
            _log.warning("Tool %s is not listed: MCP %s rejects its %s.", tool.name, version, where)
        else:
            listed.append(wire)
    return {**envelope, "tools": listed}


class Door:
    """The SDK's low-level server, wired to a host that has started."""

    def __init__(
        self, host: Host, name: str, identify: Identify | None = None, *, interceptors: bool
    ) -> None:
        self.host = host
        self._identify = identify
        self._rounds = Rounds(host, shared=identify is not None)
        self._bus = InMemorySubscriptionBus()
        self._only_client: ServerSession | None = None
        self._listings: dict[str, tuple[object, dict[str, Any]]] = {}
        self._announcing: set[asyncio.Task[None]] = set()
        self.listeners = ListenHandler(self._bus)
        self.server: Server[Any] = Server(
            name,
            version=__version__,
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=self.listeners,
        )
        # Replaces the SDK's tracing, which costs time on every message even with no exporter.
        self.server.middleware[:] = [self._record_malformed]
        host._catalog.listeners.append(self._tools_changed)
        if interceptors:
            from .interceptors import add_interceptors

            add_interceptors(self)

    def caller(self, ctx: Context) -> Caller:
        return caller_of(ctx, **self._identify(ctx)) if self._identify else caller_of(ctx)

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        tool = self.host.tools.get(name)
        return tool.input_schema if tool else None

    async def _list(self, ctx: Context, _params: object) -> Any:
        version, tools = ctx.protocol_version, self.host._catalog.tools
        if self._identify is None and version not in MODERN_PROTOCOL_VERSIONS:
            self._only_client = ctx.session
        if version not in self._listings or self._listings[version][0] is not tools:
            self._listings[version] = tools, _listing(tools.values(), version)
        return self._listings[version][1]

    async def _call(self, ctx: Context, params: types.CallToolRequestParams) -> Any:
        caller, modern = self.caller(ctx), ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        reply: Result | Question
        if modern:
            reply = await self._rounds.call(
                params.name,
                params.arguments,
                caller,
                can_ask=can_ask(ctx.session),
                state=params.request_state,
                answer=read_answer(params.input_responses),
            )
        else:
            reply = await self.host.call(params.name, params.arguments, caller=caller)
        if isinstance(reply, Question):
            return input_required(reply)
        if reply.error_code == "unknown_tool" and params.name not in self.host.tools:
            raise MCPError(types.INVALID_PARAMS, reply.text, {"_meta": reply.meta})
        wire = reply.to_json()
        if modern:
            wire["resultType"] = "complete"
        elif not isinstance(reply.structured_content, dict | None):  # Only an object, back then.
            wire["structuredContent"] = {"result": reply.structured_content}
        return wire

    async def _record_malformed(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """A call that the SDK turns away before our handler is an attempt all the same."""
        try:
            return await call_next(ctx)
        except pydantic.ValidationError:
            if ctx.method != "tools/call":
                raise
        params = ctx.params or {}
        reason = "A call needs a string `name`, and `arguments` must be an object of valid text."
        stop = Stop("invalid_arguments", "invalid_arguments", reason, "host")
        name = params.get("name")
        run = await self.host._begin(
            name if isinstance(name, str) else "",
            params.get("arguments"),
            self.caller(ctx),
            stop=stop,
        )
        result = await run.wait()
        raise MCPError(types.INVALID_PARAMS, result.text, {"_meta": result.meta})

    def _tools_changed(self) -> None:
        task = asyncio.create_task(self._announce())
        self._announcing.add(task)
        task.add_done_callback(self._announcing.discard)

    async def _announce(self) -> None:
        await self._bus.publish(ToolsListChanged())
        if self._only_client is not None:
            with contextlib.suppress(Exception):  # The client has gone.
                await self._only_client.send_tool_list_changed()
