"""Checks plugins' hooks with pluggy, orders them, and runs one at a time.

pluggy's own calling is not used: it never awaits, and knows no time limit.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import pluggy

from . import _hooks
from ._errors import Denied, HookhostError, describe, suggest
from ._threads import off_loop

_LISTS = ("register_tools", "possible_tools", "guarded_tools", "check_health")
_ON_CALLS = ("check_call", "confirm_call", "before_run", "filter_result", "after_call")
HOOK_NAMES = ("start", *_LISTS, *_ON_CALLS, "redact", "stop")


class TimeUp(Exception):
    """A hook or tool used up its time."""


class HookFailed(HookhostError):
    """A hook raised, timed out or returned something that it must not."""

    def __init__(self, hook: "Hook", cause: BaseException) -> None:
        if isinstance(cause, TimeUp):
            what = f"timed out after {cause.args[0]:g} s ([host] hook_timeout)"
        else:
            what = f"failed: {describe(cause).rstrip('.')}"
        super().__init__(f"The {hook.name} hook of plugin {hook.plugin!r} {what}.")
        self.hook = hook
        self.__cause__ = cause


class Clock:
    """The time limit of one hook or tool, which stands still while a person is being asked."""

    __slots__ = ("_pauses", "seconds", "timeout")

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.timeout = asyncio.timeout(seconds)
        self._pauses = 0

    async def run(self, function: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        try:
            async with self.timeout:
                value = await (function(*args) if is_async else off_loop(function, *args))
                # A plain decorator around an `async def` hands back the work still undone.
                if value is not None and inspect.isawaitable(value):
                    value = await value
        except BaseException:
            if not self.timeout.expired():
                raise
        if self.timeout.expired():  # Also when the function swallowed its cancellation.
            raise TimeUp(self.seconds)
        return value

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        now, due = asyncio.get_running_loop().time, self.timeout.when()
        left = self.seconds if due is None else due - now()
        self._pauses += 1
        self.timeout.reschedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                with contextlib.suppress(RuntimeError):  # The function has ended meanwhile.
                    self.timeout.reschedule(now() + left)


def being_cancelled() -> bool:
    """Tells our own cancellation from a CancelledError that a plugin let escape."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


@attrs.frozen(eq=False)
class Hook:
    name: str
    plugin: str
    function: Callable[..., Any]
    takes: tuple[str, ...]
    is_async: bool

    async def run(self, clock: Clock, **arguments: Any) -> Any:
        """Return what the hook returns. Raises `Denied`, `HookFailed` or our own cancellation."""
        try:
            args = [arguments[name] for name in self.takes]
            value = await clock.run(self.function, self.is_async, *args)
            due = clock.timeout.when()
            if due is not None and asyncio.get_running_loop().time() > due:
                raise TimeUp(clock.seconds)  # It blocked the loop, so no timer could fire.
        except Denied:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and being_cancelled():
                raise
            raise HookFailed(self, error) from error
        return value

    def wrong_return(self, value: object, allowed: str) -> HookFailed:
        shown = repr(value) if isinstance(value, bool) else f"a {type(value).__name__}"
        return HookFailed(self, HookhostError(f"it returned {shown}, and may only {allowed}"))


def collect_hooks(plugins: Mapping[str, Any]) -> dict[str, list[Hook]]:
    """Every hook's implementations in running order. Raises for a plugin that is unsound."""
    ranked: dict[str, list[tuple[int, str, Hook]]] = {name: [] for name in HOOK_NAMES}
    manager = pluggy.PluginManager("hookhost")
    manager.add_hookspecs(_hooks)
    for name, plugin in plugins.items():
        try:
            manager.register(plugin, name)
            for rank, hook in _hooks_of(manager, name, plugin):
                ranked[hook.name].append((rank, name, hook))
        except (ValueError, pluggy.PluginValidationError) as error:
            raise HookhostError(f"Plugin {name!r}: {' '.join(str(error).split())}") from None
    return {
        name: [hook for *_, hook in sorted(found, key=lambda entry: entry[:2])]
        for name, found in ranked.items()
    }


def _hooks_of(manager: pluggy.PluginManager, name: str, plugin: Any) -> list[tuple[int, Hook]]:
    found = []
    for caller in dict.fromkeys(manager.get_hookcallers(plugin) or ()):
        for impl in caller.get_hookimpls():
            if impl.plugin is not plugin:
                continue
            function = impl.function
            if caller.spec is None:
                raise ValueError(
                    f"{caller.name!r} is not a hook.{suggest(caller.name, HOOK_NAMES)}"
                )
            if impl.wrapper or impl.hookwrapper:
                raise ValueError(
                    f"{caller.name} uses wrapper=True, which could skip other hooks. Use "
                    "before_run and after_call instead."
                )
            if inspect.isasyncgenfunction(function) or (
                inspect.isgeneratorfunction(function) and caller.name not in _LISTS
            ):
                raise ValueError(f"{caller.name} yields, so its body would never run. Use return.")
            # pluggy leaves out an argument that has a default; a guard must get its call.
            named = [arg for arg in impl.kwargnames if arg in caller.spec.argnames]
            if named != list(impl.kwargnames[: len(named)]):
                raise ValueError(f"{caller.name} must take the hook's own arguments first.")
            takes, is_async = (*impl.argnames, *named), inspect.iscoroutinefunction(function)
            rank = -1 if impl.tryfirst else 1 if impl.trylast else 0
            found.append((rank, Hook(caller.name, name, function, takes, is_async)))
    marked = {hook.name for _, hook in found}
    for hook_name in (*_ON_CALLS, "register_tools"):
        if hook_name not in marked and inspect.isroutine(getattr(plugin, hook_name, None)):
            raise ValueError(f"{hook_name} would never run. Mark it with @hookimpl.")
    if not found:
        raise ValueError("it has no hooks. Mark its hook functions with @hookimpl.")
    return found
