"""`hookhost log sessions`: when calls were made, by whom and where, in bounded memory."""

import contextlib
import os
from collections import Counter
from collections.abc import Generator
from datetime import date
from itertools import islice
from typing import Any

import attrs

from hookhost import Transaction
from hookhost.cli import echo_table, progress, terminal_width

from .. import _read, _search
from .._actions import Actions
from .._filters import Filters, outcome_of
from .._ids import short
from .._read import Record
from .text import cut, local_time, say

_MOST_FOR_SESSIONS = 100_000
_LONG_LOG = 5000
MAX_TEXT = 400
_MAX_PROJECTS = 20
_CALLS_FOR_A_PROJECT = 50


def newest_first(transaction: Transaction, filters: Filters) -> Generator[Record, None, None]:
    records = (record for record, _ in _search.matching(transaction, filters))
    if (last := _read.last_position(transaction)) < _LONG_LOG:
        yield from records
        return
    with progress("Reading the log") as show:
        for record in records:
            show(last - record["position"], last)
            yield record


@attrs.define
class Span:
    """When some calls were made, by whom, and how they ended. They are added newest first."""

    first: str = ""
    last: str = ""
    actor: str = ""
    client: str = ""
    outcomes: Counter[str] = attrs.Factory(Counter)
    projects: list[str] = attrs.Factory(list)

    def add_project(self, did: Actions) -> None:
        project = did.project()[:MAX_TEXT]
        if project and project not in self.projects and len(self.projects) < _MAX_PROJECTS:
            self.projects.append(project)

    def add(self, record: Record) -> None:
        self.first, self.last = record["time"], self.last or record["time"]
        actor = str(record.get("actor"))[:MAX_TEXT]
        self.actor = actor if self.actor in ("", actor) else "(several)"
        self.client = str(record.get("client"))[:MAX_TEXT]
        self.outcomes[outcome_of(record)[:MAX_TEXT]] += 1

    def to_json(self) -> dict[str, Any]:
        return {"calls": self.outcomes.total(), **attrs.asdict(self, recurse=False)}


def latest_sessions(transaction: Transaction, filters: Filters, limit: int) -> dict[str, Span]:
    """The sessions with the latest calls, oldest first."""
    found, more = dict[str, Span](), False
    most, count = _MOST_FOR_SESSIONS if filters.since is None else None, 0
    with contextlib.closing(newest_first(transaction, filters)) as records:
        for record in islice(records, most):
            count += 1
            if (name := str(record.get("session"))) not in found and len(found) < limit:
                found[name] = Span()
            if name in found:
                (span := found[name]).add(record)
                is_sought = not span.projects and span.outcomes.total() <= _CALLS_FOR_A_PROJECT
                if is_sought and "effects_digest" in record:
                    span.add_project(*_search.actions(transaction, [record]))
            more |= name not in found
    if count == most:
        say(f"these are the sums of the latest {count:,} calls; --since goes further back.")
    if more:
        say(f"these are the latest {limit} sessions; --limit shows more.")
    return dict(reversed(found.items()))


def _times(span: Span) -> tuple[str, str]:
    """To fit a terminal's 80 columns, the present year and a repeated day are left out."""
    first, last = (local_time(time)[:16] for time in (span.first, span.last))
    if not terminal_width():
        return first, last
    year = f"{date.today().year}-"
    return first.removeprefix(year), last.removeprefix(first[:11]).removeprefix(year)


def print_sessions(found: dict[str, Span]) -> None:
    rows = [
        (
            cut(short(name), 64),
            *_times(span),
            span.outcomes.total(),
            span.outcomes["refused"],
            cut(span.actor, 64),
            cut(span.client, 64),
            cut("".join(map(os.path.basename, span.projects)), 64),
        )
        for name, span in found.items()
    ]
    headers = ("SESSION", "FIRST", "LAST", "CALLS", "REFUSED", "ACTOR", "CLIENT", "PROJECT")
    echo_table(headers, rows)
