"""`hookhost log` and `log show`: the log as text for a terminal."""

import asyncio
import functools
import json
import sys
import textwrap
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from hookhost import HookhostError, Host, StoreError, Transaction, printable
from hookhost.cli import echo, echo_json, echo_table

from . import _read
from ._read import Filters, Record, outcome_of

_HEADERS = ("TIME", "TOOL", "ACTOR", "OUTCOME", "TOOK", "ID", "CAUSE")
_FIXED_WIDTHS = (19, 24, 12, 10, 8, 36, 0)
_POLL_SECONDS = 0.25
_MAX_ALIGNED = 10_000
_FIRST = ("id", "type", "time", "tool", "outcome", "code", "plugin", "actor", "session")


def took(micros: object) -> str:
    if type(micros) is not int or not 0 <= micros < 2**53:
        return ""
    if micros < 10**6:
        return f"{micros / 1e3:.{int(micros < 10**4)}f} ms"
    return f"{micros / 1e6:,.{int(micros < 10**7)}f} s"


def cause(record: Record) -> str:
    plugin = f" ({record['plugin']})" if record.get("plugin") else ""
    return f"{record['code']}{plugin}" if record.get("code") else ""


def tool_of(record: Record) -> str:
    return "(a result)" if record.get("tool") is None else str(record["tool"])


def cut(text: object, width: int) -> str:
    shown = printable(str(text)[: width + 1])
    return shown if len(shown) <= width else f"{shown[: width - 1]}…"


def _row(record: Record) -> list[str]:
    try:
        time = datetime.fromisoformat(record["time"]).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError):
        time = record["time"]
    outcome = outcome_of(record)
    cells = (
        time,
        tool_of(record) if outcome else f"({record['type']})",
        record.get("actor", ""),
        outcome,
        took(record.get("duration_us")),
        record["id"],
        cause(record),
    )
    return [cut(cell, 64) for cell in cells]


def _as_json(record: Record) -> Record:
    return record | {"outcome": "unfinished"} if record["type"] == "intent" else record


def _last_position(transaction: Transaction) -> int:
    ((last,),) = transaction.query("SELECT max(position) FROM audit_log")
    return -1 if last is None else int(last)


def _say(text: str) -> None:
    print(f"hookhost: {printable(text)}", file=sys.stderr, flush=True)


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
        start = last = _last_position(transaction)
        if after is not None:
            return after, last
        newest = _read.matching(transaction, filters, others=everything)
        for count, (record, _) in enumerate(newest):
            if count == limit:
                _say(f"these are the latest {limit}; --limit shows more.")
                break
            start = record["position"] - 1
        return start, last

    def page(seen: int, transaction: Transaction) -> tuple[list[Record], int]:
        if (last := _last_position(transaction)) < seen:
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
        return found, found[-1]["position"] if found else last

    async def records(seen: int) -> AsyncIterator[Record]:
        failing = False
        while True:
            try:
                found, seen = await host.store.read(functools.partial(page, seen))
            except StoreError as error:
                if not follow:
                    raise
                if not failing:
                    _say(f"{error} Trying again, to go on after position {seen}.")
                found, failing = [], True
            else:
                if failing:
                    _say("the store is back.")
                failing = False
            for record in found:
                yield record
            if not found:
                if not follow:
                    return
                await asyncio.sleep(_POLL_SECONDS)

    start, end = await host.store.read(span)
    if as_json:
        await (_json_lines if follow else _json_list)(records(start))
    elif not await _table(records(start), 0 if follow else _MAX_ALIGNED):
        everything_asked = filters == Filters() and after is None
        echo("No calls are on record yet." if everything_asked else "No calls match.")


async def _json_lines(records: AsyncIterator[Record]) -> None:
    async for record in records:
        echo_json(_as_json(record), indent=None)


async def _json_list(records: AsyncIterator[Record]) -> None:
    held = ""
    async for record in records:
        echo(f"{held}," if held else "[")
        held = textwrap.indent(json.dumps(_as_json(record), indent=2), "  ")
    echo(f"{held}\n]" if held else "[]")


async def _table(records: AsyncIterator[Record], most_aligned: int) -> bool:
    """False if it is empty. A table too long to hold and measure gets fixed widths."""
    rows: list[list[str]] = []
    while len(rows) < most_aligned:
        if (record := await anext(records, None)) is None:
            if rows:
                echo_table(_HEADERS, rows)
            return bool(rows)
        rows.append(_row(record))
    for row in (_HEADERS, *rows):
        echo("  ".join(map(str.ljust, row, _FIXED_WIDTHS)).rstrip())
    async for record in records:
        echo("  ".join(map(str.ljust, _row(record), _FIXED_WIDTHS)).rstrip())
    return True


def _effect_lines(effects: Any) -> list[tuple[str, Any]]:
    try:
        return [("effects", f"{effect['kind']} {effect['target']}") for effect in effects]
    except (KeyError, TypeError):  # They were cut, and are text.
        return [("effects", effects)]


async def one(host: Host, audit_id: str, as_json: bool) -> bool:
    """Print all that there is about one id. False if there is nothing."""

    def read(transaction: Transaction) -> dict[str, Any] | None:
        if not (records := _read.records(transaction, id=audit_id)):
            return None
        content = _read.content_of(transaction, _read.bare(audit_id))
        linked = _read.records(transaction, call=audit_id)
        return {"records": records, "content": content, "linked": linked}

    if (found := await host.store.read(read)) is None:
        return False
    if as_json:
        echo_json(found)
        return True
    records, content = found["records"], found["content"]
    last = _as_json(records[-1])
    fields = {name: last[name] for name in _FIRST if name in last} | last
    fields["position"] = ", ".join(f"{each['position']} ({each['type']})" for each in records)
    lines = [*fields.items()]
    for name, value in content.items():
        lines += _effect_lines(value) if name == "effects" else [(name, value)]
    if not content and any("content_digest" in record for record in records):
        lines.append(("content", "no longer kept"))
    for other in found["linked"]:
        lines.append((other["type"], {name: other.get(name) for name in ("id", "actor", "data")}))
    for name, value in lines:
        if value not in (None, [], ""):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            echo(printable(f"{name:<17} {text}"))
    return True
