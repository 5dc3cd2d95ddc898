"""The real Claude Code, Codex and Gemini CLI, set up as the manual says."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from hookhost_clients._clients import config_file
from hookhost_clients._file import ClientFile
from support import HOOKHOST, PEERS, ROOT, need, run
from support.coding_agents import AGENTS

pytestmark = pytest.mark.slow

HELLO = '\n[commands.hello]\nargv = ["echo", "hello from hookhost"]\n'
SECRET = "only-in-the-env-file"


def git(line):
    subprocess.run(f"git -c user.name=a -c user.email=a@example.com {line}", shell=True, check=True)


@pytest.fixture(params=AGENTS)
def agent(request, user):
    git("init -q")
    Path("notes.txt").write_text("committed")
    git("add notes.txt")
    git("commit -qm first")
    Path("notes.txt").write_text("a day's work")
    Path(".env").write_text(f"COLOUR={SECRET}")
    return AGENTS[request.param](user, Path.cwd())


def edit_entry(agent, name, **keys):
    file = ClientFile(config_file(agent.name, False))
    table = "mcp_servers" if agent.name == "codex" else "mcpServers"
    file.set((table, name), (file.get(table, name) or {}) | keys)
    file.save()


def allow_headless(agent, name):
    """Returns the client's options."""
    if agent.name == "claude-code":
        return ["--allowedTools", f"mcp__{name}"]
    keys = {"trust": True} if agent.name == "gemini" else {"default_tools_approval_mode": "approve"}
    edit_entry(agent, name, **keys)
    return []


def install_hooks(hookhost, agent):
    said = hookhost(f"install {agent.name} --hooks").out
    if agent.name == "codex":
        with config_file("codex", False).open("a") as file:
            file.write("\n" + "\n".join(re.findall(r"(?m)^(?:\[hooks|trusted_hash).*", said)))


def calls():
    assert run("verify").returncode == 0
    return json.loads(run("log", "--json").stdout)


def test_two_commands_put_the_agent_under_one_policy_and_one_log(hookhost, agent, home):
    assert run("init", "--pack", "coding").returncode == 0
    config = home / "hookhost.toml"
    config.write_text(config.read_text() + HELLO)
    hookhost(f"install {agent.name}")
    options = allow_headless(agent, "hookhost")
    install_hooks(hookhost, agent)
    assert (doctor := run("doctor")).returncode == 0 and "answer" in doctor.stdout

    ordinary, secret, destructive, own = agent.run(
        agent.shell("touch out.txt && echo ordinary"),
        # Gemini's own read tool refuses this file before any hook runs.
        agent.shell("cat .env") if agent.name == "gemini" else agent.read(".env"),
        agent.shell("git reset --hard"),
        agent.mcp("hookhost", "hello"),
        options=options,
    ).results
    assert "ordinary" in ordinary and Path("out.txt").exists()
    assert "hookhost" in secret and SECRET not in secret
    assert "hookhost" in destructive and Path("notes.txt").read_text() == "a day's work"
    assert "hello from hookhost" in own
    log = calls()
    # Claude Code is told to ask. With nobody there it refuses, and does not tell the hook.
    asked = "unfinished" if agent.name == "claude-code" else "refused"
    assert [call["outcome"] for call in log] == ["ok", "refused", asked, "ok"]
    assert log[-1]["tool"] == "hello" and len({call["session"] for call in log}) == 1


@pytest.mark.parametrize("fault", ["a broken config", "a missing program"])
def test_a_broken_hookhost_blocks(hookhost, agent, config, monkeypatch, fault):
    settings = config("")
    if fault == "a missing program":
        monkeypatch.setattr("sys.executable", "/gone/python")
    said = hookhost(f"install {agent.name} --hooks").out
    if fault == "a broken config":
        settings.write_text("[host")
    options = ["--dangerously-bypass-hook-trust"] if "/hooks and trust" in said else []
    [result] = agent.run(agent.shell("touch ran"), options=options).results
    assert "hookhost doctor" in result and not Path("ran").exists()


def test_the_documented_deny_rules_refuse_the_command_that_we_print(agent, user):
    place = {
        "claude-code": user / ".claude/settings.json",
        "codex": user / ".codex/rules/default.rules",
        "gemini": user / ".gemini/policies/hookhost.toml",
    }[agent.name]
    page = (ROOT / "docs/how-to/add-deny-rules.md").read_text(encoding="utf-8")
    place.parent.mkdir(parents=True)
    place.write_text(re.search(rf'(?s)title="deny/{place.name}"\n(.*?)```', page)[1])
    lines = ["hookhost", HOOKHOST, "/opt/bin/python3 -P -m hookhost"]
    if agent.name != "codex":
        lines += ["'/my tools/hookhost'", f"HOOKHOST_HOME=/data {HOOKHOST}"]
    *refused, other = agent.run(
        *(agent.shell(f"{line} approve 1") for line in lines), agent.shell("echo hookhost-notes")
    ).results
    assert all(re.search("denied|rejected", result) for result in refused), refused
    assert "hookhost-notes" in other and not re.search("denied|rejected", other)


def test_adopted_servers_keep_working_and_each_call_is_recorded_once(hookhost, agent, config):
    server = PEERS / "git/bin/mcp-server-git"
    need(server.exists(), "mcp-server-git, which .ci/peers installs")
    edit_entry(agent, "repo", command=str(server), args=["--repository", "."])
    options = allow_headless(agent, "repo")
    config('[[ratelimit.rules]]\ntools = ["git_status"]\nlimit = "1/day"')
    hookhost(f"install {agent.name} --adopt")
    install_hooks(hookhost, agent)
    status = agent.mcp("repo", "git_status", repo_path=".")
    first, second = agent.run(status, status, options=options).results
    assert "notes.txt" in first and "rate_limited" in second
    assert [(call["tool"], call["outcome"]) for call in calls()] == [
        ("git_status", "ok"),
        ("git_status", "refused"),
    ]
