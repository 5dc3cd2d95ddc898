"""Plays a coding agent's part: runs the installed hook commands on events like the recorded ones.

`agent_events/` was recorded from Claude Code 2.1.358, Codex CLI 0.177.3 and Gemini CLI 0.72.0.
"""

import asyncio
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

from hookhost import Host
from hookhost_agents import hooks_for

from . import PATIENCE

EVENTS = Path(__file__).with_name("agent_events")
CLIENTS = ["claude-code", "codex", "gemini"]
_NAMES = {
    "claude-code": ("PreToolUse", "PostToolUse", "UserPromptSubmit", "Bash"),
    "codex": ("PreToolUse", "PostToolUse", "UserPromptSubmit", "Bash"),
    "gemini": ("BeforeTool", "AfterTool", "BeforeAgent", "run_shell_command"),
    "cursor": ("preToolUse", "postToolUse", "beforeSubmitPrompt", "Shell"),
}
POLICY = """
permit (principal, action, resource);
@id("no-env") forbid (principal, action == Action::"read", resource)
when { resource.name == ".env" };
@id("ask") @approval forbid (principal, action == Action::"write", resource)
when { resource.name == "ask.txt" };
@id("leak") forbid (principal, action == Action::"send", resource)
when { context.session.untrusted } unless { resource.named_by_user };
"""
CONFIG = """
[policy]
files = ["rules.cedar"]
[approval]
[screen]
crisis = false
[commands.greet]
argv = ["echo", "hello"]
"""


class Machine:
    """A home folder, a project, and hookhost's own folder. Leaving it ends the resident process."""

    def __init__(self, folder, config=CONFIG):
        self.home, self.data = folder / "home", folder / "hookhost-home"
        self.project, self.config = self.home / "project", self.data / "hookhost.toml"
        for each in (self.project / ".git", self.project / "src", self.data):
            each.mkdir(parents=True, exist_ok=True)
        (self.project / ".env").write_text("TOKEN=abc\n")
        (self.data / "rules.cedar").write_text(POLICY)
        self.config.write_text(config)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        shutil.rmtree(self.data / "run", ignore_errors=True)

    def agent(self, client, **env):
        return Agent(self, client, env)

    def residents(self):
        return [int(path.read_text().split()[0]) for path in self.data.glob("run/*.pid")]

    def with_host(self, use):
        """The result of `await use(host)`, on a host of the test's own with the same store."""

        async def run():
            tables = {"host": {"store": str(self.data / "hookhost.db")}, "approval": {}}
            async with Host.load(tables, tools=False) as host:
                return await use(host)

        before = os.environ["HOOKHOST_HOME"]
        os.environ["HOOKHOST_HOME"] = str(self.data)
        try:
            return asyncio.run(run())
        finally:
            os.environ["HOOKHOST_HOME"] = before

    def calls(self, session=None):
        """The log, oldest first."""

        async def read(host):
            return [call async for call in host.plugins["audit"].calls()]

        calls = sorted(self.with_host(read), key=lambda call: call.time)
        return [call for call in calls if session in (None, call.session)]

    def waiting(self):
        return self.with_host(lambda host: host.plugins["approval"].waiting())

    def decide(self, request_id, approve):
        self.with_host(
            lambda h: h.plugins["approval"].decide(request_id, approve=approve, by="ann")
        )


class Reply:
    """What a hook's process did."""

    def __init__(self, done):
        self.status, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr
        self.json = json.loads(done.stdout or "{}")
        self.specific = self.json.get("hookSpecificOutput", {})
        assert "Traceback" not in done.stderr

    @property
    def decision(self):
        """`deny`, `ask`, `fault`, or None for no objection."""
        if self.status:
            assert self.status == 2 and self.stderr.strip() and not self.stdout
            return "fault"
        found = self.json.get("decision") or self.json.get("permission")
        return found or self.specific.get("permissionDecision")

    @property
    def reason(self):
        found = self.json.get("reason") or self.json.get("agent_message")
        return found or self.specific.get("permissionDecisionReason")


class Agent:
    """One session of one client."""

    def __init__(self, machine, client, env):
        self.machine, self.client, self.session = machine, client, str(uuid.uuid4())
        self.env = {"HOME": str(machine.home), **env}
        hooks = hooks_for(client, env={"HOOKHOST_HOME": str(machine.data)})
        self.commands = {hook.event: hook.command for hook in hooks}
        self._before, self._after, self._prompt, self._shell = _NAMES[client]

    def start(self, event, data):
        process = subprocess.Popen(
            self.commands[event],
            shell=True,
            env=self.env,
            cwd=self.machine.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

        def finish():
            output = process.communicate(timeout=PATIENCE)
            return Reply(subprocess.CompletedProcess([], process.returncode, *output))

        try:
            with process.stdin:
                process.stdin.write(data if isinstance(data, str) else json.dumps(data))
        except BrokenPipeError:
            pass
        process.stdin = None
        return finish

    def send(self, event):
        return self.start(event["hook_event_name"], event)()

    def recorded(self, name):
        text = (EVENTS / self.client / f"{name}.json").read_text()
        event = json.loads(text.replace("/home/dev", str(self.machine.home)))
        return event | {"session_id": self.session}

    def event(self, name, **fields):
        common = {"hook_event_name": name, "cwd": str(self.machine.project)}
        if self.client == "cursor":
            common |= {"conversation_id": self.session, "cursor_version": "3.0"}
            return common | {"workspace_roots": [common["cwd"]]} | fields
        return common | {"session_id": self.session, "permission_mode": "default"} | fields

    def call(self, tool, arguments, **fields):
        """The event before a call."""
        use = {} if self.client == "gemini" else {"tool_use_id": str(uuid.uuid4())}
        self.last = self.event(self._before, tool_name=tool, tool_input=arguments, **use) | fields
        return self.last

    def before(self, tool, arguments, **fields):
        return self.send(self.call(tool, arguments, **fields))

    def shell(self, line, **more):
        return self.before(self._shell, {"command": line, **more})

    def after(self, response, **fields):
        """Ends the latest call."""
        result = {"tool_output" if self.client == "cursor" else "tool_response": response}
        return self.send(self.last | {"hook_event_name": self._after} | result | fields)

    def prompt(self, text):
        return self.send(self.event(self._prompt, prompt=text))

    def calls(self):
        return self.machine.calls(self.session)
