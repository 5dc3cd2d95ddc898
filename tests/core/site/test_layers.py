"""What a user may still do under a site, and how site files are read."""

import asyncio
import dataclasses
import json
import os
from typing import ClassVar

import pytest

from hookhost import HookhostError, Host, hookimpl
from hookhost.testing import call_tool, stub_tool
from support import run
from support.agent_hooks import Machine
from support.policies import ALL, forbid

POLICY = "[policy]\nfiles = ['site.cedar']\n"
NO_X = ALL + forbid("context.arguments has x", '@id("no-x")')
WORK = [stub_tool("work")]


@dataclasses.dataclass
class Settings:
    blocked: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ("*",)
    most: int = 10
    colour: str = "red"
    exempt: tuple[str, ...] = ()
    tightens: ClassVar = {"blocked": "more", "allowed": "less", "most": "less", "colour": "free"}


class Acme:
    def __init__(self, settings: Settings):
        self.settings = settings

    @hookimpl
    async def check_call(self):
        pass


class Plain(Acme):
    def __init__(self, settings: dict[str, int]):
        self.settings = settings


@pytest.mark.parametrize(
    ("theirs", "ours", "holds", "ignored"),
    [
        ("blocked = ['a']", {"blocked": ["b"]}, {"blocked": ("a", "b")}, False),
        ("allowed = ['git_*']", {"allowed": ["git_l*"]}, {"allowed": ("git_l*",)}, False),
        ("allowed = ['git_*']", {"allowed": ["*"]}, {"allowed": ("git_*",)}, True),
        ("allowed = ['git_?']", {"allowed": ["git_*", "rm"]}, {"allowed": ("git_?",)}, True),
        ("", {"most": 3, "colour": "blue"}, {"most": 3, "colour": "blue"}, False),
        ("", {"most": 30}, {}, True),
        ("colour = 'green'", {"colour": "blue"}, {"colour": "green"}, True),
        ("most = 5", {"exempt": ["me"]}, {"most": 5}, True),
        ("[site]\nopen = ['acme.exempt']", {"exempt": ["me"]}, {"exempt": ("me",)}, False),
        ("[site]\nclosed = ['acme']", {"blocked": ["b"]}, {}, True),
    ],
)
def test_a_plugin_says_how_its_settings_tighten(site, caplog, theirs, ours, holds, ignored):
    site(f"[acme]\n{theirs}")
    assert Host([Acme], config={"acme": ours}).plugins["acme"].settings == Settings(**holds)
    assert ("is ignored" in caplog.text) == ignored


def test_a_table_is_the_sites_whole_or_not_at_all(site):
    site("[plain]\na = 1")
    host = Host([Acme, Plain], config={"plain": {"a": 2, "b": 2}, "acme": {"exempt": ["me"]}})
    assert host.plugins["plain"].settings == {"a": 1}
    assert host.read_settings("plain.b", int | None) is None
    assert host.plugins["acme"].settings.exempt == ("me",)


GUARD = """
from hookhost import hookimpl

class Guard:
    requires = ["acme"]

    def __init__(self, settings: dict[str, int]):
        self.settings = settings

    @hookimpl
    def check_call(self):
        pass
"""


def test_an_installed_guard_and_what_it_requires_are_the_sites(site, install_plugin):
    install_plugin("guard", GUARD, attribute="Guard")
    site("# It names neither.")
    for tables in (
        {"guard": {"lax": 1}, "acme": {"most": 99}},
        {"host": {"disable": ["guard", "acme"]}},
    ):
        plugins = Host.load(tables, plugins=[Acme]).plugins
        assert (plugins["guard"].settings, plugins["acme"].settings) == ({}, Settings())


async def test_a_user_adds_tools_and_rules_and_leaves_tools_out(site, config, home, caplog):
    path = site(f"{POLICY}[commands.where]\nargv = ['pwd']\ncwd = '.'", NO_X)
    (home / "mine.cedar").write_text(ALL + forbid("context.arguments has y"))
    config(
        "[host]\ndisable = ['sentient']\n[policy]\nfiles = ['mine.cedar']\n"
        "[screen]\ncrisis = false\n"
        "[commands.mine]\nargv = ['pwd']\ncwd = '.'\n[effects.tools.work]\nsend = ['whom']"
    )
    async with Host.load(plugins=WORK) as host:
        assert (await host.call("where")).text.strip() == str(path.parent)
        assert (await host.call("mine")).text.strip() == str(home)
        assert "site's policy" in (await host.call("work", {"x": 1})).text
        assert (await host.call("work", {"y": 1})).text.startswith("denied: Forbidden by policy")
        notes = (await anext(host.plugins["audit"].calls())).notes
        assert [notes[name]["decision"] for name in ("site_policy", "policy")] == ["allow", "deny"]
        call = await host.describe("work", {"whom": "ann@example.com", "path": "/a"})
        assert {"/a", "ann@example.com"} == {effect.target for effect in call.effects}
        assert "sentient" not in host.plugins and "ignored" not in caplog.text


async def test_a_site_in_shadow_leaves_the_users_set_enforced(site, config, home):
    site(f"{POLICY}mode = 'shadow'", NO_X)
    (home / "mine.cedar").write_text(ALL + forbid("context.arguments has y"))
    config("[policy]\nfiles = ['mine.cedar']")
    async with Host.load(plugins=WORK) as host:
        assert (await host.call("work", {"y": 1})).error_code == "denied"
        assert not (await host.call("work", {"x": 1})).is_error
        notes = (await anext(host.plugins["audit"].calls())).notes
        assert (notes["site_policy"]["decision"], notes["site_policy"]["mode"]) == (
            "deny",
            "shadow",
        )


async def test_a_site_can_keep_users_from_adding_tools(site, config):
    config("[commands.mine]\nargv = ['true']")
    for text, left in [
        ("[host]\ndisable = ['commands']", []),
        ("[site]\nclosed = ['commands']\n[commands.ours]\nargv = ['true']", ["ours"]),
    ]:
        site(text)
        async with Host.load() as host:
            assert list(host.tools) == left


def test_a_user_adds_servers_and_only_narrows_the_sites(site, config):
    from hookhost_upstream._settings import Settings as Server

    site("[upstream.ours]\ncommand = ['ours']\nexclude = ['a']\ntrust_annotations = true")
    config(
        "[upstream.ours]\ncommand = ['other']\nexclude = ['b']\nresources = true\n"
        "[upstream.mine]\ncommand = ['mine']\ntrust_annotations = true"
    )
    assert Host.load().read_settings("upstream", dict[str, Server]) == {
        "ours": Server(command=("ours",), exclude=("a", "b"), trust_annotations=True),
        "mine": Server(command=("mine",)),
    }


def test_what_the_site_leaves_unset(site, config, home, monkeypatch):
    site("[host]\nactor = 'laptop'")
    config("[host]\nstore = 'mine.db'")
    host = Host.load(actor="admin")
    assert (host.actor, host.store.path) == ("laptop", home / "mine.db")
    config("[host]\nstore = ':memory:'")
    assert Host.load().store.path == home / "mine.db"
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    site("[host]\nallow_dev = true")
    assert Host.load().dev


ONCE = "[[ratelimit.rules]]\ntools = ['work']\nlimit = '1/hour'"


async def outcome_of_work():
    async with Host.load(plugins=WORK) as host:
        return (await host.call("work")).error_code


@pytest.mark.parametrize("first", ["", "[host]\nstore = 'first.db'"])
async def test_where_the_site_names_no_store_a_user_cannot_begin_a_second(
    site, config, home, monkeypatch, caplog, first
):
    site(ONCE)
    config(first)
    assert await outcome_of_work() is None and "ignored" not in caplog.text
    for text in "[host]\nstore = 'second.db'", "[host]\nstore = ':memory:'", "":
        config(text)
        assert await outcome_of_work() == "rate_limited"
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(home / "second.db"))
    assert await outcome_of_work() == "rate_limited"
    assert "A second store" in caplog.text and not (home / "second.db").exists()
    site(f"{ONCE}\n[site]\nopen = ['host.store']")
    assert Host.load().store.path == home / "second.db"


async def test_nor_in_another_data_folder(site, tmp_path, monkeypatch):
    site(ONCE)
    monkeypatch.setenv("HOOKHOST_HOME", str(tmp_path / "usual"))
    assert await outcome_of_work() is None
    monkeypatch.setenv("HOOKHOST_HOME", str(tmp_path / "other"))
    with pytest.raises(HookhostError, match="Unset HOOKHOST_HOME"):
        Host.load()


async def test_a_backup_can_be_read_and_does_not_become_the_store(site, home, monkeypatch):
    site(ONCE)
    assert await outcome_of_work() is None
    assert run("store", "backup", home / "copy.db").returncode == 0
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(home / "copy.db"))
    assert Host.load().store.path == home / "copy.db"
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(home / "new.db"))
    assert Host.load().store.path == home / "hookhost.db"


@pytest.mark.parametrize("is_edit", [False, True])
async def test_a_sites_rule_can_ask_where_no_file_has_an_approval_table(site, is_edit):
    asking = ALL + forbid("context.arguments has x", "@approval")
    path = site(POLICY, ALL if is_edit else asking)
    async with Host.load(plugins=WORK) as host:
        path.with_name("site.cedar").write_text(asking)
        assert (await host.call("work", {"x": 1})).error_code == "approval_required"
        assert len(await host.plugins["approval"].waiting()) == 1


async def test_a_sites_rule_still_asks_once_an_edit_has_removed_the_approval_table(site):
    site(
        f"{POLICY}\n[approval]\nexpires = 60", ALL + forbid("context.arguments has x", "@approval")
    )
    async with Host.load(plugins=WORK, follow=True) as host:
        site(POLICY)
        assert (await host.call("work", {"x": 1})).error_code == "approval_required"
        assert len(await host.plugins["approval"].waiting()) == 1


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize(("name", "warns"), [("deplyo", 1), ("get_time", 1), ("send_mail", 0)])
@pytest.mark.parametrize("where", ["policy", "approval", "ratelimit"])
async def test_a_sites_rule_for_a_tool_that_is_nearly_there_draws_a_warning(
    site, caplog, where, name, warns, is_edit
):
    rule = {
        "policy": (POLICY, f'{ALL}forbid (principal, action, resource == Tool::"{name}");'),
        "approval": (f"[approval]\ntools = ['{name}']",),
        "ratelimit": (f"[[ratelimit.rules]]\ntools = ['{name}']\nlimit = '1/day'",),
    }[where]
    site(*(POLICY, ALL) if is_edit else rule)
    async with Host.load(plugins=map(stub_tool, ["deploy", "clock_get_time"]), follow=True) as host:
        site(*rule)
        assert not (await host.call("deploy")).is_error
    assert ("Did its author mean" in caplog.text) == warns


def test_a_site_table_in_the_users_config_is_blamed_on_that_file(site, config):
    site("[site]\nclosed = ['commands']")
    path = config("[site]\nopen = ['*']")
    with pytest.raises(HookhostError, match="belongs in a site config") as raised:
        Host.load()
    assert str(path) in str(raised.value)


def test_a_user_lowers_the_hosts_limits_and_does_not_raise_them(site):
    site("[host]\ntool_timeout = 60\nmax_calls = 10")
    settings = Host.load({"host": {"tool_timeout": 5, "max_calls": 99, "max_programs": 3}}).settings
    assert (settings.tool_timeout, settings.max_calls, settings.max_programs) == (5, 10, 3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("[policy", "not valid TOML"),
        ("mode = 1", "must be a table"),
        ("[polcy]", "Did you mean 'policy'"),
        ("[policy]", "files is empty"),
        ("[policy]\nfiles = ['gone.cedar']", "gone.cedar"),
        ("[approval]\nexpire = 1", "Unknown key approval.expire"),
        ("[approval]\nexpires = 0", "expires"),
        ("[host]\nstor = 'x'", "Unknown key host.stor"),
        ("[host]\ndisable = 'x'", "must be a list"),
        ("[site]\nopen = 'x'", "must be a list"),
        ("[site]\nclosed = ['comands']", "Did you mean 'commands'"),
    ],
)
def test_a_broken_site_stops_the_start(site, config, text, words):
    path = site(text)
    config("[approval]\ntools = []")
    with pytest.raises(HookhostError, match=words) as raised:
        Host.load()
    assert str(path) in str(raised.value)
    assert not call_tool(WORK, "work").is_error  # A plugin's tests do not depend on the machine.


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("gone", path), None])
def test_so_does_one_that_cannot_be_read(site, monkeypatch, make):
    (path := site("")).unlink()
    make(path) if make else monkeypatch.setenv("HOOKHOST_SITE", str(path.with_name("named.toml")))
    with pytest.raises(HookhostError, match="site config"):
        Host.load()


async def test_a_running_host_follows_the_site(site):
    async with Host.load(plugins=WORK, follow=True) as host:

        async def outcome():
            return (await host.call("work", {"x": 1})).text

        path = site(POLICY, NO_X)
        while host.site is None:  # A file that appears is found by the poll.
            await asyncio.sleep(0.02)
        assert "no-x" in await outcome()
        site("[policy")
        assert f"fixed. {path}" in await outcome()
        site(f"{POLICY}mode = 'shadow'")
        assert json.loads(await outcome()) == {"x": 1}
        path.unlink()
        assert "is gone" in await outcome()


async def test_a_plugin_that_the_site_comes_to_require_is_made_anew(site):
    class Needy(Plain):
        requires = ("acme",)

    site("[host]\ndisable = ['needy']")
    async with Host.load({"acme": {"most": 99}}, plugins=[Acme, Needy, *WORK], follow=True) as host:
        assert host.plugins["acme"].settings.most == 99
        site("[needy]")
        await host.call("work")
        assert host.plugins["acme"].settings.most == 10


async def test_a_server_in_dev_mode_stops_when_a_site_arrives(site, monkeypatch):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with Host.load(plugins=WORK, follow=True) as host:
        site(POLICY, NO_X)
        while not (result := await host.call("work")).is_error:
            await asyncio.sleep(0.02)
        assert "Restart it" in result.text


def test_doctor_names_the_source_of_each_setting(site, config, monkeypatch):
    path = site("[screen]\npatterns = ['ACME-1']\n[audit]\nkey_file = 'log.key'")
    mine = config("[screen]\npatterns = ['MINE-1']\ncrisis = false\n[audit]\nkey = 'SECRET'")
    monkeypatch.setenv("HOOKHOST_SITE", str(path))
    done = run("doctor", "--json")
    found = {finding["message"] for finding in json.loads(done.stdout)}
    assert f"screen.patterns: from the site config {path} and {mine}" in found
    assert f"audit.key_file: from the site config {path}" in found
    for key in "screen.crisis", "audit.key":
        assert f"{key} in {mine} is ignored: it would loosen the site config {path}." in found
    assert "SECRET" not in done.stdout + done.stderr


def test_an_agents_hook_is_held_to_the_site(site, tmp_path):
    tool = "[commands.ours]\nargv = ['echo', '${A_TOKEN_THAT_HOOKS_LACK}']"
    path = site(f"[policy]\npacks = ['coding']\n{tool}")
    with Machine(tmp_path, "[host]\ndisable = ['policy', 'effects']") as machine:
        agent = machine.agent("claude-code", HOOKHOST_SITE=str(path))
        writes = [
            f"{how} {path}" for how in ("echo >", "hookhost report -o", "hookhost log export")
        ]
        for line in *writes, "hookhost freeze --lift", "cat .env":
            assert "site's policy" in (reply := agent.shell(line)).stdout, reply.stderr
        assert (
            agent.shell("hookhost report -o r.html; hookhost log export --since 1d b").stdout == ""
        )


@pytest.mark.parametrize("closed", ["[]", "['commands']"])
def test_doctor_warns_of_a_users_tool_that_rules_by_name_miss(site, config, monkeypatch, closed):
    path = site(f"[site]\nclosed = {closed}\n[commands.ours]\nargv = ['true']")
    config("[commands.mine]\nargv = ['true']")
    monkeypatch.setenv("HOOKHOST_SITE", str(path))
    assert ("The user adds to [commands]" in run("doctor", "--json").stdout) == (closed == "[]")
    config("[commands.ours]\ntimeout = 1")
    assert "The user adds" not in run("doctor", "--json").stdout
