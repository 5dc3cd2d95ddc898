"""`hookhost log` and `log show`."""

import json
import subprocess

import pytest

from hookhost import Denied, hookimpl
from support import HOOKHOST, PATIENCE
from support.audit import command, make_calls, output, sql


class Guard:
    def __init__(self, host):
        self.host = host

    @hookimpl
    async def check_call(self, call):
        call.note("tool", "change")
        if call.tool == "change":
            append = self.host.plugins["audit"].append
            await self.host.store.write(lambda t: append(t, "guard.said", {"no": 1}, call=call))
            raise Denied("Not on a Friday.", code="frozen")


def listed(*options):
    return [record["id"] for record in json.loads(output("log", "--json", *options))]


def test_each_filter_chooses_exactly_its_calls(store_location, config):
    config(f"[host]\nstore = '{store_location}'")
    ids = make_calls(
        ("look", {}, {"actor": "a_%!\\é", "session": "s1"}),
        ("change", {}, {"actor": "A_%!\\é", "session": "s1"}),
        "look",
        plugins=[Guard],
        store=store_location,
    )
    assert listed() == listed("--since", "1h") == listed("--since", "2001-02-03") == ids
    assert listed("--tool", "change") == listed("--outcome", "refused") == [ids[1]]
    assert listed("--actor", "a_%!\\é") == listed("--session", "s1", "--tool", "look") == [ids[0]]
    assert listed("--since", "2999-01-01T00:00Z") == listed("--outcome", "unfinished") == []
    assert listed("--limit", 2) == ids[1:]
    assert "--limit shows more" in command("log", "--limit", 2).stderr
    assert len(listed("--all")) == 5


def test_the_table_is_readable_and_cannot_steer_a_terminal():
    assert output("log") == "No calls are on record yet.\n"
    refused, hostile = make_calls("change", "\x1b[2J\nok", plugins=[Guard])
    header, first, second = output("log").splitlines()
    assert header.split() == ["TIME", "TOOL", "ACTOR", "OUTCOME", "TOOK", "ID", "CAUSE", "WHAT"]
    assert first.split()[2:5] + first.split()[7:] == [
        *("change", "mcp-user", "refused"),
        *(refused, "frozen", "(guard)", "n=0"),
    ]
    assert r"\x1b[2J\nok" in second and r"\x1b[2J\nok" in output("log", "show", hostile)


def test_show_has_the_record_its_content_and_what_belongs_to_it():
    (refused,) = make_calls("change", plugins=[Guard])
    shown = output("log", "show", f"urn:aevum:audit:{refused}")
    for part in ("Not on a Friday.", '{"n": 0}', "guard.said", "frozen"):
        assert part in shown
    (linked,) = json.loads(output("log", "show", refused, "--json"))["linked"]
    assert '{"no": 1}' in output("log", "show", linked["id"])
    assert output("receipt", linked["id"]).startswith("c2sp.org/tlog-proof@v1\n")


def test_config_may_stand_before_the_subcommand(tmp_path):
    (tmp_path / "other.toml").write_text("[host]\nstore = 'other.db'")
    (there,) = make_calls("look", store=str(tmp_path / "other.db"))
    assert there in output("log", "--config", tmp_path / "other.toml", "show", there)


@pytest.mark.parametrize(
    "args",
    [
        ["--since", "last week"],
        ["--since", "99999999999d"],
        ["--outcome", "fine"],
        ["--limit", "0"],
        ["show", "nothing"],
        ["prune"],
        ["--tool", "look", "prune", "--older-than", "1d"],
    ],
)
def test_wrong_usage_exits_with_2(args):
    done = command("log", *args)
    assert (done.returncode, done.stdout) == (2, "") and done.stderr


def test_a_damaged_record_is_a_failed_check():
    make_calls("look")
    sql("UPDATE audit_log SET record = '{' WHERE position = 2")
    done = command("log")
    assert done.returncode == 1 and "hookhost verify" in done.stderr


def test_follow_prints_calls_as_they_are_made():
    (old,) = make_calls("look")
    args = [HOOKHOST, "log", "--follow", "--json", "--outcome", "ok"]
    with subprocess.Popen(args, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["id"] == old
            new = make_calls("unknown", "look", "look")[1:]
            assert [json.loads(follower.stdout.readline())["id"] for _ in new] == new
        finally:
            follower.terminate()
            follower.wait(PATIENCE)
