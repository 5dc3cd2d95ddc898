"""`verify` warns of calls that went against the log's own approvals and freezes."""

import re

from support import run_at_terminal
from support.audit import command, output
from support.bundles import day, export, write_log


def warned(text):
    return [int(position) for position in re.findall(r"WARNING: record (\d+)", text)]


def test_calls_against_a_freeze_or_without_their_approval_are_named(tmp_path, monkeypatch):
    def approved(request, **more):
        data = {"request": request, "kind": "call", "tool": "look", "requester": "mcp-user"}
        return 2, "approval.approved", data | {"decided_by": "ann", **more}

    def call(request, state="approved", by="ann"):
        return 2, "look", {"approval": {"request": request, "state": state, "decided_by": by}}

    monkeypatch.chdir(tmp_path)
    # As a server of the first release, which knows no freeze.
    monkeypatch.setattr("hookhost_freeze._plugin.Freezes._admit", lambda *_: None)
    write_log(
        (1, *approved("early")[1:]),
        call("early"),
        call("early"),  # 4: a second use.
        call("none"),  # 6
        approved("a"),
        call("a", by="bob"),  # 9
        approved("b", remembered={}),
        call("b", "remembered"),
        (2, "approval.withdrawn", {"request": "b"}),
        call("b", "remembered"),  # 15
        (2, "freeze.set", {"id": "f", "actor": None, "tool": "ch*"}),
        (2, "look", {}),
        (2, "change", {}),  # 20
        (2, "freeze.lifted", {"id": "f"}),
        (2, "change", {}),
    )
    assert warned(output("verify")) == [4, 6, 9, 15, 20]
    for options, expected in [
        ([], [4, 6, 9, 15, 20]),
        (["--since", day(2)], [4, 9, 15, 20]),
        (["--tool", "look"], []),
    ]:
        said = output("verify", "--bundle", export(*options), "--key", output("key").strip())
        assert warned(said) == expected
    monkeypatch.setattr("hookhost_audit._violations._MOST_FREEZES", 0)
    assert warned(said := output("verify")) == [4, 6, 9, 15] and "after record 17 were not" in said


def test_real_approvals_and_freezes_give_no_warning(config):
    config('[commands.go]\nargv = ["true"]\n[approval]\ntools = ["go"]')
    assert command("call", "go").returncode == 1
    request = re.search(r'"id": "([^"]+)', output("approvals", "--json"))[1]
    assert run_at_terminal("approve", request, typed="y").returncode == 0
    output("call", "go")
    output("freeze")
    assert command("call", "go").returncode == 1
    assert "WARNING" not in output("verify")
