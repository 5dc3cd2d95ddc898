"""Passes content through the `redact` hooks before it is stored, logged or shown."""

import logging
import traceback
from pathlib import Path
from typing import Any

from .._model.call import Call
from .._model.errors import HookhostError, describe
from .._model.text import printable
from .._model.values import freeze
from .._plugins.hooks import HookFailed, Hooks
from .._runtime.deadlines import Deadline

_log = logging.getLogger("hookhost")


async def redact(hooks: Hooks, value: Any) -> Any:
    value = freeze(value)
    for hook in hooks["redact"]:
        try:
            # Pause the caller's timeout while redact hooks run. If one hangs, the caller must
            # still have time to go on without the content.
            with Deadline() as deadline:
                cleaned = await deadline.pausing_the_caller(hook.run(deadline, value))
            if cleaned is not None:
                value = freeze(cleaned)
        except (HookhostError, ValueError):
            # Leave out the cause, whose text may quote the content.
            raise HookhostError(f"The redact hook of plugin {hook.plugin!r} failed.") from None
    return value


async def log_fault(hooks: Hooks, error: BaseException, call: Call) -> None:
    """Log a plugin's fault. Its text may quote the call, so it is redacted like other content."""
    cause = error.__cause__ if isinstance(error, HookFailed) else None
    cause = error if cause is None else cause
    where = "".join(
        f" ({frame.filename}, line {frame.lineno})"
        for frame in traceback.extract_tb(cause.__traceback__)[-1:]
        if not Path(frame.filename).is_relative_to(Path(__file__).parents[1])
    )
    try:
        text = type(cause).__name__ if call.sensitive else await redact(hooks, describe(error))
    except HookhostError as failure:
        text = f"{type(cause).__name__}; its text is withheld. {failure}"
    _log.error("call %s: %s%s", call.id, printable(str(text)), where)
