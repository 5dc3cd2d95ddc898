"""The last two steps, which every call reaches: filter the result, then tell the hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._clock import Clock, TimeUp
from ._errors import Denied, describe
from ._redact import report
from ._registry import Hook, HookFailed
from ._result import ERROR_META, OWN_META, Result, error_result

if TYPE_CHECKING:
    from ._call import Outcome
    from ._pipeline import Run
    from ._tool import Tool

INCOMPLETE_META = "hookhost/after_call_failed"


def schema_problem(tool: Tool | None, result: Result) -> str | None:
    if tool is None or tool._output is None or result.is_error:
        return None
    if result.structured_content is None:
        return "its result lacks the structured content that its output schema promises"
    try:
        problem = tool._output.problem(result.structured_content)
    except Exception as error:  # The tool has run, so the call must still reach its record.
        problem = f"the check failed with {type(error).__name__}"
    return problem and f"its result does not fit its output schema ({problem})"


async def filter_result(run: Run, clock: Clock, result: Result) -> tuple[Result, str | None]:
    """Step 6. Returns what may leave and, if the real result was withheld, why."""
    hooks, withheld = run.host._hooks["filter_result"], None
    while True:
        original, changer, broken = result, "host", None
        try:
            for broken in hooks:
                value = await broken.run(clock, run.call, result)
                if value is not None and value is not result:
                    filtered = _kept_honest(broken, result, value)
                    if filtered.structured_content is not result.structured_content:
                        changer = broken.plugin
                    result = filtered
        except Denied as denied:
            code, cause = denied.code, describe(denied)
        except HookFailed as failure:
            await report(run.host, failure, run.call)
            # Without the exception's text, which may quote what the filter was there to remove.
            how = "timed out" if isinstance(failure.__cause__, TimeUp) else "failed"
            code, cause = "hook_failed", f"The filter_result hook of {failure.hook.plugin!r} {how}."
        else:
            same = result.structured_content is original.structured_content
            if same or not (problem := schema_problem(run.tool, result)):
                return result, withheld
            code, cause, broken = "invalid_output", f"After plugin {changer!r}, {problem}.", None
        ran = "The tool ran, so check before repeating it." if run.ran else "The tool did not run."
        withheld = f"{cause} The result is withheld. {ran}"
        result = error_result(code, withheld, broken.plugin if broken else changer)
        # The notice is a result too, and passes every filter that still works.
        hooks = [hook for hook in hooks if hook is not broken]


def _kept_honest(hook: Hook, result: Result, value: object) -> Result:
    if not isinstance(value, Result):
        raise hook.wrong_return(value, "return a Result or None")
    lost = {k: v for k, v in result.meta.items() if k.startswith(OWN_META) and k not in value.meta}
    is_error = value.is_error or result.is_error
    if is_error and ERROR_META not in value.meta:
        lost.setdefault(ERROR_META, {"code": "denied", "plugin": hook.plugin})
    if lost or is_error != value.is_error:
        return value.replace(meta={**value.meta, **lost}, is_error=is_error)
    return value


async def after_call(run: Run, clock: Clock, outcome: Outcome) -> Result | None:
    """Step 7. Returns the outcome's result, marked if a hook failed."""
    host = run.host
    failures, writes = [], []
    for hook in host._hooks["after_call"]:
        try:
            if callable(value := await hook.run(clock, run.call, outcome)):
                # Even if we give up waiting: a record that comes late is better than none.
                writes.append((hook, host.store._queue(value, insist=True)))
        except HookFailed as failure:
            failures.append(failure)
        except Denied as denied:
            failures.append(HookFailed(hook, denied))
    for hook, written in writes:
        try:
            await clock.wait(written)
        except Exception as error:
            failures.append(HookFailed(hook, error))
    for fault in failures:
        await report(host, fault, run.call)
    result = outcome.result
    if result is None or not failures:
        return result
    names = sorted({failure.hook.plugin for failure in failures})
    notice = f"hookhost: after_call failed in {', '.join(names)}; this call may not be on record."
    return result.replace(
        content=[*result.content, notice], meta={**result.meta, INCOMPLETE_META: names}
    )
