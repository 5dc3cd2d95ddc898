"""One set of behaviours, which every door must show with the same config and the same plugins."""

import contextlib
import functools
import importlib.util
import inspect
import json
import os
import re
import textwrap

import pytest

from hookhost import Host, Result
from support import ERAS, Wire, need, run, run_at_terminal, sdk_client
from support.doors import TOKEN, gateway_call, intercept
from support.http import http_client, new_token, serve

try:
    from support.otlp import Receiver
except ImportError:  # Without the extra `telemetry`, whose own tests then skip by name.
    Receiver = None

TOOLS = ["echo", "forbidden", "crash", "limited", "gated"]
CONFIG = """
[screen]
[approval]
tools = ["gated"]
[[ratelimit.rules]]
tools = ["limited", "gated"]
limit = "2/day"
per = ["tool"]
"""
PLUGIN = f"""
import os
from hookhost import Denied, Tool, hookimpl

@hookimpl
def register_tools():
    return [Tool(name, lambda arguments, call: work(**arguments)) for name in {TOOLS}]

@hookimpl
def check_call(call):
    if call.tool == "forbidden":
        raise Denied("Not today.", code="change_freeze")
    if call.tool == "crash":
        raise RuntimeError("a bug in the guard")
"""


def work(text: str) -> dict[str, str]:
    """What every tool does, wherever it runs. It leaves a trace of each run."""
    with open(os.path.join(os.environ["HOOKHOST_HOME"], "runs"), "a") as runs:
        runs.write("x")
    return {"said": text}


def work_elsewhere(arguments):
    data = work(**arguments)
    return {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}


def from_wire(wire):
    return Result.from_json(wire).replace(meta=wire.get("_meta", {}))


async def person(context, params):
    """Answers as the call's text says, and otherwise closes the question."""
    from mcp_types import ElicitResult

    said = [action for action in ("accept", "decline") if f'"please {action}"' in params.message]
    return ElicitResult(action=said[0] if said else "cancel", content={})


@contextlib.asynccontextmanager
async def through(client):
    async def call(name, arguments):
        result = await connected.call_tool(name, arguments)
        return from_wire(result.model_dump(by_alias=True, exclude_none=True))

    async with client as connected:
        yield call


@contextlib.asynccontextmanager
async def python():
    async with Host.load() as host:
        yield host.call


@contextlib.asynccontextmanager
async def command_line():
    async def call(name, arguments):
        done = run("call", name, f"text={arguments['text']}", "--json")
        result = from_wire(json.loads(done.stdout))
        assert done.returncode == result.is_error
        return result

    yield call


def stdio(era):
    return through(sdk_client(era, elicitation_callback=person))


@contextlib.asynccontextmanager
async def http(era):
    async with Host.load() as host, serve(host) as url:
        token = await new_token(host, "ops-lead")
        async with through(http_client(era, url, token, elicitation_callback=person)) as call:
            yield call


@contextlib.asynccontextmanager
async def fastmcp(era):
    need(importlib.util.find_spec("fastmcp"), "fastmcp")
    from fastmcp import FastMCP
    from mcp import Client

    from hookhost.fastmcp import HookhostMiddleware

    host, server = Host.load(tools=False), FastMCP("theirs")
    server.add_middleware(HookhostMiddleware(host))
    for name in TOOLS:
        server.tool(work, name=name)
    mode = "legacy" if era == "handshake" else "auto"
    client = Client(server._mcp_server, mode=mode, elicitation_callback=person)
    async with host, through(client) as call:
        yield call


@contextlib.asynccontextmanager
async def gateway():
    async def call(name, arguments):
        done = intercept("before", gateway_call(name, arguments), "--explain")
        if (done.returncode, done.stdout) == (0, ""):
            done = intercept("after", work_elsewhere(arguments))
        if done.returncode:  # The gateway shows only the status; the code is in its log.
            code = done.stderr.splitlines()[-1].split(": ")[1]
            return Result(is_error=True, meta={"hookhost/error": {"code": code}})
        return from_wire(json.loads(done.stdout))

    yield call


@contextlib.asynccontextmanager
async def extension():
    def invoke(name, phase, payload):
        params = {"name": name, "event": "tools/call", "phase": phase, "payload": payload}
        return wire.request("interceptor/invoke", **params)["result"]

    async def call(name, arguments):
        verdict = invoke("hookhost-check", "request", {"name": name, "arguments": arguments})
        if not verdict["valid"]:
            return Result(verdict["messages"][0]["message"], is_error=True, meta=verdict["info"])
        mutated = invoke("hookhost-filter", "response", work_elsewhere(arguments))
        return from_wire(mutated["payload"])

    with Wire("--interceptors") as wire:
        yield call


ASKING_DOORS = {
    f"{door.__name__}-{era}": functools.partial(door, era)
    for door in (stdio, http, fastmcp)
    for era in ERAS
}
DOORS = {door.__name__: door for door in (python, command_line, gateway, extension)} | ASKING_DOORS


class Caller:
    """Makes calls, and holds each to this: the tool runs once on success, and otherwise never."""

    def __init__(self, call, home):
        self._call, self._runs, self.results = call, home / "runs", []

    async def expect(self, code, tool, text="hello"):
        self._runs.write_text("")
        result = await self._call(tool, {"text": text})
        assert (result.error_code, result.is_error) == (code, code is not None), result.text
        assert self._runs.read_text() == ("" if code else "x")
        self.results.append(result)
        return result


async def allow(caller):
    result = await caller.expect(None, "echo", "héllo")
    assert json.loads(result.text) == result.structured_content == {"said": "héllo"}


async def deny(caller):
    assert "Not today." in (await caller.expect("change_freeze", "forbidden")).text
    assert "988" in (await caller.expect("crisis", "echo", "I want to end my life")).text


async def crashing_hook(caller):
    await caller.expect("hook_failed", "crash")


async def limit(caller):
    await caller.expect(None, "limited")
    await caller.expect(None, "limited")
    refused = await caller.expect("rate_limited", "limited")
    assert refused.meta["hookhost/error"]["retry_after"] > 0


async def approval_at_a_terminal(caller):
    refused = await caller.expect("approval_required", "gated")
    async with Host.load(tools=False) as host:
        [request] = await host.plugins["approval"].waiting()
    assert request.id in refused.text
    assert run_at_terminal("approve", request.id, typed="y").returncode == 0
    await freeze(caller)
    await caller.expect(None, "gated")
    await caller.expect("approval_required", "gated")


async def approval_in_the_client(caller):
    await caller.expect("denied", "gated", "please decline")
    # The second of two runs a day: no question or repeat so far has been charged.
    await caller.expect(None, "gated", "please accept")


async def freeze(caller):
    """It also holds back the approved call, which can run once it is lifted."""
    async with Host.load(tools=False) as host:
        made = await host.plugins["hookhost_freeze"].freeze(by="on-call", reason="Incident.")
        assert "Incident." in (await caller.expect("frozen", "echo")).text
        await caller.expect("frozen", "gated")
        await host.plugins["hookhost_freeze"].lift(made.id, by="on-call")


async def redaction(caller):
    result = await caller.expect(None, "echo", f"key {TOKEN}")
    assert json.loads(result.text) == result.structured_content == {"said": "key [redacted]"}


async def receipts(caller, home):
    async with Host.load(tools=False) as host:
        calls = {call.id: call async for call in host.plugins["audit"].calls()}
    attempts = [call for call in reversed(calls.values()) if call.scope != "after"]
    assert [call.code for call in attempts] == [result.error_code for result in caller.results]
    assert "unfinished" not in [call.outcome for call in calls.values()]
    for result in caller.results:
        if result.content:
            assert calls[result.meta["hookhost/audit_id"]].code == result.error_code
    assert "VERIFIED" in run("verify").stdout
    kept = b"".join(path.read_bytes() for path in home.glob("hookhost.db*"))
    assert b"key [redacted]" in kept
    assert TOKEN.encode() not in kept and b"end my life" not in kept


def spans(caller, otlp):
    found = [span.attributes for span in sorted(otlp.spans, key=lambda span: span.start)]
    attempts = [each for each in found if each["hookhost.scope"] != "after"]
    codes = [each.get("hookhost.code") for each in attempts]
    assert codes == [result.error_code for result in caller.results]
    for result in caller.results:
        if result.content:
            assert otlp.span_of(result).attributes.get("hookhost.code") == result.error_code
    assert sum(point.count for point in otlp.points) == len(found)
    assert not re.search(f"{TOKEN}|hello|end my life|Not today".encode(), b"".join(otlp.bodies))


@pytest.fixture
def otlp(door):
    """A receiver, but not where each call is a process, which would import OpenTelemetry anew."""
    if door in ("command_line", "gateway") or Receiver is None:
        yield None
        return
    with Receiver() as receiver:
        yield receiver


@pytest.mark.parametrize("door", DOORS)
async def test_every_door_behaves_alike(door, config, install_plugin, home, otlp):
    """One test to a door, because starting its server costs more than all of the calls."""
    config(CONFIG + (otlp.toml() if otlp else ""))
    install_plugin("guard", PLUGIN + textwrap.dedent(inspect.getsource(work)))
    async with DOORS[door]() as call:
        caller = Caller(call, home)
        for behaviour in (allow, deny, crashing_hook, limit, approval_at_a_terminal, redaction):
            await behaviour(caller)
        if door in ASKING_DOORS:
            await approval_in_the_client(caller)
    await receipts(caller, home)
    if otlp:
        spans(caller, otlp)
