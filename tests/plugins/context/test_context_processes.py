"""Real servers and terminals on one store."""

import asyncio
import contextlib
import getpass
import json
import shlex
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp_types import ElicitResult

from support import ERAS, Wire, run, run_at_terminal, sdk_client, wait_for
from support.context import code, open_memory, read_envelope

GRANT = shlex.split(
    "consent grant --id g1 --subject user-abc --grantee mcp-user --purpose user-assistance "
    "--operations ingest,query,replay --classification-max 1 --expires 2999-01-01"
)
FACT = {
    "data": {"allergy": "zebrawood"},
    "provenance": {"source_id": "chat", "classification": 1},
    "purpose": "user-assistance",
    "subject_id": "user-abc",
}
QUERY = {"purpose": "user-assistance", "subject_ids": ["user-abc"], "classification_max": 1}
ACTION = {"action_type": "send the report", "reversible": False, "consequential": True}


def server(era="handshake"):
    return Wire("--enable", "context", era=era)


def use(client, tool, **arguments):
    return read_envelope(client.call(tool, arguments))


def prepare(home, *steps):
    """Grant consent for user-abc and bob, and make some calls, all in this process."""

    async def work():
        async with open_memory(str(home / "hookhost.db")) as memory:
            for subject in ("user-abc", "bob"):
                memory.grant(subject, purpose="user-assistance")
            return [await memory.call(tool, **arguments) for tool, arguments in steps]

    return asyncio.run(work())


def test_the_tutorial_from_refusal_to_a_verified_log():
    with server() as client:
        refused = use(client, "ingest", **FACT)
        assert code(refused) == "consent_required"
        assert "consent grant --subject user-abc" in refused["data"]["error_detail"]
        assert run_at_terminal(*GRANT, typed="y").returncode == 0
        fact = use(client, "ingest", **FACT)
    with server("modern") as client:
        assert use(client, "query", **QUERY)["data"]["results"] == {"user-abc": FACT["data"]}
        replayed = use(client, "replay", audit_id=fact["audit_id"])
        assert replayed["data"]["replayed_payload"]["data"] == FACT["data"]
        review = use(client, "govern", **ACTION)["audit_id"]
        assert code(use(client, "review", audit_id=review, action="approve")) == "pending_review"
        assert "send the report" in run_at_terminal("approve", review, typed="y").stdout
        assert use(client, "review", audit_id=review)["data"]["resolution"] == "approved"
        revoked = run("consent", "revoke", "g1").stdout.split()[-1]
        assert code(use(client, "query", **QUERY)) == "consent_required"
        assert "1 entry" in run("erase", "user-abc", "--yes").stdout
    assert run("verify").stdout.startswith("VERIFIED")
    assert run("receipt", revoked).returncode == run("receipt", fact["audit_id"]).returncode == 0
    assert "consent_required" in run("log", "show", refused["audit_id"]).stdout


@pytest.mark.parametrize("era", ERAS)
async def test_review_asks_the_person_in_the_client(era):
    questions = []

    async def person(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept", content={})

    async with sdk_client(era, "--enable", "context", elicitation_callback=person) as client:
        review = (await client.call_tool("govern", ACTION)).structured_content["audit_id"]
        answer = await client.call_tool("review", {"audit_id": review, "action": "approve"})
    assert answer.structured_content["data"]["approved"] is True
    assert len(questions) == 1 and "send the report" in questions[0]


def test_a_grant_from_python_is_there_when_the_server_starts():
    program = """if True:
        from hookhost import Host, create_server
        from hookhost_context import ConsentGrant

        host = Host.load(enable=["context"])
        host.plugins["context"].add_consent_grant(ConsentGrant(
            grant_id="g1", subject_id="user-abc", grantee_id="mcp-user", operations=["ingest"],
            purpose="user-assistance", classification_max=1,
            granted_at="2020-01-01T00:00:00Z", expires_at="2999-01-01T00:00:00Z",
        ))
        create_server(host).run(transport="stdio")
    """
    with Wire(command=[sys.executable, "-c", program]) as client:
        assert code(use(client, "ingest", **FACT)) == "ok"


def test_only_a_yes_at_a_terminal_grants_and_the_advised_command_works(home):
    assert run(*GRANT, stdin="y\n").returncode == 2
    assert run_at_terminal(*GRANT, typed="n").returncode == 1
    for wrong, cause in [("2001-01-01", "has passed"), ("next week", "neither a date")]:
        done = run(*GRANT[:-1], wrong)
        assert done.returncode == 2 and cause in done.stderr
    odd = {**FACT, "subject_id": "-o'neil; $(id)"}
    [refused] = prepare(home, ("ingest", odd))
    words = shlex.split(refused["data"]["error_detail"].splitlines()[-1])
    assert run_at_terminal(*words[words.index("consent") :], typed="y").returncode == 0
    assert code(prepare(home, ("ingest", odd))[0]) == "ok"
    grants = json.loads(run("consent", "list", "--json").stdout)
    assert len(grants) == 5 and {grant["status"] for grant in grants} == {"active"}


def test_erasure_leaves_no_copy_in_any_file_while_a_server_runs(home, config):
    config("[audit]\nkeep_results = true")
    prepare(home)
    about = {"subject_id": "user-abc"}
    with server() as client:
        for n in range(30):
            data = {"allergy": "zebrawood " * n * 40}
            use(client, "ingest", **FACT | {"data": data}, idempotency_key=f"zebrawood{n}")
            use(client, "ingest", **FACT | {"subject_id": "bob", "data": {"n": n}})
        use(client, "commit", event_type="app.zebrawood", payload={"a": "zebrawood"}, **about)
        task = use(client, "create_task", name="zebrawood", **about)["task_id"]
        use(client, "navigate", purpose="user-assistance", query="zebrawood", classification_max=1)
        with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as database:
            rows = database.execute(
                "SELECT secret, secret FROM context_subjects WHERE subject = 'user-abc' UNION ALL "
                "SELECT body, words FROM context_entries WHERE subject = 'user-abc'"
            ).fetchall()
        blobs = [blob for row in rows for blob in row if blob]
        pieces = [blob[at : at + 16] for blob in blobs for at in range(0, len(blob) - 15, 1000)]

        def on_disk():
            return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())

        before = on_disk()
        assert rows[0][0] in before and b"zebrawood" not in before
        assert run("erase", "user-abc").returncode == run("erase", "typo", "--yes").returncode == 2
        assert "32 entries" in run_at_terminal("erase", "user-abc", typed="y").stdout
        after = on_disk()
        assert len(pieces) > 100 and not any(piece in after for piece in pieces)
        assert code(use(client, "ingest", **FACT)) == "consent_required"
        assert code(use(client, "get_task", task_id=task)) == "task_not_found"
        prepare(home)
        both = use(client, "query", **QUERY | {"subject_ids": ["user-abc", "bob"]})["data"]
        assert (both["results"], len(both["facts"])) == ({"bob": {"n": 29}}, 30)
        replayed = use(client, "replay", audit_id=task)
        assert "gone" in replayed["warnings"][0] and "zebrawood" not in json.dumps(replayed)
    assert run("verify").stdout.startswith("VERIFIED")


async def test_erasure_reaches_a_key_that_sqlite_left_behind_in_moving_a_row(home):
    path = home / "hookhost.db"
    async with open_memory(str(path)) as memory:
        for subject in ("ada", "bob"):
            memory.grant(subject)
            await memory.ingest({"pet": "cat"}, subject)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete = OFF")  # With it on, only a rare rebalancing does.
        [(key,)] = database.execute(
            "UPDATE context_subjects SET facts = 999 WHERE subject = 'ada' RETURNING secret"
        ).fetchall()
    assert path.read_bytes().count(key) == 2
    assert run("erase", "ada", "--yes").returncode == 0
    assert key not in path.read_bytes()
    assert json.loads(run("export", "bob").stdout)["facts"][0]["data"] == {"pet": "cat"}


async def test_export_shows_all_that_is_held_and_who_read_it(store_location, config):
    config(f"[host]\nstore = {json.dumps(store_location)}")
    async with open_memory(store_location) as memory:
        for subject, actor in [("ada", "mcp-user"), ("bob", "mcp-user"), ("ada", "intern")]:
            memory.grant(subject, grantee_id=actor)
        await memory.ingest({"pet": "cat"}, level=3)
        await memory.ingest({"pet": "dog"}, "bob")
        await memory.call("create_task", name="Call", subject_id="ada")
        await memory.query(level=3, by="intern")
        await memory.navigate("pet", classification_max=3)
        await memory.query("bob")
        held = json.loads(run("export", "ada").stdout)
        assert run("erase", "ada", "--yes").returncode == 0
        left = json.loads(run("export", "ada").stdout)
        [erasure] = await memory.records(type="erasure.complete")
    assert [fact["data"] for fact in held["facts"]] == [{"pet": "cat"}]
    assert [event["name"] for event in held["events"]] == ["Call"] and len(held["grants"]) == 2
    readers = {(read["actor"], read["tool"], read["purpose"]) for read in held["reads"]}
    assert readers == {("intern", "query", "support"), ("mcp-user", "navigate", "support")}
    assert (left["facts"], left["events"], left["reads"][-1]["tool"]) == ([], [], "export")
    assert erasure["actor"] == left["reads"][-1]["actor"] == getpass.getuser()
    assert erasure["data"] == {"subject_id": "ada", "entries": 2, "channel": "terminal"}


def test_two_servers_killed_mid_write_lose_no_answered_fact(home):
    prepare(home)
    answered = {"a": [], "b": []}

    def write(name, client):
        with contextlib.suppress(AssertionError, BrokenPipeError):
            for n in range(10**6):
                result = client.call("ingest", FACT | {"data": {"n": f"{name}{n}"}})
                answered[name].append((f"{name}{n}", result))

    with server() as one, server() as two, ThreadPoolExecutor() as pool:
        pool.submit(write, "a", one), pool.submit(write, "b", two)
        try:
            wait_for(lambda: min(map(len, answered.values())) >= 20)
        finally:
            one.process.kill(), two.process.kill()
    facts = json.loads(run("export", "user-abc").stdout)["facts"]
    kept = {fact["data"]["n"]: fact["audit_id"] for fact in facts}
    for n, result in answered["a"] + answered["b"]:
        assert kept[n] == read_envelope(result)["audit_id"]
    with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as database:
        recorded = database.execute("SELECT call_id FROM audit_log WHERE type = 'ingest.accepted'")
        assert {f"urn:aevum:audit:{row[0]}" for row in recorded} == set(kept.values())
    assert run("verify").stdout.startswith("VERIFIED")
