"""Checks each grant against its signed records, since others may be able to edit the store."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from hookhost import Denied, HookhostError, Host, StoreError, Transaction
from hookhost_audit import Watch

from . import _grants

GRANTED, REVOKED = "consent.granted", "consent.revoked"


def _keys(record: dict[str, Any]) -> Iterator[Hashable]:
    """A revoked grant's id, or the row that a new grant has."""
    data = record["data"]
    if record["type"] == REVOKED:
        yield data["grant_id"]
    else:
        times = {name: datetime.fromisoformat(data[name]) for name in ("granted_at", "expires_at")}
        yield _grants.row_of(data | times)


class Proofs:
    def __init__(self, host: Host) -> None:
        self._host, self._watch = host, Watch(host, (GRANTED, REVOKED), _keys)
        self._first: int | None = None
        self._read: tuple[Transaction | None, Mapping[Hashable, int]] = None, {}

    def proven(self, transaction: Transaction, rows: Sequence[_grants.Row]) -> list[_grants.Row]:
        """Those that were granted in these very terms, and have not been revoked since."""
        if not rows:
            return []
        reader, known = self._read
        # A write follows the read that admitted its call, and need not search under the lock.
        if reader is transaction or transaction.writing:
            found = _among(rows, known)
            if reader is transaction or len(found) == len(rows):
                return found
        if self._first is None:
            first = self._host.plugins["audit"].records(transaction, type=GRANTED, limit=1)
            if not first:
                return []
            self._first = first[0]["position"]
        try:
            known = self._watch.since(transaction, self._first)
        except StoreError:
            raise
        except HookhostError as error:
            raise Denied(f"No grant can be checked. {error}", code="integrity_error") from None
        if not transaction.writing:
            self._read = transaction, known
        return _among(rows, known)

    def unproven(self, transaction: Transaction) -> set[str]:
        """The ids of the grants whose rows are wrongly active. Without the key, none are known."""
        rows = _grants.rows(transaction, "revocation_status = 'active'")
        with contextlib.suppress(HookhostError):
            return {row.grant_id for row in set(rows).difference(self.proven(transaction, rows))}
        return set()


def _among(rows: Sequence[_grants.Row], known: Mapping[Hashable, int]) -> list[_grants.Row]:
    return [row for row in rows if known.get(row, -1) > known.get(row.grant_id, -1)]


def is_revoked(host: Host, transaction: Transaction, grant_id: str) -> bool:
    """Whether the log has its revocation. A row that was edited to say so is not enough."""
    audit, after = host.plugins["audit"], -1
    while page := audit.records(transaction, type=REVOKED, after=after):
        for record in page:
            data = record.get("data")
            is_about_it = isinstance(data, dict) and data.get("grant_id") == grant_id
            if is_about_it and audit.signed(transaction, record["id"]) == record:
                return bool(record["type"] == REVOKED)
        after = page[-1]["position"]
    return False
