"""The commands of the core, as real processes."""

import json
import stat
import subprocess
import sys

import pytest

import hookhost
from support import run

PLUGIN = """
from hookhost import *
print("noise")

@tool(read_only=True)
def add(a: int, b: list[int] = [], say: str = "", call: Call = None) -> str:
    "Add \\x1b[31mnumbers."
    return f"{call.actor} {a + sum(b)}{say}"

@hookimpl
def register_tools():
    return [add]

@hookimpl
def check_call(call):
    if call.arguments["a"] == 13:
        raise Denied("Unlucky.")
"""


@pytest.fixture
def demo(install_plugin):
    install_plugin("demo", PLUGIN)


def test_version():
    assert run("--version").stdout == f"hookhost {hookhost.__version__}\n"


def test_help_imports_no_plugin_and_no_pipeline():
    command = [sys.executable, "-X", "importtime", "-m", "hookhost", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "verify-receipt" in done.stdout
    assert not [name for name in ("hookhost_", "asyncio", " mcp") if name in done.stderr]


def test_tools_are_listed_as_text_or_json(demo):
    assert r"add demo yes Add \x1b[31mnumbers." in " ".join(run("tools").stdout.split())
    listed = {tool["name"]: tool for tool in json.loads(run("tools", "--json").stdout)}
    assert listed["add"]["inputSchema"]["required"] == ["a"]


def test_plugins_shows_package_version_hooks_and_why(demo, config):
    config("[host]\ndisable = ['audit']")
    found = {plugin["name"]: plugin for plugin in json.loads(run("plugins", "--json").stdout)}
    assert found["demo"] | {"order": None} == {
        "name": "demo",
        "package": "demo",
        "version": "1.0",
        "enabled": True,
        "reason": "installed",
        "hooks": ["register_tools", "check_call"],
        "order": None,
    }
    shown = " ".join(run("plugins").stdout.split())
    assert "off in [host] disable" in shown and "add [policy]" in shown
    assert "check_call demo" in shown


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        (["add", "a=1", "b=[2, 3]"], 0, "mcp-user 6\n"),
        (["add", "a:=1", "say==\x1b]0;é", "--actor", "ci"], 0, "ci 1=\\x1b]0;é\n"),
        (["add", "a=13"], 1, "denied: Unlucky.\n"),
        (["add", "a=x"], 1, "invalid_arguments: a:"),
        (["ad"], 2, "Did you mean 'add'?"),
        (["add", "a"], 2, "NAME=VALUE"),
        (["add", "a=1", "a=2"], 2, "given twice"),
        (["add", "a=1", "--config", "missing.toml"], 2, "Cannot read the config"),
    ],
)
def test_call(demo, words, status, shown):
    done = run("call", *words)
    assert done.returncode == status
    assert done.stdout == shown if shown.endswith("\n") else shown in done.stdout + done.stderr


def test_call_json_is_the_whole_result(demo, tmp_path):
    (tmp_path / "other.toml").write_text("[host]\nactor = 'other'")
    done = run("--config", tmp_path / "other.toml", "call", "add", "a=1", "--json")
    assert json.loads(done.stdout)["content"] == [{"type": "text", "text": "other 1"}]


def test_init_writes_a_private_working_config_once(home):
    assert run("init").returncode == run("tools").returncode == 0
    assert stat.S_IMODE((home / "hookhost.toml").stat().st_mode) == 0o600
    (home / "hookhost.toml").write_text("# mine")
    assert run("init").returncode == 2 and (home / "hookhost.toml").read_text() == "# mine"


def test_init_names_the_likely_pack_and_leaves_a_config_alone(home):
    done = run("init", "--pack", "codign")
    assert done.returncode == 2 and "Did you mean 'coding'" in done.stderr
    assert not (home / "hookhost.toml").exists()
    (home / "hookhost.toml").write_text("# mine")
    assert 'Add packs = ["coding"]' in run("init", "--pack", "coding").stderr
    assert (home / "hookhost.toml").read_text() == "# mine"


def test_a_failed_start_is_one_line_on_standard_error(config):
    config("[required_by_org]")
    done = run("serve")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_a_list_of_groups_is_not_taken_for_one_name():
    done = run("token", "create", "bot", "--group", "dev,contractors")
    assert (done.returncode, done.stdout) == (2, "") and "repeat it" in done.stderr
    assert run("token", "create", "bot", "--group", "cn=dev,ou=teams").returncode == 0
