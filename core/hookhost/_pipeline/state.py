"""What the steps know about one call, and how a step ends it."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from .._config.settings import HostSettings
from .._model.call import Approvals, Call, Learnt, ProgramRun, Scope, Status
from .._model.door import Caller
from .._model.errors import Denied, all_or_length, code_of, describe
from .._model.result import Result, error_result
from .._model.tool import Tool
from .._model.values import FrozenDict, freeze
from .._runtime.deadlines import Deadline
from .client import ClientConnection
from .held import HeldArguments

MAX_NAME = 256
_NO_ANNOTATIONS = FrozenDict(readOnlyHint=False)
_EMPTY = FrozenDict()


class Ending(NamedTuple):
    """How a call ended, before its result is filtered. A cancelled call has no result."""

    status: Status
    reason: str | None
    result: Result | None


class Stop(Exception):
    """Raised by a step to end the call with an error result."""

    def __init__(
        self, status: Status, code: str, reason: str, plugin: str, retry_after: float | None = None
    ) -> None:
        self.ending = Ending(
            status, freeze(reason), error_result(code, reason, plugin, retry_after)
        )


def refusal(denied: Denied, plugin: str, status: Status = "refused") -> Stop:
    wait = denied.retry_after if isinstance(denied.retry_after, int | float) else None
    return Stop(status, code_of(denied), describe(denied), plugin, wait)


def _frozen(meta: Any) -> Mapping[str, Any]:
    """A claim that is not a JSON object is no claim."""
    try:
        return freeze(meta) if meta and isinstance(meta, Mapping) else _EMPTY
    except ValueError:
        return _EMPTY


@attrs.define(eq=False, kw_only=True)
class CallState:
    # What the door and the host gave.
    id: str
    name: str
    sent: Any
    caller: Caller
    session: str
    settings: HostSettings
    client: ClientConnection
    approvals: Approvals
    held: HeldArguments
    tool: Tool | None = None
    provider: str = ""
    others: Mapping[str, Tool] | None = None
    """Set if there is no such tool: those that the caller may have meant."""
    scope: Scope = "whole"
    external: bool = False
    refused: Stop | None = None
    """Set if the door or the host turned the call away. It still gets its record."""
    needs_place: bool = True
    """Whether it counts towards `[host] max_calls`, unless it is refused."""

    # What the steps fill in.
    call: Call = attrs.field(init=False)
    """What hooks see. `show_to_hooks` makes it."""
    deadline: Deadline = attrs.field(init=False)
    """Times the hooks of this call, one after another."""
    arguments: dict[str, Any] | None = None
    """The tool's own copy, which no hook ever holds."""
    programs: list[ProgramRun] = attrs.Factory(list)
    begun: bool = False
    """It waits for `end_call`."""
    learnt: Learnt = attrs.Factory(Learnt)
    still_running: "asyncio.Future[None] | None" = None
    cancellable: bool = False
    cancelled: bool = False

    def show_to_hooks(self, arguments: Mapping[str, Any]) -> None:
        tool, caller = self.tool, self.caller
        self.call = Call(
            id=self.id,
            tool=freeze(all_or_length(self.name, MAX_NAME)),
            arguments=arguments,
            actor=caller.actor or self.settings.actor,
            groups=caller.groups or (() if caller.actor else self.settings.groups),
            session=self.session,
            client=freeze(all_or_length(str(caller.client), MAX_NAME)),
            provider=self.provider,
            annotations=tool._guard_annotations if tool else _NO_ANNOTATIONS,
            read_only=bool(tool and tool.read_only),
            sensitive=bool(tool and tool.sensitive),
            scope=self.scope,
            external=self.external,
            cwd=caller.cwd,
            meta=_frozen(caller.meta),
            input_schema=tool.input_schema if tool else _EMPTY,
            learnt=self.learnt,
            notes={},
            approvals=self.approvals,
            connection=self.client,
        )

    def as_sent(self) -> object:
        """Equal for a call and its repeat."""
        return self.caller.actor, self.provider, self.name, self.sent or {}

    def halt_if_cancelled(self) -> None:
        """A hook may have swallowed the task's cancellation."""
        if self.cancelled:
            raise asyncio.CancelledError
