"""`describe_call`, `resolve_effects` and `filter_tools`, with no plugin that builds on them."""

import json

import pytest

from hookhost import Caller, Denied, Effect, HookhostError, Host, Result, Tool, hookimpl, tool
from hookhost.testing import call_tool, make_host, stub_tool
from support import ERAS, Wire, run

READ, SEND = Effect("read", "/a"), Effect("send", "example.com", {"port": 443})


def describing(name, function):
    return type(name, (), {"describe_call": staticmethod(hookimpl(function))})


class Watcher:
    def __init__(self):
        self.checked, self.filtered = [], []

    @hookimpl
    async def check_call(self, call):
        self.checked.append(call.effects)

    @hookimpl
    async def filter_result(self, call):
        self.filtered.append((call.effects, call.ran, call.cwd))


def test_guards_see_the_effects_of_all_plugins():
    def yields(call):
        yield SEND

    plugins = [describing("A", lambda call: [READ]), describing("B", yields), watcher := Watcher()]
    call_tool([*plugins, describing("C", lambda call: None), stub_tool("work")], "work")
    assert watcher.checked == [(READ, SEND)]


def fails_late(call):
    yield READ
    raise OSError


@pytest.mark.parametrize(
    "function",
    [
        lambda call: 1 / 0,
        lambda call: READ,
        lambda call: False,
        lambda call: [("read", "/a")],
        lambda call: [Effect("reed", "/a")],
        lambda call: [Effect("read", "")],
        fails_late,
    ],
)
def test_a_faulty_description_keeps_the_tool_from_running(function):
    result = call_tool([describing("A", function), watcher := Watcher(), stub_tool("w")], "w")
    assert result.error_code == "hook_failed" and watcher.filtered == [((), False, None)]


def test_a_resolver_must_return_the_effects():
    class Forgetful:
        @hookimpl
        def resolve_effects(self, call):
            pass

    plugins = [describing("A", lambda call: [READ]), Forgetful, stub_tool("work")]
    assert call_tool(plugins, "work").error_code == "hook_failed"


async def test_effects_reach_the_process_that_ends_a_call(home):
    plugins, config = [describing("A", lambda call: [SEND])], {"host": {"store": str(home / "s")}}
    async with Host(plugins, config=config) as host:
        begun = await host.begin_call("Bash", caller=Caller(cwd="/project"))
    async with Host([watcher := Watcher()], config=config) as host:
        await host.end_call(begun.ticket, Result("done"))
    assert watcher.filtered == [((SEND,), True, "/project")]
    assert watcher.filtered[0][0][0].details == {"port": 443}


async def test_a_call_can_be_described_without_being_made():
    @tool
    def count(n: int = 3):
        raise AssertionError

    async with make_host(describing("A", lambda call: [READ]), watcher := Watcher(), count) as host:
        call = await host.describe("count")
        with pytest.raises(HookhostError, match="Correct the arguments"):
            await host.describe("count", {"n": "many"})
    assert (call.arguments, call.effects, watcher.filtered) == ({"n": 3}, (READ,), [])


HIDING = """
from hookhost import hookimpl, tool

@tool
def deploy(secret_target: str):
    return "deployed"

@tool
def status():
    return "fine"

@hookimpl
def register_tools():
    return [deploy, status]

@hookimpl
def filter_tools(caller, tools):
    return [each for each in tools if caller.actor == "boss" or each.name != "deploy"]
"""


@pytest.mark.parametrize("era", ERAS)
def test_a_hidden_tool_is_like_one_that_does_not_exist(install_plugin, era):
    install_plugin("hiding", HIDING)
    with Wire(era=era) as wire:
        listed = [each["name"] for each in wire.request("tools/list")["result"]["tools"]]
        assert "status" in listed and "deploy" not in listed
        for arguments in ({}, {"secret_target": "prod"}):
            error = wire.request("tools/call", name="deploy", arguments=arguments)["error"]
            assert "There is no tool 'deploy'." in error["message"]
            assert "secret_target" not in json.dumps(error)
        assert "deploy" not in wire.request("tools/call", name="deplo")["error"]["message"]
    with Wire("--actor", "boss", era=era) as wire:
        assert wire.call("deploy", {"secret_target": "prod"})["content"][0]["text"] == "deployed"
        assert "'deploy'" in wire.request("tools/call", name="deplo")["error"]["message"]


def test_the_command_line_lists_what_the_actor_may_see(install_plugin):
    install_plugin("hiding", HIDING)
    assert "deploy" not in run("tools").stdout and "deploy" in run("tools", "--actor=boss").stdout


def filtering(function):
    return type("Filter", (), {"filter_tools": staticmethod(hookimpl(function))})


async def test_a_filter_can_only_remove():
    a, b = stub_tool("a"), stub_tool("b")
    async with make_host(filtering(lambda: [stub_tool("a"), stub_tool("new")]), a, b) as host:
        assert await host.tools_for() == [a]


def refuses():
    raise Denied("no")


@pytest.mark.parametrize("function", [lambda: 1 / 0, lambda: None, lambda: ["a"], refuses])
async def test_a_faulty_filter_shows_and_runs_nothing(function):
    async with make_host(filtering(function), stub_tool("a")) as host:
        with pytest.raises(HookhostError, match="filter_tools"):
            await host.tools_for()
        assert (await host.call("a")).error_code == "hook_failed"


async def test_fastmcp_lists_what_the_caller_may_see():
    fastmcp = pytest.importorskip("fastmcp")
    from hookhost.fastmcp import HookhostMiddleware

    server = fastmcp.FastMCP("test")
    server.tool(lambda: "a", name="a")
    server.tool(lambda: "b", name="b")
    async with make_host(filtering(lambda tools: [t for t in tools if t.name == "a"])) as host:
        server.add_middleware(HookhostMiddleware(host))
        async with fastmcp.Client(server) as client:
            assert [each.name for each in await client.list_tools()] == ["a"]
            assert (await client.call_tool("b", raise_on_error=False)).is_error


async def test_a_plugin_can_name_the_session_unless_the_door_has():
    class Joiner:
        @hookimpl
        async def identify_session(self, call):
            return call.meta.get("thread")

    async with make_host(Joiner, Tool("whose", lambda arguments, call: call.session)) as host:
        for caller, expected in [
            (Caller(meta={"thread": "t"}), "t"),
            (Caller(meta={"thread": "t"}, session="door"), "door"),
            (Caller(), host.session),
        ]:
            assert (await host.call("whose", caller=caller)).text == expected
        assert (await host.call("whose", caller=Caller(meta={"thread": 1}))).is_error


@pytest.mark.parametrize("name", ["secret", "mcp__files.v2__secret"])
async def test_a_hidden_tool_is_refused_when_a_door_gives_only_its_name(name):
    class Hider:
        @hookimpl
        async def filter_tools(self, caller, tools):
            return [tool for tool in tools if "secret" not in tool.name]

    async with Host([Hider]) as host:
        assert (await host.begin_call(name)).refusal.error_code == "unknown_tool"
        assert (await host.intercept_call(name)).error_code == "unknown_tool"
        assert await host.begin_call("other")
        assert not (await host.intercept_call("other")).is_error
