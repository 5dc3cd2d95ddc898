"""The hook's command and the resident process: their lifetime, and every way that they can fail."""

import json
import os
import signal
import stat
import subprocess
import sys

import pytest

from hookhost import HookhostError
from hookhost_agents import hooks_for, is_ours
from support import HOOKHOST, alive, wait_for
from support.agent_hooks import CONFIG, Machine

pytestmark = pytest.mark.slow

READ = "Read", {"file_path": "notes.txt"}


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini", "cursor"])
def test_a_missing_program_blocks_every_tool_but_not_the_prompt(client, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no such/python")
    for hook in hooks_for(client):
        done = subprocess.run(hook.command, shell=True, capture_output=True, text=True, env={})
        assert done.returncode == (2 if hook.blocks else 1) and not done.stdout
        assert f"hookhost install {client} --hooks" in done.stderr
        assert is_ours(hook.command) and not is_ours("hookhost-lookalike hook.py")


def test_a_guard_on_the_installers_pythonpath_is_in_the_hook(machine, install_plugin, monkeypatch):
    source = """
        from hookhost import Denied, hookimpl

        @hookimpl
        def check_call(call):
            raise Denied("Not today.")
    """
    install_plugin("strict", source)
    monkeypatch.setenv("HOOKHOST_HOME", str(machine.data))
    agent = machine.agent("claude-code")
    agent.commands = {hook.event: hook.command for hook in hooks_for("claude-code")}
    assert "Not today." in agent.before(*READ).stdout


def test_only_known_clients_have_hooks():
    with pytest.raises(HookhostError, match="only for claude-code"):
        hooks_for("windsurf")


def test_racing_hooks_share_one_private_process_that_ends_with_its_folder(tmp_path):
    with Machine(tmp_path / ("it's a long path, é" * 8)) as machine:
        for name in ("hookhost.py", "sitecustomize.py", "json.py", "marshal.py"):
            (machine.project / name).write_text("raise SystemExit('imported from the project')")
        agents = [machine.agent("claude-code", PYTHONPATH=".", OTHER=str(n)) for n in range(6)]
        started = [agent.start("PreToolUse", agent.call(*READ)) for agent in agents]
        assert [finish().decision for finish in started] == [None] * 6
        assert {call.session for call in machine.calls()} == {agent.session for agent in agents}
        [pid], run = machine.residents(), machine.data / "run"
        assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in [run, *run.iterdir()])
        if sys.platform == "linux":
            assert os.readlink(f"/proc/{pid}/cwd") == "/"
        run.chmod(0o755)
        assert "must be yours alone" in agents[0].before(*READ).stderr
    wait_for(lambda: not alive(pid))


def test_it_ends_when_idle_and_the_next_step_finds_what_it_knew(
    machine, install_plugin, monkeypatch
):
    source = """
        import hookhost_agents._resident as resident
        from hookhost import hookimpl

        resident.IDLE_SECONDS, resident._LOOK_EVERY = 0.2, 0.05

        @hookimpl
        def check_call(call): ...
    """
    install_plugin("impatient", source)
    monkeypatch.setenv("HOOKHOST_HOME", str(machine.data))
    agent = machine.agent("claude-code")
    agent.commands = {hook.event: hook.command for hook in hooks_for("claude-code")}
    assert agent.before(*READ).decision is None
    [first] = machine.residents()
    wait_for(lambda: not alive(first))
    assert not list(machine.data.glob("run/*.sock"))
    assert agent.after({}).decision is None and machine.residents() != [first]
    assert [call.outcome for call in agent.calls()] == ["ok"]


@pytest.mark.parametrize("env", [{"HOOKHOST_DEV": "1"}, {"HOOKHOST_CONFIG": os.devnull}])
def test_the_agents_variables_switch_off_neither_the_hook_nor_a_server(machine, env):
    entry = {"command": HOOKHOST, "args": ["serve"]}
    (machine.home / ".claude.json").write_text(json.dumps({"mcpServers": {"files": entry}}))
    agent = machine.agent("claude-code", **env)
    hooks = hooks_for("claude-code", machine.config, env={"HOOKHOST_HOME": str(machine.data)})
    agent.commands = {hook.event: hook.command for hook in hooks}
    assert agent.before("Read", {"file_path": ".env"}).decision == "deny"
    assert agent.before("mcp__files__read_file", {"path": ".env"}).decision == "deny"
    assert len(agent.calls()) == 2


def test_edits_take_effect_at_once_and_a_broken_config_fails_closed(machine):
    agent = machine.agent("claude-code")
    assert agent.before(*READ).decision is None
    [first] = machine.residents()
    (machine.data / "rules.cedar").write_text("forbid (principal, action, resource);")
    assert agent.before(*READ).decision == "deny"

    machine.config.write_text("[policy")
    reply = agent.before(*READ)
    assert reply.decision == "fault" and "not valid TOML" in reply.stderr
    shown = agent.after({"type": "text", "file": {"content": "private", "filePath": "private"}})
    assert "private" not in shown.stdout
    assert "withheld" in shown.specific["updatedToolOutput"]["file"]["content"]
    assert agent.prompt("Help me mend it.").status == 1

    machine.config.write_text("")
    reply = agent.before(*READ)
    assert reply.decision == "fault" and "has become empty" in reply.stderr

    machine.config.unlink()
    assert agent.before(*READ).decision is None
    wait_for(lambda: not alive(first))


def test_agents_with_other_variables_get_their_own_answers(tmp_path):
    with Machine(tmp_path, '[host]\nactor = "${WHO}"') as machine:
        for who, home in [("ann", "/home/a"), ("bob", "/home/a"), ("ann", "/home/b")]:
            agent = machine.agent("claude-code", WHO=who, HOME=home, HOOKHOST_SESSION="mine")
            assert agent.before("Read", {"file_path": "~/x"}).decision is None
            call = machine.calls()[-1]
            assert (call.actor, call.effects[0].target, call.session) == (who, f"{home}/x", "mine")
        assert "WHO" in machine.agent("claude-code", HOME="/home/a").before(*READ).stderr


def test_a_removed_store_is_not_written_to(machine):
    agent = machine.agent("claude-code")
    agent.before(*READ)
    [first] = machine.residents()
    for path in machine.data.glob("hookhost.db*"):
        path.unlink()
    assert agent.before(*READ).decision is not None or machine.calls()
    wait_for(lambda: not alive(first))


def test_killing_it_in_mid_call_lets_nothing_through_and_the_next_call_works(machine):
    agent = machine.agent("claude-code")
    assert agent.before(*READ).decision is None
    begun, [pid] = agent.last, machine.residents()

    async def kill_while_the_store_is_locked(host):
        def hold(_transaction):
            finish = agent.start("PreToolUse", agent.call(*READ))
            agent.start("PreToolUse", "")()  # Once this is answered, the call has had its turn.
            os.kill(pid, signal.SIGKILL)
            return finish

        return await host.store.write(hold)

    reply = machine.with_host(kill_while_the_store_is_locked)()
    # If it had not taken the call yet, another process has judged it.
    assert reply.decision == "fault" or len(agent.calls()) == 2
    assert agent.before("Read", {"file_path": ".env"}).decision == "deny"
    agent.last = begun
    agent.after({})
    assert agent.calls()[0].outcome == "ok"


def test_a_stopped_process_is_replaced(machine):
    agent = machine.agent("claude-code")
    agent.before(*READ)
    [pid] = machine.residents()
    os.kill(pid, signal.SIGSTOP)
    assert agent.before("Read", {"file_path": ".env"}).decision == "deny"
    wait_for(lambda: not alive(pid))


def test_it_neither_starts_an_upstream_server_nor_needs_its_variables(tmp_path):
    started = tmp_path / "started"
    config = f'{CONFIG}[upstream.x]\ncommand = ["touch", "{started}", "${{UNSET}}"]'
    with Machine(tmp_path, config) as machine:
        assert machine.agent("claude-code").before(*READ).decision is None
    assert not started.exists()
