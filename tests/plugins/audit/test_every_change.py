"""No single change to a bundle or a revealing receipt gets past either verifier."""

import subprocess
from pathlib import Path

import pytest

from hookhost import HookhostError
from hookhost_audit._cli.bundles import check_file
from hookhost_audit._files import read_text
from hookhost_audit._formats import Verifier
from hookhost_audit._reveal import check_saved
from support import PATIENCE
from support.audit import make_calls, output
from support.bundles import day, export, lines_of, on_day, with_new_end, write_log

pytestmark = pytest.mark.slow


def changes(parts, flip, start=0, end=None):
    """Each of some bytes or lines changed, dropped, doubled, swapped with the next, or cut at."""
    for at in range(start, len(parts) if end is None else end):
        before, this, after = parts[:at], parts[at : at + 1], parts[at + 1 :]
        yield before + flip(this) + after
        yield before + after
        yield before + this + this + after
        yield before + after[:1] + this + after[1:]
        yield before


def byte_changes(data, start=0, end=None):
    return set(changes(data, lambda byte: bytes([byte[0] ^ 1]), start, end)) - {data}


def line_changes(data):
    lines = data.splitlines(keepends=True)
    return set(map(b"".join, changes(lines, lambda _: [b"\n"]))) - {data}


@pytest.fixture
def accepted(verify_go, tmp_path, monkeypatch):
    """Those of some files' contents that our verifier accepts, and those that Go's does."""
    monkeypatch.chdir(tmp_path)

    def by_each(contents, check):
        key, files = output("key").strip(), {Path(str(n)): data for n, data in enumerate(contents)}
        for path, data in files.items():
            path.write_bytes(data)
        ours, trusted = set(), Verifier.parse(key)
        with open("go", "wb") as out, subprocess.Popen([verify_go, key, *files], stdout=out) as go:
            for path, data in files.items():
                try:
                    check(path, trusted)
                except (HookhostError, ValueError):
                    continue
                ours.add(data)
            go.wait(PATIENCE)
        said = zip(files.values(), Path("go").read_bytes().split(b"\n")[:-1], strict=True)
        return ours, {data for data, line in said if line.startswith(b"VERIFIED")}

    return by_each


def test_every_change_to_a_bundle_is_refused(accepted):
    write_log((1, "a.b", {}))
    with on_day(2):
        output("key", "rotate")
    write_log((3, "unknown", {}))
    options = ("--since", day(3), "--content")
    unsealed, sealed = export(*options, "--read-only"), export(*options).read_bytes()
    assert {line[:4] for line in lines_of(unsealed)} >= {b'["ha', b'["co', b'{"ac', b'["ch'}
    header, *_, end = map(len, lines_of(unsealed))
    unsealed = unsealed.read_bytes()
    body_end = len(unsealed) - end

    # The forger mends the last line's digest. Only a seal then guards the header, which without
    # one may be changed into another true claim, and the lines that a bundle need not have.
    mended = byte_changes(unsealed, header, body_end) | byte_changes(sealed, 0, header)
    mended |= line_changes(sealed)
    tried = {with_new_end(data) if b'["end",' in data else data for data in mended}
    tried |= byte_changes(unsealed, 0, header) | byte_changes(unsealed, body_end)
    tried |= line_changes(unsealed)
    assert len(tried) > 4 * len(unsealed)
    genuine = {sealed, unsealed}
    assert accepted(tried | genuine, check_file) == (genuine, genuine)


def test_every_change_to_a_revealing_receipt_is_refused(accepted):
    (audit_id,) = make_calls(("unknown", {"a": "é b"}))
    receipt = output("receipt", audit_id, "--reveal").encode()
    tried = {receipt} | byte_changes(receipt) | line_changes(receipt)
    for passed in accepted(tried, lambda path, key: check_saved(read_text(path, "receipt"), key)):
        # A note may repeat a signature, and white space at the ends of lines is layout.
        assert receipt in passed
        assert all({*data.split()} == {*receipt.split()} for data in passed)
        assert all(b'"{\\"a\\":\\"\\u00e9 b\\"}"' in data for data in passed)
