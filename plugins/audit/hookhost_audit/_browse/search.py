"""Searches the log in short steps. No index covers the filters, as it would slow each call."""

import contextlib
import re
import time
from collections.abc import Mapping
from typing import Any

import attrs
import click

from hookhost import HookhostError, Transaction

from .. import _read, _search
from .._actions import Actions
from .._filters import LIKE, Filters, moment_ago, outcome_of
from .._formats import Tampered
from .._ids import short
from .._read import OUTCOMES, Record
from .._views.sentences import sentence_for
from .._views.text import cause, cut, took, tool_of

_MAX_FILTER = 400
_STEP_SECONDS = 0.02
_NARROWEST, _WIDEST = 256, 2**15
_MOST_IN_A_STEP = 128


@attrs.frozen(kw_only=True)
class _ShortSession(Filters):
    """Matches every session with this short id, since resolving it would read the whole log."""

    part: str

    def where(self) -> tuple[str, list[Any]]:
        sql, params = super().where()
        return f"{sql} AND record {LIKE}", [*params, f"%{self.part}%"]

    def admit(self, record: Mapping[str, Any]) -> bool:
        name = str(record.get("session"))
        return super().admit(record) and self.part in (name, short(name))


def filters_of(given: Mapping[str, str]) -> Filters:
    chosen: dict[str, Any] = {}
    for name, text in given.items():
        if name not in (names := attrs.fields_dict(Filters)):
            raise HookhostError(f"There is no filter {name[:40]!r}. Use {', '.join(names)}.")
        if len(text) > _MAX_FILTER or not text.isprintable():
            raise HookhostError(f"{name} takes up to {_MAX_FILTER} printable characters.")
        if name == "outcome" and text not in OUTCOMES:
            raise HookhostError(f"outcome is one of {', '.join(OUTCOMES)}.")
        try:
            chosen[name] = moment_ago(text) if name in ("since", "until") else text
        except click.BadParameter as error:
            raise HookhostError(f"{name}: {error.message}") from None
    if "would_refuse" in chosen:
        chosen["would_refuse"] = True
    if re.fullmatch(r"[0-9a-f]{8}", given.get("session", "")):
        return _ShortSession(part=chosen.pop("session"), **chosen)
    return Filters(**chosen)


@attrs.define
class Search:
    """Goes from the newest to the oldest of the records between `after` and `before`."""

    filters: Filters
    after: int
    before: int
    others: bool = False
    _width: int = 4 * _NARROWEST

    @property
    def is_done(self) -> bool:
        return self.before <= self.after + 1

    def step(self, transaction: Transaction, most: int = _MOST_IN_A_STEP) -> list[Record]:
        """The matches in the next range. Damaged records are skipped; the verdict reports them."""
        started, floor = time.monotonic(), max(self.after, self.before - self._width - 1)
        rows = _search.candidates(
            transaction, self.filters, floor, self.before, _MOST_IN_A_STEP, others=self.others
        )
        if (taken := time.monotonic() - started) > _STEP_SECONDS:
            self._width = max(self._width // 2, _NARROWEST)
        elif taken < _STEP_SECONDS / 2 and len(rows) < _MOST_IN_A_STEP:
            self._width = min(self._width * 2, _WIDEST)
        found = []
        for position, text in rows:
            self.before = position
            with contextlib.suppress(Tampered):
                record = _read.parse(position, _read.whole(transaction, "record", position, text))
                if _search.chosen(transaction, self.filters, record):
                    found.append(record)
            # A long record may be a megabyte, so it ends the step.
            if len(found) == most or text == "":
                return found
        if len(rows) < _MOST_IN_A_STEP:
            self.before = floor + 1
        return found

    def reached(self, transaction: Transaction) -> str | None:
        """The time of the oldest record that was searched, if older ones are left."""
        sql = "SELECT time FROM audit_log WHERE position = ?"
        rows = [] if self.is_done else transaction.query(sql, (self.before,))
        return str(rows[0][0]) if rows else None


def row_of(record: Record, did: Actions) -> dict[str, Any]:
    outcome = outcome_of(record)
    what = did.line() if outcome else sentence_for(record) or Actions(record.get("data")).line()
    return {
        "id": record["id"],
        "position": record["position"],
        "time": record["time"],
        "tool": cut(tool_of(record) if outcome else record["type"], 128),
        "actor": str(record.get("actor", "")),
        "session": str(record.get("session", "")),
        "outcome": outcome,
        "took": took(record.get("duration_us")),
        "cause": cut(cause(record), 128),
        "what": cut(what, 200),
    }
