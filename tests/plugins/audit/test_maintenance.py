"""Reading, pruning and rotating beside other work, with large content and with wrong clocks."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import tracemalloc
from unittest import mock

import pytest

from hookhost import Transaction
from support import HOOKHOST, PATIENCE, Wire, run
from support.audit import audited, command, make_calls, on_disk, output, sql

pytestmark = pytest.mark.slow

DAY = 86400
PRUNE_ALL = ("log", "prune", "--older-than", "0s")


def large_calls(count, size=2**20, **settings):
    return make_calls(
        *[("look", {"text": "plum" * (size // 4)})] * count, max_bytes=2**24, **settings
    )


@pytest.mark.parametrize("name", ["verify", "report", "checkpoint", "key", "receipt", "prune"])
def test_a_rotation_in_the_middle_of_a_read_is_no_lost_key(name, monkeypatch, tmp_path):
    (audit_id,), query, rotated = make_calls("look"), Transaction.query, []

    def rotate_after_the_head_is_read(transaction, statement, params=()):
        rows = query(transaction, statement, params)
        if "FROM audit_head" in statement and not rotated:
            rotated.append(run("key", "rotate").returncode)
        return rows

    monkeypatch.setattr(Transaction, "query", rotate_after_the_head_is_read)
    monkeypatch.chdir(tmp_path)
    output(*{"receipt": ("receipt", audit_id), "prune": PRUNE_ALL}.get(name, [name]))
    assert rotated == [0]


def test_prune_beside_a_long_read_succeeds_and_holds_up_no_writer(home):
    make_calls(("look", {"text": "plums"}))
    with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM audit_log").fetchall()
        with subprocess.Popen([HOOKHOST, *PRUNE_ALL], stdout=subprocess.PIPE, text=True) as prune:
            assert "of 1 records" in prune.stdout.readline()
            while prune.poll() is None:
                with contextlib.closing(sqlite3.connect(home / "hookhost.db", 2)) as writer:
                    writer.execute("BEGIN IMMEDIATE")
                time.sleep(0.05)
            assert prune.returncode == 0 and "Prune again later" in prune.stdout.read()
        reader.rollback()
        assert "again" not in output(*PRUNE_ALL) and b"plums" not in on_disk(home)


def test_all_the_commands_run_together_beside_a_server(config, tmp_path):
    config("[commands.work]\ndescription = 'Work.'\nargv = ['true']")
    large_calls(8)
    reads = [("verify",), ("report", "-o", "a.html"), ("store", "backup", "copy.db")]
    with Wire() as server, contextlib.ExitStack() as stack:
        how = {"cwd": tmp_path, "stdout": subprocess.DEVNULL}
        started = [
            stack.enter_context(subprocess.Popen([HOOKHOST, *args], **how))
            for args in [*reads, *[PRUNE_ALL, ("key", "rotate")] * 2]
        ]
        while any(process.poll() is None for process in started):
            assert not server.call("work")["isError"]
    assert [process.returncode for process in started] == [0] * 7
    assert output("verify").startswith("VERIFIED")


def test_memory_does_not_grow_with_large_content_or_records(store_location, config, tmp_path):
    config(f"[host]\nstore = '{store_location}'")
    ids = large_calls(30, store=store_location)

    async def add_large_records():
        async with audited(store=store_location) as host:
            append, data = host.plugins["audit"].append, {"text": "x" * 10**6}
            await host.store.write(lambda t: [append(t, "approval.a", data) for _ in range(30)])

    async def read_calls():
        async with audited(store=store_location) as host:
            calls = host.plugins["audit"].calls()
            assert [call.id async for call in calls if call.arguments] == ids[::-1]

    asyncio.run(add_large_records())
    tracemalloc.start()
    try:
        asyncio.run(read_calls())
        for args in (
            ["verify"],
            ["report", "-o", tmp_path / "a.html"],
            ["log", "--all"],
            PRUNE_ALL,
        ):
            output(*args)
            assert tracemalloc.get_traced_memory()[1] < 20e6, args
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("change", ["content || ' '", "content || char(0) || 'x'", "''"])
@pytest.mark.parametrize("size", [4, 2**16])
def test_changed_content_of_any_size_is_tampering(change, size):
    large_calls(1, size)
    sql(f"UPDATE audit_content SET content = {change}")
    assert command("verify").stdout.startswith("TAMPERED\nRecord 1 ")


def as_the_first_release_made_it(home):
    with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as database:
        database.executescript("PRAGMA auto_vacuum = NONE; VACUUM")


@pytest.mark.parametrize("older", [False, True])
def test_prune_gives_space_back_beside_a_server(home, config, older):
    config("[commands.work]\ndescription = 'Work.'\nargv = ['true']")
    large_calls(8)
    if older:
        as_the_first_release_made_it(home)
    with Wire() as server:
        assert not server.call("work")["isError"]
        assert run(*PRUNE_ALL).returncode == 0
        assert sum(file.stat().st_size for file in home.glob("hookhost.db*")) < 2**19
        assert not server.call("work")["isError"]
    assert output("verify").startswith("VERIFIED")


def test_a_large_older_store_shrinks_only_when_no_server_would_wait(home, config):
    config("[commands.work]\ndescription = 'Work.'\nargv = ['true']")
    at(-100, lambda: large_calls(2, 2**22))
    large_calls(9, 2**22)
    as_the_first_release_made_it(home)
    size, prune = (home / "hookhost.db").stat().st_size, ("log", "prune", "--older-than", "90d")
    with Wire() as server:
        assert not server.call("work")["isError"]
        assert "stop the servers and prune again" in run(*prune).stdout
        assert not server.call("work")["isError"]
    assert "again" not in output(*prune)
    assert (home / "hookhost.db").stat().st_size < size - 8e6


FILL = """
import asyncio, os
from support.audit import audited

async def main():
    async with audited() as host:
        while not (await host.call("look", {"text": "x" * 30_000})).is_error:
            print(flush=True)
        os._exit(0)  # As if killed, so that the records are in the WAL.

asyncio.run(main())
"""


@pytest.fixture
def on_small_disk(home, monkeypatch):
    """Runs commands that share a disk of 4 MB, which has the store."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    (disk := home / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=4m tmpfs '{disk}'"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(disk / "hookhost.db"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*private, f"{mount} && echo && cat"], **pipes) as holder:
        holder.stdout.readline()
        enter = f"nsenter -t {holder.pid} --user --mount --preserve-credentials --wd={disk}".split()
        how = {"capture_output": True, "text": True, "timeout": PATIENCE}
        yield lambda *args: subprocess.run([*enter, *map(str, args)], **how)


@pytest.mark.parametrize("closed", [False, True])
def test_a_full_disk_has_a_way_out_that_loses_nothing(on_small_disk, home, closed):
    if closed:
        on_small_disk(
            sys.executable, "-c", FILL.replace("while not", "if not").replace("os._", "#")
        )
    else:
        assert on_small_disk(sys.executable, "-c", FILL).stdout.count("\n") > 10
    before = on_small_disk(HOOKHOST, "verify").stdout.split("\n")[1]
    on_small_disk("cp", "/dev/zero", home / "disk/filler")
    done = on_small_disk(HOOKHOST, *PRUNE_ALL)
    assert done.returncode == 2 and "--spare FOLDER" in done.stderr
    (spare := home / "spare").mkdir()
    done = on_small_disk(HOOKHOST, *PRUNE_ALL, "--spare", spare)
    assert done.returncode == 0 and not list(spare.iterdir()), done
    if closed:  # It had little to drop.
        on_small_disk("rm", home / "disk/filler")
    verdict, after = on_small_disk(HOOKHOST, "verify").stdout.split("\n")[:2]
    # The prune that failed may have had room for its own record.
    assert verdict == "VERIFIED" and int(after.split()[1]) - int(before.split()[1]) in (1, 2)
    assert "\n" in on_small_disk(sys.executable, "-c", FILL).stdout


def test_prune_works_in_place_with_far_less_room_than_it_frees(on_small_disk):
    fill = "from support.audit import make_calls\n"
    fill += "for _ in range(10): make_calls(*[('look', {'x': 'x' * 50_000})] * 6)"
    assert on_small_disk(sys.executable, "-c", fill).returncode == 0
    assert "of 60 records" in on_small_disk(HOOKHOST, *PRUNE_ALL).stdout


KILLED = """
import os, sys
from hookhost.cli import main

left = int(sys.argv.pop(1))

def die_at_a_step(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.symlink", "os.chmod") and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)

sys.addaudithook(die_at_a_step)
main(sys.argv[1:])
"""


def test_a_prune_killed_at_any_step_of_a_move_loses_nothing(home, tmp_path):
    script = FILL.replace("while not", "if not")
    for step in range(100):
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", script], env=env, check=True)
        args = [sys.executable, "-c", KILLED, str(step), *PRUNE_ALL, "--spare", tmp_path]
        status = subprocess.run(args, timeout=PATIENCE).returncode
        assert len(json.loads(output("log", "--json"))) == step + 1
        output(*PRUNE_ALL, "--spare", tmp_path)
        assert not (home / "hookhost.db").is_symlink() and output("verify")
        if status != -9:
            break
    assert status == 0 and step > 5


def test_a_store_in_use_is_not_moved(config, home, tmp_path):
    config("[commands.work]\ndescription = 'Work.'\nargv = ['true']")
    with Wire() as server:
        server.call("work")
        done = run(*PRUNE_ALL, "--spare", tmp_path)
        assert done.returncode == 2 and "Stop its servers" in done.stderr
        assert not server.call("work")["isError"]


def at(days, action):
    with mock.patch("time.time", return_value=time.time() + days * DAY):
        return action()


def kept(ids):
    return [bool(json.loads(output("log", "show", each, "--json"))["content"]) for each in ids]


@pytest.mark.parametrize(
    ("dates", "stay", "remark"),
    [
        ([-200, 165, -100, -1], [0, 0, 0, 1], None),
        ([165, -100], [0, 0], None),
        ([-200, -565, -100, -1], [0, 0, 0, 1], None),
        ([-200, 365, -1], [0, 1, 1], "1 records that are dated in the future, from record 3 on"),
        ([-200, -365], [0, 1], "from record 3 on: they follow record 2, which is dated"),
        ([-200, -365, 0], [0, 1, 1], "from record 3 on: they follow record 2, which is dated"),
        ([-200, -30, -100], [0, 1, 1], "from record 5 on: they follow record 4, which is dated"),
    ],
)
def test_prune_goes_by_order_where_a_clock_was_wrong_and_says_what_stays(dates, stay, remark):
    ids = [at(days, lambda: make_calls("look"))[0] for days in dates]
    for _ in range(2):
        said = output("log", "prune", "--older-than", "90d")
        assert kept(ids) == stay
        assert remark in said if remark else "Kept" not in said
    output(*PRUNE_ALL)
    assert not any(kept(ids)) and output("verify")


def test_a_wrong_date_that_was_pruned_holds_up_nothing_when_its_day_comes():
    ids = [at(days, lambda: make_calls("look"))[0] for days in (-10, -370, -100)]
    at(-200, lambda: output("log", "prune", "--older-than", "90d"))
    output("log", "prune", "--older-than", "90d")
    assert not any(kept(ids))
