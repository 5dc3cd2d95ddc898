"""Removes what remains of deleted rows from a SQLite store's files, and frees their space.

Servers may be at work, so nothing here holds the write lock for long, or while it waits.
"""

import contextlib
import time
from pathlib import Path

from .._model.errors import StoreError
from .engine import LOCK_TIMEOUT, Connection

_INCREMENTAL = 2
_STEP_PAGES = 256
_QUICK_TO_REBUILD = 2**25


class StillInUse(StoreError, TimeoutError):
    """Nothing is wrong with the store, and scrubbing it later will do."""


def scrub(connection: Connection, path: Path) -> None:
    _empty_wal(connection, path)
    if _number(connection, "auto_vacuum") == _INCREMENTAL:
        _shrink(connection)
    else:
        # Without room or time for this, the free pages are still blank, and will be reused.
        with contextlib.suppress(StoreError):
            _rebuild(connection)
    _empty_wal(connection, path)


def _number(connection: Connection, pragma: str) -> int:
    return int(connection.query(f"PRAGMA {pragma}")[0][0])


def _empty_wal(connection: Connection, path: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT
    # TRUNCATE holds the write lock while it copies pages and while it waits for readers. So
    # PASSIVE, which takes no such lock, does the copying, and we do the waiting.
    connection.query("PRAGMA busy_timeout = 0")
    while any(
        connection.query(f"PRAGMA wal_checkpoint({mode})")[0][0] for mode in ("PASSIVE", "TRUNCATE")
    ):
        if time.monotonic() > deadline:
            raise StillInUse(
                f"A long read keeps old pages of {path} on disk. Try again when it has ended."
            )
        time.sleep(0.01)
    connection.query(f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1000:.0f}")


def _shrink(connection: Connection) -> None:
    for _ in range(0, _number(connection, "freelist_count"), _STEP_PAGES):
        started = time.monotonic()
        connection.begin(write=True)
        for _ in range(_STEP_PAGES):  # Python may stop this statement after its first page.
            connection.query("PRAGMA incremental_vacuum(1)")
        connection.commit()
        # SQLite's lock has no queue, so a server only gets its turn if we stay away for a while.
        time.sleep(min(0.1, time.monotonic() - started))
        connection.query("PRAGMA wal_checkpoint(PASSIVE)")  # Keeps the WAL small.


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
    try:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("VACUUM")
    finally:
        connection.query("PRAGMA locking_mode = NORMAL")
