"""The servers under measurement: how each is installed, started and spoken to."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SERVERS = ROOT / "benchmarks/servers"
PEERS = {
    "sdk": ["mcp==2.4.1"],
    "fastmcp": ["fastmcp==4.2.10", "mcp==2.4.1"],
    "aevum": ["aevum-mcp==0.9.0"],
    "contextforge": ["mcp-contextforge-gateway==1.0.7.post20260921"],
    "agentdojo": ["agentdojo==0.1.35"],
    "release": [f"{ROOT}/.bench/release/5bd9701.tar.gz[policy,postgres]", "mcp==2.4.1"],
    "hookhost": [f"{ROOT}[policy,postgres]", "mcp==2.4.1"],
}
GUARDS = {
    "audit": "",
    "policy": "[policy]\nfiles = ['bench.cedar']\n",
    "ratelimit": "[[ratelimit.rules]]\ntools = ['*']\nlimit = '1000000/minute'\nper = ['actor']\n",
    "screen": "[screen]\n",
}
# What `hookhost init --pack coding` adds to those.
CODING = (
    "[policy]\nfiles = ['bench.cedar']\npacks = ['coding']\n[approval]\nremember = ['*']\n"
    + GUARDS["ratelimit"]
    + GUARDS["screen"]
)
POLICY = """
@id("read") permit (principal, action, resource) when { resource.read_only };
@id("write") permit (principal == Actor::"mcp-user", action, resource);
@id("no-env") forbid (principal, action, resource)
when { context.arguments has text && context.arguments.text like "*.env*" };
"""
CLIENT = {"name": "bench", "version": "1"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}


@functools.cache
def install(name):
    """The Python of an environment of its own. hookhost's is refreshed on every run."""
    if given := os.environ.get(f"BENCH_{name.upper()}_PYTHON"):
        return Path(given)
    folder = ROOT / ".bench" / name
    if name == "hookhost" or not (folder / "ready").exists():
        print(f"installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if name == "release":
            archive = ["git", "archive", "-o", folder / "5bd9701.tar.gz", "5bd9701"]
            subprocess.run(archive, cwd=ROOT, check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *PEERS[name]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


class Subject:
    """A command, with a folder of its own on the checkout's disk for its config and store."""

    def __init__(self, *command, config="", tools=4, modern=False):
        (ROOT / ".bench").mkdir(exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(dir=ROOT / ".bench")
        self.home, self.command = Path(self._folder.name), command
        self.modern = modern
        (self.home / "hookhost.toml").write_text(config)
        (self.home / "bench.cedar").write_text(POLICY)
        info = self.home / "site/bench-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: bench\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[hookhost]\nbench = with_hookhost\n")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "HOOKHOST_HOME": str(self.home),
            "PYTHONPATH": f"{SERVERS}{os.pathsep}{info.parent}",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "BENCH_TOOLS": str(tools),
        }

    def spawn(self):
        with open(self.home / "stderr", "ab") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            return subprocess.Popen(self.command, cwd=self.home, env=self.env, **pipes)


def config_with(*guards):
    off = "" if "audit" in guards else "[host]\ndisable = ['audit']\n"
    return off + "".join(GUARDS[guard] for guard in guards)


class Client:
    """One request at a time over stdio, adding as little time of its own as it can."""

    def __init__(self, subject):
        self.subject, self.process, self._id = subject, subject.spawn(), 0
        if not subject.modern:
            hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
            self.timed("initialize", hello)
            self.process.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        self.timed("tools/list", {})

    def timed(self, method, params):
        """Seconds until the whole reply has arrived. Anything but a success ends the run."""
        self._id += 1
        params = {**params, "_meta": ENVELOPE} if self.subject.modern else params
        # No two calls have the same arguments, so no cache of decisions can help.
        request = {"jsonrpc": "2.0", "id": self._id, "method": method, "params": params}
        line = json.dumps(request).replace("hello", f"hello {self._id}").encode() + b"\n"
        started = time.perf_counter()
        self.process.stdin.write(line)
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        elapsed = time.perf_counter() - started
        reply = json.loads(line or "{}")
        if "result" not in reply or reply["result"].get("isError") or b"after_call_f" in line:
            sys.exit(
                f"{self.subject.command}: {reply}\n{(self.subject.home / 'stderr').read_text()}"
            )
        return elapsed

    def cpu(self):
        """Seconds of CPU that the server has used, on all its threads."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def close(self):
        self.process.communicate()
