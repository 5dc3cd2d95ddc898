import pytest

from support import ERAS, Wire, run
from support.doors import TOKEN

GUARD = """
    import asyncio
    from hookhost import Denied, hookimpl

    @hookimpl
    async def check_call(call):
        if call.tool == "slow":
            await asyncio.sleep(60)
        if call.tool == "who":
            raise Denied(f"{call.actor}, {call.client}, {call.arguments}")

    @hookimpl
    async def confirm_call(call, ask):
        if call.tool == "ask":
            raise Denied((await ask("Sure?")).action)

    @hookimpl
    async def after_call(call):
        if call.tool == "unrecorded":
            raise OSError("disk full")

    @hookimpl
    def guarded_tools():
        return ["a_tool_of_another_server"]
"""


@pytest.fixture(params=ERAS)
def wire(request, install_plugin):
    install_plugin("guard", GUARD)
    with Wire("--interceptors", "--enable", "screen", era=request.param, can_ask=True) as server:
        yield server


def invoke(wire, phase, payload, **more):
    name = "hookhost-check" if phase == "request" else "hookhost-filter"
    params = {"name": name, "event": "tools/call", "phase": phase, "payload": payload} | more
    reply = wire.request("interceptor/invoke", **params)
    return reply.get("result") or reply["error"]


def test_discovery_and_the_validator(wire):
    hello = getattr(wire, "hello", None) or wire.request("server/discover")
    assert hello["result"]["capabilities"]["extensions"] == {
        "io.modelcontextprotocol/interceptors": {"supportedEvents": ["tools/call"]}
    }
    listed = wire.request("interceptors/list")["result"]["interceptors"]
    assert [(one["name"], one["type"], one["hooks"]) for one in listed] == [
        ("hookhost-check", "validation", [{"events": ["tools/call"], "phase": "request"}]),
        ("hookhost-filter", "mutation", [{"events": ["tools/call"], "phase": "response"}]),
    ]
    assert wire.request("interceptors/list", event="prompts/get")["result"]["interceptors"] == []

    def refusal(payload, **more):
        reply = invoke(wire, "request", payload, **more)
        assert (reply["valid"], reply["severity"]) == (False, "error")
        return reply["messages"][0]["message"]

    allowed = invoke(wire, "request", {"name": "read"})
    assert allowed["valid"] is True and allowed["interceptor"] == "hookhost-check"
    assert hasattr(wire, "hello") or allowed["resultType"] == "complete"
    bare = {"name": "who", "arguments": {"a": 1}}
    assert refusal(bare) == "denied: mcp-user, wire, {'a': 1}"
    claim = {"principal": {"type": "user", "id": "root"}}
    wrapped = {"method": "tools/call", "params": bare}
    assert refusal(wrapped, context=claim) == "denied: mcp-user, wire for root, {'a': 1}"
    assert refusal({"name": "ask"}) == "denied: unavailable"
    assert "after_call failed" in refusal({"name": "unrecorded"})
    for payload in (None, [], {}, {"params": 1}, {"name": 1}, {"name": "x", "arguments": []}):
        assert refusal(payload).startswith("invalid_arguments")

    assert invoke(wire, "request", {"name": "slow"}, timeoutMs=20)["code"] == -32000
    for wrong in ({"name": "x"}, {"event": "x"}, {"name": "hookhost-filter"}, {"timeoutMs": -1}):
        assert invoke(wire, "request", bare, **wrong)["code"] == -32602


def test_the_mutator_answers_in_kind(wire):
    result = {"content": [{"type": "text", "text": TOKEN}], "structuredContent": {"key": TOKEN}}
    bare = invoke(wire, "response", result | {"resultType": "complete"})
    assert (bare["type"], bare["modified"]) == ("mutation", True)
    assert bare["payload"]["structuredContent"] == {"key": "[redacted]"}
    assert bare["payload"]["resultType"] == "complete"
    wrapped = invoke(wire, "response", {"id": 7, "result": result})["payload"]
    assert (wrapped["id"], wrapped["result"]["content"][0]["text"]) == (7, "[redacted]")

    question = {"resultType": "input_required", "requestState": "abc"}
    assert invoke(wire, "response", question)["payload"] == question
    for payload in (TOKEN, {"content": TOKEN}, {"other": TOKEN}):
        withheld = invoke(wire, "response", payload)["payload"]
        assert withheld["isError"] and TOKEN not in str(withheld)


def test_the_extension_is_off_unless_asked_for():
    with Wire() as wire:
        assert wire.request("interceptors/list")["error"]["code"] == -32601


def test_the_server_does_not_start_without_the_plugin_that_answers(config):
    config("[host]\ndisable = ['hookhost_interceptors']")
    done = run("serve", "--interceptors")
    assert (done.returncode, done.stdout) == (2, "") and "[host] disable" in done.stderr
