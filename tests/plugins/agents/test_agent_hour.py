"""A working hour under the config that `hookhost init --pack coding` writes."""

import json
import os
import re
import textwrap
from pathlib import Path

from hookhost_agents._door import Door, Request
from support.agent_hooks import Machine
from support.audit import output

PASSWORD = "s3cr3tPw9"
FILES = {
    ".env": "API_TOKEN=q8Zr2LmX0vTb7NcY5pKd\n",
    ".gitignore": ".env\n.venv/\n",
    ".git/config": '[remote "origin"]\n\turl = git@github.com:example/clack.git\n',
    "src/clack/types.py": "class DateTime(ParamType):\n    def convert(self, value): ...\n",
    "tests/fixtures_db.py": f'DATABASE_URL = "postgresql://app:{PASSWORD}@db/app"\nTIMEOUT = 5\n',
}
MAIN_ARGUMENT = {
    "Agent": "prompt",
    "Bash": "command",
    "ExitPlanMode": "plan",
    "Glob": "pattern",
    "Grep": "pattern",
    "TodoWrite": "todos",
    "ToolSearch": "query",
    "WebFetch": "url",
    "WebSearch": "query",
}
BESIDE_THE_PATH = {
    "Read": {},
    "Edit": {"old_string": "TIMEOUT = 5", "new_string": "# Kill the child.\nTIMEOUT = 6"},
    "Write": {"content": "import clack\n"},
}


def steps():
    text = Path(__file__).with_name("an_hour.txt").read_text()
    for step in re.split(r"\n(?=\S)", text):
        first, _, more = step.partition("\n")
        tool, _, argument = first.partition(" ")
        if tool != "#":
            yield {"$": "Bash"}.get(tool, tool), f"{argument}\n{textwrap.dedent(more)}".strip()


def create(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def call_for(tool, argument, project):
    """Its arguments, and what it would return."""
    if tool in MAIN_ARGUMENT:
        return {MAIN_ARGUMENT[tool]: argument}, {"stdout": "12 passed in 0.31s"}
    path = project / os.path.expanduser(argument)
    if tool != "Write" and not path.exists():
        create(path, "TIMEOUT = 5\n")
    content = path.read_text() if path.exists() else ""
    return {"file_path": str(path), **BESIDE_THE_PATH[tool]}, {"file": {"content": content}}


async def test_it_asks_at_most_twice_and_refuses_nothing_ordinary(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    machine.config.unlink()
    monkeypatch.setenv("HOME", str(machine.home))
    output("init", "--pack", "coding")
    for name, text in FILES.items():
        create(machine.project / name, text)
    agent, door, stopped, redacted = machine.agent("claude-code"), Door(), {}, set()

    async def send(stage, event):
        request = Request(agent.client, stage, json.dumps(event).encode(), agent.env, os.getpid())
        return json.loads(await door.answer(request) or "{}").get("hookSpecificOutput")

    async with door.host:
        for tool, argument in steps():
            if tool == ">":
                await send("prompt", agent.event("UserPromptSubmit", prompt=argument))
                continue
            arguments, response = call_for(tool, argument, machine.project)
            if answer := await send("before", event := agent.call(tool, arguments)):
                stopped[argument] = answer
            ended = {"hook_event_name": "PostToolUse", "tool_response": response}
            if await send("after", event | ended):
                redacted.add(argument)
        calls = [call async for call in door.host.plugins["audit"].calls()]
        secret = await send("before", agent.call("Bash", {"command": "cat .env"}))

    assert len(stopped) <= 2, json.dumps(stopped, indent=1)
    assert {answer["permissionDecision"] for answer in stopped.values()} <= {"ask"}
    assert len(calls) >= 200 and {call.outcome for call in calls} == {"ok"}
    # The guards were on all along.
    assert secret["permissionDecision"] == "deny" and redacted == {"tests/fixtures_db.py"}
