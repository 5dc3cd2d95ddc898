"""The log for a page that people keep open, such as the console."""

import functools
import time
from collections.abc import Mapping
from typing import Any

from hookhost import Host, Transaction

from . import _read, _search
from ._browse.detail import detail
from ._browse.pacing import PacedReader
from ._browse.search import Search, filters_of, row_of
from ._browse.sums import Sums
from ._browse.verifying import Verification
from ._views.charts import read_file

__all__ = ["Browser"]

_SECONDS = 0.15
_MAX_SUMS = 32
_AGES_HOLD_FOR = 600


class Browser:
    """Each method does a bounded amount of work, however long the log, and gives way to calls.

    `filters` are those of `hookhost log`, as text, and a bad one raises `HookhostError`. Answers
    are JSON for people to read: keys may be added, and wording may change. `close` it when done.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._log = host, host.plugins["audit"]._log
        self._reader, self._sums_reader = (
            PacedReader(host.store, rest=2),
            PacedReader(host.store, rest=4),
        )
        self._verification = Verification(host.store, self._log)
        self._sums: dict[object, Sums] = {}

    async def calls(
        self,
        filters: Mapping[str, str],
        *,
        after: int = -1,
        before: int | None = None,
        limit: int = 50,
        others: bool = False,
    ) -> dict[str, Any]:
        """The newest `calls` between two positions; with `others`, other records too.

        Unless `before` is None in the answer, older ones are left: the search has `reached` that
        time, and goes on from there. To follow the log, pass `last` as the next `after`.
        """
        chosen, last = filters_of(filters), await self._host.store.read(_read.last_position)
        start = last + 1 if before is None else min(before, last + 1)
        search, rows = Search(chosen, after, start, others), list[dict[str, Any]]()

        def step(transaction: Transaction) -> str | None:
            found = search.step(transaction, limit - len(rows))
            rows.extend(map(row_of, found, _search.actions(transaction, found)))
            return search.reached(transaction)

        deadline, reached = time.monotonic() + _SECONDS, None
        while not search.is_done:
            reached = await self._reader.step(step)
            if len(rows) >= limit or time.monotonic() > deadline:
                break
        rest = None if search.is_done else search.before
        return {"calls": rows, "last": last, "before": rest, "reached": reached}

    async def charts(
        self, filters: Mapping[str, str], *, most: int = 10_000, summary: bool = False
    ) -> dict[str, Any]:
        """The report's `charts` of about the newest `most` calls. Ask again while `counting`.

        A chart is `[tag, attributes, children]`, and a child that is a string is text. With
        `summary`, the answer also has what `hookhost log summary` says of the newest 1,000.
        """
        chosen, last = filters_of(filters), await self._host.store.read(_read.last_position)
        sums = self._sums.pop(key := frozenset(filters.items()), None)
        has_age = chosen.since is not None or chosen.until is not None
        if (
            sums is None
            or (has_age and time.monotonic() > sums.made_at + _AGES_HOLD_FOR)
            or abs(last - sums.last) > 2 * most  # Starting anew is quicker than catching up.
        ):
            sums = Sums(chosen, last)
        self._sums[key] = sums
        if len(self._sums) > _MAX_SUMS:
            del self._sums[next(iter(self._sums))]
        found = await sums.advance(self._sums_reader, last, most, _SECONDS)
        return found | {"summary": await sums.summary(self._sums_reader)} if summary else found

    async def call(self, id: str, *, actor: str | None = None) -> dict[str, Any] | None:
        """All about a call or record, checked against the signed head.

        None if there is none, or if `actor` is given and it is somebody else's.
        """
        read = functools.partial(detail, host=self._host, log=self._log, audit_id=id, actor=actor)
        return await self._reader.step(read)

    def verdict(self, *, again: bool = False) -> dict[str, Any]:
        """What is known of the whole log just now. Asking keeps the check going in the background.

        Its `state` is `checking`, `empty`, `verified`, `tampered` or `unchecked`.
        """
        return self._verification.verdict(again)

    @staticmethod
    def stylesheet() -> str:
        """The CSS for the charts."""
        return read_file("charts.css")

    async def close(self) -> None:
        await self._verification.stop()
