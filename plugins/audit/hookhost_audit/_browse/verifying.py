"""Checks the log as `hookhost verify` does, in small steps, for as long as somebody asks.

A pass reads every record. After it, each request has the new records checked, and the next pass
finds a change to an old one.
"""

import asyncio
import contextvars
import time
from typing import Any

from hookhost import HookhostError, Store, StoreError, Transaction

from .._formats import Checkpoint, Tampered
from .._log import CONTENT, HEAD, NOT_A_CALL, VERSION, Log, read_head, timestamp
from .._read import despite_rotation, whole
from .._verify import _ROWS, Pruned, _check_since, _compare, _Scan
from .lane import Lane

_STEP = 128
_ATTENTION_SECONDS = 30
# So that a long log is being read a twentieth of the time at most.
_LEAST_BETWEEN_PASSES, _TIMES_A_PASS = 10, 20


def _last_prune(transaction: Transaction) -> object:
    sql = f"SELECT max(position) FROM audit_log WHERE type = 'prune' AND {NOT_A_CALL}"
    return transaction.query(sql)


class _Pass:
    """A scan, and the signed head that it is to reach."""

    def __init__(self, transaction: Transaction, log: Log, since: Checkpoint | None) -> None:
        self.began, self.seconds = transaction.now, 0.0
        self.scan = _Scan(Pruned(transaction), since, None)
        self.prune, self._log = _last_prune(transaction), log
        self.aim(transaction)
        self.counts: list[int] | None = [
            transaction.query(f"SELECT count(*) FROM {table}")[0][0]
            for table in ("audit_log", "audit_content")
        ]

    def aim(self, transaction: Transaction) -> None:
        head = transaction.query(HEAD)
        self.size, self._peaks, self.checkpoint = read_head(head)
        self._key = self._log.signer_of(head).verifier

    def step(self, transaction: Transaction) -> None:
        scan, started = self.scan, time.monotonic()
        rows = transaction.query(_ROWS, (scan.size or -(2**63), min(_STEP, self.size - scan.size)))
        if not rows:
            _compare(scan, self.size, self._peaks)
        for row in rows:
            if "" in row[6:]:  # It may be a megabyte, so it ends the step.
                record = whole(transaction, "record", row[0], row[6])
                row = (*row[:6], record, whole(transaction, CONTENT, row[0], row[7]))
                scan.take(*row)
                break
            scan.take(*row)
        self.seconds += time.monotonic() - started

    def conclude(self) -> None:
        scan = self.scan
        _compare(scan, self.size, self._peaks)
        if not scan.keys or scan.keys[-1].text != self._key.text:
            raise Tampered("The head of the log is not signed by the log's own key.")
        if self.counts not in (None, [scan.size, scan.with_content]):
            raise Tampered("The store holds a record or content that has no place in the log.")
        if scan.newest_version > VERSION:
            raise HookhostError("The log has records from a newer release. Upgrade hookhost.")


class Verification:
    def __init__(self, store: Store, log: Log) -> None:
        self._store, self._log, self._lane = store, log, Lane(store, rest=4)
        self._verdict: dict[str, Any] = {"state": "checking"}
        self._pass: _Pass | None = None
        self._verified: tuple[Checkpoint, int] | None = None
        """The last head that passed, which the log must continue, and how many restores it had."""
        self._task: asyncio.Task[None] | None = None
        self._asked_at = self._next_pass = 0.0

    def verdict(self, again: bool) -> dict[str, Any]:
        asked_before, self._asked_at, now = self._asked_at, time.monotonic(), self._pass
        is_reading = now is not None and now.counts is not None
        if again and not is_reading:
            self._next_pass, self._verdict = 0, {"state": "checking"}
        if self._task is None or self._task.done():
            is_old = self._asked_at > asked_before + _ATTENTION_SECONDS
            if is_old and self._verdict["state"] == "verified":
                self._verdict = {"state": "checking"}
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        return self._verdict | (
            {"progress": now.scan.size / now.size} if now and is_reading else {}
        )

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        try:
            await despite_rotation(self._store, self._advance)
        except StoreError:
            self._verdict = {"state": "unchecked", "message": "The store cannot be reached."}
        except Exception as error:  # Whatever it is, an earlier "verified" must not stand.
            state = "tampered" if isinstance(error, Tampered) else "unchecked"
            self._verdict = {"state": state, "message": str(error)}
            self._plan_next_pass()
            self._pass = None

    def _plan_next_pass(self) -> None:
        seconds = self._pass.seconds if self._pass else 0
        self._next_pass = time.monotonic() + max(_LEAST_BETWEEN_PASSES, _TIMES_A_PASS * seconds)

    async def _advance(self) -> None:
        """Takes one round, from a new head to its verdict."""
        if not await self._lane.step(self._begin):
            return
        now = self._pass
        assert now is not None
        try:
            while now.scan.size < now.size:
                if time.monotonic() > self._asked_at + _ATTENTION_SECONDS:
                    return
                await self._lane.step(now.step)
            now.conclude()
        except Tampered:
            if await self._store.read(_last_prune) == now.prune:
                raise
            self._pass, self._next_pass = None, 0  # Content was pruned ahead of the scan.
            return
        if now.counts is not None:
            if self._verified and len(now.scan.restores) == self._verified[1]:
                _check_since(now.scan, self._verified[0])
            now.counts = None
            self._plan_next_pass()
        self._verified = now.checkpoint, len(now.scan.restores)
        if not self._next_pass:  # Somebody has asked meanwhile to have all of it read again.
            return
        self._verdict = {
            "state": "verified",
            "records": now.size,
            "read_at": timestamp(now.began),
            "key": now.scan.keys[-1].text,
            "message": " ".join(now.scan.restores),
        }

    def _begin(self, transaction: Transaction) -> bool:
        """Go on with a pass, follow the head after one, or start the next."""
        now, is_due = self._pass, time.monotonic() >= self._next_pass
        if now is not None and now.counts is not None:
            return True
        if now is not None and not is_due:
            now.aim(transaction)
            if now.size >= now.scan.size:
                return True
        elif not is_due:
            return False
        has_log = transaction.query(HEAD) or transaction.query("SELECT 1 FROM audit_log LIMIT 1")
        if not (has_log or self._verified):
            self._verdict = {"state": "empty"}
            return False
        self._pass = _Pass(transaction, self._log, self._verified and self._verified[0])
        return True
