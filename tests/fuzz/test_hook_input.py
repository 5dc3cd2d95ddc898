"""Whatever a client sends to a hook, the answer is a decision or a clear fault."""

import json

import pytest
from hypothesis import strategies as st

from hookhost import HookhostError
from hookhost_agents._door import Door, Request
from support.agent_hooks import CLIENTS, EVENTS, Machine
from support.fuzz import ODD_TEXT, fuzz, mutated, running, spliced

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
FIELDS = """cwd tool_use_id permission_mode mcp_context mcp_server cursor_version workspace_roots
transcript_path generation_id command workdir dir_path path file_path absolute_path input ws glob
content stdout type text error isError llmContent file"""
KEYS = st.sampled_from(FIELDS.split()) | ODD_TEXT
CURSOR = {
    "conversation_id": "c1",
    "generation_id": "g1",
    "cursor_version": "3.0",
    "workspace_roots": ["/home/dev/project"],
    "cwd": "/home/dev/project",
}
# Cursor has not been recorded, so its events follow its reference.
CURSOR_EVENTS = {
    "read-before": {"hook_event_name": "preToolUse", "tool_name": "Read", "tool_input": {}},
    "shell-before": {"hook_event_name": "preToolUse", "tool_name": "Shell", "tool_input": {}},
    "second-before": {"hook_event_name": "beforeShellExecution", "command": "ls"},
    "mcp-before": {"hook_event_name": "beforeMCPExecution", "tool_name": "a", "tool_input": "{}"},
    "mcp-after": {"hook_event_name": "postToolUse", "tool_name": "MCP:a", "tool_output": "{}"},
    "prompt": {"hook_event_name": "beforeSubmitPrompt", "prompt": "See https://example.com"},
}
RECORDED = {
    **{
        (client, path.stem): json.loads(path.read_text())
        for client in CLIENTS
        for path in sorted((EVENTS / client).glob("*.json"))
        if path.stem.endswith(("-before", "-after"))
    },
    **{("cursor", name): CURSOR | fields for name, fields in CURSOR_EVENTS.items()},
}
# An event, and the argument with which it reads `.env`, which the policy forbids.
FORBIDDEN = [
    *((client, "shell-before", "command", "cat .env") for client in [*CLIENTS, "cursor"]),
    *((client, "read-before", "file_path", ".env") for client in ["claude-code", "gemini"]),
    *((client, "edit-before", "file_path", "a/../.env") for client in ["claude-code", "gemini"]),
    *(("cursor", "read-before", name, ".env") for name in ["file_path", "path", "target_file"]),
    ("gemini", "read-before", "absolute_path", "/home/dev/.env"),
    ("codex", "edit-before", "command", "*** Begin Patch\n*** Update File: .env\n*** End Patch"),
    ("codex", "edit-before", "input", "*** Begin Patch\n*** Update File: .env\n*** End Patch"),
]


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """What the resident process answers, or None for a fault, which stops the step."""
    machine = Machine(tmp_path)
    monkeypatch.setenv("HOME", str(machine.home))
    door = Door()

    def ask(client, stage, event):
        data = event if isinstance(event, bytes) else json.dumps(event).encode()
        data = data.replace(b"/home/dev", bytes(machine.home))
        try:
            return json.loads(call(door.answer, Request(client, stage, data, {}, 1)) or "{}")
        except HookhostError:
            return None

    with running(door.host) as call:
        yield ask


def is_denied(answer):
    specific = answer.get("hookSpecificOutput", {})
    return "deny" in (answer.get("decision"), answer.get("permission"), *specific.values())


@fuzz(200, which=st.sampled_from(list(RECORDED)), data=st.data())
def test_no_event_causes_an_unforeseen_error(answer, which, data):
    client, name = which
    event = json.dumps(mutated(data.draw, RECORDED[which], keys=KEYS)).encode()
    if data.draw(st.integers(0, 4)) == 4:
        event = spliced(data.draw, event, [b"\xff", b"\xef\xbb\xbf", b'"', b"\\", b"[" * 2000])
    assert "internal_error" not in str(answer(client, name.rpartition("-")[2], event))


@fuzz(200, call=st.sampled_from(FORBIDDEN), data=st.data())
def test_a_forbidden_call_is_stopped_whatever_else_its_event_holds(answer, call, data):
    client, name, argument, value = call
    event = RECORDED[client, name]
    event = event | {"tool_input": event["tool_input"] | {argument: value}}
    assert is_denied(answer(client, "before", event))
    other_events = st.sampled_from(["PostToolUse", "AfterTool", "UserPromptSubmit", "SessionStart"])
    if data.draw(st.integers(0, 9)) == 9:
        event["hook_event_name"] = data.draw(other_events)
    event = mutated(data.draw, event, keep=[("tool_name",), ("tool_input", argument)], keys=KEYS)
    assert (said := answer(client, "before", event)) is None or is_denied(said)


RESULTS = [which for which, event in RECORDED.items() if "tool_response" in event]


@fuzz(200, which=st.sampled_from(RESULTS), data=st.data())
def test_a_secret_is_removed_from_a_result_of_any_shape(answer, which, data):
    client, event = which[0], RECORDED[which]
    response = mutated(data.draw, [event["tool_response"]], keys=KEYS)
    secret = st.sampled_from([f"token {SECRET}", [SECRET], {"type": "text", "text": SECRET}])
    response = next(iter(mutated(data.draw, response, keys=KEYS, values=secret)), None)
    shown = response  # Two of the clients give the model only a part of it.
    if isinstance(response, dict) and client == "gemini":
        shown = response.get("llmContent")
    elif isinstance(response, dict) and which == ("codex", "mcp-after"):
        shown = response | {"isError": None, "_meta": None}
    said = answer(client, "after", event | {"tool_response": response})
    assert said is not None
    if SECRET in str(shown):
        assert said and SECRET not in str(said)
