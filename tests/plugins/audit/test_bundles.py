"""An owner exports a period, and an auditor checks it. Both verifiers give the same verdict."""

import asyncio
import codecs
import json
import shutil
import subprocess
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from hookhost import Result
from hookhost_audit import _export
from hookhost_audit._formats import Checkpoint, Signer
from support import PATIENCE, ROOT, run
from support.audit import audited, command, make_calls, output, sql
from support.bundles import (
    day,
    digest_of,
    export,
    forged,
    lines_of,
    notes_on,
    on_day,
    records_in,
    write_log,
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def verdict(verify_go):
    """COMPLETE, PARTIAL, TAMPERED or UNCHECKED."""

    def check(path, key=None):
        key = (key or output("key")).strip()
        ours = command("verify", "--bundle", path, "--key", key)
        go = subprocess.run(
            [verify_go, key, path], capture_output=True, text=True, timeout=PATIENCE
        )
        said = [[*out.replace(":", "").split(), "UNCHECKED"] for out in (ours.stdout, go.stdout)]
        words = [each[1] if each[0] == "VERIFIED" else each[0] for each in said]
        assert (ours.returncode, words[0]) == (go.returncode, words[1]), (ours, go)
        assert ours.returncode == {"TAMPERED": 1, "UNCHECKED": 2}.get(words[0], 0)
        return words[0]

    return check


def report(path, *options):
    return output("verify", "--bundle", path, "--key", output("key").strip(), *options)


def positions(path):
    return [record["position"] for record in records_in(path)]


def test_an_auditor_needs_no_store_and_gets_none(store_location, config, tmp_path):
    config(f"[host]\nstore = {json.dumps(store_location)}")
    make_calls(("look", {"a": "zebrawood"}), "change", store=store_location)
    whole, key = export(), output("key").strip()
    assert b"zebrawood" not in whole.read_bytes() and b"salt" not in whole.read_bytes()
    assert positions(whole) == list(range(6)) and whole.stat().st_mode & 0o077 == 0
    assert records_in(whole)[-1]["type"] == "log.exported"
    some = export("--since", "1h", "--until", "0s", "--tool", "look", "--content")
    assert positions(some) == [0, 1, 2] and b"zebrawood" in some.read_bytes()
    assert "COMPLETE" in report(export("--since", "1h", "--until", "0s"))

    (empty := tmp_path / "auditor").mkdir()
    env = {"HOME": str(empty), "HOOKHOST_HOME": str(empty / "h"), "HOOKHOST_CONFIG": "missing"}
    done = run("verify", "--bundle", whole.resolve(), "--key", key, env=env, cwd=empty)
    assert done.stdout.startswith("VERIFIED\nCOMPLETE") and "Sealed" in done.stdout
    assert not list(empty.iterdir())
    assert "needs --key" in command("verify", "--bundle", whole).stderr


def test_a_period_cannot_be_cut_or_relabelled(verdict):
    notes_on(1, 2, 3, 4, 5, 6, 7, 8)
    path = export("--since", day(3), "--until", day(6), "--read-only")
    assert positions(path) == [0, 2, 3, 4, 5, 6] and verdict(path) == "COMPLETE"
    assert "Not sealed" in report(path) and verdict(forged(path)) == "COMPLETE"
    for change in [
        {"hide": [4]},
        {"hide": [2]},
        {"hide": [6]},
        {"hide": [2], "first": 4},
        {"hide": [2, 3], "first": 5},
        {"hide": [6], "end": 5},
        {"since": "2020-01-01T00:00:00.000000Z"},
        {"since": None},
        {"until": "2020-01-08T00:00:00.000000Z"},
        {"until": None},
        {"first": 7, "end": 1},
        {"first": 99, "end": 99},
    ]:
        assert verdict(forged(path, **change)) == "TAMPERED", change


def test_an_end_that_no_record_shows_is_not_claimed(verdict):
    notes_on(1, 2)
    Path("early").write_text(early := output("checkpoint"), encoding="utf-8")
    notes_on(3, 4)
    done = command("log", "export", path := Path("open"), "--until", day(20), "--read-only")
    assert "cannot show that it reaches so far" in done.stdout
    assert "nothing of the time after 2020-01-04T12" in report(path)
    assert "until 2020-01-20" in report(export("--until", day(20)))  # Its own record shows it.

    # An older checkpoint makes a shorter log, which is true of its own time only.
    late = "2020-01-04T00:00:00.000000Z"
    assert verdict(forged(path, size=3, checkpoint=early, end=3, until=late)) == "TAMPERED"
    shorter = forged(path, size=3, checkpoint=early, end=3)
    assert "nothing of the time after 2020-01-02T12" in report(shorter)
    Path("now").write_text(output("checkpoint"), encoding="utf-8")
    key = output("key").strip()
    assert command("verify", "--bundle", shorter, "--key", key, "--since", "now").returncode == 1


@pytest.mark.parametrize(
    ("days", "since", "until", "inside"),
    [
        ((1, 5, 2, 6, 9), 4, 8, [2, 3, 4]),
        ((1, 5, 9, 6, 9, 10), 4, 8, [2, 3, 4]),
        ((1, 20, 2, 20, 5, 2, 9), 4, 8, [4, 5, 6]),
        ((2, 9), 4, 8, []),
        ((2, 9, 3, 9), 4, 8, []),
        ((9,), 4, 8, []),
        ((2,), 4, 8, []),
    ],
)
def test_a_period_is_whole_when_empty_or_when_the_clock_was_wrong(
    verdict, days, since, until, inside
):
    notes_on(*days)
    path = export("--since", day(since), "--until", day(until))
    claim = json.loads(lines_of(path)[0])[2]
    assert list(range(claim["first"], claim["end"])) == inside and verdict(path) == "COMPLETE"
    assert ("A clock was wrong" if inside else "there are none") in report(path)


def test_the_seal_stops_a_cut_at_a_record_whose_clock_was_wrong(verdict):
    notes_on(1, 5, 2, 6, 9)
    period, cut = ("--since", day(4), "--until", day(8)), {"hide": [1, 2], "first": 4}
    assert "If a clock was set back" in report(forged(export(*period, "--read-only"), **cut))
    assert verdict(forged(export(*period), **cut)) == "TAMPERED"

    # The key's holder could seal such a cut, so a sealed bundle does not claim more than it proves.
    said = report(export(*period))
    assert "before it is dated 2020-01-01T12" in said and "after it is dated 2020-01-09T12" in said
    assert "The key's holder says that none does" in said and "set back" not in report(export())


def test_a_period_that_ends_before_it_starts_is_no_claim(verdict):
    notes_on(1, 2, 3)
    backwards = {"since": "2020-12-31T00:00:00.000000Z", "until": "2020-01-01T00:00:00.000000Z"}
    assert verdict(forged(export("--read-only"), first=2, end=2, **backwards)) == "UNCHECKED"


def test_what_comes_before_the_signature_cannot_fill_the_memory(monkeypatch):
    write_log(*((1, "look", {"policy": text}) for text in "abc"))
    path = export()
    monkeypatch.setattr("hookhost_audit._bundle.MAX_HELD", 3)
    done = command("verify", "--bundle", path, "--key", output("key").strip())
    assert done.returncode == 2 and "up to 3 keys, policies" in done.stderr


def test_a_call_across_an_edge_comes_with_both_records(verdict):
    async def slow_call():
        async with audited() as host:
            audit = host.plugins["audit"]
            with on_day(1):
                begun = await host.begin_call("outside", {})
            for number in (2, 3, 4, 5, 6):
                with on_day(number):
                    await host.store.write(lambda t: audit.append(t, "acme.note", {}))
            with on_day(7):
                await host.end_call(begun.ticket, Result("done"))

    asyncio.run(slow_call())
    assert positions(early := export("--until", day(3))) == [0, 1, 2, 3, 7]
    assert positions(late := export("--since", day(6), "--until", day(9))) == [0, 1, 5, 6, 7, 8]
    assert verdict(early) == verdict(late) == "COMPLETE"


def test_a_filtered_bundle_is_partial_and_cannot_pass_for_complete(verdict):
    make_calls(("look", {"to": "zebrawood"}), "change", "look")
    done = command("log", "export", "sealed", "--text", "zebrawood")
    assert "PARTIAL: chosen by --text," in done.stdout and verdict(Path("sealed")) == "PARTIAL"
    assert "zebrawood" not in Path("sealed").read_text("utf-8") + output("log", "--all", "--json")
    path = export("--tool", "look", "--read-only")
    assert positions(path) == [0, 1, 2, 5, 6] and "PARTIAL: chosen by --tool look" in report(path)
    for claim in ({}, {"end": 2}, {"first": 6}):
        assert verdict(forged(path, filters={}, **claim)) == "TAMPERED"
    assert verdict(forged(Path("sealed"), hide=[2])) == "TAMPERED"


def test_policy_texts_come_along_from_before_the_period(verify_go):
    def changed(text, of=None, **more):
        return 1, "policy.changed", {"digest": digest_of(of or text), "text": text, **more}

    write_log(
        changed("unused"),
        changed("not it", of="forged"),
        changed("pér", of="pérmit", part=0, parts=2),
        changed("mit", of="pérmit", part=1, parts=2),
        changed("site"),
        (2, "acme.note", {}),
        (3, "look", {"policy": "pérmit", "site_policy": "site"}),
        (3, "look", {"policy": "forged", "site_policy": "never kept"}),
    )
    said = report(path := export("--since", day(3)))
    assert f"{digest_of('pérmit')}: text in records 3, 4." in said
    assert f"{digest_of('site')}: text in record 5." in said and digest_of("unused") not in said
    assert all(f"{digest_of(text)}: NO TEXT" in said for text in ("forged", "never kept"))
    assert positions(path)[:5] == [0, 3, 4, 5, 6]
    go = subprocess.check_output([verify_go, output("key").strip(), path], timeout=PATIENCE)
    assert go.endswith(b"policies=4 without_text=2\n")


def test_a_store_of_the_first_release_exports_with_either_key(home, verdict, monkeypatch):
    shutil.copy((sample := ROOT / "tests/samples/1") / "hookhost.db", home)
    done = command("log", "export", "old", "--content")
    assert "Not sealed" in done.stdout and "NO TEXT" in done.stdout
    for name in ("first.key.txt", "second.key.txt"):
        assert verdict(Path("old"), (sample / name).read_text("utf-8")) == "COMPLETE"
    assert not (home / "keys").exists()


def test_any_key_of_the_log_will_do_but_a_retired_one_cannot_sign_on(home, verdict):
    notes_on(1)
    old, stolen = output("key"), Signer.parse(next(home.glob("keys/*")).read_text().strip())
    before = export("--read-only")
    with on_day(2):
        new = output("key", "rotate")
    notes_on(3, 4, 5)
    path = export("--since", day(5), "--read-only")
    assert verdict(path, old) == verdict(path, new) == "COMPLETE"
    assert "is retired" in output("verify", "--bundle", path, "--key", old.strip())
    assert verdict(before, new) == verdict(path, Signer("other").verifier.text) == "UNCHECKED"

    head = Checkpoint.parse(output("checkpoint"))
    by_thief = stolen.sign(head.size, head.root)
    for key in (old, new):
        assert verdict(forged(path, checkpoint=by_thief), key) == "TAMPERED"
        assert verdict(forged(path, hide=[2]), key) == "TAMPERED"
    assert verdict(forged(path, hide=[2], checkpoint=by_thief), new) == "UNCHECKED"


def test_a_restore_within_the_period_shows_and_cannot_be_hidden(home, verdict):
    notes_on(1, 2, 3)
    output("store", "backup", "backup.db")
    notes_on(4, 5)
    Path("saved").write_text(output("checkpoint"), encoding="utf-8")
    with on_day(6), mock.patch("hookhost_audit._restore.confirm"):
        output("restore", "backup.db")
    notes_on(7, 8)
    path = export("--since", day(2), "--until", day(6), "--read-only")
    assert verdict(path) == "PARTIAL" and "which had reached 6" in report(path)
    assert verdict(forged(path, hide=[5])) == "TAMPERED"
    assert verdict(export("--until", day(3))) == verdict(export("--since", day(7))) == "COMPLETE"
    key = output("key").strip()
    done = command("verify", "--bundle", export(), "--key", key, "--since", "saved")
    assert done.returncode == 1 and "not those of the saved checkpoint" in done.stdout
    assert command("log", "export", "no", "--checkpoint", "saved").returncode == 1


def test_a_checkpoint_from_before_the_period_needs_its_hashes():
    notes_on(1, 1, 1, 1)
    Path("saved").write_text(output("checkpoint"), encoding="utf-8")
    notes_on(*[2] * 8, 3)
    check = ("--key", output("key").strip(), "--since", "saved")
    done = command("verify", "--bundle", export("--since", day(3)), *check)
    assert done.returncode == 2 and "log export --checkpoint" in done.stderr
    for path in (export(), export("--since", day(3), "--checkpoint", "saved")):
        assert "Continues the saved checkpoint of 5" in output("verify", "--bundle", path, *check)


def test_pruned_content_is_counted_and_large_content_is_whole(verdict):
    write_log(
        (1, "look", {}), (5, "look", {"a": "é\n\u2028" * 9000}), (5, "a.b", {"a": "b" * 9000})
    )
    output("log", "prune", "--older-than", day(3))
    path = export("--content")
    assert verdict(path) == "COMPLETE" and "of 1 record. That of 1 more" in report(path)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE audit_log SET record = replace(record, 'note', 'nope') WHERE position = 3",
        "UPDATE audit_log SET time = '2019' WHERE position = 1",
        "DELETE FROM audit_log WHERE position = 2",
        "DELETE FROM audit_log WHERE position = 0",
        "UPDATE audit_head SET size = 2",
    ],
)
def test_a_damaged_log_is_not_exported(damage, tmp_path):
    notes_on(5, 1, 5)
    sql(damage)
    for more in ([], ["--read-only"]):
        done = command("log", "export", "out", "--since", day(4), *more)
        assert (done.returncode, done.stdout) == (1, "") and "TAMPERED" in done.stderr
    assert not list(tmp_path.glob("*out*"))


def test_no_file_is_replaced_or_left_in_part(home, tmp_path):
    assert "no audit log" in command("log", "export", "out").stderr
    assert not (home / "hookhost.db").exists()
    notes_on(1)
    Path("taken").write_text("mine")
    for arguments, cause in [
        (["taken"], "exists"),
        (["nowhere/out"], "Cannot write"),
        (["-"], "name a file"),
        (["out", "--since", day(2), "--until", day(1)], "before --until"),
    ]:
        done = command("log", "export", *arguments)
        assert done.returncode == 2 and cause in done.stderr
    assert sql("SELECT count(*) FROM audit_log") == [(2,)]
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        assert "No space left" in command("log", "export", "out", "--read-only").stderr
    assert Path("taken").read_text() == "mine" and not list(tmp_path.glob("*out*"))


def test_calls_a_prune_and_a_rotation_meanwhile_change_nothing(verdict):
    make_calls("look", "change")
    key, write = output("key"), _export.write

    def after_others(*arguments):
        make_calls("look")
        assert run("key", "rotate").returncode == 0
        sql("DELETE FROM audit_content")
        return write(*arguments)

    with mock.patch.object(_export, "write", after_others):
        path = export("--content")
    assert verdict(path, key) == "COMPLETE" and positions(path) == list(range(6))
    assert sum(line.startswith(b'["content"') for line in lines_of(path)) == 2


def test_a_bundle_that_has_travelled_works_or_names_the_cause(verdict):
    make_calls(("look", {"a": "é"}))
    key = output("key", "rotate").strip()
    data, copy = export("--content").read_bytes(), Path("copy")
    copy.write_bytes(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    assert verdict(copy) == "COMPLETE"
    text, plain = data.decode(), export().read_text("utf-8")
    for changed, cause in [
        (text.encode("utf-16"), "UTF-16"),
        (text.encode("cp1252"), "another encoding"),
        (plain.encode().decode("cp1252").encode(), "another encoding"),
        (data.decode("cp1252").encode(), "another encoding"),
        (data.replace(b"\n", b"\r"), "carriage returns"),
        ("\n".join(textwrap.wrap(text, 200)).encode(), "wrapped"),
        (textwrap.indent(text, "> ").encode(), "quoted"),
        (data + b"-- \nAnn\n", "added lines"),
        (data[:-1], "cut short"),
        (b"", "cut short"),
        (b"\x1f\x8b\x08", "compressed"),
        (output("checkpoint").encode(), "log export"),
        (data.replace(b'bundle",1', b'bundle",2'), "Upgrade"),
        (data[: data.index(b"\n") + 1] + b" " * (2**25 + 9), "over 32 MiB"),
    ]:
        copy.write_bytes(changed)
        done = command("verify", "--bundle", copy, "--key", key)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr, (cause, done)
