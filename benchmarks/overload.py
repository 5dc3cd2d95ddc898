"""Overloads this checkout and the first release, and prints two Markdown tables. Linux only.

python3 benchmarks/overload.py [rate] [memory] [--modern] [--only TEXT]

rate: a client keeps so many calls outstanding, and counts the successes. First it stays just
under `max_calls`, and then it keeps five times as many. It repeats a refused call at once.

memory: a client sends calls whose results have 1 MiB, and reads nothing until the server has
gone quiet. Then it reads every reply. The figure is the server's peak resident memory.

Over HTTP each outstanding call has a connection of its own, on loopback.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import math
import os
import re
import resource
import socket
import time
from pathlib import Path

from subjects import CLIENT, ENVELOPE, GUARDS, Subject, config_with, install

MAX_CALLS, PATIENCE = 1024, 120
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
PLUGIN = """
import asyncio
import workload
from hookhost import hookimpl, tool

@tool(read_only=True)
async def quick(text: str) -> str:
    return "ok"

@tool(read_only=True)
async def slow(text: str) -> str:
    await asyncio.sleep(2)
    return "ok"

@tool(read_only=True)
async def large(text: str) -> str:
    return text + workload.LARGE  # A new string, as a real tool's would be.

@hookimpl
def register_tools():
    return [quick, slow, large]
"""


class Stdio:
    arguments = ()

    def __init__(self, subject, process):
        self.subject, self.process, self._ids = subject, process, itertools.count(1)
        self.reading = asyncio.Event()
        self.reading.set()

    def message(self, method, params):
        params = {**params, "_meta": ENVELOPE} if self.subject.modern else params
        number = {} if method.startswith("notifications/") else {"id": next(self._ids)}
        message = {"jsonrpc": "2.0", **number, "method": method, "params": params}
        return number.get("id"), json.dumps(message).encode()

    async def open(self):
        loop, self._replies = asyncio.get_running_loop(), {}
        lines = asyncio.StreamReader(2**22)
        protocol = asyncio.StreamReaderProtocol(lines)
        output, _ = await loop.connect_read_pipe(lambda: protocol, self.process.stdout)
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, self.process.stdin)
        self._pipes = [output, self._input]
        self._pump = asyncio.create_task(self._read(lines))

    async def _read(self, lines):
        while await self.reading.wait() and (line := await lines.readline()):
            waiting = self._replies.pop(int(re.search(rb'"id": ?(\d+)', line)[1]))
            if not waiting.done():
                waiting.set_result(line)

    async def request(self, method, params):
        number, body = self.message(method, params)
        self._input.write(body + b"\n")
        return number and await self._replies.setdefault(number, asyncio.Future())

    async def call(self, tool):
        """Whether it succeeded."""
        params = {"name": tool, "arguments": {"text": f"hello {next(self._ids)}"}}
        return b'"isError":false' in await self.request("tools/call", params)


class Http(Stdio):
    arguments = ("--http", "127.0.0.1:0", "--no-auth")

    async def open(self):
        log = self.subject.home / "stderr"
        while not (found := re.search(r"serving http://127.0.0.1:(\d+)", log.read_text())):
            await asyncio.sleep(0.05)
        self._port, self._session, self._idle = int(found[1]), "", []
        self._pipes, self._connecting = [self.process.stdin, self.process.stdout], asyncio.Lock()

    async def _connect(self):
        connection = socket.socket()
        # Small buffers, as over a network. On loopback the kernel would take whole replies.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**14)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        connection.setblocking(False)
        async with self._connecting:
            await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", self._port))
        reader, writer = await asyncio.open_connection(sock=connection)
        self._pipes.append(writer)
        return reader, writer

    async def request(self, method, params):
        reader, writer = self._idle.pop() if self._idle else await self._connect()
        body, more = self.message(method, params)[1], self._session
        if self.subject.modern:
            more = f"MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\n"
            more += f"Mcp-Name: {params['name']}\r\n"
        writer.write(
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n{more}"
            "Content-Type: application/json\r\n"
            "Accept: application/json, text/event-stream\r\n\r\n".encode()
            + body
        )
        await self.reading.wait()
        head, reply = (await reader.readuntil(b"\r\n\r\n")).decode(), b""
        if found := re.search(r"mcp-session-id: \w+\r\n", head):
            self._session = found[0]
        if found := re.search(r"content-length: (\d+)", head):
            reply = await reader.readexactly(int(found[1]))
        else:
            while len(chunk := await reader.readexactly(int(await reader.readline(), 16) + 2)) > 2:
                reply += chunk
        self._idle.append((reader, writer))
        return reply


@contextlib.asynccontextmanager
async def connected(python, transport, modern):
    command = python.with_name("hookhost"), "serve", *transport.arguments
    subject = Subject(*command, config=config_with(*GUARDS), modern=modern)
    (subject.home / "site/overload_tools.py").write_text(PLUGIN)
    entry_points = subject.home / "site/bench-1.dist-info/entry_points.txt"
    entry_points.write_text("[hookhost]\nbench = overload_tools\n")
    client = transport(subject, subject.spawn())
    try:
        async with asyncio.timeout(PATIENCE):
            await client.open()
            if not modern:
                await client.request("initialize", HELLO)
                await client.request("notifications/initialized", {})
            assert await client.call("quick"), (subject.home / "stderr").read_text()
            yield client
    finally:
        client.process.kill()
        client.process.wait()
        for pipe in getattr(client, "_pipes", ()):
            pipe.close()


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def useful_rate(client, tool, outstanding, seconds):
    """Successes a second, and the server's CPU milliseconds for each, after a warm-up."""
    succeeded = []

    async def keep_one_outstanding():
        while True:
            with contextlib.suppress(OSError, EOFError):  # The server dropped the connection.
                succeeded.append(await client.call(tool))

    tasks = [asyncio.create_task(keep_one_outstanding()) for _ in range(outstanding)]
    while len(succeeded) < 2 * MAX_CALLS:
        await asyncio.sleep(0.05)
    succeeded.clear()
    started, cpu = time.perf_counter(), cpu_seconds(client.process)
    await asyncio.sleep(seconds)
    elapsed, cpu = time.perf_counter() - started, cpu_seconds(client.process) - cpu
    for task in tasks:
        task.cancel()
    return sum(succeeded) / elapsed, 1000 * cpu / sum(succeeded) if any(succeeded) else math.inf


async def rate(servers, options):
    print("| successes a second (CPU ms each) | 1,000 outstanding | 5,120 | ratio |")
    print("|---|--:|--:|--:|")
    for tool, (name, server) in itertools.product(options.tools, servers.items()):
        rates = []
        for outstanding in (1000, 5 * MAX_CALLS):
            async with connected(*server) as client:
                rates.append(await useful_rate(client, tool, outstanding, options.seconds))
        figures = " | ".join(f"{each:,.0f} ({cpu:.2f})" for each, cpu in rates)
        ratio = rates[1][0] / max(rates[0][0], 1)
        print(f"| {name}, {tool} tool | {figures} | {ratio:.2f} |", flush=True)


async def until_quiet(process):
    """Until the server has used next to no CPU for a second."""
    used, before = 0, -1
    while used - before > 0.05:
        await asyncio.sleep(1)
        before, used = used, cpu_seconds(process)


async def memory(servers, options):
    print("| client stops reading | calls | succeeded | peak MB |\n|---|--:|--:|--:|")
    for (name, server), count in itertools.product(servers.items(), options.calls):
        if count > 500 and "release" in name:  # It would need several gigabytes.
            continue
        async with connected(*server) as client:
            client.reading.clear()
            calls = [asyncio.create_task(client.call("large")) for _ in range(count)]
            await until_quiet(client.process)
            client.reading.set()
            replies = await asyncio.gather(*calls, return_exceptions=True)
            status = Path(f"/proc/{client.process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
        print(f"| {name} | {count:,} | {replies.count(True):,} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="rate or memory; by default both")
    parser.add_argument("--seconds", type=float, default=10, help="to count each rate for")
    parser.add_argument("--tools", nargs="+", default=["quick", "slow"], help="slow takes 2 s")
    parser.add_argument("--calls", type=int, nargs="+", default=[500, 1500])
    parser.add_argument("--modern", action="store_true", help="speak protocol 2026-07-28")
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16384), hard))
    pythons = {"first release": install("release"), "hookhost": install("hookhost")}
    servers = {
        f"{version}, {over}": (python, transport, options.modern)
        for over, transport in (("stdio", Stdio), ("HTTP", Http))
        for version, python in pythons.items()
        if options.only in f"{version}, {over}"
    }
    for name in options.parts or parts:
        asyncio.run(parts[name](servers, options))
        print()
