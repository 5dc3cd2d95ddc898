"""The charts that the report and the console share, as trees that cannot hold markup."""

import html
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import resources
from typing import NamedTuple

from hookhost import printable

from .tally import ENDINGS, Names, Tally, percentile
from .text import counted, cut, took

_TOP = 8
_FEWEST_BARS = 21
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


class Node(NamedTuple):
    """An element. A child that is a string is text, whatever it holds."""

    name: str
    attributes: dict[str, str]
    children: "list[Node | str]"


def tag(name: str, /, *children: object, **attributes: object) -> Node:
    """`name` is a tag and its classes, as in `p.note`."""
    name, *classes = name.split(".")
    given = {"class": " ".join(classes), **attributes} if classes else attributes
    return Node(
        name,
        {key.replace("_", "-"): str(value) for key, value in given.items()},
        [c if isinstance(c, Node) else printable(str(c), multiline=True) for c in children],
    )


def to_html(node: Node | str) -> str:
    if isinstance(node, str):
        return html.escape(node)
    name, attributes, children = node
    start = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    if name in ("meta", "input"):
        return f"<{name}{start}>"
    # These two hold only the report's own files, and HTML has no escapes inside them.
    inner = map(str if name in ("style", "script") else to_html, children)
    return f"<{name}{start}>{''.join(inner)}</{name}>"


def read_file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def when(second: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(second, UTC).strftime(form)


def section(title: str, *children: object, kind: str = "") -> Node:
    return tag(f"section{kind}", tag("h2", title), *children)


def table(headers: Iterable[str], rows: Iterable[Node], **attributes: object) -> Node:
    head = tag("thead", tag("tr", *(tag("th", header) for header in headers)))
    return tag("table", head, tag("tbody", *rows), **attributes)


def _ranking(title: str, names: Names, nothing: str) -> Node:
    rows, top = [], names.top(_TOP)
    for name, outcomes in top:
        parts, left = [], 0.0
        for outcome in filter(outcomes.get, ENDINGS):
            width = 100 * outcomes[outcome] / top[0][1].total()
            hint = tag("title", f"{outcomes[outcome]:,}")
            parts.append(
                tag(f"rect.{outcome}", hint, x=f"{left:.2f}", width=f"{width:.2f}", height=1)
            )
            left += width
        bar = tag(
            "svg", *parts, viewBox="0 0 100 1", preserveAspectRatio="none", aria_hidden="true"
        )
        label = tag("span.name", cut(name, 80), title=cut(name, 300))
        rows.append(tag("li", label, bar, tag("span.count", f"{outcomes.total():,}")))
    more = f"and {len(names) - _TOP:,} more" if len(names) > _TOP else "" if names else nothing
    return section(title, tag("ol.ranking", *rows), tag("p.note", more))


def _timeline(tally: Tally) -> Node:
    seconds = tally.bar_seconds
    if not tally.outcomes:
        return section("Calls over time", tag("p.note", "No calls."), kind=".wide")
    last = tally.last // seconds
    first = max(0, min(tally.first // seconds, last - _FEWEST_BARS + 1))
    peak = max(outcomes.total() for outcomes in tally.bars.values())
    form = "%Y-%m-%d" + (" %H:%M" if seconds < 86400 else "") + (":%S" if seconds < 60 else "")
    bars = []
    for bar, outcomes in sorted(tally.bars.items()):
        top = peak
        for outcome in filter(outcomes.get, ENDINGS):
            top -= (count := outcomes[outcome])
            hint = tag("title", f"{when(bar * seconds, form)} UTC: {count:,} {outcome}")
            x = f"{bar - first}.1"
            bars.append(tag(f"rect.{outcome}", hint, x=x, y=top, width=0.8, height=count))

    def label(second: int) -> Node | str:
        """The console shows a `time` in its reader's zone. A bar of whole days has no such form."""
        text = when(second, form)
        stamp = when(second, "%Y-%m-%dT%H:%M:%SZ")
        return tag("time", text, datetime=stamp) if seconds < 86400 else text

    box = f"0 0 {last - first + 1} {peak}"
    ticks = sorted({first, (first + last) // 2, last})
    unit, length = next(pair for pair in _UNITS if seconds >= pair[1])
    each = f"{seconds // length} {unit}s" if seconds > length else unit
    legend = (
        tag(f"li.{outcome}", tag("b", f"{tally.outcomes[outcome]:,}"), f" {outcome}")
        for outcome in filter(tally.outcomes.get, ENDINGS)
    )
    return section(
        "Calls over time",
        tag("ul.legend", *legend),
        tag("p.note", f"{counted(peak, 'call')} in the busiest {each}"),
        tag(
            "svg.timeline",
            *bars,
            viewBox=box,
            preserveAspectRatio="none",
            role="img",
            aria_label=f"Calls in each {each}",
        ),
        tag("p.note.ticks", *(tag("span", label(tick * seconds)) for tick in ticks)),
        kind=".wide",
    )


def _latency(tally: Tally) -> Node:
    by_tool, overall = tally.latency, Counter[int]()
    for counts in by_tool.values():
        overall.update(counts)
    busiest = sorted(by_tool.items(), key=lambda item: -item[1].total())[: _TOP - 1]
    rows = (
        tag(
            "tr",
            tag("td", cut(name, 64)),
            tag("td", f"{counts.total():,}"),
            *(tag("td", took(percentile(counts, share))) for share in (0.5, 0.95, 0.99, 1)),
        )
        for name, counts in [("All tools", overall), *busiest]
    )
    times = table(("Tool", "Ran", "Median", "95%", "99%", "Slowest"), rows, id="latency")
    return section("Latency", times if overall else tag("p.note", "No tool ran."), kind=".double")


def charts(tally: Tally) -> list[Node]:
    return [
        _timeline(tally),
        _ranking("Top tools", tally.tools, "No calls."),
        _ranking("Top actors", tally.actors, "No calls."),
        _ranking("Refusals by cause", tally.refusals, "No call was refused."),
        _latency(tally),
        _ranking("Approvals", tally.approvals, "Nobody was asked, or nobody has decided."),
    ]
