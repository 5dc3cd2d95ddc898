"""The sums behind the charts. They are kept between requests, each of which counts more."""

import asyncio
import contextlib
import time
from typing import Any

from hookhost import Transaction

from .. import _read
from .._filters import Filters
from .._formats import Tampered
from .._read import Record
from .._views.charts import charts
from .._views.summary import Summary
from .._views.tally import Tally
from .pacing import PacedReader
from .search import Search

_MAX_UNFINISHED = 10_000
_MAX_SUMMED_UP = 1000
_AT_ONCE = 50


class Sums:
    def __init__(self, filters: Filters, last: int) -> None:
        self.made_at, self.last = time.monotonic(), last
        self._filters, self._tally = filters, Tally()
        self._older, self._newer = Search(filters, -1, last + 1), Search(filters, last, last + 1)
        self._turn = asyncio.Lock()
        self._unfinished: dict[str, Record] = {}
        self._positions: dict[str, int] = {}
        """The position of each of the newest calls by its id, for a summary."""
        self._summary: dict[str, Any] | None = None

    async def advance(
        self, reader: PacedReader, last: int, most: int, seconds: float
    ) -> dict[str, Any]:
        """Count the records up to `last`, then older ones until there are `most` calls."""
        async with self._turn:
            deadline = time.monotonic() + seconds
            if self._newer.is_done and last > self.last:
                self._newer, self.last = Search(self._filters, self.last, last + 1), last
            while self._has_work(most) and time.monotonic() < deadline:
                await reader.step(self._step)
            return await reader.step(lambda transaction: self._so_far(transaction, most))

    def _has_work(self, most: int) -> bool:
        wants_older = not self._older.is_done and self._tally.outcomes.total() < most
        return wants_older or not self._newer.is_done

    def _step(self, transaction: Transaction) -> None:
        search = self._older if self._newer.is_done else self._newer
        before = search.before
        for record in search.step(transaction):
            with contextlib.suppress(ValueError, OverflowError):
                self._add(record, search is self._newer)
        self._tally.add_approvals(transaction, self._filters, search.before - 1, before)

    def _add(self, record: Record, is_new: bool) -> None:
        if earlier := self._unfinished.pop(record["id"], None):
            self._tally.take_back(earlier)
        self._tally.add(record)
        if record["type"] == "intent":
            self._unfinished[record["id"]] = {
                name: record.get(name) for name in ("type", "time", "tool", "actor")
            }
            if len(self._unfinished) > _MAX_UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
        if is_new or len(self._positions) < _MAX_SUMMED_UP:
            self._positions[record["id"]], self._summary = record["position"], None
            if len(self._positions) > 2 * _MAX_SUMMED_UP:
                self._positions = dict(self._newest())

    def _newest(self) -> list[tuple[str, int]]:
        return sorted(self._positions.items(), key=lambda pair: -pair[1])[:_MAX_SUMMED_UP]

    def _so_far(self, transaction: Transaction, most: int) -> dict[str, Any]:
        return {
            "calls": self._tally.outcomes.total(),
            "counting": self._has_work(most),
            "reached": self._older.reached(transaction),
            "charts": charts(self._tally),
        }

    async def summary(self, reader: PacedReader) -> dict[str, Any]:
        """What the newest of the counted calls did, as `log summary` tells it."""
        async with self._turn:
            if self._summary is None:
                summary, newest = Summary(None, self._filters), self._newest()

                def take(transaction: Transaction) -> None:
                    page: list[Record] = []
                    for audit_id, _ in newest[:_AT_ONCE]:
                        with contextlib.suppress(Tampered):
                            page += _read.records(transaction, id=audit_id)[-1:]
                    del newest[:_AT_ONCE]
                    summary.add(transaction, page)

                while newest:
                    await reader.step(take)
                summary.finish()
                self._summary = summary.outline()
            return self._summary
