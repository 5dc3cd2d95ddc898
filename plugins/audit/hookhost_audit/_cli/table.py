"""The layout of `hookhost log`, for a pipe, a wide terminal and a narrow one."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from .._filters import outcome_of
from .._ids import short
from .._read import Record
from .._views.text import cause, columns_of, cut, local_time, took, tool_of

_FIXED_WIDTHS = (19, 24, 12, 10, 8, 36, 5)
_FIXED_WIDTHS_ON_A_TERMINAL = (19, 10, 8, 10, 6, 8, 5)
_LONGEST_WHAT = 200
_LEAST_ROOM = 32
"""For WHAT. A terminal that has less beside all the columns gets fewer columns."""
_NARROW_TOOL = 14


class Row(NamedTuple):
    time: str
    tool: str
    actor: str
    outcome: str
    took: str
    id: str
    cause: str
    what: str

    @classmethod
    def of(cls, record: Record, what: str, *, short_id: bool) -> Self:
        outcome = outcome_of(record)
        unreported = "unreported" if outcome == "unfinished" and record.get("external") else ""
        cells = (
            local_time(record["time"]),
            tool_of(record) if outcome else f"({record['type']})",
            record.get("actor", ""),
            outcome,
            took(record.get("duration_us")),
            short(record["id"]) if short_id else record["id"],
            # Never empty before a model's text, which a script would take for the cause.
            cause(record) or unreported or (what and "-"),
        )
        return cls._make([*(cut(cell, 64) for cell in cells), what])


_HEADER = Row._make(name.upper() for name in Row._fields)


class Table:
    def __init__(self, terminal: int | None, rows: Sequence[Row] | None) -> None:
        """`terminal` is its width. Without `rows` to measure, the columns have fixed widths."""
        widths = list(_FIXED_WIDTHS_ON_A_TERMINAL if terminal else _FIXED_WIDTHS)
        if rows is not None:
            widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)][:-1]
        if terminal:  # Few rows have a cause, and the others need the room.
            widths[-1] = len(_HEADER.cause)
        self._terminal, self._widths, self._heading = terminal or 0, widths, ""
        self._is_narrow = 0 < self._terminal < sum(widths) + 2 * len(widths) + _LEAST_ROOM

    def header(self) -> str:
        return self._few_columns(_HEADER) if self._is_narrow else self._all_columns(_HEADER)

    def lines(self, row: Row) -> str:
        if not self._is_narrow:
            return self._all_columns(row)
        day, _, time = row.time.rpartition(" ")
        lines = [self._few_columns(row._replace(time=time))]
        if (heading := f"{day} {row.actor}") != self._heading:
            self._heading = heading
            lines.insert(0, cut(heading, self._terminal))
        if row.cause.partition(" ")[0] not in ("", "-", "unreported", row.outcome):
            lines.append(cut(f"{'':10}{row.cause}", self._terminal))
        return "\n".join(lines)

    def _all_columns(self, row: Row) -> str:
        cells = list(map(str.ljust, row, self._widths))
        if not self._terminal:
            return "  ".join([*cells, cut(row.what, _LONGEST_WHAT)]).rstrip()
        return self._fitted(cells, row.what)

    def _few_columns(self, row: Row) -> str:
        tool, outcome = min(self._widths[1], _NARROW_TOOL), self._widths[3]
        # A long name takes the room that its outcome does not need.
        middle = f"{row.tool:{tool}}  {row.outcome}".rstrip().ljust(tool + 2 + outcome)
        return self._fitted([row.time.ljust(8), middle, row.id.ljust(8)], row.what)

    def _fitted(self, cells: list[str], what: str) -> str:
        """If long cells leave too little room, WHAT goes on a second line."""
        start = "  ".join(cells)
        if (room := self._terminal - columns_of(start) - 2) >= min(16, columns_of(what)):
            return f"{start}  {cut(what, room)}".rstrip()
        return f"{start.rstrip()}\n{'':10}{cut(what, self._terminal - 10)}".rstrip()
