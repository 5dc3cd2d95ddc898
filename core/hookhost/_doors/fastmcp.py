"""The middleware that sends the tool calls of a FastMCP server through the hooks."""

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import mcp_types as types
from fastmcp import exceptions
from fastmcp.server.dependencies import fastmcp_request_ctx, get_access_token
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.tools.base import InputRequiredToolResult, RawStructuredToolResult, ToolResult
from fastmcp.utilities.versions import VersionSpec
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from .._host.host import Host
from .._model.call import Call
from .._model.door import ASK_TIMEOUT, Caller
from .._model.errors import Denied, HookhostError, ToolError, describe
from .._model.result import Result
from .._model.text import printable
from .._model.values import Validated, freeze, thaw
from .fastmcp_run import LastCheck, Passed, Refused
from .fastmcp_tools import Chain, FastMcpTool
from .mcp import caller_of, can_ask
from .questions import Exchange, Question, Questions, Request, digest

_log = logging.getLogger("hookhost.fastmcp")
_Context = MiddlewareContext[types.CallToolRequestParams]
_Next = CallNext[types.CallToolRequestParams, ToolResult]
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_TASKS = "io.modelcontextprotocol/tasks"
_MAX_DEFINITIONS = 1024


class HookhostMiddleware(Middleware):
    """Sends each tool call through the hooks of `host`, which starts on the first call."""

    def __init__(self, host: Host) -> None:
        host.expect_external_tools()
        self._host, self._questions = host, Questions(host, shared=True)
        self._definitions: dict[str, tuple[list[Any], FastMcpTool]] = {}
        self._last_check = LastCheck(host)

    async def on_call_tool(self, context: _Context, call_next: _Next) -> ToolResult:
        """FastMCP's hook."""
        request = _Request(context, call_next)
        try:
            reply = await self._call(request)
        except HookhostError as error:
            _log.error("%s", printable(str(error)))
            raise exceptions.ToolError(
                "hook_failed: hookhost could not start, so the tool did not run. The server's log "
                "has the cause."
            ) from None
        return request.to_fastmcp(reply)

    async def on_list_tools(self, context: Any, call_next: Any) -> Sequence[Any]:
        """FastMCP's hook."""
        found: Sequence[Any] = await call_next(context)
        if not self._host.hooks["filter_tools"]:
            return found
        defined = []
        for tool in found:
            with contextlib.suppress(HookhostError):  # No call to it could be made either.
                defined.append(self._define(await Chain.of(tool)))
        live = context.fastmcp_context and context.fastmcp_context.request_context
        shown = {tool.name for tool in await self._host.tools_for(_caller(live or None), defined)}
        return [tool for tool in found if tool.name in shown]

    async def _call(self, request: "_Request") -> Result | Question:
        try:
            request.tool, request.chain = await self._find(request.context)
            if hidden := request.chain.hidden.keys() & (request.arguments or {}):
                reason = f"The tool takes no argument {min(hidden)!r}. Leave it out."
                raise Denied(reason, code="invalid_arguments")
        except Denied as refuse:
            call = self._host.call
            return await call(request.tool, request.arguments, caller=request.caller, refuse=refuse)
        return await self._questions.call(request)

    async def _find(self, context: _Context) -> tuple[FastMcpTool, Chain]:
        """The tool that FastMCP will run, under its own name, whatever address the client used."""
        assert context.fastmcp_context is not None
        server, name = context.fastmcp_context.fastmcp, context.message.name
        meta: dict[str, Any] = dict(context.message.meta or {})
        try:
            wanted = meta.get("fastmcp", {}).get("version")
            limits = {"eq": wanted} if isinstance(wanted, str) else wanted
            version = VersionSpec(**limits) if limits else None
            found = await server.get_tool(name, version)
            if found is None and (address := parse_hashed_backend_name(name)):
                found = await server.get_tool_by_hash(*address, version=version)
            if found is not None:
                self._last_check.add_to(server, chain := await Chain.of(found))
                return self._define(chain), chain
        except Exception as error:
            cause = error if isinstance(error, HookhostError) else f"({type(error).__name__})."
            reason = f"The tool could not be looked up, and did not run. {cause}"
            raise Denied(reason, code="hook_failed") from None
        raise Denied("There is no tool of that name. List the tools first.", code="unknown_tool")

    def _define(self, chain: Chain) -> FastMcpTool:
        """Schemas are costly to compile, so a definition is kept until it changes."""
        found, function = chain.tools[0], getattr(chain.tools[-1], "fn", None)
        parts = [found.timeout, repr(found.annotations), function, chain.names, chain.hidden]
        parts += [chain.has_transform_fn, chain.blocks_a_thread]
        schemas = [found.parameters, found.output_schema]
        known = self._definitions.get(found.name)
        if known is None or known[0] != [*parts, *schemas]:
            if len(self._definitions) >= _MAX_DEFINITIONS:
                self._definitions.clear()
            handler = self._run_from_thread if chain.blocks_a_thread else self._run_tool
            tool = FastMcpTool(chain, handler)
            known = self._definitions[found.name] = [*parts, *freeze(schemas)], tool
        return known[1]

    def _run_from_thread(self, arguments: Validated, call: Call) -> Result:
        """A plain function cannot be cancelled. This way the host knows when it has ended."""
        loop = _latest(self._questions.by_call[call.id]).loop
        return asyncio.run_coroutine_threadsafe(self._run_tool(arguments, call), loop).result()

    async def _run_tool(self, arguments: Validated, call: Call) -> Result:
        exchange = self._questions.by_call[call.id]
        first = _latest(exchange)
        assert isinstance(first.tool, FastMcpTool)
        passed = functools.partial(Passed, call, first.caller, first.tool, first.chain, arguments)
        try:
            given = await _latest(exchange).go_on(passed(), self._last_check)
            while isinstance(given, InputRequiredToolResult):
                await self._relay(exchange, given.input_required, call)
                given = await _latest(exchange).go_on(passed(), self._last_check)
        except HookhostError:
            raise
        except Refused as refused:
            raise Denied(str(refused), code=refused.code) from None
        except (exceptions.NotFoundError, exceptions.DisabledError):
            raise ToolError(
                "The tool is gone. List the tools again.", code="unknown_tool"
            ) from None
        except exceptions.ValidationError as error:
            raise ToolError(str(error), code="invalid_arguments") from None
        except exceptions.FastMCPError as error:
            raise ToolError(str(error)) from None
        except MCPError as error:
            _latest(exchange).protocol_error, data = error.error, error.error.data
            detail = data if isinstance(data, dict) else None
            return Result(error.error.message, structured_content=detail, is_error=True)
        except Exception as error:  # FastMCP would not show this one's text, so neither do we.
            _log.error("call %s: %s", call.id, printable(await self._host.redact(describe(error))))
            raise ToolError("The server failed. Its log has the cause.") from None
        if not isinstance(given, ToolResult):
            raise ToolError("An extension's reply is withheld, as no hook could filter it.")
        _latest(exchange).raw = isinstance(given, RawStructuredToolResult)
        blocks = [
            b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in given.content
        ]
        wire = {"content": blocks, "structuredContent": given.structured_content}
        return Result.from_json(wire | {"isError": given.is_error, "_meta": given.meta})

    async def _relay(self, exchange: Exchange, asked: Question, call: Call) -> None:
        """Send the tool's own question, and wait for the request that brings the answer."""
        if not _latest(exchange).modern:
            raise ToolError("The tool asks in a way that needs MCP 2026-07-28. Update the client.")
        shown = asked.model_dump(mode="json", by_alias=True, exclude_none=True)
        for request in shown.get("inputRequests", {}).values():
            if "message" in (params := request.get("params", {})):
                params["message"] = await self._host.redact(params["message"])
        question = Question.model_validate(shown, by_name=False)
        try:
            await call.untimed(asyncio.wait_for(exchange.send(question), ASK_TIMEOUT))
        except TimeoutError:
            raise ToolError("Nobody answered the tool's question.", code="timeout") from None
        _latest(exchange).for_tool = {"requestState": asked.request_state}


def _latest(exchange: Exchange) -> "_Request":
    assert isinstance(exchange.request, _Request)
    return exchange.request


def _without_tasks(meta: dict[str, Any] | None) -> dict[str, Any] | None:
    """Keeps the tool in the foreground: a background task's result would pass no hook."""
    capabilities = (meta or {}).get(_CAPABILITIES)
    if isinstance(capabilities, dict) and _TASKS in (capabilities.get("extensions") or ()):
        meta = thaw(meta)
        del meta[_CAPABILITIES]["extensions"][_TASKS]
    return meta


def _caller(live: Any) -> Caller:
    identity: dict[str, Any] = {}
    if token := get_access_token():
        groups = token.claims.get("groups") or ()
        identity = {
            "actor": str(token.subject or token.claims.get("sub") or token.client_id),
            "groups": [groups] if isinstance(groups, str) else map(str, groups),
            "session": digest(token.token)[:32],
        }
    if live is None:
        return Caller(**identity)
    http = None if live.protocol_version in MODERN_PROTOCOL_VERSIONS else live.request
    if http is not None and (session := http.headers.get("mcp-session-id")):
        identity["session"] = digest(session)[:32]
    return caller_of(live._srctx, **identity)


class _Request(Request):
    """One request, and the way on from it to the tool."""

    chain: Chain
    raw = False
    protocol_error: types.ErrorData | None = None

    def __init__(self, context: _Context, call_next: _Next) -> None:
        self.context, self._call_next, message = context, call_next, context.message
        self.loop, self._variables = asyncio.get_running_loop(), contextvars.copy_context()
        live = context.fastmcp_context and context.fastmcp_context.request_context
        self._live = live or None  # None for a direct `mcp.call_tool()`.
        self.modern = bool(live and live.protocol_version in MODERN_PROTOCOL_VERSIONS)
        self.for_tool: dict[str, Any] = {}
        """Fields of the request that the tool must see in place of ours."""
        state, given = None, message.request_state
        if given and given.startswith(prefix := self._prefix()):
            state = given.removeprefix(prefix)
            self.for_tool = {"requestState": None, "inputResponses": None}
        asks = bool(live and self.modern and can_ask(live.session))
        caller, responses = _caller(self._live), message.input_responses
        super().__init__(message.name, message.arguments, caller, asks, state, responses)

    def _prefix(self) -> str:
        """Marks a state as ours and as this call's: tools that call tools all see one request."""
        return f"hookhost {digest(self.context.message.name, self.context.message.arguments)} "

    async def go_on(self, passed: Passed, last_check: LastCheck) -> Any:
        changes: dict[str, Any] = {"arguments": passed.for_the_server()}
        self._variables.run(last_check.passed.set, passed)
        if (live := self._live) is not None:
            # A tool reads these from the raw request, not from the message that is passed on.
            params = {**(live._srctx.params or {}), **self.for_tool}
            params["_meta"] = meta = _without_tasks(live.meta)
            raw = dataclasses.replace(live._srctx, params=params)
            shown = dataclasses.replace(live, meta=meta, _srctx=raw)
            self._variables.run(fastmcp_request_ctx.set, shown)
        if self.for_tool:
            changes["request_state"] = self.for_tool["requestState"]
            if "inputResponses" in self.for_tool:
                changes["input_responses"] = None
        context = self.context.copy(message=self.context.message.model_copy(update=changes))

        async def rest() -> Any:
            return await self._call_next(context)

        return await asyncio.create_task(rest(), context=self._variables)

    def to_fastmcp(self, reply: Result | Question) -> ToolResult:
        if isinstance(reply, Question):
            reply.request_state = f"{self._prefix()}{reply.request_state}"
            return InputRequiredToolResult(reply)
        if error := self.protocol_error:
            data = {**(reply.structured_content or {}), "_meta": reply.meta}
            raise MCPError(error.code, reply.text, data)
        wire = types.CallToolResult.model_validate(thaw(reply.to_json()), by_name=False)
        raw = self.raw or not isinstance(wire.structured_content, dict | None)
        kind = RawStructuredToolResult if raw and not wire.is_error else ToolResult
        return kind(wire.content, wire.structured_content, wire.meta, wire.is_error)
