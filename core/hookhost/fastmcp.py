"""Every hook for the tools of a FastMCP server: `mcp.add_middleware(HookhostMiddleware(host))`."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import dataclasses
import logging
import re
import secrets
from typing import Any

try:
    from fastmcp import exceptions
    from fastmcp.server.dependencies import fastmcp_request_ctx, get_access_token
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers.addressing import parse_hashed_backend_name
    from fastmcp.tools.base import InputRequiredToolResult, RawStructuredToolResult, ToolResult
    from fastmcp.utilities.versions import VersionSpec
except ImportError as _error:
    raise ImportError(
        f'hookhost.fastmcp needs FastMCP 4 ({_error}). Run: pip install "fastmcp>=4.2.10,<5"'
    ) from None

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ._call import ASK_TIMEOUT, Call, Caller
from ._errors import HookhostError, ToolError
from ._host import Host
from ._mcp.door import caller_of, can_ask, input_required, read_answer
from ._pipeline import Stop
from ._redact import report
from ._result import Result
from ._rounds import MAX_OPEN_QUESTIONS, Question, Rounds, _digest
from ._tool import Tool
from ._values import freeze, printable, thaw

__all__ = ["HookhostMiddleware"]

_log = logging.getLogger("hookhost.fastmcp")
_Context = MiddlewareContext[types.CallToolRequestParams]
_Next = CallNext[types.CallToolRequestParams, ToolResult]
_Waiting = dict[tuple[str | None, str | None], "_Exchange"]
"""By actor and ticket. FastMCP's own seal may take all the users of one client for one."""
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_TASKS = "io.modelcontextprotocol/tasks"
_MAX_DEFINITIONS = 1024


class HookhostMiddleware(Middleware):
    """Sends each tool call through the hooks of `host`, which starts on the first call."""

    def __init__(self, host: Host) -> None:
        host._knows_every_tool = False
        self._host = host
        self._rounds = Rounds(host, shared=True)
        self._definitions: dict[str, tuple[dict[str, Any], Tool]] = {}
        self._waiting: _Waiting = {}

    async def on_call_tool(self, context: _Context, call_next: _Next) -> ToolResult:
        """FastMCP's hook."""
        try:
            await self._host._start()
        except HookhostError as error:
            _log.error("%s", printable(str(error)))
            raise exceptions.ToolError(
                "hook_failed: hookhost could not start, so the tool did not run. The server's log "
                "has the cause."
            ) from None
        request = _Request(context, call_next)
        if exchange := self._waiting.pop((request.caller.actor, request.state), None):
            return await exchange.resume(request)
        exchange = _Exchange(self._host, self._waiting, request)
        exchange.task = asyncio.create_task(self._call(exchange, request))
        return await exchange.reply()

    async def _call(self, exchange: _Exchange, request: _Request) -> Result | Question:
        message, caller = request.context.message, request.caller
        try:
            tool = copy.copy(await self._find(request.context))
        except Stop as stop:
            run = await self._host._begin(message.name, message.arguments, caller, stop=stop)
            return await run.wait()
        tool.handler = exchange.run_tool
        if not request.modern:
            return await self._host.call(tool, message.arguments, caller=caller)
        return await self._rounds.call(
            tool,
            message.arguments,
            caller,
            can_ask=request.can_ask,
            state=request.state,
            answer=read_answer(message.input_responses),
        )

    async def _find(self, context: _Context) -> Tool:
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
                return self._define(found)
        except Exception as error:
            cause = error if isinstance(error, HookhostError) else f"({type(error).__name__})."
            reason = f"The tool could not be looked up, and did not run. {cause}"
            raise Stop("refused", "hook_failed", reason, "door") from None
        reason = "There is no tool of that name. List the tools first."
        raise Stop("unknown_tool", "unknown_tool", reason, "host")

    def _define(self, found: Any) -> Tool:
        hints = found.annotations
        fields = {
            "input_schema": {"type": "object", **found.parameters},
            "output_schema": found.output_schema,
            "annotations": hints and hints.model_dump(by_alias=True, exclude_none=True),
            "timeout": found.timeout,
        }
        known = self._definitions.get(found.name)
        if known is None or known[0] != fields:
            if len(self._definitions) >= _MAX_DEFINITIONS:
                self._definitions.clear()
            # Our rule for names is for tools that we list ourselves.
            plain = re.sub(r"[^a-zA-Z0-9_-]", "_", found.name)[:64]
            tool = Tool(plain, _stand_in, **fields)
            tool.name = found.name
            known = self._definitions[found.name] = freeze(fields), tool
        return known[1]


async def _stand_in(arguments: dict[str, Any], call: Call) -> None:
    """Each call copies the tool, whose schemas are costly to compile, and sets its own handler."""


def _without_tasks(meta: dict[str, Any] | None) -> dict[str, Any] | None:
    """Keeps the tool in the foreground: a background task's result would pass no hook."""
    capabilities = (meta or {}).get(_CAPABILITIES)
    if isinstance(capabilities, dict) and _TASKS in (capabilities.get("extensions") or ()):
        meta = thaw(meta)
        del meta[_CAPABILITIES]["extensions"][_TASKS]
    return meta


class _Request:
    """One request, and the way on from it to the tool."""

    def __init__(self, context: _Context, call_next: _Next) -> None:
        self.context, self._call_next = context, call_next
        self._variables = contextvars.copy_context()
        live = context.fastmcp_context and context.fastmcp_context.request_context
        self._live = live or None  # None for a direct `mcp.call_tool()`.
        self.modern = bool(live and live.protocol_version in MODERN_PROTOCOL_VERSIONS)
        self.can_ask = bool(live and can_ask(live.session))
        self.caller = self._caller()
        self.state: str | None = None
        self.for_tool: dict[str, Any] = {}
        """Fields of the request that the tool must see in place of ours."""
        given = context.message.request_state
        if given and given.startswith(prefix := self.prefix()):
            self.state = given.removeprefix(prefix)
            self.for_tool = {"requestState": None, "inputResponses": None}

    def prefix(self) -> str:
        """Marks a state as ours and as this call's: tools that call tools all see one request."""
        return f"hookhost {_digest(self.context.message.name, self.context.message.arguments)} "

    def _caller(self) -> Caller:
        identity: dict[str, Any] = {}
        if token := get_access_token():
            groups = token.claims.get("groups") or ()
            identity = {
                "actor": str(token.subject or token.claims.get("sub") or token.client_id),
                "groups": [groups] if isinstance(groups, str) else map(str, groups),
                "session": _digest(token.token)[:32],
            }
        if self._live is None:
            return Caller(**identity)
        http = None if self.modern else self._live.request
        if http is not None and (session := http.headers.get("mcp-session-id")):
            identity["session"] = _digest(session)[:32]
        return caller_of(self._live._srctx, **identity)

    async def go_on(self, arguments: dict[str, Any]) -> Any:
        changes: dict[str, Any] = {"arguments": copy.deepcopy(arguments)}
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


class _Exchange:
    """One governed call. When the tool ends a request with a question, the call waits here."""

    task: asyncio.Task[Result | Question]

    def __init__(self, host: Host, waiting: _Waiting, request: _Request) -> None:
        self._host, self._waiting, self._request = host, waiting, request
        self._question: asyncio.Future[types.InputRequiredResult] = asyncio.Future()
        self._repeated = asyncio.Event()
        self._raw = False
        self._protocol_error: types.ErrorData | None = None

    async def resume(self, request: _Request) -> ToolResult:
        self._request, self._question = request, asyncio.Future()
        self._repeated.set()
        return await self.reply()

    async def reply(self) -> ToolResult:
        ends: list[asyncio.Future[Any]] = [self.task, self._question]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.task.cancel()
            raise
        reply = self.task.result() if self.task.done() else self._question.result()
        if isinstance(reply, Result):
            return self._tool_result(reply)
        asked = input_required(reply) if isinstance(reply, Question) else reply
        asked.request_state = f"{self._request.prefix()}{asked.request_state}"
        return InputRequiredToolResult(asked)

    def _tool_result(self, result: Result) -> ToolResult:
        if error := self._protocol_error:
            data = {**(result.structured_content or {}), "_meta": result.meta}
            raise MCPError(error.code, result.text, data)
        wire = types.CallToolResult.model_validate(thaw(result.to_json()), by_name=False)
        raw = self._raw or not isinstance(wire.structured_content, dict | None)
        kind = RawStructuredToolResult if raw and not wire.is_error else ToolResult
        return kind(wire.content, wire.structured_content, wire.meta, wire.is_error)

    async def run_tool(self, arguments: dict[str, Any], call: Call) -> Result:
        try:
            given = await self._request.go_on(arguments)
            while isinstance(given, InputRequiredToolResult):
                await self._relay(given.input_required, call)
                given = await self._request.go_on(arguments)
        except HookhostError:
            raise
        except (exceptions.NotFoundError, exceptions.DisabledError):
            raise ToolError(
                "The tool is gone. List the tools again.", code="unknown_tool"
            ) from None
        except exceptions.ValidationError as error:
            raise ToolError(str(error), code="invalid_arguments") from None
        except exceptions.FastMCPError as error:
            raise ToolError(str(error)) from None
        except MCPError as error:
            self._protocol_error, data = error.error, error.error.data
            detail = data if isinstance(data, dict) else None
            return Result(error.error.message, structured_content=detail, is_error=True)
        except Exception as error:  # FastMCP would not show this one's text, so neither do we.
            await report(self._host, error, call)
            raise ToolError("The server failed. Its log has the cause.") from None
        if not isinstance(given, ToolResult):
            raise ToolError("An extension's reply is withheld, as no hook could filter it.")
        self._raw = isinstance(given, RawStructuredToolResult)
        blocks = [
            b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in given.content
        ]
        wire = {"content": blocks, "structuredContent": given.structured_content}
        return Result.from_json(wire | {"isError": given.is_error, "_meta": given.meta})

    async def _relay(self, asked: types.InputRequiredResult, call: Call) -> None:
        """Send the tool's own question, and wait for the request that brings the answer."""
        if not self._request.modern:
            raise ToolError("The tool asks in a way that needs MCP 2026-07-28. Update the client.")
        if len(self._waiting) >= MAX_OPEN_QUESTIONS:
            raise ToolError("Too many questions are open. Try again soon.", code="busy")
        shown = asked.model_dump(mode="json", by_alias=True, exclude_none=True)
        shown["requestState"] = secrets.token_urlsafe(24)
        ticket = self._request.caller.actor, shown["requestState"]
        for request in shown.get("inputRequests", {}).values():
            if "message" in (params := request.get("params", {})):
                params["message"] = await self._host.redact(params["message"])
        self._repeated.clear()
        self._waiting[ticket] = self
        self._question.set_result(types.InputRequiredResult.model_validate(shown, by_name=False))
        assert call._run._clock is not None
        try:
            await call._run._clock.excused(asyncio.wait_for(self._repeated.wait(), ASK_TIMEOUT))
        except TimeoutError:
            raise ToolError("Nobody answered the tool's question.", code="timeout") from None
        finally:
            self._waiting.pop(ticket, None)
        self._request.for_tool = {"requestState": asked.request_state}
