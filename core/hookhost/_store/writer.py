"""The one thread that writes. It commits together all that has queued up meanwhile."""

import asyncio
import contextlib
import functools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from .._model.errors import HookhostError, StoreError
from .._runtime.threads import settle, start_thread
from .engine import LOCK_TIMEOUT, Connection, Engine, Full, Locked, Temporary
from .transaction import Transaction, apply

_log = logging.getLogger("hookhost")
MAX_OVERDUE = 10_000
_MAX_BATCH = 256
_RETRY_SECONDS = 0.25
_REST_PER_SECOND_LOST = 4
_PATIENCE = 1.5 * LOCK_TIMEOUT


class _Job:
    """One queued write, and how it ended."""

    def __init__(self, function: Callable[[Transaction], Any], eventually: bool) -> None:
        self._function, self.eventually = function, eventually
        self.future: asyncio.Future[Any] = asyncio.Future()
        self.transaction: Transaction
        self.value: Any = None
        self.error: BaseException | None = None
        self.queued, self.store_failed = time.monotonic(), False

    def run(self, transaction: Transaction) -> None:
        self.transaction, self.error, self.store_failed = transaction, None, False
        if self.eventually or not self.future.cancelled():
            self.value = apply(self._function, transaction)


class Writer:
    """With `keep_open`, the connection outlives `close`. A store in memory needs that."""

    def __init__(self, engine: Engine, connect: Callable[[], Connection], *, keep_open: bool):
        self._engine, self._connect, self._keep_open = engine, connect, keep_open
        self._lock = threading.Lock()
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()
        """None asks the thread to end once it has nothing to do."""
        self._overdue: list[_Job] = []
        """Jobs that met a fault of the store, and must still be written."""
        self._aside: deque[_Job] = deque()
        """Likewise, for a fault of their own: their table is locked, or a statement timed out."""
        self._next_retry = 0.0
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None

    def submit(
        self, function: Callable[[Transaction], Any], *, eventually: bool = False
    ) -> "asyncio.Future[Any]":
        job = _Job(function, eventually)
        with self._lock:
            try:
                self._thread = self._thread or start_thread(self._work)
            except HookhostError as error:  # The next write tries again, and takes this one along.
                job.future.set_exception(StoreError(f"The store cannot be written. {error}"))
                self._overdue += [job] * (eventually and len(self._overdue) < MAX_OVERDUE)
            else:
                self._inbox.put(job)
        return job.future

    def close(self) -> None:
        if (thread := self._thread) is not None:
            self._inbox.put(None)
            thread.join(3 * LOCK_TIMEOUT)

    def _work(self) -> None:
        while True:
            while self._aside and time.monotonic() > self._next_retry:
                if not (self._retry_one() and self._inbox.empty()):
                    break
            try:
                is_behind = self._overdue or self._aside
                first = self._inbox.get(timeout=_RETRY_SECONDS if is_behind else None)
            except Empty:
                if self._overdue:
                    self._write([])
                continue
            if first is not None:
                self._write([first])
                first = None  # An idle thread should not keep the last call's content alive.
            elif self._finish():
                return

    def _finish(self) -> bool:
        """Try the overdue jobs a last time, and end the thread unless more work has come."""
        for _ in range(2):
            if self._overdue:
                self._write([])
        give_up = time.monotonic() + 2 * LOCK_TIMEOUT
        for _ in range(len(self._aside)):
            if time.monotonic() < give_up:
                self._retry_one()
        with self._lock:
            if not self._inbox.empty():
                if (job := self._inbox.get()) is not None:
                    self._inbox.put(job)
                self._inbox.put(None)
                return False
            if lost := [*self._overdue, *self._aside]:
                _log.error("%d records could not be stored: %s", len(lost), lost[0].error)
            if self._connection is not None and not self._keep_open:
                self._connection.close()
                self._connection = None
            self._thread, self._overdue, self._aside = None, [], deque()
            return True

    def _write(self, new: list[_Job]) -> None:
        batch = new
        if self._overdue:
            batch, self._overdue = self._overdue[:_MAX_BATCH] + new, self._overdue[_MAX_BATCH:]
        self._commit(batch, gather=True)
        if len(batch) == 1 and (job := batch[0]).error is None:
            return settle(job.future, job.value, None)
        again = [job for job in batch if job.store_failed and job.eventually]
        if again or self._overdue:
            # The oldest stay: they are of calls that ran, and later ones of calls that did not.
            self._overdue = sorted(again + self._overdue, key=lambda job: job.queued)[:MAX_OVERDUE]
        for job in batch:
            # A lock often ends soon, so the reply of a call that ran waits for one more try.
            waits = isinstance(job.error, Locked) and time.monotonic() - job.queued < _PATIENCE
            if not (waits and job.eventually and job.store_failed):
                settle(job.future, job.value, job.error)
            if job.eventually and not job.store_failed and isinstance(job.error, Temporary):
                self._aside += [job] * (len(self._aside) < MAX_OVERDUE)
        return None

    def _retry_one(self) -> bool:
        """Try a job that was set aside, and return whether it is done with.

        A try that fails has held up all other writes, so a longer rest follows it.
        """
        job, started = self._aside.popleft(), time.monotonic()
        self._commit([job], gather=False)
        if failed := job.store_failed or isinstance(job.error, Temporary):
            self._aside.append(job)
            self._next_retry = (now := time.monotonic()) + _REST_PER_SECOND_LOST * (now - started)
        return not failed

    def _begin(self) -> tuple[Connection, float]:
        if self._connection is not None and not self._connection.usable():
            self._connection.close()
            self._connection = None
        if self._connection is None:
            connection = self._connect()
            try:
                connection.watch_files()
            except StoreError:
                connection.close()
                raise
            self._connection = connection
        return self._connection, self._connection.begin(write=True)

    def _gather(self, batch: list[_Job]) -> None:
        while len(batch) < _MAX_BATCH and not self._inbox.empty():
            if (job := self._inbox.get()) is None:
                self._inbox.put(None)
                return
            batch.append(job)

    def _commit(self, batch: list[_Job], *, gather: bool) -> None:
        """Run these jobs, and any that queue up while they wait for the lock, as one commit."""
        began = False
        try:
            try:
                connection, now = self._begin()
            finally:
                if gather:
                    self._gather(batch)
            began = True
            whole = _run_all(batch, connection, now)
            connection.commit()
        except BaseException as error:
            if self._connection is not None:
                with contextlib.suppress(StoreError):
                    self._connection.rollback()
            store_failed = not (began and connection.usable()) or isinstance(error, Full)
            for job in batch:
                job.error, job.store_failed = error, store_failed and isinstance(error, StoreError)
                if not store_failed and len(batch) > 1:  # One job caused it. Find out which.
                    self._commit([job], gather=False)
            return
        if whole._durable:
            _after_commit([self._engine.sync], batch)
        for job in batch:
            if job.error is None and job.transaction is not whole:
                _after_commit(job.transaction._after, [job])
        _after_commit(whole._after, batch)


def _after_commit(functions: list[Callable[[], object]], jobs: list[_Job]) -> None:
    """One that fails is reported to the jobs that asked for it, and the others still run."""
    for function in functions:
        try:
            function()
        except BaseException as error:
            for job in jobs:
                job.error = job.error or error


def _run_all(batch: list[_Job], connection: Connection, now: float) -> Transaction:
    """Returns a transaction that has what all the successful jobs asked for around the commit."""
    whole = Transaction(connection, now, {})
    if len(batch) == 1:
        batch[0].run(whole)
    else:
        _run_each_in_a_savepoint(batch, connection, whole)
    for last in dict.fromkeys(whole._last):
        if apply(last, whole) is False:
            raise StoreError("A before_commit function returned False. It must raise to fail.")
    return whole


def _run_each_in_a_savepoint(batch: list[_Job], connection: Connection, whole: Transaction) -> None:
    """A job that fails is undone alone. Raises only if the whole transaction is lost."""
    spoilt: list[BaseException] = []

    def failed_late(job: _Job, left_notes: bool, error: BaseException) -> None:
        job.error = error
        if left_notes:  # A later job may have relied on them.
            spoilt.append(error)

    for job in batch:
        connection.execute("SAVEPOINT job")
        try:
            job.run(Transaction(connection, whole.now, whole.shared))
            connection.release(functools.partial(failed_late, job, bool(whole.shared)))
        except Full:
            raise
        except BaseException as error:
            try:
                connection.undo()
            except StoreError:
                raise error from None  # The database has given up the whole transaction.
            job.error = error
            whole.shared.clear()
    connection.flush()  # PostgreSQL reports failed statements only now.
    if spoilt:
        raise spoilt[0]
    for job in batch:
        if job.error is None:
            whole._last += job.transaction._last
            whole._durable |= job.transaction._durable
