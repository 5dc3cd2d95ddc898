"""`hookhost store` and `hookhost token`."""

import asyncio
import contextlib
import json
import sqlite3
import stat

import pytest

from hookhost import HookhostError, Host
from hookhost._store import transfer
from hookhost.testing import stub_tool
from support import run
from support.http import Poster, serve
from support.notes import TABLE, add, ids, open_host

ROW = (2**40, "é ? '", b"\0\xff", 0.1)


@pytest.fixture
async def file(home):
    """A store with the table of a plugin that no command can load."""
    extras = "CREATE UNIQUE INDEX notes_body ON notes_all (body); ALTER TABLE notes_all ADD x BLOB"
    async with open_host(str(home / "hookhost.db"), TABLE, extras) as host:
        await host.store.write(
            lambda t: t.execute("INSERT INTO notes_all VALUES (?,?,?,?,NULL)", ROW)
        )
    return home / "hookhost.db"


async def one_call():
    async with Host.load(plugins=[stub_tool("ping")]) as host:
        return (await host.call("ping", {"text": "héllo"})).meta["hookhost/audit_id"]


async def test_after_a_copy_old_receipts_checkpoints_and_tokens_hold(file, postgres, config, home):
    audit_id, url = await one_call(), postgres.new_store()
    token = run("token", "create", "ops-lead").stdout.strip()
    (home / "checkpoint").write_text(run("checkpoint").stdout, encoding="utf-8")
    receipt = run("receipt", audit_id).stdout

    assert run("store", "copy", url).returncode == 0
    file.unlink()
    config(f'[host]\nstore = "{url}"')
    assert run("receipt", audit_id).stdout == receipt
    async with serve(Host.load(plugins=[stub_tool("ping")])) as at, Poster(at, token) as client:
        assert not (await client.call("ping")).get("isError")
    assert "VERIFIED" in run("verify", "--since", home / "checkpoint").stdout
    async with open_host(url, TABLE, "not run again") as host:
        assert await host.store.read(lambda t: t.query("SELECT * FROM notes_all")) == [(*ROW, None)]
        again = "INSERT INTO notes_all (id, body) VALUES (1, ?)"
        with pytest.raises(HookhostError, match="notes_body"):
            await host.store.write(lambda t: t.execute(again, ROW[1:2]))


async def test_a_copy_is_all_or_nothing_and_only_to_an_empty_target(file, postgres, monkeypatch):
    def change(statement):
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(statement)

    def copy_while_written_to(old, new):
        counts = original(old, new)
        change("DELETE FROM notes_all WHERE id = 1")
        return counts

    url, original = postgres.new_store(), transfer._copy_all
    change("INSERT INTO notes_all (id, at) VALUES (1, 'no number')")
    with pytest.raises(HookhostError, match="Nothing was copied, because of the table notes_all"):
        transfer.copy(file, url)
    change("UPDATE notes_all SET at = 1")
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "_copy_all", copy_while_written_to)
        with pytest.raises(HookhostError, match="Stop its servers"):
            transfer.copy(file, url)
    assert transfer.copy(file, url)["notes_all"] == 1
    with pytest.raises(HookhostError, match="not empty"):
        transfer.copy(file, url)
    with pytest.raises(HookhostError, match="must be a postgresql:// URL"):
        transfer.copy(file, "other.db")


async def test_a_backup_of_a_busy_store_is_one_private_file_that_verifies(tmp_path):
    (folder := tmp_path / "back ups").mkdir()
    async with Host.load(plugins=[stub_tool("ping")]) as host:
        await host.call("ping")
        backing_up = asyncio.create_task(asyncio.to_thread(run, "store", "backup", folder / "é.db"))
        while not backing_up.done():
            assert not (await host.call("ping")).is_error
            await asyncio.sleep(0.002)
    assert backing_up.result().returncode == 0
    [copy] = folder.iterdir()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert "VERIFIED" in run("verify", env={"HOOKHOST_RECEIPT_DB": str(copy)}).stdout


async def test_a_backup_that_cannot_be_made_harms_nothing(home, tmp_path):
    assert "There is no store" in run("store", "backup", tmp_path / "copy").stderr
    async with open_host(str(file := home / "hookhost.db")) as host:
        await host.store.write(add(1))
        for target, message in [(file, "left as it is"), (home / "no" / "copy", "No such file")]:
            with pytest.raises(HookhostError, match=message):
                transfer.backup(file, target)
        assert await host.store.read(ids) == [1]
    file.write_bytes(b"damaged" * 1000)
    with pytest.raises(HookhostError, match="corrupt"):
        transfer.backup(file, home / "copy")
    assert list(home.iterdir()) == [file]


async def test_tokens_are_made_listed_and_revoked_while_plugins_are_broken(config, store_location):
    config(f'[host]\nstore = "{store_location}"\n[not_installed]')
    made = run("token", "create", "ops-lead", "--group", "sre", "--expires", "90d")
    [token] = made.stdout.splitlines()
    other = run("token", "create", "intern").stdout.strip()
    host = Host([stub_tool("ping")], config={"host": {"store": store_location}})
    async with serve(host) as url, Poster(url, token) as client, Poster(url, other) as colleague:
        assert (await client.post("ping")).status_code == 200
        revoked = run("token", "revoke", token.split("_")[1])
        assert (await client.post("ping")).status_code == 401
        assert (await colleague.post("ping")).status_code == 200
    listed = run("token", "list", "--json").stdout
    assert [
        (t["actor"], t["groups"], t["state"], bool(t["expires"])) for t in json.loads(listed)
    ] == [
        ("ops-lead", ["sre"], "revoked", True),
        ("intern", [], "active", False),
    ]
    assert "of intern" in run("token", "revoke", other).stdout
    assert token[-64:] not in listed + made.stderr + revoked.stdout


@pytest.mark.parametrize(
    ("args", "dev", "status", "message"),
    [
        (["create", "a\nb"], "", 2, "printable"),
        (["create", "ops-lead", "--expires", "90"], "", 2, "as in 90d"),
        (["create", "ops-lead"], "1", 2, "in memory"),
        (["revoke", "nobody"], "", 1, "No token matches"),
    ],
)
def test_a_token_command_that_cannot_work_says_why(args, dev, status, message):
    done = run("token", *args, env={"HOOKHOST_DEV": dev})
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "[host]\ndisable = ['sentient']",
        "[host]\nactor = '${NOT_SET_ANYWHERE}'\n[not_installed]\n[policy]\nfiles = 3",
    ],
)
def test_commands_that_need_only_the_store_ignore_the_rest_of_the_config(config, tmp_path, text):
    config(text)
    for words in (["token", "create", "a"], ["token", "revoke", "a"], ["store", "backup", "copy"]):
        assert run(*words, cwd=tmp_path).returncode == 0
    config("[host]\nstor = 'other.db'")
    assert "Did you mean 'store'" in run("token", "revoke", "a").stderr
