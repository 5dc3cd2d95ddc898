"""What has been spent, in the store.

A rate keeps one row a call, numbered without gaps and expiring in that order. The budget of N
is spent exactly when the Nth row from the end has not expired, which takes two index look-ups
whatever N is. A call in flight holds a lease, which its process renews.

A row that expires more than a window from now is "ahead": the clock was wrong when it was written,
or is wrong now. Nobody can tell which, so such rows are left as they are and count for one more
window. By then they have expired on either clock.
"""

import os
import re
from collections.abc import Collection, Iterable

import attrs

from hookhost import Transaction

from ._process import has_ended
from ._rules import MAX_LEASE, Limit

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
_FROM_THE_END = (
    "(SELECT expires FROM ratelimit_charges nth"
    " WHERE nth.bucket = newest.bucket AND nth.seq = newest.seq - ?)"
)
_NEWEST = (
    f"SELECT seq, expires, {_FROM_THE_END}, {_FROM_THE_END}"
    " FROM ratelimit_charges newest WHERE bucket = ? ORDER BY seq DESC LIMIT 1"
)
_MAX_SPARE = 256
_SLOT_RETRY = 1.0  # Nobody knows when a running call will end.
_JITTER = 1.0
_RELEASE = "DELETE FROM ratelimit_slots WHERE bucket = ? AND call_id = ?"
# While rows are ahead, a new one has two times of the present clock before its call id: when those
# rows stop counting, and when it does. Its `expires` keeps the order for the other clock.
_NOTE = re.compile(r"@(\d+\.\d+) (\d+\.\d+) ")


def _noted(call_id: str) -> tuple[float, float] | tuple[None, None]:
    match = _NOTE.match(call_id)
    return (float(match[1]), float(match[2])) if match else (None, None)


@attrs.define
class Charge:
    """One call's entry in the budget of a rate."""

    limit: Limit
    bucket: str
    call_id: str
    needs_repair: bool = False
    """`wait` found rows ahead whose last window has yet to be started."""
    ahead_until: float | None = None
    """When the rows that `wait` found ahead stop counting."""
    _seq: int = 0
    _expires: float = 0.0
    _note: str = ""
    _spare: int = 0
    """How many more calls are known to have room. In the same commit, those need no query."""

    def wait(self, transaction: Transaction) -> float:
        """Seconds until the budget has room, or 0. Must come before `take`."""
        seq, latest, room_at = self._look(transaction)
        end = transaction.now + self.limit.window
        self._seq, self._expires = seq + 1, max(end, latest)
        self.needs_repair, self.ahead_until, self._note = False, None, ""
        if latest > end + _JITTER:
            room_at, self._spare = self._room_while_ahead(transaction, room_at or 0.0, end), 0
        return max(0.0, (room_at or 0.0) - transaction.now)

    def _look(self, transaction: Transaction) -> tuple[int, float, float | None]:
        """The newest row's number and expiry, and the expiry of the Nth from the end."""
        earlier: Charge | None = transaction.shared.get((Charge, self.bucket))
        if earlier and earlier._spare and earlier.limit == self.limit:
            self._spare = earlier._spare - 1
            return earlier._seq, earlier._expires, None
        nth, spare = self.limit.calls - 1, min(_MAX_SPARE, self.limit.calls // 2)
        rows = transaction.query(_NEWEST, (nth, nth - spare, self.bucket))
        seq, latest, room_at, spare_at = rows[0] if rows else (0, 0.0, None, None)
        self._spare = spare if (spare_at or 0.0) <= transaction.now else 0
        return seq, latest, room_at

    def _room_while_ahead(self, transaction: Transaction, room_at: float, end: float) -> float:
        until, own = self._note_on(transaction, self._seq - 1)
        if until is None or own is None or own > end + _JITTER:
            until, self.needs_repair = end, True
        self.ahead_until, self._note = until, f"@{until!r} {end!r} "
        theirs, own = self._note_on(transaction, self._seq - self.limit.calls)
        return own if own is not None and theirs == until else min(room_at, until)

    def _note_on(self, transaction: Transaction, seq: int) -> tuple[float | None, float | None]:
        sql = "SELECT call_id FROM ratelimit_charges WHERE bucket = ? AND seq = ?"
        rows = transaction.query(sql, (self.bucket, seq))
        return _noted(rows[0][0] if rows else "")

    def repair(self, transaction: Transaction) -> None:
        """Start the last window of the rows that are ahead, as `take` would have."""
        probe = Charge(self.limit, self.bucket, "")
        probe.wait(transaction)
        if probe.needs_repair:
            transaction.execute(
                "UPDATE ratelimit_charges SET call_id = ? || call_id WHERE bucket = ? AND seq = ?",
                (probe._note, self.bucket, probe._seq - 1),
            )

    def take(self, transaction: Transaction) -> None:
        if self.ahead_until is not None and self.ahead_until <= transaction.now:
            self._adopt_clock(transaction, self.ahead_until)
        transaction.execute(
            "INSERT INTO ratelimit_charges (bucket, seq, expires, call_id) VALUES (?, ?, ?, ?)",
            (self.bucket, self._seq, self._expires, self._note + self.call_id),
        )
        transaction.shared[Charge, self.bucket] = self

    def _adopt_clock(self, transaction: Transaction, until: float) -> None:
        """The present clock has lasted a whole window, so every row now expires by it."""
        update = "UPDATE ratelimit_charges SET expires = ? WHERE bucket = ? AND "
        transaction.execute(update + "expires > ?", (until, self.bucket, until))
        for seq, call_id in transaction.query(
            "SELECT seq, call_id FROM ratelimit_charges WHERE bucket = ? AND call_id LIKE ?",
            (self.bucket, f"@{until!r} %"),
        ):
            transaction.execute(update + "seq = ?", (_noted(call_id)[1], self.bucket, seq))
        self._expires, self._note = transaction.now + self.limit.window, ""

    def give_back(self, transaction: Transaction) -> None:
        """Remove the row, if it was ever committed, and close the gap. Safe to repeat."""
        transaction.shared.pop((Charge, self.bucket), None)
        # `bucket || ''` keeps the search on the expiry index, off the bucket's many rows.
        for (seq,) in transaction.query(
            "DELETE FROM ratelimit_charges WHERE expires = ? AND call_id = ? AND bucket || '' = ?"
            " RETURNING seq",
            (self._expires, self._note + self.call_id, self.bucket),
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


@attrs.define
class Slots:
    """What the slots of one host have in common."""

    machine: str
    lease: float
    external_lease: float
    ended: set[tuple[str, str]] = attrs.Factory(set)
    """The bucket and id of calls that have ended, until their rows are known to be gone."""


@attrs.define
class Slot:
    """One call's place among those in flight."""

    limit: Limit
    bucket: str
    call_id: str
    machine: str
    lease: float
    slots: Slots
    needs_repair: bool = False
    """`wait` found a slot with a longer lease than anybody takes."""
    taken: bool = False

    def wait(self, transaction: Transaction) -> float:
        """Seconds after which to try again, or 0 if a slot is free."""
        holders = transaction.query(
            "SELECT machine, pid, COUNT(*), MAX(expires) FROM ratelimit_slots"
            " WHERE bucket = ? AND expires > ? GROUP BY machine, pid",
            (self.bucket, transaction.now),
        )
        if sum(count for _, _, count, _ in holders) < self.limit.calls:
            return 0.0
        self.needs_repair = max(last for *_, last in holders) > self._horizon(transaction)
        ours = self.slots.machine
        dead = {(ours, pid) for at, pid, _, _ in holders if ours and at == ours and has_ended(pid)}
        if dead or self.slots.ended:
            rows = transaction.query(
                "SELECT machine, pid, call_id FROM ratelimit_slots"
                " WHERE bucket = ? AND expires > ?",
                (self.bucket, transaction.now),
            )
            held = sum(
                (machine, pid) not in dead and (self.bucket, call_id) not in self.slots.ended
                for machine, pid, call_id in rows
            )
            if held < self.limit.calls:
                return 0.0
        return _SLOT_RETRY

    def _horizon(self, transaction: Transaction) -> float:
        return transaction.now + max(MAX_LEASE, self.slots.external_lease) + _JITTER

    def repair(self, transaction: Transaction) -> None:
        """Cut leases that are ahead to their usual length, unless the holder is on this machine."""
        update = "UPDATE ratelimit_slots SET expires = ? WHERE bucket = ? AND expires > ? AND "
        now, slots, which = transaction.now, self.slots, (self.bucket, self._horizon(transaction))
        longest = max(slots.lease, slots.external_lease)
        transaction.execute(update + "machine = ''", (now + longest, *which))
        transaction.execute(update + "machine != ?", (now + slots.lease, *which, slots.machine))

    def take(self, transaction: Transaction) -> None:
        self.taken = True
        transaction.execute(
            "INSERT INTO ratelimit_slots (bucket, call_id, expires, machine, pid)"
            " VALUES (?, ?, ?, ?, ?)",
            (self.bucket, self.call_id, transaction.now + self.lease, self.machine, os.getpid()),
        )

    def give_back(self, transaction: Transaction) -> None:
        transaction.execute(_RELEASE, (self.bucket, self.call_id))


def renew(slots: Iterable[Slot], transaction: Transaction) -> None:
    for slot in slots:
        if (slot.bucket, slot.call_id) not in slot.slots.ended:
            transaction.execute(
                "UPDATE ratelimit_slots SET expires = ? WHERE bucket = ? AND call_id = ?",
                (transaction.now + slot.lease, slot.bucket, slot.call_id),
            )


def release(ended: Collection[tuple[str, str]], transaction: Transaction) -> None:
    """Free what is left of the slots of calls that have ended. As a rule, nothing is."""
    for slot in transaction.query("SELECT bucket, call_id FROM ratelimit_slots"):
        if slot in ended:
            transaction.execute(_RELEASE, slot)
