"""Passes content through the `redact` hooks before it is stored or logged."""

from __future__ import annotations

import logging
import os
import traceback
from time import monotonic
from typing import TYPE_CHECKING, Any

from ._clock import Clock, hook_clock
from ._errors import HookhostError, describe
from ._registry import Hook, HookFailed
from ._values import freeze, printable

if TYPE_CHECKING:
    from ._call import Call
    from ._host import Host

_log = logging.getLogger("hookhost")


async def redact(hooks: list[Hook], seconds: float, value: Any) -> Any:
    value = freeze(value)
    if not hooks:
        return value
    # The hook that asks must outlive one that hangs, to go on without the content. So its
    # time stands still, and its clock is borrowed where it can be.
    asking = hook_clock.get()
    if asking and asking.is_free_for(seconds):
        left = asking.due - monotonic()
        try:
            return await _through(hooks, asking, value)
        finally:
            asking.start(left)
    with Clock(seconds) as clock:
        work = _through(hooks, clock, value)
        return await (asking.excused(work) if asking and asking.waits_on_this() else work)


async def _through(hooks: list[Hook], clock: Clock, value: Any) -> Any:
    for hook in hooks:
        try:
            if (cleaned := await hook.run(clock, value)) is not None:
                value = freeze(cleaned)
        except (HookhostError, ValueError):
            # Without the cause, whose text may quote the content.
            raise HookhostError(f"The redact hook of plugin {hook.plugin!r} failed.") from None
    return value


async def report(host: Host, error: BaseException, call: Call) -> None:
    """Log a plugin's fault. Its text may quote the call, so it is content like any other."""
    cause = error.__cause__ if isinstance(error, HookFailed) and error.__cause__ else error
    where = "".join(
        f" ({frame.filename}, line {frame.lineno})"
        for frame in traceback.extract_tb(cause.__traceback__)[-1:]
        if not frame.filename.startswith(os.path.dirname(__file__))
    )
    try:
        text = type(cause).__name__ if call.sensitive else await host.redact(describe(error))
    except HookhostError as failure:
        text = f"{type(cause).__name__}; its text is withheld. {failure}"
    _log.error("call %s: %s%s", call.id, printable(str(text)), where)
