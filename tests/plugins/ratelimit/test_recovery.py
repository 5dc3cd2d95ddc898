"""The damage of a wrong clock, or of a database that went away, ends with the fault."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import pytest

from hookhost import Denied, Result, Tool, hookimpl
from hookhost.testing import make_host, stub_tool
from hookhost_ratelimit import RateLimit
from support import PATIENCE

YEAR = 365 * 86400


class Asking:
    """With a hook that may ask, a call is refused by the look before its charge."""

    @hookimpl
    async def confirm_call(self, call):
        pass


def limited(store, *plugins, lease=3600, **rule):
    config = {"host": {"store": store}, "ratelimit": {"rules": [rule], "lease": lease}}
    return make_host(RateLimit, stub_tool("work"), *plugins, config=config)


async def passes(host, times):
    codes = [(await host.call("work")).error_code for _ in range(times)]
    assert set(codes) <= {None, "rate_limited"}
    return codes.count(None)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not await condition():
            await asyncio.sleep(0.02)


def count(host, table):
    return host.store.read(lambda t: t.query(f"SELECT COUNT(*) FROM ratelimit_{table}")[0][0])


@pytest.fixture
def clock(store_location, monkeypatch):
    """The time of the store, on either engine."""
    clock = SimpleNamespace(now=1_800_000_000.25)
    monkeypatch.setattr(time, "time", lambda: clock.now)
    if "://" in store_location:
        from hookhost._store.postgres import PostgresConnection

        begin = PostgresConnection.begin
        monkeypatch.setattr(
            PostgresConnection, "begin", lambda self, write: begin(self, write=write) and clock.now
        )
    return clock


@contextlib.contextmanager
def wrong_by(clock, seconds):
    clock.now += seconds
    yield
    clock.now -= seconds


@pytest.mark.parametrize("plugins", [(), (Asking,)])
async def test_a_budget_spent_a_year_ahead_is_back_after_a_window(clock, store_location, plugins):
    async with limited(store_location, *plugins, limit="5/second") as host:
        with wrong_by(clock, YEAR):
            assert await passes(host, 6) == 5
        assert "Try again in 1 s." in (await host.call("work")).text
    for _ in range(3):
        clock.now += 1
        async with limited(store_location, *plugins, limit="5/second") as host:
            assert await passes(host, 6) == 5


async def test_the_window_slides_exactly_after_a_call_a_year_ahead(clock, store_location):
    async with limited(store_location, limit="3/minute") as host:
        with wrong_by(clock, YEAR):
            await host.call("work")
        ran = [clock.now]
        for step in [0, 25, 10, 10, 15, 0, 0, 20, 5, 30, 5, 0, 60, 0, 0, 0]:
            clock.now += step
            wait = max(0, ran[-3] + 60 - clock.now) if len(ran) >= 3 else 0
            error = (await host.call("work")).meta.get("hookhost/error", {})
            assert error.get("retry_after", 0) == wait
            ran += [clock.now] * (not wait)


@pytest.mark.parametrize("error", [YEAR, -YEAR])
@pytest.mark.parametrize("in_new_process", [False, True])
async def test_a_spent_budget_stays_spent(clock, store_location, error, in_new_process):
    async with limited(store_location, limit="3/hour") as host:
        assert await passes(host, 4) == 3
        with wrong_by(clock, error):
            async with limited(store_location, limit="3/hour") as other:
                assert await passes(other if in_new_process else host, 1) == (error > 0)
        clock.now += 10
        assert await passes(host, 1) == 0
        clock.now += 3600
        assert await passes(host, 4) == 3


async def test_rows_from_before_a_long_pause_are_dropped_in_the_end(clock, store_location):
    for _ in range(5):
        clock.now += 86400
        async with limited(store_location, limit="3/minute") as host:
            await host.call("work")
            assert await count(host, "charges") <= 2


@pytest.mark.parametrize("machine", ["", "far"])
async def test_a_slot_left_a_year_ahead_lasts_one_lease(clock, store_location, machine):
    row = "INSERT INTO ratelimit_slots SELECT bucket, 'gone', ?, ?, 1 FROM ratelimit_slots"

    async def leave(arguments, call):
        await host.store.write(lambda t: t.execute(row, (t.now + YEAR, machine)))

    async with limited(store_location, Tool("leave", leave), in_flight=1, lease=300) as host:
        await host.call("leave")
        assert await passes(host, 1) == 0
        clock.now += 301
        assert await passes(host, 1) == 1


@pytest.mark.parametrize("error", [YEAR, -YEAR])
async def test_a_running_call_keeps_its_slot(clock, store_location, error):
    async def meanwhile(arguments, call):
        with wrong_by(clock, error):
            await host.call("work")
        return {"passed": await passes(host, 1)}

    async with limited(store_location, Tool("meanwhile", meanwhile), in_flight=1) as host:
        assert (await host.call("meanwhile")).structured_content == {"passed": 0}


async def test_calls_that_end_while_the_database_is_down_free_their_slots(postgres, monkeypatch):
    async def hold(arguments, call):
        running.put_nowait(ending := asyncio.Future())
        await ending

    url, running = postgres.new_store(), asyncio.Queue()
    async with (
        limited(url, Tool("hold", hold), in_flight=2) as host,
        limited(url, in_flight=2) as other,
    ):
        # So that nothing but the plugin tries a failed write again.
        monkeypatch.setattr(host.store, "write_eventually", host.store.write)
        calls = [asyncio.create_task(host.call("hold")) for _ in range(2)]
        endings = [await asyncio.wait_for(running.get(), PATIENCE) for _ in calls]
        postgres.stop()
        try:
            endings[0].set_result(None)
            await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        finally:
            postgres.start()
        assert await passes(host, 1) == 1
        await until(lambda: passes(other, 1))
        assert await count(other, "slots") == 1
        endings[1].set_result(None)
        await asyncio.wait(calls)


async def test_a_refund_that_is_made_again_later_changes_nothing(store_location, monkeypatch):
    class Zeal:
        @hookimpl(trylast=True)
        async def before_run(self, call):
            def write(transaction):
                raise Denied("No.")

            return write if call.arguments else None

    async with limited(store_location, Zeal, limit="3/hour", in_flight=1) as host:
        writes, usual = [], host.store.write_eventually
        monkeypatch.setattr(host.store, "write_eventually", lambda w: writes.append(w) or usual(w))
        await host.call("work", {"refuse": 1})
        assert await passes(host, 4) == 3
        for write in writes * 2:
            await host.store.write(write)
        assert (await passes(host, 1), await count(host, "charges")) == (0, 3)


async def test_a_tool_that_passes_on_a_refusal_like_ours_frees_its_slot(store_location):
    meta = {"hookhost/error": {"code": "rate_limited", "plugin": "ratelimit"}}
    proxy = Tool("proxy", lambda arguments, call: Result("Later.", is_error=True, meta=meta))
    async with limited(store_location, proxy, in_flight=1) as host:
        await host.call("proxy")
        assert await count(host, "slots") == 0
