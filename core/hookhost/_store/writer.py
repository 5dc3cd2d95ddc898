"""The one thread that writes. It commits together all that has queued up meanwhile."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from .._model.errors import StoreError
from .._runtime.threads import settle, start_thread
from .engine import LOCK_TIMEOUT, Connection, Engine
from .transaction import Transaction, apply

_MAX_BATCH = 256


class _Job:
    """One queued write, and how it ended."""

    def __init__(self, function: Callable[[Transaction], Any], eventually: bool) -> None:
        self._function, self.eventually = function, eventually
        self.future: asyncio.Future[Any] = asyncio.Future()
        self.transaction: Transaction | None = None
        self.value: Any = None
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        self.error = error

    def run(self, connection: Connection, now: float, *, alone: bool) -> None:
        """Raises only if the whole transaction is lost."""
        self.transaction = Transaction(connection, now)
        if not alone:
            connection.execute("SAVEPOINT job")
        try:
            self.value = apply(self._function, self.transaction)
            if not alone:
                connection.release(self.fail)
        except BaseException as error:
            if alone:
                raise
            try:
                connection.undo()
            except StoreError:
                raise error from None  # The database has given up the whole transaction.
            self.fail(error)


class Writer:
    """With `keep_open`, the connection outlives `close`. A store in memory needs that."""

    def __init__(self, engine: Engine, connect: Callable[[], Connection], *, keep_open: bool):
        self._engine, self._connect, self._keep_open = engine, connect, keep_open
        self._lock = threading.Lock()
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()
        """None asks the thread to end once it has nothing to do."""
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None

    def submit(
        self, function: Callable[[Transaction], Any], *, eventually: bool = False
    ) -> "asyncio.Future[Any]":
        job = _Job(function, eventually)
        with self._lock:
            self._thread = self._thread or start_thread(self._work)
            self._inbox.put(job)
        return job.future

    def close(self) -> None:
        if (thread := self._thread) is not None:
            self._inbox.put(None)
            thread.join(2 * LOCK_TIMEOUT)

    def _work(self) -> None:
        while True:
            if (first := self._inbox.get()) is not None:
                self._commit([first])
                first = None  # An idle thread should not keep the last call's content alive.
                continue
            with self._lock:
                if self._inbox.empty():
                    if self._connection is not None and not self._keep_open:
                        self._connection.close()
                        self._connection = None
                    self._thread = None
                    return
                self._inbox.put(None)

    def _gather(self, batch: list[_Job]) -> None:
        while len(batch) < _MAX_BATCH and not self._inbox.empty():
            if (job := self._inbox.get()) is None:
                self._inbox.put(None)
                return
            batch.append(job)

    def _commit(self, batch: list[_Job]) -> None:
        """Run the first job and all that queue up while it waits for the lock, as one commit."""
        try:
            if self._connection is not None and not self._connection.usable():
                self._connection.close()
                self._connection = None
            try:
                self._connection = connection = self._connection or self._connect()
                now = connection.begin(write=True)
            finally:
                self._gather(batch)
            alone = len(batch) == 1
            for job in batch:
                if job.eventually or not job.future.cancelled():
                    job.run(connection, now, alone=alone)
            if not alone:
                connection.flush()  # PostgreSQL reports failed statements only now.
            whole = Transaction(connection, now)
            for job in batch:
                if job.transaction and job.error is None:
                    whole._last += job.transaction._last
                    whole._durable |= job.transaction._durable
            for last in dict.fromkeys(whole._last):
                if apply(last, whole) is False:
                    raise StoreError(
                        "A before_commit function returned False. It must raise to fail."
                    )
            connection.commit()
            if whole._durable:
                self._engine.sync()
        except BaseException as error:
            for job in batch:
                job.fail(error)
            if self._connection is not None:
                with contextlib.suppress(StoreError):
                    self._connection.rollback()
        for job in batch:
            settle(job.future, job.value, job.error)
