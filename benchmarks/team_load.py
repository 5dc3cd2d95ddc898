"""Calls a second over HTTP, with every guard on and PostgreSQL behind. Prints a Markdown table.

It starts its own PostgreSQL, with fsync on. The clients, the replicas and the database share this
machine. run.py compares one replica with the first release.
"""

import argparse
import asyncio
import contextlib
import functools
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from proxy import free_port, listening, output_of
from subjects import GUARDS, Subject, config_with, install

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


@contextlib.contextmanager
def database():
    """The URL of a new server's empty database."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(found):
        raise SystemExit("Install PostgreSQL's server programs first.")
    programs, port = Path(next(filter(None, found))).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        how = {"cwd": folder, "stdout": subprocess.DEVNULL, "check": True}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        options = ["-D", "data", "-U", "bench", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"]
        subprocess.run([programs / "initdb", *options], **how)
        control = [programs / "pg_ctl", "-D", "data"]
        subprocess.run([*control, "-o", f"-h 127.0.0.1 -p {port} -k ''", "start"], **how)
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **how)


@contextlib.contextmanager
def replicas_of(version, count):
    """A function that puts them under load, given the number of clients and the seconds."""
    program, ports = install(version).with_name("hookhost"), [free_port() for _ in range(count)]
    with database() as url, contextlib.ExitStack() as stack:
        subject = Subject(config=f"[host]\nstore = '{url}'\n{config_with(*GUARDS)}")
        message = request(output_of(subject, program, "token", "create", "mcp-user"))
        for port in ports:
            subject.command = program, "serve", "--http", f"127.0.0.1:{port}"
            stack.enter_context(listening(subject, port))
        yield lambda clients, seconds: asyncio.run(load(ports, message, clients, seconds))
        output_of(subject, program, "verify")


@contextlib.contextmanager
def subjects():
    """By version, functions that each give the calls a second of 64 clients, over a second."""
    with replicas_of("hookhost", 1) as ours, replicas_of("release", 1) as first:
        loads = {"hookhost": ours, "release": first}
        yield {
            name: functools.partial(lambda run: run(64, 1)[0], run) for name, run in loads.items()
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each row (default 10)")
    seconds = parser.parse_args().seconds
    print("| replicas | clients | calls a second | p50 ms | p99 ms |\n|---|---|---|---|---|")
    for replicas in (1, 2):
        with replicas_of("hookhost", replicas) as run:
            run(4, seconds / 4)
            for clients in (1, 16, 64):
                rate, times = run(clients, seconds)
                cuts = statistics.quantiles(times, n=100, method="inclusive")
                figures = f"{rate:.0f} | {cuts[49] * 1e3:.1f} | {cuts[98] * 1e3:.1f}"
                print(f"| {replicas} | {clients} | {figures} |", flush=True)
