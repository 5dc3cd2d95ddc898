"""Measures the audit commands beside commit 5bd9701, and prints a Markdown table.

python benchmarks/maintenance.py

That commit makes two logs by real calls: one of 130 kept results of 4 MiB, and one of 100,000
ordinary records. Each release then works on its own copy. Every command is a process of its own,
and its memory is its peak resident size.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from subjects import ROOT, install

FILL = """
import asyncio, sys
from hookhost import Host, Tool
from hookhost_audit import Audit

async def main(rounds, at_once, size):
    async def work(arguments, call):
        return "x" * size

    config = {"audit": {"keep_results": size > 2, "max_bytes": 2**23}}
    async with Host([Audit, Tool("work", work, read_only=True)], config=config) as host:
        for _ in range(rounds):
            results = await asyncio.gather(*(host.call("work", {"n": n}) for n in range(at_once)))
            assert not any(result.is_error for result in results), results

asyncio.run(main(*map(int, sys.argv[1:])))
"""
CALLS = """
import asyncio
from hookhost import Host
from hookhost_audit import Audit

async def main():
    async with Host([Audit]) as host:
        assert sum([1 async for _ in host.plugins["audit"].calls()])

asyncio.run(main())
"""
# The command runs under a parent of its own, whose only child it is, to learn its peak memory.
MEASURED = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss, used.ru_utime + used.ru_stime, time.perf_counter() - started)
"""
LOGS = {"130 results of 4 MiB": (130, 1, 2**22), "100,000 records": (200, 250, 2)}
COMMANDS = {
    "verify": ["-m", "hookhost", "verify"],
    "report": ["-m", "hookhost", "report"],
    "log --json, every call": ["-m", "hookhost", "log", "--json", "--limit", "1000000"],
    "Audit.calls()": ["-c", CALLS],
    "log prune": ["-m", "hookhost", "log", "prune", "--older-than", "0s"],
}


def run(python, home, *args):
    """Peak megabytes, seconds of CPU, and seconds on the clock."""
    command = [sys.executable, "-c", MEASURED, python, *map(str, args)]
    env = {"HOME": str(home), "HOOKHOST_HOME": str(home)}
    peak, *seconds = map(float, subprocess.check_output(command, cwd=home, env=env).split())
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), *seconds


def measure(log, folder, pythons):
    homes = [folder / "release", folder / "hookhost"]
    homes[0].mkdir()
    run(pythons[0], homes[0], "-c", FILL, *LOGS[log])
    shutil.copytree(*homes)
    for name, args in COMMANDS.items():
        # In turns, so that both meet the same noise. A prune can only be done once.
        rounds = [
            [run(python, home, *args) for python, home in zip(pythons, homes, strict=True)]
            for _ in range({"verify": 5}.get(name, 1))
        ]
        cells = [
            "{:,.0f} MB, {:.2f} s of CPU, {:.1f} s".format(*min(runs, key=lambda run: run[1]))
            for runs in zip(*rounds, strict=True)
        ]
        print(f"| {log} | {name} | {' | '.join(cells)} |", flush=True)
    sizes = [sum(file.stat().st_size for file in home.glob("*.db*")) / 1e6 for home in homes]
    print(f"| {log} | on disk after the prune | {sizes[0]:,.1f} MB | {sizes[1]:,.1f} MB |")
    run(pythons[0], homes[1], *COMMANDS["verify"])  # The first release still accepts the log.


if __name__ == "__main__":
    pythons = [install("release"), install("hookhost")]
    (ROOT / ".bench").mkdir(exist_ok=True)
    print("| log | command | 5bd9701 | now |\n|---|---|---|---|")
    for log in LOGS:
        with tempfile.TemporaryDirectory(dir=ROOT / ".bench") as folder:
            measure(log, Path(folder), pythons)
