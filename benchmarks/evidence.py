"""Measures bundles and the search by mention, and prints a Markdown table.

python benchmarks/evidence.py [RECORDS]      (by default 1000000, which needs 3 GB of disk)

The log is made by real calls. Each figure is that of a whole process.
"""

import asyncio
import os
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from audit_scale import Log


async def fill(log):
    """Returns the times between which a hundredth of the records were made."""
    whole, times = log.size, []
    async with log.host:
        for part in (0.5, 0.01, 0.49):
            log.size = int(whole * part)
            await log.fill()
            times.append(datetime.now(UTC).isoformat())
        return times[0], times[1]


def measure(log, since, until):
    def row(name, *args, file=None):
        seconds, peak = log.command(*args)
        size = f"{file.stat().st_size / 1e6:,.1f}" if file else ""
        print(f"| {name} | {seconds:,.1f} | {peak:,.0f} | {size} |", flush=True)

    print("| command | seconds | peak MB | file MB |\n|---|---|---|---|")
    file, key = Path(log.home, "bundle.jsonl"), None
    for name, *options in [
        ("all",),
        ("all, with content", "--content"),
        ("a hundredth, by date", "--since", since, "--until", until),
        ("a filter that all calls pass", "--tool", "noop"),
    ]:
        row(f"`log export`: {name}", "log", "export", file, *options, file=file)
        with file.open(encoding="utf-8") as lines:
            key = key or (lines.readline() and lines.readline().split('"')[5])
        row("`verify --bundle` of that", "verify", "--bundle", file, "--key", key)
        file.unlink()
    row("`log find`, with no match", "log", "find", "ann@example.com")
    row("`log prune --mentions`, with no match", "log", "prune", "--mentions", "ann@example.com")


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("HOOKHOST_")]:
        del os.environ[name]
    wanted = [int(word) if word.isdigit() else 0 for word in sys.argv[1:]] or [1_000_000]
    if len(wanted) != 1 or wanted[0] < 50_000:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as home:
        log = Log(home, wanted[0])
        measure(log, *asyncio.run(fill(log)))
