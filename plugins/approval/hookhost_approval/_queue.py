"""The stored requests. A deadline is checked at every reading, so nothing has to watch it."""

import contextlib
import json
import math
import os
import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import attrs

from hookhost import Denied, Transaction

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
_SELECT = (
    "SELECT id, kind, actor, state, deadline, body, digest, (SELECT body FROM approval_requests "
    "WHERE id = request.id || '/salt') FROM approval_requests AS request "
    "WHERE kind <> 'grant' AND kind <> 'salt'"
)
_CONTENT = ("tool", "arguments", "effects", "reasons", "details", "offer", "veto_reason", "covers")
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def horizon(transaction: Transaction, lifetime: float = MAX_LIFETIME) -> float:
    """A later deadline means that the clock was wrong then, or is now. It counts as passed."""
    return transaction.now + lifetime + _DRIFT


@attrs.frozen
class Row:
    """A request as the store has it, which is not yet known to agree with the log."""

    request: Request
    stored_state: Any
    digest: str | None
    salt: str | None


def _select(transaction: Transaction, where: str, *params: Any) -> list[Row]:
    found = []
    for row in transaction.query(f"{_SELECT} AND {where}", params):
        request_id, kind, actor, stored, deadline, body, digest, salt = row
        # A row that cannot be read is no request, and must not keep the others from being read.
        with contextlib.suppress(*UNREADABLE):
            # A deadline too far ahead means a wrong clock. Only a veto is safe to honour then.
            is_ahead = deadline > horizon(transaction) and stored != "vetoed"
            is_over = deadline <= transaction.now or is_ahead
            state = "expired" if is_over and (stored == "pending" or kind == "call") else stored
            fields = {"id": request_id, "kind": kind, "actor": actor, "state": state}
            request = Request(**fields, deadline=stamp(deadline), **json.loads(body))
            request.describe()
            found.append(Row(request, stored, digest, salt))
    return found


def get(transaction: Transaction, request_id: str) -> Row | None:
    return next(iter(_select(transaction, "id = ?", request_id)), None)


def has(transaction: Transaction, request_id: str) -> bool:
    return bool(transaction.query("SELECT 1 FROM approval_requests WHERE id = ?", (request_id,)))


def with_salt(transaction: Transaction, request_id: str) -> Row:
    """The salt has a row of its own, because the first release refuses a field that is new.

    That row's `state` is the kind of its request, so that a sweep passes over those of reviews.
    """
    transaction.execute(
        "INSERT INTO approval_requests SELECT id || '/salt', 'salt', '', NULL, kind, deadline, ? "
        "FROM approval_requests WHERE id = ? ON CONFLICT (id) DO NOTHING",
        (os.urandom(16).hex(), request_id),
    )
    return _select(transaction, "id = ?", request_id)[0]


def ids_like(transaction: Transaction, part: str) -> list[str]:
    """Up to six ids that start or end so, of requests and of remembered approvals."""
    if not re.fullmatch(r"[0-9a-f-]{1,36}", part):
        return []
    sql = (
        "SELECT id FROM (SELECT DISTINCT substr(id, 1, 36) AS id FROM approval_requests) AS ids "
        "WHERE id LIKE ? OR id LIKE ? ORDER BY id LIMIT 6"
    )
    return [found for (found,) in transaction.query(sql, (f"{part}%", f"%{part}"))]


def waiting(transaction: Transaction) -> list[Row]:
    where = "state = 'pending' AND deadline > ? AND deadline <= ? ORDER BY deadline, id"
    return _select(transaction, where, transaction.now, horizon(transaction))


def live(transaction: Transaction) -> list[Row]:
    """Those that wait for a person, or for their call."""
    where = "deadline > ? AND (digest IS NOT NULL OR kind = 'review')"
    return _select(transaction, where, transaction.now)


def is_decided(transaction: Transaction, digest: str) -> bool:
    """Whether a decision about this call waits to be used."""
    where = "digest = ? AND deadline > ? AND state != 'pending'"
    return bool(_select(transaction, where, digest, transaction.now))


def for_call(transaction: Transaction, call_id: str, digest: str, lifetime: float) -> list[Row]:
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


def void(transaction: Transaction, request_id: str) -> bool:
    """End a request, whatever its state. False if it had ended."""
    return bool(
        transaction.query(
            "UPDATE approval_requests SET deadline = ?, digest = NULL "
            "WHERE id = ? AND digest IS NOT NULL RETURNING id",
            (transaction.now, request_id),
        )
    )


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
    transaction.execute(
        "DELETE FROM approval_requests WHERE state = 'call' AND NOT EXISTS (SELECT "
        "1 FROM approval_requests AS own WHERE own.id = substr(approval_requests.id, 1, 36))"
    )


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


def contents(transaction: Transaction) -> Iterator[tuple[str, Any]]:
    """Each row's id, with the parts that quote a call or a review."""
    sql = "SELECT id, body FROM approval_requests WHERE id > ? AND kind <> 'salt' ORDER BY id"
    after = ""
    while rows := transaction.query(f"{sql} LIMIT 200", (after,)):
        for after, body in rows:
            try:
                kept = {name: part for name, part in json.loads(body).items() if name in _CONTENT}
            except UNREADABLE:
                kept = body
            yield after, kept


def delete(transaction: Transaction, ids: Collection[str]) -> None:
    for row_id in ids:
        sql = "DELETE FROM approval_requests WHERE id = ? OR id = ?"
        transaction.execute(sql, (row_id, f"{row_id}/salt"))


def _body(request: Request) -> str:
    # Left out if empty, so that the previous release can share the store during a roll-out.
    unused = [name for name in ("effects", "offer", "veto_reason") if not getattr(request, name)]
    columns = attrs.filters.exclude("id", "kind", "actor", "state", "deadline", *unused)
    return json.dumps(attrs.asdict(request, filter=columns, recurse=False))
