"""Finds the hooks of a plugin, and refuses any that would not run as its author meant.

Only pluggy's marker is used. Its manager skips a callable that is not a plain function, never
awaits a hook, and has no timeouts.
"""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from .. import _hookspecs
from .._model.errors import HookhostError, suggest
from .._runtime.threads import hook_threads
from .hooks import Hook

SPECS = {
    name: tuple(inspect.signature(spec).parameters)
    for name, spec in vars(_hookspecs).items()
    if inspect.isfunction(spec) and hasattr(spec, "hookhost_spec")
}
"""The arguments of each hook."""
_STARTUP = ("start", "register_tools", "possible_tools", "guarded_tools", "register_routes")
_OUTSIDE_CALLS = (*_STARTUP, "check_health", "check_ready", "stop")
_GIVE_LISTS_IN_A_CALL = ("describe_call", "resolve_effects", "filter_tools")
_MAY_YIELD = (*_STARTUP[1:], "check_health", *_GIVE_LISTS_IN_A_CALL)
_NEW_SINCE_0_1 = SPECS.keys() - {
    *("start", "register_tools", "possible_tools", "guarded_tools", "check_health", "stop"),
    *("check_call", "confirm_call", "before_run", "filter_result", "after_call", "redact"),
}


def hooks_of(
    name: str, plugin: Any, timeout: float, warn: Callable[[str, str, str], None]
) -> list[tuple[int, Hook]]:
    """Each hook with its rank: -1 for `tryfirst`, 1 for `trylast`. Raises `HookhostError`."""
    found, members = [], list(_members(plugin))
    marks_a_newer = any(mark and hook in _NEW_SINCE_0_1 for hook, _, mark in members)
    for hook, function, options in members:
        if options is None:
            # It can be a helper only in a plugin that was written before there was such a hook.
            if hook not in _NEW_SINCE_0_1 or marks_a_newer or _is_a_guard(plugin, hook, function):
                raise HookhostError(f"{hook} would never run. Mark it with @hookimpl.")
            message = f"{hook} has no @hookimpl in the plugin {name!r}, so is not run as that hook."
            warn(name, message, "Mark it if it is meant as the hook, and otherwise rename it.")
            continue
        if hook not in SPECS:
            raise HookhostError(f"{hook!r} is not a hook.{suggest(hook, SPECS)}")
        if options.get("wrapper") or options.get("hookwrapper"):
            raise HookhostError(
                f"{hook} uses wrapper=True, which could skip other hooks. Use before_run and "
                "after_call instead."
            )
        if inspect.isasyncgenfunction(function) or (
            inspect.isgeneratorfunction(function) and hook not in _MAY_YIELD
        ):
            raise HookhostError(f"{hook} yields, so its body would never run. Use return.")
        extra = getattr(plugin, "start_timeout", 0) if hook in _OUTSIDE_CALLS else 0
        rank = -1 if options.get("tryfirst") else 1 if options.get("trylast") else 0
        adapted = _adapt(hook, function)
        adapted = _to_the_end(adapted) if hook in _GIVE_LISTS_IN_A_CALL else adapted
        found.append((rank, Hook(hook, name, adapted, timeout + extra)))
    if not found:
        raise HookhostError("it has no hooks. Mark its hook functions with @hookimpl.")
    return found


def only_offers_tools(plugin: Any) -> bool:
    """Whether a plugin, or its class, has tools and no say in any call."""
    hooks = {hook for hook, _, _ in _members(plugin)}
    return "register_tools" in hooks and hooks <= {*_STARTUP[:3], "check_health", "stop"}


def _is_a_guard(plugin: Any, name: str, function: Any) -> bool:
    """Whether it has the name and arguments of a guard hook, and the plugin never calls it."""
    takes_others = inspect.signature(function).parameters.keys() - SPECS[name]
    if name not in _GIVE_LISTS_IN_A_CALL or takes_others:
        return False
    kinds = plugin, *type(plugin).__mro__
    members = [member for kind in kinds for member in getattr(kind, "__dict__", {}).values()]
    codes = [member.__code__ for member in members if inspect.isfunction(member)]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return not any(name in code.co_names for code in codes if code.co_name != name)


def _mark_of(value: Any) -> dict[str, Any] | None:
    mark = getattr(value, "hookhost_impl", None)
    return mark if isinstance(mark, dict) else None


def _members(plugin: Any) -> Iterator[tuple[str, Any, dict[str, Any] | None]]:
    """The hook name, callable and mark of each attribute that has a mark or a hook's name."""
    for attribute in sorted({*dir(plugin), *SPECS}.difference(dir(object))):
        # The mark may be on a descriptor or inside one, and is then lost when that is read.
        declared = inspect.getattr_static(plugin, attribute, None)
        inner = [getattr(declared, part, None) for part in ("__func__", "fget", "func")]
        if isinstance(declared, functools.partial) and attribute not in SPECS:
            inner = [f for f in inner if (_mark_of(f) or {}).get("specname")]  # Else a helper.
        mark = next(filter(None, map(_mark_of, [declared, *inner])), None)
        inherited = [_mark_of(vars(base).get(attribute)) for base in type(plugin).__mro__]
        if mark is None and attribute not in SPECS and not any(inherited):
            continue
        function = getattr(plugin, attribute, None)
        if mark := _mark_of(function) or mark:
            if not callable(function):
                raise HookhostError(f"{attribute} is marked as a hook, but cannot be called.")
            yield mark.get("specname") or attribute, function, mark
        elif callable(function) and attribute not in ("start", "stop"):  # Those are everyday names.
            yield attribute, function, None


def _adapt(hook: str, function: Any) -> Any:
    """The hook as an async function of all the arguments in its spec."""
    given, parameters = SPECS[hook], inspect.signature(function).parameters
    for name, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name not in given and parameter.default is parameter.empty and not variadic:
            takes = ", ".join(given) or "none"
            raise HookhostError(f"{hook} has an argument {name!r}. The hook's own are: {takes}.")
    takes_all = tuple(parameters) == given
    names = [name for name in parameters if name in given]
    by_position = [n for n in names if parameters[n].kind is not parameters[n].KEYWORD_ONLY]
    if by_position != list(parameters)[: len(by_position)]:
        raise HookhostError(f"{hook} must take the hook's own arguments first.")
    is_async = inspect.iscoroutinefunction(function)
    if is_async and takes_all and by_position == names:
        return function
    if is_async and tuple(by_position) == tuple(names) == given[: len(names)]:
        return lambda *arguments: function(*arguments[: len(names)])
    blocks = not (is_async or _wraps_async(function))

    async def call(*arguments: Any) -> Any:
        values = {name: arguments[given.index(name)] for name in names}
        if blocks and "ask" in values:
            values["ask"] = _blocking(values["ask"])
        bound = functools.partial(function, *[values.pop(name) for name in by_position], **values)
        value = bound() if is_async else await hook_threads.start(bound)
        # A plain decorator around an `async def` returns the work still undone.
        return await value if value is not None and inspect.isawaitable(value) else value

    return call


def _to_the_end(function: Any) -> Any:
    """A generator's body must run within its hook's time, and off the event loop."""

    async def call(*arguments: Any) -> Any:
        value = await function(*arguments)
        is_lazy = value is not None and type(value) is not list and isinstance(value, Iterator)
        return await hook_threads.start(list, value) if is_lazy else value

    return call


def _wraps_async(function: Any) -> bool:
    inner = inspect.unwrap(function)
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


def _blocking(ask: Callable[..., Any]) -> Callable[..., Any]:
    loop = asyncio.get_running_loop()
    return lambda *args, **more: asyncio.run_coroutine_threadsafe(ask(*args, **more), loop).result()
