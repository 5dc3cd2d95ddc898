"""SQLite in WAL mode, shared by any number of processes."""

import contextlib
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._model.errors import StoreError
from .engine import LOCK_TIMEOUT, WRITE_IN_READ, ReadOnly
from .sqlite_scrub import scrub

# SQLite uses a key as the rowid, which saves an index, only if it is spelled the second way.
PORTABLE_KEY, ROW_KEY = "BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY"
_RESTORE = "is corrupt or not a hookhost store. Restore it from a backup, or move it aside"
_CAUSES = {
    sqlite3.SQLITE_BUSY: f"has been locked for {LOCK_TIMEOUT:g} s. End the process that holds it",
    sqlite3.SQLITE_FULL: "is on a full disk. Free some space",
    sqlite3.SQLITE_READONLY: "is read-only. Make it and its folder writable",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check its path and permissions",
    sqlite3.SQLITE_IOERR: "cannot be read or written. Check that the disk is sound and not full",
    sqlite3.SQLITE_CORRUPT: _RESTORE,
    sqlite3.SQLITE_NOTADB: _RESTORE,
}


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _fault(path: Path | None, error: sqlite3.Error) -> StoreError:
    cause = _CAUSES.get(_code(error), "refused a statement")
    kind = ReadOnly if _code(error) == sqlite3.SQLITE_READONLY else StoreError
    return kind(f"The store {path or 'in memory'} {cause} ({error}).")


def _identity(path: Path | str | None) -> tuple[int, int] | None:
    try:
        status = os.stat(path) if path else None
    except OSError:
        return None
    return status and (status.st_dev, status.st_ino)


class Sqlite:
    """A file, or memory when `path` is None."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._named_on_disk: tuple[int, int] | None = None

    def exists(self) -> bool:
        return self.path is None or os.path.lexists(self.path)

    def connect(self) -> "SqliteConnection":
        if self.path is not None and not self.path.exists():
            try:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                # Made by us for its mode, which SQLite copies to the WAL. Never opened when it
                # exists: closing a descriptor would drop this process's locks on the file.
                with contextlib.suppress(FileExistsError):
                    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY
                    os.close(os.open(os.path.realpath(self.path), flags, 0o600))
            except OSError as error:
                raise StoreError(
                    f"Cannot create the store {self.path}: {error.strerror}. Check [host] store "
                    "and HOOKHOST_RECEIPT_DB."
                ) from None
        return SqliteConnection(self.path)

    def sync(self) -> None:
        # Commits are only written to the WAL, which survives a kill but not a power cut. SQLite
        # holds no locks on that file, and syncs the main one itself when it moves pages there.
        if self.path is None:
            return
        log = Path(f"{os.path.realpath(self.path)}-wal")
        try:
            sync_file(log, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
            if sys.platform != "win32" and (identity := _identity(log)) != self._named_on_disk:
                sync_file(log.parent, os.O_RDONLY)
                self._named_on_disk = identity
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StoreError(f"Cannot sync the store {self.path}: {error.strerror}.") from None

    def scrub(self) -> None:
        if self.path is not None and self.exists():
            with contextlib.closing(self.connect()) as connection:
                scrub(connection, self.path)


def _visibly_damaged(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:  # Add a mark, or a bad byte could pass for a stored U+FFFD.
        return data.decode(errors="replace") + "\ufffd"


def sync_file(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            getattr(os, "fdatasync", os.fsync)(descriptor)
    finally:
        os.close(descriptor)


class SqliteConnection:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._name = path and str(path)
        self._file = _identity(self._name)
        self._broken = self._writing = self._in_read = False
        # WAL needs a file beside the store even to read, which an auditor's read-only copy
        # cannot have. With no WAL there, the main file is complete.
        self._sealed = bool(
            path and not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal")
        )
        address = f"{path.as_uri()}?immutable={self._sealed:d}" if path else "file::memory:"
        try:
            self.raw = sqlite3.connect(
                address,
                timeout=LOCK_TIMEOUT,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        except sqlite3.Error as error:
            raise _fault(path, error) from None

    def _prepare_to_write(self) -> None:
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
        # Each checkpoint syncs the disk. At SQLite's 1,000 pages, over one call in 100 would wait.
        self.execute("PRAGMA wal_autocheckpoint = 4000")
        self._writing = True

    def _failed(self, error: sqlite3.Error) -> StoreError:
        if self._in_read and _code(error) == sqlite3.SQLITE_READONLY:
            return StoreError(f"The store {self._path or 'in memory'} {WRITE_IN_READ} ({error}).")
        self._broken |= _code(error) in _CAUSES and self._path is not None
        return _fault(self._path, error)

    def begin(self, *, write: bool) -> float:
        if write and not self._writing:
            self._prepare_to_write()
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        return time.time()

    @contextlib.contextmanager
    def refusing_writes(self) -> Iterator[None]:
        self.execute("PRAGMA query_only = ON")
        self._in_read = True
        try:
            yield
        finally:
            self._in_read = False
            self.execute("PRAGMA query_only = OFF")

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
        # Writes to a file that was deleted or replaced would succeed, and be lost.
        return not (self._broken or self._sealed) and _identity(self._name) == self._file

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self.raw.close()
