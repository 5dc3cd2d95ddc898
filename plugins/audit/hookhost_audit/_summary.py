"""`hookhost log sessions` and `log summary`: sums of any number of calls, in bounded memory."""

import contextlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any

import attrs

from hookhost import Transaction
from hookhost.cli import echo, echo_table, progress, terminal_width

from . import _advice, _read
from ._actions import Actions, one_line
from ._filters import Filters, note_of, outcome_of, would_be_refused
from ._ids import short
from ._read import OUTCOMES, Record
from ._words import cause, cut, local_time, say, tool_of

_MOST_FOR_SESSIONS = 100_000
_LONG_LOG = 5000
_MAX_ITEMS = 2000
_MAX_TEXT = 400
_TITLES = {
    "files": "Files changed",
    "commands": "Commands run",
    "destinations": "Hosts and addresses reached",
    "refusals": "Refused",
    "would_refuse": "Shadow mode would have refused",
    "approvals": "Approvals",
}
_APPROVALS = {
    "asked": "asked in the client",
    "pending": "undecided at the time",
}


def _newest_first(transaction: Transaction, filters: Filters) -> Generator[Record, None, None]:
    records = (record for record, _ in _read.matching(transaction, filters))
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

    def add(self, record: Record) -> None:
        self.first, self.last = record["time"], self.last or record["time"]
        actor = str(record.get("actor"))[:_MAX_TEXT]
        self.actor = actor if self.actor in ("", actor) else "(several)"
        self.client = str(record.get("client"))[:_MAX_TEXT]
        self.outcomes[outcome_of(record)[:_MAX_TEXT]] += 1

    def to_json(self) -> dict[str, Any]:
        return {"calls": self.outcomes.total(), **attrs.asdict(self, recurse=False)}


def sessions(transaction: Transaction, filters: Filters, limit: int) -> dict[str, Span]:
    """Those with the latest calls, oldest first."""
    found, more = dict[str, Span](), False
    most, count = _MOST_FOR_SESSIONS if filters.since is None else None, 0
    with contextlib.closing(_newest_first(transaction, filters)) as records:
        for record in islice(records, most):
            count += 1
            if (name := str(record.get("session"))) not in found and len(found) < limit:
                found[name] = Span()
            if name in found:
                found[name].add(record)
            more |= name not in found
    if count == most:
        say(f"these are the sums of the latest {count:,} calls; --since goes further back.")
    if more:
        say(f"these are the latest {limit} sessions; --limit shows more.")
    return dict(reversed(found.items()))


def print_sessions(found: dict[str, Span]) -> None:
    rows = [
        (
            cut(short(name), 64),
            *(local_time(time)[:16] for time in (span.first, span.last)),
            span.outcomes.total(),
            span.outcomes["refused"],
            cut(span.actor, 64),
            cut(span.client, 64),
        )
        for name, span in found.items()
    ]
    echo_table(("SESSION", "FIRST", "LAST", "CALLS", "REFUSED", "ACTOR", "CLIENT"), rows)


@attrs.define
class Item:
    id: str
    """Of the latest call that it counts."""
    calls: int = 0
    failed: int = 0
    unconfirmed: int = 0
    """Calls that were let through, and of which nobody told us the end."""


class Summary:
    def __init__(self, transaction: Transaction, filters: Filters) -> None:
        self.session, self.span = filters.session, Span()
        self.sections: dict[str, dict[str, Item]] = {name: {} for name in (*_TITLES, "tools")}
        self.left_out = Counter[str]()
        """By section, what came after it was full."""
        self.without_content = 0
        self.has_effects = False
        records = _newest_first(transaction, filters)
        while page := _read.a_page((record, len(str(record.get("notes")))) for record in records):
            for record, did in zip(page, _read.actions(transaction, page), strict=True):
                self._add(record, did)

    def _add(self, record: Record, did: Actions) -> None:
        self.span.add(record)
        self.has_effects |= "effects_digest" in record
        outcome = outcome_of(record)
        self._count("tools", [tool_of(record)], record)
        about = f"{tool_of(record)} {did.line()}".strip()
        rules = ", ".join(name for name, _ in _advice.rules(record))
        if outcome == "refused":
            self._count("refusals", [f"[{rules or cause(record)}] {about}"], record)
        if would_be_refused(record):
            self._count("would_refuse", [f"[{rules or 'no permit'}] {about}"], record)
        if approval := note_of(record, "approval"):
            state, by = str(approval.get("state")), approval.get("decided_by")
            state = _APPROVALS.get(state, state) + (f" by {by}" if by else "")
            self._count("approvals", [f"[{state}] {about}"], record)
        if record.get("ran") or outcome in ("unfinished", "allowed"):
            self.without_content += bool(record.get("tool")) and (
                did.arguments is None or not did.is_whole
            )
            changes = (f"{a.kind} {a.short}" for a in did.acts if a.kind in ("write", "delete"))
            self._count("files", changes, record, outcome)
            self._count("commands", did.commands(), record, outcome)
            self._count("destinations", did.destinations() if did.acts else (), record, outcome)

    def _count(self, section: str, texts: Iterable[str], record: Record, outcome: str = "") -> None:
        items = self.sections[section]
        for text in dict.fromkeys(text[:_MAX_TEXT] for text in texts):
            if text not in items and len(items) == _MAX_ITEMS:
                self.left_out[section] += 1
                continue
            item = items.get(text) or items.setdefault(text, Item(record["id"]))
            item.calls += 1
            item.failed += outcome in ("tool_error", "timeout", "cancelled")
            item.unconfirmed += outcome in ("unfinished", "allowed")

    def to_json(self) -> dict[str, Any]:
        sections = {
            name: [{"what": text, **attrs.asdict(item)} for text, item in reversed(items.items())]
            for name, items in self.sections.items()
        }
        gaps = {"left_out": self.left_out, "without_content": self.without_content}
        return {"session": self.session, **self.span.to_json(), **sections, **gaps}

    def print(self, limit: int) -> None:
        span, width = self.span, terminal_width() or _MAX_TEXT + 80
        who = f"Session {self.session} of" if self.session else "Calls of"
        first, last = (local_time(time)[:16] for time in (span.first, span.last))
        last = last.removeprefix(first[:11])
        echo(cut(f"{who} {span.actor}", _MAX_TEXT))
        outcomes = ", ".join(f"{span.outcomes[o]:,} {o}" for o in OUTCOMES if span.outcomes[o])
        echo(f"{first} to {last}, {_calls(span.outcomes.total())}: {outcomes}")
        tools = sorted(self.sections["tools"].items(), key=lambda pair: -pair[1].calls)
        echo(cut("Tools: " + ", ".join(f"{name} {item.calls:,}" for name, item in tools), width))
        for name, title in _TITLES.items():
            if items := self.sections[name]:
                echo(f"\n{title} ({len(items):,}{'+' * (name in self.left_out)})")
            if len(items) > limit:
                echo(f"  {len(items) - limit:,} earlier ones are left out; --limit shows more")
            for text, item in reversed(list(islice(items.items(), limit))):
                start, end = f"  {short(item.id):8.8}  ", _remarks(item)
                echo(start + cut(one_line(text), max(20, width - len(start) - len(end))) + end)
        for remark in self._gaps():
            echo(f"\n{remark}")

    def _gaps(self) -> Iterator[str]:
        if self.span.outcomes["unfinished"] or self.span.outcomes["allowed"]:
            yield (
                "Unconfirmed: let through, with no outcome on record. It may have run, be\n"
                "running, or have been declined in the client."
            )
        if self.without_content:
            yield (
                f"What {_calls(self.without_content)} did is missing above, in whole or in part: "
                "the content\nwas pruned, cut or not kept."
            )
        if not self.has_effects:
            yield "No call has effects on record, so files and hosts are unknown. See [effects]."


def _calls(count: int) -> str:
    return f"{count:,} call{'s' * (count != 1)}"


def _remarks(item: Item) -> str:
    if item.calls == 1:
        parts = ["failed"] * item.failed + ["unconfirmed"] * item.unconfirmed
    else:
        counts = {"times": item.calls, "failed": item.failed, "unconfirmed": item.unconfirmed}
        parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    return f"  ({', '.join(parts)})" if parts else ""
