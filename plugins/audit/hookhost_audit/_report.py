"""The audit log as one HTML page. Every text in it passes through `_tag`, which escapes it."""

import base64
import html
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from importlib import resources

import attrs

from hookhost import HookhostError, printable

from ._filters import Filters, outcome_of
from ._formats import Checkpoint, Tampered
from ._read import OUTCOMES
from ._tally import Names, Tally, percentile
from ._verify import Verdict
from ._words import cause, cut, took, tool_of

_TOP = 8
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


class _Html(str):
    """Markup that is safe as it is."""


def _tag(name: str, /, *children: object, **attributes: object) -> _Html:
    """`name` is a tag and its classes, as in `p.note`."""
    name, *classes = name.split(".")
    given = {"class": " ".join(classes), **attributes} if classes else attributes
    start = "".join(f' {k.replace("_", "-")}="{html.escape(str(v))}"' for k, v in given.items())
    inner = "".join(
        child if isinstance(child, _Html) else html.escape(printable(str(child), multiline=True))
        for child in children
    )
    return _Html(
        f"<{name}{start}>" if name in ("meta", "input") else f"<{name}{start}>{inner}</{name}>"
    )


def _when(second: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(second, UTC).strftime(form)


def _section(title: str, *children: object, kind: str = "") -> _Html:
    return _tag(f"section{kind}", _tag("h2", title), *children)


def _table(headers: Iterable[str], rows: Iterable[_Html], **attributes: object) -> _Html:
    head = _tag("thead", _tag("tr", *(_tag("th", header) for header in headers)))
    return _tag("table", head, _tag("tbody", *rows), **attributes)


def _ranking(title: str, names: Names, nothing: str) -> _Html:
    rows, top = [], names.top(_TOP)
    for name, outcomes in top:
        parts, left = [], 0.0
        for outcome in filter(outcomes.get, OUTCOMES):
            width = 100 * outcomes[outcome] / top[0][1].total()
            hint = _tag("title", f"{outcomes[outcome]:,}")
            parts.append(
                _tag(f"rect.{outcome}", hint, x=f"{left:.2f}", width=f"{width:.2f}", height=1)
            )
            left += width
        bar = _tag("svg", *parts, viewBox="0 0 100 1", preserveAspectRatio="none")
        label = _tag("span.name", cut(name, 80), title=cut(name, 300))
        rows.append(_tag("li", label, bar, _tag("span.count", f"{outcomes.total():,}")))
    more = f"and {len(names) - _TOP:,} more" if len(names) > _TOP else "" if names else nothing
    return _section(title, _tag("ol.ranking", *rows), _tag("p.note", more))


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
        files, tally = resources.files(__package__), self.tally
        style, script = (
            _Html(files.joinpath(f"report.{kind}").read_text(encoding="utf-8"))
            for kind in ("css", "js")
        )
        # Should escaping ever fail, the browser still runs and loads nothing but these two.
        policy = "default-src 'none'; base-uri 'none'; form-action 'none'" + "".join(
            f"; {kind}-src 'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"
            for kind, text in (("style", style), ("script", script))
        )
        head = _tag(
            "head",
            _tag("meta", charset="utf-8"),
            _tag("meta", http_equiv="Content-Security-Policy", content=policy),
            _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            _tag("title", f"Audit report: {self.state}"),
            _tag("style", style),
        )
        body = _tag(
            "body",
            self._header(),
            self._verdict(),
            self._timeline(),
            _ranking("Top tools", tally.tools, "No calls."),
            _ranking("Top actors", tally.actors, "No calls."),
            _ranking("Refusals by cause", tally.refusals, "No call was refused."),
            self._latency(),
            _ranking("Approvals", tally.approvals, "Nobody was asked to approve a call."),
            self._calls(),
            _tag("script", script),
        )
        return f"<!doctype html>\n{_tag('html', head, body, lang='en')}\n"

    def _header(self) -> _Html:
        tally, chosen = self.tally, attrs.asdict(self.filters)
        span = f" from {_when(tally.first)} to {_when(tally.last)}" if tally.outcomes else ""
        only = ", ".join(f"{name} {value}" for name, value in chosen.items() if value is not None)
        summary = (
            f"{tally.outcomes.total():,} calls{span}{only and f' ({only})'}. "
            f"Written {datetime.now(UTC):%Y-%m-%d %H:%M}. Times are UTC."
        )
        return _tag("header.wide", _tag("h1", "Audit report"), _tag("p.note", summary))

    def _verdict(self) -> _Html:
        verdict, state = self.verdict, _tag("strong", self.state, id="state")
        if not isinstance(verdict, Verdict):
            doubt = _tag("p", "Nothing below can be relied on.")
            return _tag("section.wide.verdict.bad", state, _tag("div", _tag("p", verdict), doubt))
        if self.saved is None:
            against = "No saved checkpoint was given, so a rollback would not show."
        else:
            against = (
                f"It continues the saved checkpoint of {self.saved.size:,} records, whose root is "
                f"{base64.b64encode(self.saved.root).decode()}"
            )
        source = "given with --key" if self.key_given else "this machine's own"
        facts = _tag(
            "div",
            _tag("p", f"All {verdict.size:,} records match the log's signed head."),
            _tag("p", against),
            *(_tag("p", note) for note in verdict.restores),
            _tag("p", f"Key ({source}): ", _tag("code", verdict.trusted.text)),
            _tag("details", _tag("summary", "Signed head"), _tag("pre", verdict.checkpoint)),
        )
        return _tag("section.wide.verdict", state, facts)

    def _timeline(self) -> _Html:
        tally, seconds = self.tally, self.tally.bar_seconds
        if not tally.outcomes:
            return _section("Calls over time", _tag("p.note", "No calls."), kind=".wide")
        first, last = tally.first // seconds, tally.last // seconds
        peak = max(outcomes.total() for outcomes in tally.bars.values())
        form = "%Y-%m-%d" + (" %H:%M" if seconds < 86400 else "") + (":%S" if seconds < 60 else "")
        bars = []
        for bar, outcomes in sorted(tally.bars.items()):
            top = peak
            for outcome in filter(outcomes.get, OUTCOMES):
                top -= (count := outcomes[outcome])
                hint = _tag("title", f"{_when(bar * seconds, form)}: {count:,} {outcome}")
                x = f"{bar - first}.1"
                bars.append(_tag(f"rect.{outcome}", hint, x=x, y=top, width=0.8, height=count))
        box = f"0 0 {last - first + 1} {peak}"
        ticks = sorted({first, (first + last) // 2, last})
        unit, length = next(pair for pair in _UNITS if seconds >= pair[1])
        each = f"{seconds // length} {unit}s" if seconds > length else unit
        legend = (
            _tag(f"li.{outcome}", _tag("b", f"{tally.outcomes[outcome]:,}"), f" {outcome}")
            for outcome in filter(tally.outcomes.get, OUTCOMES)
        )
        return _section(
            "Calls over time",
            _tag("ul.legend", *legend),
            _tag("p.note", f"{peak:,} calls in the busiest {each}"),
            _tag("svg.timeline", *bars, viewBox=box, preserveAspectRatio="none", role="img"),
            _tag("p.note.ticks", *(_tag("span", _when(tick * seconds, form)) for tick in ticks)),
            kind=".wide",
        )

    def _latency(self) -> _Html:
        by_tool, overall = self.tally.latency, Counter[int]()
        for counts in by_tool.values():
            overall.update(counts)
        busiest = sorted(by_tool.items(), key=lambda item: -item[1].total())[: _TOP - 1]
        rows = (
            _tag(
                "tr",
                _tag("td", cut(name, 64)),
                _tag("td", f"{counts.total():,}"),
                *(_tag("td", took(percentile(counts, share))) for share in (0.5, 0.95, 0.99, 1)),
            )
            for name, counts in [("All tools", overall), *busiest]
        )
        table = _table(("Tool", "Ran", "Median", "95%", "99%", "Slowest"), rows, id="latency")
        return _section(
            "Latency", table if overall else _tag("p.note", "No tool ran."), kind=".double"
        )

    def _calls(self) -> _Html:
        rows = []
        for record, content in self.tally.newest:
            outcome = outcome_of(record)
            reason = str(content.get("reason", "")).replace("\n", " ")
            why = (cut(cause(record), 120), cut(reason, 240))
            cells = (
                _tag("td", record["time"][:19].replace("T", " ")),
                _tag("td", cut(tool_of(record), 64)),
                _tag("td", cut(record.get("actor"), 64)),
                _tag("td", _tag(f"span.{outcome}", outcome)),
                _tag("td", took(record.get("duration_us"))),
                _tag(
                    "td",
                    _tag("code", cut(content.get("arguments", ""), 240)),
                    _tag("p.note", ": ".join(filter(None, why))),
                ),
                _tag("td", _tag("code", cut(record["id"], 64))),
            )
            rows.append(_tag("tr", *cells, data_outcome=outcome))
        options = (_tag("option", name) for name in filter(self.tally.outcomes.get, OUTCOMES))
        controls = _tag(
            "p.controls",
            _tag("input", id="words", type="search", placeholder="Filter", aria_label="Filter"),
            _tag(
                "select",
                _tag("option", "Any outcome", value=""),
                *options,
                id="outcome",
                aria_label="Outcome",
            ),
            _tag(
                "span.note",
                _tag("span", len(rows), id="shown"),
                f" of the newest {len(rows):,} calls",
            ),
        )
        headers = ("Time", "Tool", "Actor", "Outcome", "Took", "Arguments and cause", "Audit id")
        return _section("Calls", controls, _table(headers, rows, id="calls"), kind=".wide")
