"""Notices that a SQLite store was moved, removed or replaced under a process that writes to it."""

import contextlib
import logging
import os
import sqlite3
import time

from .._config.watch import has_settled
from .._model.errors import StoreError
from .sqlite_files import Header, identity, status_of

_log = logging.getLogger("hookhost")


class Watch:
    """Writing on would succeed, into files that no name leads to. So writes are refused until the
    files are back, and what the open connection can still read is saved."""

    def __init__(self, path: str, raw: sqlite3.Connection, header: Header) -> None:
        self._path, self._raw, self._header = path, raw, header
        self._files = [(n, identity(status_of(n))) for n in (path, f"{path}-wal", f"{path}-shm")]
        self._folder, self._saved = os.path.dirname(path), ""
        self._in_place: object = None
        """The state of the folder and the main file when all was last found in place."""
        # SQLite holds no locks on the WAL, so closing this descriptor drops none.
        self._wal = os.open(f"{path}-wal", os.O_RDONLY) if self._files[1][1] else None

    def wal_size(self) -> int:
        return 0 if self._wal is None else os.lseek(self._wal, 0, os.SEEK_END)

    def close(self) -> None:
        if self._wal is not None:
            os.close(self._wal)
            self._wal = None

    def problem(self) -> str | None:
        """A `stat` of the WAL makes its next write slower. So we first look at the folder, whose
        time changes whenever a file in it is moved, removed or replaced."""
        folder, main = status_of(self._folder), status_of(self._path)
        state = folder and main and (folder.st_mtime_ns, main.st_mtime_ns, identity(main))
        if state and state == self._in_place:
            return None
        for name, known in self._files:  # A read-only store may have only the first.
            if identity(status_of(name)) != known:
                return f"{name} was moved, removed or replaced"
        if self._header.says_no_wal():
            return f"{self._path} was overwritten with a backup"
        self._in_place = state if folder and has_settled(folder.st_mtime_ns) else None
        return None

    def check(self, *, save: bool) -> None:
        """Raises `StoreError` unless the files are in place. Only the writer may `save`."""
        if problem := self.problem():
            if save and not self._saved:
                self._save()
            kept = f" What it could still read is saved as {self._saved}." if self._saved else ""
            raise StoreError(
                f"The store's file {problem} while this server was using it.{kept} If you moved "
                "it, move it back. If not, stop the servers and run: hookhost restore "
                f"{self._saved or 'BACKUP'}"
            )
        if save and self._saved:  # The very same files are back, and a copy would escape pruning.
            with contextlib.suppress(OSError):
                os.unlink(self._saved)
            self._saved = ""

    def _save(self) -> None:
        target = f"{self._path}.rescued-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        try:
            os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
            os.close(os.open(target, os.O_CREAT | os.O_WRONLY, 0o600))
            with contextlib.closing(sqlite3.connect(target)) as copy:
                self._raw.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
        except (OSError, sqlite3.Error) as error:
            with contextlib.suppress(OSError):
                os.unlink(target)
            _log.error("The store is gone from %s, and cannot be saved: %s", self._path, error)
        else:
            self._saved = target
            _log.error("The store is gone from %s. It is saved as %s.", self._path, target)
