"""A call as hooks and tools see it: who made it, what it asks for, and how it ended."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

from ._values import FrozenDict, freeze

if TYPE_CHECKING:
    from ._pipeline import Run
    from ._program import ProgramRun
    from ._result import Result

MAX_NOTES = 64
MAX_NOTE_CHARS = 16_384
ASK_TIMEOUT = 300.0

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


@attrs.frozen
class Answer:
    """What came of a question to the person. It is true only when they accepted."""

    action: Literal["accept", "decline", "cancel", "timeout", "unavailable"]
    """`unavailable` means that the client cannot ask, or failed to."""
    content: Mapping[str, Any] = FrozenDict()
    """The filled-in form, checked against the question's schema."""

    def __bool__(self) -> bool:
        return self.action == "accept"


class Ask(Protocol):
    """Puts a question to the person behind the client. `schema` describes a form, if any."""

    def __call__(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Awaitable[Answer]: ...


def _names(groups: Iterable[str]) -> tuple[str, ...]:
    return (groups,) if isinstance(groups, str) else tuple(groups)


@attrs.frozen(kw_only=True)
class Caller:
    """Who is calling, as the door knows it.

    Without an `actor`, the actor and groups are the host's own; likewise the `session`.
    """

    actor: str | None = None
    groups: tuple[str, ...] = attrs.field(default=(), converter=_names)
    session: str | None = None
    client: str = "python"
    ask: Ask | None = None
    progress: Callable[[float, float | None, str | None], Awaitable[None]] | None = None


@attrs.frozen(kw_only=True, eq=False)
class Call:
    """One attempt to use a tool, frozen all the way down."""

    id: str
    tool: str
    """The tool's name; "" when `scope` is `after`."""
    arguments: Mapping[str, Any] = attrs.field(repr=False)
    """Validated and converted, with the schema's defaults filled in."""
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
    _run: Run = attrs.field(repr=False)

    @property
    def notes(self) -> Mapping[str, Any]:
        """What has been noted so far."""
        return FrozenDict(self._run.notes)

    @property
    def approval_reasons(self) -> tuple[str, ...]:
        """The reasons given to `require_approval` so far."""
        return tuple(self._run.approval_reasons)

    def note(self, key: str, value: Any) -> None:
        """Put a small JSON value into the call's receipt, where it stays for good."""
        entry = freeze({key: value})
        if len(repr(entry)) > MAX_NOTE_CHARS:
            raise ValueError(f"a note may hold {MAX_NOTE_CHARS} characters; note a digest instead")
        if len(self._run.notes) >= MAX_NOTES and key not in self._run.notes:
            raise ValueError(f"a call may have {MAX_NOTES} notes")
        self._run.notes.update(entry)

    def require_approval(self, reason: str) -> None:
        """Stop the call unless a person confirms it. Inside a tool, raises unless one has."""
        self._run.require_approval(freeze(str(reason)))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it. Returns at once, from any thread."""
        self._run.line.progress(done, total, message)

    async def ask(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Answer:
        """From a running tool, ask the person. The wait does not count towards its timeout."""
        return await self._run.ask(message, schema, timeout=timeout)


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
