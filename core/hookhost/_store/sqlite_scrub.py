"""Removes what remains of deleted rows from a SQLite store's files."""

import time
from pathlib import Path

from .._model.errors import StoreError
from .engine import LOCK_TIMEOUT, Connection


def scrub(connection: Connection, path: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT
    # Another process's own checkpoint makes this one give up without waiting.
    while connection.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
        if time.monotonic() > deadline:
            raise StoreError(
                f"A long read keeps old pages of {path} on disk. Try again when it has ended."
            )
        time.sleep(0.01)
