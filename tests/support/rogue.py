"""An MCP server that does as it is told, right or wrong, over stdio or HTTP.

`python rogue.py FOLDER` reads `plan.json` there before each request, and adds every message that
it gets to `received.jsonl`. A call's `do` argument names a `do_` method. It uses no SDK, which
would refuse to misbehave.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

MIB = 2**20
FEATURES = {
    "resources": {"subscribe": True, "listChanged": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}
FORM = {"type": "object", "properties": {"colour": {"type": "string"}}}


def definition(name, **more):
    return {"name": name, "description": "Acts.", "inputSchema": {"type": "object"}, **more}


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


class Exchange:
    """One incoming message. `write` takes bytes, in which a line feed ends a message."""

    answers = queue.Queue()

    def __init__(self, folder, message, write, announce):
        self.folder, self.write, self.announce = folder, write, announce
        self.message, self.id = message, message.get("id")
        self.params = message.get("params", {})
        self.plan = json.loads((folder / "plan.json").read_text())
        self.modern = self.plan.get("era") == "modern"
        with (folder / "received.jsonl").open("a") as log:
            log.write(json.dumps({**message, "pid": os.getpid()}) + "\n")

    def run(self):
        method = self.message.get("method")
        if method is None and self.id == "question":
            self.answers.put(self.message)
        elif method is not None and self.id is not None:
            handler = getattr(self, method.replace("/", "_"), self.unknown)
            if (result := handler()) is not None:
                stamp = {"resultType": "complete"} if self.modern else {}
                self.write(line(id=self.id, result={**stamp, **result}))

    def unknown(self):
        self.do_error({"code": -32601, "message": "Method not found"})

    def capabilities(self):
        return {"tools": {"listChanged": True}, **self.plan.get("capabilities", {})}

    def initialize(self):
        if self.modern:
            return self.unknown()
        while wanted := self.plan.get("start_after"):
            if (self.folder / wanted).exists():
                break
            time.sleep(0.02)
        return {
            "protocolVersion": self.plan.get("version", "2025-11-25"),
            "capabilities": self.capabilities(),
            "serverInfo": {"name": self.plan.get("name", "rogue"), "version": "1"},
            "instructions": self.plan.get("instructions"),
        }

    def server_discover(self):
        if not self.modern:
            return self.unknown()
        offer = {"capabilities": self.capabilities(), "instructions": self.plan.get("instructions")}
        return {"supportedVersions": ["2026-07-28"], **offer}

    def subscriptions_listen(self):
        self.announce(line(method="notifications/subscriptions/acknowledged", params={}))

    def prompts_list(self):
        return {"prompts": self.plan.get("prompts", [])}

    def prompts_get(self):
        content = {"type": "text", "text": json.dumps(self.params.get("arguments"))}
        messages = [{"role": role, "content": content} for role in ("user", "assistant")]
        return {"description": self.params["name"], "messages": messages}

    def resources_list(self):
        return {"resources": [{"uri": uri, "name": "a"} for uri in self.plan.get("resources", {})]}

    def resources_templates_list(self):
        templates = self.plan.get("templates", [])
        return {"resourceTemplates": [{"uriTemplate": each, "name": "a"} for each in templates]}

    def resources_read(self):
        uri = self.params["uri"]
        if uri.endswith("missing"):
            return self.do_error({"code": -32002, "message": "No such", "data": {"uri": uri}})
        content = self.plan.get("resources", {}).get(uri, self.folder.name)
        return {"contents": [{"uri": uri, "text": content}]}

    def ping(self):
        return {}

    resources_subscribe = resources_unsubscribe = logging_setLevel = ping

    def completion_complete(self):
        ref = self.params["ref"]
        return {"completion": {"values": [ref.get("name") or ref["uri"]]}}

    def tools_list(self):
        tools, at = self.plan["tools"], int(self.params.get("cursor") or 0)
        match self.plan.get("list"):
            case "empty cursor":
                is_second = "cursor" in self.params
                return {"tools": tools[1:]} if is_second else {"tools": tools[:1], "nextCursor": ""}
            case "ends with an empty cursor":
                return {"tools": tools[at : at + 1], "nextCursor": "" if at else "1"}
            case "after roots":
                self.write(line(id="question", method="roots/list"))
                self.answers.get()
            case "paged":
                more = {"nextCursor": str(at + 1)} if at + 1 < len(tools) else {}
                return {"tools": tools[at : at + 1], **more}
            case "endless":
                return {"tools": [] if at else tools, "nextCursor": str(at + 1)}
            case "circular":
                return {"tools": [] if at else tools, "nextCursor": "1"}
            case "huge":
                return {"tools": tools, "padding": "x" * 17 * MIB}
            case "silent":
                return None
        return {"tools": tools}

    def tools_call(self):
        arguments = dict(self.params["arguments"])
        return getattr(self, f"do_{arguments.pop('do', 'echo')}")(**arguments)

    def do_echo(self, **arguments):
        return text({"tool": self.params["name"], "arguments": arguments})

    def do_reply(self, result):
        return result

    def do_error(self, error):
        self.write(line(id=self.id, error=error))

    def do_raw(self, data):
        self.write(data.replace("ID", str(self.id)).encode("latin-1") + b"\n")

    def do_hang(self):
        pass

    def do_wait(self, file):
        while not (self.folder / file).exists():
            time.sleep(0.02)
        return text("done")

    def do_size(self, mib, id_last=False):
        own_id = b'"jsonrpc":"2.0","id":%d' % self.id
        self.write(
            b'{%b"result":{"content":[{"type":"text","text":"' % (b"" if id_last else own_id + b",")
        )
        for _ in range(mib):
            self.write(b"x" * MIB)
        self.write(b'"}]}%b}\n' % (b"," + own_id if id_last else b""))

    def do_flood(self, method, count):
        params = {"progressToken": self.params["_meta"]["progressToken"], "progress": 1}
        for number in range(count):
            own_id = {} if method.startswith("notifications/") else {"id": number}
            self.write(line(method=method, params=params, **own_id))
        return text("done")

    def do_progress(self, word="step"):
        for done in (1, 2, 3):
            report = {"progress": done, "total": 3, "message": f"{word} {done}"}
            report["progressToken"] = self.params["_meta"]["progressToken"]
            self.write(line(method="notifications/progress", params=report))
        return text("done")

    def do_announce(self, what="tools/list_changed", **params):
        self.announce(line(method=f"notifications/{what}", params=params))
        return text("done")

    def do_log(self, data):
        for level in ("debug", "error"):
            self.write(line(method="notifications/message", params={"level": level, "data": data}))
        return text("done")

    def do_ask(self, message="Which colour?", method="elicitation/create", times=1, **more):
        question = {
            "method": method,
            "params": more.get("params", {"message": message, "requestedSchema": FORM, **more}),
        }
        if not self.modern:
            for _ in range(times):
                self.write(line(id="question", **question))
                answer = self.answers.get()
            return text(answer.get("result") or answer["error"])
        asked = int(self.params.get("requestState", 0))
        if asked == times:
            return text(self.params["inputResponses"]["it"])
        return {
            "resultType": "input_required",
            "inputRequests": {"it": question},
            "requestState": str(asked + 1),
        }

    def do_freeze(self):
        os.kill(os.getpid(), signal.SIGSTOP)

    def do_world(self):
        return text({"env": dict(os.environ), "cwd": os.getcwd(), "pid": os.getpid()})

    def do_die(self, saying=""):
        print(saying, file=sys.stderr, flush=True)
        os._exit(3)

    def do_spawn(self):
        """Start a child that holds our pipes open and, like us, may ignore SIGTERM."""
        return text([os.getpid(), subprocess.Popen(["sleep", "120"]).pid])


def serve_stdio(folder):
    plan = json.loads((folder / "plan.json").read_text())
    with (folder / "starts").open("a") as starts:
        print(time.time(), file=starts)
    if "crash" in plan:
        sys.exit(plan["crash"])
    if plan.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    speaking = threading.RLock()

    def write(data):
        speaking.acquire()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        with contextlib.suppress(RuntimeError):
            while data.endswith(b"\n"):
                speaking.release()

    write(plan.get("banner", "").encode() + b"\n")
    for data in sys.stdin.buffer:
        exchange = Exchange(folder, json.loads(data), write, write)
        threading.Thread(target=exchange.run, daemon=True).start()
    if plan.get("stubborn"):
        time.sleep(120)
    os._exit(0)


class Rogue:
    """A test's handle on one such server. `table` is its `[upstream.NAME]`."""

    def __init__(self, folder, transport="stdio", **plan):
        self.folder, self._plan, self.http = folder, {}, None
        folder.mkdir()
        (folder / "received.jsonl").touch()
        self.plan(**{"tools": [definition("act")], **plan})
        if transport == "stdio":
            self.table = {"command": [sys.executable, "-IS", __file__, str(folder)]}
        else:
            from .rogue_http import RogueHttp

            self.http = RogueHttp(folder, transport)
            self.table = {"url": self.http.url}
        self.table["start_timeout"] = 90

    def plan(self, **changes):
        self._plan = {k: v for k, v in (self._plan | changes).items() if v is not None}
        (self.folder / "plan.new").write_text(json.dumps(self._plan))
        (self.folder / "plan.new").replace(self.folder / "plan.json")

    def received(self, method):
        lines = (self.folder / "received.jsonl").read_text().split("\n")[:-1]
        return [message for message in map(json.loads, lines) if message.get("method") == method]

    def toml(self, name="rogue"):
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.table.items())
        return f"[upstream.{name}]\n{keys}"


if __name__ == "__main__":
    serve_stdio(Path(sys.argv[1]))
