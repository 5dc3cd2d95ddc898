"""SQLite in WAL mode, shared by any number of processes."""

import contextlib
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .._model.errors import Finding, StoreError
from .engine import LOCK_TIMEOUT, WRITE_IN_READ, Full, Locked, ReadOnly
from .sqlite_files import (
    Header,
    Identity,
    check_disk,
    has_wal,
    identity,
    lock_holder,
    orphaned_wal,
    status_of,
    sync_file,
    uri,
)
from .sqlite_scrub import scrub
from .sqlite_watch import Watch

T = TypeVar("T")
# SQLite uses a key as the rowid, which saves an index, only if it is spelled the second way.
PORTABLE_KEY, ROW_KEY = "BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY"
# Each checkpoint syncs the disk. At SQLite's usual 4 MB, over one call in 100 would wait for one.
_MAX_WAL_BYTES = 16 * 2**20
_CANNOT_OPEN = "cannot be opened. Check its path and permissions"
_RESTORE = (
    "is corrupt or not a hookhost store. Leave its files as they are, and run `hookhost restore "
    "BACKUP` or set [host] store to a new path"
)
_CAUSES = {
    sqlite3.SQLITE_FULL: "is on a full disk. Free some space, but delete none of the store's files",
    sqlite3.SQLITE_READONLY: "is read-only. Make it and its folder writable",
    sqlite3.SQLITE_CANTOPEN: _CANNOT_OPEN,
    sqlite3.SQLITE_IOERR: "cannot be read or written. Check that the disk is healthy and not full",
    sqlite3.SQLITE_CORRUPT: _RESTORE,
    sqlite3.SQLITE_NOTADB: _RESTORE,
}


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


class Sqlite:
    """A file, or memory when `path` is None."""

    def __init__(self, path: Path | None) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # For RETURNING.
            raise StoreError(
                f"hookhost needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}"
                ". Use a newer Python, such as one from `uv python install`."
            )
        self.path = path
        self.watch: Watch | None = None
        """Set while a connection that has written is open."""
        self.synced_wal: Identity = None

    def exists(self) -> bool:
        if self.path is None or self.watch is not None or os.path.lexists(self.path):
            return True
        return has_wal(str(self.path))

    def connect(self) -> "SqliteConnection":
        if self.watch is not None:
            self.watch.check(save=False)
        if self.path is not None and not self.path.exists():
            real = os.path.realpath(self.path)
            if has_wal(real) and not self.path.exists():  # Another process may just have made both.
                raise orphaned_wal(real)
            try:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                # Made by us for its mode, which SQLite copies to the WAL.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(real, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            except OSError as error:
                raise StoreError(
                    f"Cannot create the store {self.path}: {error.strerror}. Check [host] store "
                    "and HOOKHOST_RECEIPT_DB."
                ) from None
        return SqliteConnection(self.path, self)

    def check(self) -> list[Finding]:
        return check_disk(self.path) if self.path else []

    def sync(self) -> None:
        # Commits are only written to the WAL, which survives a kill but not a power cut. SQLite
        # holds no locks on that file, and syncs the main one itself when it moves pages there.
        if self.path is None:
            return
        log = Path(f"{os.path.realpath(self.path)}-wal")
        try:
            sync_file(log, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
            if (
                sys.platform != "win32"
                and (file := identity(status_of(str(log)))) != self.synced_wal
            ):
                sync_file(log.parent, os.O_RDONLY)
                self.synced_wal = file
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StoreError(f"Cannot sync the store {self.path}: {error.strerror}.") from None

    def scrub(self) -> None:
        def connect() -> SqliteConnection:
            (connection := self.connect()).prepare_to_write()
            return connection

        if self.path is not None and self.exists():
            scrub(connect, self.path)


def _visibly_damaged(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:  # Add a mark, or a bad byte could pass for a stored U+FFFD.
        return data.decode(errors="replace") + "\ufffd"


def _version(path: str) -> tuple[object, ...]:
    status = status_of(path)
    return identity(status), status and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class SqliteConnection:
    _next_checkpoint = 0.0
    _copied_once = False

    def __init__(self, path: Path | None, engine: Sqlite | None = None) -> None:
        self._path, self._engine = path, engine
        self._real = os.path.realpath(path) if path else ""
        self._broken = self._writing = self._query_only = False
        self._header: Header | None = None
        self._watch: Watch | None = None
        self._opened = _version(self._real)
        # WAL needs a file beside the store even to read, which a read-only mount cannot have.
        # With no WAL there, the main file is complete, for as long as nobody changes it.
        self._unlocked = bool(path) and not (
            os.access(os.path.dirname(self._real), os.W_OK) or os.path.exists(f"{self._real}-wal")
        )
        try:
            self._header = Header(self._real) if path else None
            if self._header and has_wal(self._real) and self._header.says_no_wal():
                raise orphaned_wal(self._real)
            self.raw = sqlite3.connect(
                f"{uri(path)}?immutable={self._unlocked:d}" if path else "file::memory:",
                timeout=LOCK_TIMEOUT,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        except (OSError, sqlite3.Error, StoreError) as error:
            if self._header:
                self._header.close()
            if isinstance(error, StoreError):
                raise
            raise StoreError(f"The store {path} {_CANNOT_OPEN} ({error}).") from None

    def prepare_to_write(self) -> None:
        self.execute("PRAGMA wal_autocheckpoint = 0")  # See `checkpoint`.
        # Switching to WAL ignores the busy timeout, and several first starts may race for it.
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            try:
                self.raw.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self.raw.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._failed(error) from None
                time.sleep(0.005)
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute("PRAGMA secure_delete = ON")
        self.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
        self._writing = True

    def watch_files(self) -> None:
        if self._engine and self._header:
            if not self._writing:
                self.prepare_to_write()
            self.tables()  # Makes the -wal and -shm files.
            try:
                watch = Watch(self._real, self.raw, self._header)
            except OSError as error:
                raise StoreError(f"The store {self._path} {_CANNOT_OPEN} ({error}).") from None
            if identity(status_of(self._real)) != self._opened[0]:  # While we waited for a lock.
                watch.close()
                raise StoreError(f"The store {self._path} was moved as it was opened. Try again.")
            self._engine.watch = self._watch = watch

    def checkpoint(self) -> bool:
        """Copy the WAL into the main file. False if a reader still needs some of it.

        The write lock is held meanwhile. Before SQLite 3.51.3, a checkpoint that runs beside
        another process's commit can lose that commit (sqlite.org/wal.html#walresetbug).
        """
        self.execute("BEGIN IMMEDIATE")
        try:
            return self._copy_wal()
        finally:
            self.rollback()

    def _copy_wal(self) -> bool:
        with contextlib.closing(SqliteConnection(self._path)) as other:
            ((busy, frames, copied),) = other.query("PRAGMA wal_checkpoint(PASSIVE)")
        return bool(not busy and frames == copied)

    def _failed(self, error: sqlite3.Error) -> StoreError:
        code, place = _code(error), self._path or "in memory"
        self._check_unchanged()
        if self._query_only and code == sqlite3.SQLITE_READONLY:
            return StoreError(f"The store {place} {WRITE_IN_READ} ({error}).")
        if code == sqlite3.SQLITE_BUSY:
            holder = lock_holder(self._real)
            return Locked(f"The store {place} has been locked for {LOCK_TIMEOUT:g} s{holder}.")
        self._broken |= code in _CAUSES and self._path is not None
        kind = {sqlite3.SQLITE_READONLY: ReadOnly, sqlite3.SQLITE_FULL: Full}.get(code, StoreError)
        return kind(f"The store {place} {_CAUSES.get(code, 'refused a statement')} ({error}).")

    def _check_unchanged(self) -> None:
        """What was read without locks from a changing file proves nothing, good or bad."""
        if self._unlocked and _version(self._real) != self._opened:
            raise StoreError(
                f"The store {self._path} changed while it was read through a folder that is "
                "read-only. Try again, or read a copy from `hookhost store backup`."
            )

    def begin(self, *, write: bool) -> float:
        if write and self._watch:
            self._watch.check(save=True)
            if self._watch.wal_size() > _MAX_WAL_BYTES and time.monotonic() > self._next_checkpoint:
                # While a long read keeps the WAL from being reused, do not try at every commit.
                self._next_checkpoint = 0 if self.checkpoint() else time.monotonic() + 0.1
        elif write and not self._writing:
            self.prepare_to_write()
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        # Once after the first durable write, which begins the audit log. The main file alone then
        # shows that it had a log, and cannot pass for a new store if it is parted from its WAL.
        if write and not self._copied_once and self._engine and self._engine.synced_wal:
            self._copied_once = True
            with contextlib.suppress(StoreError):  # A fault that matters fails the write too.
                self._copy_wal()
        return time.time()

    def without_writes(self, read: Callable[[], T]) -> T:
        # Each switch makes SQLite compile all statements again, so a reader leaves it on. Only a
        # store in memory reads on the connection that writes.
        if not self._query_only:
            self.execute("PRAGMA query_only = ON")
            self._query_only = True
        try:
            return read()
        finally:
            self._check_unchanged()
            if self._path is None:
                self.execute("PRAGMA query_only = OFF")
                self._query_only = False

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        try:
            self.raw.execute(sql, params)
        except sqlite3.Error as error:
            raise self._failed(error) from None

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        try:
            return self.raw.execute(sql, params).fetchall()
        except sqlite3.Error as error:
            if not (str(error).startswith("Could not decode") and sql.startswith("SELECT")):
                raise self._failed(error) from None
        # Damaged text is for its owner to judge. Decoding so every time would slow every read.
        self.raw.text_factory = _visibly_damaged
        try:
            return self.query(sql, params)
        finally:
            self.raw.text_factory = str

    def tables(self) -> list[str]:
        found = self.query("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid")
        return [name for (name,) in found if not name.startswith("sqlite_")]

    def define(self, sql: str) -> None:
        self.execute(sql.replace(PORTABLE_KEY, ROW_KEY))

    def commit(self) -> None:
        self.execute("COMMIT")

    def release(self, failed: Callable[[BaseException], None]) -> None:
        self.execute("RELEASE job")

    def undo(self) -> None:
        self.execute("ROLLBACK TO job")
        self.execute("RELEASE job")

    def flush(self) -> None:
        """Nothing is held back."""

    def rollback(self) -> None:
        if self.raw.in_transaction:
            self.execute("ROLLBACK")

    def usable(self) -> bool:
        if self._watch:  # It is all that still leads to the files, if they are gone.
            return not self._broken or self._watch.problem() is not None
        if self._engine and self._engine.watch and self._engine.watch.problem():
            return False
        moved = identity(status_of(self._real)) != self._opened[0]
        return not (self._broken or self._unlocked or moved)

    def close(self) -> None:
        if self._engine and self._watch:
            with contextlib.suppress(StoreError):
                self.rollback()
                # If the whole folder is gone and nothing was refused, the owner meant it.
                self._watch.check(save=os.path.isdir(os.path.dirname(self._real)))
            self._watch.close()
            self._engine.watch = self._watch = None
        with contextlib.suppress(sqlite3.Error):
            self.raw.close()
        if self._header:
            self._header.close()
            self._header = None
