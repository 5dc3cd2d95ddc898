"""Decides which content is old enough to drop, although a clock may have been wrong.

Positions give the true order, so a record is at least as old as any that follows it. Content is
dropped up to one position, and where the dates disagree it is kept.
"""

from datetime import datetime, timedelta
from typing import Any

import attrs

from hookhost import Transaction

from .._log import timestamp
from .._verify import Pruned

_CLOCK_SLACK = 60


@attrs.frozen
class Plan:
    cutoff: str
    below: int
    """The first position whose content stays."""
    count: int
    remarks: list[str]
    """What stays because its age is in doubt, and why."""


def plan(transaction: Transaction, size: int, older_than: timedelta | datetime) -> Plan:
    def row(sql: str, *params: object) -> tuple[Any, ...]:
        return next(iter(transaction.query(sql, params)), (None, None))

    now = transaction.now  # The clock that dates the records, which may not be this machine's.
    if isinstance(older_than, timedelta):
        limit = now - older_than.total_seconds()
    else:
        limit = older_than.timestamp()
    cutoff, future = timestamp(max(0, limit)), timestamp(now + _CLOCK_SLACK)

    # Start after earlier prunes, so that a wrongly dated record among those cannot block this one.
    (first,) = row("SELECT coalesce(min(position), ?) FROM audit_content", size)
    start = min(first, Pruned(transaction).below) - 1
    (below,) = row(
        "SELECT coalesce(min(position), ?) FROM audit_log "
        "WHERE position >= ? AND time >= ? AND time <= ?",
        *(size, start, cutoff, future),
    )
    if limit < now:  # Otherwise all that was written before now is old enough, whatever its date.
        # Stop at the record with the latest date before the cutoff. Later ones may be misdated.
        latest, _ = row(
            "SELECT position, time FROM audit_log WHERE position >= ? AND position < ? "
            "AND time < ? ORDER BY time DESC, position DESC LIMIT 1",
            *(start, below, cutoff),
        )
        below = 0 if latest is None else latest + 1
    (count,) = row("SELECT count(*) FROM audit_content WHERE position < ?", below)

    kept = (
        "SELECT count(*), min(position) FROM audit_log WHERE position >= ? AND time {} ? "
        "AND position IN (SELECT position FROM audit_content)"
    )
    dated = "SELECT position, time FROM audit_log WHERE position >= ? AND position <= ? "
    dated += "ORDER BY time DESC, position DESC LIMIT 1"
    remarks = []
    early, position = row(kept.format("<"), below, cutoff)
    if early:
        other, time = row(dated, max(start, below - 1), position)
        remarks.append(
            f"Kept the content of {early:,} records that are dated before then, from record "
            f"{position} on: they follow record {other}, which is dated {time}."
        )
    late, position = row(kept.format(">"), below, future)
    if late:
        _, time = row(dated, position, position)
        remarks.append(
            f"Kept the content of {late:,} records that are dated in the future, from record "
            f"{position} on, which is dated {time}."
        )
    if remarks:
        remarks.append(
            "A clock is or was wrong, so they may be young. A later prune drops them along with "
            "the records that follow them."
        )
    return Plan(cutoff, below, count, remarks)
