"""The console's routes, and who may use them."""

import asyncio
import contextlib
import re
import sqlite3
import subprocess

import pytest

from hookhost import Caller, Host, new_id, serve_routes, tool
from hookhost.testing import stub_tool
from support import HOOKHOST, PATIENCE, run, wait_for
from support.http import Replica, new_console_token, new_token, plain_client, serve

pytestmark = pytest.mark.anyio
TEAM = {
    "console": {"readers": ["audit"], "freezers": ["oncall"]},
    "approval": {
        "tools": ["deploy"],
        "remember": ["deploy"],
        "approvers": ["sre"],
        "self_approval": False,
        "aliases": {},
    },
}


class Console:
    def __init__(self, host, origin, http):
        self.host, self.origin, self.http, self.tokens = host, origin, http, {}

    async def ask(self, who, path, body=None, **options):
        """`who` is a name and its groups, with spaces between them."""
        if who not in self.tokens:
            self.tokens[who] = await new_console_token(self.host, *who.split())
        method = "GET" if body is None and not options else "POST"
        headers = {"Authorization": f"Bearer {self.tokens[who]}"}
        url = f"{self.origin}/console/api/{path}"
        return await self.http.request(method, url, json=body, headers=headers, **options)

    async def get(self, who, path, body=None):
        response = await self.ask(who, path, body)
        assert response.status_code == 200, response.text
        return response.json()

    async def status(self, who, path, body=None):
        return (await self.ask(who, path, body)).status_code

    async def call(self, name, actor="bot", session="work", **arguments):
        result = await self.host.call(name, arguments, caller=Caller(actor=actor, session=session))
        return result.meta["hookhost/audit_id"], result

    async def until(self, path, is_final):
        async with asyncio.timeout(PATIENCE):
            while not is_final(found := await self.get("eve audit", path)):
                await asyncio.sleep(0.02)
        return found


@contextlib.asynccontextmanager
async def console(config=TEAM, *plugins):
    host = Host.load(config, plugins=[stub_tool("deploy"), stub_tool("look"), *plugins])
    async with serve(host) as url, plain_client() as http:
        yield Console(host, url.removesuffix("/mcp"), http)


async def test_only_an_approver_who_did_not_ask_approves_and_only_once(store_location):
    async with console(TEAM | {"host": {"store": store_location}}) as c:
        await c.call("look", "ann", path="a.txt")
        asked, _ = await c.call("deploy", "ann", to="prod")
        path = f"approvals/{asked}"
        for n in range(5):
            await c.call("look", "ann", path=f"{n}.txt")
        assert [each["id"] for each in await c.get("bob sre", "approvals")] == [asked]
        assert await c.get("joe", "approvals") == []
        assert (await c.get("joe", "state"))["waiting"] == []
        assert (await c.get("bob sre", path))["recent"] is None
        recent = (await c.get("eve audit", path))["recent"]
        assert [call["what"] for call in recent["earlier"]] == ["write a.txt"]
        assert [call["what"] for call in recent["later"]] == [f"write {n}.txt" for n in (4, 3, 2)]
        for who, approve, status in [
            ("ann sre", True, 403),
            ("eve audit", True, 403),
            ("eve audit", False, 403),
            ("joe", True, 404),
            ("joe", False, 404),
            ("bob sre", True, 200),
            ("bob sre", False, 409),
        ]:
            assert await c.status(who, path, {"approve": approve}) == status, who
        ran, result = await c.call("deploy", "ann", to="prod")
        assert not result.is_error
        assert (await c.get("ann sre", f"calls/{ran}"))["decided_by"] == "bob"
        [decision] = (await c.get("ann sre", f"calls/{asked}"))["decisions"]
        assert (decision["tool"], decision["actor"]) == ("approval.approved", "bob")


async def test_an_approver_reads_what_the_request_had_to_cut_if_it_verifies(home):
    async with console() as c:
        script = f"{'x' * 5000} reboot {'x' * 5000}"
        asked, _ = await c.call("deploy", script=script)
        assert "reboot" not in str((await c.get("bob sre", f"approvals/{asked}"))["arguments"])
        path = f"approvals/{asked}/arguments"
        assert await c.get("bob sre", path) == {"arguments": [["script", script]], "remarks": []}
        assert [await c.status("joe", path), await c.status("bob sre", f"calls/{asked}")] == [
            404
        ] * 2
        with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as database, database:
            database.execute("UPDATE audit_content SET content = replace(content, 'reboot', 'ls')")
        assert "does not verify" in (await c.ask("bob sre", path)).json()["error"]


async def test_a_request_says_when_a_veto_cannot_stop_the_clients_own_prompt():
    tables = {"console": {}, "approval": {"tools": ["Bash"]}, "host": {"external_tools": ["Bash"]}}
    async with console(tables) as c:
        for client_asks in (True, False):
            call_id, caller = new_id(), Caller(actor="ann", client="claude-code")
            with c.host.plugins["approval"].external_call(call_id, client_asks=client_asks):
                await c.host.begin_call("Bash", {"n": client_asks}, caller=caller, call_id=call_id)
            request = await c.get("ann", f"approvals/{call_id}")
            assert (request["client"], request["client_asks"]) == ("claude-code", client_asks)


async def test_a_yes_for_the_session_is_listed_and_can_be_withdrawn():
    async with console() as c:
        asked, _ = await c.call("deploy", to="a")
        await c.get("bob sre", f"approvals/{asked}", {"approve": True, "remember": True})
        assert not (await c.call("deploy", to="b"))[1].is_error
        assert await c.get("joe", "remembered") == []
        path = f"remembered/{asked}/withdraw"
        statuses = [await c.status(who, path, {}) for who in ("joe", "eve audit", *["bob sre"] * 2)]
        assert statuses == [404, 403, 200, 404]
        assert (await c.call("deploy", to="c"))[1].error_code == "approval_required"
        charts = str(await c.get("eve audit", "charts"))
        assert " held" in charts and "No call was refused" in charts


async def test_a_review_of_the_context_plugin_is_decided_like_a_call():
    async with console({"console": {}, "context": {}}) as c:
        _, result = await c.call("govern", action_type="wipe", reversible=False, consequential=True)
        assert not result.is_error, result.text
        [review] = await c.get("ann", "approvals")
        assert review["kind"] == "review" and 'action_type = "wipe"' in review["arguments"]
        asked = review["id"]
        assert (await c.get("ann", f"approvals/{asked}", {"approve": True}))["state"] == "approved"


async def test_others_calls_are_closed_on_every_route():
    async with console() as c:
        secret, _ = await c.call("look", "ann", "shared", path="plans.txt")
        own, _ = await c.call("look", "joe", "shared", path="mine.txt")
        for query in ("", "?session=shared", "?all=1", "?after=-1", "?text=txt"):
            calls = (await c.get("joe", f"calls{query}"))["calls"]
            assert own in [call["id"] for call in calls]
            assert {call["actor"] for call in calls} == {"joe"}
        for who, sees in (("eve audit", True), ("joe", False)):
            sums = await c.ask(who, "charts?session=shared&summary=1")
            assert ('"ann"' in sums.text, sums.json()["calls"]) == (sees, 1 + sees)
            for path in (f"calls/{secret}", f"calls/{secret}/receipt"):
                assert await c.status(who, path) == (200 if sees else 404)
        for path in ("calls?actor=ann", "charts?actor=ann", "calls?actor=joe&actor=ann"):
            assert await c.status("joe", path) == 403
        assert await c.status("joe", "verdict", {}) == 403


@pytest.mark.parametrize(
    ("config", "rights"),
    [
        ({"console": {}}, {"ann": True}),
        ({"console": {}, "approval": {"approvers": ["sre"]}}, {"ann": False, "bob sre": True}),
        ({"console": {"readers": [], "freezers": []}}, {"bob sre": False}),
        (
            {
                "console": {
                    "url": "http://127.0.0.1:1/console",
                    "oidc": {"issuer": "http://127.0.0.1:1", "client_id": "console"},
                }
            },
            {"ann": False},
        ),
    ],
)
async def test_by_default_a_lone_developer_may_do_all_and_a_team_may_not(config, rights):
    async with console(config) as c:
        for who, may in rights.items():
            state = await c.get(who, "state")
            assert (state["reads_all"], state["may_freeze"]) == (may, may)


async def test_only_freezers_freeze_and_lift():
    async with console() as c:
        assert await c.status("eve audit", "freezes", {}) == 403
        made = await c.get("sam oncall", "freezes", {"actor": "bot", "reason": "Looping"})
        assert (await c.call("look"))[1].error_code == "frozen"
        seen = [len((await c.get(who, "state"))["freezes"]) for who in ("joe", "bot", "eve audit")]
        assert seen == [0, 1, 1]
        path = f"freezes/{made['id']}/lift"
        statuses = [await c.status(who, path, {}) for who in ("bot", "sam oncall", "sam oncall")]
        assert statuses == [403, 200, 404]
        assert not (await c.call("look"))[1].is_error
        # Sam may not read the log, and must still learn that a mistyped name stops nobody.
        [warning] = (await c.get("sam oncall", "freezes", {"actor": "bott"}))["warnings"]
        assert "Check the spelling" in warning and "bot" not in warning


async def test_bad_input_is_named_and_decides_nothing():
    async with console() as c:
        path = f"approvals/{(await c.call('deploy'))[0]}"
        for body in (
            *(b"", b"{}", b"[]", b'{"approve": "false"}', b'{"approve": 1}', b"[" * 9000),
            *(b'{"approve": true, "by": "x"}', b'{"approve": false, "reason": "\\ud800"}'),
            b'{"approve": false, "reason": "%s"}' % (b"x" * 1001),
        ):
            response = await c.ask("bob sre", path, content=body)
            assert response.status_code == 400 and response.json()["error"], body
        assert (await c.ask("bob sre", path, content=b" " * 20000)).status_code == 413
        assert (await c.get("bob sre", path))["state"] == "pending"
        for query in ("since=soon", "outcome=x", "tol=a", "text=%00", "limit=0", "before=%C2%B2"):
            assert await c.status("eve audit", f"calls?{query}") == 400, query
        for missing in ("calls/%00", "approvals/%00", "nothing"):
            assert await c.status("eve audit", missing) == 404


async def test_the_api_needs_a_person_and_every_answer_forbids_framing():
    async with console() as c:
        asked, _ = await c.call("deploy")
        paths = ["state", "approvals", f"approvals/{asked}", "remembered", "calls", "charts"]
        paths += [f"approvals/{asked}/arguments"]
        paths += [f"calls/{asked}", f"calls/{asked}/receipt", "verdict"]
        for token in (None, await new_token(c.host, "bot", "sre", "audit")):
            async with plain_client(token) as http:
                for path in paths:
                    assert (await http.get(f"{c.origin}/console/api/{path}")).status_code == 401
                url = f"{c.origin}/console/api/approvals/{asked}"
                assert (await http.post(url, json={"approve": True})).status_code == 401
        for path in ("", "/app.js", "/api/state", "/nothing", f"/approvals/{asked}"):
            headers = (await c.http.get(f"{c.origin}/console{path}")).headers
            policy = headers["Content-Security-Policy"]
            assert "frame-ancestors 'none'" in policy and "unsafe" not in policy


async def test_paging_finds_each_match_once_and_the_sums_follow_the_log(store_location):
    release = asyncio.Event()

    @tool
    async def slow() -> str:
        """Wait."""
        await release.wait()
        return "done"

    async with console(TEAM | {"host": {"store": store_location}}, slow) as c:
        made = await asyncio.gather(*(c.call("look", n=f"é{n % 3}") for n in range(150)))
        found, more = [], ""
        while more is not None:
            page = await c.get("eve audit", f"calls?text=é0&limit=20{more}")
            found += [call["id"] for call in page["calls"]]
            more = page["before"] and f"&before={page['before']}"
        assert sorted(found) == sorted(audit_id for audit_id, _ in made[::3])

        running = asyncio.create_task(c.call("slow"))
        sums = await c.until("charts", lambda sums: sums["calls"] == 151)
        assert "unfinished" in str(sums["charts"])
        release.set()
        ended, _ = await running
        sums = await c.until("charts", lambda sums: not sums["counting"])
        assert sums["calls"] == 151 and "unfinished" not in str(sums["charts"])
        newer = await c.get("eve audit", f"calls?after={page['last']}")
        assert [(call["id"], call["outcome"]) for call in newer["calls"]] == [(ended, "ok")]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE audit_content SET content = replace(content, 'a.txt', 'b.txt')",
        "DELETE FROM audit_content",
        "UPDATE audit_log SET record = replace(record, '\"look\"', '\"took\"')",
    ],
)
async def test_a_change_to_the_log_shows_in_the_verdict_and_on_the_calls_page(home, change):
    async with console() as c:
        made, _ = await c.call("look", path="a.txt")
        await c.until("verdict", lambda verdict: verdict["state"] == "verified")
        assert (await c.get("eve audit", f"calls/{made}"))["check"]["state"] == "verified"
        with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as database, database:
            database.execute(change)
        assert (await c.get("eve audit", f"calls/{made}"))["check"]["state"] == "tampered"
        await c.get("eve audit", "verdict", {})
        verdict = await c.until("verdict", lambda verdict: verdict["state"] != "checking")
        assert verdict["state"] == "tampered" and made in verdict["message"]


async def test_a_rollback_of_what_was_verified_shows(home):
    async with console() as c:
        size = (await c.until("verdict", lambda v: v["state"] == "verified"))["records"]
        with contextlib.closing(sqlite3.connect(home / "hookhost.db")) as database, database:
            [head] = database.execute("SELECT * FROM audit_head").fetchall()
            await c.call("look")
            await c.until("verdict", lambda verdict: verdict["records"] > size)
            database.execute("UPDATE audit_head SET size = ?, peaks = ?, checkpoint = ?", head)
            for table in ("audit_log", "audit_content"):
                database.execute(f"DELETE FROM {table} WHERE position >= ?", [size])
        verdict = await c.until("verdict", lambda verdict: verdict["state"] != "verified")
        assert verdict["state"] == "tampered" and "rolled back" in verdict["message"]


async def test_a_prune_and_a_new_key_are_not_tampering():
    async with console() as c:
        made, _ = await c.call("look", path="a.txt")
        size = (await c.until("verdict", lambda v: v["state"] == "verified"))["records"]
        for command in ("log prune --older-than 0s", "key rotate"):
            done = await asyncio.to_thread(run, *command.split())
            assert done.returncode == 0, done.stderr
        verdict = await c.until("verdict", lambda v: v.get("records", size + 2) >= size + 2)
        assert verdict["state"] == "verified"
        call = await c.get("eve audit", f"calls/{made}")
        assert (call["check"]["state"], call["arguments"]) == ("verified", [])


async def test_it_follows_an_edit_of_the_config(config):
    config(table := "[console]\nurl = 'https://mcp.example.com/console/'\n")
    host = Host.load(follow=True, plugins=[stub_tool("look")])
    async with serve_routes(host, "127.0.0.1:0") as origin, plain_client() as http:
        c = Console(host, origin, http)
        assert (await c.get("ann", "state"))["reads_all"]
        config(f"{table}[approval]\napprovers = ['sre']\n[audit]\nkeep_results = true\n")
        await c.call("look")
        assert not (await c.get("ann", "state"))["reads_all"]
        assert len((await c.get("bob sre", "calls"))["calls"]) == 1
        assert host.plugins["console"].link("1") == "https://mcp.example.com/console/approvals/1"


async def test_alone_it_says_how_to_sign_in_and_starts_no_upstream(config, home):
    config(f"[upstream.one]\ncommand = 'touch'\nargs = ['{home / 'started'}']\n")
    with Replica(command=[HOOKHOST, "console", "--http", "127.0.0.1:0"]) as alone:
        url, line = alone.url, wait_for(lambda: re.search(r"\n    (.+)\n", alone.log))[1]
        token = subprocess.run(line, shell=True, capture_output=True, text=True).stdout.strip()
        async with plain_client(token) as http:
            assert (await http.get(f"{url}/api/approvals/")).json() == []
            assert (await http.get(url.removesuffix("console"))).headers["Location"] == "/console"
            assert (await http.get(f"{url}/api/state")).json()["freezes"] == []
            assert (await http.post(url.replace("/console", "/mcp"))).status_code == 404
    assert not (home / "started").exists()
    assert "loopback" in run("console", "--http", "example.com:8001").stderr


async def test_a_remote_agent_gets_the_link_and_none_of_the_servers_paths(config):
    config("[console]\nurl = 'https://mcp.example.com/console'\n[approval]\ntools = ['work']")
    async with Host.load(plugins=[stub_tool("work")]) as host:
        local, remote = await host.call("work"), await host.call("work", caller=Caller(actor="bob"))
    for result in local, remote:
        assert "https://mcp.example.com/console/approvals/" in result.text
    assert "HOOKHOST_HOME" in local.text and "HOOKHOST_HOME" not in remote.text


def test_doctor_says_when_there_is_no_link(config):
    config("[console]")
    assert "Set [console] url." in run("doctor", "--json").stdout


def test_a_server_says_where_its_console_is(config):
    config("[console]")
    with Replica() as server:
        console = server.url.replace("/mcp", "/console")
        wait_for(lambda: f"the console is at {console}\n" in server.log)
