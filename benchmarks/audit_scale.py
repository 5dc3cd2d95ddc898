"""Measures the audit log at two sizes, and prints a Markdown table. Run it where hookhost is.

python benchmarks/audit_scale.py [SMALL LARGE]      (records; by default 100000 1000000)

Both logs are made by real calls, and are then measured in turns, so that both meet the same noise.
"""

import asyncio
import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hookhost import Host, Tool
from hookhost_audit import Audit

ARGUMENTS = {"path": "src/main.py", "count": 10}
# The command runs under a parent of its own, whose only child it is, to learn its peak memory.
MEASURED = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


async def nothing(arguments, call):
    return "ok"


class Log:
    def __init__(self, home, size):
        os.environ["HOOKHOST_HOME"] = self.home = home
        self.size, self.ids = size, []
        self.host = Host([Audit, Tool("noop", nothing, read_only=True)])

    async def call(self):
        result = await self.host.call("noop", ARGUMENTS)
        assert not result.is_error, result.text
        return result.meta["hookhost/audit_id"]

    async def fill(self):
        for _ in range(self.size // 500):  # A call is two records.
            self.ids.append(random.choice(await asyncio.gather(*(self.call() for _ in range(250)))))

    async def receipt(self):
        assert await self.host.plugins["audit"].prove(random.choice(self.ids))

    def command(self, *args):
        """Seconds and peak megabytes of a whole process."""
        program = [sys.executable, "-c", MEASURED, sys.executable, "-m", "hookhost", *args]
        env = {**os.environ, "HOOKHOST_HOME": self.home}
        seconds, peak = subprocess.check_output(program, env=env).split()
        return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)

    async def start(self):
        self.command("call", "noop")


async def medians(logs, action, rounds):
    times = [[] for _ in logs]
    for _ in range(rounds):
        for log, taken in zip(logs, times, strict=True):
            started = time.perf_counter()
            await action(log)
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) * 1e3 for taken in times]


def signatures_a_second():
    key, record = Ed25519PrivateKey.generate(), os.urandom(550)
    check, signature, started = key.public_key().verify, key.sign(record), time.perf_counter()
    for _ in range(10_000):
        check(signature, record)
    return 10_000 / (time.perf_counter() - started)


def row(name, values, target, form=",.2f"):
    small, large = values
    print(f"| {name} | {small:{form}} | {large:{form}} | {large / small:.2f}x | {target} |")


async def main(sizes):
    async with contextlib.AsyncExitStack() as stack:
        logs = [Log(stack.enter_context(tempfile.TemporaryDirectory()), size) for size in sizes]
        for log in logs:
            await stack.enter_async_context(log.host)
            await log.fill()
            config = "[commands.noop]\ndescription = 'Nothing.'\nargv = ['true']\nread_only = true"
            Path(log.home, "hookhost.toml").write_text(config, encoding="utf-8")
        print(f"| figure | {sizes[0]:,} records | {sizes[1]:,} records | ratio | target |")
        print("|---|---|---|---|---|")
        checks = [(log.command("verify"), signatures_a_second()) for log in logs]
        rates = [size / seconds for size, ((seconds, _), _) in zip(sizes, checks, strict=True)]
        baseline = max(rate for _, rate in checks)
        stored = [sum(f.stat().st_size for f in Path(log.home).glob("*.db")) for log in logs]
        row("call with two appends, ms", await medians(logs, Log.call, 1000), "ratio under 1.5")
        row("receipt, ms", await medians(logs, Log.receipt, 300), "ratio under 1.5")
        row("new process, one call, ms", await medians(logs, Log.start, 9), "ratio under 1.5")
        row("verify, whole process, records a second", rates, "", ",.0f")
        times = [rate / baseline for rate in rates]
        row(f"the same, over {baseline:,.0f} Ed25519 checks a second", times, "4 or more")
        row("verify, peak MB", [peak for (_, peak), _ in checks], "under 150", ",.0f")
        row(
            "bytes on disk a call",
            [2 * b / n for b, n in zip(stored, sizes, strict=True)],
            "",
            ",.0f",
        )


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("HOOKHOST_")]:
        del os.environ[name]
    wanted = [int(word) if word.isdigit() else 0 for word in sys.argv[1:]] or [100_000, 1_000_000]
    if len(wanted) != 2 or min(wanted) < 500:
        sys.exit(__doc__)
    asyncio.run(main(wanted))
