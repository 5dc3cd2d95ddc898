"""`hookhost log` and `log show`: the log as text for a terminal."""

import asyncio
import functools
import json
import sys
from datetime import datetime
from itertools import islice
from typing import Any

from hookhost import Host, Transaction, printable
from hookhost.cli import echo, echo_json, echo_table

from . import _read
from ._read import Filters, Record, outcome_of

_HEADERS = ("TIME", "TOOL", "ACTOR", "OUTCOME", "TOOK", "ID", "CAUSE")
_FOLLOW_WIDTHS = (19, 24, 12, 10, 8, 36, 0)
_POLL_SECONDS = 0.25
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


async def listing(
    host: Host, filters: Filters, limit: int, everything: bool, follow: bool, as_json: bool
) -> None:
    def read(after: int, most: int, transaction: Transaction) -> tuple[list[Record], int]:
        records = _read.newest_first(transaction, filters, after=after, others=everything)
        found = list(islice(records, most))
        last = transaction.query("SELECT max(position) FROM audit_log")[0][0]
        return found[::-1], -1 if last is None else last

    found, seen = await host.store.read(functools.partial(read, -1, limit + 1))
    if len(found) > limit:
        print(f"hookhost: these are the latest {limit}; --limit shows more.", file=sys.stderr)
        del found[0]
    if not follow:
        if as_json:
            return echo_json([*map(_as_json, found)])
        if found:
            return echo_table(_HEADERS, map(_row, found))
        return echo("No calls are on record yet." if filters == Filters() else "No calls match.")
    if not as_json:
        echo("  ".join(map(str.ljust, _HEADERS, _FOLLOW_WIDTHS)))
    while True:
        for record in found:
            if as_json:
                echo_json(_as_json(record), indent=None)
            else:
                echo("  ".join(map(str.ljust, _row(record), _FOLLOW_WIDTHS)).rstrip())
        await asyncio.sleep(_POLL_SECONDS)
        found, seen = await host.store.read(functools.partial(read, seen, _read.END))


async def one(host: Host, audit_id: str, as_json: bool) -> bool:
    """Print all that there is about one id. False if there is nothing."""

    def read(transaction: Transaction) -> dict[str, Any] | None:
        if not (records := _read.records(transaction, id=audit_id)):
            return None
        _, content = _read.details(transaction, [_read.bare(audit_id)])[_read.bare(audit_id)]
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
    lines = [*fields.items(), *content.items()]
    if not content and any("content_digest" in record for record in records):
        lines.append(("content", "no longer kept"))
    for other in found["linked"]:
        lines.append((other["type"], {name: other.get(name) for name in ("id", "actor", "data")}))
    for name, value in lines:
        if value not in (None, [], ""):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            echo(printable(f"{name:<17} {text}"))
    return True
