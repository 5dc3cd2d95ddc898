"""What a plugin may rely on when it reads the log, though others can write to the store."""

import asyncio

import pytest

from hookhost import HookhostError, Host
from hookhost.testing import make_host, stub_tool
from hookhost_approval import Approval
from hookhost_audit import Audit, Watch
from support import PATIENCE
from support.audit import records


async def test_only_records_under_the_signed_head_count_and_none_can_be_hidden():
    async with make_host(Audit) as host:
        audit, read, write = host.plugins["audit"], host.store.read, host.store.write
        ids = await write(lambda t: [audit.append(t, "a.b", {"n": f"n{n}"}) for n in range(12)])
        assert (await write(lambda t: audit.signed(t, ids[3])))["data"] == {"n": "n3"}
        assert await read(lambda t: audit.signed(t, "none")) is None
        for start in range(14):
            found, size = await read(lambda t, start=start: audit.signed_since(t, start, '"n7"'))
            assert ([each["id"] for each in found], size) == ([ids[7]] * (start <= 8), 13)

        await write(lambda t: t.execute("UPDATE audit_log SET id = '', type = '' WHERE position=8"))
        assert (await read(lambda t: audit.signed_since(t, 1, '"n7"')))[0][0]["id"] == ids[7]

        await write(lambda t: t.execute("UPDATE audit_log SET record = replace(record, 'n3', 'x')"))
        assert await read(lambda t: audit.signed(t, ids[3])) is None
        with pytest.raises(HookhostError, match="does not fit"):
            await read(lambda t: audit.signed_since(t, 1, '"n7"'))


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr("hookhost_audit._index.STEP", 8)
    monkeypatch.setattr("hookhost_audit._indexer._FIRST_AFTER", 4)


def opened(store, *plugins):
    return Host([Audit, stub_tool("work"), *plugins], config={"host": {"store": store}})


async def ended(host, since=0):
    watch = Watch(host, ["a.ended"], lambda record: [record["data"]["n"]])
    return dict(await host.store.read(lambda t: watch.since(t, since)))


async def indexed_log(store):
    """Forty records, of which every fifth is watched. Returns each one's `n` and position."""
    async with opened(store) as host:
        for n in range(40):
            kind = "a.other" if n % 5 else "a.ended"
            await host.store.write(lambda t: host.plugins["audit"].append(t, kind, {"n": n}))  # noqa: B023
            if n in (12, 28):
                await ended(host)
        assert len(await records(host, type="log.indexed")) == 2
        return {r["data"]["n"]: r["position"] for r in await records(host, type="a.ended")}


async def test_a_watch_finds_the_same_from_any_position(short_steps, store_location):
    wanted = await indexed_log(store_location)
    async with opened(store_location) as host:
        for since in range(46):
            assert await ended(host, since) == {n: at for n, at in wanted.items() if at >= since}


@pytest.mark.parametrize(
    "change",
    [
        "SET type = '' WHERE type = 'a.ended'",
        "SET type = 'a.ended' WHERE type = 'a.other'",
        "SET type = '' WHERE type IN ('a.ended', 'log.indexed')",
        "SET record = replace(record, 'a.ended', 'a.endeD') WHERE type = 'log.indexed'",
        "SET record = replace(record, '\"n\":5', '\"n\":6')",
        "SET record = replace(record, 'a.ended', 'a.other'), type = 'a.other' WHERE position = 6",
    ],
)
async def test_an_edit_hides_nothing_from_a_watch(short_steps, store_location, change):
    wanted = await indexed_log(store_location)
    async with opened(store_location) as host:
        await host.store.write(lambda t: t.execute(f"UPDATE audit_log {change}"))
        if "replace" not in change:
            assert await ended(host) == wanted
            return
        with pytest.raises(HookhostError, match="hookhost verify"):
            await ended(host)


async def test_a_busy_host_indexes_so_that_the_next_need_not_read_its_calls(
    short_steps, store_location
):
    async with opened(store_location, Approval) as host, asyncio.timeout(PATIENCE):
        await host.store.write(lambda t: host.plugins["audit"].append(t, "a.ended", {"n": 1}))
        while not await records(host, type="log.indexed"):
            await host.call("work")
    async with opened(store_location) as host:
        await host.store.write(lambda t: t.execute("DELETE FROM audit_log WHERE position = 4"))
        assert list(await ended(host)) == [1]
