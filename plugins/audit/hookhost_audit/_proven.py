"""Reads records so that somebody who can edit the store, but lacks the key, cannot mislead us."""

import functools
from collections.abc import Iterator
from typing import Any

from hookhost import Transaction

from . import _read, _tree
from ._formats import Tampered
from ._log import HEAD, Log


def signed(transaction: Transaction, log: Log, audit_id: str) -> _read.Record | None:
    """As `_read.prove`, without the cost of a receipt."""
    rows = transaction.query(
        "SELECT position, record FROM audit_log WHERE id = ?", (_read.bare(audit_id),)
    )
    if not rows:
        return None
    (position, text), head = max(rows), transaction.query(HEAD)
    try:
        log.signer_of(head)
        record, (size, peaks, _) = _read.parse(position, text), head[0]
    except Tampered:
        return None
    path = _tree.prove_inclusion(position, size, functools.partial(_hashes, transaction))
    data, root = str(text).encode(errors="replace"), _tree.root(peaks)
    is_proven = _tree.check_inclusion(data, position, size, path, root)
    return record if is_proven and record["id"] == _read.bare(audit_id) else None


def _hashes(transaction: Transaction, positions: list[int]) -> dict[int, bytes]:
    marks = ", ".join("?" * len(positions)) or "NULL"
    sql = f"SELECT position, hashes FROM audit_log WHERE position IN ({marks})"
    return {row[0]: row[1] for row in transaction.query(sql, positions) if type(row[1]) is bytes}


def signed_since(
    transaction: Transaction, log: Log, start: int, mention: str
) -> tuple[list[_read.Record], int]:
    """The indexes are not signed, so only hashing every record shows that none is hidden."""
    head = transaction.query(HEAD)
    log.signer_of(head)
    end, signed_peaks, _ = head[0]
    size, peaks, found = start, _peaks_at(transaction, start), []
    for text in _texts(transaction, start, end):
        if mention in text:
            found.append(_read.parse(size, text))
        size, peaks = size + 1, _tree.append(peaks, size, text.encode(errors="replace"))[0]
    if (size, peaks) != (end, signed_peaks):
        raise Tampered("The audit log does not fit its signed head. Run `hookhost verify`.")
    return found, end


def _peaks_at(transaction: Transaction, size: int) -> bytes:
    """As stored. They need no check of their own, since wrong ones lead to another head."""
    levels = [level for level in reversed(range(size.bit_length())) if size >> level & 1]
    lasts = [(size >> level << level) - 1 for level in levels]
    stored, width = _hashes(transaction, lasts), _tree.HASH_SIZE
    return b"".join(
        stored.get(last, b"")[level * width :][:width].ljust(width)
        for level, last in zip(levels, lasts, strict=True)
    )


def _texts(transaction: Transaction, start: int, end: int) -> Iterator[Any]:
    sql = (
        f"SELECT position, {_read.SHORT_RECORD} FROM audit_log "
        "WHERE position >= ? AND position < ? ORDER BY position"
    )
    for first in range(start, end, _read.PAGE):
        for position, short in transaction.query(sql, (first, min(end, first + _read.PAGE))):
            yield str(_read.whole(transaction, "record", position, short))
