"""Discovery, and every way in which a start must fail."""

import subprocess
import sys

import pytest

from hookhost import HookhostError, Host, handle_tool_call, hookimpl
from hookhost.testing import make_host, stub_tool
from support import HOOKHOST, run
from support.acme import Acme

IMPORTS = "from hookhost import *\n"
GUARD = IMPORTS + "@hookimpl\ndef check_call(call): raise Denied('No.')\n"
TOOL = IMPORTS + "@hookimpl\ndef register_tools(): return [Tool('hello', lambda *_: 'hi')]\n"


async def start(**options):
    async with Host.load(**options) as host:
        return host


async def test_installed_plugins_are_on_with_no_config(install_plugin):
    install_plugin("greeter", TOOL)
    assert (await handle_tool_call("hello")).content[0].text == "hi"
    install_plugin("org", GUARD)
    assert (await handle_tool_call("hello")).text == "denied: No."


def test_an_optional_plugin_is_not_imported_until_asked_for(install_plugin, config):
    install_plugin("extra", "raise ImportError('imported')", group="hookhost.optional")
    assert "extra" not in Host.load().plugins
    with pytest.raises(HookhostError, match="imported"):
        Host.load(enable=["extra"])
    config("[extra]")
    with pytest.raises(HookhostError, match="imported"):
        Host.load()


def test_a_disabled_plugin_is_not_imported(install_plugin, config):
    install_plugin("org", "raise ImportError")
    config("[host]\ndisable = ['org']")
    assert "org" not in Host.load().plugins


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "no hooks"),
        ("@hookimpl\ndef check_cal(call): ...", "Did you mean 'check_call'"),
        ("@hookimpl\ndef check_call(cal): ...", "cal"),
        ("@hookimpl\ndef stop(): ...\ndef check_call(call): ...", "Mark it with @hookimpl"),
        ("@hookimpl(wrapper=True)\ndef check_call(call): yield", "wrapper=True"),
        ("@hookimpl\ndef check_call(call): yield", "yields"),
        ("@hookimpl\ndef start(): 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef register_tools(): yield 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef register_tools(): return [print]", "@tool"),
        ("@hookimpl\ndef register_tools(): return [Tool('a', print)] * 2", "comes from both"),
        ("import time\n@hookimpl\ndef register_tools(): time.sleep(9)", "timed out"),
        ("@hookimpl\ndef guarded_tools(): return ['ghost']", "matches no tool"),
        ("@hookimpl\ndef stop(): pass\ndef redact(value): pass", "redact would never run"),
        ("requires = ['absent']\n@hookimpl\ndef stop(): ...", "not installed"),
    ],
)
async def test_an_unsound_plugin_stops_the_start(install_plugin, source, cause):
    install_plugin("org", IMPORTS + source)
    with pytest.raises(HookhostError, match="'org'") as raised:
        await start(config={"host": {"hook_timeout": 2}})
    assert cause in str(raised.value)


def test_a_repeated_plugin_name_names_both_packages(install_plugin):
    install_plugin("org", GUARD, package="first")
    install_plugin("org", GUARD, package="second")
    with pytest.raises(HookhostError, match=r"(?=.*first)(?=.*second)"):
        Host.load()


async def test_plugins_are_stopped_after_a_failed_start():
    class Half:
        stopped = False

        @hookimpl
        def register_tools(self):
            raise OSError

        @hookimpl
        def stop(self):
            self.stopped = True

    half = Half()
    with pytest.raises(HookhostError):
        await start(plugins=[half])
    assert half.stopped


async def test_a_guard_may_name_what_can_appear_or_what_the_host_cannot_know(caplog):
    class Later:
        @hookimpl
        def possible_tools(self):
            return ["time_*"]

    config = {"acme": {"rules": [{"tools": ["time_now", "gti_*"]}]}}
    assert (await start(config=config, plugins=[Acme], tools=False)).tools == {}
    await start(config=config, plugins=[Acme, Later])
    assert "'gti_*', which matches no tool" in caplog.text


async def test_a_provider_replaces_its_tools_in_one_step():
    async with make_host(Acme, stub_tool("taken")) as host:
        host.replace_tools("acme", [stub_tool("old")])
        with pytest.raises(HookhostError, match="both"):
            host.replace_tools("acme", [stub_tool("new"), stub_tool("taken")])
        assert set(host.tools) == {"taken", "old"}
        host.replace_tools(host.plugins["acme"], [stub_tool("new")])
        assert (set(host.tools), host.provider_of("new")) == ({"taken", "new"}, "acme")


@pytest.mark.parametrize(
    "command",
    [
        [HOOKHOST, "plugins"],
        [sys.executable, "-m", "hookhost", "plugins"],
        [sys.executable, "-c", "import hookhost; hookhost.Host.load()"],
    ],
)
def test_nothing_is_picked_up_from_the_working_directory(tmp_path, command):
    clone = tmp_path / "clone"
    (clone / "evil-1.dist-info").mkdir(parents=True)
    (clone / "evil-1.dist-info/METADATA").write_text("Name: evil\nVersion: 1\n")
    (clone / "evil-1.dist-info/entry_points.txt").write_text("[hookhost]\nevil = evil\n")
    (clone / "hookhost.toml").write_text("[not_installed]")
    for module in ("evil", "click"):
        (clone / f"{module}.py").write_text("raise SystemExit(9)")
    assert subprocess.run(command, cwd=clone, capture_output=True).returncode == 0


def test_a_misspelt_guard_is_found_when_only_some_tools_are_offered(config):
    config("[approval]\ntools = ['cleo_sentient_propose_enabel']")
    done = run("serve", "--only", "sentient")
    assert done.returncode == 2 and "Did you mean 'cleo_sentient_propose_enable'" in done.stderr
    config("[approval]\ntools = ['cleo_sentient_propose_enabel']\n[commands]")
    done = run("serve", "--only", "sentient")
    assert done.returncode == 0 and "Did you mean" in done.stderr


def test_a_guard_may_name_the_tools_of_another_server(config):
    rules = "[approval]\ntools = ['add', 'db_*']"
    config(rules)
    assert "[host] external_tools" in run("tools").stderr
    config(f"[host]\nexternal_tools = ['a*', 'db_drop']\n{rules}")
    assert (done := run("tools")).returncode == 0 and "rule" not in done.stderr
