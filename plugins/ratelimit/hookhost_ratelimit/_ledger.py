"""What has been spent, in the store.

A rate keeps one row a call, numbered without gaps and expiring in that order. The budget of N
is spent exactly when the Nth row from the end has not expired, which takes two index look-ups
whatever N is. A call in flight holds a lease, which its process renews.
"""

import os
from collections.abc import Iterable

import attrs

from hookhost import Transaction

from ._process import has_ended
from ._rules import Limit

TABLES = """
CREATE TABLE ratelimit_charges (
    bucket TEXT NOT NULL,
    seq BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    call_id TEXT NOT NULL,
    PRIMARY KEY (bucket, seq)
);
CREATE INDEX ratelimit_charges_expires ON ratelimit_charges (expires);
CREATE TABLE ratelimit_slots (
    bucket TEXT NOT NULL,
    call_id TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    machine TEXT NOT NULL,
    pid BIGINT NOT NULL,
    PRIMARY KEY (bucket, call_id)
)
"""
SWEEP_ROWS = 512
_KEEP_LAPSED = 3600.0
_SLOT_RETRY = 1.0  # Nobody knows when a running call will end.


@attrs.define
class Charge:
    """One call's entry in the budget of a rate."""

    limit: Limit
    bucket: str
    call_id: str
    _seq: int = 0
    _expires: float = 0.0

    def wait(self, transaction: Transaction) -> float:
        """Seconds until the budget has room, or 0. Must come before `take`."""
        rows = transaction.query(
            "SELECT seq, expires, (SELECT expires FROM ratelimit_charges nth"
            " WHERE nth.bucket = newest.bucket AND nth.seq = newest.seq - ?)"
            " FROM ratelimit_charges newest WHERE bucket = ? ORDER BY seq DESC LIMIT 1",
            (self.limit.calls - 1, self.bucket),
        )
        seq, latest, room_at = rows[0] if rows else (0, 0.0, None)
        # Never before the previous row, even if the clock has been set back.
        self._seq, self._expires = seq + 1, max(transaction.now + self.limit.window, latest)
        return max(0.0, (room_at or 0.0) - transaction.now)

    def take(self, transaction: Transaction) -> None:
        transaction.execute(
            "INSERT INTO ratelimit_charges (bucket, seq, expires, call_id) VALUES (?, ?, ?, ?)",
            (self.bucket, self._seq, self._expires, self.call_id),
        )

    def give_back(self, transaction: Transaction) -> None:
        """Remove the row, if it was ever committed, and close the gap."""
        # `bucket || ''` keeps the search on the expiry index, off the bucket's many rows.
        for (seq,) in transaction.query(
            "DELETE FROM ratelimit_charges WHERE expires = ? AND call_id = ? AND bucket || '' = ?"
            " RETURNING seq",
            (self._expires, self.call_id, self.bucket),
        ):
            # By way of negative numbers, as the key must be unique after each single row.
            transaction.execute(
                "UPDATE ratelimit_charges SET seq = -seq WHERE bucket = ? AND seq > ?",
                (self.bucket, seq),
            )
            transaction.execute(
                "UPDATE ratelimit_charges SET seq = -seq - 1 WHERE bucket = ? AND seq < 0",
                (self.bucket,),
            )


@attrs.frozen
class Slot:
    """One call's place among those in flight."""

    limit: Limit
    bucket: str
    call_id: str
    machine: str
    lease: float

    def wait(self, transaction: Transaction) -> float:
        """Seconds after which to try again, or 0 if a slot is free."""
        holders = transaction.query(
            "SELECT machine, pid, COUNT(*) FROM ratelimit_slots WHERE bucket = ? AND expires > ?"
            " GROUP BY machine, pid",
            (self.bucket, transaction.now),
        )
        held = sum(count for _, _, count in holders)
        for machine, pid, count in holders:
            if held >= self.limit.calls and machine and machine == self.machine and has_ended(pid):
                held -= count
        return _SLOT_RETRY if held >= self.limit.calls else 0.0

    def take(self, transaction: Transaction) -> None:
        transaction.execute(
            "INSERT INTO ratelimit_slots (bucket, call_id, expires, machine, pid)"
            " VALUES (?, ?, ?, ?, ?)",
            (self.bucket, self.call_id, transaction.now + self.lease, self.machine, os.getpid()),
        )

    def give_back(self, transaction: Transaction) -> None:
        transaction.execute(
            "DELETE FROM ratelimit_slots WHERE bucket = ? AND call_id = ?",
            (self.bucket, self.call_id),
        )


def renew(slots: Iterable[Slot], transaction: Transaction) -> None:
    for slot in slots:
        transaction.execute(
            "UPDATE ratelimit_slots SET expires = ? WHERE bucket = ? AND call_id = ?",
            (transaction.now + slot.lease, slot.bucket, slot.call_id),
        )


def sweep(transaction: Transaction) -> None:
    """Drop the oldest expired rows; only so many, as every other writer is waiting."""
    now = transaction.now
    transaction.execute(
        "DELETE FROM ratelimit_charges WHERE expires <= COALESCE((SELECT expires FROM"
        " ratelimit_charges WHERE expires <= ? ORDER BY expires LIMIT 1 OFFSET ?), ?)",
        (now, SWEEP_ROWS, now),
    )
    # A lapsed lease counts for nothing, but a process that was only held up can still renew it.
    transaction.execute("DELETE FROM ratelimit_slots WHERE expires < ?", (now - _KEEP_LAPSED,))
