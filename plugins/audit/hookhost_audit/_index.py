"""Finds every record of a type, in a way that shows that none is hidden.

The store's index by type is not signed, so only hashing every record proves that a search is
complete. A process that has hashed a stretch of the log appends `log.indexed`, with a digest of
each type's records in it. Later searches use the index, and check what they find by that digest.
"""

import contextlib
import threading
from collections.abc import Collection, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from hookhost import HookhostError, Transaction

from . import _proven, _read
from ._formats import Tampered
from ._log import NOT_A_CALL, VERSION, Log

INDEXED = "log.indexed"
STEP = 8192
"""Records from one `log.indexed` to the next."""
_CANDIDATES = 32
_CALLS = tuple(f',"type":"{kind}","version":{VERSION}}}' for kind in ("intent", "outcome"))
"""How a call's records end, since keys are sorted. It saves parsing nearly all of the log."""


class Stretch(NamedTuple):
    start: int
    end: int
    digests: dict[str, str]
    """For each type other than calls, the `_chain` of its records in this stretch."""


def _rank(stretch: Stretch) -> tuple[int, int]:
    return -stretch.end, stretch.start


def _chain(digest: str, text: str) -> str:
    return sha256((digest + text).encode(errors="replace")).hexdigest()


def _is_no_call(text: str) -> bool:
    return not text.endswith(_CALLS)


class Index:
    def __init__(self, log: Log) -> None:
        self._log, self._hashing = log, threading.Lock()
        self._latest: Stretch | None = None
        self._unsaved: Stretch | None = None

    @property
    def has_unsaved(self) -> bool:
        return self._unsaved is not None

    def take_unsaved(self) -> dict[str, Any] | None:
        """The data of a `log.indexed` record, if a read has hashed more than is recorded."""
        stretch, self._unsaved = self._unsaved, None
        return {"version": 1, **stretch._asdict()} if stretch else None

    def find(
        self, transaction: Transaction, types: Collection[str], start: int
    ) -> tuple[list[_read.Record], int]:
        """Every record of these types from `start` on, and the log's size. Raises `Tampered`."""
        head, found = _proven.head_of(transaction, self._log), []
        if head.size - start > STEP:
            # Damage in a stretch must not stop a search that can do without it.
            with contextlib.suppress(Tampered):
                while not transaction.writing and self.extend(transaction, start):
                    pass
            with contextlib.suppress(Tampered):
                stretch = self._covering(transaction, start, head.size)
                found, start = self._look_up(transaction, stretch, types, start), stretch.end
        for position, text in _proven.select(transaction, head, start, head.size, _is_no_call):
            if (record := _read.parse(position, text))["type"] in types:
                found.append(record)
        return found, head.size

    def extend(self, transaction: Transaction, position: int) -> bool:
        """In a read, add a step to the stretch that has this position. False at the log's end."""
        with self._hashing:  # So that many callers share one long search.
            head = _proven.head_of(transaction, self._log)
            start, reached, digests = self._covering(transaction, position, head.size)
            if (end := (reached // STEP + 1) * STEP) > head.size:
                return False
            digests = dict(digests)
            for place, text in _proven.select(transaction, head, reached, end, _is_no_call):
                kind = _read.parse(place, text)["type"]
                digests[kind] = _chain(digests.get(kind, ""), text)
            self._latest = self._unsaved = Stretch(start, end, digests)
            return True

    def _covering(self, transaction: Transaction, position: int, size: int) -> Stretch:
        """Of the stretches that have this position, the one that goes furthest."""
        best, latest = Stretch(position, position, {}), self._latest
        if latest and latest.start <= position <= latest.end <= size:
            best = latest
        for stretch, record in self._on_record(transaction, size):
            is_better = stretch.start <= position and _rank(stretch) < _rank(best)
            if is_better and self._is_signed(transaction, record):
                return stretch
        return best

    def _is_signed(self, transaction: Transaction, record: _read.Record) -> bool:
        return _proven.signed(transaction, self._log, record["id"]) == record

    def _on_record(
        self, transaction: Transaction, before: int
    ) -> list[tuple[Stretch, _read.Record]]:
        """The latest stretches, longest first and unchecked. Hiding one only slows a search."""
        found = []
        for row in transaction.query(
            f"SELECT position, record FROM audit_log WHERE type = '{INDEXED}' AND {NOT_A_CALL} "
            f"AND position < ? ORDER BY position DESC LIMIT {_CANDIDATES}",
            (before,),
        ):
            with contextlib.suppress(HookhostError, LookupError, TypeError):
                record = _read.parse(*row)
                data = record["data"]
                stretch = Stretch(*(data[name] for name in Stretch._fields))
                is_ours = record["type"] == INDEXED and data["version"] == 1
                if is_ours and type(stretch.start) is type(stretch.end) is int:
                    found.append((stretch, record))
        return sorted(found, key=lambda each: _rank(each[0]))

    def _look_up(
        self, transaction: Transaction, stretch: Stretch, types: Collection[str], start: int
    ) -> list[_read.Record]:
        # The digests are chains, so they can be checked from any earlier state of the stretch.
        earlier = next(
            (
                each
                for each, record in self._on_record(transaction, start)
                if each.start == stretch.start and self._is_signed(transaction, record)
            ),
            Stretch(stretch.start, stretch.start, {}),
        )
        found = []
        for kind in types:
            digest = earlier.digests.get(kind, "")
            for position, text in _listed(transaction, kind, earlier.end, stretch.end):
                digest = _chain(digest, text)
                # Parsing checks the position, which the digest covers only in the text.
                if (record := _read.parse(position, text))["position"] >= start:
                    found.append(record)
            if digest != stretch.digests.get(kind, ""):
                raise Tampered(f"The audit log's {kind} records were changed.")
        return found


def _listed(transaction: Transaction, kind: str, start: int, end: int) -> Iterator[tuple[int, str]]:
    sql = (
        f"SELECT position, record FROM audit_log WHERE type = ? AND {NOT_A_CALL} "
        f"AND position >= ? AND position < ? ORDER BY position LIMIT {_read.PAGE}"
    )
    while start < end and (rows := transaction.query(sql, (kind, start, end))):
        yield from ((position, str(text)) for position, text in rows)
        start = rows[-1][0] + 1
