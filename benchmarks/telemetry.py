"""What `[telemetry]` costs a call, with a collector that answers, is dead, or hangs.

python benchmarks/telemetry.py
"""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import tomlkit

from hookhost import Host
from hookhost.testing import stub_tool

ROUNDS, CALLS = 7, 300
MESSAGE = b'{"Params": {"name": "work", "arguments": {}}}'


class Sink(BaseHTTPRequestHandler):
    def log_message(self, *_arguments):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()


async def in_process(configs):
    """Median milliseconds of a call with audit on. The hosts take turns, as speed drifts."""
    times = {name: [] for name in configs}
    async with contextlib.AsyncExitStack() as stack:
        hosts = {
            name: await stack.enter_async_context(
                Host.load(tables, plugins=[stub_tool("work", read_only=True)])
            )
            for name, tables in configs.items()
        }
        for _ in range(ROUNDS):
            for name, host in hosts.items():
                for _ in range(CALLS):
                    started = time.perf_counter()
                    assert not (await host.call("work")).is_error
                    times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


def intercept(home):
    command = [sys.executable, "-m", "hookhost", "intercept", "before"]
    env, started = {**os.environ, "HOOKHOST_HOME": str(home)}, time.perf_counter()
    subprocess.run(command, input=MESSAGE, env=env, check=True, capture_output=True)
    return (time.perf_counter() - started) * 1000


def main(folder):
    logging.disable()
    os.environ["HOOKHOST_HOME"] = str(folder)
    sink, dead = HTTPServer(("127.0.0.1", 0), Sink), socket.socket()
    dead.bind(("127.0.0.1", 0))
    hanging = socket.create_server(("127.0.0.1", 0), backlog=1024)
    multiprocessing.get_context("fork").Process(target=sink.serve_forever, daemon=True).start()
    configs = {"off": {}}
    for name, each in {"answers": sink.socket, "is dead": dead, "hangs": hanging}.items():
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{each.getsockname()[1]}"}
        configs[f"on, and the collector {name}"] = {"telemetry": {"env": env}}
    runs = {name: [] for name in configs}
    for name, tables in configs.items():
        (folder / name).mkdir()
        (folder / name / "hookhost.toml").write_text(tomlkit.dumps(tables))
    for _ in range(ROUNDS):
        for name in configs:
            runs[name].append(intercept(folder / name))
    calls = asyncio.run(in_process(configs))
    print("| telemetry | a call, ms | `intercept before`, ms | its slowest run, ms |")
    print("|---|--:|--:|--:|")
    for name, each in runs.items():
        print(f"| {name} | {calls[name]:.2f} | {statistics.median(each):.0f} | {max(each):.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
