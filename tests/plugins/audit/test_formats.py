"""The tree, the JSON and the text formats, against public vectors and other people's code."""

import asyncio
import base64
import contextlib
import json
import shutil
import subprocess

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from hookhost_audit import _tree
from hookhost_audit._canonical import canonical, slowly
from hookhost_audit._formats import (
    Checkpoint,
    Signer,
    Tampered,
    Verifier,
    check_receipt,
    write_receipt,
)
from support import PATIENCE, ROOT, run
from support.audit import audited, command, make_calls, output

VECTORS = ROOT.parent / "shared" / "vectors"
needs_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason="needs the public test vectors")
SIGNER = Signer("example.com/log", bytes(range(32)))


def grow(leaves):
    """The root and every audit path of a tree."""
    peaks, stored = b"", {}
    for size, leaf in enumerate(leaves):
        peaks, stored[size] = _tree.append(peaks, size, leaf)
    paths = [_tree.prove_inclusion(n, len(leaves), lambda _: stored) for n in range(len(leaves))]
    return _tree.root(peaks), paths


def test_every_proof_up_to_100_leaves_holds_and_fails_with_any_hash_changed():
    for size in range(1, 101):
        leaves = [b"leaf %d" % n for n in range(size)]
        root, paths = grow(leaves)
        for index, (leaf, path) in enumerate(zip(leaves, paths, strict=True)):
            assert _tree.check_inclusion(leaf, index, size, path, root)
            assert not _tree.check_inclusion(b"other", index, size, path, root)
            assert not _tree.check_inclusion(leaf, index + 1, size, path, root)
            assert not _tree.check_inclusion(leaf, index, size, path, root[::-1])
            assert not _tree.check_inclusion(leaf, index, size, [*path, root], root)
            for at, good in enumerate(path):
                changed = [*path[:at], bytes([good[0] ^ 1]) + good[1:], *path[at + 1 :]]
                assert not _tree.check_inclusion(leaf, index, size, changed, root)


@needs_vectors
def test_the_tree_agrees_with_the_rfc_6962_vectors():
    tree = json.loads((VECTORS / "rfc6962" / "tree.json").read_bytes())
    leaves = [*map(bytes.fromhex, tree["leaves_hex"])]
    assert [grow(leaves[:size])[0].hex() for size in range(9)] == tree["roots_hex_by_size"]
    for number in range(5):
        case = json.loads((VECTORS / "rfc6962" / f"inclusion-{number}.json").read_bytes())
        path = grow(leaves[: case["treeSize"]])[1][case["leafIdx"]]
        assert path == [*map(base64.b64decode, case["proof"] or [])]


@needs_vectors
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_json_agrees_with_the_rfc_8785_vectors(name):
    value = json.loads((VECTORS / "rfc8785" / "input" / f"{name}.json").read_bytes())
    assert canonical(value) == (VECTORS / "rfc8785" / "output" / f"{name}.json").read_bytes()


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(1 - 2**53, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.floats(-1, 1)
    | st.text()
)
KEYS = st.text('ab"\n\x7f') | st.text("a\uffff\U00010000")


@settings(max_examples=300)
@given(
    st.recursive(
        SCALARS,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
        max_leaves=8,
    )
)
def test_both_encoders_agree_with_the_rfc8785_library(value):
    assert canonical(value) == slowly(value) == rfc8785.dumps(value)


def test_long_lists_and_strings_are_encoded_in_pieces_that_fit_together():
    value = {"items": [*range(300), 1.0, *range(300)], "text": "é\n\U00010000" * 10**5}
    assert canonical(value) == rfc8785.dumps(value)


def test_what_rfc_8785_cannot_say_has_a_fixed_stand_in():
    value = [2**53, float("nan"), "\ud800", {"\udc00": float("inf")}]
    assert canonical(value).decode() == '["9007199254740992",null,"\ufffd",{"\ufffd":null}]'


def edited(text):
    """The text with a short stretch replaced."""
    return st.builds(
        lambda at, drop, new: text[:at] + new + text[at + drop :],
        st.integers(0, len(text)),
        st.integers(0, 3),
        st.text(max_size=2) | st.text("\n+= 01AQ—", max_size=2),
    )


ROOT_OF_5, PATHS = grow([b'{"n":%d}' % n for n in range(5)])
RECEIPT = write_receipt(b'{"n":2}', 2, PATHS[2], SIGNER.sign(5, ROOT_OF_5))


@settings(max_examples=1000)
@given(edited(RECEIPT))
def test_no_changed_receipt_verifies(text):
    try:
        record, _, _ = check_receipt(text, SIGNER.verifier)
    except (Tampered, ValueError):
        assert text != RECEIPT
    else:
        assert (text, record) == (RECEIPT, b'{"n":2}')


@given(edited(SIGNER.text), edited(SIGNER.verifier.text), st.text())
def test_no_changed_key_parses(private, public, noise):
    with contextlib.suppress(ValueError):
        assert Signer.parse(private).text == SIGNER.text
    with contextlib.suppress(ValueError):
        assert Verifier.parse(public).text == SIGNER.verifier.text
    with pytest.raises(ValueError):
        Checkpoint.parse(noise)


def test_a_witness_may_add_its_signature():
    cosigned = RECEIPT + Signer("witness.example").sign(5, ROOT_OF_5).partition("\n\n")[2]
    assert check_receipt(cosigned, SIGNER.verifier)[1] == 2


@pytest.fixture
def receipt(tmp_path):
    path = tmp_path / "call.tlog-proof"
    path.write_text(output("receipt", make_calls("look", "change")[0]), encoding="utf-8")
    return path


def test_a_receipt_verifies_with_no_store_and_no_config(receipt, home):
    key = output("key").strip()
    shutil.rmtree(home)
    done = run("verify-receipt", receipt, "--key", key, env={"HOOKHOST_CONFIG": "missing.toml"})
    verdict, _, record = done.stdout.split("\n", 2)
    assert (done.returncode, verdict, json.loads(record)["tool"]) == (0, "VERIFIED", "look")
    assert not home.exists()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode().decode("cp437").replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: f"\n{text.rstrip()}  ".encode(),
    ],
    ids=["notepad", "utf-16", "powershell", "ansi", "pasted"],
)
def test_files_are_read_as_people_save_them(receipt, tmp_path, save):
    key, saved = tmp_path / "key.txt", tmp_path / "checkpoint.txt"
    key.write_bytes(save(output("key")))
    saved.write_bytes(save(output("checkpoint")))
    receipt.write_bytes(save(receipt.read_text(encoding="utf-8")))
    assert output("verify-receipt", receipt, "--key", key).startswith("VERIFIED\n")
    assert output("verify", "--since", saved, "--key", key).startswith("VERIFIED\n")


def test_an_unverified_receipt_never_exits_with_0(receipt, tmp_path):
    key, text = output("key").strip(), receipt.read_text(encoding="utf-8")
    wrong_key = command("verify-receipt", receipt, "--key", SIGNER.verifier.text)
    assert (wrong_key.returncode, wrong_key.stdout) == (2, "")
    assert "names another key" in wrong_key.stderr
    for bad_key in (key[:-2], SIGNER.text, ""):
        assert command("verify-receipt", receipt, "--key", bad_key).returncode == 2
    assert command("verify-receipt", tmp_path / "missing", "--key", key).returncode == 2
    for changed, status in [
        (text.replace("index 2", "index 1"), 1),
        (text.replace("extra eyJ", "extra eyK"), 1),
        (text[:200], 2),
        ("", 2),
        ("x" * (2**24 + 1), 2),
    ]:
        receipt.write_text(changed, encoding="utf-8")
        assert command("verify-receipt", receipt, "--key", key).returncode == status


def test_go_accepts_every_receipt_and_refuses_a_changed_one(tmp_path, verify_go):
    async def prove_as_it_grows():
        async with audited() as host:
            audit, ids, proofs = host.plugins["audit"], [], []
            for size in range(1, 34):
                ids.append(await host.store.write(lambda t: audit.append(t, "a.b", {"é": 1.5})))
                proofs += [await audit.prove(each) for each in (ids if size > 30 else ids[-1:])]
            return proofs

    proofs, key = asyncio.run(prove_as_it_grows()), output("key").strip()
    files = [tmp_path / f"{number}.tlog-proof" for number in range(len(proofs))]
    for file, proof in zip(files, proofs, strict=True):
        file.write_text(proof.receipt, encoding="utf-8")
    done = subprocess.run([verify_go, key, *files], capture_output=True, timeout=PATIENCE)
    assert done.stdout.splitlines() == [b"VERIFIED " + rfc8785.dumps(p.record) for p in proofs]

    files[0].write_text(proofs[0].receipt.replace("extra eyJ", "extra eyK"), encoding="utf-8")
    done = subprocess.run([verify_go, key, files[0]], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout.split()[0]) == (1, b"TAMPERED")
