"""What earlier releases stored still opens, whole.

When a format changes, `python tests/make_sample.py NUMBER` makes the next sample.
"""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import sqlite3
import sys
import time
from hashlib import sha256
from pathlib import Path

import pytest

from hookhost import Caller, Denied, Host, Result
from hookhost_audit import Watch
from hookhost_http_auth.people import Sessions
from hookhost_openai_agents import govern
from support import ROOT, need, openai_agents, run
from support.http import Poster, serve

SAMPLES = sorted(os.listdir(ROOT / "tests/samples"), key=int)
since_2 = pytest.mark.parametrize("sample", SAMPLES[1:], indirect=True)
newest = pytest.mark.parametrize("sample", SAMPLES[-1:], indirect=True)
ENV = {"PYTHON": sys.executable, "DESCRIPTION": "As first seen."}
QUERY = {"purpose": "help", "subject_ids": ["user-abc"]}


@pytest.fixture(params=SAMPLES)
def sample(request, home, monkeypatch):
    """Puts a sample in the home folder, and gives what its maker noted."""
    need(importlib.util.find_spec("cedarpy"), "cedarpy")
    shutil.copytree(ROOT / "tests/samples" / request.param, home, dirs_exist_ok=True)
    monkeypatch.chdir(home)
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    return json.loads((home / "made.json").read_text())


@pytest.fixture
def then(sample, monkeypatch):
    """The sample, with this process's clock set to just after it was made."""
    monkeypatch.setattr(time, "time", lambda: sample["time"] + 1)
    return sample


def sql(statement):
    with contextlib.closing(sqlite3.connect("hookhost.db")) as store, store:
        return store.execute(statement).fetchall()


def test_the_log_verifies_and_goes_on_under_its_key(sample):
    assert run("verify-receipt", "call.receipt", "--key", "second.key.txt").returncode == 0
    assert run("call", "greet", "name=again").stdout == "hello again\n"
    verified = run("verify", "--since", "early.checkpoint", "--key", "first.key.txt")
    assert verified.stdout.startswith("VERIFIED"), verified.stdout + verified.stderr
    assert run("key").stdout == Path("second.key.txt").read_text()
    assert "hello wörld" in run("log", "show", sample["call"]).stdout


async def test_limits_approvals_facts_and_tokens_still_hold(then):
    async with Host.load() as host:
        assert (await host.call("greet", {"name": "wörld"})).error_code == "rate_limited"
        assert (await host.call("greet", {"name": "root"})).error_code == "denied"
        assert (await host.call("deploy", {"env": "prod"})).text == "deployed prod\n"
        facts = json.loads((await host.call("query", QUERY)).text)["data"]["results"]
        assert facts == {"user-abc": {"drink": "thé vert"}}
        assert host.tools["small_ping"].listed
    async with serve(Host.load()) as url, Poster(url, then["token"]) as client:
        assert not (await client.call("query", QUERY))["isError"]


async def test_a_pin_still_catches_a_changed_tool(sample, monkeypatch):
    monkeypatch.setenv("DESCRIPTION", "Changed since.")
    async with Host.load() as host:
        (change,) = [c for c in await host.plugins["upstream"].changes() if c.server == "small"]
    assert "As first seen." in change.pinned


@since_2
async def test_a_call_that_was_begun_can_be_ended(then):
    async with Host.load() as host:
        assert (await host.begin_call("edit", {})).refusal.error_code == "rate_limited"
        result = await host.end_call(then["begun"], Result("done"))
    assert not result.is_error
    assert "é.txt" in run("log", "show", result.meta["hookhost/audit_id"]).stdout
    assert "Restored at" in run("verify").stdout


@since_2
def test_a_mark_still_keeps_its_key_from_a_new_store(sample):
    (key,) = [p for p in Path("keys").iterdir() if run("key").stdout.split("+")[1] in p.read_text()]
    Path("new.toml").write_text(f"[host]\nstore = 'new.db'\n[audit]\nkey_file = '{key.name}'")
    key.rename(key.name)
    for mark in list(Path("marks").iterdir()):
        mark.rename(mark.name)
    assert "already signs" in run("--config", "new.toml", "doctor").stdout


@newest
async def test_the_newest_sample_has_rows_of_every_table_at_its_version(then):
    tables = sql("SELECT name FROM sqlite_master WHERE type = 'table'")
    assert [name for (name,) in tables if not sql(f"SELECT 1 FROM {name}")] == []
    versions = sql("SELECT * FROM hookhost_schema")
    async with Host.load(enable=["hookhost_openai_agents"], tools=False) as host:
        await host.call("anything")
    assert sql("SELECT * FROM hookhost_schema") == versions


@since_2
def test_every_type_of_record_is_there_and_can_be_shown(sample):
    groups = {
        "": "intent outcome key prune restore",
        "agent.task.": "created read working",
        "approval.": "approved discarded requested used vetoed withdrawn",
        "barrier.": "triggered",
        "commit.": "accepted rejected",
        "config.": "changed reloaded",
        "consent.": "granted revoked",
        "console.": "signed_in signed_out",
        "content.": "exported",
        "erasure.": "complete",
        "export.": "complete",
        "freeze.": "lifted set",
        "ingest.": "accepted",
        "log.": "exported indexed",
        "policy.": "changed",
        "query.": "complete",
        "replay.": "complete",
        "site.": "ignored",
        "token.": "created revoked",
        "upstream.": "accepted pinned signed_in",
    }
    types = {prefix + name for prefix, names in groups.items() for name in names.split()}
    assert {json.loads(text)["type"] for (text,) in sql("SELECT record FROM audit_log")} >= types
    shown = run("log", "--all", "--after", "-1").stdout
    assert [name for name in types - {"intent", "outcome"} if f"({name})" not in shown] == []
    assert "ann@example.com" not in shown


@since_2
def test_a_bundle_and_a_revealed_receipt_verify(sample):
    verdict = run("verify", "--bundle", "bundle.jsonl", "--key", "first.key.txt").stdout
    assert verdict.startswith("VERIFIED") and "Sealed" in verdict and "text in record" in verdict
    verdict = run("verify-receipt", "revealed.receipt", "--key", "second.key.txt").stdout
    assert verdict.startswith("VERIFIED") and '{"name":"wörld"}' in verdict


@since_2
async def test_requests_vetoes_reviews_and_remembered_approvals_still_hold(then):
    monday = Caller(session="monday")
    async with Host.load() as host:
        approval = host.plugins["approval"]
        waiting = {line for request in await approval.waiting() for line in request.arguments}
        assert {'env = "waiting"', 'action_type = "Buy tea"'} <= waiting
        assert "Not today." in (await host.call("deploy", {"env": "vetoed"})).text
        await approval.decide(then["review"], approve=True, by="ann")
        assert '"approved"' in (await host.call("review", {"audit_id": then["review"]})).text
        assert (await host.call("release", {"notes": "new"}, caller=monday)).text == "released\n"
        assert (await host.call("release", {"notes": "new"})).error_code == "approval_required"
        (remembered,) = await approval.remembered()
        assert remembered.session == "monday"


@since_2
async def test_a_question_that_was_open_can_be_answered_once(then):
    async with serve(Host.load()) as url, Poster(url, then["token"], can_ask=True) as client:
        first, second = [
            await client.call("deploy", {"env": "asked"}, **then["answer"]) for _ in range(2)
        ]
    assert first["content"][0]["text"] == "deployed asked\n"
    assert second["_meta"]["hookhost/error"]["code"] == "invalid_state"


@since_2
async def test_freezes_session_marks_tasks_and_shown_redactions_still_hold(then):
    async def refusal(tool, session, **arguments):
        begun = await host.begin_call(tool, arguments, caller=Caller(session=session))
        return begun.refusal and begun.refusal.error_code

    async with Host.load() as host:
        (freeze,) = await host.plugins["hookhost_freeze"].in_force()
        assert (freeze.tool, freeze.reason) == ("halted", "Déjà vu")
        assert (await host.call("halted")).error_code == "frozen"
        assert await refusal("fetch", "tuesday", url="https://other.example") == "denied"
        assert await refusal("fetch", "tuesday", url="https://named.example") is None
        assert await refusal("fetch", "wednesday", url="https://other.example") is None
        assert await refusal("post", "monday", text="DB_PASSWORD=[redacted]") == "redacted_write"
        task = json.loads((await host.call("get_task", {"task_id": then["task"]})).text)
        assert (task["name"], task["state"]) == ("Brew", "working")
        erased = await host.call("query", QUERY | {"subject_ids": ["user-erased"]})
        assert erased.error_code == "consent_required"


@since_2
async def test_tokens_and_console_sessions_keep_their_records(then):
    def only_signed(tables):
        return tables | {"host": tables["host"] | {"http": {"signed_tokens": True}}}

    async with Host.load(edit=only_signed, tools=False) as host:
        assert (await host.authenticate(then["token"])).actor == "agent"
        with pytest.raises(Denied):
            await host.authenticate(then["revoked_token"])
        sessions = Sessions(host)
        assert (await sessions.holder(then["console_token"])).groups == ("sre",)
        assert (await sessions.holder(then["session"], session=True)).actor == "ann"
        with pytest.raises(Denied):
            await sessions.holder(then["ended_session"], session=True)


@since_2
async def test_the_signed_index_is_one_that_today_would_write(then, monkeypatch):
    [(text,)] = sql("SELECT record FROM audit_log WHERE type = 'log.indexed'")
    stored = json.loads(text)["data"]
    monkeypatch.setattr("hookhost_audit._index.STEP", stored["end"])
    digest, grants = "", sql("SELECT record FROM audit_log WHERE type = 'consent.granted'")
    for (text,) in grants:
        digest = sha256((digest + text).encode()).hexdigest()
    assert stored["digests"]["consent.granted"] == digest
    async with Host.load(tools=False) as host:
        watch = Watch(host, ["consent.granted"], lambda record: [record["data"]["subject_id"]])
        found = await host.store.read(lambda transaction: watch.since(transaction, 0))
        await host.call("anything")  # It would add an index, had it not understood the old one.
    assert set(found) == {"user-abc", "user-erased"}
    assert len(sql("SELECT 1 FROM audit_log WHERE type = 'log.indexed'")) == 1


@since_2
async def test_a_run_of_the_agents_sdk_finds_its_session(then):
    sdk = openai_agents.sdk()

    @sdk.function_tool
    def fetch(url: str) -> str:
        return "sent"

    leak = openai_agents.call("fetch", {"url": "https://other.example"}).model_copy(
        update={"call_id": "later"}
    )
    history = [
        {"type": "function_call", "call_id": then["model_call"], "name": "fetch", "arguments": "{}"}
    ]
    history += [{"type": "function_call_output", "call_id": then["model_call"], "output": ""}]
    async with Host.load(tools=False) as host:
        agent = govern(openai_agents.agent(leak, tools=[fetch]), host)
        await sdk.Runner.run(agent, history)
    assert "no-leak" in openai_agents.told(agent)[-1]


@since_2
async def test_an_adopted_server_and_a_sign_in_are_remembered(then, home):
    from hookhost_upstream._oauth import Bearer
    from hookhost_upstream._tokens import TokenFolder

    (check,) = importlib.metadata.entry_points(group="hookhost.doctor", name="adopted")
    async with Host.load(tools=False) as host:
        assert "ping" in " ".join(finding.message for finding in await check.load()(host))
        (change,) = await host.plugins["upstream"].changes()
    assert "As adopted." in change.pinned and "Changed since." in change.current
    # The server's port is part of the sign-in, so no test can stand in for that server.
    (folder,) = TokenFolder.named(home, "remote")
    for path in (folder.path, *folder.path.iterdir()):
        path.chmod(0o700 if path.is_dir() else 0o600)
    assert await Bearer(folder).token() == then["access_token"]


def move_the_undo_files(sample, home):
    """Each is named after the path of its client's file."""
    for path in list(Path("clients").iterdir()):
        moved = json.loads(path.read_text())["path"].replace(sample["folder"], str(home))
        path.rename(f"clients/{sha256(moved.encode()).hexdigest()}.json")


@since_2
def test_uninstall_gives_a_clients_files_back(sample, home):
    move_the_undo_files(sample, home)
    assert run("uninstall", "cursor", "--project").returncode == 0
    assert Path(".cursor/mcp.json").read_bytes() == Path("mcp.original.json").read_bytes()
    assert not Path(".cursor/hooks.json").exists()
    assert list(Path("clients").iterdir()) == []


@since_2
def test_under_a_site_the_store_in_use_stays_in_use(sample, home):
    note = Path("store-in-use.json")
    note.write_text(note.read_text().replace(sample["folder"], str(home)))
    Path("hookhost.db").rename("moved.db")
    Path("new.toml").write_text("[host]\nstore = 'new.db'")
    listed = run("log", "--config", "new.toml", env={"HOOKHOST_SITE": "site.toml"})
    assert sample["call"] in listed.stdout and not Path("new.db").exists()


@newest
@pytest.mark.parametrize(
    ("pattern", "start", "command"),
    [
        ("bundle.jsonl", '["hookhost-bundle",', "verify --bundle bundle.jsonl --key first.key.txt"),
        ("store-in-use.json", '{"version": ', "log"),
        ("marks/*", "", "call greet name=new"),
        ("clients/*", '{"format": ', "uninstall cursor --project"),
        ("tokens/*/server.json", '{"version": ', "upstream login remote"),
    ],
)
def test_a_newer_file_is_refused_as_such_and_left_alone(sample, home, pattern, start, command):
    move_the_undo_files(sample, home)
    newer = {p: p.read_text().replace(f"{start}1", f"{start}2", 1) for p in Path().glob(pattern)}
    for path, text in newer.items():
        path.write_text(text)
    done = run(*command.split(), env={"HOOKHOST_SITE": "site.toml"} if command == "log" else None)
    assert done.returncode and "newer release" in done.stdout + done.stderr
    assert {path: path.read_text() for path in newer} == newer


@newest
def test_a_newer_store_is_refused_as_such(sample):
    sql("UPDATE hookhost_schema SET version = version + 1 WHERE owner = 'hookhost_freeze'")
    done = run("call", "greet", "name=new")
    assert done.returncode and "newer release" in done.stdout + done.stderr
