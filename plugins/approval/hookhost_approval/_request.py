"""A request for a decision."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from hookhost import Denied, printable

DECIDER = ("decided_by", "decided_at", "channel")
"""The fields that say who decided, in a request, a remembered approval and their records."""


@attrs.frozen(kw_only=True)
class Request:
    """A call that waits for a person, or a review that a plugin opened. Times are in UTC."""

    id: str
    """The id of the call that opened it."""
    kind: Literal["call", "review"]
    state: Literal["pending", "approved", "vetoed", "expired"]
    actor: str
    account: str | None
    """The system account behind the actor, when the actor is the host's own."""
    tool: str
    arguments: Sequence[str] | None
    """Lines for a person, redacted and perhaps cut. None for a sensitive tool."""
    reasons: Sequence[str]
    approvers: Sequence[str]
    self_approval: bool
    deadline: str
    details: Mapping[str, Any] | None = None
    """What a review is about, redacted."""
    decided_by: str | None = None
    decided_at: str | None = None
    channel: str | None = None
    effects: Sequence[str] = ()
    """Lines on what the call would do, redacted. Empty for a sensitive tool."""
    offer: Mapping[str, Any] | None = None
    """If a yes can be remembered: the `session`, and lines on what it then `covers`."""
    veto_reason: str | None = None

    def describe(self) -> str:
        """All that a person is shown before they decide."""
        actor, is_call = printable(self.actor), self.kind == "call"
        default = ["The config asks for approval of this tool."] if is_call else []
        lines = [
            f"{actor} asks to run {printable(self.tool)}."
            if is_call
            else f"{actor} asks for a review.",
            *(f"Reason: {reason}" for reason in self.reasons or default),
            *(f"Effect: {effect}" for effect in self.effects),
        ]
        if self.arguments is None:
            lines.append("The tool is sensitive, so its arguments were not kept.")
        elif self.arguments:
            # Set off and indented, which a client that renders Markdown shows as plain code.
            lines += ["", *(f"    {line}" for line in self.arguments), ""]
        else:
            lines.append("There are no arguments.")
        if self.offer:
            lines += [f"Remembering covers: {line}" for line in self.offer["covers"]]
        return "\n".join([*lines, f"Request {self.id}, open until {self.deadline}."])


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def require_pending(request: Request) -> None:
    if request.state == "expired":
        raise Denied(f"The request expired at {request.deadline}.", code="already_decided")
    if request.state != "pending":
        raise Denied(
            f"The request was already {request.state} by {request.decided_by}.",
            code="already_decided",
        )


def summary(request: Request) -> dict[str, Any]:
    """What the log says of a request."""
    named = ("state", *DECIDER)
    return {"request": request.id} | {n: value for n in named if (value := getattr(request, n))}


def not_found(request_id: str) -> Denied:
    return Denied(
        f"There is no request {request_id[:80]!r} in this store; it may have expired, or "
        "been edited there (`hookhost doctor` tells). `hookhost approvals` lists those that wait. "
        "Use the same --config as the server.",
        code="not_found",
    )


def not_rememberable(request: Request) -> Denied:
    return Denied(
        f"A yes to {printable(request.tool)} cannot be remembered: it is sensitive, or not in "
        "[approval] remember. Approve it once.",
        code="not_rememberable",
    )
