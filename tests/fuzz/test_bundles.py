"""A changed bundle is refused, or still says only what is true of the log."""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import strategies as st

from hookhost import HookhostError
from hookhost_audit import _tree
from hookhost_audit._cli.bundles import check_file, findings
from hookhost_audit._formats import Verifier
from support.audit import output
from support.bundles import day, export, lines_of, on_day, with_new_end, write_log
from support.fuzz import ODD_VALUES, fuzz, mutated, spliced

TIMES = st.none() | st.integers(1, 9).map(lambda number: f"2020-01-0{number}T00:00:00.000000Z")
CLAIMS = {
    "since": TIMES,
    "until": TIMES,
    "first": st.integers(0, 16),
    "end": st.integers(0, 16),
    "filters": st.sampled_from([{}, {"tool": "look"}]),
}


@pytest.fixture
def log(tmp_path, monkeypatch):
    """A week's log with a change of key, and bundles of it."""
    monkeypatch.chdir(tmp_path)
    write_log((1, "a.b", {}), (2, "look", {"policy": "a"}), (3, "change", {"n": "é"}))
    with on_day(4):
        output("key", "rotate")
    write_log((5, "change", {}), (6, "a.b", {}), (6, "look", {}), (7, "a.b", {}), (8, "a.b", {}))
    periods = [(), ("--since", day(3), "--until", day(7)), ("--since", day(6)), ("--tool", "look")]
    bundles = [export(*period, "--content", "--read-only") for period in periods]
    bundles += [export(*periods[1]), whole := export("--content")]
    return SimpleNamespace(
        key=Verifier.parse(output("key").strip()),
        bundles=[lines_of(path) for path in bundles],
        lines=lines_of(whole),
        records=[line for line in lines_of(whole) if line.startswith(b"{")],
    )


def line_of(value):
    return json.dumps(value, separators=",:").encode() + b"\n"


def forge(draw, lines, log):
    """One change. Most keep the hashes right, as a forger would."""
    at = draw(st.integers(0, len(lines) - 1))
    line, hows = lines[at], ["claim", "hide", "unseal", "drop", "borrow", "json", "bytes"]
    match draw(st.sampled_from(hows[:2] * 2 + hows)):
        case "claim":
            name = draw(st.sampled_from(list(CLAIMS)))
            *start, claim = json.loads(lines[0])
            value = draw(st.one_of(CLAIMS[name], CLAIMS[name], ODD_VALUES))
            lines[0] = line_of([*start, claim | {name: value}])
        case "hide" if line.startswith(b"{"):
            has_content = lines[at + 1 : at + 2] and lines[at + 1].startswith(b'["content"')
            hidden = line_of(["hash", 1, _tree.leaf_hash(line[:-1]).hex()])
            lines[at : at + 1 + bool(has_content)] = [hidden]
        case "unseal":
            lines[-2] = draw(st.sampled_from(log.bundles))[-2]
        case "drop":
            del lines[at]
        case "borrow":
            other = draw(st.sampled_from(draw(st.sampled_from(log.bundles))))
            lines[at : at + draw(st.integers(0, 1))] = [other]
        case "json":
            lines[at] = line_of(mutated(draw, json.loads(line)))
        case "bytes":
            lines[at] = spliced(draw, line, [b" ", b"\r", b"\n", b"\xff", b"0", b'"', b"\\n"])


@fuzz(400, data=st.data())
def test_a_bundle_that_verifies_is_true(log, data):
    lines = list(data.draw(st.sampled_from(log.bundles)))
    for _ in range(data.draw(st.integers(1, 4))):
        try:
            forge(data.draw, lines, log)
        except (ValueError, TypeError):  # An earlier change has spoilt the line.
            break
    content = b"".join(lines).replace(b"\r\n", b"\n")
    content = with_new_end(content) if b'["end",' in content else content
    (path := Path("forged.jsonl")).write_bytes(content)
    try:
        check = check_file(path, log.key)
    except HookhostError:
        return
    said, lines = "\n".join(findings(check)), lines_of(path)
    for before, line in itertools.pairwise(lines):
        if line.startswith(b"{"):
            assert line in log.records
        elif line.startswith(b'["content"'):
            assert before + line in b"".join(log.lines)
    if check.is_sealed:
        assert any(lines[:-2] == bundle[:-2] for bundle in log.bundles[-2:])
    if said.startswith("COMPLETE"):
        claim = json.loads(lines[0])[2]
        for record in log.records[: check.size]:
            if (claim["since"] or "") <= json.loads(record)["time"] < (claim["until"] or "9"):
                assert record in lines
