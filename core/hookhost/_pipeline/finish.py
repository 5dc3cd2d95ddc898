"""The last two steps, which every call reaches: `filter_result`, then `after_call`.

Nothing that a hook raises gets out of them, not even a cancellation of the task.
"""

import asyncio
import time

from .._model.call import Outcome
from .._model.errors import Denied, code_of, describe
from .._model.result import ERROR_META, INCOMPLETE_META, OWN_META, Result, error_result
from .._plugins.hooks import Hook, HookFailed, Hooks
from .._runtime.deadlines import TimeUp
from .._store.engine import LOCK_TIMEOUT
from .._store.store import Store
from .redact import log_fault
from .state import CallState, Ending


async def filter_result(state: CallState, hooks: Hooks, ending: Ending) -> Ending:
    """Returns the ending with the result that may leave."""
    (status, reason, result), filters = ending, hooks["filter_result"]
    while result is not None:
        original, changed_by, hook = result, "host", None
        try:
            for hook in filters:
                value = await hook.run(state.deadline, state.call, result)
                if value is not None and value is not result:
                    filtered = _keeping_error_and_meta(hook, result, value)
                    if filtered.structured_content is not result.structured_content:
                        changed_by = hook.plugin
                    result = filtered
        except Denied as denied:
            code, cause = code_of(denied), describe(denied)
        except (HookFailed, asyncio.CancelledError) as failure:
            assert hook is not None
            await log_fault(hooks, failure, state.call)
            # Leave out the exception's text, which may quote what the filter was to remove.
            how = "timed out" if isinstance(failure.__cause__, TimeUp) else "failed"
            code, cause = "hook_failed", f"The filter_result hook of {hook.plugin!r} {how}."
        else:
            same = result.structured_content is original.structured_content
            if same or not (problem := state.tool and state.tool._output_problem(result)):
                break
            code, cause, hook = "invalid_output", f"After plugin {changed_by!r}, {problem}.", None
        ran = (
            "The tool ran, so check before repeating it."
            if state.learnt.ran
            else "The tool did not run."
        )
        notice = f"{cause} The result is withheld. {ran}"
        if ending.status in ("ok", "allowed", "tool_error"):
            status, reason = "refused", notice
        result = error_result(code, notice, hook.plugin if hook else changed_by)
        # The notice is a result too, and passes every filter that still works.
        filters = [each for each in filters if each is not hook]
    return Ending(status, reason, result)


def _keeping_error_and_meta(hook: Hook, result: Result, value: object) -> Result:
    """A filter cannot turn an error into a success, or drop a `hookhost/` meta key."""
    if not isinstance(value, Result):
        raise hook.wrong_return(value, "return a Result or None")
    lost = {k: v for k, v in result.meta.items() if k.startswith(OWN_META) and k not in value.meta}
    is_error = value.is_error or result.is_error
    if is_error and ERROR_META not in value.meta:
        lost.setdefault(ERROR_META, {"code": "denied", "plugin": hook.plugin})
    if lost or is_error != value.is_error:
        return value.replace(meta={**value.meta, **lost}, is_error=is_error)
    return value


async def after_call(state: CallState, hooks: Hooks, store: Store, ending: Ending) -> Result:
    """Tell every hook the outcome, and commit their writes. Returns the reply."""
    detail = ending.result.meta.get(ERROR_META, {}) if ending.result else {}
    outcome = Outcome(
        status=ending.status,
        code=detail.get("code"),
        plugin=detail.get("plugin"),
        reason=ending.reason,
        ran=state.learnt.ran,
        duration=time.perf_counter() - state.learnt.started,
        result=ending.result,
        programs=tuple(state.programs),
        still_running=state.still_running,
    )
    failures, writes = [], []
    for hook in hooks["after_call"]:
        try:
            if callable(value := await hook.run(state.deadline, state.call, outcome)):
                writes.append((hook, store.write_eventually(value)))
        except BaseException as error:
            failures.append(error if isinstance(error, HookFailed) else HookFailed(hook, error))
    for hook, written in writes:
        try:
            # A refusal need not wait out a locked store: its record will follow.
            seconds = hook.timeout if state.learnt.ran else min(hook.timeout, LOCK_TIMEOUT)
            await state.deadline.limit(seconds, written)
        except BaseException as error:
            failures.append(HookFailed(hook, error))
    for failure in failures:
        await log_fault(hooks, failure, state.call)
    reply = ending.result or SHUTTING_DOWN
    if not failures:
        return reply
    names = sorted({failure.hook.plugin for failure in failures})
    notice = f"hookhost: after_call failed in {', '.join(names)}; this call may not be on record."
    return reply.replace(
        content=[*reply.content, notice], meta={**reply.meta, INCOMPLETE_META: names}
    )


SHUTTING_DOWN = error_result("cancelled", "The server is shutting down. Call again.", "host")
