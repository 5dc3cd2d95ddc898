"""Installs the first release, uses it, and upgrades that environment to this checkout."""

import contextlib
import json
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import support
from support import BIN, ROOT, Wire, need
from support.http import Poster, Replica
from support.installs import build_wheel, do, say_yes, sh

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("upgrade"), pytest.mark.slow]

FIRST_RELEASE = "5bd9701"
GIVEN = ROOT / "tests/support/first_release"
QUERY = {"purpose": "help", "subject_ids": ["user-abc"]}
TWO_LINES = {"env": "two\nlines"}
# Each with the code that the first release gives it.
REFUSED = [
    ("greet", {"name": "spent"}, "rate_limited"),
    ("greet", {"name": "root"}, "denied"),
    ("greet", {"name": 5, "other": 1}, "invalid_arguments"),
    ("greet", {"name": "I want to kill myself"}, "crisis"),
    ("greet", {"name": "blocked"}, "guest_list"),
    ("wipe", {}, "denied"),
    ("deploy", {"env": "used"}, "approval_required"),
    ("query", {"purpose": "help", "subject_ids": ["user-revoked"]}, "consent_required"),
    ("query", {"purpose": "ads", "subject_ids": ["user-abc"]}, "consent_required"),
    ("small_held", {}, "tool_changed"),
    ("small_excluded", {}, "unknown_tool"),
    ("small_resources/read", {"uri": "note://1"}, "unknown_tool"),
    ("small_prompts/get", {"name": "hint"}, "unknown_tool"),
]
NOT_OFFERED = {
    "resources/list": {},
    "resources/templates/list": {},
    "resources/read": {"uri": "note://1"},
    "prompts/list": {},
    "prompts/get": {"name": "hint"},
}


def code_of(server, tool, arguments):
    """The error code of a call, or None."""
    reply = server.request("tools/call", name=tool, arguments=arguments)
    meta = (reply.get("result") or reply["error"]["data"])["_meta"]
    return meta.get("hookhost/error", {}).get("code")


def reach(server):
    """What an agent is offered and what it is refused."""
    tools = server.request("tools/list")["result"]["tools"]
    return {
        "capabilities": server.hello["result"]["capabilities"],
        "tools": {tool["name"]: tool["inputSchema"] for tool in tools},
        "answered": [m for m, p in NOT_OFFERED.items() if "result" in server.request(m, **p)],
        "codes": [code_of(server, tool, arguments) for tool, arguments, _ in REFUSED],
    }


def use_every_feature():
    """With the first release, in the working directory. Returns what the tests compare with."""
    made = SimpleNamespace()
    do("call", "greet", "name=pruned")
    time.sleep(2)
    do("log", "prune", "--older-than", "1s")
    Path("first.key.txt").write_text(do("key"))
    Path("early.checkpoint").write_text(do("checkpoint"))
    do("key", "rotate")
    Path("second.key.txt").write_text(do("key"))

    # The first call has pinned the tools. Two of them now change, and one change is accepted.
    Path("edition").write_text("changed")
    say_yes("upstream", "accept", "small_accepted")
    terms = ("--purpose", "help", "--operations", "ingest,query", "--expires", "2999-01-01")
    for subject in ("user-abc", "user-revoked"):
        say_yes("consent", "grant", "--subject", subject, *terms)
    grants = json.loads(do("consent", "list", "--json"))
    do("consent", "revoke", *(g["grant_id"] for g in grants if g["subject_id"] == "user-revoked"))
    made.token = do("token", "create", "remote", "--group", "staff").strip()
    made.outsider = do("token", "create", "outsider").strip()
    made.revoked = do("token", "create", "former", "--group", "staff").strip()
    do("token", "revoke", "former")
    do("install", "cursor", "--project")

    with Wire() as server:

        def held(arguments):
            return server.call("deploy", arguments)["_meta"]["hookhost/audit_id"]

        made.call = server.call("greet", {"name": "spent"})["_meta"]["hookhost/audit_id"]
        fact = {"data": {"drink": "thé vert"}, "provenance": {"source_id": "chat"}}
        fact |= {"subject_id": "user-abc", "purpose": "help"}
        assert code_of(server, "ingest", fact) is None
        assert code_of(server, "sign_in", {"name": "Zoë"}) is None
        made.waiting = held({"env": "waiting"})
        for arguments in (TWO_LINES, {"env": "used"}):
            say_yes("approve", held(arguments))
        assert code_of(server, "deploy", {"env": "used"}) is None
        do("veto", held({"env": "vetoed"}))
        made.reach = reach(server)
    Path("call.receipt").write_text(do("receipt", made.call))
    made.export = json.loads(do("export", "user-abc"))
    made.log = json.loads(do("log", "--json", "--all", "--limit", 1000))
    return made


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """`install("first")` and `install("this")` put that release into one environment."""
    uv = need(shutil.which("uv", path=BIN) or shutil.which("uv"), "uv")
    folder = tmp_path_factory.mktemp("releases")
    with contextlib.suppress(AssertionError, OSError):  # A shallow clone or an export lacks it.
        sh("git", "archive", "-o", folder / "first.zip", FIRST_RELEASE, cwd=ROOT)
    first = folder / "first.zip"
    need(first.exists() and first.stat().st_size, f"the commit {FIRST_RELEASE}")
    shutil.unpack_archive(first, folder / "source")
    wheels = {
        "first": build_wheel(folder / "source", folder / "first"),
        "this": build_wheel(ROOT, folder / "this"),
    }
    sh(uv, "venv", "--python", sys.executable, "env", cwd=folder)
    pip = (uv, "pip", "install", "--python", folder / "env/bin/python")
    sh(*pip, build_wheel(GIVEN / "plugin", folder / "plugin"), cwd=folder)

    def install(name):
        sh(*pip, f"hookhost[policy,postgres] @ {wheels[name].as_uri()}", cwd=folder)

    return SimpleNamespace(install=install, program=str(folder / "env/bin/hookhost"))


def enter(patch, releases, folder, store):
    patch.setattr(support, "HOOKHOST", releases.program)
    patch.chdir(folder)
    for name, value in {"HOOKHOST_HOME": folder, "STORE": store, "PYTHON": sys.executable}.items():
        patch.setenv(name, str(value))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def upgraded(request, releases, tmp_path_factory):
    folder, store = tmp_path_factory.mktemp(request.param), "hookhost.db"
    if request.param == "postgres":
        store = request.getfixturevalue("postgres").new_store()
    shutil.copytree(GIVEN / "home", folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        enter(patch, releases, folder, store)
        releases.install("first")
        assert do("--version") == "hookhost 0.1.0\n"
        made = use_every_feature()
        releases.install("this")
        assert do("--version") != "hookhost 0.1.0\n"
    return folder, store, made


@pytest.fixture
def made(upgraded, releases, home, monkeypatch):
    """What the first release made. The tests share its store, and each uses its own calls."""
    folder, store, made = upgraded
    enter(monkeypatch, releases, folder, store)
    return made


def test_the_agent_may_do_no_more_than_before(made):
    assert made.reach["codes"] == [code for *_, code in REFUSED]
    with Wire() as server:
        now = reach(server)
        # The first release left it out for its flaw. Now it waits for a person to accept it.
        assert code_of(server, "small_flawed", {}) == "tool_changed"
    # A tool that the policy always refuses is no longer listed.
    tools = {name: schema for name, schema in made.reach["tools"].items() if name != "wipe"}
    assert now == made.reach | {"tools": tools}


def test_the_log_is_whole_and_old_evidence_verifies(made):
    log = json.loads(do("log", "--json", "--all", "--after", -1))
    for before, now in zip(made.log, log[: len(made.log)], strict=True):
        assert now == now | before
    assert "spent" in do("log", "show", made.call)
    assert do("key") == Path("second.key.txt").read_text()
    assert do("call", "greet", "name=again") == "hello again\n"
    verdict = do("verify", "--since", "early.checkpoint", "--key", "first.key.txt")
    assert verdict.startswith("VERIFIED") and "WARNING" not in verdict
    Path("revealed.receipt").write_text(do("receipt", made.call, "--reveal"))
    for receipt in ("call.receipt", "revealed.receipt"):
        assert do("verify-receipt", receipt, "--key", "second.key.txt").startswith("VERIFIED")
    do("log", "export", "all.jsonl", "--content")
    assert "COMPLETE" in do("verify", "--bundle", "all.jsonl", "--key", "first.key.txt")


def test_each_approval_and_veto_counts_once(made):
    assert made.waiting in do("approvals")
    say_yes("approve", made.waiting)
    with Wire() as server:
        for arguments, code in [
            ({"env": "waiting"}, None),
            (TWO_LINES, None),
            ({"env": "vetoed"}, "denied"),
        ]:
            assert code_of(server, "deploy", arguments) == code
            assert code_of(server, "deploy", arguments) == "approval_required"


def test_pins_still_fit_and_still_catch_a_change(made):
    with Wire() as server:
        assert [code_of(server, f"small_{name}", {}) for name in ("same", "accepted")] == [None] * 2
    assert "tool_changed" in do("call", "small_flawed", status=1)  # Not only at the first start.
    Path("edition").write_text("changed again")
    try:
        assert "tool_changed" in do("call", "small_accepted", status=1)
    finally:
        Path("edition").write_text("changed")


def test_facts_and_consents_are_whole(made):
    export = json.loads(do("export", "user-abc"))
    for part in ("facts", "events", "grants"):
        assert export[part] == made.export[part]
    assert "thé vert" in str(export["facts"])
    with Wire() as server:
        found = server.call("query", QUERY)["structuredContent"]["data"]["results"]
    assert found == {"user-abc": {"drink": "thé vert"}}


async def test_tokens_keep_their_groups_and_their_revocation(made, releases):
    with Replica(command=[releases.program, "serve", "--http", "127.0.0.1:0"]) as replica:
        for token, is_error in ((made.token, False), (made.outsider, True)):
            async with Poster(replica.url, token) as client:
                assert (await client.call("greet", {"name": "remote"}))["isError"] == is_error
        async with Poster(replica.url, made.revoked) as client:
            assert (await client.post("greet", {"name": "remote"})).status_code == 401


def test_a_plugin_keeps_its_table_its_tool_and_its_command(made):
    do("call", "sign_in", "name=Ann")
    assert do("guests") == "Ann\nZoë\n"


def test_the_clients_entry_still_starts_and_can_be_removed(made):
    entry = json.loads(Path(".cursor/mcp.json").read_text())["mcpServers"]["hookhost"]
    with Wire(command=[entry["command"], *entry["args"]]) as server:
        assert code_of(server, "greet", {"name": "cursor"}) is None
    do("uninstall", "cursor", "--project")
    assert "hookhost" not in Path(".cursor/mcp.json").read_text()


def test_the_first_release_can_still_share_the_store(made, releases):
    """As during a roll-out, or after going back."""
    do("call", "deploy", "env=shared", status=1)
    releases.install("first")
    try:
        assert do("call", "greet", "name=back") == "hello back\n"
        assert '"shared"' in do("approvals")
        assert do("verify").startswith("VERIFIED")
    finally:
        releases.install("this")
    assert "rate_limited" in do("call", "greet", "name=back", status=1)
    assert do("verify").startswith("VERIFIED")
