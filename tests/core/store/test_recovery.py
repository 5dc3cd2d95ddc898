"""A call that ran gets its outcome, and a fault's damage ends with the fault."""

import asyncio
import sqlite3
import threading
from pathlib import Path, PureWindowsPath

import pytest

from hookhost import HookhostError, Host, Tool
from hookhost._runtime import threads
from hookhost._store import sqlite
from hookhost._store.sqlite_files import uri
from support import PATIENCE
from support.audit import audited, id_of, records
from support.notes import add, ids, lock_held, open_host
from support.pipeline import plugin


async def outcome_of(host, result):
    async with asyncio.timeout(PATIENCE):
        while not (found := await records(host, id=id_of(result), type="outcome")):
            await asyncio.sleep(0.05)
    return [record["outcome"] for record in found]


@pytest.mark.parametrize(
    "spoiler",
    [
        lambda t: t.before_commit(lambda _: 1 / 0),
        lambda t: t.before_commit(lambda last: last.execute("SELEKT")),
        lambda t: t.query("ROLLBACK"),
    ],
    ids=["before_commit", "its statement", "rollback"],
)
async def test_a_write_that_spoils_a_shared_commit_fails_alone(store_location, spoiler):
    async with open_host(store_location) as host:
        async with lock_held(host.store):
            writes = [host.store.write(job) for job in (add(1), spoiler, add(2))]
        first, _, last = await asyncio.gather(*writes, return_exceptions=True)
        assert (first, last, await host.store.read(ids)) == (None, None, [1, 2])


async def test_another_plugins_failing_commit_does_not_cost_the_outcome(store_location):
    spoiler = plugin("a", after_call=lambda: lambda t: t.before_commit(lambda _: 1 / 0))
    async with audited(spoiler, store=store_location) as host:
        for result in await asyncio.gather(*[host.call("look") for _ in range(10)]):
            assert result.meta["hookhost/after_call_failed"] == ["a"]
            assert await outcome_of(host, result) == ["ok"]


@pytest.mark.parametrize("stops_meanwhile", [False, True])
async def test_an_outcome_waits_out_a_locked_store(home, monkeypatch, stops_meanwhile):
    def lock(arguments, call):
        holder.execute("BEGIN IMMEDIATE")

    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.5)
    async with audited(Tool("lock", lock), host={"hook_timeout": 0.7}) as host:
        await host.call("look")
        holder = sqlite3.connect(home / "hookhost.db", check_same_thread=False)
        result = await host.call("lock")
        assert "may not be on record" in result.text
        threading.Timer(0.5, holder.close).start()
        if not stops_meanwhile:
            await outcome_of(host, result)
    async with audited() as host:
        assert await outcome_of(host, result) == ["ok"]


async def test_an_outcome_is_stored_once_the_database_is_back(postgres):
    crash = Tool("crash", lambda *_: postgres.stop())
    async with audited(crash, store=postgres.new_store()) as host:
        try:
            result = await host.call("crash")
        finally:
            postgres.start()
        assert await outcome_of(host, result) == ["ok"]


async def test_a_failed_thread_start_fails_only_the_calls_that_meet_it(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    async with audited() as host:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            refused = await host.call("look")
        assert "refused a new thread" in refused.text
        assert not (await host.call("look")).is_error
        assert await outcome_of(host, refused) == ["refused"]


async def test_hung_plain_tools_take_no_thread_from_the_store(monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 3)
    monkeypatch.setattr("hookhost._pipeline.execute.tool_threads", threads.Pool("plain tools"))
    release = threading.Event()
    hangs = Tool("hangs", lambda *_: release.wait(PATIENCE), timeout=0.05)
    async with audited(hangs) as host:
        results = [await host.call("hangs") for _ in range(4)]
        assert "3 plain tools have not returned" in results[3].text
        assert not (await host.call("look")).is_error
        assert (await records(host, id=id_of(results[3])))[-1]["ran"] is False
        release.set()


def test_an_old_sqlite_stops_the_start(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(HookhostError, match=r"needs SQLite 3\.35"):
        Host()


async def test_a_network_disk_is_named(home, monkeypatch):
    mounts = b"a / ext4 rw 0 0\nb %b nfs4 rw 0 0\n" % bytes(home).replace(b" ", rb"\040")
    monkeypatch.setattr(Path, "read_bytes", lambda path: mounts)
    assert "network disk (nfs4)" in (await Host().store.check())[0].message
    assert await Host(config={"host": {"store": "/elsewhere.db"}}).store.check() == []


async def test_the_wal_stays_small_without_sqlites_own_checkpoints(home, monkeypatch):
    monkeypatch.setattr(sqlite, "_MAX_WAL_BYTES", 2**18)
    insert = "INSERT INTO notes_all (id, raw) VALUES (?, zeroblob(65536))"
    async with open_host(str(home / "a.db")) as one, open_host(str(home / "a.db")) as other:
        for n, host in enumerate([one, other] * 30):
            await host.store.write(lambda t, n=n: t.execute(insert, (n,)))
        assert await one.store.write(lambda t: t.query("PRAGMA wal_autocheckpoint")) == [(0,)]
        assert (home / "a.db-wal").stat().st_size < 2**19
        assert await one.store.read(ids) == list(range(60))


def test_a_unc_path_makes_a_uri_with_no_authority():
    assert uri(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert uri(PureWindowsPath(r"C:\a#.db")) == "file:///C:/a%23.db"
