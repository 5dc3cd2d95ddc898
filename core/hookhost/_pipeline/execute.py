"""The step that runs the tool, once."""

import asyncio
import inspect
from typing import Any

from .._model.call import Status
from .._model.errors import Denied, ToolError, all_or_length, code_of, describe, text_of
from .._model.result import ERROR_META, Result, as_result
from .._model.tool import Tool
from .._plugins.hooks import Hooks
from .._runtime.deadlines import Deadline, TimeUp, is_own_cancellation
from .._runtime.threads import tool_threads
from .redact import log_fault
from .state import CallState, Ending, Stop, refusal

# An upstream's message may have 16 MiB, and data goes out twice: structured, and as text.
MAX_RESULT = 64 * 2**20


async def run_tool(state: CallState, hooks: Hooks) -> Ending:
    tool, provider = state.tool, state.provider
    assert tool is not None and state.arguments is not None
    seconds = tool.timeout or state.settings.tool_timeout
    try:
        with Deadline() as state.client.deadline:
            running = _call_handler(state, tool, state.arguments)
            result = as_result(value := await state.client.deadline.limit(seconds, running))
    except BaseException as error:
        if is_own_cancellation(error):
            raise
        if isinstance(error, TimeUp):
            reason = (
                f"{tool.name} did not finish within {seconds:g} s, and may have done part "
                "of its work. Check before calling it again."
            )
            raise Stop("timeout", "timeout", reason, provider) from None
        if isinstance(error, Denied):
            raise refusal(error, provider) from None
        if isinstance(error, ToolError):
            code = code_of(error)
            status: Status = "timeout" if code == "timeout" else "tool_error"
            text = all_or_length(text_of(error), MAX_RESULT)
            raise Stop(status, code, text or describe(error), provider) from None
        state.cancellable = False
        await log_fault(hooks, error, state.call)
        reason = (
            f"{tool.name} {'failed' if state.learnt.ran else 'could not start'}: {describe(error)}"
        )
        raise Stop("tool_error", "tool_error", reason, provider) from None
    finally:
        state.client.deadline = None
    if len(value) > MAX_RESULT if type(value) is str else _is_too_large(result):
        reason = (
            f"{tool.name} ran, but its result is over {MAX_RESULT >> 20} MiB and is withheld. "
            "Check before repeating it, and ask for less at a time."
        )
        raise Stop("tool_error", "invalid_output", reason, provider)
    if problem := tool._output_problem(result):
        reason = f"{tool.name} ran, but {problem}. Tell the tool's author."
        raise Stop("tool_error", "invalid_output", reason, provider)
    return ending_of(result, provider)


def _is_too_large(result: Result) -> bool:
    """Counts characters and values, which is never more than the bytes of the JSON."""
    todo: list[Any] = [(*result.content, result.structured_content, result.meta)]
    size = 0
    while todo and size <= MAX_RESULT:
        values = todo.pop()
        size += len(values)
        if isinstance(values, dict):
            size += sum(map(len, values))
            values = values.values()
        for value in values:
            if type(value) is str:
                size += len(value)
            elif value and isinstance(value, (dict, list)):
                todo.append(value)
    return size > MAX_RESULT


async def _call_handler(state: CallState, tool: Tool, arguments: dict[str, Any]) -> Any:
    state.approvals.tool_started = True
    if tool._is_async:
        state.learnt.ran = True
        return await tool.handler(arguments, state.call)
    job = tool_threads.start(tool.handler, arguments, state.call)
    state.learnt.ran = True
    try:
        await asyncio.wait([job])
    except asyncio.CancelledError:  # A thread cannot be stopped, so the tool runs on.
        state.still_running = asyncio.create_task(_until_done(job))
        raise
    # A plain decorator around an `async def` returns the work still undone.
    return await value if inspect.isawaitable(value := job.result()) else value


async def _until_done(job: "asyncio.Future[Any]") -> None:
    await asyncio.wait([job])
    if job.exception() is None and inspect.iscoroutine(job.result()):
        job.result().close()


def ending_of(result: Result, provider: str) -> Ending:
    """How a call ends whose tool returned this result."""
    if not result.is_error:
        return Ending("ok", None, result)
    detail: dict[str, Any] = {
        "code": text_of(result.error_code or "tool_error"),
        "plugin": provider,
    }
    if isinstance(wait := result.meta.get(ERROR_META, {}).get("retry_after"), int | float):
        detail["retry_after"] = wait
    return Ending("tool_error", None, result.replace(meta={**result.meta, ERROR_META: detail}))
