"""Loads a governed server with calls, cancellations, timeouts, kills and an owner's mistakes.

    python3 benchmarks/soak.py [--calls N] [--kills N] [--mistakes N]

Exits with 1 for a lost record, a call that ran on a broken store, a log that does not verify, a
process left behind, or growth in descriptors or memory. Linux only.
"""

import argparse
import json
import os
import pty
import random
import subprocess
import sys
import time
from pathlib import Path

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


def programs_left():
    for _ in range(200):
        listing = subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True).stdout
        if not (left := listing.count(f"sleep {MARK}")):
            break
        time.sleep(0.05)
    return left


def footprint(client):
    programs_left()
    return len(list(Path(f"/proc/{client.process.pid}/fd").iterdir())), client.megabytes()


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
    chance, answered, sizes = random.Random(0), set(), []
    client = Client(subject)
    for share in (0.2, 0.8):
        for _ in range(int(calls * share / AT_ONCE)):
            burst(client, chance, answered)
        sizes.append(footprint(client))
    for _ in range(kills):
        victim = Client(subject)
        for kill in (False, False, True):
            burst(victim, chance, answered, kill=kill)
            burst(client, chance, answered)
        victim.close()
    client.close()
    unnoticed = sum(not make_mistake(n, subject, chance, answered) for n in range(mistakes))

    def ask(*words):
        return subprocess.run([program, *words], env=subject.env, capture_output=True, text=True)

    logged = json.loads(
        ask("log", "--json", "--limit", str(2 * calls + 1000 * (kills + mistakes))).stdout
    )
    lost = answered - {call["id"] for call in logged if call["outcome"] != "unfinished"}
    verdict, left = ask("verify"), programs_left()
    (files, memory), (files_after, memory_after) = sizes
    print(f"{len(answered):,} calls answered, {kills} kills, {len(lost)} records lost")
    print(f"{mistakes} mistakes, {unnoticed} unnoticed")
    print(f"{left} programs left, descriptors {files} to {files_after}")
    print(f"memory {memory:.1f} to {memory_after:.1f} MiB\n{verdict.stdout.strip()}")
    grew = files_after > files + 4 or memory_after > 1.1 * memory
    return bool(lost or unnoticed or left or grew or verdict.returncode)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--mistakes", type=int, default=20)
    sys.exit(main(**vars(parser.parse_args())))
