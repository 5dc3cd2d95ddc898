"""The stored requests. A deadline is checked at every reading, so nothing has to watch it."""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any

import attrs

from hookhost import Denied, Transaction, new_id

from ._request import Request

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


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def horizon(transaction: Transaction, lifetime: float = MAX_LIFETIME) -> float:
    """A later deadline means that the clock was wrong then, or is now. It counts as passed."""
    return transaction.now + lifetime + _DRIFT


def _select(transaction: Transaction, where: str, *params: Any) -> list[Request]:
    found = []
    for row in transaction.query(f"{_SELECT} WHERE {where}", params):
        request_id, kind, actor, state, deadline, body = row
        # A veto is the one thing that is safe to honour under a doubtful clock.
        is_ahead = deadline > horizon(transaction) and state != "vetoed"
        if (deadline <= transaction.now or is_ahead) and (state == "pending" or kind == "call"):
            state = "expired"
        fields = {"id": request_id, "kind": kind, "actor": actor, "state": state}
        found.append(Request(**fields, deadline=stamp(deadline), **json.loads(body)))
    return found


def get(transaction: Transaction, request_id: str) -> Request | None:
    return next(iter(_select(transaction, "id = ? AND kind != 'grant'", request_id)), None)


def ids_like(transaction: Transaction, part: str) -> list[str]:
    """Up to six ids that start or end so, of requests and of remembered approvals."""
    if not re.fullmatch(r"[0-9a-f-]{1,36}", part):
        return []
    sql = (
        "SELECT id FROM (SELECT DISTINCT substr(id, 1, 36) AS id FROM approval_requests) AS ids "
        "WHERE id LIKE ? OR id LIKE ? ORDER BY id LIMIT 6"
    )
    return [found for (found,) in transaction.query(sql, (f"{part}%", f"%{part}"))]


def waiting(transaction: Transaction) -> list[Request]:
    where = "state = 'pending' AND deadline > ? AND deadline <= ? ORDER BY deadline, id"
    return _select(transaction, where, transaction.now, horizon(transaction))


def is_decided(transaction: Transaction, digest: str) -> bool:
    """Whether a decision about this call waits to be used."""
    where = "digest = ? AND deadline > ? AND state != 'pending'"
    return bool(_select(transaction, where, digest, transaction.now))


def request_for(
    transaction: Transaction, draft: Request, digest: str, lifetime: float, cap: int
) -> Request:
    """The request for a call. One that lacks any of its reasons counts only as a veto."""
    found = _for_call(transaction, draft.id, digest, lifetime)
    for request in found:
        if request.state == "vetoed" or set(draft.reasons) <= set(request.reasons):
            return request
    for request in found:
        if request.state == "pending":
            withdraw(transaction, request.id)
    # Never the old id, which a person may be about to approve for the old reasons.
    if get(transaction, draft.id):
        draft = attrs.evolve(draft, id=new_id())
    return add(transaction, draft, digest, lifetime, cap)


def _for_call(
    transaction: Transaction, call_id: str, digest: str, lifetime: float
) -> list[Request]:
    """The request that this call opened before it asked, then the live ones for equal calls.

    Those that would outlast `lifetime` are dropped, or they would be valid when their day came.
    """
    transaction.execute(
        "DELETE FROM approval_requests WHERE digest = ? AND deadline > ? AND state != 'vetoed'",
        (digest, horizon(transaction, lifetime)),
    )
    own = _select(transaction, "id = ? AND (digest = ? OR digest IS NULL)", call_id, digest)
    return own + _select(transaction, "digest = ? AND deadline > ?", digest, transaction.now)


def withdraw(transaction: Transaction, request_id: str) -> None:
    """End a request before its time. A veto stays, for the next such call."""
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
        (now, horizon(transaction, lifetime), draft.actor),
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
        transaction.execute(f"DELETE {calls} deadline > ?", (horizon(transaction),))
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
            (request_id, state, transaction.now, horizon(transaction, lifetime)),
        )
    )


def _body(request: Request) -> str:
    # Left out if empty, so that the previous release can share the store during a roll-out.
    unused = [name for name in ("effects", "offer", "veto_reason") if not getattr(request, name)]
    columns = attrs.filters.exclude("id", "kind", "actor", "state", "deadline", *unused)
    return json.dumps(attrs.asdict(request, filter=columns, recurse=False))
