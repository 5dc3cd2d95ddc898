"""Drops expired rows, without letting a clock that has leapt ahead drop those that still count."""

import time

from hookhost import Transaction

_ROWS = 512
_SECONDS = 60
_KEEP_LAPSED = 3600.0
_LEAP = 300


class Sweeper:
    """After a leap it keeps to the earlier clock, until the rows from then have expired."""

    def __init__(self, longest_window: float, lease: float) -> None:
        self._window, self._lease = longest_window, lease
        self._swept_at, self._unswept = 0.0, 0
        self._trusted: tuple[float, float] | None = None
        """A time of the store, and the monotonic time that went with it."""

    def before_adding(self, rows: int, transaction: Transaction) -> None:
        self._unswept += rows
        if abs(transaction.now - self._swept_at) <= _SECONDS and self._unswept < _ROWS // 4:
            return
        self._swept_at, self._unswept = transaction.now, 0
        now = self._safe_time(transaction)
        # Only so many, as every other writer is waiting.
        transaction.execute(
            "DELETE FROM ratelimit_charges WHERE expires <= COALESCE((SELECT expires FROM"
            " ratelimit_charges WHERE expires <= ? ORDER BY expires LIMIT 1 OFFSET ?), ?)",
            (now, _ROWS, now),
        )
        # A lapsed lease counts for nothing, but a process that was only held up can still renew it.
        transaction.execute("DELETE FROM ratelimit_slots WHERE expires < ?", (now - _KEEP_LAPSED,))

    def _safe_time(self, transaction: Transaction) -> float:
        now, tick = transaction.now, time.monotonic()
        then, then_tick = self._trusted = self._trusted or (self._last_used(transaction), tick)
        passed = tick - then_tick
        if now - (then + passed) > _LEAP and passed < max(self._window, self._lease):
            return then + passed
        self._trusted = now, tick
        return now

    def _last_used(self, transaction: Transaction) -> float:
        """The latest time that the rows vouch for, for a process that has seen no other."""
        now = transaction.now
        [found] = transaction.query(
            "SELECT (SELECT MAX(expires) FROM ratelimit_charges WHERE expires <= ?) - ?,"
            " (SELECT MAX(expires) FROM ratelimit_slots WHERE expires <= ?) - ?",
            (now + self._window, self._window, now + self._lease, self._lease),
        )
        return max((moment for moment in found if moment is not None), default=now)
