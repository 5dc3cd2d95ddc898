import asyncio
import functools
import os
import subprocess
import sys
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field, StringConstraints

from hookhost import Denied, hookimpl, new_id
from hookhost.testing import make_host, stub_tool
from hookhost_screen import Screen
from support import ERAS
from support.doors import TOKEN, Recorder
from support.http import http_client

if not os.environ.get("CI"):
    pytest.importorskip("fastmcp")

import mcp_types as types
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import AccessToken
from fastmcp.server.middleware import Middleware
from fastmcp.tools import Tool as FastTool
from fastmcp.tools import ToolResult
from fastmcp.tools.base import RawStructuredToolResult
from fastmcp.tools.tool_transform import ArgTransform
from fastmcp.utilities.tests import run_server_async
from mcp import Client
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.shared.exceptions import MCPError

from hookhost.fastmcp import HookhostMiddleware

both_eras = pytest.mark.parametrize("era", ERAS)
FORM = {"type": "object", "properties": {"value": {"type": "string"}}}


class Gate:
    """Asks about tools whose name starts with `gated`, and counts what is charged."""

    charged = 0

    @hookimpl
    async def confirm_call(self, call, ask):
        if call.tool.startswith("gated") and not await ask("Sure?"):
            raise Denied("Not approved.")

    @hookimpl
    async def before_run(self, call):
        self.charged += 1


class Rig:
    def __init__(self):
        self.log, self.gate, self.asked = Recorder(), Gate(), []
        self.host = make_host(self.log, self.gate, Screen, stub_tool("hosts_own"))
        self.mcp = FastMCP("rig", mask_error_details=True)
        self.mcp.add_middleware(HookhostMiddleware(self.host))

    async def answer(self, context, params):
        self.asked.append(params.message)
        return types.ElicitResult(action="accept", content={"value": "blue"})

    def client(self, era):
        mode = "legacy" if era == "handshake" else "auto"
        return Client(self.mcp._mcp_server, mode=mode, elicitation_callback=self.answer)

    async def call(self, era, name, arguments=None, **options):
        async with self.client(era) as client:
            assert (client.protocol_version == "2026-07-28") == (era == "modern")
            return await client.call_tool(name, arguments or {}, **options)


@pytest.fixture
async def rig():
    made = Rig()
    yield made
    async with made.host:
        pass


def code(result):
    return result.meta["hookhost/error"]["code"] if result.is_error else None


def question(state):
    form = types.ElicitRequestFormParams(message=f"Colour for {TOKEN}?", requested_schema=FORM)
    requests = {"colour": types.ElicitRequest(params=form)}
    return types.InputRequiredResult(input_requests=requests, request_state=state)


@both_eras
async def test_the_tool_gets_what_the_hooks_saw(rig, era):
    @rig.mcp.tool(name="math.add", annotations={"readOnlyHint": True})
    def add(a: int, b: int = 2, exact: bool = False) -> int:
        return a + b

    result = await rig.call(era, "math.add", {"a": "5", "b": None})
    assert result.structured_content == {"result": 7} and result.content[0].text == "7"
    call, _ = rig.log.ended[0]
    assert (call.tool, call.read_only) == ("math.add", True)
    assert call.arguments == {"a": 5, "b": 2, "exact": False}
    # FastMCP alone would read this as true, behind the hooks' backs.
    assert code(await rig.call(era, "math.add", {"a": 1, "exact": "yes"})) == "invalid_arguments"


@both_eras
async def test_errors_are_filtered_and_recorded(rig, era):
    @rig.mcp.tool
    def fail(kind: str):
        raise (ToolError if kind == "open" else RuntimeError)(f"detail {TOKEN}")

    shown, masked = [await rig.call(era, "fail", {"kind": kind}) for kind in ("open", "masked")]
    assert shown.content[0].text == "tool_error: detail [redacted]"
    assert masked.is_error and "detail" not in masked.content[0].text
    for name in ("absent", "hosts_own"):
        assert code(await rig.call(era, name)) == "unknown_tool"
    assert rig.log.statuses == ["tool_error"] * 2 + ["unknown_tool"] * 2


async def test_faults_of_later_middleware_keep_their_kind(rig):
    class Later(Middleware):
        async def on_call_tool(self, context, call_next):
            if context.message.name == "protocol":
                raise MCPError(-32021, f"needs {TOKEN}", {"what": "roots"})
            if context.message.name == "crash":
                raise RuntimeError("internals")
            return types.EmptyResult()

    rig.mcp.add_middleware(Later())
    for name in ("protocol", "crash", "foreign"):
        rig.mcp.tool(lambda: None, name=name)
    async with rig.client("modern") as client:
        with pytest.raises(MCPError, match=r"needs \[redacted\]") as caught:
            await client.call_tool("protocol", {})
        assert (caught.value.error.code, caught.value.error.data["what"]) == (-32021, "roots")
        assert "internals" not in (await client.call_tool("crash", {})).content[0].text
        assert "withheld" in (await client.call_tool("foreign", {})).content[0].text
    assert rig.log.statuses == ["tool_error"] * 3


async def test_media_and_meta_come_through_but_not_forged_meta(rig):
    image = types.ImageContent(data="aGk=", mime_type="image/png")
    rig.mcp.tool(lambda: ToolResult([image], meta={"x/y": 1, "hookhost/audit_id": "1"}), name="see")
    result = await rig.call("handshake", "see")
    assert (result.content, result.meta) == ([image], {"x/y": 1})


async def test_a_tool_that_elicits_in_the_handshake_era(rig):
    @rig.mcp.tool
    async def gated(ctx: Context) -> str:
        return (await ctx.elicit("Colour?", str)).data

    assert (await rig.call("handshake", "gated")).content[0].text == "blue"
    assert rig.asked == ["Sure?", "Colour?"]


@pytest.mark.parametrize("state", [None, "mine"])
@pytest.mark.parametrize("route", ["gated", "proxy", "gated_child_tool"])
async def test_a_tool_that_asks_in_rounds_is_one_call(rig, state, route):
    seen = []

    async def gated(ctx: Context) -> str | types.InputRequiredResult:
        seen.append((ctx.request_state, list(ctx.input_responses or ())))
        return question(state) if len(seen) < 3 else ctx.input_responses["colour"].content["value"]

    @rig.mcp.tool
    async def proxy(ctx: Context) -> ToolResult:
        return await ctx.fastmcp.call_tool("gated", {})

    child = FastMCP("child")
    child.tool(gated, name="tool")
    rig.mcp.mount(child, "gated_child")
    rig.mcp.tool(gated)
    assert (await rig.call("modern", route)).content[0].text == "blue"
    assert seen == [(None, []), (state, ["colour"]), (state, ["colour"])]
    assert rig.asked == ["Sure?", "Colour for [redacted]?", "Colour for [redacted]?"]
    calls = 2 if route == "proxy" else 1
    assert (rig.log.statuses, rig.gate.charged) == (["ok"] * calls, calls)


@pytest.mark.parametrize("name", ["gated", "asks"])
async def test_an_answer_counts_once_and_only_with_its_state(rig, name):
    runs = []

    @rig.mcp.tool(name=name)
    async def tool(ctx: Context) -> str | types.InputRequiredResult:
        if name == "asks" and not ctx.request_state:
            return question("mine")
        runs.append(1)
        return "done"

    yes = dict.fromkeys(["hookhost", "colour"], types.ElicitResult(action="accept", content={}))
    async with rig.client("modern") as client:

        def send(**more):
            return client.session.call_tool(
                name, {}, allow_input_required=True, input_responses=yes, **more
            )

        state = (await send()).request_state
        assert not runs
        assert code(await send(request_state=state)) is None
        assert code(await send(request_state=state)) == "invalid_state"
    assert runs == [1]


@pytest.mark.parametrize("name", ["gated", "asks"])
async def test_an_answer_counts_only_from_the_actor_who_was_asked(rig, name, monkeypatch):
    @rig.mcp.tool(name=name)
    async def tool(ctx: Context) -> str | types.InputRequiredResult:
        return question("mine") if name == "asks" and not ctx.request_state else "done"

    yes = dict.fromkeys(["hookhost", "colour"], types.ElicitResult(action="accept", content={}))
    async with rig.client("modern") as client:

        def send(actor, **more):
            # FastMCP's seal knows only the client, where a verifier leaves the user in the claims.
            token = AccessToken(token=actor, client_id="app", scopes=[], claims={"sub": actor})
            monkeypatch.setattr("hookhost._doors.fastmcp.get_access_token", lambda: token)
            return client.session.call_tool(
                name, {}, allow_input_required=True, input_responses=yes, **more
            )

        state = (await send("ada")).request_state
        assert code(await send("bob", request_state=state)) == "invalid_state"
        assert code(await send("ada", request_state=state)) is None


async def test_a_question_that_cannot_be_sent_or_is_left_open_ends_the_call(rig, monkeypatch):
    monkeypatch.setattr("hookhost._doors.fastmcp.ASK_TIMEOUT", 0.01)
    rig.mcp.tool(lambda: question(None), name="asks")
    assert "2026-07-28" in (await rig.call("handshake", "asks")).content[0].text
    async with rig.client("modern") as client:
        await client.session.call_tool("asks", {}, allow_input_required=True)
    while len(rig.log.ended) < 2:
        await asyncio.sleep(0.01)
    assert rig.log.statuses == ["tool_error", "timeout"]


async def test_cancelling_stops_the_tool_and_is_recorded(rig):
    began, stopped = asyncio.Event(), asyncio.Event()

    @rig.mcp.tool
    async def slow():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    calling = asyncio.create_task(rig.mcp.call_tool("slow"))
    await began.wait()
    calling.cancel()
    await stopped.wait()
    while not rig.log.ended:
        await asyncio.sleep(0.01)
    assert rig.log.statuses == ["cancelled"]


async def test_timeouts_and_disabled_tools(rig):
    @rig.mcp.tool(timeout=0.01)
    async def slow():
        await asyncio.Event().wait()

    assert code(await rig.mcp.call_tool("slow")) == "timeout"
    rig.mcp.disable(names={"slow"})
    assert code(await rig.mcp.call_tool("slow")) == "unknown_tool"


@both_eras
async def test_structured_content_that_is_no_object_is_redacted(rig, era):
    rig.mcp.tool(lambda: RawStructuredToolResult([], [TOKEN]), name="raw")
    found = (await rig.call(era, "raw")).structured_content
    assert found == (["[redacted]"] if era == "modern" else {"result": ["[redacted]"]})


async def test_each_http_session_is_a_session(rig):
    rig.mcp.tool(lambda: None, name="act")
    async with run_server_async(rig.mcp, host="127.0.0.1") as url:
        for _ in range(2):
            async with http_client("handshake", url) as client:
                await client.call_tool("act", {})
                await client.call_tool("act", {})
    one, same, other, _ = [call.session for call, _ in rig.log.ended]
    assert one == same != other


async def test_the_version_that_runs_is_the_one_checked(rig):
    rig.mcp.tool(lambda: "old", name="act", version="1")
    rig.mcp.tool(lambda: "new", name="act", version="2", annotations={"readOnlyHint": True})
    result = await rig.call("modern", "act", meta={"fastmcp": {"version": "1"}})
    assert (result.content[0].text, rig.log.ended[0][0].read_only) == ("old", False)


async def test_a_tool_called_by_its_hashed_address_is_checked_by_name(rig):
    from fastmcp import FastMCPApp
    from fastmcp.server.providers.addressing import hashed_backend_name

    app = FastMCPApp("panel")
    app.tool(name="gated_save")(lambda: "saved")
    rig.mcp.add_provider(app)
    result = await rig.call("modern", hashed_backend_name("panel", "gated_save"))
    assert (result.content[0].text, rig.asked) == ("saved", ["Sure?"])


async def test_the_wish_for_a_background_task_is_hidden(rig):
    tasks = "io.modelcontextprotocol/tasks"

    @rig.mcp.tool
    def opted(ctx: Context) -> list[bool]:
        return [ctx.client_extension_settings(name) is not None for name in (tasks, "x.y/other")]

    from mcp.client.extension import advertise

    async with Client(rig.mcp._mcp_server, extensions=map(advertise, [tasks, "x.y/other"])) as one:
        assert (await one.call_tool("opted", {})).structured_content == {"result": [False, True]}


@pytest.mark.parametrize("groups", [["ops"], "ops"])
async def test_the_actor_comes_from_the_access_token(rig, groups):
    rig.mcp.tool(lambda: None, name="act")
    await rig.mcp.call_tool("act")
    claims = {"sub": "ops-lead", "groups": groups}
    token = AccessToken(token="secret", client_id="app", scopes=[], claims=claims)
    reset = auth_context_var.set(AuthenticatedUser(token))
    await rig.mcp.call_tool("act")
    auth_context_var.reset(reset)
    plain, known = [call for call, _ in rig.log.ended]
    assert (plain.actor, known.actor, known.groups) == ("mcp-user", "ops-lead", ("ops",))
    assert known.session not in (plain.session, "secret")


async def test_a_schema_that_cannot_be_checked_refuses_the_call(rig):
    rig.mcp.tool(lambda: "ran", name="odd")
    (await rig.mcp.get_tool("odd")).parameters["properties"] = {"a": {"type": "colour"}}
    result = await rig.mcp.call_tool("odd")
    assert code(result) == "hook_failed" and "odd" in result.content[0].text
    assert rig.log.statuses == ["refused"]


async def test_a_host_that_cannot_start_lets_nothing_through(caplog):
    class Broken:
        @hookimpl
        def start(self):
            raise RuntimeError("no licence")

    mcp = FastMCP("broken", middleware=[HookhostMiddleware(make_host(Broken))])
    mcp.tool(lambda: "ran", name="act")
    with pytest.raises(ToolError, match="hook_failed"):
        await mcp.call_tool("act")
    assert "no licence" in caplog.text


def test_a_missing_extra_gives_the_install_line():
    script = "import sys; sys.modules['fastmcp'] = None; import hookhost.fastmcp"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install "fastmcp>=4' in done.stderr


@pytest.mark.parametrize("reached_by", ["name", "mount", "rename"])
async def test_guards_see_the_values_that_fastmcp_gives_the_function(rig, reached_by):
    def deploy(
        ctx: Context,
        env: Annotated[str, StringConstraints(to_lower=True)],
        tag: Annotated[str, AfterValidator(lambda text: f"v{text}")],
        run: str = Field(default_factory=new_id),
    ) -> dict:
        return {"env": env, "tag": tag, "run": run}

    name = "place" if reached_by == "rename" else "env"
    if reached_by == "mount":
        rig.mcp.mount(FastMCP("inner", tools=[deploy]))
    elif reached_by == "rename":
        renamed = {"env": ArgTransform(name=name)}
        rig.mcp.add_tool(FastTool.from_tool(FastTool.from_function(deploy), transform_args=renamed))
    else:
        rig.mcp.tool(deploy)
    got = (await rig.call("modern", "deploy", {name: "PROD", "tag": "1"})).structured_content
    assert (got["env"], got["tag"]) == ("prod", "v1")
    assert rig.log.ended[0][0].arguments == {name: "prod", "tag": "v1", "run": got["run"]}


async def test_a_value_that_fastmcp_would_make_anew_is_refused(rig):
    @rig.mcp.tool
    def moody(n: Annotated[str, AfterValidator(lambda _: new_id())]):
        pass

    assert code(await rig.call("modern", "moody", {"n": ""})) == "invalid_arguments"


async def test_the_host_knows_that_a_cancelled_plain_function_runs_on(rig):
    @rig.mcp.tool
    def slow():
        started.set()
        release.wait(60)

    started, release = threading.Event(), threading.Event()
    calling = asyncio.create_task(rig.mcp.call_tool("slow", {}))
    await asyncio.to_thread(started.wait, 60)
    calling.cancel()
    while not rig.log.ended:
        await asyncio.sleep(0.01)
    running = rig.log.ended[0][1].still_running
    assert not running.done()
    release.set()
    await running


async def test_a_partial_function_is_a_tool_like_any_other(rig):
    def add(a: int, b: int) -> int:
        return a + b

    rig.mcp.tool(functools.partial(add, 1), name="add")
    assert (await rig.call("modern", "add", {"b": 2})).content[0].text == "3"
