"""Reads records so that somebody who can edit the store, but lacks the key, cannot mislead us."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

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
    path = _read.inclusion_path(transaction, position, size)
    data, root = str(text).encode(errors="replace"), _tree.root(peaks)
    is_proven = _tree.check_inclusion(data, position, size, path, root)
    return record if is_proven and record["id"] == _read.bare(audit_id) else None


class Head(NamedTuple):
    size: int
    peaks: bytes


def head_of(transaction: Transaction, log: Log) -> Head:
    """Raises `Tampered` unless our key signed it."""
    rows = transaction.query(HEAD)
    log.signer_of(rows)
    return Head(*rows[0][:2])


def select(
    transaction: Transaction, head: Head, start: int, end: int, wanted: Callable[[str], bool]
) -> list[tuple[int, str]]:
    """The wanted records from `start` to `end`, as text, with their positions.

    It hashes the others too, to show that none is hidden. Raises `Tampered`.
    """
    if start >= end:  # A reader may have an older snapshot than the one that led to `start`.
        return []
    before, after = list(_tree.subtrees(0, start)), list(_tree.subtrees(end, head.size))
    # The stored hashes need no check of their own: wrong ones would not add up to the signed head.
    stored = _read.hashes_at(transaction, [first + count - 1 for first, count in before + after])

    def top(first: int, count: int) -> bytes:
        at = (count.bit_length() - 1) * _tree.HASH_SIZE
        return stored.get(first + count - 1, b"")[at:][: _tree.HASH_SIZE].ljust(_tree.HASH_SIZE)

    size, peaks, found = start, b"".join(top(*subtree) for subtree in before), []
    for text in _texts(transaction, start, end):
        if wanted(text):
            found.append((size, text))
        size, peaks = size + 1, _tree.append(peaks, size, text.encode(errors="replace"))[0]
    for first, count in after:
        peaks = _tree.append_subtree(peaks, first, count, top(first, count))
    if (size, peaks) != (end, head.peaks):
        raise Tampered("The audit log does not fit its signed head. Run `hookhost verify`.")
    return found


def _texts(transaction: Transaction, start: int, end: int) -> Iterator[str]:
    sql = (
        f"SELECT position, {_read.SHORT_RECORD} FROM audit_log "
        "WHERE position >= ? AND position < ? ORDER BY position"
    )
    for first in range(start, end, _read.PAGE):
        for position, short in transaction.query(sql, (first, min(end, first + _read.PAGE))):
            yield str(_read.whole(transaction, "record", position, short))
