"""Deletes rows while servers run, and then clears what is left of them in the store's files."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from hookhost import Store, StoreError, Transaction

from .spare_disk import disk_is_full

_QUICK_TO_REBUILD = 2**26


async def write_in_turn(store: Store, function: Callable[[Transaction], None]) -> None:
    """One of many writes. It leaves time for servers' writes, and makes room on a full disk."""
    started = time.monotonic()
    try:
        await store.write(function)
    except StoreError:
        if not (store.path and disk_is_full(store.path)):
            raise
        await store.scrub()  # Gives back the room that the WAL and the steps so far have taken.
        await store.write(function)
    # SQLite's lock has no queue, so a server only gets its turn if we stay away for a while.
    await asyncio.sleep(min(0.1, time.monotonic() - started))


async def wipe(store: Store) -> list[str]:
    """Returns a sentence on what may remain, if anything may."""
    try:
        if store.path is not None:
            await store.close()
            await asyncio.to_thread(_rebuild, store.path)
        await store.scrub()
    except (sqlite3.Error, StoreError) as error:
        is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        with contextlib.suppress(StoreError):
            if not isinstance(error, StoreError):
                await store.scrub()
        cause = "another process has the store open" if is_busy else str(error).rstrip(".")
        return [
            f"Copies may remain in the store's files: {cause}. To clear them, stop the servers "
            "and run this again."
        ]
    if store.path is None and not store.in_memory:
        return ["PostgreSQL keeps old copies in its own files until it overwrites them."]
    return []


def _rebuild(path: Path) -> None:
    """SQLite blanks a row that it deletes, but not a copy that it left when it once moved the row.

    Only writing the file anew clears those. A large one takes long enough for calls to be
    refused, so that is tried only if nobody else has it open.
    """
    address = f"{path.absolute().as_uri()}?mode=rw"
    with contextlib.closing(
        sqlite3.connect(address, 5, uri=True, isolation_level=None)
    ) as database:
        if path.stat().st_size > _QUICK_TO_REBUILD:
            database.executescript("PRAGMA busy_timeout = 0; PRAGMA locking_mode = EXCLUSIVE")
        database.executescript("PRAGMA secure_delete = ON; VACUUM")
