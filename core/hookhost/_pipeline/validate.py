"""The first step: check the arguments, and settle the values that both guards and tool get."""

from collections.abc import Mapping
from typing import Any

from .._model.call import Status
from .._model.errors import Denied, ToolError, code_of, describe, text_of
from .._model.values import MAX_VALUES, FrozenDict, freeze, too_many
from .._runtime.deadlines import TimeUp, is_own_cancellation
from .._runtime.threads import tool_threads
from .state import MAX_NAME, CallState, Stop


async def validate(state: CallState) -> None:
    """Sets `state.call`, whose arguments are clean JSON even if the call is not valid."""
    seen: Mapping[str, Any] = FrozenDict()
    repairs: list[str] = []
    try:
        if state.sent is not None and not isinstance(state.sent, (dict, Mapping)):
            raise ValueError("the arguments must be an object")
        if too_many(state.sent):
            raise ValueError(f"the arguments hold more than {MAX_VALUES:,} values")
        seen = freeze(state.sent or {}, repairs)
        if repairs:
            raise ValueError(f"the arguments hold {repairs[0]}")
        if len(state.name) > MAX_NAME:
            raise ValueError(f"the tool's name is over {MAX_NAME} characters")
        if (tool := state.tool) is not None and state.refused is None:
            if state.held.calls:
                seen = freeze(state.held.restore(state.as_sent(), seen))
            if tool._accept_may_block:
                job = tool_threads.start(tool.accept, seen)
                state.arguments = await state.deadline.limit(state.settings.hook_timeout, job)
            else:
                state.arguments = tool.accept(seen)
            seen = freeze(state.arguments)
    except BaseException as error:  # Validators and foreign schemas can fail in any way.
        if is_own_cancellation(error):
            raise
        problem = text_of(error) if isinstance(error, ValueError) else describe(error)
        problem = "validating the arguments timed out" if isinstance(error, TimeUp) else problem
        reason = f"{problem}. Correct the arguments and call {state.name[:MAX_NAME]} again."
        invalid = Stop("invalid_arguments", "invalid_arguments", reason, "host")
        if isinstance(error, Denied | ToolError):  # A validator's own, with its own code.
            status: Status = "refused" if isinstance(error, Denied) else "tool_error"
            invalid = Stop(status, code_of(error), describe(error), state.provider)
        state.refused = state.refused or invalid
    finally:
        state.show_to_hooks(seen)
    if state.refused is not None:
        raise state.refused
