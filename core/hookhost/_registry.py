"""Checks plugins' hooks with pluggy, orders them, and runs one at a time.

pluggy's own calling is not used: it never awaits, and knows no time limit.
"""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import attrs
import pluggy

from . import _hooks
from ._clock import Clock, TimeUp, being_cancelled, in_thread
from ._errors import Denied, HookhostError, describe, suggest

_LISTS = ("register_tools", "possible_tools", "guarded_tools", "check_health")
_ON_CALLS = ("check_call", "confirm_call", "before_run", "filter_result", "after_call")
HOOK_NAMES = ("start", *_LISTS, *_ON_CALLS, "redact", "stop")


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


@attrs.frozen(eq=False)
class Hook:
    name: str
    plugin: str
    function: Callable[..., Awaitable[Any]]
    """Takes all the arguments of the hook's spec, in order."""

    async def run(self, clock: Clock, *arguments: Any) -> Any:
        """Return what the hook returns. Raises `Denied`, `HookFailed` or our own cancellation."""
        try:
            clock.start(clock.seconds)
            try:
                return await self.function(*arguments)
            finally:
                clock.stop(strict=True)
        except Denied:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and being_cancelled():
                raise
            raise HookFailed(self, error) from error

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


def _adapt(function: Any, takes: Sequence[str], given: Sequence[str]) -> Any:
    """The hook as an async function of everything that is `given`."""
    if not inspect.iscoroutinefunction(function):
        if "ask" in takes:
            function = functools.partial(_with_blocking_ask, function, takes.index("ask"))
        else:
            function = functools.partial(in_thread, function)
    if takes == given:
        return function
    places = [given.index(name) for name in takes]
    return lambda *arguments: function(*[arguments[place] for place in places])


async def _with_blocking_ask(function: Any, place: int, *arguments: Any) -> Any:
    loop, ask = asyncio.get_running_loop(), arguments[place]

    def blocking(*args: Any, **kwargs: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(ask(*args, **kwargs), loop).result()

    return await in_thread(function, *arguments[:place], blocking, *arguments[place + 1 :])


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
            adapted = _adapt(function, (*impl.argnames, *named), caller.spec.argnames)
            rank = -1 if impl.tryfirst else 1 if impl.trylast else 0
            found.append((rank, Hook(caller.name, name, adapted)))
    marked = {hook.name for _, hook in found}
    for hook_name in (*_LISTS, *_ON_CALLS, "redact"):  # `start` and `stop` are everyday names.
        if hook_name not in marked and inspect.isroutine(getattr(plugin, hook_name, None)):
            raise ValueError(f"{hook_name} would never run. Mark it with @hookimpl.")
    if not found:
        raise ValueError("it has no hooks. Mark its hook functions with @hookimpl.")
    return found
