"""An owner moves, removes or restores the store. No record is lost, and a key signs one history."""

import asyncio
import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from support import HOOKHOST, PATIENCE, Wire, need, run, run_at_terminal, wait_for
from support.audit import audited, make_calls, output, records, sql

pytestmark = pytest.mark.slow

HELLO = "[commands.hello]\nargv = ['echo', 'hello']\nread_only = true\n"


@pytest.fixture(autouse=True)
def hello(config):
    config(HELLO)


def call(server):
    result = server.call("hello")
    assert not result["isError"], result
    return result["_meta"]["hookhost/audit_id"]


def refusal(server=None):
    if server is None:
        done = run("call", "hello")
        assert done.returncode == 1
        return done.stdout
    result = server.call("hello")
    assert result["isError"]
    return result["content"][0]["text"]


def killed_after_calls():
    with Wire() as server:
        ids = [call(server) for _ in range(3)]
        server.process.kill()
    return ids


def restore(*backup, status=0):
    done = run_at_terminal("restore", *backup, typed="y")
    assert done.returncode == status, done.stdout
    return done.stdout


def holds(ids):
    assert output("verify").startswith("VERIFIED")
    return set(ids) <= {
        c["id"] for c in json.loads(output("log", "--json")) if c["outcome"] == "ok"
    }


@pytest.mark.parametrize("in_its_place", ["nothing", "an empty file", "a backup"])
def test_a_wal_without_its_store_is_left_alone(home, tmp_path, in_its_place):
    make_calls("look")
    output("store", "backup", tmp_path / "backup")
    ids, store = killed_after_calls(), home / "hookhost.db"
    wal = (home / "hookhost.db-wal").read_bytes()
    store.rename(tmp_path / "aside")
    if in_its_place != "nothing":
        store.write_bytes((tmp_path / "backup").read_bytes() if "backup" in in_its_place else b"")
    assert "Put the store back" in refusal()
    for words in (["verify"], ["log"], ["token", "create", "a"], ["store", "backup", "b"]):
        assert run(*words, cwd=tmp_path).returncode == 2
    assert "hookhost.db-wal is still there" in run("doctor").stdout
    assert (home / "hookhost.db-wal").read_bytes() == wal
    (tmp_path / "aside").replace(store)
    assert holds(ids)


@pytest.mark.parametrize("earlier", [[], ["look"]], ids=["new", "used"])
def test_a_store_that_was_parted_from_its_wal_is_not_signed_on(home, tmp_path, earlier):
    make_calls(*earlier)
    ids = killed_after_calls()
    (home / "hookhost.db-wal").rename(tmp_path / "wal")
    assert "parted from its -wal file" in refusal()
    assert "parted from its -wal file" in run("doctor").stdout
    (tmp_path / "wal").rename(home / "hookhost.db-wal")
    assert holds(ids) and run("call", "hello").returncode == 0


@pytest.mark.parametrize("mistake", ["rm *", "rm -wal", "rm -shm", "mv backup", "cp backup"])
def test_a_store_that_goes_under_a_server_is_saved_and_can_be_restored(home, tmp_path, mistake):
    with Wire() as server:
        ids = [call(server)]
        key = output("key").strip()
        run("store", "backup", tmp_path / "backup")
        ids.append(call(server))
        verb, what = mistake.split()
        if verb == "rm":
            for path in home.glob(f"hookhost.db{what}"):
                path.unlink()
        else:
            subprocess.run([verb, tmp_path / "backup", home / "hookhost.db"], check=True)
        saved = re.search(r"hookhost restore (\S+rescued[\d-]+)", refusal(server))[1]
        assert saved in refusal(server)
        if mistake != "rm *":
            assert "Stop the servers" in restore(saved, status=2)
    restore(saved)
    assert holds(ids) and output("verify", "--key", key).startswith("VERIFIED")
    assert run("call", "hello").returncode == 0


def test_a_server_saves_a_removed_store_when_it_stops(home):
    with Wire() as server:
        ids = [call(server)]
        for path in home.glob("hookhost.db*"):
            path.unlink()
    restore(*home.glob("hookhost.db.rescued-*"))
    assert holds(ids)


def test_a_store_that_is_moved_back_works_again_and_has_the_refusal(home, tmp_path):
    with Wire() as server:
        ids = [call(server)]
        (home / "hookhost.db").rename(tmp_path / "aside")
        assert "move it back" in refusal(server) and not (home / "hookhost.db").exists()
        (tmp_path / "aside").rename(home / "hookhost.db")
        ids.append(call(server))
    assert holds(ids) and "refused" in output("log") and not list(home.glob("*rescued*"))


@pytest.mark.parametrize("given", [False, True])
def test_a_backup_is_restored_under_a_new_key_and_the_log_says_so(home, tmp_path, config, given):
    if given:
        output("key", "generate", home / "team.key")
        config(HELLO + "[audit]\nkey_file = 'team.key'")
    run("call", "hello")
    output("store", "backup", tmp_path / "backup")
    ids, key = killed_after_calls(), output("key")
    if given:
        assert "key generate" in restore(tmp_path / "backup", status=2)
        assert holds(ids)
        output("key", "generate", home / "team.key")
    assert run("restore", tmp_path / "backup").returncode == 2, "a person must confirm it"
    restore(tmp_path / "backup")
    assert output("key") != key and run("call", "hello").returncode == 0
    (record,) = [r for r in json.loads(output("log", "--all", "--json")) if r["type"] == "restore"]
    assert record["data"] == {"cause": "command", "size": 3, "reached": 9}
    verdict = output("verify", "--key", key.strip())
    assert verdict.startswith("VERIFIED") and f"Restored at {record['time']} to 3 rec" in verdict
    output("report", "-o", tmp_path / "page.html")
    assert f"Restored at {record['time']}" in (tmp_path / "page.html").read_text()

    (aside,) = home.glob("hookhost.db.before-*/hookhost.db")
    earlier = {"HOOKHOST_RECEIPT_DB": str(aside)}
    assert all(each in run("log", env=earlier).stdout for each in ids)
    assert "older copy" in run("call", "hello", env=earlier).stdout


@pytest.mark.parametrize("damage", ["not a store", "tampered", "no log"])
def test_a_backup_that_does_not_verify_changes_nothing(home, tmp_path, damage):
    ids, backup = killed_after_calls(), tmp_path / "backup"
    output("store", "backup", backup)
    if damage == "not a store":
        backup.write_text("text" * 1000)
    else:
        change = "DELETE FROM audit_log" + " WHERE position = 2" * (damage == "tampered")
        database = sqlite3.connect(backup)
        database.executescript(change + "; DELETE FROM audit_head" * (damage == "no log"))
        database.close()
    restore(backup, status=2)
    assert holds(ids) and not list(home.glob("*.before-*"))


def test_an_older_copy_is_refused_until_a_person_says_to_go_on(home, tmp_path):
    make_calls("look")
    shutil.copy(home / "hookhost.db", tmp_path / "copy")
    make_calls("look")
    shutil.copy(tmp_path / "copy", home / "hookhost.db")
    assert "has signed 5 records" in refusal()
    restore()
    assert run("call", "hello").returncode == 0


def test_records_that_a_power_cut_took_do_not_stop_the_server(home, tmp_path):
    need(sys.platform == "linux", "Linux")
    make_calls("look")
    shutil.copy(home / "hookhost.db", tmp_path / "synced")
    make_calls("look")
    key, (mark,) = output("key"), (home / "marks").iterdir()
    shutil.copy(tmp_path / "synced", home / "hookhost.db")
    mark.write_text(" ".join([*mark.read_text().split()[:3], "an-earlier-boot"]))
    assert run("call", "hello").returncode == 0
    assert output("key") != key and '"cause": "restart"' in output("log", "--all", "--json")


@pytest.mark.parametrize("as_file", [False, True])
def test_a_new_store_does_not_take_the_key_of_another_log(store_location, home, config, as_file):
    output("key", "generate", file := home / "team.key")
    key = "key_file = 'team.key'" if as_file else f"key = '{file.read_text().strip()}'"
    config(f"{HELLO}[audit]\n{key}\n[host]\nstore = 'first.db'")
    assert run("call", "hello").returncode == 0
    config(f"{HELLO}[audit]\n{key}\n[host]\nstore = '{store_location}'")
    assert "already signs one of 3 records" in refusal()


def test_logs_that_the_first_release_began_with_one_key_each_go_on(home, config):
    def use(name):
        config(f"{HELLO}[audit]\nkey_file = 'team.key'\n[host]\nstore = '{name}.db'")

    names = ["hookhost", "second"]
    output("key", "generate", home / "team.key")
    for name in names:
        use(name)
        output("call", "hello")
        shutil.copy(home / f"{name}.db", home / f"{name}.copy")
        for mark in home.glob("*.mark"):  # The first release kept none.
            mark.unlink()
    with Wire() as second:
        call(second)
        for mark in home.glob("*.mark"):  # As if the other had looked a moment earlier.
            mark.write_bytes(b"")
        (home / "first.toml").write_text(f"{HELLO}[audit]\nkey_file = 'team.key'")
        output("call", "--config", home / "first.toml", "hello")
        call(second)
    for name in names * 2:
        use(name)
        assert output("call", "hello") == "hello\n"
    use("new")
    assert "already signs" in refusal()
    for name in reversed(names):
        use(name)
        shutil.copy(home / f"{name}.copy", home / f"{name}.db")
        assert "older copy" in refusal()
    sql("UPDATE audit_log SET record = record || ' ' WHERE position = 0")
    assert "older copy" in refusal()
    use("second")
    output("key", "generate", home / "team.key")
    restore()
    assert output("call", "hello") == "hello\n"


async def test_a_log_that_is_emptied_under_a_server_is_not_begun_again(store_location):
    def empty(transaction):
        for table in ("audit_log", "audit_head", "audit_content"):
            transaction.execute(f"DELETE FROM {table}")

    async with audited(store=store_location) as host:
        await host.call("look")
        await host.store.write(empty)
        assert "was emptied" in (await host.call("look")).text
        assert await records(host) == []


async def test_two_copies_of_a_store_cannot_both_go_on(home):
    async with audited() as first:
        await first.call("look")
        await asyncio.to_thread(run, "store", "backup", home / "copy.db")
        async with audited(store=str(home / "copy.db")) as second:
            assert not (await second.call("look")).is_error
            assert "older copy" in (await first.call("look")).text


def test_the_refusal_names_a_suspended_process_that_holds_the_lock(home):
    need(sys.platform == "linux", "Linux")
    make_calls("look")
    script = (
        "import os, sqlite3, sys; d = sqlite3.connect(sys.argv[1]); d.execute('BEGIN IMMEDIATE')"
    )
    command = [sys.executable, "-c", f"{script}; os.kill(os.getpid(), {signal.SIGSTOP:d})"]
    with subprocess.Popen([*command, home / "hookhost.db"]) as holder:
        try:
            wait_for(lambda: "(stopped)" in Path(f"/proc/{holder.pid}/status").read_text())
            said = run("token", "create", "a").stderr
        finally:
            holder.kill()
    assert f"by process {holder.pid} (python" in said and "suspended" in said


def test_a_store_that_changes_behind_a_read_only_mount_is_not_judged(home, tmp_path):
    private, view = ["unshare", "--map-root-user", "--mount"], tmp_path / "view"
    view.mkdir()
    mount = f"mount --bind -o ro '{home}' '{view}'"
    if not shutil.which("unshare") or subprocess.run([*private, "sh", "-c", mount]).returncode:
        pytest.skip("needs a mount namespace")
    make_calls("look")
    script = """if True:
        import asyncio, subprocess, sys
        from hookhost import Host

        def read(transaction):
            subprocess.run([sys.argv[2], "call", "hello"], check=True)
            raise SystemExit("TAMPERED")

        async def main():
            await Host(config={"host": {"store": sys.argv[1]}}).store.read(read)

        asyncio.run(main())
    """
    inside = [*private, "sh", "-c", f'{mount} && exec "$@"', "sh"]
    verify = ["env", f"HOOKHOST_RECEIPT_DB={view}/hookhost.db", HOOKHOST, "verify"]
    quiet, busy = (
        subprocess.run([*inside, *words], capture_output=True, text=True, timeout=PATIENCE)
        for words in (verify, [sys.executable, "-c", script, view / "hookhost.db", HOOKHOST])
    )
    assert quiet.stdout.startswith("VERIFIED")
    assert "changed while it was read" in busy.stderr.splitlines()[-1]
