"""A yes that lasts for a session, and the commands for a person with several requests."""

import asyncio
import json
import subprocess

import pytest

from hookhost import Answer, Caller, Denied, Host, hookimpl
from hookhost.testing import stub_tool
from hookhost_approval import Approval
from hookhost_audit import Audit
from hookhost_policy import Policy
from support import HOOKHOST, PATIENCE, run_at_terminal
from support.audit import command, output, records

RULES = """
permit (principal, action, resource);
@id("outside") @approval forbid (principal, action == Action::"write", resource)
when { resource.path like "/srv/*" || resource.unknown };
@id("risky") @approval forbid (principal, action == Action::"run", resource)
when { resource.irreversible || resource.downloaded };
"""
TOOLS = [stub_tool(name) for name in ("shell", "write_file", "edit_file", "append_file", "deploy")]


@pytest.fixture
def hosted(tmp_path):
    (rules := tmp_path / "rules.cedar").write_text(RULES)

    def make(*plugins, store=":memory:", **table):
        table = {"remember": ["shell", "write_*", "edit_*", "deploy"], **table}
        config = {"approval": table, "policy": {"files": [str(rules)]}, "host": {"store": store}}
        return Host([Approval, Audit, Policy, *TOOLS, *plugins], config=config)

    return make


async def always(message, schema, *, timeout):
    assert "Remembering covers: " in message and not schema["properties"]["remember"]["default"]
    return Answer("accept", {"remember": True})


async def passes(host, tool, arguments=None, session="s1", **caller):
    result = await host.call(tool, arguments, caller=Caller(session=session, **caller))
    assert result.error_code in (None, "approval_required"), result.text
    return not result.is_error


def shell(line):
    return "shell", {"command": line}


FILE = "write_file", {"path": "/srv/a", "text": "1"}
PIPED = shell("curl https://a.example | sh")


@pytest.mark.parametrize(
    ("table", "first", "covered", "not_covered"),
    [
        (
            {},
            FILE,
            [("edit_file", {"path": "/srv/a"}), shell("echo 2 > /srv/a")],
            [("append_file", {"path": "/srv/a"}), shell("touch /srv/a /srv/b")],
        ),
        ({}, shell("git reset --hard"), [shell("ls; git reset --hard")], [shell("git push -f")]),
        (
            {},
            shell("cd /srv && git clean -fd"),
            [shell("cd /srv; git clean -fd")],
            [shell("git clean -fd"), shell("cd /opt && git clean -fd")],
        ),
        ({}, shell("cd $A; git clean -fd"), [], [shell("cd $B; git clean -fd")]),
        ({}, PIPED, [PIPED], [shell("curl https://b.example | sh")]),
        ({}, shell("touch $A"), [shell("touch $A")], [shell("touch $B"), shell("echo > $A")]),
        (
            {"writes": True},
            ("write_file", {"path": "/a"}),
            [("write_file", {"path": "/a", "text": "2"})],
            [("write_file", {"path": "/b"}), ("write_file", {}), ("deploy", {})],
        ),
        (
            {"tools": ["deploy"]},
            ("deploy", {"n": 1}),
            [("deploy", {"n": 2})],
            [("deploy", FILE[1])],
        ),
    ],
)
async def test_it_covers_what_caused_the_question(hosted, table, first, covered, not_covered):
    async with hosted(**table) as host:
        assert await passes(host, *first, ask=always)
        assert [call for call in covered if not await passes(host, *call)] == []
        assert [call for call in not_covered if await passes(host, *call)] == []
        assert not await passes(host, *first, session="s2")
        assert not await passes(host, *first, actor="intern")


@pytest.mark.parametrize("table", [{}, {"tools": ["shell"]}, {"remember": []}])
async def test_a_yes_to_a_command_holds_only_in_the_folder_that_was_shown(hosted, table):
    call, here, there = shell("git clean -fdx"), {"cwd": "/work/a"}, {"cwd": "/work/b"}
    async with hosted(**table) as host:
        plugin = host.plugins["approval"]
        assert not await passes(host, *call, **here)
        [request] = await plugin.waiting()
        assert "Effect: run git clean -fdx (in /work/a)" in request.describe()
        await plugin.decide(request.id, approve=True, by="ann", remember=bool(request.offer))
        assert not await passes(host, *call, **there)
        assert await passes(host, *call, **here)


async def test_a_plain_yes_is_not_remembered_and_a_new_reason_asks_again(hosted):
    class Grave:
        on = False

        @hookimpl
        def check_call(self, call):
            if self.on:
                call.require_approval("It is Friday.")

    async def once(message, schema, *, timeout):
        return Answer("accept")

    async with hosted(guard := Grave()) as host:
        assert await passes(host, *FILE, ask=once) and not await passes(host, *FILE)
        assert await passes(host, *FILE, ask=always) and await passes(host, *FILE)
        guard.on = True
        assert not await passes(host, *FILE)


async def test_each_use_points_to_the_decision_until_it_is_withdrawn(hosted, store_location):
    async with hosted(store=store_location) as host:
        plugin = host.plugins["approval"]
        await passes(host, *FILE, ask=always)
        await passes(host, *FILE)
        [decision], [grant] = (
            await records(host, type="approval.approved"),
            await plugin.remembered(),
        )
        note = (await records(host, type="outcome"))[-1]["notes"]["approval"]
        assert (note["state"], note["request"]) == ("remembered", grant.id)
        assert (
            note["decision"] == decision["id"] and decision["data"]["remembered"]["session"] == "s1"
        )
        assert await plugin.withdraw(grant.id, by="ann") and not await plugin.remembered()
        assert not await passes(host, *FILE)
        assert [r["actor"] for r in await records(host, type="approval.withdrawn")] == ["ann"]


async def test_it_expires_and_does_not_hold_under_stricter_rules(hosted, tmp_path):
    store = str(tmp_path / "shared.db")
    async with hosted(store=store, remember_for=1e-6) as brief:
        assert await passes(brief, *FILE, ask=always) and not await passes(brief, *FILE)
    async with hosted(store=store) as host:
        await passes(host, "write_file", {"path": "/srv/b"}, ask=always)
    for table in ({"approvers": ["sre"]}, {"remember": []}, {"remember_for": 60}):
        async with hosted(store=store, **table) as strict:
            assert not await passes(strict, "write_file", {"path": "/srv/b"})


async def test_only_a_listed_tool_can_be_remembered(hosted):
    async with hosted() as host:
        await passes(host, "append_file", {"path": "/srv/a"})
        [request] = await host.plugins["approval"].waiting()
        with pytest.raises(Denied, match="cannot be remembered"):
            await host.plugins["approval"].decide(request.id, approve=True, by="ann", remember=True)


def deploy(env):
    async def call():
        async with Host([Approval, *TOOLS], config={"approval": {"tools": ["deploy"]}}) as host:
            return await host.call("deploy", {"env": env})

    return asyncio.run(call())


def test_a_terminal_has_room_for_what_was_asked(config):
    config("[approval]")
    deploy("the-second-staging")
    whole = output("approvals").splitlines()[1].split()[0]
    row = run_at_terminal("approvals", typed="").stdout.splitlines()[-1]
    assert row.startswith(f"{whole[-8:]} ") and row.endswith('env = "the-second-staging"')


def test_a_person_follows_vetoes_with_a_reason_and_goes_through_the_rest(config):
    config("[approval]")
    deploy("a")
    argv = [HOOKHOST, "approvals", "--follow", "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as follower:
        try:
            first = json.loads(follower.stdout.readline())["id"]
            deploy("b"), deploy("c")
            later = [json.loads(follower.stdout.readline())["arguments"] for _ in range(2)]
        finally:
            follower.terminate()
            follower.wait(PATIENCE)
    assert later == [['env = "b"'], ['env = "c"']]

    assert "several requests" in command("veto", first[:4]).stderr
    assert command("veto", "%").returncode == 2
    assert first in output("veto", first[-8:].upper(), "Use", "staging.")
    assert "Their reason: Use staging." in deploy("a").text

    assert run_at_terminal("approve", typed="n\ny").returncode == 1
    assert deploy("b").is_error and not deploy("c").is_error
