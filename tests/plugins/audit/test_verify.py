"""`hookhost verify` against a store that somebody has changed, and the keys behind it."""

import asyncio
import json
import shutil

import pytest

from hookhost_audit import _tree
from hookhost_audit._formats import Signer
from support import run, run_at_terminal
from support.audit import audited, command, id_of, make_calls, on_disk, output, sql


@pytest.fixture
def ids():
    """A log of 13 records: the key, then an intent and an outcome for each of six calls."""
    return make_calls(*["look"] * 6)


def tampered(*options):
    done = command("verify", *options)
    assert (done.returncode, done.stdout.split("\n")[0]) == (1, "TAMPERED"), done
    return done.stdout.split("\n")[1]


def could_not_check(*options):
    done = command("verify", *options)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def rehash(signer=None):
    """Redo every hash, as anyone with the store can, and with a key the signature too."""
    peaks, rows = b"", sql("SELECT position, record FROM audit_log ORDER BY position")
    for position, record in rows:
        peaks, hashes = _tree.append(peaks, position, record.encode())
        sql("UPDATE audit_log SET hashes = ? WHERE position = ?", hashes, position)
    if signer:
        head = len(rows), peaks, signer.sign(len(rows), _tree.root(peaks))
        sql("UPDATE audit_head SET size = ?, peaks = ?, checkpoint = ?", *head)
    return peaks


def own_key(home):
    (path,) = (home / "keys").iterdir()
    return Signer.parse(path.read_text().strip())


EDIT = "UPDATE audit_log SET record = replace(record, 'look', 'peek') WHERE position = 5"


def test_a_sound_log_verifies_and_says_which_key_it_trusted(store_location, config):
    config(f"[host]\nstore = '{store_location}'")
    make_calls("look", ("change", {}, {"session": "s1"}), store=store_location)
    key = output("key").strip()
    assert output("verify").startswith(f"VERIFIED\nRecords: 5\nTrusted key: {key} (from this")
    assert f"{key} (given with --key)" in output("verify", "--key", key)
    assert "2 of them in session s1" in output("verify", "s1")
    assert "no session 's2'" in could_not_check("s2")


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (EDIT, "Record 5 (id {}) was changed"),
        ("UPDATE audit_log SET record = record || ' ' WHERE position = 5", "Record 5 (id"),
        ("UPDATE audit_log SET record = '[]' WHERE position = 5", "Record 5 (id"),
        ("UPDATE audit_log SET record = x'7b7d' WHERE position = 5", "Record 5 (id"),
        ("UPDATE audit_log SET record = CAST(x'ff' AS TEXT) WHERE position = 5", "Record 5 (id"),
        ("UPDATE audit_log SET hashes = 7 WHERE position = 5", "Record 5 (id"),
        ("DELETE FROM audit_log WHERE position = 0", "Record 0 is missing"),
        ("DELETE FROM audit_log WHERE position = 5", "Record 5 is missing"),
        ("DELETE FROM audit_log WHERE position > 10", "Record 11 is missing"),
        ("DELETE FROM audit_log", "Record 0 is missing"),
        *(
            (
                f"INSERT INTO audit_log SELECT {at}, id, type, time, call_id, hashes, record "
                "FROM audit_log WHERE position = 6",
                f"Record {at} (id",
            )
            for at in (-1, 13)
        ),
        (
            "REPLACE INTO audit_log SELECT 10 - position, id, type, time, call_id, hashes, record "
            "FROM audit_log WHERE position IN (4, 6)",
            "Record 4 (id {}) was written as record 6",
        ),
        *(
            (
                f"UPDATE audit_log SET {column} = 'x' WHERE position = 5",
                "Record 5 (id {}) disagrees",
            )
            for column in ("id", "type", "time", "call_id")
        ),
        ("UPDATE audit_content SET content = '{}' WHERE position = 5", "Record 5 (id {}) has cont"),
        ("DELETE FROM audit_content WHERE position = 5", "Record 5 (id {}) has lost its content"),
        ("INSERT INTO audit_content VALUES (6, '{}')", "Record 6 (id {}) has content"),
        ("INSERT INTO audit_content VALUES (99, '{}')", "The store holds content"),
        ("DELETE FROM audit_head", "The signed head"),
        ("UPDATE audit_head SET size = 11", "The signed head"),
        ("UPDATE audit_head SET peaks = 'x'", "The signed head"),
        ("UPDATE audit_head SET checkpoint = 5", "The signed head"),
        ("INSERT INTO audit_head SELECT * FROM audit_head", "The signed head"),
    ],
)
def test_a_changed_store_is_tampered_at_the_first_bad_record(ids, change, verdict):
    sql(change)
    assert tampered().startswith(verdict.format(ids[2]))


def test_a_changed_record_has_no_receipt(ids):
    sql(EDIT.replace("5", "6"))
    done = command("receipt", ids[2])
    assert (done.returncode, done.stdout) == (1, "")


def test_redone_hashes_do_not_fit_the_signed_head(ids):
    sql(EDIT.replace("5", "9"))
    rehash()
    assert tampered().startswith("One of records 8 to 11 was changed")


def test_a_server_never_signs_on_top_of_a_forged_head():
    async def call_before_and_after_the_forgery():
        async with audited() as host:
            for _ in range(3):
                await host.call("look")
            name, size, root, *rest = sql("SELECT checkpoint FROM audit_head")[0][0].split("\n")
            sql(EDIT)
            peaks = rehash()
            root = Signer(name).sign(7, _tree.root(peaks)).split("\n")[2]
            forged = "\n".join([name, size, root, *rest])
            sql("UPDATE audit_head SET peaks = ?, checkpoint = ?", peaks, forged)
            return await host.call("look")

    result = asyncio.run(call_before_and_after_the_forgery())
    assert result.error_code == "hook_failed" and "hookhost verify" in result.text
    assert "not signed" in tampered()
    assert command("checkpoint").returncode == 1


def test_a_log_signed_again_with_another_key_never_verifies(ids, home):
    real = own_key(home).verifier
    forger = Signer(real.name)
    sql("UPDATE audit_log SET record = replace(record, ?, ?)", real.text, forger.verifier.text)
    rehash(forger)
    assert "never signed by" in tampered("--key", real.text)
    assert "is not in" in could_not_check()


def test_a_saved_checkpoint_shows_a_rollback_and_a_rewrite(ids, home, tmp_path):
    saved, backup = tmp_path / "checkpoint", shutil.copy(home / "hookhost.db", tmp_path)
    make_calls("look")
    saved.write_text(output("checkpoint"), encoding="utf-8")
    make_calls("look")
    assert "Continues the saved checkpoint of 15" in output("verify", "--since", saved)

    sql(EDIT)
    rehash(own_key(home))
    assert output("verify").startswith("VERIFIED")
    assert "rewritten" in tampered("--since", saved)

    shutil.copy(backup, home)
    assert "Record 13 is missing" in tampered("--since", saved)
    (home / "hookhost.db").unlink()
    make_calls(*["look"] * 8)
    assert "replaced" in tampered("--since", saved)


def test_without_a_log_or_a_checkpoint_nothing_is_verified_or_created(home, tmp_path):
    assert "no audit log" in could_not_check()
    assert command("checkpoint").returncode == command("receipt", "x").returncode == 2
    (tmp_path / "saved").write_text("hello")
    assert "not a checkpoint" in could_not_check("--since", tmp_path / "saved")
    assert not list(home.iterdir())


def test_prune_drops_old_content_and_the_log_still_verifies(store_location, config, home):
    config(f"[host]\nstore = '{store_location}'")
    (old,) = make_calls(("look", {"text": "plums"}), store=store_location)
    assert "of 0 records" in output("log", "prune", "--older-than", "90d")
    (young,) = make_calls(("look", {"text": "pears"}), store=store_location)
    cutoff = json.loads(output("log", "show", young, "--json"))["records"][0]["time"]
    assert "of 1 records" in output("log", "prune", "--older-than", cutoff)
    assert b"plums" not in on_disk(home)
    assert "no longer kept" in output("log", "show", old)
    assert "pears" in output("log", "show", young)
    assert json.loads(output("log", "--all", "--json"))[-1]["data"]["below"] == 3
    assert output("verify").startswith("VERIFIED")
    assert output("receipt", old)


def test_prune_covers_up_nothing(ids):
    output("log", "prune", "--older-than", "0s")
    make_calls("look")
    sql("DELETE FROM audit_content")
    assert command("log", "prune", "--older-than", "0s").returncode == 1
    assert tampered().startswith("Record 14 ")
    sql("""UPDATE audit_log SET record = replace(record, '"below":13', '"below":99')""")
    assert tampered().startswith("Record 13 ")


def test_the_key_is_private_and_outside_the_store(ids, home):
    (path,) = (home / "keys").iterdir()
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes().strip()[-44:] not in (home / "hookhost.db").read_bytes()
    assert "chmod 600" not in str(asyncio.run(health()))
    path.chmod(0o644)
    assert "chmod 600" in str(asyncio.run(health()))


async def health(**settings):
    async with audited(**settings) as host:
        return await host.plugins["audit"].check_health()


async def attempt(**settings):
    async with audited(**settings) as host:
        return await host.call("look")


def test_a_log_whose_key_is_gone_is_an_error_and_no_fresh_start(store_location, config, home):
    config(f"[host]\nstore = '{store_location}'")
    key = output("key").strip()
    shutil.rmtree(home / "keys")
    result = asyncio.run(attempt(store=store_location))
    assert result.error_code == "hook_failed" and "Restore the key" in result.text
    assert asyncio.run(health(store=store_location))[0].status == "problem"
    assert command("key").returncode == command("key", "rotate").returncode == 2
    assert "Restore the key" in could_not_check()
    assert output("verify", "--key", key).startswith("VERIFIED\nRecords: 1\n")
    assert not (home / "keys").exists()


def test_after_rotation_old_receipts_verify_and_so_does_the_log_from_any_key(ids, home, tmp_path):
    receipt, saved, keys = tmp_path / "receipt", tmp_path / "saved", [output("key").strip()]
    receipt.write_text(output("receipt", ids[0]), encoding="utf-8")
    saved.write_text(output("checkpoint"), encoding="utf-8")
    for _ in range(2):
        keys.append(output("key", "rotate").strip())
        make_calls("look")
    assert output("key").strip() == own_key(home).verifier.text == keys[-1]
    assert output("verify-receipt", receipt, "--key", keys[0])
    for key in keys:
        assert "\n  ".join(keys) in output("verify", "--key", key, "--since", saved)

    sql(EDIT)
    rehash(own_key(home))
    assert "the old key did not sign" in tampered("--key", keys[0])


async def test_a_running_server_follows_a_rotation_by_another_process(store_location, config):
    config(f"[host]\nstore = '{store_location}'")
    async with audited(store=store_location) as host:
        await host.call("look")
        new = run("key", "rotate").stdout.strip()
        assert await host.plugins["audit"].prove(id_of(await host.call("look")))
    assert run("verify", "--key", new).returncode == 0


def test_replicas_share_a_key_from_a_file_or_the_environment(config, home, monkeypatch):
    file = home / "team.key"
    assert "team.key" in asyncio.run(attempt(key_file=str(file))).text
    first = output("key", "generate", file, "--name", "example.com/tools").strip()
    assert first.startswith("example.com/tools+") and file.stat().st_mode & 0o777 == 0o600
    make_calls("look", key_file=str(file))
    monkeypatch.setenv("HOOKHOST_KEY", file.read_text())
    make_calls("look", key="${HOOKHOST_KEY}")
    assert "replicas all need the same" in asyncio.run(attempt()).text

    config("[audit]\nkey_file = 'team.key'")
    assert "key generate" in command("key", "rotate").stderr
    second = output("key", "generate", file).strip()
    make_calls("look", key_file=str(file))
    assert output("key").strip() == first
    assert output("key", "rotate").strip() == second
    assert output("verify", "--key", first).startswith("VERIFIED\nRecords: 8\n")
    assert not (home / "keys").exists()


def test_a_bad_key_is_never_quoted_or_overwritten(home):
    almost = Signer("a").text[:-1]
    assert almost[-20:] not in asyncio.run(attempt(key=almost)).text
    (home / "notes.txt").write_text("precious")
    assert command("key", "generate", home / "notes.txt").returncode == 2
    assert command("key", "generate", home / "new.key", "--name", "a b").returncode == 2
    assert (home / "notes.txt").read_text() == "precious"


def test_two_stores_in_one_home_have_a_key_each(ids, tmp_path, monkeypatch):
    first = output("key")
    with monkeypatch.context() as patch:
        patch.setenv("HOOKHOST_RECEIPT_DB", str(tmp_path / "other.db"))
        assert output("key", "rotate").split("+")[0] != first.split("+")[0]
    assert (tmp_path / "other.db").exists()
    assert output("verify").startswith("VERIFIED\nRecords: 13\n")


def test_a_long_verify_shows_progress_on_a_terminal_only():
    async def fill():
        async with audited() as host:
            append = host.plugins["audit"].append
            await host.store.write(lambda t: [append(t, "a.b", {}) for _ in range(5000)])

    asyncio.run(fill())
    assert "Verifying 5,001 records: 100%" in run_at_terminal("verify", typed="").stdout
    assert command("verify").stderr == ""


def test_a_row_that_the_scan_would_pass_over_is_tampering(ids):
    sql("CREATE TABLE keyless AS SELECT * FROM audit_log")
    sql("DROP TABLE audit_log")
    sql("ALTER TABLE keyless RENAME TO audit_log")
    excuse = json.dumps({"type": "prune", "data": {"below": 99}})
    sql("INSERT INTO audit_log VALUES (NULL, 'x', 'prune', '', NULL, x'', ?)", excuse)
    sql("DELETE FROM audit_content")
    assert "no position of its own" in tampered()


def test_a_bad_byte_cannot_pass_for_the_replacement_character():
    make_calls("caf\ufffd")
    sql("UPDATE audit_log SET record = replace(record, ?, CAST(x'ff' AS TEXT))", "\ufffd")
    assert tampered().startswith("Record 1 ")


def test_an_emptied_log_is_tampered_against_a_checkpoint(ids, tmp_path):
    (saved := tmp_path / "saved").write_text(output("checkpoint"), encoding="utf-8")
    for table in ("audit_log", "audit_content", "audit_head"):
        sql(f"DELETE FROM {table}")
    assert "counts 13 records" in tampered("--since", saved)
    assert "no audit log in" in could_not_check()


def test_a_secret_of_the_config_is_kept_by_its_name(config, monkeypatch):
    monkeypatch.setenv("API_KEY", "9f8e7d6c5b4a")
    config("[commands.fetch]\nargv = ['test', 'key=${API_KEY}', '=', 'key=9f8e7d6c5b4a']")
    assert run("call", "fetch").returncode == 0
    shown = output("log", "show", json.loads(output("log", "--json"))[0]["id"])
    assert "key=${API_KEY}" in shown and "9f8e" not in shown
