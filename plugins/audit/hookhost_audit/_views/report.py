"""The audit log as one HTML page. Every text in it passes through `to_html`, which escapes it."""

import base64
from datetime import UTC, datetime
from hashlib import sha256

import attrs

from hookhost import HookhostError

from .._filters import Filters
from .._formats import Checkpoint, Tampered
from .._verify import Verdict
from .charts import Node, charts, read_file, section, table, tag, to_html, when
from .tally import ENDINGS, Tally, ending_of
from .text import cause, cut, took, tool_of


@attrs.frozen
class Page:
    verdict: Verdict | HookhostError
    tally: Tally
    filters: Filters
    saved: Checkpoint | None
    key_given: bool

    @property
    def state(self) -> str:
        if isinstance(self.verdict, Verdict):
            return "VERIFIED"
        return "TAMPERED" if isinstance(self.verdict, Tampered) else "NOT CHECKED"

    def render(self) -> str:
        style, script = read_file("charts.css") + read_file("report.css"), read_file("report.js")
        # Should escaping ever fail, the browser still runs and loads nothing but these two.
        policy = "default-src 'none'; base-uri 'none'; form-action 'none'" + "".join(
            f"; {kind}-src 'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"
            for kind, text in (("style", style), ("script", script))
        )
        head = tag(
            "head",
            tag("meta", charset="utf-8"),
            tag("meta", http_equiv="Content-Security-Policy", content=policy),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("title", f"Audit report: {self.state}"),
            tag("style", style),
        )
        body = tag(
            "body",
            self._header(),
            self._verdict(),
            *charts(self.tally),
            self._calls(),
            tag("script", script),
        )
        return f"<!doctype html>\n{to_html(tag('html', head, body, lang='en'))}\n"

    def _header(self) -> Node:
        tally, chosen = self.tally, attrs.asdict(self.filters)
        span = f" from {when(tally.first)} to {when(tally.last)}" if tally.outcomes else ""
        only = ", ".join(f"{name} {value}" for name, value in chosen.items() if value is not None)
        summary = (
            f"{tally.outcomes.total():,} calls{span}{only and f' ({only})'}. "
            f"Written {datetime.now(UTC):%Y-%m-%d %H:%M}. Times are UTC."
        )
        return tag("header.wide", tag("h1", "Audit report"), tag("p.note", summary))

    def _verdict(self) -> Node:
        verdict, state = self.verdict, tag("strong", self.state, id="state")
        if not isinstance(verdict, Verdict):
            doubt = tag("p", "Nothing below can be relied on.")
            return tag("section.wide.verdict.bad", state, tag("div", tag("p", verdict), doubt))
        if self.saved is None:
            against = "No saved checkpoint was given, so a rollback would not show."
        else:
            against = (
                f"It continues the saved checkpoint of {self.saved.size:,} records, whose root is "
                f"{base64.b64encode(self.saved.root).decode()}"
            )
        source = "given with --key" if self.key_given else "this machine's own"
        facts = tag(
            "div",
            tag("p", f"All {verdict.size:,} records match the log's signed head."),
            tag("p", against),
            *(tag("p", note) for note in verdict.restores),
            tag("p", f"Key ({source}): ", tag("code", verdict.trusted.text)),
            tag("details", tag("summary", "Signed head"), tag("pre", verdict.checkpoint)),
        )
        return tag("section.wide.verdict", state, facts)

    def _calls(self) -> Node:
        rows = []
        for record, content in self.tally.newest:
            outcome = ending_of(record)
            reason = str(content.get("reason", "")).replace("\n", " ")
            why = (cut(cause(record), 120), cut(reason, 240))
            cells = (
                tag("td", record["time"][:19].replace("T", " ")),
                tag("td", cut(tool_of(record), 64)),
                tag("td", cut(record.get("actor"), 64)),
                tag("td", tag(f"span.outcome.{outcome}", outcome)),
                tag("td", took(record.get("duration_us"))),
                tag(
                    "td",
                    tag("code", cut(content.get("arguments", ""), 240)),
                    tag("p.note", ": ".join(filter(None, why))),
                ),
                tag("td", tag("code", cut(record["id"], 64))),
            )
            rows.append(tag("tr", *cells, data_outcome=outcome))
        options = (tag("option", name) for name in filter(self.tally.outcomes.get, ENDINGS))
        controls = tag(
            "p.controls",
            tag("input", id="words", type="search", placeholder="Filter", aria_label="Filter"),
            tag(
                "select",
                tag("option", "Any outcome", value=""),
                *options,
                id="outcome",
                aria_label="Outcome",
            ),
            tag(
                "span.note",
                tag("span", len(rows), id="shown"),
                f" of the newest {len(rows):,} calls",
            ),
        )
        headers = ("Time", "Tool", "Actor", "Outcome", "Took", "Arguments and cause", "Audit id")
        return section("Calls", controls, table(headers, rows, id="calls"), kind=".wide")
