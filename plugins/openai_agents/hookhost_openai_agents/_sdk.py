"""All that this door takes from the SDK's private parts. The SDK has no public way to do these."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator, Reversible
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, default_tool_error_function
from agents._function_tool_arguments import PreparedFunctionArguments
from agents.function_schema import FuncSchema
from agents.run_internal.tool_execution import normalize_apply_patch_result, normalize_shell_output
from agents.tool import (
    _DEFAULT_FAILURE_HANDLED_ATTR,
    _FailureHandlingFunctionToolInvoker,
    _invoke_function_tool_with_metadata,
    _is_programmatic_tool_context,
)
from agents.tool_context import ToolContext

__all__ = ["normalize_apply_patch_result", "normalize_shell_output"]

Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]


def agents_behind(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """Those that it hands off to or uses as tools, as far as that is known before a run."""
    for target in agent.handoffs:
        found = target._agent_ref and target._agent_ref() if isinstance(target, Handoff) else target
        if isinstance(found, Agent):
            yield found
    yield from filter(None, map(agent_of, agent.tools))


def agent_of(tool: object) -> Agent[Any] | None:
    """The agent from whose `as_tool` this tool came."""
    return tool._agent_instance if isinstance(tool, FunctionTool) else None


def server_of(tool: FunctionTool) -> Any:
    """The MCP server that has this tool, or None."""
    return tool._mcp_server_ref and tool._mcp_server_ref()


def call_ids(context: RunContextWrapper[Any]) -> Reversible[str]:
    """The model's ids for the calls of this run, oldest first. A saved `RunState` keeps them."""
    return context._tool_invocations


class Invoker(_FailureHandlingFunctionToolInvoker):
    """Stands in for a tool's `on_invoke_tool`.

    The SDK asks for approval whenever validation would change the values that `needs_approval`
    was shown, but only if the invoker is of this class.
    """

    def __init__(self, original: object, invoke: Invoke) -> None:
        self._invoke_tool_impl = getattr(original, "_invoke_tool_impl", invoke)
        self._invoke = invoke

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> "Invoker":
        return self

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        return await self._invoke(ctx, input)


def parser_of(tool: FunctionTool) -> Any:
    """The function with which a `@function_tool` validates its arguments; None for other tools."""
    if isinstance(tool.on_invoke_tool, _FailureHandlingFunctionToolInvoker):
        prepared = tool.on_invoke_tool.prepare_arguments("", tool.name)
        return prepared and prepared.owner
    return None


def schema_of(parser: Any) -> FuncSchema:
    schema: FuncSchema = inspect.getclosurevars(parser).nonlocals["schema"]
    return schema


def hand_over(context: ToolContext[Any], parser: Any, text: str, values: Any) -> None:
    """Have the function called with these validated values, so that no validator runs again."""
    args, kwargs = schema_of(parser).to_call_args(values)
    context._function_tool_arguments = PreparedFunctionArguments(parser, text, args, kwargs)


async def invoke(tool: FunctionTool, context: ToolContext[Any], text: str) -> tuple[Any, bool]:
    """Run a tool as the SDK does. Returns its output, and whether that reports a failure."""
    failures = []

    def watched(explain: Any) -> Any:
        def watch(context: Any, error: Exception) -> Any:
            failures.append(error)
            return explain(context, error)

        # The SDK keeps an error's text out of traces only if it finds this very function.
        return explain if explain in (None, default_tool_error_function) else watch

    tool = copy.copy(tool)
    tool._failure_error_function = watched(tool._failure_error_function)
    tool.timeout_error_function = watched(tool.timeout_error_function)
    done = await _invoke_function_tool_with_metadata(
        function_tool=tool, context=context, arguments=text
    )
    stock_message = default_tool_error_function(context, Exception())
    is_stock = isinstance(done.output, str) and done.output == stock_message
    return done.output, bool(failures) or done.is_sdk_generated_error or is_stock


def mark_as_error(context: ToolContext[Any]) -> None:
    """Let an error's text reach the model although it does not fit the tool's output schema."""
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)


def is_sent_as_json(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    return tool.output_json_schema is not None or _is_programmatic_tool_context(context)
