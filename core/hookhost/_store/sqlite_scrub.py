"""Removes what remains of deleted rows from a SQLite store's files, and frees their space.

Servers may be at work, so nothing here holds the write lock for long, or while it waits.
"""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from .._model.errors import StoreError
from .engine import LOCK_TIMEOUT, Connection
from .sqlite_files import has_wal

_INCREMENTAL = 2
_STEP_PAGES = 256
_QUICK_TO_REBUILD = 2**25


class StillInUse(StoreError, TimeoutError):
    """Nothing is wrong with the store, and scrubbing it later will do."""


class _Writer(Connection, Protocol):
    def checkpoint(self) -> bool: ...


def scrub(connect: Callable[[], _Writer], path: Path) -> None:
    with contextlib.closing(connect()) as connection:
        _empty_wal(connection, path)
        if _number(connection, "auto_vacuum") == _INCREMENTAL:
            _shrink(connection)
        else:
            # Without room or time for this, the free pages are still blank, and will be reused.
            with contextlib.suppress(StoreError):
                _rebuild(connection)
    with contextlib.closing(connect()) as connection:  # A rebuild keeps its locks until it closes.
        _empty_wal(connection, path)


def _number(connection: Connection, pragma: str) -> int:
    return int(connection.query(f"PRAGMA {pragma}")[0][0])


def _empty_wal(connection: _Writer, path: Path) -> None:
    """The first write after a full checkpoint starts the WAL again, and ours also cuts it short.

    SQLite's own TRUNCATE would go on without the write lock if that is taken, which is not safe.
    """
    deadline, real = time.monotonic() + LOCK_TIMEOUT, os.path.realpath(path)
    connection.query("PRAGMA journal_size_limit = 0")
    while has_wal(real):
        if connection.checkpoint():
            connection.begin(write=True)
            connection.execute(f"PRAGMA user_version = {_number(connection, 'user_version')}")
            connection.commit()
            if os.path.getsize(f"{real}-wal") < 2 * _number(connection, "page_size"):
                return  # It holds the one page that we wrote.
        if time.monotonic() > deadline:
            raise StillInUse(
                f"A long read keeps old pages of {path} on disk. Try again when it has ended."
            )
        time.sleep(0.01)


def _shrink(connection: _Writer) -> None:
    for _ in range(0, _number(connection, "freelist_count"), _STEP_PAGES):
        started = time.monotonic()
        connection.begin(write=True)
        for _ in range(_STEP_PAGES):  # Python may stop this statement after its first page.
            connection.query("PRAGMA incremental_vacuum(1)")
        connection.commit()
        # SQLite's lock has no queue, so a server only gets its turn if we stay away for a while.
        time.sleep(min(0.1, time.monotonic() - started))
        connection.checkpoint()  # Keeps the WAL small.


def _rebuild(connection: Connection) -> None:
    """A store made without auto_vacuum can only shrink by being written anew, which turns it on."""
    pages, free = _number(connection, "page_count"), _number(connection, "freelist_count")
    size = _number(connection, "page_size")
    if free * size < 2**22 and free * 4 < pages:
        return
    if (pages - free) * size > _QUICK_TO_REBUILD:
        # This fails while anyone else has the store open, and holds up nobody in doing so.
        connection.query("PRAGMA busy_timeout = 0")
        connection.query("PRAGMA locking_mode = EXCLUSIVE")
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.execute("VACUUM")
