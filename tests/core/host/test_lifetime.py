"""Starting and stopping a host, and the calls that arrive meanwhile."""

import asyncio

import pytest

from hookhost import HookhostError, Tool
from hookhost.testing import make_host
from support.pipeline import Witness, plugin


async def test_a_call_during_the_stop_hooks_is_refused():
    async def stop():
        results.append(await host.call("work"))

    results, witness = [], Witness()
    async with make_host(witness, plugin("p", stop=stop)) as host:
        pass
    assert (results[0].error_code, witness.runs, witness.outcomes) == ("cancelled", [], [])


async def test_a_call_while_others_are_ending_is_refused_and_recorded():
    async def slow(arguments, call):
        running.set()
        try:
            await asyncio.sleep(600)
        finally:
            results.append(await host.call("work"))

    results, witness, running = [], Witness(), asyncio.Event()
    async with make_host(witness, Tool("slow", slow)) as host:
        first = asyncio.create_task(host.call("slow"))
        await running.wait()
    assert [results[0].error_code, (await first).error_code] == ["cancelled"] * 2
    assert [(o.status, o.ran) for o in witness.outcomes] == [
        ("refused", False),
        ("cancelled", True),
    ]


async def test_a_host_starts_once_for_all_its_users_and_can_start_again():
    seen = []
    hooks = plugin("p", start=lambda: seen.append("start"), stop=lambda: seen.append("stop"))
    host = make_host(Witness(), hooks)
    await asyncio.gather(host.call("work"), host.call("work"))
    async with host:
        async with host:
            pass
        assert seen == ["start"]
    async with host:
        assert (await host.call("work")).text == "done"
    assert seen == ["start", "stop"] * 2


async def test_a_cancelled_start_stops_what_had_started():
    async def start():
        reached.set()
        await asyncio.sleep(600)

    reached, stopped = asyncio.Event(), []
    host = make_host(plugin("p", start=start, stop=lambda: stopped.append(True)))
    entering = asyncio.create_task(host.__aenter__())
    await reached.wait()
    entering.cancel()
    await asyncio.wait([entering])
    assert stopped == [True]


async def test_a_door_can_turn_on_a_plugin_with_tools_only_before_the_start():
    host = make_host()
    host.enable("screen")
    async with host:
        assert host.hooks["redact"] == ("screen",)
        with pytest.raises(HookhostError, match="running host"):
            host.enable("commands")
