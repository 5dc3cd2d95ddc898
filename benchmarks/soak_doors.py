"""The soak's other doors: HTTP with tokens, a coding agent's hooks, and calls that others run.

As a program, this file is the process behind the last.
"""

import asyncio
import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from subjects import ENVELOPE

AT_ONCE = 16
RULE = 'forbid (principal, action == Action::"read", resource) when { resource.name == ".env" };\n'


@dataclass
class Seen:
    """What the clients were told, to compare with the log. A call is known by its id or session."""

    begun: set = field(default_factory=set)
    ended: set = field(default_factory=set)
    wrong: list = field(default_factory=list)
    processes: set = field(default_factory=set)

    def expect(self, is_right, what):
        if not is_right:
            self.wrong.append(what)

    def watch(self, pid):
        """Note a process and its children, none of which may outlast the soak."""
        self.processes.add(pid)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                self.processes.update(map(int, children.read_text().split()))


def ask(subject, *words):
    command = [subject.command[0], *words]
    return subprocess.run(command, env=subject.env, capture_output=True, text=True)


def python_of(subject):
    return Path(subject.command[0]).with_name("python")


class Door:
    """It has the `pid` of its process, `burst(chance, seen, kill=)` and `close()`."""

    # These doors read the store, which opens up to eight readers as load demands, each with three.
    spare_descriptors = 24


def at_once(door, chance, seen, jobs, kill):
    """Run the jobs in threads. With `kill`, the door's process dies after one of the first ones."""
    pid, stop_at = door.pid, chance.randrange(len(jobs) // 2)
    seen.watch(pid)
    with ThreadPoolExecutor(len(jobs)) as pool:
        for count, job in enumerate(as_completed([pool.submit(*job) for job in jobs])):
            job.result()
            if kill and count == stop_at:
                os.kill(pid, signal.SIGKILL)


class Http(Door):
    def __init__(self, subject, mix):
        self._subject, self._mix = subject, mix
        self._token = ask(subject, "token", "create", "mcp-user").stdout.strip()
        self._revoked = ask(subject, "token", "create", "former").stdout.strip()
        ask(subject, "token", "revoke", "former").check_returncode()
        self._start()

    def _start(self):
        log = self._subject.home / "http.log"
        with open(log, "w") as output:
            command = [*self._subject.command, "--http", "127.0.0.1:0"]
            self._process = subprocess.Popen(command, env=self._subject.env, stderr=output)
        while not (found := re.search(r"serving http://([\d.:]+)/", log.read_text())):
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.05)
        self.pid, self._address = self._process.pid, found[1]

    def burst(self, chance, seen, *, kill=False):
        calls = [(self._token, *chance.choice(self._mix)) for _ in range(AT_ONCE)]
        calls.append((self._revoked, "noop", {}))
        at_once(self, chance, seen, [(self._post, seen, kill, *call) for call in calls], kill)
        if kill:
            self._process.wait()
            self._start()

    def _post(self, seen, may_die, token, name, arguments):
        params = {"name": name, "arguments": arguments, "_meta": ENVELOPE}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": "tools/call",
            "Mcp-Name": name,
        }
        connection = http.client.HTTPConnection(self._address, timeout=120)
        try:
            connection.request("POST", "/mcp", body, headers)
            if name == "cancelled":  # Over HTTP, hanging up is how a client cancels.
                return time.sleep(0.05)
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return seen.expect(may_die, f"HTTP: {error!r}")
        finally:
            connection.close()
        if token == self._revoked:
            return seen.expect(response.status == 401, f"a revoked token got {response.status}")
        ids = re.findall(r'"hookhost/audit_id": ?"([^"]+)"', text)
        seen.ended.update(ids)
        return seen.expect(ids or may_die, f"HTTP: {response.status} {text[:200]}")

    def close(self):
        self._process.terminate()
        self._process.wait()


class Hooks(Door):
    """Claude Code's part. The log shows no id to a hook, so each call has a session of its own."""

    def __init__(self, subject):
        self._subject = subject
        listing = (
            "import json, hookhost_agents as a;"
            "print(json.dumps({h.event: h.command for h in a.hooks_for('claude-code')}))"
        )
        hooks = subprocess.check_output([python_of(subject), "-c", listing], env=subject.env)
        self._commands = json.loads(hooks)
        self._send("UserPromptSubmit", {"session_id": "first", "prompt": "Begin."})

    @property
    def pid(self):
        """That of the resident process. After a kill, the next hook starts another."""
        (path,) = self._subject.home.glob("run/*.pid")
        return int(path.read_text().split()[0])

    def burst(self, chance, seen, *, kill=False):
        lines = chance.choices(["git status | head", "cat .env"], [3, 1], k=AT_ONCE)
        jobs = [(self._call, seen, kill, f"{chance.getrandbits(64):x}", line) for line in lines]
        at_once(self, chance, seen, jobs, kill)
        if kill:
            self._call(seen, False, f"{chance.getrandbits(64):x}", "ls")

    def _send(self, name, event):
        home = self._subject.home
        text = json.dumps({"hook_event_name": name, "cwd": str(home), **event})
        how = {"env": self._subject.env, "cwd": home, "capture_output": True, "text": True}
        return subprocess.run(self._commands[name], shell=True, input=text, **how)

    def _call(self, seen, may_die, session, line):
        event = {"session_id": session, "tool_use_id": session, "tool_name": "Bash"}
        event["tool_input"] = {"command": line}
        done = self._send("PreToolUse", event)
        if done.returncode == 0 and '"deny"' not in done.stdout:
            seen.expect(".env" not in line, f"a hook let `{line}` pass")
            seen.begun.add(session)
            done = self._send("PostToolUse", event | {"tool_response": {"stdout": "ok"}})
        elif done.returncode == 0:
            seen.expect(".env" in line, f"a hook refused `{line}`: {done.stdout[:200]}")
        if done.returncode == 0:
            seen.ended.add(session)
        else:  # Any other status than 2 would let the tool run.
            seen.expect(may_die and done.returncode == 2, f"a hook failed: {done.stderr[:200]}")

    def close(self):
        shutil.rmtree(self._subject.home / "run")


class External(Door):
    """`begin_call` and `end_call`. What a killed process has begun, its successor ends."""

    def __init__(self, subject):
        self._subject = subject
        self._start()

    def _start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [python_of(self._subject), __file__]
        self._process = subprocess.Popen(command, env=self._subject.env, **pipes)
        self.pid = self._process.pid

    def _exchange(self, steps, stop_at=None):
        """Yields each step's reply as it comes. After `stop_at` of them, the process is killed."""
        print(json.dumps(steps), file=self._process.stdin, flush=True)
        for _ in steps[:stop_at]:
            yield json.loads(self._process.stdout.readline())
        if stop_at is not None:
            self._process.kill()
            self._process.communicate()
            self._start()

    def burst(self, chance, seen, *, kill=False):
        seen.watch(self.pid)
        stops = [chance.randrange(AT_ONCE // 2) if kill else None, None]
        chance.shuffle(stops)  # So the kill comes among the beginnings or among the endings.
        paths = chance.choices(["notes.txt", ".env"], [7, 1], k=AT_ONCE)
        tickets = []
        for reply in self._exchange([{"path": path} for path in paths], stops[0]):
            seen.expect(bool(reply["ticket"]) == (reply["path"] != ".env"), f"begin: {reply}")
            (seen.begun if reply["ticket"] else seen.ended).add(reply["id"])
            tickets += [{"ticket": reply["ticket"]}] if reply["ticket"] else []
        for reply in self._exchange(tickets, stops[1]):
            seen.expect(reply["text"] == "redis://:[redacted]@cache", f"end: {reply}")
            seen.ended.add(reply["id"])

    def close(self):
        self._process.communicate()


async def begin_and_end_calls():
    from hookhost import Host, Result

    async def take(step):
        if "ticket" in step:
            result = await host.end_call(step["ticket"], Result("redis://:hunter2@cache"))
            reply = {"id": result.meta.get("hookhost/audit_id"), "text": result.text}
        else:
            begun = await host.begin_call("read_file", step)
            reply = {"id": begun.id, "ticket": begun.ticket if begun else None, **step}
        print(json.dumps(reply), flush=True)

    async with Host.load(tools=False) as host:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await asyncio.gather(*map(take, json.loads(line)))


if __name__ == "__main__":
    asyncio.run(begin_and_end_calls())
