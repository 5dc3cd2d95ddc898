"""Governs function tools, which include the tools of local MCP servers and agents used as tools."""

import contextvars
import copy
import functools
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs
from agents import FunctionTool, ModelBehaviorError
from agents.tool_context import ToolContext

import hookhost
from hookhost import Call, Denied, HookhostError, Host, Result, Tool

from . import _sdk
from ._outputs import Output
from ._runs import Run, resolved


@attrs.define
class _Invocation:
    """One call of a tool. The tool's definition is shared, so its handler finds this by context."""

    tool: FunctionTool
    context: ToolContext[Any]
    sent: Any = None
    output: Output | None = None
    raised: Exception | None = None
    server_said_error: bool = False

    async def run(self, arguments: dict[str, Any], call: Call, values: Any = None) -> Result:
        tool, context = self.tool, self.context
        # An MCP server applies its own defaults. To be sent one may mean "overwrite this".
        text = json.dumps(_only(self.sent, arguments) if _sdk.server_of(tool) else arguments)
        running = _sdk.invoke(tool, context, text)
        if values is not None:
            _sdk.hand_over(context, _sdk.parser_of(tool), text, values)
        # The SDK enforces a tool's own timeout, and an agent's calls are each timed by us.
        if tool.timeout_seconds or _sdk.agent_of(tool):
            running = call.untimed(running)
        try:
            value, failed = await running
        except Exception as error:
            self.raised = error
            return Result(f"{type(error).__name__}: {error}", is_error=True)
        failed |= self.server_said_error
        self.output = Output(value, failed, _sdk.is_sent_as_json(tool, context))
        return self.output.result


_current: contextvars.ContextVar[_Invocation] = contextvars.ContextVar("invocation")


def governed(tool: FunctionTool, host: Host, run: Run, read_only: bool) -> FunctionTool:
    """A copy whose calls pass the hooks. Approval and guardrails stay with the SDK, around it."""

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        # The SDK checks this again before a call, but only for the very objects in `agent.tools`.
        enabled: Any = tool.is_enabled
        if not (await resolved(enabled(context, context.agent)) if callable(enabled) else enabled):
            raise ModelBehaviorError(f"Tool {tool.name} is currently disabled.")
        this, refuse = _Invocation(tool, context), None
        try:
            this.sent = json.loads(text or "{}")
        except (ValueError, RecursionError):
            reason = f"The arguments are not JSON. Correct them and call {tool.name} again."
            refuse = Denied(reason, code="invalid_arguments")
        schema, server = json.dumps(tool.params_json_schema), _sdk.server_of(tool)
        definition = _define(tool.qualified_name, schema, _sdk.parser_of(tool), read_only)
        cwd = getattr(getattr(server, "params", None), "cwd", None)
        _watch(server)
        token = _current.set(this)
        try:
            result = await run.call(host, context, definition, this.sent, cwd=cwd, refuse=refuse)
        finally:
            _current.reset(token)
        if this.raised is not None:  # It ends the run, as it would have. No model reads it.
            raise this.raised
        if result.is_error:
            _sdk.mark_as_error(context)
        return result.text if this.output is None else this.output.after(result)

    stand_in = copy.copy(tool)
    stand_in.on_invoke_tool = _sdk.Invoker(tool.on_invoke_tool, invoke)
    stand_in.timeout_seconds = None  # The original keeps it, so waiting for a person is not timed.
    return stand_in


@functools.lru_cache(1024)
def _define(name: str, schema_text: str, parser: Any, read_only: bool) -> Tool:
    """Schemas are costly to compile, and the SDK makes an MCP server's tools anew on each turn."""

    async def handler(arguments: dict[str, Any], call: Call) -> Result:
        return await _current.get().run(arguments, call)

    schema = {**json.loads(schema_text), "type": "object"}
    make: Callable[..., Tool] = functools.partial(Tool, "tool", handler)
    if parser is not None:
        make = functools.partial(_Typed, _sdk.schema_of(parser).params_pydantic_model)
    try:
        tool = make(input_schema=schema, read_only=read_only)
    except HookhostError:  # A schema that we cannot use costs only its check.
        names = {"type": "object", "properties": {key: {} for key in schema.get("properties", ())}}
        tool = make(input_schema=names, read_only=read_only)
    tool.name = name  # The rule for names is only for tools that hookhost lists itself.
    return tool


class _Typed(Tool):
    """A `@function_tool`. Its validators run once, and both guards and function get the outcome."""

    def __init__(self, model: type, **options: Any) -> None:
        async def function(arguments: Any, call: Call) -> Result:
            return await _current.get().run(dict(call.arguments), call, values=arguments)

        function.__annotations__["arguments"] = model
        self._typed = hookhost.tool(function)
        super().__init__("tool", self._run, **options)

    def accept(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        accepted = self._typed.accept({"arguments": arguments})
        # Changed in place, as this object also carries the validated values to the function.
        accepted.update(accepted.pop("arguments"))
        return accepted

    async def _run(self, arguments: dict[str, Any], call: Call) -> Result:
        running: Awaitable[Result] = self._typed.handler(arguments, call)
        return await running


def _only(sent: Any, seen: Any) -> Any:
    """The values that the guards saw, without the defaults that were filled in for them."""
    if isinstance(sent, dict) and isinstance(seen, dict):
        return {key: _only(sent[key], value) for key, value in seen.items() if key in sent}
    if isinstance(sent, list) and isinstance(seen, list):
        return list(map(_only, sent, seen))
    return seen


@attrs.frozen
class _ErrorWatch:
    """An MCP server's `custom_data_extractor`: the one place where the SDK shows `isError`."""

    extract: Callable[[Any], Any] | None

    def __call__(self, reply: Any) -> Any:
        if (this := _current.get(None)) and this.context is reply.run_context:
            this.server_said_error = bool(reply.is_error)
        return self.extract(reply) if self.extract else None


def _watch(server: Any) -> None:
    extract = getattr(server, "custom_data_extractor", None)
    if server is not None and not isinstance(extract, _ErrorWatch):
        server.custom_data_extractor = _ErrorWatch(extract)
