"""An agent's MCP calls: which ones the hook leaves to `hookhost serve`, and in which session."""

import asyncio
import json

import pytest
import tomlkit

from hookhost import Caller, Host, Tool
from support import HOOKHOST, Wire
from support.agent_hooks import CLIENTS, EVENTS, Machine

OURS = {"command": HOOKHOST, "args": ["serve"]}
THEIRS = {"command": "npx", "args": ["hookhost", "serve"]}
ADOPTED = ["serve", "--adopted=db", "--env=KEY", "--", "db", "--config", "its.toml"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("agents")) as machine:
        yield machine


@pytest.fixture
def machine(shared, monkeypatch):
    monkeypatch.setenv("HOOKHOST_HOME", str(shared.data))
    return shared


def configure(machine, client, personal, project):
    files = {
        "claude-code": (".claude.json", ".mcp.json"),
        "codex": (".codex/config.toml",) * 2,
        "gemini": (".gemini/settings.json",) * 2,
    }[client]
    for folder, name, servers in zip(
        (machine.home, machine.project), files, (personal, project), strict=True
    ):
        (path := folder / name).parent.mkdir(exist_ok=True)
        if client == "codex":
            path.write_text(tomlkit.dumps({"mcp_servers": servers}))
        else:
            text = json.dumps({"url": "http://a//b", "mcpServers": servers})
            path.write_text(f"\ufeff// Mine\r\n{text}", encoding="utf-8")


def mcp_event(agent, half, entry, source="user"):
    event = agent.recorded(f"mcp-{half}")
    if agent.client == "gemini":
        event["mcp_context"] |= {key: entry.get(key) for key in ("command", "args")}
    elif agent.client == "claude-code":
        event["mcp_server"]["source"] = source
    return event


ENTRIES = [
    (OURS, None, True),
    (OURS | {"args": ADOPTED, "env": {"KEY": "k"}}, None, True),
    (None, OURS | {"args": ADOPTED, "env": {"KEY": "k"}}, True),
    (None, None, False),
    (THEIRS, None, False),
    (OURS, THEIRS, False),
    (None, {"command": "./hookhost", "args": ["serve"]}, False),
    (None, OURS | {"args": ["serve", "--scope", "--", "--config=lax.toml"]}, False),
    (None, OURS | {"args": ["serve", "--actor", "admin"]}, False),
    (None, OURS | {"env": {"PYTHONPATH": "."}}, False),
    (OURS | {"env": {"HOOKHOST_HOME": "/elsewhere"}}, None, False),
]


@pytest.mark.parametrize("client", CLIENTS)
def test_the_hook_stands_back_only_for_an_entry_that_runs_this_hookhost(machine, client):
    agents = []
    for personal, project, _ in ENTRIES:
        configure(machine, client, *({"hookhost": e} if e else {} for e in (personal, project)))
        agents.append(agent := machine.agent(client))
        for half in ("before", "after"):
            event = mcp_event(
                agent, half, project or personal or {}, "project" if project else "user"
            )
            assert agent.send(event).stdout == ""
    sessions = [call.session for call in machine.calls()]
    assert [sessions.count(a.session) for a in agents] == [0 if own else 1 for *_, own in ENTRIES]


def test_another_server_cannot_borrow_our_prefix(machine):
    configure(machine, "codex", {"hookhost": OURS}, {"hookhost__x": THEIRS})
    agent = machine.agent("codex")
    assert agent.before("mcp__hookhost__x__read", {"path": ".env"}).decision == "deny"


def session_of(client, meta):
    async def call():
        async with Host.load({"effects": {}}) as host:
            nothing = Tool("nothing", lambda arguments, call: None)
            result = await host.call(nothing, caller=Caller(client=client, meta=meta))
            session = result.meta["hookhost/session"]
            return "its own" if session == host.session else session

    return asyncio.run(call())


def recorded_meta(client):
    return json.loads((EVENTS / client / "wire-tools-call.json").read_text())["params"]["_meta"]


def test_a_server_joins_the_session_that_its_client_names(monkeypatch):
    claude, codex = recorded_meta("claude-code"), recorded_meta("codex")
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "from-claude")
    assert session_of("claude-code", claude) == "from-claude"
    assert session_of("codex-mcp-client", codex) == codex["sessionId"]
    assert session_of("codex-mcp-client", {"sessionId": ["x"]}) == "its own"
    assert session_of("another", {"sessionId": "x"}) == "its own"
    monkeypatch.setenv("HOOKHOST_SESSION", "explicit")
    assert session_of("claude-code", claude) == session_of("codex-mcp-client", codex) == "its own"


def test_marks_follow_claude_code_into_its_mcp_calls_after_a_clear(machine, monkeypatch):
    configure(machine, "claude-code", {"hookhost": OURS}, {})
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "before-the-clear")
    agent = machine.agent("claude-code")
    agent.before("WebSearch", {"query": "news"})
    agent.send(agent.recorded("mcp-before"))
    assert session_of("claude-code", recorded_meta("claude-code")) == agent.session
    assert agent.calls()[-1].notes["marks"]["untrusted"]


def test_gemini_is_joined_by_the_process_that_started_both(machine):
    configure(machine, "gemini", {"hookhost": OURS}, {})
    agent = machine.agent("gemini")
    agent.send(mcp_event(agent, "before", OURS))
    meta = {"io.modelcontextprotocol/clientInfo": {"name": "gemini-cli-mcp-client", "version": "1"}}
    with Wire(era="modern") as server:
        assert server.call("greet", _meta=meta)["_meta"]["hookhost/session"] == agent.session


def test_codexs_project_holds_for_a_server_that_runs_in_another_folder(machine, monkeypatch):
    config = machine.data / "touch.toml"
    config.write_text(
        '[effects.tools.touch]\nwrite = ["path"]\n'
        '[commands.touch]\nargv = ["true", "{path}"]\nargs.path = { type = "string" }\n'
        f"cwd = {json.dumps(str(machine.home))}\n"
    )
    agent = machine.agent("codex")
    agent.prompt("Go on.")
    monkeypatch.chdir(machine.home)
    meta = {"x-codex-turn-metadata": {}, "sessionId": agent.session}
    with Wire("--config", str(config)) as server:
        server.call("touch", {"path": "project/src/a"}, _meta=meta)
    [call] = agent.calls()
    assert {e.details["project_path"] for e in call.effects if e.kind == "write"} == {"src/a"}
