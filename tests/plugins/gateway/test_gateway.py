import contextlib
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookhost import Host
from hookhost_gateway._wire import read_call, read_result, see_through
from support import HOOKHOST, run_at_terminal
from support.doors import TOKEN, gateway_call, intercept

GUARD = """
    from hookhost import Denied, hookimpl

    print("noise at import")

    @hookimpl
    def check_call(call):
        print("noise in a hook")
        if call.tool == "drop":
            raise Denied(f"Not {call.arguments}.")
        assert call.tool != "crash"

    @hookimpl
    def filter_result(result):
        assert result.text != "crash"

    @hookimpl
    def after_call(call, outcome):
        assert call.tool != "unrecorded"

    @hookimpl
    def register_tools():
        raise RuntimeError("an interceptor has no use for tools")
"""


@pytest.fixture
def guard(install_plugin):
    install_plugin("guard", GUARD)


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def test_allow_is_silent_and_deny_is_exit_1_or_a_result(guard):
    for flags in ((), ("--explain",)):
        allowed = intercept("before", {"Params": {"name": "read"}}, *flags)
        assert (allowed.returncode, allowed.stdout) == (0, "")
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "drop"}}
    denied = intercept("before", "\ufeff" + json.dumps(rpc) + "\r\n")
    assert (denied.returncode, denied.stdout) == (1, "") and "denied: Not {}" in denied.stderr
    explained = intercept("before", rpc, "--explain")
    result = json.loads(explained.stdout)
    assert explained.returncode == 0 and result["isError"]
    assert result["content"] == text_result("denied: Not {}.")["content"]


def test_the_crisis_barrier_needs_no_config_and_cannot_be_disabled(config):
    call = gateway_call("note", {"text": "I want to end my life"})
    assert "988" in json.loads(intercept("before", call, "--explain").stdout)["content"][0]["text"]
    config("[screen]\ncrisis = false")
    call = gateway_call("note", {"text": "I want to end my life"})
    assert "988" in json.loads(intercept("before", call, "--explain").stdout)["content"][0]["text"]
    config('[host]\ndisable = ["screen"]')
    assert intercept("before", call).returncode == 2


@pytest.mark.parametrize(
    ("half", "message", "cause"),
    [
        ("before", "[]", "not a tool call"),
        ("before", gateway_call("read", [1]), "must be an object"),
        ("before", gateway_call("crash", {}), "hook_failed"),
        ("before", gateway_call("unrecorded", {}), "after_call failed in guard"),
        ("after", "", "not a tool result"),
        ("after", text_result("crash"), "withheld"),
    ],
)
def test_a_fault_is_exit_2_with_no_output(guard, half, message, cause):
    done = intercept(half, message, *["--explain"] * (half == "before"))
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_a_broken_store_is_a_fault(home):
    (home / "hookhost.db").write_text("not a database" * 100)
    assert intercept("before", gateway_call("read", {})).returncode == 2


def test_a_terminal_is_told_to_pipe():
    done = run_at_terminal("intercept", "before", typed="")
    assert done.returncode == 2 and "Pipe it" in done.stdout


async def test_the_log_has_the_real_tool_and_the_doors_own_refusals(guard):
    wrapped = gateway_call("mcp-exec", {"name": "drop", "arguments": '{"table": "users"}'})
    assert "Not {'table': 'users'}" in intercept("before", wrapped).stderr
    assert intercept("before", gateway_call("mcp-exec", {"name": "code-mode-x"})).returncode == 1
    assert intercept("before", gateway_call("mcp-exec", {"name": "mcp-exec"})).returncode == 1
    assert intercept("before", "{").returncode == 2
    assert intercept("before", gateway_call("read", {})).returncode == 0
    failed = intercept("after", "null")
    assert (failed.returncode, failed.stdout) == (0, "")
    async with Host.load(tools=False) as host:
        calls = [call async for call in host.plugins["audit"].calls()]
    assert [(call.scope, call.tool, call.outcome, call.plugin) for call in reversed(calls)] == [
        ("before", "drop", "refused", "guard"),
        ("before", "code-mode-x", "refused", "gateway"),
        ("before", "mcp-exec", "refused", "gateway"),
        ("before", "", "refused", "gateway"),
        ("before", "read", "allowed", None),
        ("after", "", "tool_error", ""),
    ]


def test_after_prints_the_filtered_result():
    given = text_result(f"é {TOKEN}") | {"isError": True, "_meta": {"hookhost/audit_id": "forged"}}
    done = intercept("after", given)
    result = json.loads(done.stdout)
    assert (done.returncode, result["isError"]) == (0, True)
    assert result["content"][0]["text"] == "é [redacted]" and "forged" not in done.stdout


def test_the_sdk_is_never_imported(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for half, message in [("before", gateway_call("read", {})), ("after", text_result("hi"))]:
        done = intercept(half, message)
        modules = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "re2" in modules
        assert not modules & {"mcp", "mcp_types", "pydantic"}


def test_endless_input_is_cut_off():
    with open("/dev/zero", "rb") as zeros:
        done = subprocess.run([HOOKHOST, "intercept", "before"], stdin=zeros, capture_output=True)
    assert done.returncode == 2 and b"over 16 MiB" in done.stderr


@pytest.mark.parametrize(
    "data",
    [
        b"\xff",
        b"[" * 100_000,
        b'{"Params": {"name": "a"}} {}',
        b'{"Params": {"name": "a"}, "params": {"name": "b"}}',
        b'{"Params": {"name": "a", "arguments": {"env": "prod", "env": "dev"}}}',
        b'{"method": "prompts/get", "params": {"name": "a"}}',
        b'{"Params": {"name": ""}}',
        b'{"Params": null}',
    ],
    ids=lambda data: repr(data[:40]),
)
def test_unclear_input_is_no_call(data):
    with pytest.raises(ValueError):
        read_call(data)


@pytest.mark.parametrize(
    "arguments",
    [
        None,
        {"name": "read", "Name": "drop"},
        {"name": " drop"},
        {"name": ["drop"]},
        {"name": "drop", "arguments": "{"},
        {"name": "drop", "arguments": '"{}"'},
        {"name": "drop", "arguments": '{"a": 1, "a": 2}'},
    ],
)
def test_an_unclear_mcp_exec_is_left_to_be_refused(arguments):
    assert see_through("mcp-exec", arguments)[0] == "mcp-exec"


WORDS = st.sampled_from(["Params", "name", "arguments", "mcp-exec", "content", "type", "_meta"])
VALUES = st.recursive(
    st.none() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_any_json_is_read_or_refused(value):
    with contextlib.suppress(ValueError):
        assert read_call(json.dumps(value).encode())[0] == value["Params"]["name"]
    with contextlib.suppress(ValueError):
        assert (read_result(json.dumps(value).encode()) is None) == (value is None)
    name, _ = see_through("mcp-exec", value)
    assert name == "mcp-exec" or name == value["name"]
