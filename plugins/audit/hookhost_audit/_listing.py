"""`hookhost log`: the calls as a table or as JSON."""

import asyncio
import functools
import json
import textwrap
from collections.abc import AsyncIterator, Sequence

from hookhost import HookhostError, Host, StoreError, Transaction
from hookhost.cli import echo, echo_json, terminal_width

from . import _read
from ._acts import act
from ._filters import Filters, outcome_of
from ._ids import short
from ._read import Record
from ._words import cause, columns_of, cut, local_time, say, took, tool_of

_HEADERS = ("TIME", "TOOL", "ACTOR", "OUTCOME", "TOOK", "ID", "CAUSE", "WHAT")
_FIXED_WIDTHS = (19, 24, 12, 10, 8, 36, 5)
_FIXED_WIDTHS_ON_A_TERMINAL = (19, 10, 8, 10, 6, 8, 5)
_POLL_SECONDS = 0.25
_MAX_ALIGNED = 10_000
_LONGEST_WHAT = 200
_LEAST_ROOM = 32
_Entry = tuple[Record, str]
"""A record, and what its call did."""


def _as_json(record: Record) -> Record:
    return record | {"outcome": "unfinished"} if record["type"] == "intent" else record


async def listing(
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
        newest = _read.matching(transaction, filters, others=everything)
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
            _read.matching(
                transaction,
                filters,
                after=seen,
                before=last + 1,
                oldest_first=True,
                others=everything,
            )
        )
        lines = (did.line() for did in _read.actions(transaction, found))
        entries = [(record, "" if as_json else next(lines) or act(record)) for record in found]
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
        echo(nothing(filters if after is None else None))


def nothing(filters: Filters | None) -> str:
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
    terminal, rows = terminal_width(), list[Sequence[str]]()
    widths = list(_FIXED_WIDTHS_ON_A_TERMINAL if terminal else _FIXED_WIDTHS)
    while len(rows) < most_aligned:
        if (entry := await anext(entries, None)) is None:
            if not rows:
                return False
            widths = [max(map(len, column)) for column in zip(_HEADERS, *rows, strict=True)][:-1]
            break
        rows.append(_row(*entry, on_a_terminal=bool(terminal)))
    if terminal:  # Few rows have a cause, and the others need the room.
        widths[-1] = len("CAUSE")
    for row in (_HEADERS, *rows):
        echo(_line(row, widths, terminal))
    async for entry in entries:
        echo(_line(_row(*entry, on_a_terminal=bool(terminal)), widths, terminal))
    return True


def _row(record: Record, what: str, *, on_a_terminal: bool) -> list[str]:
    outcome = outcome_of(record)
    unreported = "unreported" if outcome == "unfinished" and record.get("external") else ""
    cells = (
        local_time(record["time"]),
        tool_of(record) if outcome else f"({record['type']})",
        record.get("actor", ""),
        outcome,
        took(record.get("duration_us")),
        short(record["id"]) if on_a_terminal else record["id"],
        # Never empty before a model's text, which a script would take for the cause.
        cause(record) or unreported or (what and "-"),
    )
    return [*(cut(cell, 64) for cell in cells), what]


def _line(row: Sequence[str], widths: list[int], terminal: int | None) -> str:
    """On a narrow terminal, what does not fit goes on a second line."""
    cells, what = list(map(str.ljust, row, widths)), row[-1]
    start = "  ".join(cells)
    if not terminal:
        return f"{start}  {cut(what, _LONGEST_WHAT)}".rstrip()
    if (room := terminal - columns_of(start) - 2) >= min(_LEAST_ROOM, columns_of(what)):
        return f"{start}  {cut(what, room)}".rstrip()
    if columns_of(start.rstrip()) > terminal:
        start, what = "  ".join(cells[:-1]), f"{cells[-1].rstrip()}  {what}".removeprefix("-  ")
    return f"{start.rstrip()}\n    {cut(what, terminal - 4)}".rstrip()
