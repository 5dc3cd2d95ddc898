"""Moves a SQLite store to another disk and back, since even deleting rows needs room.

Each move copies the store, syncs the copy, and then renames a link or a file over the store's
name. So wherever the process is killed, that name leads to every record.
"""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from hookhost import HookhostError, Store

from .._files import sync_folder

_PREFIX = "pruning-"


def disk_is_full(path: Path) -> bool:
    """Whether there may be too little room for the WAL, which grows to 16 MB and one more write."""
    try:
        return shutil.disk_usage(path).free < 2**26
    except OSError:
        return False


@contextlib.asynccontextmanager
async def moved_to(folder: Path, store: Store) -> AsyncIterator[None]:
    if store.path is None or not store.path.exists():
        raise HookhostError("--spare is for a SQLite store, and there is none here. Leave it out.")
    await store.close()
    name = store.path
    for _ in range(40):  # Follow the owner's links, but not one that a killed prune has left.
        if not name.is_symlink() or name.readlink().name.startswith(_PREFIX):
            break
        name = name.parent / name.readlink()
    if not name.is_symlink():
        await asyncio.to_thread(_move_out, name, folder.resolve())
    try:
        yield
    finally:
        await store.close()
        await asyncio.to_thread(_move_back, name)


def _move_out(name: Path, folder: Path) -> None:
    link = name.with_name(f"{name.name}.moving")
    with _alone(name, f"Cannot move the store {name} to {folder}") as source:
        descriptor, copy = tempfile.mkstemp(".db", _PREFIX, folder)
        os.close(descriptor)
        try:
            _copy(source, name, Path(copy))
            _remove(name, ".moving", "-shm")  # Frees room for the link. SQLite rebuilds -shm.
            link.symlink_to(copy)
            os.replace(link, name)
        except (OSError, sqlite3.Error):
            os.remove(copy)
            raise
        sync_folder(name.parent)
    _remove(name, "-wal")


def _move_back(name: Path) -> None:
    away, copy = name.resolve(), name.with_name(f"{name.name}.moving")
    failure = f"The store is whole and in use at {away}, through the link {name}. Keep both. It "
    with _alone(away, f"{failure}cannot be moved back yet") as source:
        # SQLite would apply a WAL that a killed prune had left here to the file that comes back.
        _remove(name, ".moving", "-wal", "-shm")
        try:
            copy.touch(0o600)
            _copy(source, away, copy)
            os.replace(copy, name)
        finally:
            copy.unlink(missing_ok=True)
        sync_folder(name.parent)
    _remove(away, "", "-wal", "-shm")


@contextlib.contextmanager
def _alone(path: Path, failure: str) -> Iterator[sqlite3.Connection]:
    """The only connection to a store. In this mode SQLite needs no disk to read its WAL."""
    try:
        address = f"{path.absolute().as_uri()}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, 1, uri=True)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.executescript("BEGIN EXCLUSIVE; COMMIT")
            yield connection
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            cause = "it is open elsewhere. Stop its servers and followers, and run this again"
        else:
            cause = f"{getattr(error, 'strerror', error)}. Fix that, and run this again"
        raise HookhostError(f"{failure}: {cause}.") from None


def _copy(source: sqlite3.Connection, original: Path, target: Path) -> None:
    """Page for page, with all that the WAL holds. SQLite syncs the copy as it commits."""
    with contextlib.closing(sqlite3.connect(target)) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA fullfsync = ON")
        source.backup(copy)
    shutil.copymode(original, target)
    if sys.platform != "win32" and (owner := original.stat()).st_uid != target.stat().st_uid:
        os.chown(target, owner.st_uid, owner.st_gid)
    sync_folder(target.parent)


def _remove(path: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
