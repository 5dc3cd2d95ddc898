"""What the hook answers to each client's events, and what it records."""

import json

import pytest

from support.agent_hooks import CLIENTS, Machine
from support.audit import on_disk

SECRET, CLEAN = "redis://:hunter2@cache", "redis://:[redacted]@cache"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("agents")) as machine:
        yield machine


@pytest.mark.parametrize("client", CLIENTS)
def test_a_recorded_session_passes_in_silence_and_each_call_is_logged_once(machine, client):
    agent, names = machine.agent(client), ["shell", "read", "write", "edit", "shell-fail"]
    for event in [f"{name}-{half}" for name in names for half in ("before", "after")]:
        reply = agent.send(agent.recorded(event))
        assert (reply.status, reply.stdout, reply.stderr) == (0, "", "")
    *fine, failed = calls = agent.calls()
    assert [call.tool for call in calls] == [
        agent.recorded(f"{name}-before")["tool_name"] for name in names
    ]
    assert {call.outcome for call in fine} == {"ok"}
    if client == "codex":
        assert failed.notes["exit_status"] == "not reported by the client"
    else:
        assert failed.outcome == "tool_error"


PATCH = """*** Begin Patch
*** Add File: new file.txt
+*** Delete File: only-content
*** Update File: src/a.py
*** Move to: src/b.py
@@
-x
+y
  *** Delete File: old.txt\r
*** End Patch"""
PATCHED = "write new file.txt, read src/a.py, write src/a.py, delete src/a.py, write src/b.py, "
HERE_DOCUMENT = (
    "cd src && apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: a\n*** End Patch\nEOF"
)
EFFECTS = [
    ("claude-code", "Read", {"file_path": "a"}, "read a", True),
    ("claude-code", "Write", {"file_path": "a", "content": "/b"}, "write a", False),
    ("claude-code", "MultiEdit", {"file_path": "a", "edits": []}, "read a, write a", False),
    ("claude-code", "NotebookEdit", {"notebook_path": "a"}, "read a, write a", False),
    ("claude-code", "Glob", {"pattern": "../*/x", "path": "src"}, "read src, read .", True),
    ("claude-code", "WebFetch", {"url": "https://u@A.example:8/x"}, "send a.example", True),
    ("claude-code", "Monitor", {"ws": {"url": "wss://a.example"}}, "send a.example", False),
    ("claude-code", "Monitor", {"command": "cat a"}, "run cat a, read a", False),
    ("claude-code", "TodoWrite", {"todos": [{"path": "a"}]}, "", True),
    ("claude-code", "Novel", {"url": "https://a.example"}, "send a.example", False),
    ("claude-code", "mcp__fs__delete_file", {"path": "a"}, "delete a", False),
    ("codex", "apply_patch", {"command": PATCH}, PATCHED + "delete old.txt", False),
    (
        "codex",
        "Bash",
        {"command": HERE_DOCUMENT},
        "run cd src, run apply_patch, write src/a, delete src/a",
        False,
    ),
    ("codex", "view_image", {"path": "a.png"}, "read a.png", True),
    (
        "gemini",
        "run_shell_command",
        {"command": "cat a", "dir_path": "src"},
        "run cat a, read src/a",
        False,
    ),
    (
        "gemini",
        "write_file",
        {"file_path": "@a%62"},
        "write @a%62, write a%62, write @ab, write ab",
        False,
    ),
    ("gemini", "list_directory", {"dir_path": "src"}, "read src", True),
    (
        "gemini",
        "web_fetch",
        {"prompt": "Sum http://a.example/x and https://b.example"},
        "send a.example, send b.example",
        True,
    ),
    ("cursor", "Delete", {"file_path": "a"}, "delete a", False),
]


@pytest.mark.parametrize(("client", "tool", "arguments", "expected", "read_only"), EFFECTS)
def test_a_tool_has_its_effects(machine, client, tool, arguments, expected, read_only):
    agent = machine.agent(client)
    assert agent.before(tool, arguments).decision is None
    [call] = agent.calls()
    shown = {f"{e.kind} {e.details.get('project_path') or e.target}" for e in call.effects}
    assert shown == set(filter(None, expected.split(", ")))
    assert call.annotations["readOnlyHint"] is read_only


@pytest.mark.parametrize(
    ("path", "old", "decision"),
    [
        ("1.sql", "a", "deny"),
        ("rc/1.sql", "a", "deny"),
        ("src/%32.sql", "a", "deny"),
        ("src/1.sql", "a", None),
        ("PROJECT/1.sql", "a", None),
        ("1.sql", "", None),  # This makes a new file.
    ],
)
def test_gemini_is_not_left_to_search_for_the_file_to_edit(machine, path, old, decision):
    for name in ("1.sql", "%32.sql"):
        (machine.project / "src" / name).write_text("a")
    arguments = {"file_path": path.replace("PROJECT", str(machine.project)), "old_string": old}
    reply = machine.agent("gemini").before("replace", arguments)
    assert reply.decision == decision and (not decision or "absolute path" in reply.reason)


@pytest.mark.parametrize("tool", ["read_file", "write_file", "replace"])
def test_in_geminis_ide_mode_a_path_must_be_absolute(machine, tmp_path, tool):
    (tmp_path / "a").touch()
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/settings.json").write_text('{"ide": {"enabled": true}}')
    agent, cwd = machine.agent("gemini"), str(tmp_path)
    assert "absolute path" in agent.before(tool, {"file_path": "a"}, cwd=cwd).reason
    assert agent.before(tool, {"file_path": f"{cwd}/a"}, cwd=cwd).decision is None


WAYS_TO_A_SECRET = [
    ("claude-code", "Read", {"file_path": "src/../.env "}, "deny"),
    ("claude-code", "Bash", {"command": "cat .env"}, "deny"),
    ("claude-code", "PowerShell", {"command": "cat .env"}, "deny"),
    ("claude-code", "Grep", {"pattern": "TOKEN"}, "deny"),
    ("claude-code", "Grep", {"pattern": "token", "-i": True}, "deny"),
    ("claude-code", "Grep", {"pattern": "token"}, None),
    ("claude-code", "Grep", {"pattern": ".", "glob": "*.py,*.{js,ts}"}, None),
    ("claude-code", "Grep", {"pattern": ".", "glob": "*.py **/.{x,env}"}, "deny"),
    ("claude-code", "Grep", {"pattern": ".", "glob": "!.env"}, None),
    ("claude-code", "Grep", {"pattern": ".", "glob": "!.env *"}, "deny"),
    ("claude-code", "Grep", {"pattern": ".", "type": "py"}, None),
    ("claude-code", "Grep", {"pattern": ".", "type": "sh"}, "deny"),
    ("claude-code", "Glob", {"pattern": "**/*"}, None),
    ("claude-code", "Bash", {"command": ["cat", ".env"]}, "deny"),
    ("claude-code", "Read", {}, "deny"),
    ("codex", "Bash", {"command": "cat ../.env", "workdir": "src"}, "deny"),
    ("gemini", "read_file", {"file_path": "%2Eenv"}, "deny"),
    ("gemini", "grep_search", {"pattern": "token"}, "deny"),
    ("gemini", "grep_search", {"pattern": ".", "fixed_strings": True}, None),
    ("gemini", "read_many_files", {"include": ["**/*"]}, "deny"),
    ("gemini", "read_many_files", {"include": ["{a,.ENV}"]}, "deny"),
    ("gemini", "read_many_files", {"include": ["@(.env)"]}, "deny"),
    ("gemini", "read_many_files", {"include": ["**/*.py", "src"]}, None),
    ("cursor", "Read", {"path": ".env"}, "deny"),
]


@pytest.mark.parametrize(("client", "tool", "arguments", "decision"), WAYS_TO_A_SECRET)
def test_one_rule_holds_for_every_tool_that_would_read_the_file(
    machine, client, tool, arguments, decision
):
    reply = machine.agent(client).before(tool, arguments)
    assert reply.decision == decision and bool(reply.reason) == bool(decision)


def test_a_search_reaches_an_ignored_file_only_by_a_glob(machine, tmp_path):
    for name, text in {".git": "", ".gitignore": ".env", ".env": "TOKEN=1"}.items():
        (tmp_path / name).write_text(text)
    agent, search = machine.agent("claude-code"), {"pattern": "TOKEN", "path": str(tmp_path)}
    assert agent.before("Grep", search).decision is None
    assert agent.before("Grep", search | {"glob": "*"}).decision == "deny"


@pytest.mark.parametrize(
    ("line", "unknown"),
    [("git status; Get-Date | Format-List", False), ("ls; Remove-Item -Recurse src", True)],
)
def test_a_cmdlet_that_may_change_something_is_an_unknown_program(machine, line, unknown):
    agent = machine.agent("claude-code")
    agent.before("PowerShell", {"command": line})
    assert any(effect.details.get("unknown") for effect in agent.calls()[0].effects) is unknown


def project_paths(agent):
    return [e.details.get("project_path") for e in agent.calls()[-1].effects if e.kind == "write"]


def test_the_project_stays_when_the_agent_changes_folder(machine):
    project = machine.project
    claude = machine.agent("claude-code", CLAUDE_PROJECT_DIR=str(project))
    claude.before("Write", {"file_path": "a"}, cwd=f"{project}/src")
    assert project_paths(claude) == ["src/a"]
    claude.before("Write", {"file_path": "a"}, cwd=f"{project}/.claude/worktrees/fix/src")
    assert project_paths(claude) == ["src/a"]
    codex = machine.agent("codex")
    codex.prompt("Go on.")
    codex.before("Bash", {"command": "echo > a"}, cwd=str(machine.home))
    assert project_paths(codex) == [None]


def test_web_content_marks_only_its_session_and_the_prompt_names_destinations(machine):
    agent, other = machine.agent("claude-code"), machine.agent("claude-code")
    assert agent.prompt("Use https://mine.example/x with hunter2-in-a-prompt").stdout == ""
    assert agent.before("WebSearch", {"query": "news"}).decision is None
    assert agent.before("WebFetch", {"url": "https://theirs.example"}).decision == "deny"
    assert agent.before("WebFetch", {"url": "https://mine.example"}).decision is None
    assert other.before("WebFetch", {"url": "https://theirs.example"}).decision is None
    assert b"hunter2-in-a-prompt" not in on_disk(machine.data)


def test_claude_code_gets_a_redacted_result_in_the_shape_of_the_tool(machine):
    agent = machine.agent("claude-code")
    for tool, response in [
        ("Bash", {"stdout": f"a\n{SECRET}", "stderr": SECRET, "interrupted": False}),
        ("Read", {"type": "text", "file": {"content": SECRET, "numLines": 1}}),
        ("WebSearch", {"results": [{"title": SECRET}]}),
        ("mcp__db__info", [{"type": "text", "text": SECRET}]),
        ("mcp__db__info", SECRET),
    ]:
        agent.before(tool, {"command": "true", "file_path": "a"})
        expected = json.loads(json.dumps(response).replace(SECRET, CLEAN))
        assert agent.after(response).specific["updatedToolOutput"] == expected


@pytest.mark.parametrize(
    ("client", "response"), [("codex", SECRET), ("gemini", {"llmContent": [{"text": SECRET}]})]
)
def test_other_clients_get_it_as_the_reason_for_a_block(machine, client, response):
    agent = machine.agent(client)
    agent.shell("true")
    reason = agent.after(response).reason
    assert reason.startswith("The tool ran.") and reason.endswith(CLEAN)


def test_the_log_says_when_a_result_could_not_be_replaced(machine):
    claude, cursor = machine.agent("claude-code"), machine.agent("cursor")
    claude.shell("false"), cursor.shell("true")
    reply = claude.after(None, hook_event_name="PostToolUseFailure", error=SECRET)
    assert "updatedToolOutput" not in reply.specific
    assert cursor.after(json.dumps({"output": SECRET})).stdout == "{}"
    assert all("unfiltered" in agent.calls()[0].notes for agent in (claude, cursor))


def test_a_result_that_is_nested_too_deeply_is_filtered_as_text(machine):
    agent = machine.agent("claude-code")
    agent.before("mcp__db__info", {})
    reply = agent.after(json.loads("[" * 150 + json.dumps(SECRET) + "]" * 150))
    assert CLEAN in reply.specific["updatedToolOutput"] and agent.calls()[0].outcome == "ok"


def test_a_result_with_no_call_before_it_is_still_filtered(machine):
    agent = machine.agent("codex")
    agent.call("Bash", {"command": "true"})
    assert CLEAN in agent.after(SECRET).reason


def test_equal_calls_with_no_id_each_have_their_record(machine):
    agent = machine.agent("gemini")
    assert [agent.shell("true").decision for _ in range(3)] == [None] * 3
    agent.after({"llmContent": ""}), agent.after({"llmContent": ""})
    assert [call.outcome for call in agent.calls()] == ["unfinished", "ok", "ok"]


def test_a_large_write_and_its_result_pass(machine):
    agent, content = machine.agent("claude-code"), "naïve code 🙂\n" * 200_000
    assert agent.before("Write", {"file_path": "big", "content": content}).decision is None
    reply = agent.after({"type": "create", "content": content + SECRET})
    assert reply.specific["updatedToolOutput"]["content"] == content + CLEAN


ASK = {"file_path": "ask.txt", "content": "x"}


def test_claude_code_asks_and_we_record_only_that_the_tool_ran(machine):
    agent = machine.agent("claude-code")
    reply = agent.before("Write", ASK)
    assert reply.decision == "ask" and reply.reason.count("ask.txt") == 1
    agent.after({"type": "create"})
    [call] = agent.calls()
    assert call.outcome == "ok"
    assert call.notes["approval"] == {"request": call.id, "state": "asked", "channel": "client"}
    assert call.id not in [request.id for request in machine.waiting()]
    assert agent.before("Write", ASK).decision == "ask"


@pytest.mark.parametrize(
    ("client", "mode", "first"),
    [
        ("claude-code", "default", "ask"),  # With nobody there, the client refuses.
        ("claude-code", "bypassPermissions", "deny"),
        ("claude-code", "dontAsk", "deny"),
        ("codex", "default", "deny"),
        ("gemini", "default", "deny"),
    ],
)
def test_a_terminal_approves_one_repeat_whatever_the_model_calls_it(machine, client, mode, first):
    agent = machine.agent(client)
    tool = "run_shell_command" if client == "gemini" else "Bash"

    def attempt(description):
        arguments = {"command": f"echo {agent.session} > ask.txt", "description": description}
        return agent.before(tool, arguments, permission_mode=mode)

    reply = attempt("Write it")
    request = agent.calls()[0].id
    assert reply.decision == first and " approve " in reply.reason and request[-8:] in reply.reason
    machine.decide(request, True)
    assert attempt("Write it, now that I may").decision is None
    assert attempt("Once more").decision == first


def test_cursor_asks_only_in_the_event_that_enforces_it_and_records_one_call(machine):
    agent, line = machine.agent("cursor"), "echo cursor > ask.txt"
    assert agent.before("Write", ASK).decision == "deny"
    agent.shell(line)
    assert agent.send(agent.event("beforeShellExecution", command=line)).decision == "ask"
    agent.after("{}")
    assert [call.outcome for call in agent.calls()] == ["refused", "ok"]
    assert agent.send(agent.event("beforeShellExecution", command="cat .env")).decision == "deny"


def test_cursor_is_understood_when_it_runs_the_hooks_of_claude_code(machine):
    event = machine.agent("cursor").call("Shell", {"command": "echo borrowed > ask.txt"})
    assert machine.agent("claude-code").start("PreToolUse", event)().json["permission"] == "deny"


@pytest.mark.parametrize("client", [*CLIENTS, "cursor"])
def test_input_that_cannot_be_read_is_refused(machine, client):
    agent = machine.agent(client)
    good = agent.call("Novel", {})
    for bad in [
        "",
        "[]",
        "[" * 100_000,
        good | {"tool_name": None},
        good | {"hook_event_name": "SessionStart"},
        good | {"cwd": "relative"},
        good | {"session_id": 7, "conversation_id": "a\nb"},
    ]:
        assert agent.start(good["hook_event_name"], bad)().decision == "fault"
    assert agent.send(good | {"tool_input": [1]}).decision == "deny"


def test_an_event_over_the_limit_is_refused(machine):
    assert "over 32 MiB" in machine.agent("codex").start("PreToolUse", " " * (2**25 + 1))().stderr
