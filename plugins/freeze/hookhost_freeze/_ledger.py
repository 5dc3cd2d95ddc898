"""Which freezes are in force. A row or a record is enough to freeze; only a signed record lifts.

So freezing needs no key, and deleting or editing a row lifts nothing that is on record.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs

from hookhost import HookhostError, Transaction

from ._value import Freeze, from_data, to_data

if TYPE_CHECKING:
    from hookhost_audit import Audit

SCHEMA = "CREATE TABLE freezes (id TEXT PRIMARY KEY, body TEXT NOT NULL)"
SET, LIFTED = "freeze.set", "freeze.lifted"
_ROWS = "SELECT id, body FROM freezes"


@attrs.frozen
class State:
    in_force: tuple[Freeze, ...] = ()
    unrecorded: tuple[Freeze, ...] = ()
    """Those that have only a row."""
    altered: tuple[Freeze, ...] = ()
    """Those whose row is missing, or differs from their record."""
    recorded: frozenset[str] = frozenset()
    """The ids of all that the log has, lifted or not."""


class Ledger:
    def __init__(self, audit: "Audit | None") -> None:
        self._audit, self._sql = audit, _ROWS
        if audit:
            for kind in (SET, LIFTED):
                self._sql += f" UNION ALL SELECT NULL, CAST({audit.newest_sql(kind)} AS TEXT)"
        self._last: tuple[object, State] = None, State()

    def read(self, transaction: Transaction) -> State:
        """One statement, unless a row or the newest records have changed since last time."""
        rows, (known, state) = transaction.query(self._sql), self._last
        if rows != known:
            stored = rows[:-2] if self._audit else rows
            state, is_proven = self._work_out(transaction, [from_data(*row) for row in stored])
            self._last = rows if is_proven else None, state
        return state

    def _work_out(self, transaction: Transaction, rows: list[Freeze]) -> tuple[State, bool]:
        if not (audit := self._audit):
            return State(tuple(sorted(rows, key=_order))), True
        is_proven = True

        def signed(record: dict[str, Any]) -> bool:
            nonlocal is_proven
            try:
                if audit.signed(transaction, record["id"]) == record:
                    return True
                is_proven = False  # So that a store which is put right is read anew.
                return False
            except HookhostError:  # No key. Such a process can list freezes, but runs no call.
                is_proven = False
                return True

        lifted = {_freeze_id(each) for each in _all(audit, transaction, LIFTED) if signed(each)}
        recorded = {}
        made = list(_all(audit, transaction, SET))
        uses = Counter(map(_freeze_id, made))
        for record in made:
            # A lifted freeze needs no proof, unless two records name it: one may have been edited.
            if (name := _freeze_id(record)) in lifted and uses[name] == 1:
                recorded[name] = Freeze(id=name)
            elif not signed(record):
                recorded[record["id"]] = from_data(record["id"], None)
            else:
                recorded[name] = from_data(name, record.get("data"))
        on_record = [freeze for name, freeze in recorded.items() if name not in lifted]
        unrecorded = [row for row in rows if row.id not in recorded and row.id not in lifted]
        return State(
            tuple(sorted(on_record + unrecorded, key=_order)),
            tuple(unrecorded),
            tuple(freeze for freeze in on_record if freeze not in rows),
            frozenset(recorded) | lifted,
        ), is_proven


def _order(freeze: Freeze) -> tuple[str, str]:
    return freeze.at, freeze.id


def _freeze_id(record: dict[str, Any]) -> str:
    return str(data.get("id") if isinstance(data := record.get("data"), dict) else None)


def _all(audit: "Audit", transaction: Transaction, kind: str) -> Iterator[dict[str, Any]]:
    after = -1
    while page := audit.records(transaction, type=kind, after=after):
        yield from (record for record in page if record["type"] == kind)
        after = page[-1]["position"]


def add(transaction: Transaction, freeze: Freeze) -> None:
    body = json.dumps(to_data(freeze))
    transaction.execute("INSERT INTO freezes VALUES (?, ?)", (freeze.id, body))
    transaction.durable()


def remove(transaction: Transaction, freeze: Freeze) -> None:
    transaction.execute("DELETE FROM freezes WHERE id = ?", (freeze.id,))
    transaction.durable()
