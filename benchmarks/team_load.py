"""Calls a second over HTTP, with every guard on and PostgreSQL behind. Prints a Markdown table.

Run it with the Python of an environment that has `.[all]` and the test group. It starts its own
PostgreSQL, with fsync on. The clients, the replicas and the database share this machine.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from urllib.parse import urlsplit

from subjects import GUARDS, ROOT, Subject, config_with

sys.path.insert(0, str(ROOT / "tests"))
from support import HOOKHOST
from support.http import Replica
from support.stores import Cluster

TOOL = "noop"


def request(token):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": TOOL, "arguments": {"text": "hello"}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return (
        f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
        f"MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {TOOL}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def client(ports, message, deadline):
    """One call at a time, to each replica in turn. Anything but a success ends the run."""
    streams, times = [await asyncio.open_connection("127.0.0.1", port) for port in ports], []
    for reader, writer in itertools.cycle(streams):
        if (started := time.perf_counter()) > deadline:
            break
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        times.append(time.perf_counter() - started)
        if b"hookhost/audit_id" not in body or b"hookhost/error" in body:
            raise SystemExit(f"A call failed: {body.decode()}")
    for _, writer in streams:
        writer.close()
    return times


async def load(ports, message, clients, seconds):
    started = time.perf_counter()
    turns = [ports[n % len(ports) :] + ports[: n % len(ports)] for n in range(clients)]
    each = await asyncio.gather(*[client(turn, message, started + seconds) for turn in turns])
    times = list(itertools.chain(*each))
    return len(times) / (time.perf_counter() - started), times


def measure(store, replicas, seconds):
    subject = Subject(config=f"[host]\nstore = '{store}'\n{config_with(*GUARDS)}")

    def hookhost(*args):
        return subprocess.check_output([HOOKHOST, *args], env=subject.env, text=True).strip()

    message = request(hookhost("token", "create", "mcp-user"))
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Replica(env=subject.env)) for _ in range(replicas)]
        ports = [urlsplit(server.url).port for server in servers]
        asyncio.run(load(ports, message, 4, seconds / 4))
        for clients in (1, 16, 64):
            rate, times = asyncio.run(load(ports, message, clients, seconds))
            cuts = statistics.quantiles(times, n=100, method="inclusive")
            figures = f"{rate:.0f} | {cuts[49] * 1e3:.1f} | {cuts[98] * 1e3:.1f}"
            print(f"| {replicas} | {clients} | {figures} |", flush=True)
    hookhost("verify")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each row (default 10)")
    seconds = parser.parse_args().seconds
    print("| replicas | clients | calls a second | p50 ms | p99 ms |\n|---|---|---|---|---|")
    with Cluster(fsync=True) as cluster:
        for replicas in (1, 2):
            measure(cluster.new_store(), replicas, seconds)
