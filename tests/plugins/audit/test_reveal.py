"""`receipt --reveal` proves a call's kept arguments, and nothing else of it."""

import json
import re
import shutil
import subprocess
import textwrap

import pytest

from hookhost import hookimpl
from hookhost_audit._formats import Checkpoint, Signer
from support import PATIENCE, ROOT
from support.audit import command, make_calls, output, sql


class Redacts:
    @hookimpl
    async def redact(self, value):
        if "crash" in str(value):
            raise RuntimeError
        return json.loads(json.dumps(value).replace("hunter2", "[secret]"))


@pytest.fixture
def checked(tmp_path):
    def check(receipt):
        (tmp_path / "receipt").write_text(receipt, encoding="utf-8")
        return command("verify-receipt", tmp_path / "receipt", "--key", output("key").strip())

    return check


def revealed(receipt):
    return json.loads(re.search(r"(?m)^reveal (.*)", receipt)[1])


@pytest.mark.parametrize(
    ("call", "settings", "state", "text", "words"),
    [
        (("look", {"b": 1.0, "a": "é\n"}), {}, "exact", '{"a":"é\\n","b":1}', "exactly"),
        (("unknown", {"n": 2**70}), {}, "exact", f'{{"n":"{2**70}"}}', "exactly"),
        (("look", {"a": "hunter2"}), {}, "redacted", '{"a":"[secret]"}', "redacted"),
        (("look", {"a": "é" * 9}), {"max_bytes": 9}, "cut", '{"a":"é', "only their start"),
        (("look", {"a": "crash"}), {}, "withheld", None, "never kept"),
        (("private", {"a": 1}), {}, "unkept", None, "never kept"),
        (("look", {"a": 1}), {"keep_arguments": False}, "unkept", None, "never kept"),
        (("look", {"a": 1}), {}, "pruned", None, "pruned"),
    ],
)
def test_a_receipt_says_what_was_kept(
    checked, verify_go, tmp_path, call, settings, state, text, words
):
    (audit_id,) = make_calls(call, plugins=[Redacts()], **settings)
    if state == "pruned":
        output("log", "prune", "--older-than", "0s")
    made = command("receipt", audit_id[-8:], "--reveal")
    assert (words in made.stderr) == (state != "exact")
    assert (revealed(made.stdout)["state"], revealed(made.stdout).get("arguments")) == (state, text)
    done = checked(made.stdout)
    assert (
        done.stdout.startswith("VERIFIED") and words in done.stdout and (text or "") in done.stdout
    )
    assert ("word of the key's holder" in done.stdout) == (text is None)
    go = [verify_go, output("key").strip(), tmp_path / "receipt"]
    assert f"}} {state}".encode() in subprocess.check_output(go, timeout=PATIENCE)


def test_the_calls_salt_and_result_stay_hidden_and_a_plain_receipt_stays_plain(checked):
    _, audit_id = make_calls(("look", {"a": "other"}), ("look", {"a": 1}), keep_results=True)
    receipt, plain = output("receipt", audit_id, "--reveal"), output("receipt", audit_id)
    assert set(revealed(receipt)) == {"version", "position", "state", "arguments", "salt"}
    assert all(
        json.loads(kept)["salt"] not in receipt
        for (kept,) in sql("SELECT content FROM audit_content")
    )
    assert receipt.startswith(plain[: plain.index("\n\n— ")]) and "reveal" not in plain
    assert "The arguments" not in checked(plain).stdout
    for travelled in (textwrap.indent(receipt, "> ", bool), textwrap.indent(receipt, "   ")):
        assert checked("\ufeff" + travelled.replace("\n", "\r\n")).returncode == 0
    done = checked(receipt.replace('"state": ', '"state":\n'))
    assert done.returncode == 2 and "wrapped" in done.stderr


@pytest.mark.parametrize(
    ("tool", "lie"),
    [
        ("look", {"arguments": '{"a":2}'}),
        ("look", {"state": "redacted"}),
        ("look", {"salt": ""}),
        ("look", {"position": 1}),
        ("private", {"state": "exact", "arguments": '{"a":2}'}),
        ("private", {"state": "exact", "arguments": '{"a":2}', "salt": "00" * 16}),
    ],
)
def test_not_even_the_key_can_reveal_other_arguments(checked, verify_go, home, tmp_path, tool, lie):
    (audit_id,) = make_calls((tool, {"a": 1}))
    receipt = output("receipt", audit_id, "--reveal")
    proof, _, signed = receipt.partition("\n\n")
    head, key = (
        Checkpoint.parse(signed),
        Signer.parse(next(home.glob("keys/*")).read_text().strip()),
    )
    line = f"reveal {json.dumps(revealed(receipt) | lie)}\n"
    assert checked(f"{proof}\n\n{key.sign(head.size, head.root, line)}").returncode == 1
    go = [verify_go, key.verifier.text, tmp_path / "receipt"]
    assert subprocess.run(go, capture_output=True, timeout=PATIENCE).returncode == 1


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE audit_content SET content = replace(content, 'true', 'false')",
        "DELETE FROM audit_content",
        "UPDATE audit_log SET record = replace(record, 'content_digest', 'x') WHERE position = 1",
    ],
)
def test_changed_or_lost_content_is_not_signed(damage):
    (audit_id,) = make_calls(("look", {"a": True}))
    sql(damage)
    done = command("receipt", audit_id, "--reveal")
    assert (done.returncode, done.stdout) == (1, "")


def test_a_call_of_the_first_release_is_proven_by_its_own_salt(checked, verify_go, home, tmp_path):
    sample = ROOT / "tests/samples/1"
    shutil.copy(sample / "hookhost.db", home)
    shutil.copytree(sample / "keys", home / "keys")
    (audit_id,), *_ = sql("SELECT id FROM audit_log JOIN audit_content USING (position)")
    made = command("receipt", audit_id, "--reveal")
    assert "shows its salt" in made.stderr and "proves the text" in checked(made.stdout).stdout
    go = [verify_go, output("key").strip(), tmp_path / "receipt"]
    assert revealed(made.stdout)["state"].encode() in subprocess.check_output(go, timeout=PATIENCE)
    ((first,),) = sql("SELECT id FROM audit_log WHERE position = 0")
    assert "not a call" in command("receipt", first, "--reveal").stderr
