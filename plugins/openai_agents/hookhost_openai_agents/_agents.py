"""Finds the agents that a run can reach, and has each offer governed copies of its tools."""

import fnmatch
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import attrs
from agents import Agent, FunctionTool, Handoff, ShellTool, Tool

from hookhost import HookhostError, Host

from . import _functions, _sdk
from ._builtins import Builtin, StandIn
from ._plugin import NAME
from ._runs import Context, Run, WhoCalls

_DOOR, _STAND_INS = "_hookhost_door", "_hookhost_stand_ins"


def _globs(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@attrs.frozen
class Door:
    """The arguments of one `govern`."""

    host: Host
    who: WhoCalls
    read_only: tuple[str, ...] = attrs.field(converter=_globs)
    ungoverned: tuple[str, ...] = attrs.field(converter=_globs)

    def govern(self, agent: Agent[Any]) -> None:
        if not isinstance(agent, Agent):
            raise HookhostError(f"govern takes an agents.Agent, not {type(agent).__name__}.")
        self.host.expect_external_tools()
        self.host.enable(NAME)
        self.reach(agent)
        if _door_of(agent) is not self:  # It was governed before, and now has new arguments.
            self._subclass(agent)

    def reach(self, first: Agent[Any]) -> None:
        """Govern every agent from this one on. One that is governed already keeps its door."""
        agents, waiting = {}, [first]
        while waiting:
            if id(agent := waiting.pop()) not in agents:
                agents[id(agent)] = agent
                waiting += _sdk.agents_behind(agent)
        problems = []
        for agent in agents.values():
            door = _door_of(agent) or self
            problems += (self if agent is first else door)._ungovernable(agent, agent.tools)
            if door.host is not self.host:
                raise HookhostError(
                    f"Agent {agent.name!r} is governed by another host. Give every govern the "
                    "same host, or make a new agent."
                )
        _refuse(problems)
        for agent in agents.values():
            if _door_of(agent) is None:
                self._subclass(agent)
            for target in agent.handoffs:
                if isinstance(target, Handoff) and type(target.on_invoke_handoff) is not _Handover:
                    target.on_invoke_handoff = _Handover(self, target.on_invoke_handoff)

    def _subclass(self, agent: Agent[Any]) -> None:
        """Gives the agent a class of its own, because `clone` keeps the class and drops attributes.

        The SDK asks `get_all_tools` on every turn, so tools that are added later are governed too.
        """
        base: Any = type(agent).__base__ if _door_of(agent) else type(agent)
        door = self

        async def get_all_tools(self: Agent[Any], run_context: Context) -> list[Tool]:
            return await door._offer(self, await base.get_all_tools(self, run_context), run_context)

        # A saved RunState tells agents apart by the name of their class, among other things.
        names = {"__module__": base.__module__, "__qualname__": base.__qualname__}
        members = {**names, _DOOR: door, "get_all_tools": get_all_tools}
        agent.__class__ = type(base.__name__, (base,), members)
        vars(agent).pop(_STAND_INS, None)

    async def _offer(self, agent: Agent[Any], tools: list[Tool], context: Context) -> list[Tool]:
        await self.host.tools_for(tools=())  # Starts it: a broken config ends the run at once.
        self.reach(agent)
        _refuse(self._ungovernable(agent, tools))
        run, known = Run.of(context, self.who), vars(agent).get(_STAND_INS, {})
        offered, stand_ins = list[Tool](), {}
        for tool in tools:
            read_only = _matches(_name(tool), self.read_only)
            if isinstance(tool, FunctionTool):
                if (inner := _sdk.agent_of(tool)) and _door_of(inner) is None:
                    self.reach(inner)
                tool = _functions.governed(tool, self.host, run, read_only)
            elif _is_local(tool):
                stand_in = known.get(id(tool)) or StandIn(tool, self.host, self.who, read_only)
                stand_ins[id(tool)], tool = stand_in, stand_in.governed()
            offered.append(tool)
        vars(agent)[_STAND_INS] = stand_ins
        return offered

    def _ungovernable(self, agent: Agent[Any], tools: list[Tool]) -> list[tuple[str, str]]:
        """The name and a description of each tool that cannot be governed, and is not excused."""
        return [
            (_name(tool), f"{_name(tool)} ({type(tool).__name__} of agent {agent.name!r})")
            for tool in tools
            if not (_is_local(tool) or _matches(_name(tool), self.ungoverned))
        ]


@attrs.frozen
class _Handover:
    """A handoff's own function may return any agent, even one that it has just made."""

    door: Door
    choose: Callable[[Context, str], Awaitable[Any]]

    async def __call__(self, context: Context, arguments: str) -> Any:
        agent = await self.choose(context, arguments)
        if _door_of(agent) is None:
            self.door.reach(agent)
        return agent


def _door_of(agent: Agent[Any]) -> Door | None:
    return getattr(agent, _DOOR, None)


def _is_local(tool: Tool) -> bool:
    is_hosted_shell = isinstance(tool, ShellTool) and tool.executor is None
    return isinstance(tool, FunctionTool | Builtin) and not is_hosted_shell


def _name(tool: Tool) -> str:
    return str(getattr(tool, "qualified_name", None) or getattr(tool, "name", type(tool).__name__))


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def _refuse(found: list[tuple[str, str]]) -> None:
    if found:
        names = list(dict.fromkeys(name for name, _ in found))
        raise HookhostError(
            f"These tools cannot be governed: {', '.join(text for _, text in found)}. Remove "
            f"them, or let them run with no guard and no receipt: govern(..., ungoverned={names})."
        )
