"""What goes wrong with one engine or the other, and what the store says and does then."""

import asyncio
import contextlib
import os
import signal
import sqlite3
import stat
import sys

import pytest

from hookhost import HookhostError, StoreError
from hookhost._store import sqlite
from support.notes import add, ids, lock_held, open_host


@pytest.fixture
def file(home):
    return home / "a folder ?#%" / "é.db"


@pytest.fixture
def engine(postgres):
    """The PostgreSQL engine's module, which needs psycopg."""
    from hookhost._store import postgres

    return postgres


async def test_a_read_creates_nothing_and_a_write_makes_private_files(file):
    async with open_host(str(file)) as host:
        assert await host.store.read(ids) == []
        assert not file.parent.exists()
        await host.store.write(add(1))
        assert {stat.S_IMODE(path.stat().st_mode) for path in file.parent.iterdir()} == {0o600}


async def test_a_file_that_is_no_store_is_named_and_left_alone(home):
    (file := home / "notes.txt").write_bytes(b"not a database" * 100)
    async with open_host(str(file)) as host:
        with pytest.raises(StoreError, match=r"notes\.txt is corrupt or not a hookhost store"):
            await host.store.write(add(1))
    assert file.read_bytes() == b"not a database" * 100


async def test_a_full_disk_fails_the_write_and_no_later_one(file):
    def overfill(transaction):
        transaction.query("PRAGMA max_page_count = 1")
        transaction.execute("INSERT INTO notes_all (id, raw) VALUES (1, ?)", (bytes(2**20),))

    async with open_host(str(file)) as host:
        with pytest.raises(StoreError, match="full disk"):
            await host.store.write(overfill)
        await host.store.write(add(2))
        assert await host.store.read(ids) == [2]


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
async def test_a_file_that_is_moved_from_a_long_unchanged_folder_is_missed_at_once(file, suffix):
    name, away = f"{file}{suffix}", file.with_name("away")
    async with open_host(str(file)) as host:
        await host.store.write(add(1))
        os.utime(file.parent, (0, 0))
        await host.store.write(add(2))
        os.rename(name, away)
        with pytest.raises(StoreError, match="was moved, removed or replaced"):
            await host.store.write(add(3))
        os.rename(away, name)
        await host.store.write(add(4))
        assert await host.store.read(ids) == [1, 2, 4]


async def test_writes_do_not_vanish_into_a_deleted_file(file):
    async with open_host(str(file)) as host:
        await host.store.write(add(1))
        for path in file.parent.iterdir():
            path.unlink()
        for attempt in (host.store.write, host.store.read):
            with pytest.raises(StoreError, match="was moved, removed or replaced"):
                await attempt(ids)
    async with open_host(str(*file.parent.iterdir())) as rescued:
        assert await rescued.store.read(ids) == [1]


async def test_only_a_durable_write_waits_for_the_disk(file, monkeypatch):
    synced = []
    monkeypatch.setattr(sqlite, "sync_file", lambda path, flags: synced.append(path.name))
    async with open_host(str(file)) as host:
        await host.store.write(add(1))
        assert synced == []
        await host.store.write(lambda t: (add(2)(t), t.durable()))
        assert synced[0] == f"{file.name}-wal"


async def test_scrub_leaves_no_trace_of_a_deleted_row(file):
    def on_disk():
        return any(b"forget me" in path.read_bytes() for path in file.parent.iterdir())

    async with open_host(str(file)) as host:
        insert = "INSERT INTO notes_all (id, body) VALUES (1, 'forget me')"
        await host.store.write(lambda t: t.execute(insert))
        await host.store.write(lambda t: t.execute("DELETE FROM notes_all"))
        assert on_disk()
        await host.store.scrub()
        assert not on_disk()


async def test_damaged_text_is_read_with_a_replacement_character(file):
    async with open_host(str(file)) as host:
        insert = "INSERT INTO notes_all (id, body) VALUES (1, CAST(x'61ff' AS TEXT))"
        await host.store.write(lambda t: t.execute(insert))
        assert await host.store.read(lambda t: t.query("SELECT body FROM notes_all")) == [("a��",)]


async def test_a_numeric_key_needs_no_index_of_its_own(file):
    async with open_host(str(file)) as host:
        await host.store.write(add(1))
    with contextlib.closing(sqlite3.connect(file)) as connection:
        assert connection.execute("PRAGMA index_list(notes_all)").fetchall() == []


def test_a_missing_driver_stops_the_start_with_an_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "hookhost._store.postgres", raising=False)
    with pytest.raises(HookhostError, match=r'pip install "psycopg\[binary\]"'):
        open_host("postgresql://127.0.0.1/hookhost")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://hookhost:s3cret@127.0.0.1:{port}/postgres",
        "postgres://127.0.0.1:{port}/postgres?user=hookhost&password=s3cret",
        "postgresql://hookhost:a@s3cret@127.0.0.1:{port}/postgres",
        "postgresql://localhost:s3cret/a@127.0.0.1:{port}/postgres",
        "postgresql://localhost:s3cret/a?application_name=b@127.0.0.1:{port}/postgres",
        "postgresql://hookhost:s3cret%zz@127.0.0.1:{port}/postgres",
        "postgresql://hookhost:s3cret@127.0.0.1:{port}/postgres?no_such_option=1",
        "mysql://hookhost:s3cret@127.0.0.1:{port}/postgres",
    ],
)
async def test_no_message_holds_the_password(postgres, url):
    async def use():
        async with open_host(url.format(port=postgres.port)) as host:
            await host.store.write(ids)

    with pytest.raises(HookhostError) as raised:
        await use()
    assert "s3cret" not in str(raised.value) and "store" in str(raised.value)


async def test_commits_are_synchronous_whatever_the_server_prefers(postgres):
    async with open_host(f"{postgres.new_store()}%20-csynchronous_commit%3Doff") as host:
        assert await host.store.write(lambda t: t.query("SHOW synchronous_commit")) == [("on",)]


async def test_a_table_that_is_still_tiny_is_planned_for_growth(postgres):
    async with open_host(postgres.new_store()) as host:
        await host.store.write(lambda t: (add(1)(t), t.execute("ANALYZE notes_all")))
        plan = await host.store.read(
            lambda t: t.query("EXPLAIN SELECT * FROM notes_all WHERE id=1")
        )
    assert "Index Scan" in plan[0][0]


async def test_time_comes_from_the_database(postgres):
    async with open_host(postgres.new_store()) as host:
        sql = "SELECT extract(epoch FROM now()), extract(epoch FROM clock_timestamp())"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("time.time", lambda: 0.0)
            now, [(began, later)] = await host.store.write(lambda t: (t.now, t.query(sql)))
    assert began <= now <= later


async def test_a_server_that_goes_fails_calls_and_one_that_returns_fails_none(postgres):
    location = postgres.new_store()
    async with open_host(location) as busy, open_host(location) as idle:
        for host in (busy, idle):
            await asyncio.gather(host.store.write(ids), host.store.read(ids))
        await busy.store.write(add(1))
        postgres.stop()
        try:
            for attempt in (busy.store.write, busy.store.read):
                with pytest.raises(StoreError, match=f"{postgres.port}/postgres cannot be reached"):
                    await attempt(ids)
        finally:
            postgres.start()
        for host in (busy, idle):
            assert [await host.store.write(ids), await host.store.read(ids)] == [[1], [1]]


async def test_a_server_that_hangs_is_given_up_on(postgres, engine, monkeypatch):
    def freeze_server(transaction):
        [(pid,)] = transaction.query("SELECT pg_backend_pid()")
        frozen.append(pid)
        os.kill(pid, signal.SIGSTOP)
        add(1)(transaction)
        ids(transaction)

    frozen = []
    async with open_host(postgres.new_store()) as host:
        await host.store.write(ids)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(engine, "_WRITING", 0.5)
                with pytest.raises(StoreError, match=r"no answer for 0\.5 s"):
                    await host.store.write(freeze_server)
        finally:
            os.kill(*frozen, signal.SIGCONT)
        assert await host.store.write(ids) == []


async def test_a_frozen_replica_loses_the_lock_and_its_write(postgres, engine, monkeypatch):
    async def freeze():
        async with lock_held(frozen.store):
            await other.store.write(add(2))

    location = postgres.new_store()
    async with open_host(location) as frozen, open_host(location) as other:
        await other.store.write(ids)
        shorter = tuple(step.replace("'10s'", "'500ms'") for step in engine._SETUP)
        monkeypatch.setattr(engine, "_SETUP", shorter)
        with pytest.raises(StoreError):
            await freeze()
        assert await frozen.store.write(ids) == [2]
