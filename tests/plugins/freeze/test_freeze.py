"""A freeze holds from the next call, everywhere, until a person with the key lifts it."""

import asyncio
import json
import shutil
import sys

import pytest

from hookhost import Answer, Caller, Denied, HookhostError, Host, Tool, hookimpl, run_program
from hookhost.testing import make_host, stub_tool
from hookhost_approval import Approval
from hookhost_audit import Audit, terminal_account
from hookhost_freeze import Freezes
from hookhost_ratelimit import RateLimit
from support import run_at_terminal
from support.audit import audited, command, records, sql


async def code(host, tool="change", **caller):
    return (await host.call(tool, caller=Caller(**caller))).error_code


async def edit(host, statement):
    await host.store.write(lambda transaction: transaction.execute(statement))


async def problems(host):
    return " ".join(f.message for _, f in await host.check_health() if f.status == "problem")


async def test_it_covers_what_it_names_on_another_host_and_is_on_record(store_location):
    async with audited(store=store_location) as one, audited(store=store_location) as two:
        plugin = one.plugins["hookhost_freeze"]
        assert await code(two, actor="ann") is None
        made = await plugin.freeze(by="bob", actor="ann", tool="ch*", reason="Incident\r\n12")
        refused = await two.call("change", caller=Caller(actor="ann"))
        assert refused.error_code == "frozen" and "Incident 12" in refused.text
        assert await code(two, "look", actor="ann") is await code(two, actor="eve") is None
        assert await two.plugins["hookhost_freeze"].in_force() == [made]

        await two.plugins["hookhost_freeze"].lift(made.id, by="cy", channel="chat")
        assert await code(one, actor="ann") is None
        with pytest.raises(Denied, match="not in force"):
            await plugin.lift(made.id, by="cy")
        acts = [r for r in await records(one) if r["type"].startswith("freeze.")]
        assert [(r["actor"], r["data"]["id"]) for r in acts] == [("bob", made.id), ("cy", made.id)]


async def test_no_call_is_admitted_after_it_even_in_the_same_commit(store_location):
    async def keep_calling():
        while await code(host) is None:
            started.set()

    async with audited(store=store_location) as host:
        started = asyncio.Event()
        callers = asyncio.gather(*(keep_calling() for _ in range(20)))
        await started.wait()
        await host.plugins["hookhost_freeze"].freeze(by="bob")
        await callers
        [frozen] = await records(host, type="freeze.set")
        assert await records(host, type="intent", after=frozen["position"]) == []


async def test_only_a_signed_record_lifts_it(store_location):
    async with audited(store=store_location) as host:
        other = await host.plugins["hookhost_freeze"].freeze(by="bob", tool="look")
        await host.plugins["hookhost_freeze"].lift(other.id, by="bob")
        made = await host.plugins["hookhost_freeze"].freeze(by="bob", tool="change")
        for statement in (
            "UPDATE freezes SET body = replace(body, 'change', 'other')",
            "DELETE FROM freezes",
            f"UPDATE audit_log SET record = replace(record, '{other.id}', '{made.id}') "
            "WHERE type = 'freeze.lifted'",
            "UPDATE audit_log SET record = replace(record, 'cha', 'x') WHERE type = 'freeze.set'",
        ):
            await edit(host, statement)
            async with audited(store=store_location) as fresh:
                assert await code(host) == await code(fresh) == "frozen", statement
            assert "deleted or edited" in await problems(host)


@pytest.mark.parametrize("body", ["", "[]", '{"version": 2}'])
async def test_a_row_that_cannot_be_read_freezes_everything_until_it_is_lifted(body):
    async with audited() as host:
        await edit(host, f"INSERT INTO freezes VALUES ('odd', '{body}')")
        assert await code(host) == "frozen"
        await host.plugins["hookhost_freeze"].lift("odd", by="bob")
        assert await code(host) is None


def governed(*more):
    config = {
        "approval": {"tools": ["deploy"], "remember": ["deploy"]},
        "ratelimit": {"rules": [{"tools": ["deploy"], "limit": "2/day"}]},
    }
    return Host([Audit, Approval, RateLimit, stub_tool("deploy"), *more], config=config)


async def test_a_frozen_call_asks_nobody_spends_no_approval_and_is_not_charged():
    async def never(*_, **__):
        raise AssertionError("a person was asked")

    async with governed() as host:
        approval, freezes = host.plugins["approval"], host.plugins["hookhost_freeze"]
        assert await code(host, "deploy") == "approval_required"
        [request] = await approval.waiting()
        await approval.decide(request.id, approve=True, by="bob", remember=True)
        for _ in ("the approval", "the remembered approval"):
            made = await freezes.freeze(by="bob")
            assert await code(host, "deploy") == "frozen"
            assert await code(host, "deploy", actor="eve", ask=never) == "frozen"
            assert await approval.waiting() == []
            await freezes.lift(made.id, by="bob")
            assert await code(host, "deploy") is None


@pytest.mark.parametrize("answers", [True, False])
async def test_it_stops_a_call_whose_question_is_open(answers):
    async def person(*_, **__):
        await host.plugins["hookhost_freeze"].freeze(by="bob")
        return Answer("accept", {"approve": True}) if answers else await asyncio.Future()

    async with governed() as host:
        assert await code(host, "deploy", ask=person) == "frozen"


async def test_another_plugin_does_not_ask_either():
    class Asks:
        @hookimpl
        async def confirm_call(self):
            raise AssertionError("a person was asked")

    async with make_host(Freezes, Asks, stub_tool("change")) as host:
        await host.plugins["hookhost_freeze"].freeze(by="bob")
        assert await code(host) == "frozen"


@pytest.mark.parametrize("limit", ["max_calls", "max_programs"])
async def test_it_stops_a_call_that_waits_in_a_queue(limit, tmp_path):
    started, entered = asyncio.Event(), asyncio.Semaphore(0)
    script = (
        "import os, sys, time\nprint(flush=True)\nwhile not os.path.exists('go'): time.sleep(.01)"
    )

    async def work(arguments, call):
        entered.release()
        argv = [sys.executable, "-S", "-c", script]
        await run_program(argv, cwd=tmp_path, on_stdout=lambda _: started.set())

    async with audited(Tool("work", work), host={limit: 1}) as host:
        first = asyncio.create_task(code(host, "work"))
        await started.wait()
        second = asyncio.create_task(code(host, "work"))
        for _ in range(2 if limit == "max_programs" else 1):
            await entered.acquire()
        await host.plugins["hookhost_freeze"].freeze(by="bob")
        (tmp_path / "go").touch()
        assert (await first, await second) == (None, "frozen")


async def test_dev_mode_and_a_host_without_audit_heed_it_and_doctor_finds_one_that_does_not(
    monkeypatch,
):
    async with audited() as host:
        await host.plugins["hookhost_freeze"].freeze(by="bob")
        async with Host([Freezes, stub_tool("change")]) as bare:
            assert await code(bare) == "frozen"
        async with audited() as listed:
            assert await code(listed) == "frozen"
        assert not await problems(host)
        config = {"host": {"disable": ["hookhost_freeze"]}}
        async with Host.load(config, plugins=[stub_tool("change")]) as deaf:
            assert await code(deaf) is None
        assert "have run despite" in await problems(host)
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with audited() as dev:
        assert await code(dev) == "frozen"


@pytest.mark.parametrize(
    "bad", [{"actor": ""}, {"tool": "a\nb"}, {"reason": "x" * 1001}, {"by": 1}]
)
async def test_bad_input_freezes_nothing(bad):
    async with make_host(Freezes) as host:
        with pytest.raises(HookhostError, match="printable characters"):
            await host.plugins["hookhost_freeze"].freeze(**{"by": "bob"} | bad)
        assert await host.plugins["hookhost_freeze"].in_force() == []


def call_once(**caller):
    async def go():
        async with audited() as host:
            return await code(host, **caller)

    return asyncio.run(go())


@pytest.mark.parametrize("broken", ["", "[audit]\nkey_file = 7"])
def test_it_needs_no_key_and_no_valid_config_and_is_recorded_later(broken, home, config, tmp_path):
    call_once()
    shutil.move(home / "keys", tmp_path / "keys")
    config(f"[host]\nhook_timeout = 'x'\n[policy]\nfiles = ['gone']\n[nonsense]\n{broken}")
    assert command("freeze", "--reason", "Leak.").returncode == 0
    assert "Leak." in command("freeze", "--list").stdout
    assert run_at_terminal("freeze", "--lift", typed="y").returncode == 2

    shutil.move(tmp_path / "keys", home / "keys")
    config("")
    assert call_once() == "frozen"
    sql("DELETE FROM freezes")
    assert call_once() == "frozen"
    [(text,)] = sql("SELECT record FROM audit_log WHERE type = 'freeze.set'")
    record, name = json.loads(text), terminal_account()[0]
    assert (record["actor"], record["data"]["reported"]["by"]) == (f"{name} (as reported)", name)
    assert "froze all calls: Leak. (recorded later" in command("log", "show", record["id"]).stdout


def test_the_command_warns_of_a_typo_and_lifts_only_on_a_yes():
    call_once(actor="ann@example.com")
    assert command("freeze", "--actor", "ann@example.com", "--tool", "ch*").stderr == ""
    warned = command("freeze", "--actor", "ann", "--tool", "chagne").stderr
    assert "mean ann@example.com?" in warned and "mean change?" in warned
    assert command("freeze", "--lift").returncode == command("freeze", "ann").returncode == 2
    assert run_at_terminal("freeze", "--lift", typed="n").returncode == 1
    lifted = run_at_terminal("freeze", "--lift", "--tool", "ch*", typed="y")
    assert "Still frozen: calls of ann to chagne." in lifted.stdout
    assert call_once(actor="ann@example.com") is None
