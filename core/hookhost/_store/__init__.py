"""One database for all plugins, with writes that are serial across every process that shares it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from .._errors import HookhostError, StoreError
from .._threads import off_loop, settle
from .engine import LOCK_TIMEOUT, Connection, Engine
from .migrations import migrate

T = TypeVar("T")

_MAX_BATCH = 256
_MAX_READERS = 8
_OWN_TABLES = (
    "CREATE TABLE hookhost_tickets (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);"
    "CREATE TABLE hookhost_tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE,"
    " actor TEXT NOT NULL, group_names TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,"
    " expires DOUBLE PRECISION, revoked DOUBLE PRECISION)",
)


class Transaction:
    """What a function given to the store works with. Valid only until that function returns.

    Write SQL that SQLite and PostgreSQL share, with `?` for each parameter.
    """

    __slots__ = ("_connection", "_durable", "_last", "now")

    def __init__(self, connection: Connection, now: float) -> None:
        self.now = now
        """Seconds since the epoch, on the clock that all users of the store share."""
        self._connection = connection
        self._durable = False
        self._last: list[Callable[[Transaction], object]] = []

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        """Run a statement. Its failure may only be raised by a later one, or by the commit."""
        self._connection.execute(sql, params)

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run a statement and return all its rows."""
        return self._connection.query(sql, params)

    def durable(self) -> None:
        """Have this write synced to disk before it returns. Any write survives a killed process."""
        self._durable = True

    def before_commit(self, function: Callable[["Transaction"], object]) -> None:
        """Run `function` last, and only once however many writes in the same commit ask for it."""
        self._last.append(function)


class _Job:
    """One queued write, and how it ended."""

    def __init__(
        self, function: Callable[[Transaction], Any], future: "asyncio.Future[Any]", insist: bool
    ):
        self._function, self.future, self.insist = function, future, insist
        self.transaction: Transaction | None = None
        self.value: Any = None
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        self.error = error

    def run(self, transaction: Transaction, *, alone: bool) -> None:
        """Raises only if the whole transaction is lost."""
        self.transaction, connection = transaction, transaction._connection
        if not alone:
            connection.execute("SAVEPOINT job")
        try:
            self.value = self._function(transaction)
            if self.value is not None and asyncio.iscoroutine(self.value):
                self.value.close()
                raise HookhostError("A write must be a plain function, not async.")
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


class Store:
    """The host's database, opened on first use and again after any fault.

    A plugin owns its tables through its `migrations` attribute: a list of SQL scripts that only
    ever grows. Faults of the database raise `StoreError`.
    """

    def __init__(self, location: Path | str | None) -> None:
        self._location = location
        self._owners: dict[str, Sequence[str]] = {"host": _OWN_TABLES}
        self._lock = threading.Lock()
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()
        self._writer: threading.Thread | None = None
        self._connection: Connection | None = None
        self._readers: list[Connection] = []
        self._reader_room = threading.Semaphore(_MAX_READERS)
        self._engine = _engine_for(location)

    @property
    def path(self) -> Path | None:
        """The SQLite file; None for a store in memory or on a server."""
        return self._location if isinstance(self._location, Path) else None

    @property
    def in_memory(self) -> bool:
        """Whether everything is lost when the process ends. Keep keys in memory too, then."""
        return self._location is None

    def write(self, function: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """Queue `function` to run in a thread, holding the write lock. Await it for the commit.

        If it raises, its changes are undone. It shares the lock with every other process, so
        keep it short. A write that is cancelled before it starts does not happen.
        """
        return self._queue(function, insist=False)

    def _queue(self, function: Callable[[Transaction], T], *, insist: bool) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.Future()
        with self._lock:
            self._inbox.put(_Job(function, future, insist))
            if self._writer is None:
                self._writer = threading.Thread(target=self._work, name="store", daemon=True)
                self._writer.start()
        return future

    def read(self, function: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """Run `function` in a thread on one snapshot, holding up no writer. It must not write.

        A store that does not exist yet reads as empty, and is not created.
        """
        return self.write(function) if self.in_memory else off_loop(self._read, function)

    async def sync(self) -> None:
        """Make all that has been committed so far, by any process, survive a power cut."""
        await off_loop(self._engine.sync)

    async def scrub(self) -> None:
        """Remove what remains of deleted rows from the store's files."""
        await off_loop(self._engine.scrub)

    def _declare(self, owner: str, migrations: Sequence[str]) -> None:
        if isinstance(migrations, str):
            raise HookhostError(f"Plugin {owner!r}: migrations must be a list of SQL scripts.")
        if isinstance(migrations, list | tuple) and migrations:
            self._owners[owner] = migrations

    def _open(self, engine: Engine) -> Connection:
        connection = engine.connect()
        try:
            migrate(connection, self._owners)
        except BaseException:
            connection.close()
            raise
        return connection

    def _read(self, function: Callable[[Transaction], T]) -> T:
        if not self._reader_room.acquire(timeout=LOCK_TIMEOUT):
            raise StoreError("The store is busy with other reads. Try again soon.")
        connection, keep = None, True
        try:
            with contextlib.suppress(IndexError):
                while not (connection := self._readers.pop()).usable():
                    connection.close()
                    connection = None
            if connection is None:
                keep = self._engine.exists()
                connection = self._open(self._engine if keep else _engine_for(None))
            return function(Transaction(connection, connection.begin(write=False)))
        finally:
            if connection is not None:
                with contextlib.suppress(StoreError):
                    connection.rollback()
                if keep and connection.usable():
                    self._readers.append(connection)
                else:
                    connection.close()
            self._reader_room.release()

    def _work(self) -> None:
        while True:
            if (first := self._inbox.get()) is not None:
                self._commit([first])
                first = None  # An idle thread should not keep the last call's content alive.
                continue
            with self._lock:
                if self._inbox.empty():
                    if self._connection is not None and not self.in_memory:
                        self._connection.close()
                        self._connection = None
                    self._writer = None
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
                self._connection = connection = self._connection or self._open(self._engine)
                now = connection.begin(write=True)
            finally:
                self._gather(batch)
            alone = len(batch) == 1
            for job in batch:
                if job.insist or not job.future.cancelled():
                    job.run(Transaction(connection, now), alone=alone)
            if not alone:
                connection.flush()  # Only now is it known which of them failed.
            whole = Transaction(connection, now)
            for job in batch:
                if job.transaction and job.error is None:
                    whole._last += job.transaction._last
                    whole._durable |= job.transaction._durable
            for last in dict.fromkeys(whole._last):
                last(whole)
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

    def _close(self) -> None:
        """Finish queued writes and let go of the database. Using the store opens it again."""
        while self._readers:
            self._readers.pop().close()
        if (writer := self._writer) is not None:
            self._inbox.put(None)
            writer.join(2 * LOCK_TIMEOUT)


def _engine_for(location: Path | str | None) -> Engine:
    if not isinstance(location, str):
        from .sqlite import Sqlite

        return Sqlite(location)
    if not location.startswith(("postgresql://", "postgres://")):
        raise HookhostError("[host] store must be the path of a file or a postgresql:// URL.")
    try:
        from .postgres import Postgres
    except ImportError:
        raise HookhostError(
            'A PostgreSQL store needs psycopg. Install it with: pip install "psycopg[binary]"'
        ) from None
    return Postgres(location)
