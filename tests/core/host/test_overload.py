"""More calls than `max_calls`, and results that are too large."""

import asyncio

import pytest

from hookhost import Denied, Result, Tool
from hookhost.testing import make_host
from support.pipeline import Witness, plugin

ONE = {"host": {"max_calls": 1}}


class Gate:
    """Has a tool that runs until it is released."""

    def __init__(self):
        self.entered, self.release = asyncio.Event(), asyncio.Event()
        self.tool = Tool("gate", self._run)

    async def _run(self, arguments, call):
        self.entered.set()
        await self.release.wait()

    async def fill(self, host):
        task = asyncio.create_task(host.call("gate"))
        await self.entered.wait()
        return task


async def test_calls_past_the_limit_wait_their_turn_in_order():
    async def step(arguments, call):
        running.add(call.id)
        seen.append((arguments["n"], len(running)))
        await asyncio.sleep(0)
        running.remove(call.id)

    running, seen = set(), []
    async with make_host(Tool("step", step), config={"host": {"max_calls": 4}}) as host:
        results = await asyncio.gather(*[host.call("step", {"n": n}) for n in range(100)])
    assert not any(result.is_error for result in results)
    assert [n for n, _ in seen] == list(range(100)) and max(most for _, most in seen) == 4


async def test_a_refusal_takes_no_place():
    async def after_call(outcome):
        if outcome.status != "ok":
            recording.set()
            await recorded.wait()

    recording, recorded = asyncio.Event(), asyncio.Event()
    async with make_host(Witness(), plugin("p", after_call=after_call), config=ONE) as host:
        refused = asyncio.create_task(host.call("work", refuse=Denied("No.")))
        await recording.wait()
        assert (await host.call("work")).text == "done"
        recorded.set()
        await refused


@pytest.mark.parametrize("turns", range(1, 6))
async def test_a_waiting_call_that_is_cancelled_is_recorded_and_loses_no_place(turns):
    witness, gate = Witness(), Gate()
    async with make_host(witness, gate.tool, config=ONE) as host:
        first, waiting = await gate.fill(host), asyncio.create_task(host.call("work"))
        for _ in range(turns):
            await asyncio.sleep(0)
        waiting.cancel()
        gate.release.set()
        await asyncio.wait([first, waiting])
        assert witness.runs == []
        assert sorted(outcome.status for outcome in witness.outcomes) == ["cancelled", "ok"]
        assert (await host.call("work")).text == "done"


async def test_waiting_calls_are_answered_and_recorded_when_the_host_stops():
    witness, gate = Witness(), Gate()
    async with make_host(witness, gate.tool, config=ONE) as host:
        calls = [await gate.fill(host), *[asyncio.create_task(host.call("work")) for _ in "123"]]
        await asyncio.sleep(0)
    assert [result.error_code for result in await asyncio.gather(*calls)] == ["cancelled"] * 4
    assert witness.runs == [] and len(witness.outcomes) == 4


async def test_a_busy_call_is_recorded_and_a_begun_one_can_still_end():
    witness, gate = Witness(), Gate()
    async with make_host(witness, gate.tool, config=ONE) as host:
        begun, first = await host.begin_call("theirs"), await gate.fill(host)
        assert (await host.call("work")).error_code == "busy"
        assert (await host.end_call(begun.ticket, Result("ended"))).text == "ended"
        assert [outcome.code for outcome in witness.outcomes] == ["busy", None]
    await first


@pytest.mark.parametrize(
    "make",
    [
        lambda text: text * 5,
        lambda text: Result([text] * 5),
        lambda text: Result(structured_content={"rows": [{"a": text}] * 5}),
        lambda text: Result(structured_content=[{text: 1}] * 5),
        lambda text: Result(meta={"a": [text] * 5}, is_error=True),
    ],
)
async def test_a_result_past_the_bound_is_withheld_and_has_its_outcome(make):
    witness, text = Witness(), "x" * 2**24
    tools = Tool("huge", lambda *_: make(text)), Tool("large", lambda *_: {"data": text})
    async with make_host(witness, *tools) as host:
        result = await host.call("huge")
        assert not (await host.call("large")).is_error
    assert result.error_code == "invalid_output" and "over 64 MiB" in result.text
    assert (witness.outcomes[0].status, witness.outcomes[0].ran) == ("tool_error", True)
