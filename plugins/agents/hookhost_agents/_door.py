"""Turns a client's events into the two halves of a call, and the outcome into its answer."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from hookhost import (
    Call,
    Caller,
    Effect,
    HookhostError,
    Host,
    Outcome,
    Result,
    Tool,
    hookimpl,
    new_id,
    printable,
)
from hookhost_approval import Approval

from ._clients import read_event
from ._clients.base import Event
from ._notes import Notes, digest
from ._own_server import is_own
from ._tools import Builtin

_OURS = "ours"
_event: ContextVar[Event] = ContextVar("event")


class Request(NamedTuple):
    """What `hook.py` sends."""

    client: str
    stage: str
    event: bytes
    env: dict[str, str]
    shell_pid: int


class _AgentTools:
    """Tells the pipeline what only the client's event shows."""

    name = "agent_tools"

    @hookimpl(tryfirst=True)
    async def describe_call(self, call: Call) -> list[Effect] | None:
        if (event := _event.get(None)) is None or event.builtin is None:
            return None
        call.note("described_by", "hookhost_agents")
        event.check_paths()
        if event.builtin.returns:
            call.note("returns", event.builtin.returns)
        return list(event.builtin.effects(call.arguments))

    @hookimpl(tryfirst=True)
    async def after_call(self, call: Call, outcome: Outcome) -> None:
        if (event := _event.get(None)) is None or event.stage != "after" or not outcome.result:
            return
        if event.output.status_unknown:
            call.note("exit_status", "not reported by the client")
        if event.output.differs_from(outcome.result) and not event.can_replace:
            call.note("unfiltered", "The client gave the model this result before it was filtered.")


class Door:
    """One host, for any number of agents."""

    def __init__(self) -> None:
        self.host = Host.load(
            enable=["effects"],
            plugins=[_AgentTools],
            tools=False,
            unattended=True,
            edit=_guards_only,
        )
        self.host.enable("effects")  # Raises if another package's plugin has that name.
        self._notes = Notes(self.host.data_dir)

    async def prepare(self) -> None:
        """Make the store now, so that its file can be watched. A call reports any fault."""
        await asyncio.to_thread(self._notes.sweep)
        if self.host.store.path and not self.host.store.path.exists():
            with contextlib.suppress(HookhostError):
                await self.host.store.write(lambda _: None)

    async def answer(self, request: Request) -> str:
        """What the hook prints. Raises `HookhostError` for an event that cannot be read."""
        event = read_event(request.client, request.stage, request.event, request.env)
        _event.set(event)
        if event.stage is not None:
            event.recall(self._notes)
        if event.stage == "before":
            return _json(await self._before(event, request.shell_pid))
        if event.stage == "after":
            return _json(await self._after(event))
        if event.stage == "prompt" and (effects := self.host.plugins.get("effects")):
            await effects.user_said(event.session, event.prompt)
        return _json(event.no_objection())

    async def _before(self, event: Event, shell_pid: int) -> object:
        if (earlier := event.follows) and (question := self._notes.pop(earlier)) is not None:
            return event.ask(json.loads(question)) if question else event.no_objection()
        if event.is_mcp:
            if link := await event.link_to_server(shell_pid):
                self._notes.put(link, event.session)
            if await asyncio.to_thread(is_own, event, self.host):
                self._notes.push(event.pair, _OURS)
                return event.no_objection()
        call_id, builtin = new_id(), event.builtin
        with self._approval(call_id, event) as questions:
            begun = await self.host.begin_call(
                _tool(event.tool, builtin) if builtin else event.tool,
                event.arguments,
                caller=_caller(event),
                call_id=call_id,
                ticket=_ticket(event, call_id),
            )
        if begun.refusal is not None:
            return event.deny(f"hookhost {begun.refusal.text}")
        self._notes.push(event.pair, call_id)
        if later := event.precedes:
            self._notes.push(later, json.dumps(questions[0]) if questions else "")
        return event.ask(questions[0]) if questions else event.no_objection()

    def _approval(self, call_id: str, event: Event) -> contextlib.AbstractContextManager[list[str]]:
        approval: Approval | None = self.host.plugins.get("approval")
        if approval is None:
            return contextlib.nullcontext([])
        return approval.external_call(
            call_id, client_asks=event.can_ask, incidental=event.incidental
        )

    async def _after(self, event: Event) -> object:
        call_id, output = self._notes.pop(event.pair), event.output
        if call_id is None and event.is_mcp and await asyncio.to_thread(is_own, event, self.host):
            call_id = _OURS
        if link := event.link_by_id:
            self._notes.pop(link)
        if call_id == _OURS:
            return event.no_objection()
        if call_id is None:  # The hook was added in mid-call, or another changed the arguments.
            result = await self.host.intercept_result(output.result, caller=_caller(event))
        else:
            result = await self.host.end_call(_ticket(event, call_id), output.result)
        return event.replace(result) if output.differs_from(result) else event.no_objection()


def answer_fault(request: Request, cause: str) -> str | None:
    """Withhold a result that could not be filtered, where a failed hook would let it through."""
    if request.stage == "after":
        with contextlib.suppress(HookhostError):
            event = read_event(request.client, request.stage, request.event, request.env)
            notice = (
                f"hookhost could not check this result, so it is withheld. The tool ran. "
                f"{printable(cause, multiline=True)} Ask the person to run `hookhost doctor`."
            )
            if event.can_replace:
                return _json(event.replace(Result(notice, is_error=True)))
    return None


def _guards_only(tables: dict[str, Any]) -> dict[str, Any]:
    """Drop the config's tools. They may need secrets that a client does not pass to its hooks."""
    return {name: table for name, table in tables.items() if name not in ("commands", "upstream")}


def _caller(event: Event) -> Caller:
    async def roots() -> Sequence[str]:
        return event.roots

    return Caller(session=event.session, client=event.client, cwd=event.cwd, roots=roots)


def _ticket(event: Event, call_id: str) -> str:
    return digest("ticket", event.pair, call_id)


@functools.cache
def _tool(name: str, builtin: Builtin) -> Tool:
    return Tool(name, lambda arguments, call: None, read_only=builtin.read_only)


def _json(answer: Any) -> str:
    return "" if answer is None else json.dumps(answer)
