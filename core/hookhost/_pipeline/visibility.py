"""Which tools a caller may see. A hidden tool is treated as one that does not exist."""

import functools
from collections.abc import Iterable

from .._config.settings import HostSettings
from .._model.door import Caller
from .._model.errors import Denied, all_or_length, suggest
from .._model.tool import Tool
from .._plugins.hooks import HookFailed, Hooks
from .._runtime.deadlines import Deadline
from .state import MAX_NAME, CallState, Stop


def identified(caller: Caller, settings: HostSettings, session: str) -> Caller:
    """Who the caller is, with the host's own identity where the door gave none."""
    groups = caller.groups or (() if caller.actor else settings.groups)
    client = all_or_length(str(caller.client), MAX_NAME)
    return _identity(caller.actor or settings.actor, groups, caller.session or session, client)


@functools.lru_cache(256)
def _identity(actor: str, groups: tuple[str, ...], session: str, client: str) -> Caller:
    return Caller(actor=actor, groups=groups, session=session, client=client)


async def visible(
    hooks: Hooks, deadline: Deadline, caller: Caller, tools: Iterable[Tool]
) -> list[Tool]:
    """Raises `HookFailed`. Hooks get a copy, and only choose among what they were given."""
    left = list(tools)
    for hook in hooks["filter_tools"]:
        try:
            kept = await hook.run(deadline, caller, list(left))
        except Denied as denied:
            raise HookFailed(hook, denied) from denied
        if type(kept) is list and kept == left:  # The usual answer, on every call.
            continue
        if not (isinstance(kept, list | tuple) and all(isinstance(tool, Tool) for tool in kept)):
            raise hook.wrong_return(kept, "return a list of the tools that it was given")
        names = {tool.name for tool in kept}
        left = [tool for tool in left if tool.name in names]
    return left


async def _visible_in(state: CallState, hooks: Hooks, tools: Iterable[Tool]) -> list[Tool]:
    caller = identified(state.caller, state.settings, state.session)
    return await visible(hooks, state.deadline, caller, tools)


async def refuse_if_hidden(state: CallState, hooks: Hooks) -> None:
    if hooks["filter_tools"] and (state.tool or state.external or state.scope == "before"):
        tool = state.tool or _stand_in(all_or_length(state.name, MAX_NAME))
        if not await _visible_in(state, hooks, [tool]):
            raise no_such_tool(state)


@functools.lru_cache(256)
def _stand_in(name: str) -> Tool:
    """For somebody else's tool, of which only the name is known. That need not fit our rules."""
    tool = Tool("_", lambda arguments, call: None, listed=False)
    tool.name = name
    return tool


async def explain(state: CallState, hooks: Hooks) -> None:
    """For a call that is not valid: say nothing of a hidden tool, not even as a suggestion."""
    await refuse_if_hidden(state, hooks)
    if state.others is not None:
        listed = [tool for tool in state.others.values() if tool.listed]
        raise no_such_tool(state, await _visible_in(state, hooks, listed))


def no_such_tool(state: CallState, others: Iterable[Tool] = ()) -> Stop:
    name = all_or_length(state.name, MAX_NAME)
    advice = suggest(name, [tool.name for tool in others]) or " List the tools first."
    return Stop("unknown_tool", "unknown_tool", f"There is no tool {name!r}.{advice}", "host")
