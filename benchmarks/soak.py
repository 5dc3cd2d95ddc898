"""Loads every door with calls, cancellations, timeouts, kills and an owner's mistakes.

    python3 benchmarks/soak.py [--calls N] [--kills N] [--mistakes N]

The calls are made over stdio. On the same store, HTTP and `begin_call` each get a quarter as many,
and a coding agent's hooks a tenth. Each door's process is killed `--kills` times in mid-call.

Exits with 1 for a lost record, a wrong answer, a call that ran on a broken store, a log that does
not verify, a process left behind, or growth in descriptors or memory. Linux only.
"""

import argparse
import contextlib
import json
import math
import os
import pty
import random
import subprocess
import sys
import time
from pathlib import Path

import soak_doors
from soak_doors import Seen, ask
from subjects import GUARDS, Client, Subject, config_with, install

AT_ONCE = 32
MARK = f"600.{os.getpid()}"
COMMANDS = f"""
[[ratelimit.rules]]
in_flight = 1000
[commands.echo]
argv = ["echo", "{{text}}"]
args.text = {{ type = "string" }}
[commands.times_out]
argv = ["sleep", "{MARK}"]
timeout = 0.05
[commands.cancelled]
argv = ["sleep", "{MARK}"]
timeout = 600
"""
MIX = [
    *[("noop", {"text": "hello"})] * 40,
    *[("write", {"text": "hello"})] * 4,
    ("noop", {"text": ".env"}),
    ("noop", {"text": 5}),
    ("unknown", {}),
    ("echo", {"text": "hello"}),
    ("times_out", {}),
    ("cancelled", {}),
]


def send(client, message):
    client.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    client.process.stdin.flush()


def burst(client, chance, answered, *, kill=False):
    """Many calls at once. Notes the audit id of each that is answered."""
    calls = {f"{chance.getrandbits(64):x}": chance.choice(MIX) for _ in range(AT_ONCE)}
    for key, (name, arguments) in calls.items():
        params = {"name": name, "arguments": arguments}
        send(client, {"id": key, "method": "tools/call", "params": params})
    slow = [key for key, (name, _) in calls.items() if name == "cancelled"]
    expected = len(calls) - len(slow)
    stop_at = chance.randrange(expected)
    for count in range(expected):
        if count == stop_at and kill:
            return client.process.kill()
        for key in slow if count == stop_at else ():
            send(client, {"method": "notifications/cancelled", "params": {"requestId": key}})
        reply = json.loads(client.process.stdout.readline())
        meta = (reply.get("result") or reply["error"]["data"])["_meta"]
        answered.add(meta["hookhost/audit_id"])
    return None


class Stdio:
    """A door like those of `soak_doors`. It kills a second server, while the first one works on."""

    spare_descriptors = 4

    def __init__(self, subject):
        self._subject, self._client = subject, Client(subject)
        self.pid, self.close = self._client.process.pid, self._client.close

    def burst(self, chance, seen, *, kill=False):
        if not kill:
            return burst(self._client, chance, seen.ended)
        victim = Client(self._subject)
        for is_last in (False, False, True):
            seen.watch(victim.process.pid)
            burst(victim, chance, seen.ended, kill=is_last)
            burst(self._client, chance, seen.ended)
        return victim.close()


def processes_left(pids=()):
    """The tools' programs, and any of these processes, after up to 30 seconds for them to end."""
    for _ in range(300):
        listing = subprocess.check_output(["ps", "-eo", "pid=,stat=,args="], text=True)
        rows = [line.split(None, 2) for line in listing.splitlines()]
        left = [
            command
            for pid, state, command in rows
            if state[0] != "Z" and (int(pid) in pids or f"sleep {MARK}" in command)
        ]
        if not left:
            break
        time.sleep(0.1)
    return left


def footprint(pid):
    """Open descriptors and resident MiB."""
    processes_left()
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return len(os.listdir(f"/proc/{pid}/fd")), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def load(name, door, bursts, kills, chance, seen):
    """Returns whether the door's process grew after the first fifth of its calls."""
    sizes = []
    with contextlib.closing(door):
        for share in (0.2, 0.8):
            for _ in range(math.ceil(bursts * share)):
                door.burst(chance, seen)
            sizes.append(footprint(door.pid))
        for _ in range(kills):
            door.burst(chance, seen, kill=True)
        seen.watch(door.pid)
    (files, memory), (files_after, memory_after) = sizes
    print(f"{name}: descriptors {files} to {files_after}, {memory:.1f} to {memory_after:.1f} MiB")
    return files_after > files + door.spare_descriptors or memory_after > 1.1 * memory


def is_refused(client):
    send(client, {"id": "probe", "method": "tools/call", "params": {"name": "noop"}})
    return json.loads(client.process.stdout.readline())["result"]["isError"]


def restore(subject, backup):
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")
    command = [subject.command[0], "restore", backup]
    subprocess.run(command, env=subject.env, stdin=theirs, capture_output=True, check=True)
    os.close(ours)
    os.close(theirs)


def make_mistake(number, subject, chance, answered):
    """One of an owner's mistakes, then the step that the error gives. True if it was noticed."""
    store, aside, client = subject.home / "hookhost.db", subject.home / "aside", Client(subject)
    burst(client, chance, answered)
    if number % 4 == 0:  # Moved under a server.
        store.rename(aside)
        noticed = is_refused(client)
        aside.rename(store)
    elif number % 4 == 1:  # Removed under a server.
        for path in (store, Path(f"{store}-wal"), Path(f"{store}-shm")):
            path.unlink()
        noticed = is_refused(client)
        client.close()
        restore(subject, max(subject.home.glob("hookhost.db.rescued-*")))
        client = Client(subject)
    else:  # After a kill, the store or its WAL is moved without the other.
        client.process.kill()
        client.close()
        part = store if number % 4 == 2 else Path(f"{store}-wal")
        part.rename(aside)
        noticed = is_refused(client := Client(subject))
        client.close()
        aside.rename(part)
        client = Client(subject)
    burst(client, chance, answered)
    client.close()
    return noticed


def main(calls, kills, mistakes):
    program = install("hookhost").with_name("hookhost")
    subject = Subject(program, "serve", config=config_with(*GUARDS) + COMMANDS)
    with open(subject.home / "bench.cedar", "a") as policy:
        policy.write(soak_doors.RULE)
    chance, seen, bursts = random.Random(0), Seen(), calls / soak_doors.AT_ONCE
    grew = [
        load("stdio", Stdio(subject), calls / AT_ONCE, kills, chance, seen),
        load("HTTP", soak_doors.Http(subject, MIX), bursts / 4, kills, chance, seen),
        load("agent hooks", soak_doors.Hooks(subject), bursts / 10, kills, chance, seen),
        load("begin and end", soak_doors.External(subject), bursts / 4, kills, chance, seen),
    ]
    left = processes_left(seen.processes)
    unnoticed = sum(not make_mistake(n, subject, chance, seen.ended) for n in range(mistakes))
    left += processes_left()

    known, finished = set(), set()
    for call in json.loads(ask(subject, "log", "--json", "--after", "-1").stdout):
        known |= (names := {call["id"], call["session"]})
        finished |= names if call["outcome"] != "unfinished" else set()
    lost, verdict = (seen.begun - known) | (seen.ended - finished), ask(subject, "verify")
    print(f"{len(seen.ended):,} calls answered, {kills} kills a door, {len(lost)} records lost")
    print(f"{len(seen.wrong)} wrong answers", *seen.wrong[:5], sep="\n  ")
    print(f"{mistakes} mistakes, {unnoticed} unnoticed")
    print(f"{len(left)} processes left", *left[:5], sep="\n  ")
    print(verdict.stdout.strip())
    return bool(lost or seen.wrong or unnoticed or left or any(grew) or verdict.returncode)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--mistakes", type=int, default=20)
    sys.exit(main(**vars(parser.parse_args())))
