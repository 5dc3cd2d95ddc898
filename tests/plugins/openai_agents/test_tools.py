"""Each kind of tool is one governed call, with the right arguments, effects and result."""

import asyncio
import json
import sys
import uuid
from typing import Annotated

import pydantic
import pytest

from hookhost import Answer, Caller, Denied, HookhostError, Host, hookimpl
from hookhost.testing import make_host
from hookhost_approval import Approval
from hookhost_effects import Effects
from hookhost_openai_agents import govern
from hookhost_screen import Screen
from support.audit import output
from support.openai_agents import CLEAN, SECRET, Seen, agent, builtin, call, script, sdk, told


@pytest.fixture
def agents():
    return sdk()


@pytest.fixture
def run(agents):
    """Governs an agent and runs it to its end. Returns what the hooks saw."""

    async def run(subject, *plugins, config=None, **options):
        seen = Seen()
        async with make_host(seen, Screen, *plugins, config=config) as host:
            seen.result = await agents.Runner.run(govern(subject, host, **options), "go")
        return seen

    return run


class No:
    @hookimpl
    async def check_call(self, call):
        raise Denied("Not today.")


class Broken:
    @hookimpl
    async def check_call(self, call):
        raise RuntimeError("bug")


class Withholds:
    @hookimpl
    async def filter_result(self, result):
        raise RuntimeError("bug")


class Editor:
    def __init__(self, work):
        self.create_file = self.update_file = self.delete_file = work


def one_of(agents, kind, work):
    """An agent that calls a tool of this kind once. The tool returns `work()`."""
    if kind == "function":
        explain = {"failure_error_function": lambda _, error: str(error)}
        tool = agents.function_tool(lambda: work(), name_override="work", **explain)
        asked = call("work")
    elif kind == "shell":
        tool = agents.ShellTool(lambda _: work())
        asked = builtin("shell_call", action={"commands": ["ls"]})
    elif kind == "local_shell":
        tool = agents.LocalShellTool(lambda _: work())
        asked = builtin("local_shell_call", action={"type": "exec", "command": ["ls"], "env": {}})
    elif kind == "patch":
        tool = agents.ApplyPatchTool(Editor(lambda _: work()))
        asked = builtin("apply_patch_call", operation={"type": "delete_file", "path": "a"})
    else:
        tool = agents.CustomTool("work", "Work.", lambda _context, _text: work())
        asked = builtin("custom_tool_call", name="work", input="text")
    return agent(asked, tools=[tool])


@pytest.mark.parametrize("kind", ["function", "shell", "local_shell", "patch", "custom"])
@pytest.mark.parametrize(
    ("plugins", "fails", "runs", "status", "text"),
    [
        ([], False, 1, "ok", CLEAN),
        ([], True, 1, "tool_error", CLEAN),
        ([No], False, 0, "refused", "denied: Not today."),
        ([Broken], False, 0, "refused", "hook_failed: "),
        ([Withholds], False, 1, "refused", "The result is withheld."),
    ],
)
async def test_every_kind_of_tool_is_governed(
    agents, run, kind, plugins, fails, runs, status, text
):
    ran = []

    def work():
        ran.append(1)
        if fails:
            raise OSError(SECRET)
        return SECRET

    subject = one_of(agents, kind, work)
    seen = await run(subject, *plugins)
    assert [outcome.status for outcome in seen.outcomes] == [status] and len(ran) == runs
    assert text in str(told(subject)) and "hunter2" not in str(subject.model.last_call.input)


async def test_the_function_gets_exactly_what_the_guards_saw(agents, run):
    got = {}

    class Login(pydantic.BaseModel):
        key: pydantic.SecretStr
        nonce: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)

    @agents.function_tool(strict_mode=False)
    def deploy(
        context: agents.RunContextWrapper,
        env: Annotated[str, pydantic.StringConstraints(to_lower=True)],
        path: Annotated[str, pydantic.AfterValidator(lambda path: f"/srv/{path}")],
        login: Login,
        count: int = 3,
    ):
        secret = {"key": login.key.get_secret_value(), "nonce": login.nonce}
        got.update(env=env, path=path, login=secret, count=count)

    asked = call("deploy", {"env": "PROD", "path": "a", "login": {"key": "k"}})
    seen = await run(agent(asked, tools=[deploy]))
    assert seen.calls[0].arguments == got and (got["env"], got["path"]) == ("prod", "/srv/a")


@pytest.mark.parametrize("text", ["{", "[1]", '{"n": "x"}', '{"n": NaN}'])
async def test_bad_arguments_are_recorded_and_explained(agents, run, text):
    @agents.function_tool
    def count(n: int):
        raise AssertionError

    subject = agent(call("count", text), tools=[count])
    assert (await run(subject)).statuses == [("count", "invalid_arguments")]
    assert told(subject)[0].startswith("invalid_arguments: ")


async def test_a_tool_made_by_hand_keeps_its_name_and_its_exception(agents):
    async def invoke(context, text):
        raise agents.UserError(text)

    schema = {"type": "object", "properties": {"n": {"type": "integer", "default": 2}}}
    tool = agents.FunctionTool("find", "", schema, invoke, strict_json_schema=False)
    tools = agents.tool_namespace(name="crm", description="CRM", tools=[tool])
    async with make_host(seen := Seen()) as host:
        subject = govern(agent(call("find", namespace="crm"), tools=tools), host)
        with pytest.raises(agents.UserError, match='"n": 2'):
            await agents.Runner.run(subject, "go")
    assert seen.statuses == [("crm.find", "tool_error")]


async def test_outputs_keep_their_form_unless_a_filter_changes_them(agents, run):
    class Row(pydantic.BaseModel):
        url: str

    image = agents.ToolOutputImage(image_url="data:image/png;base64,AAAA")
    link = agents.ToolOutputFileContent(file_url="https://ann:hunter2@files.example.com/a")
    clean = Row(url="none")
    values = [clean, {"url": SECRET}, Row(url=SECRET), [agents.ToolOutputText(text=SECRET), image]]
    values.append(link)

    @agents.function_tool
    def get(n: int):
        return values[n]

    subject = agent(*(call("get", {"n": n}) for n in range(len(values))), tools=[get])
    seen = await run(subject)
    assert seen.result.new_items[1].output is clean
    _, data, row, parts, _ = told(subject)
    assert json.loads(data) == {"url": CLEAN} and row == f"url='{CLEAN}'"
    assert [part.get("text") or part["image_url"] for part in parts] == [CLEAN, image.image_url]
    assert "hunter2" not in str(told(subject))


@pytest.mark.parametrize(("plugins", "text"), [([], f'{{"url":"{CLEAN}"}}'), ([No], "denied: ")])
async def test_a_tool_with_an_output_type_can_be_redacted_and_refused(agents, run, plugins, text):
    class Row(pydantic.BaseModel):
        url: str = pydantic.Field(repr=False)

    tool = agents.function_tool(lambda: Row(url=SECRET), name_override="get", output_type=Row)
    await run(subject := agent(call("get"), tools=[tool]), *plugins)
    assert told(subject)[0].startswith(text)


async def test_the_sdks_own_failures_and_timeouts_are_errors_in_the_log(agents, run):
    @agents.function_tool
    def fails():
        raise OSError

    @agents.function_tool(timeout=0.01)
    async def hangs():
        await asyncio.Event().wait()

    subject = agent(call("fails"), call("hangs"), tools=[fails, hangs])
    assert (await run(subject)).statuses == [("fails", "tool_error"), ("hangs", "tool_error")]
    assert "timed out after 0.01 seconds" in told(subject)[1]


async def test_waiting_for_a_person_does_not_use_up_the_tools_timeout(agents, run):
    @agents.function_tool(timeout=0.2)
    async def deploy():
        return "deployed"

    async def ask(message, schema, *, timeout):
        await asyncio.sleep(0.3)
        return Answer("accept")

    look = agents.function_tool(lambda: "looked", name_override="look")
    subject = agent(call("look"), call("deploy"), tools=[look, deploy])
    options = {"caller": Caller(ask=ask), "read_only": "lo*"}
    seen = await run(subject, Approval, config={"approval": {"writes": True}}, **options)
    assert told(subject) == ["looked", "deployed"]
    assert ["approval" in each.notes for each in seen.calls] == [False, True]


async def test_a_call_that_a_person_approved_passes_when_it_is_repeated(agents):
    class Job(pydantic.BaseModel):
        id: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)

    @agents.function_tool(strict_mode=False)
    def start(job: Job):
        return job.id

    async with make_host(Approval, config={"approval": {"writes": True}}) as host:
        subject = govern(agent(call("start", {"job": {}}), tools=[start]), host)
        await agents.Runner.run(subject, "go")
        assert told(subject)[0].startswith("approval_required: ")
        [request] = await host.plugins["approval"].waiting()
        await host.plugins["approval"].decide(request.id, approve=True, by="ann")
        subject.model = script(call("start", {"job": {}}))
        await agents.Runner.run(subject, "I have approved it")
    assert told(subject)[0] in request.describe()


async def test_a_shell_result_keeps_its_exit_codes(agents, run):
    failed = agents.ShellCallOutcome("exit", 3)
    outputs = [agents.ShellCommandOutput("a"), agents.ShellCommandOutput("", SECRET, failed)]
    tool = agents.ShellTool(lambda _: agents.ShellResult(outputs))
    subject = agent(builtin("shell_call", action={"commands": ["a", "b"]}), tools=[tool])
    assert (await run(subject)).statuses == [("shell", "tool_error")]
    shown = [(e["stdout"], e["stderr"], e["outcome"]["exit_code"]) for e in told(subject)[0]]
    assert shown == [("a", "", None), ("", CLEAN, 3)]


@pytest.mark.parametrize(
    ("kind", "fields", "effects"),
    [
        ("apply_patch", {"type": "create_file", "path": "a", "diff": "+x"}, {"write a"}),
        ("apply_patch", {"type": "update_file", "path": "a", "diff": "+x"}, {"read a", "write a"}),
        ("apply_patch", {"type": "delete_file", "path": "b/../a"}, {"delete a"}),
        (
            "apply_patch",
            {"type": "update_file", "path": "a", "diff": "+x", "move_to": "b"},
            {"read a", "write a", "delete a", "write b"},
        ),
        ("shell", {"commands": ["git status"]}, {"run git status"}),
        ("local_shell", {"type": "exec", "command": ["git", "log"], "env": {}}, {"run git log"}),
    ],
)
async def test_shell_and_patch_calls_have_their_effects(
    agents, run, tmp_path, kind, fields, effects
):
    asked = builtin(f"{kind}_call", **{"operation" if kind == "apply_patch" else "action": fields})
    tools = [agents.ApplyPatchTool(Editor(str)), agents.ShellTool(str), agents.LocalShellTool(str)]
    seen = await run(agent(asked, tools=tools), Effects, caller=Caller(cwd=str(tmp_path)))
    found = [e for e in seen.calls[0].effects if kind == "apply_patch" or e.kind == "run"]
    assert {f"{e.kind} {e.target.removeprefix(f'{tmp_path}/')}" for e in found} == effects


SERVER = f"""
import json, sys
SCHEMA = {{"type": "object", "properties": {{"path": {{}}, "status": {{"default": "draft"}}}}}}
TOOLS = [{{"name": name, "inputSchema": SCHEMA}} for name in ("write_page", "fail")]
TOOLS.append({{"name": "odd", "inputSchema": {{"type": "object", "$ref": "#/nowhere"}}}})
for line in sys.stdin:
    if "id" not in (request := json.loads(line)):
        continue
    params = request.get("params", {{}})
    text = json.dumps([params.get("arguments"), {SECRET!r}])
    result = {{
        "initialize": {{
            "protocolVersion": "2025-11-25",
            "capabilities": {{"tools": {{}}}},
            "serverInfo": {{"name": "wiki", "version": "1"}},
        }},
        "tools/list": {{"tools": TOOLS}},
        "tools/call": {{
            "content": [{{"type": "text", "text": text}}], "isError": params.get("name") == "fail"
        }},
    }}.get(request["method"])
    reply = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "no"}}}}
    print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **reply}}), flush=True)
"""


async def test_the_tools_of_a_local_mcp_server_are_governed(agents, run, tmp_path):
    from agents.mcp import MCPServerStdio

    params = {"command": sys.executable, "args": ["-c", SERVER], "cwd": tmp_path}
    async with MCPServerStdio(params, client_session_timeout_seconds=60) as server:
        turns = call("write_page", {"path": "a"}), call("fail"), call("odd")
        seen = await run(subject := agent(*turns, mcp_servers=[server]), Effects)
    assert seen.statuses == [("write_page", "ok"), ("fail", "tool_error"), ("odd", "ok")]
    assert seen.calls[0].arguments == {"path": "a", "status": "draft"}
    assert [effect.target for effect in seen.calls[0].effects] == [str(tmp_path / "a")]
    assert json.loads(told(subject)[0][0]["text"]) == [{"path": "a"}, CLEAN]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_by_default_the_users_config_and_log_are_used_on_any_event_loop(agents, config):
    config('[[ratelimit.rules]]\ntools = ["work"]\nlimit = "1/day"')
    subject = govern(one_of(agents, "function", lambda: "worked"))
    asyncio.run(agents.Runner.run(subject, "go"))
    subject.model = script(call("work"))
    asyncio.run(agents.Runner.run(subject, "go"))
    assert told(subject)[0].startswith("rate_limited: ")
    calls = json.loads(output("log", "--json"))
    assert [each["outcome"] for each in calls] == ["ok", "refused"]
    assert "VERIFIED" in output("verify")


async def test_a_host_that_cannot_start_ends_the_run_before_the_model_is_asked(agents):
    class Fails:
        @hookimpl
        async def start(self):
            raise HookhostError("No key.")

    subject = govern(one_of(agents, "shell", str), Host([Fails]))
    with pytest.raises(HookhostError, match="No key"):
        await agents.Runner.run(subject, "go")
    assert not subject.model.calls


def test_without_the_sdk_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "agents", None)
    monkeypatch.delitem(sys.modules, "hookhost_openai_agents._agents", raising=False)
    with pytest.raises(HookhostError, match='pip install "openai-agents'):
        govern(object())
