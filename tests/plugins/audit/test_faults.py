"""Real processes on one store, killed, starved of disk, locked out and fed a corrupt file."""

import contextlib
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from unittest import mock

import pytest

from hookhost import Tool
from support import HOOKHOST, PATIENCE, Wire, need
from support.audit import audited, command, make_calls, output, sql

WRITER = """
import asyncio, sys
from hookhost import Host, Tool

async def work(host):
    for _ in range(int(sys.argv[1])):
        result = await host.call("work")
        print(result.meta["hookhost/audit_id"], result.error_code, flush=True)

async def main():
    async with Host.load(plugins=[Tool("work", lambda arguments, call: None)]) as host:
        print("ready", flush=True)
        sys.stdin.readline()
        await asyncio.gather(work(host), work(host))

asyncio.run(main())
"""


@contextlib.contextmanager
def writers(count, calls):
    """Processes that all make their first call at the same moment."""
    args = [sys.executable, "-c", WRITER, str(calls // 2)]
    with contextlib.ExitStack() as stack:
        started = []
        for _ in range(count):
            process = subprocess.Popen(
                args, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert [process.stdout.readline() for process in started] == ["ready\n"] * count
        for process in started:
            process.stdin.close()
        yield started


def outcomes():
    calls = json.loads(output("log", "--json", "--limit", 10**6))
    return {call["id"]: call["outcome"] for call in calls}


def test_eight_writers_on_a_new_store_make_one_key_and_one_gapless_log(
    store_location, config, home
):
    rule = "[[ratelimit.rules]]\ntools = ['work']\nlimit = '100/day'\nper = []"
    config(f"[host]\nstore = '{store_location}'\n{rule}")
    with writers(8, 20) as started:
        answers = dict(line.split() for process in started for line in process.stdout)
    assert sorted(answers.values()) == ["None"] * 100 + ["rate_limited"] * 60
    assert outcomes() == {id: "ok" if code == "None" else "refused" for id, code in answers.items()}
    assert output("verify").startswith(f"VERIFIED\nRecords: {1 + 2 * 100 + 60}\n")
    assert len(list((home / "keys").iterdir())) == 1


def test_repeated_kills_lose_no_answered_call():
    answered = []
    for patience in (1, 7, 30, 64):
        with writers(2, 10**6) as started:
            for process in started:
                answered += [process.stdout.readline() for _ in range(patience)]
                process.kill()
                answered += [line for line in process.stdout if line.endswith("\n")]
    on_record = outcomes()
    assert {on_record[line.split()[0]] for line in answered} == {"ok"}
    assert output("verify").startswith("VERIFIED")


@pytest.fixture
def marks(config, tmp_path):
    """A folder in which the tool `mark` leaves a file each time that it runs."""
    (folder := tmp_path / "marks").mkdir()
    config(f"[commands.mark]\ndescription = 'Mark.'\nargv = ['mktemp', '{folder}/XXXXXX']")
    return folder


def refused(server, marks, cause):
    before = set(marks.iterdir())
    result = server.call("mark")
    assert result["isError"] and cause in result["content"][0]["text"], result
    assert set(marks.iterdir()) == before
    assert server.request("tools/list")["result"]["tools"]


def works(server):
    result = server.call("mark")
    assert not result["isError"], result
    return result["_meta"]["hookhost/audit_id"]


def on_record(*ids):
    assert {outcomes()[each] for each in ids} == {"ok"}
    assert output("verify").startswith("VERIFIED")


def test_a_call_killed_while_its_tool_runs_is_unfinished(config):
    config("[commands.die]\ndescription = 'Die.'\nargv = ['sh', '-c', 'kill -9 $PPID']")
    assert subprocess.run([HOOKHOST, "call", "die"], timeout=PATIENCE).returncode == -9
    assert list(outcomes().values()) == ["unfinished"]
    assert "unfinished" in output("log", "--outcome", "unfinished")


@pytest.fixture
def own_disk(home, monkeypatch):
    """A folder, and the command for a server that has a small disk of its own mounted there."""
    private = ["unshare", "--map-root-user", "--mount"]
    (disk := home / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=2m tmpfs '{disk}'"
    if not shutil.which("unshare") or subprocess.run([*private, "sh", "-c", mount]).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(disk / "hookhost.db"))
    return disk, [*private, "sh", "-c", f"{mount} && exec '{HOOKHOST}' serve"]


def test_a_full_disk_refuses_calls_until_there_is_room(marks, own_disk, monkeypatch, tmp_path):
    disk, serve = own_disk
    with Wire(command=serve) as server:
        inside = f"/proc/{server.process.pid}/root{disk}"
        first = works(server)
        with contextlib.suppress(OSError), open(f"{inside}/filler", "wb") as filler:
            filler.write(bytes(2**22))
        refused(server, marks, "full disk")
        os.remove(f"{inside}/filler")
        second = works(server)
        shutil.copytree(inside, tmp_path / "copy")
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(tmp_path / "copy" / "hookhost.db"))
    on_record(first, second)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_a_store_that_cannot_grow_refuses_calls_until_it_can(marks):
    with Wire() as server:
        first, limits = works(server), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (40_000, limits[1]))
        refused(server, marks, "not full")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        on_record(first, works(server))


def test_a_read_only_store_refuses_calls_until_it_is_writable(marks, home):
    (first,) = make_calls("look")
    (home / "hookhost.db").chmod(0o400)
    humble = []
    if os.geteuid() == 0:  # Root writes to any file, unless it gives up that power.
        humble = [need(shutil.which("setpriv"), "setpriv"), "--bounding-set=-dac_override"]
    with Wire(command=[*humble, HOOKHOST, "serve"]) as server:
        refused(server, marks, "read-only")
        for file in home.glob("hookhost.db*"):
            file.chmod(0o600)
        on_record(first, works(server))


def test_a_corrupt_store_refuses_calls_until_it_is_restored(marks, home):
    (first,), store = make_calls("look"), home / "hookhost.db"
    backup = store.read_bytes()
    store.write_bytes(b"not a database\n" * 1000)
    with Wire() as server:
        refused(server, marks, "corrupt")
        assert store.read_bytes() == b"not a database\n" * 1000
        store.write_bytes(backup)
        on_record(first, works(server))


def test_a_lock_held_too_long_refuses_calls_until_it_is_released(marks, home):
    with Wire() as server:
        first = works(server)
        with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as holder:
            holder.execute("BEGIN IMMEDIATE")
            refused(server, marks, "locked")
        on_record(first, works(server))


@pytest.mark.skipif(sys.platform != "linux", reason="breaks fdatasync")
def test_nothing_is_handed_out_that_could_not_be_synced(monkeypatch, tmp_path):
    (audit_id,), page = make_calls("look"), tmp_path / "audit.html"
    monkeypatch.setattr(os, "fdatasync", mock.Mock(side_effect=OSError(5, "Input/output error")))
    for args in (["checkpoint"], ["receipt", audit_id], ["report", "-o", page]):
        done = command(*args)
        assert (done.returncode, done.stdout, page.exists()) == (2, "", False)
        assert "Cannot sync" in done.stderr


async def test_a_result_whose_outcome_cannot_be_stored_comes_with_a_warning():
    def sabotage(arguments, call):
        sql("DELETE FROM audit_head")
        return "done"

    async with audited(Tool("sabotage", sabotage)) as host:
        result = await host.call("sabotage")
        assert [call.outcome async for call in host.plugins["audit"].calls()] == ["unfinished"]
    assert result.text.startswith("done") and "may not be on record" in result.text
