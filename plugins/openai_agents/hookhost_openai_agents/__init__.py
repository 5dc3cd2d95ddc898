"""Governs the tools of an agent that is built on the OpenAI Agents SDK."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from hookhost import Caller, HookhostError, Host

if TYPE_CHECKING:
    from agents import Agent, RunContextWrapper

__all__ = ["govern"]

_Agent = TypeVar("_Agent", bound="Agent[Any]")


def govern(
    agent: _Agent,
    host: Host | None = None,
    *,
    caller: "Caller | Callable[[RunContextWrapper[Any]], Caller] | None" = None,
    read_only: Iterable[str] = (),
    ungoverned: Iterable[str] = (),
) -> _Agent:
    """Send the tool calls of an agent, and of every agent that it reaches, through the hooks.

    The agents are changed in place, and the first is returned. Raises `HookhostError`, and
    changes nothing, if a tool cannot be governed.

    Args:
        host: By default `Host.load(tools=False)`.
        caller: Who calls, or a function that tells it from the context of a run.
        read_only: Names or globs of the tools that change nothing.
        ungoverned: Names or globs of the tools that cannot be governed, and may run all the same.
    """
    try:
        from ._agents import Door
    except ImportError as error:
        raise HookhostError(
            f"govern needs the OpenAI Agents SDK ({error}). "
            'Run: pip install "openai-agents>=0.28,<1"'
        ) from None
    door = Door(host or Host.load(tools=False), caller or Caller(), read_only, ungoverned)
    door.govern(agent)
    return agent
