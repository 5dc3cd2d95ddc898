"""What the store promises on every engine."""

import asyncio
import contextlib
import functools
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookhost import HookhostError, StoreError
from support import PATIENCE
from support.notes import TABLE, add, ids, lock_held, open_host


@pytest.fixture
async def store(store_location):
    async with open_host(store_location) as host:
        yield host.store


def test_values_come_back_as_they_went_in(store_location):
    text = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
    floats = st.floats(allow_nan=False)
    row = st.tuples(st.integers(-(2**63), 2**63 - 1), st.none() | text, st.binary(), floats)
    host = open_host(store_location)

    @settings(max_examples=60)
    @given(row)
    def check(values):
        def write(transaction):
            transaction.execute("INSERT INTO notes_all VALUES (?, ?, ?, ?)", values)
            return transaction.query("DELETE FROM notes_all RETURNING id, body, raw, at")

        async def round_trip():
            return await host.store.write(write)

        [found] = runner.run(round_trip())
        assert found == values
        assert type(found[2]) is bytes

    with asyncio.Runner() as runner:
        runner.run(host.__aenter__())
        check()
        runner.run(host.__aexit__())


def test_a_question_mark_in_quotes_or_a_comment_is_no_parameter(store_location):
    noise = st.lists(st.sampled_from([*"?'\"%$1\\ é", "--", "/*", "BLOB", "%s"])).map("".join)
    host = open_host(store_location)

    @settings(max_examples=60)
    @given(noise, st.none() | noise)
    def check(text, value):
        literal, name = text.replace("'", "''"), text.replace('"', '""')
        sql = f"""SELECT '{literal}' AS "n{name}", /* ?' */ ? -- {text}\n, ? LIMIT?"""

        async def ask():
            return await host.store.write(lambda t: t.query(sql, (value, 7, 1)))

        assert runner.run(ask()) == [(text, value, 7)]

    with asyncio.Runner() as runner:
        runner.run(host.__aenter__())
        check()
        runner.run(host.__aexit__())


async def test_sums_comparisons_and_nulls_give_plain_values(store):
    await asyncio.gather(store.write(add(1)), store.write(add(2)))
    sql = "SELECT sum(id), avg(id), count(*) > 1, ? IS NULL, substr(?, ?) FROM notes_all"
    [row] = await store.read(lambda t: t.query(sql, (None, "abc", 2)))
    assert row == (3, 1.5, 1, 1, "bc")
    assert [type(value) for value in row] == [int, float, int, int, str]


async def test_large_values_and_many_statements_fit_in_one_write(store):
    def write(transaction):
        for number in range(1200):
            raw = bytes(8 * 2**20 if number == 5 else 1)
            transaction.execute("INSERT INTO notes_all (id, raw) VALUES (?, ?)", (number, raw))
            transaction.execute(f"UPDATE notes_all SET at = 1 WHERE id = {number}")

    await store.write(write)
    sql = "SELECT sum(length(raw)), sum(at) FROM notes_all"
    assert await store.read(lambda t: t.query(sql)) == [(8 * 2**20 + 1199, 1200)]


@pytest.mark.parametrize(
    ("sql", "params"),
    [("SELEKT", ()), ("SELECT ?", ()), ("SELECT 1", (1,)), ("SELECT ?", ([],))],
)
async def test_a_bad_statement_undoes_its_write_and_no_later_one(store, sql, params):
    with pytest.raises(StoreError):
        await store.write(lambda t: (add(1)(t), t.execute(sql, params)))
    await store.write(add(2))
    assert await store.read(ids) == [2]


async def test_queued_writes_share_a_commit_and_fail_alone(store):
    def refuse(transaction):
        add(3)(transaction)
        raise ValueError

    def clash_then_refuse(transaction):
        add(1)(transaction)
        raise StoreError

    def last(transaction):
        commits.append(ids(transaction))

    def ask_for_last(transaction):
        transaction.before_commit(last)

    commits = []
    jobs = [add(1), add(1), refuse, ask_for_last, clash_then_refuse, add(2), ask_for_last]
    async with lock_held(store):
        writes = [store.write(job) for job in jobs]
    ends = await asyncio.gather(*writes, return_exceptions=True)
    assert [n for n, end in enumerate(ends) if end] == [1, 2, 4]
    assert commits == [[1, 2]]
    assert await store.read(ids) == [1, 2]


@pytest.mark.parametrize("fault", ["raises", "clashes"])
async def test_a_note_is_shared_within_a_commit_and_only_while_its_write_stands(store, fault):
    def count(transaction):
        number = (transaction.shared.get("last") or max(ids(transaction), default=0)) + 1
        add(number)(transaction)
        transaction.shared["last"] = number

    def fail(transaction):
        count(transaction)
        if fault == "raises":
            raise ValueError
        add(1)(transaction)

    def look(transaction):
        return transaction.shared.get("last")

    async with lock_held(store):
        writes = [store.write(job) for job in (count, fail, count, count)]
    ends = await asyncio.gather(*writes, return_exceptions=True)
    assert [n for n, end in enumerate(ends) if end] == [1]
    assert await store.read(ids) == [1, 2, 3]
    async with lock_held(store):
        writes = [store.write(job) for job in (look, count, look)]
    assert await asyncio.gather(*writes) == [None, None, 4]


async def test_a_write_that_uses_up_a_note_does_not_outlast_the_failed_write_that_left_it(store):
    def fail(transaction):
        add(1)(transaction)
        add(1)(transaction)
        transaction.shared["next"] = 2

    async with lock_held(store):
        writes = [store.write(fail), store.write(lambda t: add(t.shared.pop("next", 1))(t))]
    await asyncio.gather(*writes, return_exceptions=True)
    assert await store.read(ids) == [1]


async def test_a_write_that_hides_a_failure_is_never_lost_in_silence(store):
    def write(transaction):
        add(1)(transaction)
        with contextlib.suppress(StoreError):
            transaction.query("SELECT * FROM no_such_table")

    [end] = await asyncio.gather(store.write(write), return_exceptions=True)
    assert await store.read(ids) == ([] if isinstance(end, StoreError) else [1])


async def test_a_write_cancelled_while_it_waits_does_not_happen(store):
    async with lock_held(store):
        store.write(add(1)).cancel()
    await store.write(add(2))
    assert await store.read(ids) == [2]


async def test_an_async_write_is_refused(store):
    async def write(transaction):
        pass

    with pytest.raises(HookhostError, match="plain function"):
        await store.write(write)


async def test_a_read_keeps_its_snapshot_and_holds_up_no_writer(store):
    await store.write(add(1))
    looked, written = threading.Event(), threading.Event()

    def read(transaction):
        before = ids(transaction)
        looked.set()
        written.wait(PATIENCE)
        return before, ids(transaction)

    reading = store.read(read)
    await asyncio.to_thread(looked.wait, PATIENCE)
    await store.write(add(2))
    written.set()
    assert await reading == ([1], [1])


async def test_hosts_starting_together_migrate_once_and_write_in_turn(store_location):
    def append(transaction):
        add(len(ids(transaction)))(transaction)

    async def work():
        seed = "INSERT INTO notes_all (id) VALUES (0)"
        async with open_host(store_location, TABLE, seed) as host:
            for _ in range(10):
                await host.store.write(append)
            return await host.store.read(ids)

    assert max(await asyncio.gather(*[work() for _ in range(5)])) == list(range(51))


async def test_time_is_read_once_the_lock_is_held(store, store_location):
    async with open_host(store_location) as other:
        await other.store.write(ids)
        async with lock_held(store):
            waiting = other.store.write(lambda t: t.now)
            await asyncio.sleep(0.05)
            released = time.time()
        assert await waiting >= released


async def test_a_lock_that_is_kept_fails_the_write_with_its_cause(store, store_location):
    async with open_host(store_location) as other:
        async with lock_held(store):
            with pytest.raises(StoreError, match="has been locked for 5 s"):
                await other.store.write(add(1))
        await other.store.write(add(2))
    assert await store.read(ids) == [2]


async def test_a_later_migration_runs_and_an_older_release_is_then_refused(store, store_location):
    await store.write(add(1))
    async with open_host(store_location, TABLE, "ALTER TABLE notes_all ADD more BLOB") as newer:
        await newer.store.write(ids)
        async with open_host(store_location) as older:
            with pytest.raises(StoreError, match="newer release"):
                await older.store.write(add(2))
        rows = await newer.store.read(lambda t: t.query("SELECT id, more FROM notes_all"))
    assert rows == [(1, None)]


async def test_a_failed_migration_leaves_nothing_behind(store_location):
    async with open_host(store_location, f"{TABLE}; CREATE NONSENSE") as broken:
        with pytest.raises(StoreError):
            await broken.store.write(add(1))
    async with open_host(store_location) as mended:
        assert await mended.store.write(ids) == []


async def test_sync_and_scrub_keep_what_is_stored(store):
    await store.write(lambda t: (add(1)(t), t.durable()))
    await store.sync()
    await store.scrub()
    assert await store.read(ids) == [1]


def test_a_shared_commit_ends_as_its_writes_would_one_by_one(store_location):
    """Steps are inserts, which may clash, a look at the table, or None to raise."""
    steps = st.lists(st.integers(0, 7) | st.sampled_from(["look", None]), max_size=4)
    store = open_host(store_location).store

    def write(plan, transaction):
        transaction.before_commit(lambda _: finished.append(plan))
        seen = []
        for step in plan:
            if step is None:
                raise ValueError
            seen.append(ids(transaction) if step == "look" else add(step)(transaction))
        return seen

    async def play(plans, together):
        finished.clear()
        await store.write(lambda t: t.execute("DELETE FROM notes_all"))
        writes = []
        async with lock_held(store) if together else contextlib.nullcontext():
            for plan in plans:
                writes.append(store.write(functools.partial(write, plan)))
                if not together:
                    await asyncio.wait(writes)
        ends = await asyncio.gather(*writes, return_exceptions=True)
        ends = [None if isinstance(end, Exception) else end for end in ends]
        if together and len(plans) > 1:
            assert finished == [p for p, end in zip(plans, ends, strict=True) if end is not None]
        return ends, await store.read(ids)

    @settings(max_examples=100)
    @given(st.lists(steps, max_size=8))
    def check(plans):
        assert runner.run(play(plans, True)) == runner.run(play(plans, False))

    finished = []
    with asyncio.Runner() as runner:
        check()
        runner.run(store.close())


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        add(2),
        lambda t: t.query("DELETE FROM notes_all RETURNING id"),
        lambda t: t.execute("CREATE TABLE notes_more (id BIGINT)"),
        lambda t: t.before_commit(add(2)),
    ],
)
async def test_a_write_inside_a_read_is_an_error(store_location, in_memory, write):
    async with open_host(":memory:" if in_memory else store_location) as host:
        await host.store.write(add(1))
        with pytest.raises(StoreError, match=r"Use store\.write"):
            await host.store.read(write)
        await host.store.write(add(3))
        assert await host.store.read(ids) == [1, 3]


async def test_a_failure_after_a_commit_reaches_only_the_write_that_asked_for_it(store):
    def write(number, after, transaction):
        add(number)(transaction)
        transaction.after_commit(after)
        transaction.after_commit(lambda: told.append(number))

    told = []
    async with lock_held(store):
        jobs = enumerate([list, lambda: 1 / 0, list])
        writes = [store.write(functools.partial(write, *job)) for job in jobs]
    ends = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(end) for end in ends] == [type(None), ZeroDivisionError, type(None)]
    assert told == await store.read(ids) == [0, 1, 2]
