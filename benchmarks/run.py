"""Measures hookhost beside its peers in one run, and prints a Markdown table. Linux only.

python3 benchmarks/run.py [--quick] [calls] [starts] [release] [memory]
"""

import argparse
import functools
import json
import os
import random
import statistics
import sys
import time

from subjects import GUARDS, SERVERS, Client, Subject, config_with, install

python = functools.cache(install)
FASTMCP, SDK = "FastMCP, bare", "SDK low-level server"


def hookhost(*guards, command=("serve",), more="", version="hookhost", **options):
    program = python(version).with_name("hookhost")
    return Subject(program, *command, config=config_with(*guards) + more, **options)


def fastmcp(*arguments, **options):
    return Subject(python("fastmcp"), SERVERS / "with_fastmcp.py", *arguments, **options)


def sdk():
    return Subject(python("sdk"), SERVERS / "with_sdk.py")


def call(name):
    return "tools/call", {"name": name, "arguments": {"text": "hello"}}


def interleaved(names, rounds):
    """Every name once a round, in a new order each time, so that drift touches all alike."""
    shuffler = random.Random(0)
    for _ in range(rounds):
        yield from shuffler.sample(list(names), len(names))


def report(title, figures, against):
    """`figures` maps a name to its wall times and its mean CPU time."""
    print(f"| **{title}** | | | | |")
    for name, (walls, cpu) in figures.items():
        base = against.get(name, next(iter(figures)))
        wall = statistics.median(walls)
        tail = f"{statistics.quantiles(walls, n=100)[98] * 1e3:.3f}" if len(walls) >= 500 else ""
        ratios = f"{wall / statistics.median(figures[base][0]):.2f} ({cpu / figures[base][1]:.2f})"
        versus = "" if base == name else f"{ratios} of {base}"
        print(f"| {name} | {wall * 1e3:.3f} | {tail} | {cpu * 1e3:.3f} | {versus} |", flush=True)


def round_trips(title, cases, scale, rounds, block, against=None):
    walls, cpu = {name: [] for name in cases}, dict.fromkeys(cases, 0.0)
    # Two processes of one server can differ by a twentieth, so several of each are pooled.
    for _ in range(scale // 2):
        clients = {name: Client(subject) for name, (subject, _) in cases.items()}
        for name, client in clients.items():
            for _ in range(2 * block):
                client.timed(*cases[name][1])
            cpu[name] -= client.cpu()
        for name in interleaved(cases, rounds):
            walls[name] += [clients[name].timed(*cases[name][1]) for _ in range(block)]
        for name, client in clients.items():
            cpu[name] += client.cpu()
            client.close()
    report(title, {n: (walls[n], cpu[n] / len(walls[n])) for n in cases}, against or {})


def calls(scale):
    noop, bare = call("noop"), "hookhost, no hooks"
    commit = {"name": "commit", "arguments": {"event_type": "app.noop", "payload": {"a": "hello"}}}
    upstream = json.dumps([str(python("sdk")), str(SERVERS / "with_sdk.py")])
    cases = {
        FASTMCP: (fastmcp(), noop),
        "FastMCP, rate limit and logging": (fastmcp("middleware"), noop),
        "Aevum `commit`": (Subject(python("aevum"), "-m", "aevum.mcp"), ("tools/call", commit)),
        SDK: (sdk(), noop),
        bare: (hookhost(), noop),
        "hookhost, governed": (hookhost(*GUARDS), noop),
        "hookhost, governed, tool not read-only": (hookhost(*GUARDS), call("write")),
        "hookhost, governed, 1,000 tools": (hookhost(*GUARDS, tools=1000), noop),
        **{f"hookhost, only {guard}": (hookhost(guard), noop) for guard in GUARDS},
        "hookhost, no hooks, proxying the SDK server": (
            hookhost(more=f"[upstream.sdk]\ncommand = {upstream}\n"),
            call("sdk_noop"),
        ),
    }
    against = {name: bare for name in cases if "only " in name and "read-only" not in name}
    against |= {name: SDK for name in cases if "no hooks" in name}
    round_trips("Round trip", cases, scale, 20, 50, against)
    for title, request, how, rounds, block in [
        ("Round trip, protocol 2026-07-28", noop, {"modern": True}, 20, 50),
        ("Round trip, 1 MB result", call("large"), {}, 4, 5),
        ("`tools/list`, 1,000 tools", ("tools/list", {}), {"tools": 1000}, 4, 5),
    ]:
        pair = {FASTMCP: fastmcp(**how), "hookhost, governed": hookhost(*GUARDS, **how)}
        cases = {name: (subject, request) for name, subject in pair.items()}
        round_trips(title, cases, scale, rounds, block)


def cold_start(subject):
    started = time.perf_counter()
    client = Client(subject)
    figures = time.perf_counter() - started, client.cpu()
    client.close()
    return figures


def whole_process(subject):
    request = {"Session": {}, "Params": call("noop")[1], "Extra": None}
    before, started = os.times(), time.perf_counter()
    process = subject.spawn()
    process.communicate(json.dumps(request).encode())
    elapsed, after = time.perf_counter() - started, os.times()
    if process.returncode:
        sys.exit(f"{subject.command}: {(subject.home / 'stderr').read_text()}")
    return elapsed, sum(after[2:4]) - sum(before[2:4])


def starts(scale):
    servers = {FASTMCP: fastmcp(), SDK: sdk(), "hookhost, governed": hookhost(*GUARDS)}
    intercept = ("intercept", "before")
    commands = {
        '`python -c "import mcp"`': Subject(python("hookhost"), "-c", "import mcp"),
        "`intercept before`, with a receipt": hookhost("audit", command=intercept),
        "`intercept before`, governed": hookhost(*GUARDS, command=intercept),
        "`hookhost --help`": hookhost(command=["--help"]),
    }
    processes("Cold start to `tools/list`", servers, cold_start, scale)
    processes("Whole process", commands, whole_process, scale)


def processes(title, subjects, measure, scale):
    runs = {name: [measure(subject)] for name, subject in subjects.items()}
    for name in interleaved(subjects, 2 * scale):
        runs[name].append(measure(subjects[name]))
    # The first run of each only warms the file cache and creates the store.
    columns = {name: list(zip(*figures[1:], strict=True)) for name, figures in runs.items()}
    report(title, {n: (wall, statistics.mean(cpu)) for n, (wall, cpu) in columns.items()}, {})
    return [wall for wall, _ in columns.values()]


def release(scale):
    """This checkout beside the first release, in turns of ten calls."""
    pair = {"first release, governed": "release", "hookhost, governed": "hookhost"}
    subjects = {name: hookhost(*GUARDS, version=version) for name, version in pair.items()}
    cases = {name: (subject, call("noop")) for name, subject in subjects.items()}
    round_trips("Round trip", cases, scale, 150, 10)
    # The machine's speed drifts by more than these two differ, so neighbours in time are compared.
    first, ours = processes("Cold start to `tools/list`", subjects, cold_start, 3 * scale)
    paired = statistics.median(b / a for a, b in zip(first, ours, strict=True))
    print(f"| the median of {len(first)} pairs | | | | {paired:.2f} |")


def memory(scale):
    client, sizes = Client(hookhost(*GUARDS)), []
    for count in (1000 * scale, 9000 * scale):
        for _ in range(count):
            client.timed(*call("noop"))
        sizes.append(client.megabytes())
    client.close()
    print("| **Memory, governed** | | | | |")
    growth = f"{sizes[1] / sizes[0]:.2f} of {sizes[0]:.1f} MiB after {1000 * scale:,}"
    print(f"| {sizes[1]:.1f} MiB after {10_000 * scale:,} calls | | | | {growth} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, starts, release, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the samples")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    print("| | median ms | p99 ms | CPU ms | ratio: wall (CPU) |\n|---|--:|--:|--:|---|")
    for name in options.parts or parts:
        parts[name](2 if options.quick else 10)
