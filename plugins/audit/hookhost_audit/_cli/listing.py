"""`hookhost log`: the calls as a table or as JSON."""

import asyncio
import functools
import json
import textwrap
from collections.abc import AsyncIterator

from hookhost import HookhostError, Host, StoreError, Transaction
from hookhost.cli import echo, echo_json, terminal_width

from .. import _read, _search
from .._filters import Filters
from .._read import Record
from .._views.sentences import sentence_for
from .._views.text import say
from .table import Row, Table

_POLL_SECONDS = 0.25
_MAX_ALIGNED = 10_000
_Entry = tuple[Record, str]
"""A record, and what its call did."""


def _as_json(record: Record) -> Record:
    return record | {"outcome": "unfinished"} if record["type"] == "intent" else record


async def print_calls(
    host: Host,
    filters: Filters,
    limit: int,
    after: int | None,
    everything: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Reads a page at a time, so a slow reader of the output holds no snapshot of the store."""

    def span(transaction: Transaction) -> tuple[int, int]:
        start = last = _read.last_position(transaction)
        if after is not None:
            return after, last
        newest = _search.matching(transaction, filters, others=everything)
        for count, (record, _) in enumerate(newest):
            if count == limit:
                say(f"these are the latest {limit}; --limit shows more.")
                break
            start = record["position"] - 1
        return start, last

    def page(seen: int, transaction: Transaction) -> tuple[list[_Entry], int]:
        if (last := _read.last_position(transaction)) < seen:
            raise HookhostError(
                f"The log has {last + 1:,} records, and none at position {seen}. It is another "
                "log, or was restored or replaced. Check it with `hookhost verify --since`."
            )
        last = last if follow else end
        found = _read.a_page(
            _search.matching(
                transaction,
                filters,
                after=seen,
                before=last + 1,
                oldest_first=True,
                others=everything,
            )
        )
        lines = (did.line() for did in _search.actions(transaction, found))
        entries = [
            (record, "" if as_json else next(lines) or sentence_for(record)) for record in found
        ]
        return entries, found[-1]["position"] if found else last

    async def records(seen: int) -> AsyncIterator[_Entry]:
        failing = False
        while True:
            try:
                found, seen = await host.store.read(functools.partial(page, seen))
            except StoreError as error:
                if not follow:
                    raise
                if not failing:
                    say(f"{error} Trying again, to go on after position {seen}.")
                found, failing = [], True
            else:
                if failing:
                    say("the store is back.")
                failing = False
            for entry in found:
                yield entry
            if not found:
                if not follow:
                    return
                await asyncio.sleep(_POLL_SECONDS)

    start, end = await host.store.read(span)
    if as_json:
        await (_json_lines if follow else _json_list)(records(start))
    elif not await _table(records(start), 0 if follow else _MAX_ALIGNED):
        echo(no_calls(filters if after is None else None))


def no_calls(filters: Filters | None) -> str:
    return "No calls are on record yet." if filters == Filters() else "No calls match."


async def _json_lines(records: AsyncIterator[_Entry]) -> None:
    async for record, _ in records:
        echo_json(_as_json(record), indent=None)


async def _json_list(records: AsyncIterator[_Entry]) -> None:
    held = ""
    async for record, _ in records:
        echo(f"{held}," if held else "[")
        held = textwrap.indent(json.dumps(_as_json(record), indent=2), "  ")
    echo(f"{held}\n]" if held else "[]")


async def _table(entries: AsyncIterator[_Entry], most_aligned: int) -> bool:
    """False if it is empty. A table too long to hold and measure gets fixed widths."""
    terminal, rows, is_whole = terminal_width(), list[Row](), False
    while len(rows) < most_aligned and not is_whole:
        if entry := await anext(entries, None):
            rows.append(Row.of(*entry, short_id=bool(terminal)))
        is_whole = entry is None
    if is_whole and not rows:
        return False
    table = Table(terminal, rows if is_whole else None)
    echo(table.header())
    for row in rows:
        echo(table.lines(row))
    async for entry in entries:
        echo(table.lines(Row.of(*entry, short_id=bool(terminal))))
    return True
