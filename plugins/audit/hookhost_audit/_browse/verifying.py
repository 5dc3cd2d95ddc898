"""Checks the log as `hookhost verify` does, in small steps, for as long as somebody asks.

A pass reads every record. After it, each request has the new records checked, and the next pass
finds a change to an old one.
"""

import asyncio
import contextvars
import functools
import time
from typing import Any

from hookhost import HookhostError, Store, StoreError, Transaction

from .._formats import Checkpoint, Tampered
from .._log import HEAD, VERSION, Log, read_head, timestamp
from .._read import despite_rotation, last_of_type
from .._verify import ROWS, Pruned, Scan
from .pacing import PacedReader

_STEP = 128
# A pass stops when nobody has asked for the verdict for this long.
_ATTENTION_SECONDS = 30
# The pause between two passes: at least 10 seconds, and 20 times as long as a pass takes.
_LEAST_BETWEEN_PASSES, _TIMES_A_PASS = 10, 20


_last_prune = functools.partial(last_of_type, "prune")


class _Pass:
    """A scan, and the signed head that it is to reach."""

    def __init__(self, transaction: Transaction, log: Log, since: Checkpoint | None) -> None:
        self.began, self.seconds = transaction.now, 0.0
        self.scan = Scan(Pruned(transaction), since, None)
        self.prune, self._log = _last_prune(transaction), log
        self.move_to_head(transaction)
        self.counts: list[int] | None = [
            transaction.query(f"SELECT count(*) FROM {table}")[0][0]
            for table in ("audit_log", "audit_content")
        ]

    def move_to_head(self, transaction: Transaction) -> None:
        head = transaction.query(HEAD)
        self.size, self._peaks, self.checkpoint = read_head(head)
        self._key = self._log.signer_of(head).verifier

    def step(self, transaction: Transaction) -> None:
        scan, started = self.scan, time.monotonic()
        rows = transaction.query(ROWS, (scan.size or -(2**63), min(_STEP, self.size - scan.size)))
        if not rows:  # Records are missing, so this raises.
            scan.check_head(self.size, self._peaks, self.checkpoint)
        for row in rows:
            scan.take(transaction, row)
            if "" in row[6:]:  # A long record may be a megabyte, so it ends the step.
                break
        self.seconds += time.monotonic() - started

    def conclude(self) -> None:
        scan = self.scan
        scan.check_head(self.size, self._peaks, self.checkpoint)
        if scan.keys[-1].text != self._key.text:
            raise Tampered("The head of the log is not signed by the log's own key.")
        if self.counts not in (None, [scan.size, scan.with_content]):
            raise Tampered("The store holds a record or content that has no place in the log.")
        if scan.newest_version > VERSION:
            raise HookhostError("The log has records from a newer release. Upgrade hookhost.")


class Verification:
    def __init__(self, store: Store, log: Log) -> None:
        self._store, self._log, self._reader = store, log, PacedReader(store, rest=4)
        self._verdict: dict[str, Any] = {"state": "checking"}
        self._pass: _Pass | None = None
        self._verified: tuple[Checkpoint, int] | None = None
        """The last head that passed, which the log must continue, and how many restores it had."""
        self._task: asyncio.Task[None] | None = None
        self._asked_at = self._next_pass = 0.0

    def verdict(self, again: bool) -> dict[str, Any]:
        asked_before, self._asked_at, current = self._asked_at, time.monotonic(), self._pass
        is_reading = current is not None and current.counts is not None
        if again and not is_reading:
            self._next_pass, self._verdict = 0, {"state": "checking"}
        if self._task is None or self._task.done():
            is_old = self._asked_at > asked_before + _ATTENTION_SECONDS
            if is_old and self._verdict["state"] == "verified":
                self._verdict = {"state": "checking"}
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        return self._verdict | (
            {"progress": current.scan.size / current.size} if current and is_reading else {}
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
        """Read the signed head, check the records up to it, and set the verdict."""
        if not await self._reader.step(self._begin):
            return
        current = self._pass
        assert current is not None
        try:
            while current.scan.size < current.size:
                if time.monotonic() > self._asked_at + _ATTENTION_SECONDS:
                    return
                await self._reader.step(current.step)
            current.conclude()
        except Tampered:
            if await self._store.read(_last_prune) == current.prune:
                raise
            self._pass, self._next_pass = None, 0  # Content was pruned ahead of the scan.
            return
        if current.counts is not None:
            if self._verified and len(current.scan.restores) == self._verified[1]:
                current.scan.check_continues(self._verified[0])
            current.counts = None
            self._plan_next_pass()
        self._verified = current.checkpoint, len(current.scan.restores)
        if not self._next_pass:  # Somebody has asked meanwhile to have all of it read again.
            return
        self._verdict = {
            "state": "verified",
            "records": current.size,
            "read_at": timestamp(current.began),
            "key": current.scan.keys[-1].text,
            "message": " ".join(current.scan.restores),
        }

    def _begin(self, transaction: Transaction) -> bool:
        """Resume a pass, extend a finished one to the new head, or start one. False if not due."""
        current, is_due = self._pass, time.monotonic() >= self._next_pass
        if current is not None and current.counts is not None:
            return True
        if current is not None and not is_due:
            current.move_to_head(transaction)
            if current.size >= current.scan.size:
                return True
        elif not is_due:
            return False
        has_log = transaction.query(HEAD) or transaction.query("SELECT 1 FROM audit_log LIMIT 1")
        if not (has_log or self._verified):
            self._verdict = {"state": "empty"}
            return False
        self._pass = _Pass(transaction, self._log, self._verified and self._verified[0])
        return True
