"""Three server processes on one PostgreSQL, with no file in common but the config."""

import asyncio
import contextlib
import itertools
import re

import httpx2
import pytest

from hookhost import Denied, Host
from support import PATIENCE, run
from support.http import Poster, Replica, new_token

pytestmark = pytest.mark.slow

LIMIT = 10
TOOLS = """
import os
from hookhost import Call, hookimpl, tool

def marking(name):
    @tool(name=name)
    async def mark(call: Call) -> str:
        "Leave a trace of having run."
        with open(os.environ["RUNS"], "a") as runs:
            print(name, call.id, file=runs)
        return "ran"
    return mark

@hookimpl
def register_tools():
    return [marking(name) for name in ("limited", "deploy", "work")]
"""
CONFIG = """
[host]
store = "{store}"
[audit]
key = "${{LOG_KEY}}"
[[ratelimit.rules]]
tools = ["limited"]
limit = "{limit}/day"
per = []
[approval]
tools = ["deploy"]
approvers = ["sre"]
self_approval = false
"""


@pytest.fixture
def replicas(postgres, config, install_plugin, tmp_path, monkeypatch):
    """They start together on an empty store, each with an empty data folder."""
    install_plugin("marks", TOOLS)
    assert run("key", "generate", tmp_path / "log.key").returncode == 0
    monkeypatch.setenv("LOG_KEY", (tmp_path / "log.key").read_text(encoding="utf-8"))
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))
    path = config(CONFIG.format(store=postgres.new_store(), limit=LIMIT))
    with contextlib.ExitStack() as stack:
        homes = [{"HOOKHOST_HOME": str(tmp_path / f"replica-{n}")} for n in range(3)]
        yield [stack.enter_context(Replica("--config", path, env=home)) for home in homes]


def code(result):
    return result["_meta"].get("hookhost/error", {}).get("code")


def runs(tmp_path, tool):
    return re.findall(rf"^{tool} (.+)", (tmp_path / "runs").read_text(), re.MULTILINE)


async def test_replicas_share_one_budget_and_one_approval_queue(replicas, tmp_path):
    def everywhere(client, tool, times):
        return asyncio.gather(*[client.call(tool, url=url) for url in urls * times])

    urls = [replica.url for replica in replicas]
    async with (
        Host.load() as host,
        Poster(None, await new_token(host, "developer", "sre")) as requester,
        Poster(None, await new_token(host, "intern")) as colleague,
    ):
        batches = [everywhere(client, "limited", LIMIT) for client in (requester, colleague)]
        codes = list(map(code, itertools.chain(*await asyncio.gather(*batches))))
        assert (codes.count(None), codes.count("rate_limited")) == (LIMIT, 5 * LIMIT)
        assert len(runs(tmp_path, "limited")) == LIMIT

        assert set(map(code, await everywhere(requester, "deploy", 2))) == {"approval_required"}
        approval = host.plugins["approval"]
        [request] = await approval.waiting()
        for by, groups in [("developer", ["sre"]), ("intern", [])]:
            with pytest.raises(Denied):
                await approval.decide(request.id, approve=True, by=by, groups=groups)
        await approval.decide(request.id, approve=True, by="ops-lead", groups=["sre"])
        assert set(map(code, await everywhere(colleague, "deploy", 1))) == {"approval_required"}
        assert list(map(code, await everywhere(requester, "deploy", 4))).count(None) == 1
        assert len(runs(tmp_path, "deploy")) == 1
    assert [replica.stop() for replica in replicas] == [0, 0, 0]
    assert "VERIFIED" in run("verify").stdout


async def test_every_answer_is_in_one_log_after_a_kill_and_a_crash(replicas, postgres, tmp_path):
    async def call_for_ever(client, url):
        while not finished:
            try:
                response = await client.post("work", url=url)
            except httpx2.TransportError:
                assert url == urls[0]
                return
            if response.status_code == 200:
                answers.append((url, response.json()["result"]))
            else:
                refusals.append(response.status_code)
                await asyncio.sleep(0.02)

    async def until(condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                await asyncio.sleep(0.01)

    async def more_successes_from(places):
        start = len(answers)
        for url in places:
            await until(
                lambda url=url: sum(u == url and not code(r) for u, r in answers[start:]) > 20
            )

    urls, answers, refusals, finished = [replica.url for replica in replicas], [], [], False
    async with Host.load() as host, Poster(None, await new_token(host, "developer")) as client:
        callers = asyncio.gather(*[call_for_ever(client, url) for url in urls * 4])
        try:
            await more_successes_from(urls)
            replicas[0].process.kill()
            await more_successes_from(urls[1:])
            await asyncio.to_thread(postgres.stop)
            try:
                await until(lambda: len(refusals) > 8)
            finally:
                await asyncio.to_thread(postgres.start)
            await more_successes_from(urls[1:])
        finally:
            finished = True
            await callers
        audit = host.plugins["audit"]
        records = await host.store.read(lambda t: audit.records(t, limit=10**6))

    logged = {(record["type"], record["id"]) for record in records}
    ran = runs(tmp_path, "work")
    assert set(refusals) == {503} and len(ran) == len(set(ran))
    assert {("intent", call) for call in ran} <= logged
    for _, result in answers:
        call = result["_meta"]["hookhost/audit_id"]
        assert code(result) in (None, "hook_failed") and (call in ran) == (not code(result))
        # An answer whose outcome could not be written says so.
        assert ("outcome", call) in logged or "hookhost/after_call_failed" in result["_meta"], (
            result
        )
    assert "VERIFIED" in run("verify").stdout
    assert all(postgres.password not in replica.log for replica in replicas)
