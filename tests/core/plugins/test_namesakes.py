"""A user's plugin or command keeps a name that was free when it was written."""

import importlib.util
import json

import pytest

from hookhost import Denied, HookhostError, Host, Tool, hookimpl
from hookhost.testing import stub_tool
from support import need, run
from support.policies import ALL
from support.sites import site  # noqa: F401

THEIRS = """
    from hookhost import Denied, hookimpl

    class Theirs:
        migrations = ["CREATE TABLE theirs (n BIGINT)"]

        def __init__(self, settings: dict[str, str]):
            self.reason = settings["reason"]

        @hookimpl
        def check_call(self, call):
            if call.tool == "deploy":
                raise Denied(self.reason, code="theirs")
"""
TOOLS = "[commands.deploy]\nargv = ['true']\n[commands.look]\nargv = ['true']\n"


@pytest.fixture
def cedar():
    need(importlib.util.find_spec("cedarpy"), "cedarpy")


@pytest.mark.parametrize(
    "name", ["agents", "console", "effects", "freeze", "http_auth", "openai_agents", "telemetry"]
)
def test_a_plugin_keeps_its_name_table_and_migrations(name, install_plugin, config, home, cedar):
    install_plugin(name, THEIRS, attribute="Theirs")
    (home / "all.cedar").write_text(ALL)
    config(f"{TOOLS}[{name}]\nreason = 'Not today.'\n[policy]\nfiles = ['all.cedar']\n[approval]")
    refused = json.loads(run("call", "deploy", "--json").stdout)
    assert refused["_meta"]["hookhost/error"] == {"code": "theirs", "plugin": name}
    for words in ["call", "look"], ["policy", "check", "look"], ["doctor"], ["freeze"]:
        assert (done := run(*words)).returncode == 0, done
    assert "frozen" in (done := run("call", "look")).stdout + done.stderr


async def test_a_freeze_holds_beside_a_class_of_that_name():
    class Freeze:
        @hookimpl
        def check_call(self, call):
            pass

    assert run("freeze").returncode == 0
    async with Host.load(plugins=[Freeze, stub_tool("work")]) as host:
        assert (await host.call("work")).error_code == "frozen"


def test_a_namesake_does_not_stand_in_for_the_plugin_that_rules_need(install_plugin, config, cedar):
    install_plugin("effects", THEIRS, attribute="Theirs", package="acme")
    config("[effects]\nreason = 'No.'\n[policy]\npacks = ['coding']\n[approval]\n" + TOOLS)
    done = run("call", "look")
    assert done.returncode == 2 and "from the package acme has that name" in done.stderr


def test_a_namesake_does_not_replace_what_a_site_asks_for(install_plugin, site):  # noqa: F811
    install_plugin("effects", "", package="acme")
    site("[effects]")
    with pytest.raises(HookhostError, match="Two plugins are named 'effects'"):
        Host.load()


@pytest.mark.parametrize("name", ["console", "freeze", "restore"])
def test_a_command_keeps_its_name(name, install_plugin):
    source = "import click\n\nmine = click.Command('mine', callback=lambda: print('mine'))"
    install_plugin(f"{name} - Mine", source, attribute="mine", group="hookhost.cli", package="acme")
    assert run(name).stdout == "mine\n"
    assert run("tools").returncode == 0


@pytest.mark.parametrize("name", ["check_ready", "handle_request", "register_routes"])
def test_a_method_keeps_an_everyday_name_that_is_now_a_hooks(name):
    members = {"check_call": hookimpl(lambda self, call: None), name: lambda self: None}
    assert Host([type("Mine", (), members)]).hooks[name] == ()


async def test_a_helper_keeps_the_name_of_a_newer_hook(caplog):
    class Older:
        def describe_call(self, call):
            return f"a call of {call.tool}"

        @hookimpl
        def check_call(self, call):
            raise Denied(self.describe_call(call))

    async with Host([Older, Tool("t", lambda arguments, call: "ran")]) as host:
        assert (await host.call("t")).text == "denied: a call of t"
    assert "describe_call has no @hookimpl" in caplog.text


OLDER = "from hookhost import hookimpl\n@hookimpl\ndef check_call(call): ...\n"


@pytest.mark.parametrize(
    "unmarked", ["filter_tools(caller, tools)", "filter_tools(who, tools)", "check_ready()"]
)
@pytest.mark.parametrize("sign", ["", "@hookimpl\ndef identify_session(call): ..."])
def test_a_missing_mark_never_goes_unnoticed(unmarked, sign, install_plugin, caplog):
    install_plugin("org", f"{OLDER}{sign}\ndef {unmarked}: ...")
    hook = unmarked.partition("(")[0]
    if sign or "caller" in unmarked:
        with pytest.raises(HookhostError, match=f"{hook} would never run"):
            Host.load()
    else:
        assert "org" in Host.load().plugins
        assert f"{hook} has no @hookimpl in the plugin 'org'" in caplog.text


def test_doctor_warns_of_a_missing_mark(install_plugin):
    install_plugin("org", f"{OLDER}def describe_call(cal): ...")
    findings = json.loads(run("doctor", "--json").stdout)
    (warning,) = [each for each in findings if each["check"] == "org"]
    assert warning["status"] == "warning" and "describe_call has no @hookimpl" in warning["message"]
