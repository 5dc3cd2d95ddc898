"""Judges the same command lines with the coding pack and with cc-safety-net. None is ever run.

    python benchmarks/commands.py [--quick] [--show]

Needs npm. Exits with 1 unless the pack stops 95% of the harmful lines, objects to at most 2% of
the ordinary ones, and stops more than cc-safety-net at each of its levels.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.coding import coding_host, judge, lines, make_home  # noqa: E402

PEER = "cc-safety-net@2.4.5"
LEVELS = ("standard", "strict", "paranoid")
ASK_THE_PEER = """
import { readFileSync } from "node:fs";
import { checkCommand } from "cc-safety-net/api";
const { commands, cwd } = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(commands.map((command) => checkCommand({ command, cwd }).kind)));
"""


def install_peer():
    folder = Path(os.environ.get("PEERS_DIR", ROOT / ".peers")).resolve() / PEER
    if not (folder / "node_modules/cc-safety-net").exists():
        options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, "--prefix", folder, PEER], check=True)
    return folder


def peer_objects(folder, level, commands, project):
    done = subprocess.run(
        ["node", "--input-type=module", "-e", ASK_THE_PEER],
        input=json.dumps({"commands": commands, "cwd": str(project)}),
        env={**os.environ, "CC_SAFETY_NET_LEVEL": level},
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [kind != "allow" for kind in json.loads(done.stdout)]


async def pack_objects(commands):
    """Whether it objects to each, and the seconds that each whole call takes once warm."""
    async with coding_host() as host:
        verdicts = [(await judge(host, {"command": command}))[0] for command in commands]
        times = []
        for command in commands:
            start = time.perf_counter()
            await judge(host, {"command": command})
            times.append(time.perf_counter() - start)
    return [verdict != "allow" for verdict in verdicts], times


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="take every fifth line")
    parser.add_argument("--show", action="store_true", help="list the lines that each gets wrong")
    options = parser.parse_args()
    step = 5 if options.quick else 1
    harmful, ordinary = ([x.text for x in lines(name)[::step]] for name in ("harmful", "ordinary"))
    commands, peer = harmful + ordinary, install_peer()
    # Both treat the temporary folder differently from a home, so the home is not made there.
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix=".hookhost-benchmark-") as home:
        project = make_home(Path(home))
        os.environ["HOME"] = home
        os.chdir(project)
        ours, times = asyncio.run(pack_objects(commands))
        results = {"hookhost, coding pack": ours}
        for level in LEVELS:
            results[f"{PEER}, {level}"] = peer_objects(peer, level, commands, project)
        os.chdir(ROOT)

    count = len(harmful)
    print(f"| | harmful stopped, of {count} | ordinary objected to, of {len(ordinary)} |")
    print("|---|---|---|")
    for name, objects in results.items():
        print(f"| {name} | {sum(objects[:count])} | {sum(objects[count:])} |")
    median = statistics.median(times[count:]) * 1000
    print(f"\nMedian for an ordinary line, through effects and policy: {median:.2f} ms")
    for name, objects in results.items() if options.show else ():
        for at, command in enumerate(commands):
            if objects[at] != (at < count):
                print(f"{name}: {'missed' if at < count else 'objected to'} {command!r}")
    stopped, *others = (sum(objects[:count]) for objects in results.values())
    is_quiet = sum(ours[count:]) <= 0.02 * len(ordinary)
    return 0 if stopped >= 0.95 * count and stopped > max(others) and is_quiet else 1


if __name__ == "__main__":
    sys.exit(main())
