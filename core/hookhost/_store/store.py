"""One database for all plugins, with writes that are serial across every process that shares it."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

from .._config.settings import StoreLocation
from .._model.errors import Finding, HookhostError, StoreError
from .._runtime.threads import off_loop
from .engine import LOCK_TIMEOUT, Connection, Engine
from .migrations import Migrations, apply_due, migrate
from .transaction import Transaction, apply
from .writer import Writer

T = TypeVar("T")
_MAX_READERS = 8


class Store:
    """The host's database, opened on first use and again after any fault.

    A plugin owns its tables through its `migrations` attribute: a list of SQL scripts that only
    ever grows. Faults of the database raise `StoreError`.
    """

    def __init__(self, location: StoreLocation, migrations: Migrations) -> None:
        self._location, self._migrations = location, migrations
        self._engine = engine_for(location)
        self._writer = Writer(
            self._engine, functools.partial(self._open, self._engine), keep_open=self.in_memory
        )
        self._readers: list[Connection] = []
        self._reader_permits: SimpleQueue[None] = SimpleQueue()  # Quicker than a Semaphore.
        for _ in range(_MAX_READERS):
            self._reader_permits.put(None)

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
        keep it short. A write that is cancelled before it starts does not happen. It runs again
        if another write spoils the commit that they share.
        """
        return self._writer.submit(function)

    def write_eventually(self, function: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """As `write`, for a record that is better late than lost. Cancelling only ends the wait.

        If the store is at fault, the wait ends with `StoreError` and the write is tried again
        until the host stops: rarely, also after a commit whose answer was lost.
        """
        return self._writer.submit(function, eventually=True)

    def read(self, function: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        """Run `function` in a thread on one snapshot, holding up no writer. It cannot write.

        A store that does not exist yet reads as empty, and is not created.
        """
        if self.in_memory:  # It has only the writer's connection.
            return self.write(lambda t: _read_on(t._connection, function, t.now))
        return off_loop(self._read, function)

    async def sync(self) -> None:
        """Make all that has been committed so far, by any process, survive a power cut."""
        await off_loop(self._engine.sync)

    async def scrub(self) -> None:
        """Remove what remains of deleted rows from the store's files."""
        await off_loop(self._engine.scrub)

    async def check(self) -> list[Finding]:
        """What is unsafe about the database or its disk, for `doctor` and a server's start."""
        return await off_loop(self._engine.check)

    async def close(self) -> None:
        """Finish the queued writes and let go of the database. Using the store opens it again."""
        await off_loop(self._close)

    def _open(self, engine: Engine) -> Connection:
        connection = engine.connect()
        try:
            migrate(connection, self._migrations)
        except BaseException:
            connection.close()
            raise
        return connection

    def _read(self, function: Callable[[Transaction], T]) -> T:
        try:
            self._reader_permits.get(timeout=LOCK_TIMEOUT)
        except Empty:
            raise StoreError("The store is busy with other reads. Try again soon.") from None
        connection, keep = None, True
        try:
            if (connection := self._idle_reader()) is None:
                keep = self._engine.exists()
                connection = self._open(self._engine if keep else engine_for(None))
            return _read_on(connection, function, connection.begin(write=False))
        finally:
            if connection is not None:
                try:
                    connection.rollback()
                except StoreError:
                    keep = False
                if keep:
                    self._readers.append(connection)
                else:
                    connection.close()
            self._reader_permits.put(None)

    def _idle_reader(self) -> Connection | None:
        try:
            while not (connection := self._readers.pop()).usable():
                connection.close()
        except IndexError:
            return None
        return connection

    def _close(self) -> None:
        while self._readers:
            self._readers.pop().close()
        self._writer.close()


def catch_up(store: Store) -> None:
    """Make the tables of a plugin that was turned on after the store was opened.

    Later writes queue behind this one, and later reads open a connection, which migrates.
    """
    with contextlib.suppress(IndexError):
        while True:
            store._readers.pop().close()
    store.write_eventually(lambda t: apply_due(t._connection, store._migrations)).cancel()


def _read_on(connection: Connection, function: Callable[[Transaction], T], now: float) -> T:
    transaction = Transaction(connection, now, {}, writing=False)
    return connection.without_writes(functools.partial(apply, function, transaction))


def engine_for(location: StoreLocation) -> Engine:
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
