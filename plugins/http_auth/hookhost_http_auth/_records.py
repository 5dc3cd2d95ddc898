"""Making and revoking tokens, each with its signed record. All of this runs inside a write.

Without the key, the act is done and its record is left to `catch_up`. Anybody who can edit the
store can leave such work, so a late record says that it is only reported, and proves no token.
"""

import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hookhost import Transaction

from . import _tokens
from ._tokens import Kind, Row

if TYPE_CHECKING:
    from hookhost_audit import Audit

VERSION = 1
_KEEP_ENDED_SESSIONS = 86400
# Tokens of the first release have no row here until this release revokes them.
_OWED = (
    "SELECT token, created_by, created_record, revoked_by, revoked_record "
    "FROM hookhost_token_records JOIN hookhost_tokens ON id = token "
    "WHERE created_record IS NULL AND created_by IS NOT NULL "
    "OR revoked_record IS NULL AND revoked IS NOT NULL ORDER BY created"
)


def iso(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def type_of_creation(kind: Kind) -> str:
    return "console.signed_in" if kind == "session" else "token.created"


def terms(row: Row) -> dict[str, Any]:
    """What a token is good for. The digest cannot be turned back into the token."""
    return {
        **_identity(row),
        "groups": json.loads(row.group_names),
        "expires": iso(row.expires),
        "digest": f"sha256:{row.digest.rpartition(':')[2]}",
    }


def _identity(row: Row) -> dict[str, Any]:
    return {"version": VERSION, "id": row.id, "kind": row.kind, "actor": row.actor}


def create(
    transaction: Transaction,
    audit: "Audit | None",
    by: str,
    kind: Kind,
    actor: str,
    groups: Sequence[str],
    seconds: float | None,
    **more: Any,
) -> str:
    if audit:
        catch_up(transaction, audit)
    token, row = _tokens.insert(transaction, kind, actor, groups, seconds)
    data = terms(row) | more
    record = audit.append(transaction, type_of_creation(kind), data, actor=by) if audit else None
    _note(transaction, row, "created", by, record)
    if parent := more.get("token"):
        sql = "UPDATE hookhost_token_records SET parent = ? WHERE token = ?"
        transaction.execute(sql, (parent["id"], row.id))
    return token


def revoke(
    transaction: Transaction,
    audit: "Audit | None",
    by: str,
    which: str,
    type: str = "token.revoked",
) -> list[Row]:
    """Returns the tokens that match `which`, less the sessions that had ended already."""
    if audit:
        catch_up(transaction, audit)
    # What was asked for is recorded too, so that it also ends a row that is hidden just now.
    asked = _tokens.id_of(which) if _tokens.kind_of(which) else which
    found = _tokens.mark_revoked(transaction, which)
    for row in found:
        if row.revoked is None or not _is_on_record(transaction, audit, row):
            data = _identity(row) | {"revokes": sorted({row.id, asked})}
            record = audit.append(transaction, type, data, actor=by) if audit else None
            _note(transaction, row, "revoked", by, record)
    return found


def _is_on_record(transaction: Transaction, audit: "Audit | None", row: Row) -> bool:
    """A row that only looks revoked must not keep the real revocation out of the log."""
    if audit is None:
        return True
    sql = "SELECT revoked_record FROM hookhost_token_records WHERE token = ?"
    signed = (audit.signed(transaction, str(id)) for (id,) in transaction.query(sql, (row.id,)))
    return any(record and row.id in record.get("data", {}).get("revokes", ()) for record in signed)


def _note(transaction: Transaction, row: Row, act: str, by: str | None, record: str | None) -> None:
    transaction.execute(
        f"INSERT INTO hookhost_token_records (token, {act}_by, {act}_record) VALUES (?, ?, ?) "
        f"ON CONFLICT (token) DO UPDATE SET {act}_by = ?, {act}_record = ?",
        (row.id, by, record, by, record),
    )


def is_behind(transaction: Transaction) -> bool:
    return bool(transaction.query(f"{_OWED} LIMIT 1"))


def catch_up(transaction: Transaction, audit: "Audit") -> None:
    """Put on record what was done without the key."""

    def report(row: Row, act: str, by: object, at: float | None, data: dict[str, Any]) -> None:
        name = str(by) if _tokens.is_name(by) else None
        data["reported"] = {"by": name, "at": iso(at)}
        who = f"{name} (as reported)" if name else "(unknown)"
        _note(
            transaction, row, act, name, audit.append(transaction, f"token.{act}", data, actor=who)
        )

    for token, created_by, created, revoked_by, revoked in transaction.query(_OWED):
        try:
            (row,) = _tokens.rows(transaction, "id = ?", token)
            if created is None and created_by is not None:
                report(row, "created", created_by, row.created, terms(row))
            if revoked is None and row.revoked is not None:
                data = _identity(row) | {"revokes": [row.id]}
                report(row, "revoked", revoked_by, row.revoked, data)
        except (ValueError, TypeError, OverflowError, OSError, RecursionError):
            # We write no such row, and it must not stand in the way of the others.
            transaction.execute("DELETE FROM hookhost_token_records WHERE token = ?", (token,))


def forget_old_sessions(transaction: Transaction) -> None:
    old = "FROM hookhost_tokens WHERE digest LIKE ? AND expires < ?"
    params = ("hhs1:%", transaction.now - _KEEP_ENDED_SESSIONS)
    transaction.execute(
        f"DELETE FROM hookhost_token_records WHERE token IN (SELECT id {old})", params
    )
    transaction.execute(f"DELETE {old}", params)
