"""Sums up any number of calls in bounded memory, for the report."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime

import attrs

from hookhost import Transaction
from hookhost.cli import progress

from .. import _read, _search
from .._actions import as_text
from .._filters import Filters, outcome_of
from .._formats import Tampered
from .._log import NOT_A_CALL
from .._read import OUTCOMES, Record
from .text import cause, tool_of

OTHERS = "(others)"
ENDINGS = (*OUTCOMES, "held")
_MAX_NAMES = 2000
_MAX_BARS = 100
_SHOWN = ("id", "type", "time", "tool", "actor", "outcome", "code", "plugin", "duration_us")
_APPROVAL_COLOURS = {"approved": "ok", "vetoed": "refused", "withdrawn": "allowed"}
# Each width is a multiple of the one before, so bars merge exactly when the span outgrows them.
_STEPS = (5, 2, 3, 2, 5, 3, 2, 2, 3, 2, 2, 2, 7, 4)


def ending_of(record: Record) -> str:
    """The outcome, but `held` for a call that had to wait for a person and so was refused."""
    is_held = (record.get("code"), record.get("plugin")) == ("approval_required", "approval")
    return "held" if is_held else outcome_of(record)


class Names(defaultdict[str, Counter[str]]):
    """Outcomes by name. Callers choose the names, so only so many are told apart."""

    def __init__(self) -> None:
        super().__init__(Counter)

    def add(self, name: str, outcome: str) -> str:
        name = name[:400]
        name = name if name in self or len(self) < _MAX_NAMES else OTHERS
        self[name][outcome] += 1
        return name

    def top(self, count: int) -> list[tuple[str, Counter[str]]]:
        return sorted(self.items(), key=lambda item: (-item[1].total(), item[0]))[:count]


class Tally:
    def __init__(self) -> None:
        self.outcomes = Counter[str]()
        self.tools, self.actors, self.refusals, self.approvals = Names(), Names(), Names(), Names()
        self.latency = defaultdict[str, Counter[int]](Counter)
        """By tool, how many calls ran for so many microseconds, to two significant digits."""
        self.bars = defaultdict[int, Counter[str]](Counter)
        self.bar_seconds = 1
        self.first = self.last = 0
        self.newest: list[tuple[Record, Record]] = []
        """Each with its kept content."""
        self._steps = iter(_STEPS)

    def add(self, record: Record) -> None:
        second = int(datetime.fromisoformat(record["time"]).timestamp())
        if (outcome := ending_of(record)) not in ENDINGS or not 0 <= second < 2**37:
            raise ValueError
        self.first = min(self.first, second) if self.outcomes else second
        self.last = max(self.last, second)
        self.outcomes[outcome] += 1
        while self.last // self.bar_seconds - self.first // self.bar_seconds >= _MAX_BARS:
            self._widen(next(self._steps, 2))
        self.bars[second // self.bar_seconds][outcome] += 1
        tool = self.tools.add(tool_of(record), outcome)
        self.actors.add(str(record.get("actor")), outcome)
        if outcome in ("refused", "invalid_arguments", "unknown_tool"):
            self.refusals.add(cause(record), outcome)
        micros = record.get("duration_us")
        ran_here = record.get("ran") and record.get("scope") == "whole"
        if ran_here and type(micros) is int and 0 <= micros < 2**53:
            self.latency[tool][round(micros, 2 - len(str(micros)))] += 1

    def take_back(self, intent: Record) -> None:
        """A call that was counted as unfinished has ended."""
        bar = int(datetime.fromisoformat(intent["time"]).timestamp()) // self.bar_seconds
        tool, actor = tool_of(intent)[:400], str(intent.get("actor"))[:400]
        for outcomes in (
            self.outcomes,
            self.bars[bar],
            self.tools[tool if tool in self.tools else OTHERS],
            self.actors[actor if actor in self.actors else OTHERS],
        ):
            outcomes["unfinished"] -= 1

    def add_approvals(
        self, transaction: Transaction, filters: Filters, after: int = -1, before: int = _read.END
    ) -> None:
        for record in _approvals(transaction, filters, after, before):
            how = f" ({channel})" if (channel := _data(record).get("channel")) else ""
            what = record["type"].removeprefix("approval.")
            if what in _APPROVAL_COLOURS:
                self.approvals.add(f"{what}{how}", _APPROVAL_COLOURS[what])

    def _widen(self, factor: int) -> None:
        narrow, self.bars = self.bars, defaultdict(Counter)
        self.bar_seconds *= factor
        for bar, outcomes in narrow.items():
            self.bars[bar // factor].update(outcomes)


def percentile(counts: Counter[int], share: float) -> int | None:
    left = share * counts.total()
    for value in sorted(counts):
        if (left := left - counts[value]) <= 0:
            return value
    return None


def tally_calls(transaction: Transaction, filters: Filters, limit: int) -> Tally:
    """Damaged records are passed over: the verdict at the top of the page reports them."""
    tally, newest = Tally(), list[Record]()
    last = _read.last_position(transaction)
    with progress("Counting calls") as show:
        for record, _ in _search.matching(transaction, filters, skip_damaged=True):
            show(last - record["position"], last)
            try:
                tally.add(record)
            except (ValueError, OverflowError):
                continue
            if len(newest) < limit:
                shown = {name: record[name] for name in _SHOWN if name in record}
                newest.append({k: v[:400] if isinstance(v, str) else v for k, v in shown.items()})
    for record in newest:
        try:
            content = _read.content_of(transaction, record["id"])
        except Tampered:
            content = {}
        shown = {n: as_text(content[n])[:400] for n in ("arguments", "reason") if n in content}
        tally.newest.append((record, shown))
    tally.add_approvals(transaction, filters)
    return tally


def _approvals(
    transaction: Transaction, filters: Filters, after: int, before: int
) -> Iterator[Record]:
    """The approval plugin's records: of the chosen time, and about the chosen calls."""
    where, params = Filters(since=filters.since, until=filters.until).where()
    about = attrs.evolve(filters, since=None, until=None)
    while rows := transaction.query(
        f"SELECT position, {_read.SHORT_RECORD} FROM audit_log "
        f"WHERE type LIKE 'approval.%' AND {NOT_A_CALL} "
        f"AND position > ? AND position < ?{where} ORDER BY position LIMIT {_read.PAGE}",
        (after, before, *params),
    ):
        after = rows[-1][0]
        for position, short in rows:
            try:
                record = _read.parse(position, _read.whole(transaction, "record", position, short))
                if about == Filters() or any(
                    _search.chosen(transaction, about, call)
                    for call in _call_of(transaction, record)
                ):
                    yield record
            except Tampered:
                continue


def _data(record: Record) -> Record:
    return record["data"] if isinstance(record.get("data"), dict) else {}


def _call_of(transaction: Transaction, record: Record) -> list[Record]:
    """A request for approval has the id of the call that made it."""
    return _read.records(transaction, id=str(_data(record).get("request")))[-1:]
