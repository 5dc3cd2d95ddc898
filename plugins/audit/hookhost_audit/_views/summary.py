"""`hookhost log summary`: sums of any number of calls, in bounded memory."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import attrs

from hookhost import Transaction
from hookhost.cli import echo, terminal_width

from .. import _read, _search
from .._actions import Act, Actions, one_line
from .._filters import Filters, note_of, outcome_of, would_be_refused
from .._ids import short
from .._read import OUTCOMES, Record
from .advice import rules_of
from .sessions import MAX_TEXT, Span, newest_first
from .text import cause, counted, cut, local_time, tool_of

_MAX_ITEMS = 2000
_SEE_JSON = " --json lists them."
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


@attrs.define
class Item:
    id: str
    """Of the latest call that it counts."""
    calls: int = 0
    failed: int = 0
    unconfirmed: int = 0
    """Calls that were let through, and have no recorded outcome."""


class Summary:
    def __init__(self, transaction: Transaction | None, filters: Filters) -> None:
        """Without a transaction it is empty: `add` calls, newest first, and then `finish`."""
        self.session, self.span = filters.session, Span()
        self.sections: dict[str, dict[str, Item]] = {
            name: {} for name in (*_TITLES, "scratch", "tools")
        }
        self.left_out = Counter[str]()
        """For each section, how many items did not fit."""
        self.without_content = 0
        self.has_effects = False
        self._changes: dict[str, Act] = {}
        """The effect behind each line under "files". `finish` shortens their paths."""
        self._decided: set[str] = set()
        """The requests for approval whose answer a later call shows."""
        if transaction is not None:
            records = newest_first(transaction, filters)
            while page := _read.a_page((each, len(str(each.get("notes")))) for each in records):
                self.add(transaction, page)
            self.finish()

    def add(self, transaction: Transaction, page: list[Record]) -> None:
        for record, did in zip(page, _search.actions(transaction, page), strict=True):
            self._add(record, did)

    def finish(self) -> None:
        if len(self.span.projects) <= 1:
            files = self.sections["files"]
            self.sections["files"] = {self._shortened(text): files[text] for text in files}

    def _shortened(self, text: str) -> str:
        act = self._changes[text]
        path = act.short
        for project in self.span.projects:  # A redacted call has only its whole paths.
            path = path.removeprefix(project + os.sep)
        return f"{act.kind} {act.described(path)}"[:MAX_TEXT]

    def _was_decided_later(self, approval: Mapping[str, Any]) -> bool:
        """Whether the call only waited for a person, and its repeat tells how that ended."""
        request = str(approval.get("request"))[:MAX_TEXT]
        if approval.get("state") == "pending":
            return request in self._decided
        if "request" in approval and len(self._decided) < _MAX_ITEMS:
            self._decided.add(request)
        return False

    def _add(self, record: Record, did: Actions) -> None:
        self.span.add(record)
        self.span.add_project(did)
        self.has_effects |= "effects_digest" in record
        outcome = outcome_of(record)
        self._count("tools", [tool_of(record)], record)
        approval = note_of(record, "approval")
        if self._was_decided_later(approval) and outcome == "refused":
            return
        tool, line = tool_of(record), did.line()
        about = line if line.startswith(f"{tool.lower()} ") else f"{tool} {line}".strip()
        rules = ", ".join(name for name, _ in rules_of(record))
        if outcome == "refused":
            self._count("refusals", [f"[{rules or cause(record)}] {about}"], record)
        if would_be_refused(record):
            self._count("would_refuse", [f"[{rules or 'no permit'}] {about}"], record)
        if approval:
            state, by = str(approval.get("state")), approval.get("decided_by")
            state = _APPROVALS.get(state, state) + (f" by {by}" if by else "")
            self._count("approvals", [f"[{state}] {about}"], record)
        if record.get("ran") or outcome in ("unfinished", "allowed"):
            self.without_content += bool(record.get("tool")) and (
                did.arguments is None or not did.is_whole
            )
            changes = {
                f"{act.kind} {act.described(act.target)}"[:MAX_TEXT]: act
                for act in did.acts
                if act.kind in ("write", "delete")
            }
            scratch = {text: act for text, act in changes.items() if act.is_scratch}
            self._count("scratch", scratch, record, outcome)
            self._count("files", (t for t in changes if t not in scratch), record, outcome)
            for text in changes.keys() & self.sections["files"].keys():
                self._changes.setdefault(text, changes[text])
            self._count("commands", did.commands(), record, outcome)
            self._count("destinations", did.destinations() if did.acts else (), record, outcome)

    def _count(self, section: str, texts: Iterable[str], record: Record, outcome: str = "") -> None:
        items = self.sections[section]
        for text in dict.fromkeys(text[:MAX_TEXT] for text in texts):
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

    def outline(self, limit: int = 50) -> dict[str, Any]:
        """What `print` says, for a page."""
        sections = [
            {
                "title": title,
                "total": len(items),
                "items": [
                    {"id": item.id, "what": cut(one_line(text), 300), "remark": _remarks(item)}
                    for text, item in islice(items.items(), limit)
                ],
            }
            for name, title in _TITLES.items()
            if (items := self.sections[name])
        ]
        gaps = [gap.replace("\n", " ").removesuffix(_SEE_JSON) for gap in self._gaps()]
        return {**self.span.to_json(), "sections": sections, "gaps": gaps}

    def print(self, limit: int) -> None:
        span, width = self.span, terminal_width() or MAX_TEXT + 80
        who = f"Session {self.session} of" if self.session else "Calls of"
        first, last = (local_time(time)[:16] for time in (span.first, span.last))
        last = last.removeprefix(first[:11])
        echo(cut(f"{who} {span.actor}", MAX_TEXT))
        outcomes = ", ".join(f"{span.outcomes[o]:,} {o}" for o in OUTCOMES if span.outcomes[o])
        echo(f"{first} to {last}, {counted(span.outcomes.total(), 'call')}: {outcomes}")
        if span.projects:
            plural = "s" * (len(span.projects) > 1)
            echo(cut(f"Project{plural}: {', '.join(span.projects)}", width))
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
        if scratch := self.sections["scratch"]:
            count = f"{len(scratch):,}{'+' * ('scratch' in self.left_out)}"
            yield f"Changes to temporary files and build output: {count}.{_SEE_JSON}"
        if self.span.outcomes["unfinished"] or self.span.outcomes["allowed"]:
            yield (
                "Unconfirmed: let through, with no outcome on record. It may have run, be\n"
                "running, or have been declined in the client."
            )
        if self.without_content:
            yield (
                f"What {counted(self.without_content, 'call')} did is missing above, in whole or "
                "in part: the content\nwas pruned, cut or not kept."
            )
        if not self.has_effects:
            yield "No call has effects on record, so files and hosts are unknown. See [effects]."


def _remarks(item: Item) -> str:
    if item.calls == 1:
        parts = ["failed"] * item.failed + ["unconfirmed"] * item.unconfirmed
    else:
        counts = {"times": item.calls, "failed": item.failed, "unconfirmed": item.unconfirmed}
        parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    return f"  ({', '.join(parts)})" if parts else ""
