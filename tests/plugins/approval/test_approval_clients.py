"""Real servers, real clients of both protocol eras, and a real terminal."""

import asyncio
import getpass
import grp
import json
import os
import pty
import pwd
import subprocess

import pytest
from mcp_types import ElicitResult, ErrorData

from hookhost import Host
from hookhost_approval import terminal_account, terminal_command
from support import ERAS, PATIENCE, Wire, run, run_at_terminal, sdk_client, wait_for

PLUGIN = """
    from hookhost import hookimpl, tool

    runs = []

    @tool
    def deploy(env: str) -> str:
        runs.append(env)
        return f"run {len(runs)}"

    @hookimpl
    def register_tools():
        return [deploy]
"""
GATE = '[approval]\ntools = ["deploy"]\n'
YES = {"hookhost": {"action": "accept", "content": {}}}


@pytest.fixture(autouse=True)
def deploy(install_plugin, config):
    install_plugin("deployer", PLUGIN)
    config(GATE)


def waiting():
    return [request["id"] for request in json.loads(run("approvals", "--json").stdout)]


def code(result):
    return result["_meta"]["hookhost/error"]["code"]


def test_a_decline_from_codex_is_no_veto_and_a_person_can_still_approve():
    """With `approval_policy = "never"`, Codex declines without asking anybody."""
    codex = {"io.modelcontextprotocol/clientInfo": {"name": "codex-mcp-client", "version": "1"}}
    call = {"name": "deploy", "arguments": {"env": "prod"}, "_meta": codex}
    with Wire(era="modern", can_ask=True) as server:

        def answer(response):
            state = server.call(**call)["requestState"]
            return server.call(**call, requestState=state, inputResponses={"hookhost": response})

        assert code(answer({"action": "decline"})) == "approval_required"
        [request] = waiting()
        assert "vetoed" not in run("log", "--json").stdout
        assert run_at_terminal("approve", request, typed="y").returncode == 0
        assert server.call(**call)["content"][0]["text"] == "run 1"
        assert code(answer({"action": "accept", "content": {"approve": False}})) == "denied"


@pytest.mark.parametrize("era", ERAS)
async def test_the_client_is_asked_and_only_a_yes_runs_the_tool(era):
    questions = []

    async def person(context, params):
        questions.append(params)
        return answer

    async with sdk_client(era, elicitation_callback=person) as client:
        for action, expected in [("decline", "denied"), ("cancel", "approval_required")]:
            answer = ElicitResult(action=action)
            result = await client.call_tool("deploy", {"env": "prod"})
            assert result.meta["hookhost/error"]["code"] == expected
        if era == "handshake":
            answer = ErrorData(code=-32603, message="No window.")
            assert (await client.call_tool("deploy", {"env": "prod"})).is_error
        answer, asked = ElicitResult(action="accept", content={}), len(questions)
        for count in (1, 2):
            result = await client.call_tool("deploy", {"env": "prod"})
            assert (result.content[0].text, len(questions)) == (f"run {count}", asked + count)
    assert "mcp-user asks to run deploy." in questions[0].message
    assert '    env = "prod"' in questions[0].message
    assert questions[0].requested_schema["properties"]


@pytest.mark.parametrize("era", ERAS)
def test_the_printed_command_works_in_a_bare_terminal(era, tmp_path):
    elsewhere = tmp_path / "my team's" / "config.toml"
    elsewhere.parent.mkdir()
    elsewhere.write_text(f'{GATE}[host]\nstore = "own.db"')
    with Wire("--config", elsewhere, era=era) as client:
        held = client.call("deploy", {"env": "prod"})
        assert code(held) == "approval_required"
        ours, theirs = pty.openpty()
        os.write(ours, b"y\n")
        done = subprocess.run(
            held["content"][0]["text"].splitlines()[-1],
            shell=True,
            stdin=theirs,
            capture_output=True,
            text=True,
            env={"PATH": os.defpath},
            timeout=PATIENCE,
        )
        os.close(ours)
        os.close(theirs)
        assert done.returncode == 0 and 'env = "prod"' in done.stderr, done.stderr
        assert client.call("deploy", {"env": "prod"})["content"][0]["text"] == "run 1"
        assert code(client.call("deploy", {"env": "prod"})) == "approval_required"


def test_a_terminal_decision_ends_the_open_question():
    with Wire(can_ask=True) as client:
        for command, text in [("veto", "vetoed this call"), ("approve", "run 1")]:
            client.start("tools/call", name="deploy", arguments={"env": "prod"})
            question = client.receive()
            assert question["method"] == "elicitation/create"
            assert run_at_terminal(command, *waiting(), typed="y").returncode == 0
            withdrawn, reply = client.receive(), client.receive()
            assert withdrawn["method"] == "notifications/cancelled"
            assert withdrawn["params"]["requestId"] == question["id"]
            assert text in reply["result"]["content"][0]["text"]


def test_in_the_modern_era_the_terminal_outranks_a_later_answer():
    with Wire(era="modern", can_ask=True) as client:
        client.call("deploy", {"env": "prod"})
        state = client.call("deploy", {"env": "prod"})["requestState"]
        assert run("veto", *waiting()).returncode == 0
        late = client.call("deploy", {"env": "prod"}, requestState=state, inputResponses=YES)
        assert code(late) == "denied"

        client.call("deploy", {"env": "prod"})  # This question is never shown.
        assert run_at_terminal("approve", *waiting(), typed="y").returncode == 0
        assert client.call("deploy", {"env": "prod"})["content"][0]["text"] == "run 1"


def test_a_forged_moved_or_reused_state_is_a_no():
    with Wire(era="modern", can_ask=True) as client:

        def answer(env, **state):
            return client.call("deploy", {"env": env}, inputResponses=YES, **state)

        state = answer("test")["requestState"]
        assert answer("test", requestState=state[:3] + "x" + state[3:])["isError"]
        assert answer("prod", requestState=state)["isError"]
        assert answer("test", requestState=state)["content"][0]["text"] == "run 1"
        assert answer("test", requestState=state)["isError"]


def test_silence_is_a_no_that_a_terminal_can_still_decide(config):
    config(f"{GATE}wait = 0.1")
    with Wire(can_ask=True) as client:
        assert code(client.call("deploy", {"env": "prod"})) == "approval_required"
        [request] = wait_for(waiting)
        assert 'env = "prod"' in run("approvals").stdout
        unattended = run("approve", request, stdin="y\n")
        assert unattended.returncode == 2 and "at a terminal" in unattended.stderr
        assert run_at_terminal("approve", request, typed="").returncode == 1
        assert run_at_terminal("approve", request, typed="y").returncode == 0
        assert client.call("deploy", {"env": "prod"})["content"][0]["text"] == "run 1"
    assert run("veto", request).returncode == 1
    assert run("veto", "nothing").returncode == 2


@pytest.mark.parametrize(
    ("rule", "status", "text"),
    [
        ("self_approval = false", 1, f"{getpass.getuser()} made this request"),
        ('approvers = ["no-such-group"]', 1, "Only members of no-such-group"),
        (f'approvers = ["{grp.getgrgid(os.getgid()).gr_name}"]', 0, "Approved"),
    ],
)
def test_at_a_terminal_the_person_is_their_system_account(config, rule, status, text):
    async def hold():
        async with Host.load() as host:
            await host.call("deploy", {"env": "prod"})
            return (await host.plugins["approval"].waiting())[0].id

    config(GATE + rule)
    request = asyncio.run(hold())
    config('[host]\nactor = "somebody-else"\ngroups = ["no-such-group"]')
    done = run_at_terminal("approve", request, typed="y")
    assert done.returncode == status and text in done.stdout, done.stdout


@pytest.mark.parametrize("audit", [True, False])
def test_a_terminal_needs_neither_audit_nor_the_servers_variables(config, audit):
    tables = GATE if audit else f'{GATE}[host]\ndisable = ["audit"]\n'
    config(tables)
    assert run("call", "deploy", "env=prod").returncode == 1
    config(tables + '[upstream.other]\nurl = "${ONLY_THE_SERVER_HAS_THIS}"')
    assert run("veto", *waiting()).returncode == 0

    async def decisions():
        async with Host.load({}) as host:
            log = host.plugins["audit"]
            return await host.store.read(lambda t: log.records(t, type="approval.vetoed"))

    found = [(record["actor"], record["data"]["channel"]) for record in asyncio.run(decisions())]
    assert found == [(getpass.getuser(), "terminal")] * audit


@pytest.mark.parametrize("era", ERAS)
async def test_a_confirmed_call_is_charged_once_and_a_limited_one_asks_nobody(era, config):
    questions = []

    async def person(context, params):
        questions.append(params)
        return ElicitResult(action="accept", content={"approve": True})

    config(f'{GATE}[[ratelimit.rules]]\ntools = ["deploy"]\nlimit = "2/hour"')
    async with sdk_client(era, elicitation_callback=person) as client:
        texts = [(await client.call_tool("deploy", {"env": "a"})).content[0].text for _ in range(3)]
    assert texts[:2] == ["run 1", "run 2"] and texts[2].startswith("rate_limited")
    assert len(questions) == 2


def test_under_sudo_the_person_is_whoever_ran_it(monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(pwd.getpwnam("daemon").pw_uid))
    assert terminal_account()[0] == "daemon"


def test_the_command_names_a_store_that_no_config_file_does(home, monkeypatch):
    in_code = Host.load({"host": {"store": str(home / "a.db")}})
    assert f"HOOKHOST_RECEIPT_DB={home / 'a.db'} " in terminal_command(in_code, "approvals")
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(home / "b.db"))
    assert f"HOOKHOST_RECEIPT_DB={home / 'b.db'} " in terminal_command(Host.load(), "approvals")
