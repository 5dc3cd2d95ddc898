"""What the store needs from a database."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from .._model.errors import Finding, StoreError

T = TypeVar("T")
LOCK_TIMEOUT = 5.0
WRITE_IN_READ = "cannot be changed inside store.read. Use store.write"


class Temporary(StoreError):
    """A fault that is not the write's own, so that it may succeed later."""


class Locked(Temporary):
    """Another process has held a lock for too long."""


class Full(Temporary):
    """The database's disk is full."""


class ReadOnly(Temporary):
    """This process may not write to the store."""


class Connection(Protocol):
    """Used by one thread at a time. Faults of the database itself raise `StoreError`."""

    def watch_files(self) -> None:
        """This is the writer's connection: from now on, refuse a store that is no longer there."""

    def begin(self, *, write: bool) -> float:
        """Start a snapshot, or take the store's one write lock. Returns the store's time."""

    def without_writes(self, read: Callable[[], T]) -> T:
        """Call `read`, in which any statement that writes raises `StoreError`."""

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None: ...

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def tables(self) -> list[str]: ...

    def define(self, sql: str) -> None:
        """Run one statement of a migration, written with SQLite's `BLOB`."""

    def commit(self) -> None: ...

    def release(self, failed: Callable[[BaseException], None]) -> None:
        """Keep what was done since `SAVEPOINT job`.

        If some of it turns out to have failed, by `flush` at the latest, all of it is undone and
        `failed` is told.
        """

    def undo(self) -> None:
        """Drop `SAVEPOINT job` and what was done since, whatever has failed."""

    def flush(self) -> None:
        """Carry out what `execute` has held back."""

    def rollback(self) -> None: ...

    def usable(self) -> bool:
        """False once the connection has to be replaced."""

    def close(self) -> None: ...


class Engine(Protocol):
    def exists(self) -> bool:
        """False if there is nothing to read yet, and connecting would create it."""

    def connect(self) -> Connection: ...

    def check(self) -> list[Finding]:
        """What is unsafe about the database or its disk."""

    def sync(self) -> None:
        """Make everything committed so far, by any process, survive a power cut."""

    def scrub(self) -> None:
        """Remove what remains of deleted rows from the database's files."""
