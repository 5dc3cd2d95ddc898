"""Real processes and real clients, for tests in every folder."""

import contextlib
import json
import os
import pty
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PEERS = ROOT / os.environ.get("PEERS_DIR", ".peers")
BIN = Path(sys.executable).parent
HOOKHOST = str(BIN / "hookhost")
ERAS = ["handshake", "modern"]
PATIENCE = 90


def need(present, what):
    """Skip for want of a server or peer, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def run(*args, stdin="", env=None, cwd=None):
    """Run the installed `hookhost` command. It must never show a traceback."""
    done = subprocess.run(
        [HOOKHOST, *map(str, args)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=PATIENCE,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_at_terminal(*args, typed):
    """Run `hookhost` on a terminal where a person types a line. All output is in `stdout`."""
    ours, theirs = pty.openpty()
    command = [HOOKHOST, *map(str, args)]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    os.write(ours, f"{typed}\n".encode())
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    return subprocess.CompletedProcess(command, process.wait(PATIENCE), shown.decode(), "")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def sdk_client(era, *args, command=HOOKHOST, **options):
    """The SDK's client over stdio, to use with `async with`. By default runs `hookhost serve`."""
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(
        command=str(command),
        args=["serve", *map(str, args)] if command == HOOKHOST else list(map(str, args)),
        env=dict(os.environ),
    )
    return Client(server, mode="legacy" if era == "handshake" else "auto", **options)


class Wire:
    """A server process spoken to line by line, for what the SDK's client would never send."""

    def __init__(self, *args, era="handshake", can_ask=False, command=None, version="2025-11-25"):
        self.process = subprocess.Popen(
            command or [HOOKHOST, "serve", *map(str, args)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._lines, self._next_id, self._meta = queue.Queue(), 0, {}
        threading.Thread(target=self._pump, daemon=True).start()
        capabilities = {"elicitation": {"form": {}}} if can_ask else {}
        client = {"name": "wire", "version": "1"}
        if era == "modern":
            self._meta = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": capabilities,
                "io.modelcontextprotocol/clientInfo": client,
            }
        else:
            self.hello = self.request(
                "initialize", protocolVersion=version, capabilities=capabilities, clientInfo=client
            )
            self.send({"method": "notifications/initialized"})

    def _pump(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)

    def send(self, message):
        """Send a message, or bytes as they are."""
        if not isinstance(message, bytes):
            message = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(message + b"\n")
        self.process.stdin.flush()

    def receive(self):
        """The next message, or None once the server has closed its output."""
        line = self._lines.get(timeout=PATIENCE)
        return line and json.loads(line)

    def start(self, method, **params):
        """Send a request, and return its id."""
        self._next_id += 1
        if meta := {**self._meta, **params.pop("_meta", {})}:
            params["_meta"] = meta
        self.send({"id": self._next_id, "method": method, "params": params})
        return self._next_id

    def request(self, method, **params):
        """Send a request, and return its whole reply. Other messages are passed over."""
        wanted = self.start(method, **params)
        while True:
            message = self.receive()
            assert message is not None, "the server ended without a reply"
            if message.get("id") == wanted and "method" not in message:
                return message

    def call(self, name, arguments=None, **params):
        return self.request("tools/call", name=name, arguments=arguments or {}, **params)["result"]

    def close(self):
        """End the server's input, and return its exit status."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
