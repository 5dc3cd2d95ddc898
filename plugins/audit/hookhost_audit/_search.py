"""Finds the calls that match filters. Nothing here checks a proof."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, pairwise
from typing import Any

from hookhost import Effect, Transaction

from ._actions import Actions
from ._filters import Filters, outcome_of
from ._formats import Tampered
from ._log import CONTENT
from ._read import (
    END,
    PAGE,
    SHORT_CONTENT,
    SHORT_RECORD,
    Record,
    RecordedCall,
    a_page,
    damaged,
    details,
    parse,
    parse_object,
    placeholders,
    whole,
)


def candidates(
    transaction: Transaction,
    filters: Filters,
    after: int,
    before: int,
    limit: int,
    end: int = END,
    oldest_first: bool = False,
    others: bool = False,
) -> list[tuple[Any, ...]]:
    """The position and `SHORT_RECORD` of rows that SQL cannot rule out, in a log up to `end`."""
    where, params = filters.where()
    final = "type <> 'intent'" if others else "type = 'outcome'"
    last = "SELECT max(position + 0) FROM audit_log AS same WHERE id = this.id AND position + 0 < ?"
    return transaction.query(
        f"SELECT position, {SHORT_RECORD} FROM audit_log AS this "
        f"WHERE position > ? AND position < ?{where} "
        f"AND ({final} OR type = 'intent' AND position = ({last})) "
        f"ORDER BY position {'ASC' if oldest_first else 'DESC'} LIMIT ?",
        (after, before, *params, end, limit),
    )


def matching(
    transaction: Transaction,
    filters: Filters,
    *,
    after: int = -1,
    before: int = END,
    oldest_first: bool = False,
    others: bool = False,
    skip_damaged: bool = False,
) -> Iterator[tuple[Record, int]]:
    """The last record of each call that matches and, with `others`, any other record that does.

    Each comes with its length. With `oldest_first`, the log is taken to end at `before`.
    """
    wanted, end = 64, before if oldest_first else END
    while True:
        rows = candidates(transaction, filters, after, before, wanted, end, oldest_first, others)
        for position, short in rows:
            try:
                record = parse(position, text := whole(transaction, "record", position, short))
            except Tampered:
                if not skip_damaged:
                    raise
            else:
                if chosen(transaction, filters, record):
                    yield record, len(text)
        if len(rows) < wanted:
            return
        after, before = (position, before) if oldest_first else (after, position)
        wanted = min(PAGE, 4 * wanted)


def chosen(transaction: Transaction, filters: Filters, record: Record) -> bool:
    if not filters.admit(record):
        return False
    return not filters.need_content or filters.admit_content(next(actions(transaction, [record])))


def actions(transaction: Transaction, page: Sequence[Record]) -> Iterator[Actions]:
    """What each call did. That is kept with its first record, so no result is read."""
    ids, first = [record["id"] for record in page], dict[str, tuple[int, Any]]()
    for audit_id, position, short in transaction.query(
        f"SELECT id, position, {SHORT_CONTENT} FROM audit_log "
        f"WHERE id IN ({placeholders(ids)}) ORDER BY position + 0",
        ids,
    ):
        first.setdefault(audit_id, (position, short))
    for audit_id in ids:
        position, short = first.get(audit_id, (0, None))
        try:
            content = parse_object(position, whole(transaction, CONTENT, position, short))
        except Tampered:  # The content is damaged or was not kept. `verify` tells which.
            content = {}
        yield Actions.of(content)


def calls(transaction: Transaction, before: int) -> tuple[list[RecordedCall], int | None]:
    """A page of calls, newest first, and where the next page starts."""
    page = a_page(matching(transaction, Filters(), before=before), 320)
    found = a_page(_calls(transaction, page))
    return found, page[len(found) - 1]["position"] if page else None


def _calls(transaction: Transaction, page: list[Record]) -> Iterator[tuple[RecordedCall, int]]:
    # In growing batches: measuring large content means reading it, and the page may end early.
    ids, edges = [record["id"] for record in page], (0, 1, 4, 16, 64, len(page))
    kept = chain.from_iterable(details(transaction, ids[a:b]) for a, b in pairwise(edges))
    for record, (time, content, length) in zip(page, kept, strict=True):
        try:
            exact = "arguments" not in content.get("altered", ())
            same = ("id", "scope", "session", "actor", "provider", "annotations", "notes")
            call = RecordedCall(
                **{name: record[name] for name in same},
                time=datetime.fromisoformat(time),
                groups=tuple(record["groups"]),
                tool=record["tool"] or "",
                outcome=outcome_of(record),
                code=record.get("code"),
                plugin=record.get("plugin"),
                arguments=content.get("arguments") if exact else None,
                effects=_effects(record, content),
            )
        except (KeyError, TypeError, ValueError):
            raise damaged(record["position"]) from None
        yield call, length


def _effects(record: Record, content: Record) -> tuple[Effect, ...] | None:
    if "effects_digest" not in record:
        return ()
    if "effects" not in content or "effects" in content.get("altered", ()):
        return None
    return tuple(Effect(**effect) for effect in content["effects"])
