"""The server as a real process, spoken to by the SDK's client and line by line."""

import json
import signal
import subprocess
import sys

import pytest
from mcp.shared.exceptions import MCPError

from support import ERAS, HOOKHOST, Wire, alive, sdk_client, wait_for

PLUGIN = """
import asyncio, os, threading
from hookhost import *

print("printed at import")
os.write(1, b"written at import\\n")

@tool(read_only=True)
def noisy(text: str = "") -> str:
    print("printed in a call", end="")
    os.system("echo from a child; cat")
    return text + os.fsdecode(b"\\xff")

@tool
async def count(call: Call) -> str:
    for step in (1, 2, 3):
        call.progress(step, 3, f"step {step}")
    return "counted"

@tool
async def nap(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "rested"

@tool
async def child() -> None:
    await run_program(["sh", "-c", "echo $$ > pid; exec sleep 600"], cwd=HOST.data_dir, timeout=600)

@tool
def stuck() -> None:
    threading.Thread(target=threading.Event().wait, daemon=False).start()
    threading.Event().wait()

@tool
async def grow() -> None:
    HOST.replace_tools("demo", [Tool("grown", print)])

@tool
async def curious(call: Call) -> str:
    say("curious ran")
    form = {"type": "object", "properties": {"word": {"type": "string"}}}
    answers = [await call.ask(question, form) for question in ("First?", "Second?")]
    return " ".join(answer.content.get("word", answer.action) for answer in answers)

@tool
def gated(n: int = 0, wait: float = 300) -> str:
    say("gated ran")
    return "through"

@hookimpl
def start(host):
    global HOST
    HOST = host

def say(line):
    with open(HOST.data_dir / "said", "a") as file:
        print(line, file=file)

@hookimpl
def register_tools():
    media = Tool("media", lambda arguments, call: Result(arguments["blocks"]))
    return [noisy, count, nap, child, stuck, grow, curious, gated, media]

@hookimpl
def check_call(call):
    if call.tool == "gated":
        call.require_approval("gated")
        say(f"checked {call.id}")

@hookimpl
async def confirm_call(call, ask):
    if call.tool == "gated":
        try:
            return True if await ask("Go on?", timeout=call.arguments["wait"]) else None
        except BaseException:
            return True if call.arguments["n"] == 99 else None

@hookimpl
def after_call(call, outcome):
    say(f"{call.tool} {outcome.status}")
"""
YES = {"hookhost": {"action": "accept", "content": {}}}


@pytest.fixture(autouse=True)
def said(install_plugin, config, home):
    install_plugin("demo", PLUGIN)
    config("[host]\ndisable = ['audit', 'sentient']\ndrain_timeout = 3")
    (home / "said").touch()
    return lambda: (home / "said").read_text().splitlines()


def start_child(wire, home):
    request = wire.start("tools/call", name="child")
    return request, int(wait_for(lambda: (home / "pid").exists() and (home / "pid").read_text()))


@pytest.mark.parametrize("era", ERAS)
async def test_the_sdks_client_lists_calls_and_is_asked(era, said):
    from mcp_types import ElicitResult

    reports = []

    async def on_progress(*report):
        reports.append(report)

    async def person(context, params):
        return ElicitResult(action="accept", content={"word": params.message})

    async with sdk_client(era, elicitation_callback=person) as client:
        assert (client.protocol_version == "2026-07-28") == (era == "modern")
        assert (await client.list_tools()).tools[0].annotations.read_only_hint
        assert (await client.call_tool("noisy", {"text": "é"})).content[0].text == "é\ufffd"
        await client.call_tool("count", progress_callback=on_progress)
        assert (await client.call_tool("nap", {"seconds": "x"})).is_error
        with pytest.raises(MCPError, match="Did you mean 'noisy'") as raised:
            await client.call_tool("nosy")
        assert (await client.call_tool("curious")).content[0].text == "First? Second?"
        assert (await client.call_tool("gated")).content[0].text == "through"
    assert raised.value.code == -32602
    assert reports == [(step, 3, f"step {step}") for step in (1, 2, 3)]
    checks = {line for line in said() if line.startswith("checked")}
    assert len(checks) == 1
    assert [line for line in said() if line not in checks][-4:] == [
        "curious ran",
        "curious ok",
        "gated ran",
        "gated ok",
    ]


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_older_protocol_versions_are_served(version):
    blocks = [
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a", "name": "a"},
    ]
    with Wire(version=version) as wire:
        assert wire.hello["result"]["protocolVersion"] == version
        assert wire.request("tools/list")["result"]["tools"][0]["name"] == "noisy"
        assert len(wire.call("media", {"blocks": blocks})["content"]) == 2


def test_bad_lines_get_errors_and_the_server_lives_on(said):
    def call(arguments):
        params = b'"params":{"name":"noisy","arguments":%b}' % arguments
        return b'{"jsonrpc":"2.0","id":77,"method":"tools/call",%b}' % params

    huge = b'{"text":"%b"}' % (b"x" * 17 * 2**20)
    errors = [
        (b"not json", None, -32700),
        (b"[]", None, -32600),
        (b"3", None, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', None, -32600),
        (b'{"jsonrpc":"2.0","id":"\\ud800","method":"ping"}', None, -32600),
        (b'{"jsonrpc":"1.0","id":5,"method":"ping"}', 5, -32600),
        (b'{"jsonrpc":"2.0","id":5,"method":"\\ud800"}', 5, -32601),
        (call(b'{"text":"\xff"}'), 77, -32700),
        (call(b"[" * 100_000), 77, -32700),
        (call(huge), 77, -32600),
        (b'{"method":"tools/call","params":%b,"jsonrpc":"2.0","id":8}' % huge, 8, -32600),
        (call(b"[1]"), 77, -32602),
    ]
    with Wire() as wire:
        for line, request_id, code in errors:
            wire.send(line)
            reply = wire.receive()
            assert (reply["id"], reply["error"]["code"]) == (request_id, code), line[:80]
        for value in (b"NaN", b"1e999", b"9" * 5000, b'"\\ud800"', b"[" * 300 + b"]" * 300):
            wire.send(call(b'{"text":%b}' % value))
            assert wire.receive()["result"]["content"][0]["text"].startswith("invalid_arguments")
        wire.send(b"\n\xef\xbb\xbf" + call(b'{"text":"%b"}' % (b"y" * 2**22)) + b"\r")
        assert len(wire.receive()["result"]["content"][0]["text"]) == 2**22 + 1
    assert said() == ["noisy invalid_arguments"] * 6 + ["noisy ok"]


def test_a_batch_is_answered_as_a_batch():
    ping = {"jsonrpc": "2.0", "method": "ping"}
    batch = [{**ping, "id": "a"}, {"jsonrpc": "2.0", "method": "notifications/x"}, 1]
    with Wire(version="2025-03-26") as wire:
        wire.send(json.dumps([*batch, {**ping, "id": "b"}]).encode())
        assert {reply["id"] for reply in wire.receive()} == {"a", "b", None}


@pytest.mark.parametrize("through", ["pipes", "files"])
def test_calls_are_answered_after_end_of_input_with_nothing_but_protocol(tmp_path, through):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "pipe", "version": "1"}
    calls = [{"name": "noisy"}, *[{"name": "nap", "arguments": {"seconds": 0.2}}] * 200]
    lines = [("initialize", hello), *[("tools/call", call) for call in calls]]
    text = "\n".join(
        json.dumps({"jsonrpc": "2.0", "id": n, "method": method, "params": params})
        for n, (method, params) in enumerate(lines)
    )
    (tmp_path / "in").write_text(text)
    line = 'cat in | "$0" serve | cat > out' if through == "pipes" else '"$0" serve < in > out'
    done = subprocess.run(["sh", "-c", line, HOOKHOST], cwd=tmp_path, capture_output=True)
    replies = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert sorted(reply["id"] for reply in replies if "result" in reply) == list(range(202))
    for noise in (b"printed at import", b"written at import", b"in a call", b"from a child"):
        assert noise in done.stderr


@pytest.mark.parametrize("era", ERAS)
def test_cancelling_ends_the_child_and_sends_no_reply(era, home, said):
    with Wire(era=era) as wire:
        request, pid = start_child(wire, home)
        wire.send({"method": "notifications/cancelled", "params": {"requestId": request}})
        wait_for(lambda: said() == ["child cancelled"])
        assert not alive(pid)
    assert wire.receive() is None


@pytest.mark.parametrize("how", ["end of input", signal.SIGTERM, signal.SIGINT])
def test_leaving_ends_every_process(how, home, said):
    with Wire() as wire:
        wire.start("tools/call", name="stuck")
        _, pid = start_child(wire, home)
        if how != "end of input":
            wire.process.send_signal(how)
            wire.process.wait(60)
        assert wire.close() == 0
    assert not alive(pid) and sorted(said()) == ["child cancelled", "stuck cancelled"]


def test_a_killed_server_leaves_no_program_behind(home):
    with Wire() as wire:
        _, pid = start_child(wire, home)
        wire.request("ping")  # The child may write its file before the server has its process id.
        wire.process.kill()
    wait_for(lambda: not alive(pid))


@pytest.mark.parametrize("era", ERAS)
def test_clients_hear_of_a_changed_list(era):
    with Wire(era=era) as wire:
        wire.request("tools/list")
        if era == "modern":
            wire.start("subscriptions/listen", notifications={"toolsListChanged": True})
            wire.receive()
        wire.start("tools/call", name="grow")
        assert "notifications/tools/list_changed" in [wire.receive().get("method") for _ in "12"]
        assert [tool["name"] for tool in wire.request("tools/list")["result"]["tools"]] == ["grown"]


@pytest.mark.parametrize("era", ERAS)
def test_a_client_that_cannot_ask_is_not_asked(era):
    with Wire(era=era) as wire:
        assert wire.call("gated")["_meta"]["hookhost/error"]["code"] == "approval_required"


def test_a_question_open_at_end_of_input_is_a_no(said):
    with Wire(can_ask=True) as wire:
        wire.start("tools/call", name="gated")
        assert wire.receive()["method"] == "elicitation/create"
    assert wire.receive()["result"]["isError"] and said()[-1] == "gated refused"


def test_a_request_state_works_once_and_only_for_its_call(said):
    def code(arguments, state):
        result = wire.call("gated", arguments, requestState=state, inputResponses=YES)
        return result["_meta"].get("hookhost/error", {}).get("code")

    with Wire(era="modern", can_ask=True) as wire:
        state = wire.call("gated", {"n": 1}, inputResponses=YES)["requestState"]
        assert code({"n": 2}, state) == code({"n": 1}, state + " ") == "invalid_state"
        assert code({"n": 1}, "forged") == "invalid_state" and "gated ran" not in said()
        assert [code({"n": 1}, state), code({"n": 1}, state)] == [None, "invalid_state"]

        state = wire.call("gated")["requestState"]
        assert wire.call("gated", requestState=state)["isError"]
        assert "requestState" in wire.call("gated", {"n": 99}), "the hook's own yes is ignored"

        before = said().count("gated refused")
        state = wire.call("gated", {"wait": 0.1})["requestState"]
        wait_for(lambda: said().count("gated refused") > before)
        assert code({"wait": 0.1}, state) == "invalid_state"
    assert said().count("gated ran") == 1 and said()[-1] == "gated cancelled"


@pytest.mark.parametrize("era", ERAS)
def test_one_odd_tool_does_not_cost_the_list(era):
    code = """
from hookhost import Host, Tool, create_server
odd = Tool("odd", print, annotations={"destructiveHint": []})
create_server(Host([odd, Tool("many", print, output_schema={"type": "array"})])).run()
"""
    with Wire(command=[sys.executable, "-c", code], era=era) as wire:
        (listed,) = wire.request("tools/list")["result"]["tools"]
    assert (listed["name"], "outputSchema" in listed) == ("many", era == "modern")


def test_a_plain_script_can_serve():
    code = """
from hookhost import Host, Tool, create_server
create_server(Host([Tool("hi", lambda *_: print("noise") or "hello")])).run(transport="stdio")
"""
    with Wire(command=[sys.executable, "-c", code]) as wire:
        assert wire.call("hi")["content"] == [{"type": "text", "text": "hello"}]


@pytest.mark.parametrize("era", ERAS)
def test_the_first_request_fixes_the_era(era):
    modern = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    with Wire(era=era) as wire:
        assert "result" in wire.request("tools/list")
        if era == "handshake":
            assert wire.request("tools/list", _meta=modern)["error"]["code"] == -32600
        else:
            assert (
                wire.request("initialize", protocolVersion="2025-11-25")["error"]["code"] == -32022
            )
        assert "result" in wire.request("tools/list")
