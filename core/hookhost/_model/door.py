"""What a door and the host give each other."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

import attrs

from .result import Result
from .values import FrozenDict

ASK_TIMEOUT = 300.0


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


class Peer(Protocol):
    """An MCP client, for a plugin that passes on the protocol's own messages.

    Nothing that is sent this way is redacted: use `Host.redact` first.
    """

    @property
    def capabilities(self) -> Mapping[str, Any] | None:
        """What it has declared. None if it stands for many clients."""

    @property
    def is_modern(self) -> bool:
        """Whether it is known to speak 2026-07-28 or later."""

    @property
    def log_level(self) -> str | None:
        """The lowest level of log message that it wants with this request, if it wants any."""

    @property
    def envelope(self) -> Mapping[str, str]:
        """How the request came: `transport` (`stdio` or `http`), `protocol_version`, `request_id`,
        and any `traceparent` and `tracestate` headers. Empty outside a request."""

    async def request(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its result, in either protocol era. Raises `MCPError`, and has no timeout."""

    async def notify(self, method: str, params: Mapping[str, Any]) -> None:
        """Send a notification, if the client has asked for such."""


def _names(groups: Iterable[str]) -> tuple[str, ...]:
    return (groups,) if isinstance(groups, str) else tuple(groups)


@attrs.frozen(kw_only=True)
class Caller:
    """Who is calling, as the door knows it, and how to reach them.

    Without an `actor`, the actor and groups are the host's own; likewise the `session`.
    """

    actor: str | None = None
    groups: tuple[str, ...] = attrs.field(default=(), converter=_names)
    session: str | None = None
    client: str = "python"
    ask: Ask | None = None
    confirm: Callable[..., Awaitable[Answer]] | None = None
    """Takes the questions of `confirm_call` hooks in place of `ask`, and may raise `Postponed`.
    It also gets `reasons=`: the call's approval reasons, which a yes would cover."""
    progress: Callable[[float, float | None, str | None], Awaitable[None]] | None = None
    meta: Mapping[str, Any] = attrs.field(default=FrozenDict(), repr=False)
    """The request's `_meta`. Like `client`, it is only a claim."""
    cwd: str | None = None
    """The folder in which the agent's own tool would run, if the door knows one."""
    roots: Callable[[], Awaitable[Sequence[str]]] | None = None
    """Gives the folders that the client works in, the project first."""
    peer: Peer | None = None
    """The client itself, if the door speaks MCP."""


@attrs.frozen
class Request:
    """An MCP message that the host does not answer itself, for `handle_request`."""

    method: str
    params: Mapping[str, Any] = attrs.field(repr=False)
    caller: Caller
    call: Callable[[str, Mapping[str, Any]], Awaitable[Result]]
    """For `resources/read` and `prompts/get`: makes one governed call of a tool, and returns a
    success. Anything else ends the request, and the hook may run again after a question."""


class Postponed(BaseException):
    """Raised by `Caller.confirm` when the answer can only come with a new request.

    The host stops the hook and awaits `repeated()`. True means that the door has made the call
    again under the same `call_id`, so this attempt ends with no record. False refuses the call.
    It is no `Exception`, so that a hook's own error handling does not catch it.
    """

    def __init__(self, repeated: Callable[[], Awaitable[bool]]) -> None:
        self.repeated = repeated


@attrs.frozen(kw_only=True)
class Begun:
    """What `Host.begin_call` decided. It is true only if the tool may run."""

    id: str
    """The call's id, which is also its audit id."""
    refusal: Result | None
    """What to send back in place of running the tool."""
    arguments: Mapping[str, Any] = attrs.field(repr=False)
    """What the guards saw. Run the tool with exactly these."""
    ticket: str = attrs.field(repr=False)
    """The secret that `Host.end_call` needs."""

    def __bool__(self) -> bool:
        return self.refusal is None
