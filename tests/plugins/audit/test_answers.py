"""What the log answers about a working day: what was done, by which session, and why not."""

import asyncio
import contextlib
import fcntl
import importlib.util
import json
import os
import pty
import re
import struct
import subprocess
import termios
import unicodedata

import pytest

from hookhost import Caller, Denied, Effect, Host, Result, hookimpl
from support import HOOKHOST, PATIENCE, need, run_at_terminal
from support.audit import audited, command, make_calls, output

MORNING, EVENING = "3f2b8c1e-77aa-4c0d-9e51-0b6d5a1c9f42", "3f2b0000111122223333444455556666"
RULES = """permit (principal, action, resource);
@id("no-locks")
forbid (principal, action == Action::"write", resource) when { resource.name like "*.lock" };
@approval
forbid (principal, action, resource == Tool::"deploy");
"""
DAY = {
    "read": ("read_file", {"path": "src/a.py"}, "ok"),
    "edit": ("edit_file", {"path": "src/[id].py", "text": 'Größe "100%"'}, "ok"),
    "large": ("write_file", {"content": "x" * 70_000, "path": "big.txt"}, "ok"),
    "test": ("Bash", {"command": "pytest -q\ngit status"}, "failed"),
    "secret": ("Bash", {"command": "curl https://ann:hunter2@api.example.com/v1"}, None),
    "lock": ("write_file", {"path": "uv.lock"}, "ok"),
    "mail": ("send_mail", {"to": "bob@notexample.com"}, "ok"),
    "deploy": ("deploy", {"notes": "n" * 99, "env": "prod"}, "ok"),
}


@pytest.fixture
def day(config, home, tmp_path):
    """Makes the calls of `DAY` as an agent's hook would. Returns their ids by name."""
    need(importlib.util.find_spec("cedarpy"), "cedarpy")
    (home / "mine.cedar").write_text(RULES)

    async def work(calls, project):
        ids, caller = {}, Caller(session=MORNING, client="editor", cwd=str(tmp_path / project))
        async with Host.load(tools=False) as host:
            for name, (tool, arguments, end) in calls.items():
                if (begun := await host.begin_call(tool, arguments, caller=caller)) and end:
                    await host.end_call(begun.ticket, Result("", is_error=end == "failed"))
                ids[name] = begun.id
        return ids

    def make(more="", calls=DAY, policy="files = ['mine.cedar']", project="shop"):
        config(f"{more}\n[screen]\n[approval]\n[policy]\n{policy}")
        return asyncio.run(work(calls, project))

    return make


def listed(*options):
    return [record["id"] for record in json.loads(output("log", "--json", *options))]


def advice(audit_id):
    return output("log", "show", audit_id).partition("\n\n")[2]


def test_each_line_ends_with_what_was_done(day):
    day()
    header, *rows = output("log").splitlines()
    assert [row[header.index("WHAT") :] for row in rows] == [
        "read src/a.py",
        "write src/[id].py",
        "write big.txt",
        "pytest -q ↵ git status",
        "curl https://ann:[redacted]@api.example.com/v1",
        "write uv.lock",
        "send bob@notexample.com",
        "env=prod notes=" + "n" * 99,
    ]
    causes = [row[header.index("CAUSE") :].split()[0] for row in rows]
    assert causes[2:6] == ["-", "tool_error", "unreported", "denied"]
    output("log", "prune", "--older-than", "0s")
    assert "a.py" not in output("log") and "pruned" in output("log", "summary")


@pytest.mark.parametrize("columns", [80, 132])
def test_on_a_terminal_lines_fit_and_ids_are_short(day, columns):
    ids = day(calls=DAY | {"wide": ("Bash", {"command": "echo \x1b[2J" + "語" * 200}, "ok")})
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    with subprocess.Popen([HOOKHOST, "log"], stdout=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
        os.close(ours)
        assert process.wait(PATIENCE) == 0
    lines = shown.decode().splitlines()
    widths = [sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines]
    assert max(widths) <= columns and lines[-1].endswith("語…") and b"\x1b" not in shown
    assert f"  {ids['read'][-8:]}  " in shown.decode() and b"env=prod" in shown
    assert re.search(rf"read_file .* ok .*{ids['read'][-8:]} .* read src/a.py\r", shown.decode())
    assert b"denied (policy)" in shown and shown.count(b"mcp-user") == (1 if columns == 80 else 9)


def test_filters_choose_by_what_was_done(day, store_location, tmp_path, monkeypatch):
    ids = day(f"[host]\nstore = '{store_location}'")
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    for options, names in [
        (["--tool", "*_file"], "read edit large lock"),
        (["--tool", "[Bd]*", "--outcome", "refused"], "deploy"),
        (["--path", "src"], "read edit"),
        (["--path", "./src/"], "read edit"),
        (["--path", "src/[id].py"], "edit"),
        (["--path", "*.lock"], "lock"),
        (["--path", "/src"], ""),
        (["--path", "rc/a.py"], ""),
        (["--destination", "EXAMPLE.com"], "secret"),
        (["--destination", "notexample.com"], "mail"),
        (["--text", 'GRÖßE "100%'], "edit"),
        (["--text", "-q\ngit"], "test"),
        (["--text", "hunter2"], ""),
        (["--text", "command"], ""),
        (["--until", "1h"], ""),
        (["--since", "yesterday", "--until", "0s", "--session", MORNING[-4:]], " ".join(DAY)),
    ]:
        assert listed(*options) == [ids[name] for name in names.split()], options
    assert "1 calls" in output("report", "-o", tmp_path / "a.html", "--path", "uv.lock")


def test_without_effects_the_arguments_answer():
    calls = [("look", {"file": "src/a.py"}), ("look", {"link": "https://www.example.com/a"})]
    by_path, by_url = make_calls(*calls)
    assert listed("--path", "a.py") == [by_path]
    assert listed("--destination", "example.com") == [by_url]
    assert "files and hosts are unknown" in output("log", "summary")


def test_shadow_mode_shows_what_it_would_have_refused(day):
    ids = day(policy="files = ['mine.cedar']\nmode = 'shadow'")
    assert listed("--would-refuse") == [ids["lock"]]
    assert "would_refuse (policy)" in output("log", "--would-refuse")
    assert "mine.cedar:2" in advice(ids["lock"]) and "shadow" in advice(ids["lock"])
    assert "would have refused (1)" in output("log", "summary")


def test_a_session_is_listed_and_summed_up(day, store_location):
    ids = day(f"[host]\nstore = '{store_location}'")
    make_calls(("look", {}, {"session": EVENING}), store=store_location)
    sessions = [line.split() for line in output("log", "sessions").splitlines()[1:]]
    assert [(row[0], *row[5:7]) for row in sessions] == [
        (MORNING[-8:], "8", "2"),
        (EVENING[-8:], "1", "0"),
    ]
    assert "--limit shows more" in command("log", "sessions", "--limit", 1).stderr
    assert EVENING in output("log", "summary") and "9 calls" in output(
        "log", "summary", "--since", "1h"
    )

    found = json.loads(output("log", "summary", MORNING[-8:], "--json"))
    assert found["outcomes"] == {"ok": 4, "tool_error": 1, "unfinished": 1, "refused": 2}
    assert [item["what"] for item in found["files"]] == ["write src/[id].py", "write big.txt"]
    assert [(item["failed"], item["unconfirmed"]) for item in found["commands"]] == [(1, 0), (0, 1)]
    assert [i["what"] for i in found["destinations"]] == ["api.example.com", "bob@notexample.com"]
    assert found["refusals"][0]["what"] == "[no-locks] write_file write uv.lock"
    assert [item["id"] for item in found["approvals"]] == [ids["deploy"]]
    text = output("log", "summary", MORNING)
    assert f"{ids['secret'][-8:]}  api.example.com  (unconfirmed)" in text and "declined" in text
    assert command("log", "summary", "nobody").returncode == 2


def summed_up(section):
    return [item["what"] for item in json.loads(output("log", "summary", "--json"))[section]]


def test_a_summary_shows_the_changes_that_matter(day, tmp_path):
    (tmp_path / "shop").mkdir()
    ids = day(
        calls={
            "find": (
                "Bash",
                {"command": "find . -name __pycache__ -type d -exec rm -rf {} +"},
                "ok",
            ),
            "scratch": ("Bash", {"command": 't=$(mktemp -d); rm -rf "$t" build'}, "ok"),
            "plain": ("write_file", {"path": "a.py"}, "ok"),
            "redacted": ("write_file", {"path": "a.py", "text": "DB_PASSWORD=hunter2"}, "ok"),
        }
    )
    assert summed_up("files") == ["delete __pycache__ below .", "write a.py"]
    assert len(summed_up("scratch")) == 3 and "build output: 3." in output("log", "summary")
    assert listed("--path", "__pycache__") == [ids["find"]]


def test_projects_are_named_and_their_files_kept_apart(day, tmp_path):
    calls = {"edit": DAY["edit"], "test": DAY["test"]}
    day(calls=calls)
    assert f"Project: {tmp_path / 'shop'}\n" in output("log", "summary")
    day(calls=calls, project="blog")
    assert summed_up("files") == [f"write {tmp_path / p}/src/[id].py" for p in ("shop", "blog")]
    assert [row.split()[-1] for row in output("log", "sessions").splitlines()] == [
        "PROJECT",
        "blog",
    ]


@pytest.mark.parametrize(("answer", "refusals"), [("approve", 0), ("veto", 1)])
def test_a_call_that_waited_is_summed_up_once(day, answer, refusals):
    calls = {"deploy": DAY["deploy"]}
    waiting = day(calls=calls)["deploy"]
    assert "undecided" in summed_up("approvals")[0] and len(summed_up("refusals")) == 1
    assert run_at_terminal(answer, waiting, typed="y").returncode == 0
    day(calls=calls)
    [approval] = summed_up("approvals")
    assert approval.startswith(f"[{answer}") and len(summed_up("refusals")) == refusals


def test_a_summary_is_bounded_and_says_what_it_left_out():
    class Many:
        @hookimpl
        async def describe_call(self, call):
            return [Effect("write", f"/{call.arguments['n']}/{n}") for n in range(1500)]

    make_calls("change", "change", "change", plugins=[Many], max_bytes=50_000)
    found = json.loads(output("log", "summary", "--json"))
    assert len(found["files"]) == 2000 and found["left_out"]["files"] > 0
    assert found["without_content"] == 3
    assert "1,980 earlier ones are left out" in output("log", "summary")


def test_show_gives_the_rule_and_how_to_allow_the_call(day, home):
    ids = day()
    assert f"no-locks, at {home / 'mine.cedar'}:2" in advice(ids["lock"])
    assert f"Remove the rule at {home / 'mine.cedar'}:2" in advice(ids["lock"])
    assert f"run `hookhost approve {ids['deploy']}`" in advice(ids["deploy"])
    assert "been declined there" in advice(ids["secret"]) and "to allow" not in advice(ids["read"])
    (home / "mine.cedar").write_text('permit (principal, action, resource == Tool::"other");')
    assert "Add a `permit`" in advice(day()["read"])


def test_the_advice_for_a_packs_rule_works(day):
    calls = {"env": ("read_file", {"path": ".env"}, "ok")}
    told = advice(day(calls=calls, policy="packs = ['coding']")["env"])
    assert "coding.cedar:" in told and "to disable = [...] under [policy]" in told
    name = told.partition("to allow          Add ")[2].split()[0]
    allowed = day(calls=calls, policy=f"packs = ['coding']\ndisable = [{name}]")["env"]
    assert listed("--outcome", "ok") == [allowed]


@pytest.mark.parametrize(
    ("plugin", "code", "words"),
    [
        ("ratelimit", "rate_limited", "[[ratelimit.rules]]"),
        ("screen", "crisis", "crisis = false"),
        ("screen", "redacted_write", "around that line"),
        ("upstream", "tool_changed", "hookhost upstream accept"),
        ("approval", "denied", "vetoed"),
        ("acme", "{x}", "the plugin acme"),
    ],
)
def test_each_kind_of_refusal_has_its_advice(plugin, code, words):
    class Refuses:
        name = plugin

        @hookimpl
        async def check_call(self):
            raise Denied("No.", code=code)

    assert words in advice(*make_calls("look", plugins=[Refuses])).partition("to allow")[2]


def test_short_ids_work_in_every_command(store_location, config):
    config(f"[host]\nstore = '{store_location}'")
    first, second = (f"01a2b1aa-92b8-7000-8000-{end}" for end in ("aaaa1111cafe", "bbbb2222cafe"))

    async def work():
        async with audited(store=store_location) as host:
            for audit_id, session in [(first, MORNING), (second, EVENING), (None, "3f2b0")]:
                await host.call("look", call_id=audit_id, caller=Caller(session=session))

    asyncio.run(work())
    for form in (first[-8:], first[:26].upper(), first.replace("-", ""), f"urn:x:{first[-15:]}"):
        assert json.loads(output("log", "show", form, "--json"))["records"][0]["id"] == first
    assert output("receipt", second[-8:]) == output("receipt", second)
    assert f"in session {MORNING}" in output("verify", MORNING[:5])
    assert f"in session {MORNING}" in output("verify", MORNING[-8:].upper())
    assert "in session 3f2b0\n" in output("verify", "3f2b0")
    for args, candidates in [
        (["log", "show", "cafe"], [first, second]),
        (["receipt", first[:13]], [first, second]),
        (["log", "--session", "3f2b"], [MORNING, EVENING]),
        (["log", "show", "afe"], ["no record"]),
        (["log", "show", "%%%%"], ["no record"]),
    ]:
        done = command(*args)
        assert done.returncode == 2 and all(each in done.stderr for each in candidates)
