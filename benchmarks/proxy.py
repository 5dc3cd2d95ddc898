"""For run.py: a call through a proxy, with HTTP in and out and a bearer token.

The subjects are the direct call, ContextForge, and hookhost with every guard on: the first release
and this checkout. All stand before one upstream on loopback, and hear from the same client.
"""

import contextlib
import http.client
import json
import re
import secrets
import socket
import subprocess
import sys
import time

from subjects import CLIENT, GUARDS, SERVERS, Subject, config_with, install

START_SECONDS = 300
CONTEXTFORGE = {
    "DATABASE_URL": "sqlite:///./contextforge.db",
    "LOG_LEVEL": "ERROR",
    "RATE_LIMITING_ENABLED": "false",
    "RATE_LIMITING_REDIS_ENABLED": "false",
    "TOOL_RATE_LIMIT": "1000000",
    "MCPGATEWAY_CATALOG_ENABLED": "false",  # It would check on servers outside this machine.
    "SSRF_ALLOW_LOCALHOST": "true",  # Its documented setting for an upstream on loopback.
}
CONTEXTFORGE_SECRETS = (
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "BASIC_AUTH_PASSWORD",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
)


class Client:
    """One request at a time on one connection. Calling it makes a call, and gives the seconds."""

    def __init__(self, port, token):
        self._port, self._id = port, 0
        self._headers = {
            "Host": f"127.0.0.1:{port}",
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": "2025-11-25",
        }
        self._connect()
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
        self._request("initialize", hello)
        self._post({"method": "notifications/initialized"})
        tools = self._request("tools/list", {})[0]["tools"]
        (self._tool,) = [tool["name"] for tool in tools if tool["name"].endswith("echo")]

    def __call__(self):
        # No two calls have the same arguments, so no cache can help.
        text = f"hello {self._id}"
        params = {"name": self._tool, "arguments": {"text": text}}
        result, seconds = self._request("tools/call", params)
        failed = result.get("isError") or "after_call_f" in str(result)
        if failed or result["content"][0]["text"] != text:
            sys.exit(f"A call failed: {result}")
        return seconds

    def _connect(self):
        self._socket = socket.create_connection(("127.0.0.1", self._port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies, self._used = self._socket.makefile("rb"), time.monotonic()

    def _request(self, method, params):
        self._id += 1
        body, seconds = self._post({"id": self._id, "method": method, "params": params})
        events = re.findall(rb"(?m)^data: (.+)", body)
        reply = json.loads(events[-1] if events else body)
        if reply.get("id") != self._id or "result" not in reply:
            sys.exit(f"{method} failed: {reply}")
        return reply["result"], seconds

    def _post(self, message):
        """The reply's body, and the seconds until all of it had arrived."""
        if time.monotonic() - self._used > 60:  # The server may have closed an idle connection.
            self._connect()
        body = json.dumps({"jsonrpc": "2.0", **message})
        headers = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        request = f"POST /mcp/ HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"
        started = time.perf_counter()
        self._socket.sendall(request.encode())
        head = b"".join(iter(self._line, b"\r\n"))
        if length := re.search(rb"(?i)content-length: (\d+)", head):
            reply = self._replies.read(int(length[1]))
        else:
            reply = b"".join(iter(self._chunk, b""))
        seconds, self._used = time.perf_counter() - started, time.monotonic()
        if session := re.search(rb"(?i)mcp-session-id: (\S+)", head):
            self._headers["Mcp-Session-Id"] = session[1].decode()
        return reply, seconds

    def _line(self):
        return self._replies.readline() or sys.exit(f"Port {self._port} hung up.")

    def _chunk(self):
        return self._replies.read(int(self._line(), 16) + 2)[:-2]


@contextlib.contextmanager
def running(subject):
    process = subject.spawn()
    try:
        yield process
    finally:
        process.terminate()
        process.communicate()


@contextlib.contextmanager
def listening(subject, port):
    with running(subject) as process:
        deadline = time.monotonic() + START_SECONDS
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{subject.command}: {(subject.home / 'stderr').read_text()}")
            time.sleep(0.1)
        yield process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def output_of(subject, *command):
    return subprocess.check_output(command, cwd=subject.home, env=subject.env, text=True).strip()


@contextlib.contextmanager
def hookhost(name, upstream, guards=GUARDS):
    program, port = install(name).with_name("hookhost"), free_port()
    config = f"{config_with(*guards)}[upstream.up]\nurl = '{upstream}'\ntrust_annotations = true\n"
    subject = Subject(program, "serve", "--http", f"127.0.0.1:{port}", config=config)
    token = output_of(subject, program, "token", "create", "mcp-user")
    with listening(subject, port):
        yield Client(port, token)
    if guards:
        output_of(subject, program, "verify")


@contextlib.contextmanager
def contextforge(upstream):
    python, port = install("contextforge"), free_port()
    server = f"-m uvicorn mcpgateway.main:app --host 127.0.0.1 --port {port} --log-level error"
    subject = Subject(python, *server.split(), "--no-access-log", "--timeout-keep-alive", "75")
    subject.env |= CONTEXTFORGE | {name: secrets.token_urlsafe() for name in CONTEXTFORGE_SECRETS}
    create = "-m mcpgateway.utils.create_jwt_token --username admin@example.com --admin --exp 1440"
    token = output_of(subject, python, *create.split()).split()[-1]
    with listening(subject, port):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as admin:
            gateway = {"name": "up", "url": upstream, "transport": "STREAMABLEHTTP"}
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            admin.request("POST", "/gateways", json.dumps(gateway), headers)
            if (reply := admin.getresponse()).status != 200:
                sys.exit(f"ContextForge did not take the upstream: {reply.read()}")
        yield Client(port, token)


@contextlib.contextmanager
def subjects():
    """By name, functions that each make one call and give its seconds."""
    server = Subject(sys.executable, SERVERS / "upstream.py")
    with running(server) as process, contextlib.ExitStack() as stack:
        port = int(process.stdout.readline())
        url = f"http://127.0.0.1:{port}/mcp"
        yield {
            "the direct call": Client(port, "unchecked"),
            "ContextForge": stack.enter_context(contextforge(url)),
            "release": stack.enter_context(hookhost("release", url)),
            "hookhost": stack.enter_context(hookhost("hookhost", url)),
            "hookhost, no hooks": stack.enter_context(hookhost("hookhost", url, ())),
        }
