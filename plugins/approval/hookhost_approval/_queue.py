"""The stored requests. A deadline is checked at every reading, so nothing has to watch it."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import attrs

from hookhost import Denied, Transaction, printable

# `digest` ties a request to one call, and is cleared once that call has had its answer.
SCHEMA = """
CREATE TABLE approval_requests (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    actor TEXT NOT NULL,
    digest TEXT,
    state TEXT NOT NULL,
    deadline DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX approval_by_digest ON approval_requests (digest);
CREATE INDEX approval_by_state ON approval_requests (state, deadline);
CREATE INDEX approval_by_kind ON approval_requests (kind, deadline)
"""
MAX_LIFETIME = 30 * 86400
_DRIFT = 60
_SELECT = "SELECT id, kind, actor, state, deadline, body FROM approval_requests"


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

    def describe(self) -> str:
        """All that a person is shown before they decide."""
        lines = [
            f"{printable(self.actor)} asks to run {printable(self.tool)}."
            if self.kind == "call"
            else f"{printable(self.actor)} asks for a review.",
            *(f"Reason: {reason}" for reason in self.reasons),
            *(f"Effect: {effect}" for effect in self.effects),
            f"Request {self.id}, open until {self.deadline}.",
        ]
        if self.arguments is None:
            lines.append("The tool is sensitive, so its arguments were not kept.")
        elif self.arguments:
            # Set off and indented, which a client that renders Markdown shows as plain code.
            lines += ["", *(f"    {line}" for line in self.arguments), ""]
        else:
            lines.append("There are no arguments.")
        return "\n".join(lines)


def obstacle(request: Request, name: str, groups: Sequence[str]) -> str | None:
    """Why this person may not approve the request, if they may not."""
    if not request.self_approval and name in (request.actor, request.account):
        return f"{name} made this request, so somebody else must approve it."
    if request.approvers and not set(request.approvers) & set(groups):
        approvers = " or ".join(request.approvers)
        return f"Only members of {approvers} may approve, and {name} is not in any of these groups."
    return None


def insist_pending(request: Request) -> None:
    if request.state == "expired":
        raise Denied(f"The request expired at {request.deadline}.", code="already_decided")
    if request.state != "pending":
        raise Denied(
            f"The request was already {request.state} by {request.decided_by}.",
            code="already_decided",
        )


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _horizon(transaction: Transaction, lifetime: float = MAX_LIFETIME) -> float:
    """A later deadline means that the clock was wrong then, or is now. It counts as passed."""
    return transaction.now + lifetime + _DRIFT


def _select(transaction: Transaction, where: str, *params: Any) -> list[Request]:
    found = []
    for row in transaction.query(f"{_SELECT} WHERE {where}", params):
        request_id, kind, actor, state, deadline, body = row
        # A veto is the one thing that is safe to honour under a doubtful clock.
        is_ahead = deadline > _horizon(transaction) and state != "vetoed"
        if (deadline <= transaction.now or is_ahead) and (state == "pending" or kind == "call"):
            state = "expired"
        fields = {"id": request_id, "kind": kind, "actor": actor, "state": state}
        found.append(Request(**fields, deadline=stamp(deadline), **json.loads(body)))
    return found


def get(transaction: Transaction, request_id: str) -> Request | None:
    return next(iter(_select(transaction, "id = ?", request_id)), None)


def waiting(transaction: Transaction) -> list[Request]:
    where = "state = 'pending' AND deadline > ? AND deadline <= ? ORDER BY deadline, id"
    return _select(transaction, where, transaction.now, _horizon(transaction))


def for_call(transaction: Transaction, call_id: str, digest: str, lifetime: float) -> list[Request]:
    """The request that this call opened before it asked, then the live ones for equal calls.

    Those that would outlast `lifetime` are dropped, or they would be valid when their day came.
    """
    transaction.execute(
        "DELETE FROM approval_requests WHERE digest = ? AND deadline > ? AND state != 'vetoed'",
        (digest, _horizon(transaction, lifetime)),
    )
    own = _select(transaction, "id = ? AND (digest = ? OR digest IS NULL)", call_id, digest)
    return own + _select(transaction, "digest = ? AND deadline > ?", digest, transaction.now)


def expire(transaction: Transaction, request_id: str) -> None:
    sql = "UPDATE approval_requests SET deadline = ? WHERE id = ?"
    transaction.execute(sql, (transaction.now, request_id))


def withdraw(transaction: Transaction, request_id: str) -> None:
    """End a request whose call has run. A veto stays, for the next such call."""
    sql = "UPDATE approval_requests SET deadline = ? WHERE id = ? AND state != 'vetoed'"
    transaction.execute(sql, (transaction.now, request_id))


def add(
    transaction: Transaction, draft: Request, digest: str | None, lifetime: float, cap: int
) -> Request:
    now = transaction.now
    _sweep(transaction, lifetime)
    [(count, first)] = transaction.query(
        "SELECT COUNT(*), MIN(deadline) FROM approval_requests "
        "WHERE state = 'pending' AND deadline > ? AND deadline <= ? AND actor = ?",
        (now, _horizon(transaction, lifetime), draft.actor),
    )
    if count >= cap:
        raise Denied(
            f"{count} requests of {draft.actor} wait for a person already ([approval] "
            "max_waiting). Ask the person to decide some; `hookhost approvals` lists them.",
            code="approval_queue_full",
            retry_after=math.ceil(first - now),
        )
    transaction.execute(
        "INSERT INTO approval_requests VALUES (?, ?, ?, ?, 'pending', ?, ?)",
        (draft.id, draft.kind, draft.actor, digest, now + lifetime, _body(draft)),
    )
    return attrs.evolve(draft, deadline=stamp(now + lifetime))


def _sweep(transaction: Transaction, lifetime: float) -> None:
    """Drop the requests of calls that have expired, even if the clock is wrong just now.

    A request that was made and has expired shows that the clock has run steadily for a lifetime.
    All that were made before it, by whatever clock, are then over.
    """
    now, calls = transaction.now, "FROM approval_requests WHERE kind = 'call' AND"
    [(last,)] = transaction.query(f"SELECT MAX(deadline) {calls} deadline < ?", (now,))
    if last is None:
        return
    transaction.execute(f"DELETE {calls} deadline < ?", (last - lifetime,))
    if last > now - MAX_LIFETIME:
        transaction.execute(f"DELETE {calls} deadline > ?", (_horizon(transaction),))
    transaction.execute(f"DELETE {calls} deadline < ? AND deadline > ?", (now, now - _DRIFT))


def save(transaction: Transaction, request: Request) -> None:
    transaction.execute(
        "UPDATE approval_requests SET state = ?, body = ? WHERE id = ?",
        (request.state, _body(request), request.id),
    )


def spend(transaction: Transaction, request_id: str, state: str, lifetime: float) -> bool:
    """Use up a decision. Of any number of racing calls, one succeeds."""
    return bool(
        transaction.query(
            "UPDATE approval_requests SET digest = NULL "
            "WHERE id = ? AND state = ? AND digest IS NOT NULL AND deadline > ? "
            "AND (deadline <= ? OR state = 'vetoed') RETURNING id",
            (request_id, state, transaction.now, _horizon(transaction, lifetime)),
        )
    )


def _body(request: Request) -> str:
    # Left out if empty, so that the previous release can share the store during a roll-out.
    unused = () if request.effects else ("effects",)
    columns = attrs.filters.exclude("id", "kind", "actor", "state", "deadline", *unused)
    return json.dumps(attrs.asdict(request, filter=columns, recurse=False))
