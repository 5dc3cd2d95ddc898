"""One run of the SDK: who calls, in which session, and the way from its calls to the host."""

import asyncio
import contextvars
import inspect
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
from agents import RunContextWrapper

from hookhost import Caller, Denied, Effect, Host, Result, Tool, new_id

from . import _sdk
from ._plugin import NAME, Known, session_of

Context = RunContextWrapper[Any]
WhoCalls = Caller | Callable[[Context], Caller]

_ATTRIBUTE = "_hookhost_run"
_outer: contextvars.ContextVar["Run | None"] = contextvars.ContextVar("outer_run", default=None)


class Run:
    """A run that a tool starts is part of the run that called the tool.

    So it has the same caller and marks, and its input, which a model wrote, names no destination.
    """

    def __init__(self, who: WhoCalls) -> None:
        self._who = who
        self._prompts: list[str] | None = None
        self._earlier_calls: list[str] = []
        self._caller: Caller | None = None
        self._identifying = asyncio.Lock()

    @classmethod
    def of(cls, context: Context, who: WhoCalls) -> "Run":
        """The run that has this context. Its first agent says who calls."""
        run: Run = _outer.get() or vars(context).setdefault(_ATTRIBUTE, cls(who))
        # Only the first turn's input counts, as a handoff may rewrite it.
        if _outer.get() is None and run._prompts is None and context.turn_input:
            items: list[Any] = [item for item in context.turn_input if isinstance(item, Mapping)]
            history = [str(item["call_id"]) for item in items if "call_id" in item]
            run._prompts = list(_prompts(items))
            run._earlier_calls = [*history, *_sdk.call_ids(context)]
        return run

    async def call(
        self,
        host: Host,
        context: Context,
        tool: Tool,
        arguments: Any,
        *,
        effects: list[Effect] | None = None,
        cwd: str | None = None,
        refuse: Denied | None = None,
    ) -> Result:
        """Make one governed call. With `effects`, none is inferred from the arguments."""
        run = _outer.get() or self
        caller = await run._caller_of_run(host, context)
        if cwd is not None:
            caller = _working_in(cwd, caller)
        call_id, known = new_id(), host.plugins[NAME].known
        known[call_id] = Known(effects, next(reversed(_sdk.call_ids(context)), None))
        inside = _outer.set(run)
        try:
            return await host.call(tool, arguments, caller=caller, call_id=call_id, refuse=refuse)
        finally:
            _outer.reset(inside)
            del known[call_id]

    async def _caller_of_run(self, host: Host, context: Context) -> Caller:
        if self._caller is None:
            async with self._identifying:
                self._caller = self._caller or await self._identify(host, context)
        return self._caller

    async def _identify(self, host: Host, context: Context) -> Caller:
        caller = self._who if isinstance(self._who, Caller) else await resolved(self._who(context))
        if not isinstance(caller, Caller):
            raise TypeError(f"govern's caller must give a Caller, not {type(caller).__name__}")
        session, actor = caller.session, caller.actor or host.actor
        if session is None and self._earlier_calls:
            # The SDK does not show tools its own session. But a run that is resumed, or is given
            # the history, knows earlier calls. Their marks must hold, as their results do.
            session = await host.store.read(lambda t: session_of(t, actor, self._earlier_calls))
        session = session or secrets.token_hex(16)
        if self._prompts and hasattr(host.plugins.get("effects"), "user_said"):
            # Newest first, because a very long text is read only in part.
            await host.plugins["effects"].user_said(session, "\n".join(reversed(self._prompts)))
        client = "openai-agents" if caller.client == Caller().client else caller.client
        return attrs.evolve(caller, session=session, client=client)


def _prompts(items: list[Mapping[str, Any]]) -> Iterator[str]:
    for content in (item.get("content") for item in items if item.get("role") == "user"):
        if isinstance(content, str):
            yield content
        else:
            yield from (part["text"] for part in content or () if part.get("type") == "input_text")


def _working_in(folder: str, caller: Caller) -> Caller:
    """For a tool with a working directory of its own. The project stays where it was."""
    project = caller.cwd or os.getcwd()

    async def roots() -> list[str]:
        return [project]

    return attrs.evolve(caller, cwd=os.path.abspath(folder), roots=caller.roots or roots)


async def resolved(value: Any) -> Any:
    """The SDK lets nearly every callback be plain or `async def`."""
    return await value if inspect.isawaitable(value) else value
