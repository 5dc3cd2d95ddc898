"""A call as hooks and tools see it: who made it, what it asks for, and how it ended."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, Literal, Protocol, TypeVar

import attrs

from .door import ASK_TIMEOUT, Answer, Peer
from .effect import Effect
from .errors import Denied
from .result import Result
from .values import FrozenDict, freeze

T = TypeVar("T")
MAX_NOTES = 64
MAX_NOTE_CHARS = 16_384

Scope = Literal["whole", "before", "after"]
Status = Literal[
    "ok",
    "tool_error",
    "refused",
    "invalid_arguments",
    "unknown_tool",
    "timeout",
    "cancelled",
    "allowed",
]


class Client(Protocol):
    """The connection back to the caller. The pipeline provides it."""

    peer: Peer | None

    def progress(self, done: float, total: float | None, message: str | None) -> None: ...
    def ask(self, message: str, schema: Any, *, timeout: float) -> Coroutine[Any, Any, Answer]: ...
    async def untimed(self, waiting: Awaitable[T]) -> T: ...
    async def roots(self) -> tuple[str, ...]: ...


@attrs.define
class Learnt:
    """What the steps find out about a call after hooks have first seen it."""

    effects: tuple[Effect, ...] = ()
    ran: bool = False
    started: float = attrs.Factory(time.perf_counter)
    """`end_call` moves it back to when the call began."""


@attrs.define
class Approvals:
    """Why a person must approve a call, and which of those reasons a person has approved."""

    reasons: list[str] = attrs.Factory(list)
    approved: set[str] | None = None
    """None until a person confirms the call."""
    tool_started: bool = False

    def require(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)
        # A running tool cannot have anybody asked. It may rely on an approval of this reason,
        # or on one of the call as a whole, for which no reason was shown.
        if self.tool_started and self.approved != set():
            self.check()

    def check(self) -> None:
        """Raise `Denied` unless every reason has been approved."""
        if self.reasons and (new := [r for r in self.reasons if r not in (self.approved or ())]):
            raise Denied(
                f"A person must approve this call ({'; '.join(new)}), and none did for that "
                "reason. Whoever runs this server can add [approval] to its config. A plugin must "
                "require approval no later than in check_call.",
                code="approval_required",
            )


@attrs.frozen(kw_only=True, eq=False)
class Call:
    """One attempt to use a tool, frozen all the way down."""

    id: str
    tool: str
    """The tool's name; "" when `scope` is `after`."""
    arguments: Mapping[str, Any] = attrs.field(repr=False)
    """Exactly what the tool will get: validated, converted, and with defaults filled in."""
    actor: str
    groups: tuple[str, ...]
    session: str
    client: str
    """The name that the client gave itself. A claim, not an identity."""
    provider: str
    """The plugin or door that owns the tool; "" when the host does not know the tool."""
    annotations: Mapping[str, Any]
    """MCP tool annotations. `readOnlyHint` always agrees with `read_only`."""
    read_only: bool
    sensitive: bool
    """The arguments and the result must not be kept."""
    scope: Scope
    """`whole`, or the half of the pipeline that an interceptor runs: `before` or `after`."""
    external: bool
    """Somebody else runs the tool, so the hooks after it may run in another process, or never."""
    cwd: str | None
    """The folder in which the agent's own tool would run, if the door knows one."""
    meta: Mapping[str, Any] = attrs.field(repr=False)
    """The request's `_meta`, which is only a claim. Empty in `end_call`."""
    input_schema: Mapping[str, Any] = attrs.field(repr=False)
    """Empty if the host does not know the tool, and in `end_call`."""
    _learnt: Learnt = attrs.field(repr=False)
    _notes: dict[str, Any] = attrs.field(repr=False)
    _approvals: Approvals = attrs.field(repr=False)
    _connection: Client = attrs.field(repr=False)

    @property
    def effects(self) -> tuple[Effect, ...]:
        """What the call would do, as all plugins together describe it."""
        return self._learnt.effects

    @property
    def ran(self) -> bool:
        """Whether the tool has been started. It tells a tool's result from a refusal."""
        return self._learnt.ran

    @property
    def elapsed(self) -> float:
        """Seconds since the call reached the host."""
        return time.perf_counter() - self._learnt.started

    async def roots(self) -> tuple[str, ...]:
        """The folders that the client works in, the project first. Empty if it names none."""
        return await self._connection.roots()

    @property
    def peer(self) -> Peer | None:
        """The MCP client that made the call, if one did."""
        return self._connection.peer

    @property
    def notes(self) -> Mapping[str, Any]:
        """What has been noted so far."""
        return FrozenDict(self._notes)

    @property
    def approval_reasons(self) -> tuple[str, ...]:
        """The reasons given to `require_approval` so far."""
        return tuple(self._approvals.reasons)

    def note(self, key: str, value: Any) -> None:
        """Put a small JSON value into the call's receipt, where it stays for good."""
        entry = freeze({key: value})
        if len(repr(entry)) > MAX_NOTE_CHARS:
            raise ValueError(f"a note may hold {MAX_NOTE_CHARS} characters; note a digest instead")
        if len(self._notes) >= MAX_NOTES and key not in self._notes:
            raise ValueError(f"a call may have {MAX_NOTES} notes")
        self._notes.update(entry)

    def require_approval(self, reason: str) -> None:
        """Stop the call unless a person approves this reason. In a tool, raises unless one has."""
        self._approvals.require(freeze(str(reason)))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it. Returns at once, from any thread."""
        self._connection.progress(done, total, message)

    def ask(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Coroutine[Any, Any, Answer]:
        """From a running tool, ask the person. The wait does not count towards its timeout."""
        return self._connection.ask(message, schema, timeout=timeout)

    async def untimed(self, waiting: Awaitable[T]) -> T:
        """From a running tool, await a person by other means than `ask`, pausing the timeout."""
        return await self._connection.untimed(waiting)


@attrs.frozen(kw_only=True)
class ProgramRun:
    """A program that was started. Output is decoded as UTF-8, with U+FFFD for what is not."""

    program: str
    """The absolute path that was run."""
    argv: tuple[str, ...]
    exit_code: int | None
    """Negative for a signal; None if the program was ended on a timeout or a cancellation."""
    stdout: str
    stderr: str
    stdout_cut: int
    """How many bytes past `max_output` were dropped. Tell the reader when it is not 0."""
    stderr_cut: int


@attrs.frozen(kw_only=True)
class Outcome:
    """How a call ended."""

    status: Status
    """`allowed` ends a call whose scope is `before`: someone else runs the tool."""
    code: str | None
    plugin: str | None
    """Who refused or failed; `host` for the host itself."""
    reason: str | None
    """Why, unless the tool's own result says it. May quote arguments: redact before keeping."""
    ran: bool
    """Whether the tool was started."""
    duration: float
    """Seconds."""
    result: Result | None
    """What is sent back, after the filters; None for a cancelled call."""
    programs: tuple[ProgramRun, ...]
    """Each program that `run_program` started for this call."""
    still_running: asyncio.Future[None] | None = None
    """Set if a plain tool runs on after a timeout or a cancellation. It ends with the tool."""
