"""Measures hookhost beside its peers and its first release, and prints one Markdown table.

python3 benchmarks/run.py [--quick] [PART ...]      (Linux; needs npm and PostgreSQL's programs)
"""

import argparse
import contextlib
import functools
import json
import random
import statistics
import sys
import time

import hook
import proxy
import team_load
from subjects import CODING, GUARDS, SERVERS, Client, Subject, config_with, install

NOOP = "tools/call", {"name": "noop", "arguments": {"text": "hello"}}
GOVERNED = config_with(*GUARDS)
HEADER = (
    "| figure | beside | hookhost | the other | ratio | first release | must | aim | verdict |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|---|"
)


def hookhost(config=GOVERNED, command=("serve",), version="hookhost", **options):
    return Subject(install(version).with_name("hookhost"), *command, config=config, **options)


def both_versions(**options):
    return {version: hookhost(version=version, **options) for version in ("hookhost", "release")}


def fastmcp(*arguments, **options):
    return Subject(install("fastmcp"), SERVERS / "with_fastmcp.py", *arguments, **options)


def sdk():
    return Subject(install("sdk"), SERVERS / "with_sdk.py")


def call(name, **arguments):
    return "tools/call", {"name": name, "arguments": arguments or {"text": "hello"}}


def in_turns(measures, rounds, turn=1, warm_up=1):
    """Each name's samples. All get one turn a round, in a new order, so drift touches all alike."""
    samples, shuffler = {name: [] for name in measures}, random.Random(0)
    for _ in range(warm_up + rounds):
        for name in shuffler.sample(list(measures), len(measures)):
            samples[name] += [measures[name]() for _ in range(turn)]
    return {name: values[warm_up * turn :] for name, values in samples.items()}


def row(figure, samples, other, *, ours="hookhost", must=None, aim=None, unit="ms"):
    """Compares medians. Less is better, except for a rate."""
    median = {name: statistics.median(values) for name, values in samples.items()}
    ratio, is_rate = median[ours] / median[other], unit == "a second"
    first = ours == "hookhost" and median.get("release")
    missed = [
        name
        for name, bound in (("**misses the limit**", must), ("short of the aim", aim))
        if bound and (ratio < bound if is_rate else ratio > bound)
    ]
    cells = [
        figure,
        "the first release" if other == "release" else other,
        *(f"{median[n] * (1e3 if unit == 'ms' else 1):.4g} {unit}" for n in (ours, other)),
        f"{ratio:.{3 if ratio < 0.1 else 2}f}",
        f"{first / median[other]:.2f}" if first and other != "release" else "",
        must or "",
        aim or "",
        next(iter(missed), "met" if must else ""),
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def round_trips(cases, scale, rounds, turn=10):
    """`cases` maps a name to a subject and its request."""
    samples = {name: [] for name in cases}
    # Two processes of one server can differ by a twentieth, so several of each are pooled.
    for _ in range(scale):
        with contextlib.ExitStack() as stack:
            measures = {}
            for name, (subject, request) in cases.items():
                client = stack.enter_context(contextlib.closing(Client(subject)))
                measures[name] = functools.partial(client.timed, *request)
            for name, values in in_turns(measures, rounds, turn, 1 + rounds // 10).items():
                samples[name] += values
    return samples


def beside_fastmcp(request, **options):
    subjects = {"FastMCP": fastmcp(**options), **both_versions(**options)}
    return {name: (subject, request) for name, subject in subjects.items()}


def calls(scale):
    path = call("read_file", path="src/hello.py")
    cases = beside_fastmcp(NOOP) | {"hookhost, coding": (hookhost(CODING), path)}
    samples = round_trips(cases, scale, 100)
    row("Governed round trip", samples, "FastMCP", must=0.75, aim=0.5)
    row("The same", samples, "release", must=0.8)
    figure = "With the coding pack and a path to judge"
    row(figure, samples, "FastMCP", ours="hookhost, coding", must=1.0, aim=0.7)


def large(scale):
    samples = round_trips(beside_fastmcp(call("large")), scale, 6, 5)
    row("Governed 1 MB result", samples, "FastMCP", must=1.0, aim=0.7)


def more_calls(scale):
    scale = (scale + 1) // 2
    samples = round_trips(beside_fastmcp(call("write")), scale, 40)
    row("Governed tool that is not read-only", samples, "FastMCP")
    samples = round_trips(beside_fastmcp(NOOP, modern=True), scale, 40)
    row("Governed round trip, protocol 2026-07-28", samples, "FastMCP", must=1.0)
    samples = round_trips(beside_fastmcp(("tools/list", {}), tools=1000), 1, 6, 5)
    row("`tools/list` with 1,000 tools", samples, "FastMCP")
    commit = call("commit", event_type="app.noop", payload={"a": "hello"})
    cases = {
        "FastMCP with middleware": (fastmcp("middleware"), NOOP),
        "Aevum": (Subject(install("aevum"), "-m", "aevum.mcp"), commit),
        "the SDK's server": (sdk(), NOOP),
        "hookhost": (hookhost(), NOOP),
        "hookhost, no hooks": (hookhost(config_with()), NOOP),
    }
    samples = round_trips(cases, scale, 40)
    row("Governed round trip", samples, "FastMCP with middleware")
    row("The same", samples, "Aevum")
    bare = "hookhost, no hooks"
    row("Round trip with no hooks", samples, "the SDK's server", ours=bare, must=0.7, aim=0.45)


def cold_start(subject):
    started = time.perf_counter()
    with contextlib.closing(Client(subject)):
        return time.perf_counter() - started


def whole_process(subject):
    request = json.dumps({"Session": {}, "Params": NOOP[1], "Extra": None}).encode()
    started = time.perf_counter()
    (process := subject.spawn()).communicate(request)
    if process.returncode:
        sys.exit(f"{subject.command}: {(subject.home / 'stderr').read_text()}")
    return time.perf_counter() - started


def each(measure, subjects):
    return {name: functools.partial(measure, subject) for name, subject in subjects.items()}


def starts(scale):
    samples = in_turns(each(cold_start, {"FastMCP": fastmcp(), **both_versions()}), 6 * scale)
    row("Cold start to `tools/list`", samples, "FastMCP", must=0.7, aim=0.5)
    importing = "`import mcp`"
    commands = {
        importing: Subject(install("hookhost"), "-c", "import mcp"),
        "hookhost, help": hookhost(command=["--help"]),
        **both_versions(command=["intercept", "before"]),
    }
    samples = in_turns(each(whole_process, commands), 3 * scale)
    row("Governed `intercept before`", samples, importing, must=0.35, aim=0.2)
    row("`hookhost --help`", samples, importing, ours="hookhost, help", must=0.2, aim=0.1)


def proxying(scale):
    with proxy.subjects() as measures:
        samples = in_turns(measures, 6 * scale, 10)
    row("Governed proxy, HTTP with a token", samples, "ContextForge", must=0.05, aim=0.03)
    row("The same", samples, "the direct call")
    row("The proxy with no guards and no log", samples, "ContextForge", ours="hookhost, no hooks")


def hooks(scale):
    first = hookhost(command=["intercept", "before"], version="release")
    with hook.subjects() as measures:
        samples = in_turns(measures | each(whole_process, {"release": first}), 15 * scale)
    row("Agent hook, before a call", samples, "cc-safety-net", must=0.35, aim=0.2)
    row("Agent hook, after a call", samples, "cc-safety-net", ours="after a call")


def postgres(scale):
    with team_load.subjects() as measures:
        samples = in_turns(measures, 8 * scale)
    figure = "Calls on PostgreSQL, 64 clients"
    row(figure, samples, "release", must=1.5, aim=3, unit="a second")


def memory(scale):
    sizes, early = {}, f"after {2000 * scale:,}"
    with contextlib.closing(Client(hookhost())) as client:
        for name, count in ((early, 2000 * scale), ("hookhost", 18_000 * scale)):
            for _ in range(count):
                client.timed(*NOOP)
            sizes[name] = [client.megabytes()]
    figure = f"Memory after {20_000 * scale:,} calls"
    row(figure, sizes, early, must=1.1, unit="MiB")


if __name__ == "__main__":
    order = calls, large, starts, proxying, hooks, postgres, more_calls, memory
    parts = {part.__name__: part for part in order}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the samples")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    print(HEADER)
    for name in options.parts or parts:
        parts[name](1 if options.quick else 5)
