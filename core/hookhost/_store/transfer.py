"""Copies of a whole SQLite store. They need no plugin: the file itself says what tables it has."""

import contextlib
import itertools
import os
import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path

from .._model.errors import HookhostError, StoreError
from .engine import Connection
from .sqlite import PORTABLE_KEY, ROW_KEY, SqliteConnection
from .sqlite_files import sync_file
from .store import engine_for

Progress = Callable[[int, int], object]
"""Is told how much is done, and of how much."""
_STEPS_BETWEEN_REPORTS = 10_000


def _unseen(done: int, total: int) -> None:
    """Progress that nobody watches."""


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def backup(source: Path, target: Path, progress: Progress = _unseen) -> None:
    """Write one snapshot to `target`, which appears whole or not at all."""
    if os.path.lexists(target):
        raise HookhostError(f"{target} exists, and was left as it is. Name a new file.")
    try:
        descriptor, partial = tempfile.mkstemp(".partial", target.name, target.parent)
        os.close(descriptor)
        try:
            with contextlib.closing(SqliteConnection(source)) as connection:
                connection.tables()  # A fault of the store then raises with its own message.
                _watch_grow(connection, partial, progress)
                connection.raw.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(partial),))
            sync_file(Path(partial), os.O_RDWR)
            os.replace(partial, target)
        finally:
            Path(partial).unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", error)
        raise HookhostError(f"Cannot back up to {target}: {cause}. Nothing was written.") from None


def _watch_grow(connection: SqliteConnection, copy: str, progress: Progress) -> None:
    ((total,),) = connection.query(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )

    def report() -> int:
        progress(os.path.getsize(copy), total)
        return 0  # Go on.

    connection.raw.set_progress_handler(report, _STEPS_BETWEEN_REPORTS)


def copy(source: Path, url: str, progress: Progress = _unseen) -> dict[str, int]:
    """Copy everything to an empty PostgreSQL store in one transaction. Counts each table's rows."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise HookhostError("The target must be a postgresql:// URL. For a file, use `backup`.")
    with (
        contextlib.closing(SqliteConnection(source)) as old,
        contextlib.closing(engine_for(url).connect()) as new,
    ):
        new.begin(write=True)
        if found := new.tables():
            raise HookhostError(
                f"The target is not empty: it has the table {min(found)}. Nothing was copied. "
                "Use a new database or schema."
            )
        version = old.query("PRAGMA data_version")
        old.begin(write=False)
        _watch_rows(old, progress)
        counts = _copy_all(old, new)
        old.rollback()
        if old.query("PRAGMA data_version") != version:
            raise HookhostError(
                "The store was written to meanwhile, so the copy would lack receipts. Nothing was "
                "copied. Stop its servers and try again."
            )
        new.commit()
    return counts


def _watch_rows(connection: SqliteConnection, progress: Progress) -> None:
    tables = map(_quoted, connection.tables())
    total = sum(connection.query(f"SELECT count(*) FROM {table}")[0][0] for table in tables)
    read = itertools.count(1)

    def report(_cursor: object, row: object) -> object:
        progress(next(read), total)
        return row

    connection.raw.row_factory = report


def _copy_all(old: SqliteConnection, new: Connection) -> dict[str, int]:
    counts = {}
    for kind, name, definition in old.query(
        "SELECT type, name, sql FROM sqlite_master "
        "WHERE sql IS NOT NULL AND substr(name, 1, 7) != 'sqlite_' ORDER BY type != 'table', rowid"
    ):
        try:
            new.define(definition.replace(ROW_KEY, PORTABLE_KEY))
            if kind == "table":
                counts[name] = _copy_rows(old, new, name)
        except (StoreError, sqlite3.Error) as error:
            raise StoreError(f"Nothing was copied, because of the {kind} {name}. {error}") from None
    return counts


def _copy_rows(old: SqliteConnection, new: Connection, name: str) -> int:
    # PostgreSQL folds a name to lower case unless its definition quoted it.
    table = _quoted(name if name in new.tables() else name.lower())
    rows = old.raw.execute(f"SELECT * FROM {_quoted(name)}")
    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})"
    count = 0
    for row in rows:
        new.execute(insert, row)
        count += 1
    new.flush()  # So that a bad row is blamed on this table.
    return count
