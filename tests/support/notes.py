"""A plugin with one table, for tests of the store."""

import asyncio
import contextlib
import threading

from hookhost import Host, hookimpl
from support import PATIENCE

TABLE = "CREATE TABLE notes_all (id BIGINT PRIMARY KEY, body TEXT, raw BLOB, at DOUBLE PRECISION)"


def open_host(location, *migrations):
    class Notes:
        @hookimpl
        def check_call(self, call):
            pass

    Notes.migrations = list(migrations or [TABLE])
    return Host([Notes], config={"host": {"store": location}})


def add(number):
    return lambda t: t.execute("INSERT INTO notes_all (id) VALUES (?)", (number,))


def ids(transaction):
    return [n for (n,) in transaction.query("SELECT id FROM notes_all ORDER BY id")]


@contextlib.asynccontextmanager
async def lock_held(store):
    """Writes made inside wait, and then share a commit."""
    held, release = threading.Event(), threading.Event()
    writing = store.write(lambda t: (held.set(), release.wait(PATIENCE)))
    await asyncio.to_thread(held.wait, PATIENCE)
    try:
        yield
    finally:
        release.set()
        await writing
