"""A call whose tool somebody else runs: begun on one host, and ended on another."""

import asyncio
import json
import time

import pytest

from hookhost import Answer, Caller, Denied, Host, Result, Tool
from hookhost_approval import Approval
from hookhost_audit import Audit
from hookhost_ratelimit import RateLimit
from hookhost_screen import Screen
from support.audit import content, on_disk, records
from support.doors import TOKEN
from support.pipeline import Witness, answering, plugin


@pytest.fixture
def make(store_location):
    def build(*plugins, **tables):
        config = {"host": {"store": store_location, "external_tools": ["*"]}, **tables}
        return Host([Audit, Screen, RateLimit, Approval, *plugins], config=config)

    return build


async def test_the_halves_are_one_call_with_one_id(make):
    noting = plugin("p", check_call=lambda call: call.note("rule", 7))
    caller = Caller(actor="ann", groups=["ops"], session="s", client="editor")
    async with make(noting) as first:
        begun = await first.begin_call("shell", {"line": "ls"}, caller=caller)
        assert begun and begun.arguments == {"line": "ls"}
        assert [c.outcome async for c in first.plugins["audit"].calls()] == ["unfinished"]
    async with make(witness := Witness()) as second:
        result = await second.end_call(begun.ticket, Result(f"key {TOKEN}"))
        intent, outcome = await records(second, id=begun.id)
        assert [sorted(kept) for kept in await content(second)] == [["arguments", "salt"]]
    assert (result.text, result.meta["hookhost/audit_id"]) == ("key [redacted]", begun.id)
    assert (outcome["outcome"], outcome["ran"], outcome["notes"]) == ("ok", True, {"rule": 7})
    for same in ("actor", "groups", "session", "client", "tool", "arguments_digest", "external"):
        assert intent[same] == outcome[same]
    assert (witness.calls[0].arguments, witness.calls[0].groups) == ({"line": "ls"}, ("ops",))


async def test_a_ticket_ends_its_call_once_and_a_wrong_one_releases_nothing(make):
    async with make() as one, make() as other:
        begun = await one.begin_call("shell", ticket="use-1")
        assert (await one.begin_call("shell", ticket="use-1")).refusal.error_code == "invalid_state"
        ends = [host.end_call("use-1", Result("private")) for host in (one, other, one)]
        results = await asyncio.gather(*ends, one.end_call(begun.id, Result("private")))
        assert sorted(r.error_code or r.text for r in results) == ["invalid_state"] * 3 + [
            "private"
        ]
        assert len(await records(one, id=begun.id)) == 2


async def test_a_refused_call_ends_at_once(make):
    def check_call():
        raise Denied("No.")

    async with make(plugin("p", check_call=check_call)) as host:
        begun = await host.begin_call("shell")
        assert not begun and begun.refusal.text == "denied: No."
        assert (await host.end_call(begun.ticket, Result())).error_code == "invalid_state"
        assert [r["outcome"] for r in await records(host, id=begun.id)] == ["refused"]


async def test_a_person_is_asked_before_it_begins(make):
    async with make(approval={"tools": ["shell"]}) as host:
        assert (await host.begin_call("shell")).refusal.error_code == "approval_required"
        assert await host.begin_call("shell", caller=answering(Answer("accept")))


@pytest.mark.parametrize(
    ("result", "outcome", "ran"),
    [(None, "cancelled", False), (Result("exit 1", is_error=True), "tool_error", True)],
)
async def test_the_slot_is_held_between_the_halves(make, result, outcome, ran):
    limit = {"rules": [{"in_flight": 1}]}
    async with make(ratelimit=limit) as first:
        begun = await first.begin_call("shell")
    async with make(ratelimit=limit) as second:
        assert (await second.begin_call("shell")).refusal.error_code == "rate_limited"
        await second.end_call(begun.ticket, result)
        assert await second.begin_call("shell")
        last = (await records(second, id=begun.id))[-1]
    assert (last["outcome"], last["ran"]) == (outcome, ran)


async def test_the_store_can_neither_read_nor_change_a_begun_call(home):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "default": 3}}}
    private = Tool("vault", print, input_schema=schema, sensitive=True)
    async with Host([Audit]) as host:
        begun = await host.begin_call(private, {"word": "open sesame"})
        assert json.dumps(begun.arguments) == '{"word": "open sesame", "n": 3}'
        assert b"sesame" not in on_disk(home)
        await host.store.write(lambda t: t.execute("UPDATE hookhost_begun SET sealed = id"))
        assert (await host.end_call(begun.ticket, Result("x"))).is_error


@pytest.mark.parametrize("during_the_commit", [True, False])
async def test_a_begin_that_is_cancelled_late_ends_once(make, during_the_commit):
    def write(transaction):
        if during_the_commit:
            loop.call_soon_threadsafe(beginning.cancel)
            time.sleep(0.1)

    async def before_run():
        if not during_the_commit:  # As the call's task ends, before the door has woken.
            loop.call_soon(cancel_once_ended, asyncio.current_task())
        return write

    def cancel_once_ended(task):
        beginning.cancel() if task.done() else loop.call_soon(cancel_once_ended, task)

    loop, witness = asyncio.get_running_loop(), Witness()
    async with make(witness, plugin("p", before_run=before_run)) as host:
        beginning = asyncio.create_task(host.begin_call("shell", ticket="k"))
        await asyncio.wait([beginning])
        await host.end_call("k", None)
    assert [call.tool for call in witness.calls].count("shell") == 1
