"""A running host follows its config file."""

import asyncio
import json

import pytest

from hookhost import Host, Tool, hookimpl
from hookhost.testing import stub_tool
from support import ERAS, Wire, run, sdk_client

LIMIT = "[[ratelimit.rules]]\ntools = ['work']\nlimit = '1/hour'\n"
SECRET = "ghp_" + "a1B2" * 9


def command(name):
    return f"[commands.{name}]\nargv = ['echo', '{name}']\n"


def following(*plugins):
    return Host.load(plugins=[stub_tool("work"), *plugins], follow=True)


class Counter:
    """Logs its life under the `label` of its table."""

    events = None

    def __init__(self, settings: dict[str, str], previous):
        self.label = settings.get("label", "")
        self.events.append(f"made {self.label} after {previous and previous.label}")

    @hookimpl
    async def start(self):
        self.events.append(f"start {self.label}")

    @hookimpl
    async def stop(self):
        self.events.append(f"stop {self.label}")


@pytest.fixture
def events(monkeypatch):
    monkeypatch.setattr(Counter, "events", [])
    return Counter.events


async def test_an_edit_holds_from_the_next_call(config):
    async with following() as host:  # There is no file yet.
        assert not (await host.call("work")).is_error
        config(LIMIT)
        assert [(await host.call("work")).error_code for _ in "12"] == [None, "rate_limited"]
        config(f"[approval]\ntools = ['work']\n{command('greet')}[host]\nactor = 'ann'\n")
        assert (await host.call("work")).error_code == "approval_required"
        assert (await host.call("greet")).text == "greet\n" and host.actor == "ann"
        config(LIMIT + "# The spent limit is not refilled.\n")
        assert (await host.call("work")).error_code == "rate_limited"
        assert (await host.call("greet")).error_code == "unknown_tool"
    records = json.loads(run("log", "--all", "--json").stdout)
    edits = [r["data"]["changed"] for r in records if r["type"] == "config.reloaded"]
    assert edits[:2] == [["ratelimit"], ["approval", "commands", "host", "ratelimit"]]
    assert run("verify").returncode == 0


async def test_a_host_does_not_follow_unless_asked(config):
    config("[screen]\n")
    async with Host.load(plugins=[stub_tool("work")]) as host:
        config("[approval]\ntools = ['work']\n")
        assert not (await host.call("work")).is_error


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("[screen]\n\n[approval\n", "line 3"),
        ("[screen]\n[approval]\nwait = 1\ntols = ['work']\nwrites = true\n", "line 4"),
        ("[screen]\n[approval]\ntools = ['wrok']\n", "line 3"),
        ("[screen]\n[aproval]\n", "line 2"),
        ("[screen]\n[host]\nmax_calls = 0\n", "line 3"),
        (None, "gone"),
        ("", "empty"),
    ],
)
async def test_a_broken_edit_refuses_calls_until_it_is_mended(config, broken, cause):
    path = config("[screen]\n")
    async with following() as host:
        path.unlink() if broken is None else config(broken)
        for _ in range(2):
            result = await host.call("work")
            assert result.is_error and result.text.count(str(path)) == 1 and cause in result.text
            assert "hookhost/audit_id" in result.meta
        config("[screen]\n")
        assert not (await host.call("work")).is_error


async def test_an_edit_is_tried_again_once_what_it_names_exists(config, home):
    pytest.importorskip("cedarpy")
    config("[screen]\n")
    async with following() as host:
        config("[policy]\nfiles = ['new.cedar']\n")
        assert "new.cedar" in (await host.call("work")).text
        (home / "new.cedar").write_text("permit (principal, action, resource);")
        assert not (await host.call("work")).is_error


async def test_a_file_that_is_being_saved_drops_no_guard(config):
    config("[approval]\ntools = ['work']\n")
    async with following() as host:
        config("")
        call = asyncio.create_task(host.call("work"))
        await asyncio.sleep(0)
        config("[approval]\ntools = ['work'] # saved\n")
        assert (await call).error_code == "approval_required"


async def test_a_call_under_way_finishes_under_its_own_config(config, events):
    running, go_on = asyncio.Event(), asyncio.Event()

    async def slow(arguments, call):
        running.set()
        await go_on.wait()
        return [SECRET, await host.redact(SECRET) == SECRET]

    config("[screen]\n[counter]\nlabel = 'old'\n")
    async with following(Tool("slow", slow), Counter) as host:
        early = asyncio.create_task(host.call("slow"))
        await running.wait()
        config("[counter]\nlabel = 'new'\n")
        assert SECRET in (await host.call("work", {"a": SECRET})).text
        assert events == ["made old after None", "start old", "made new after old", "start new"]
        go_on.set()
        text = (await early).text
        assert SECRET not in text and "false" in text
    assert events[4:] == ["stop old", "stop new"]


async def test_an_unchanged_plugin_runs_on_and_a_failed_one_is_stopped(config, events):
    config("[counter]\nlabel = 'a'\n")
    async with following(Counter) as host:
        config("[counter]\nlabel = 'a'\n[screen]\n")
        assert not (await host.call("work")).is_error
        config("[counter]\nlabel = 'b'\n[approval]\ntools = ['wrok']\n")
        assert (await host.call("work")).is_error
    assert events[:2] == ["made a after None", "start a"]
    assert events[2:5] == ["made b after a", "start b", "stop b"] and events[-1] == "stop a"


async def test_what_needs_a_restart_says_so_and_the_rest_holds(config, home, caplog):
    config("[screen]\n")
    async with following() as host:
        config("[host]\nstore = 'other.db'\n[approval]\ntools = ['work']\n")
        assert (await host.call("work")).error_code == "approval_required"
    assert "[host] store needs a restart" in caplog.text and not (home / "other.db").exists()


async def test_a_log_in_memory_goes_on_under_new_audit_settings(config):
    config("[host]\nstore = ':memory:'\n")
    async with following() as host:
        await host.call("work")
        config("[host]\nstore = ':memory:'\n[audit]\nkeep_results = true\n")
        assert not (await host.call("work")).is_error


def test_a_client_is_told_of_new_tools_without_making_a_call(config):
    config(command("one"))
    with Wire() as wire:
        wire.request("tools/list")
        config(command("two"))
        assert wire.receive()["method"] == "notifications/tools/list_changed"
        assert wire.call("two")["content"][0]["text"] == "two\n"


@pytest.mark.parametrize("era", ERAS)
async def test_a_listing_follows_an_edit_at_once(config, era):
    config(command("one"))
    async with sdk_client(era) as client:
        await client.call_tool("one")
        config(command("two"))
        names = [tool.name for tool in (await client.list_tools()).tools]
    assert "two" in names and "one" not in names


async def test_a_new_config_that_cannot_be_read_refuses_calls(home):
    async with following() as host:
        home.mkdir(exist_ok=True)
        (home / "hookhost.toml").symlink_to("not-mounted/hookhost.toml")
        assert "cannot be read" in (await host.call("work")).text


async def test_the_edit_that_turns_the_log_off_is_in_the_log(config):
    config("[screen]\n")
    async with following() as host:
        config("[screen]\n[host]\ndisable = ['audit']\n")
        assert "hookhost/audit_id" not in (await host.call("work")).meta
    config("[screen]\n")
    records = json.loads(run("log", "--all", "--json").stdout)
    assert [r["data"]["changed"] for r in records if r["type"] == "config.reloaded"] == [["host"]]


async def test_a_plugin_is_made_anew_for_the_host_table_and_for_another_order(config):
    class Copier:
        def __init__(self, settings: dict[str, int], host):
            self.seen = host.groups, list(settings)

        @hookimpl
        async def check_call(self, call):
            pass

    config("[host]\ngroups = ['admins']\n[copier]\na = 1\nb = 2\n")
    async with following(Copier) as host:
        for table, order in [("a = 1\nb = 2", ["a", "b"]), ("b = 2\na = 1", ["b", "a"])]:
            config(f"[copier]\n{table}\n")
            await host.call("work")
            assert host.plugins["copier"].seen == ((), order)


async def test_a_plugin_that_an_earlier_call_turns_on_stays_on(config):
    running, go_on = asyncio.Event(), asyncio.Event()

    async def slow(arguments, call):
        running.set()
        await go_on.wait()
        host.enable("effects")

    async with following(Tool("slow", slow)) as host:
        early = asyncio.create_task(host.call("slow"))
        await running.wait()
        config(LIMIT)
        await host.call("work")
        assert "effects" not in host.plugins
        go_on.set()
        assert not (await early).is_error and "effects" in host.plugins


async def test_a_plugin_that_is_added_gets_the_crisis_barrier_that_it_needs(config):
    config("[screen]\ncrisis = false\n")
    async with following() as host:
        words = {"text": "I want to kill myself"}
        assert not (await host.call("work", words)).is_error
        config("[screen]\ncrisis = false\n[context]\n")
        assert (await host.call("work", words)).error_code == "crisis"
