"""One plugin's implementation of one hook, and how it is called."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import attrs

from .._model.errors import Denied, HookhostError, describe
from .._runtime.deadlines import Deadline, TimeUp, is_own_cancellation
from .._runtime.threads import hook_threads


class HookFailed(HookhostError):
    """A hook raised, timed out or returned something that it must not."""

    def __init__(self, hook: "Hook", cause: BaseException) -> None:
        if isinstance(cause, TimeUp):
            what = f"timed out after {hook.timeout:g} s ([host] hook_timeout)"
        else:
            what = f"failed: {describe(cause).rstrip('.')}"
        super().__init__(f"The {hook.name} hook of plugin {hook.plugin!r} {what}.")
        self.hook = hook
        self.__cause__ = cause


@attrs.frozen(eq=False)
class Hook:
    name: str
    plugin: str
    function: Callable[..., Awaitable[Any]]
    """Takes all the arguments of the hook's spec, in order."""
    timeout: float

    async def run(self, deadline: Deadline, *arguments: Any) -> Any:
        """Return what the hook returns. Raises `Denied`, `HookFailed` or our own cancellation."""
        try:
            deadline.start(self.timeout)
            try:
                return await self.function(*arguments)
            finally:
                deadline.stop(strict=True)
        except BaseException as error:
            if isinstance(error, Denied) or is_own_cancellation(error):
                raise
            raise HookFailed(self, error) from error

    async def run_outside_a_call(self, *arguments: Any) -> Any:
        """As `run`, where there is nothing to refuse, so that `Denied` is a failure too."""
        try:
            with Deadline() as deadline:
                return await self.run(deadline, *arguments)
        except Denied as denied:
            raise HookFailed(self, denied) from denied

    async def run_for_list(self, kind: type = object) -> list[Any]:
        """Run a hook that returns or yields several values of one kind."""
        value = await self.run_outside_a_call()
        if isinstance(value, str) or not isinstance(value, Iterable | None):
            raise self.wrong_return(value, "return a list")
        if not isinstance(value, list | tuple | None):
            # A generator's body runs only now, and needs a thread and a deadline like any hook.
            rest = attrs.evolve(self, function=lambda items: hook_threads.start(list, items))
            value = await rest.run_outside_a_call(value)
        for item in value or ():
            if not isinstance(item, kind):
                raise self.wrong_return(item, f"return a list of {kind.__name__}")
        return list(value or ())

    def wrong_return(self, value: object, allowed: str) -> HookFailed:
        shown = repr(value) if isinstance(value, bool) else f"a {type(value).__name__}"
        return HookFailed(self, HookhostError(f"it returned {shown}, and may only {allowed}"))


Hooks = dict[str, list[Hook]]
"""Each hook's implementations, in running order."""
