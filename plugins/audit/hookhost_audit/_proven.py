"""Reads records so that somebody who can edit the store, but lacks the key, cannot mislead us."""

from collections.abc import Iterator
from typing import Any

from hookhost import Transaction

from . import _read, _tree
from ._formats import Tampered
from ._log import HEAD, Log


def signed(transaction: Transaction, log: Log, audit_id: str) -> _read.Record | None:
    try:
        proof = _read.prove(transaction, log, audit_id)
    except Tampered:
        return None
    return dict(proof.record) if proof else None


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
    peaks = b""
    for level in reversed(range(size.bit_length())):
        if size >> level & 1:
            last = (size >> level << level) - 1
            rows = transaction.query("SELECT hashes FROM audit_log WHERE position = ?", (last,))
            hashes = rows[0][0] if rows and type(rows[0][0]) is bytes else b""
            peaks += hashes[level * _tree.HASH_SIZE :][: _tree.HASH_SIZE].ljust(_tree.HASH_SIZE)
    return peaks


def _texts(transaction: Transaction, start: int, end: int) -> Iterator[Any]:
    sql = (
        f"SELECT position, {_read.SHORT_RECORD} FROM audit_log "
        "WHERE position >= ? AND position < ? ORDER BY position"
    )
    for first in range(start, end, _read.PAGE):
        for position, short in transaction.query(sql, (first, min(end, first + _read.PAGE))):
            yield str(_read.whole(transaction, "record", position, short))
