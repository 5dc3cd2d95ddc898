"""Requests and the tickets of open questions, under a clock that is wrong for a while."""

import asyncio
import contextlib
import re
import time
from types import SimpleNamespace

import pytest

from hookhost import Host
from hookhost._doors import questions
from hookhost.testing import stub_tool
from hookhost_approval import Approval
from support import PATIENCE
from support.http import Poster, serve

YEAR = 365 * 86400


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_800_000_000.0)
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@contextlib.contextmanager
def wrong_by(clock, seconds):
    clock.now += seconds
    yield
    clock.now -= seconds


def gated(**table):
    config = {"host": {"drain_timeout": 0.1}, "approval": {"tools": ["*"], **table}}
    return Host([Approval, stub_tool("deploy")], config=config)


async def hold(host, n, approve=None):
    result = await host.call("deploy", {"n": n})
    assert result.error_code == "approval_required", result.text
    request = re.search(r"request ([\w-]+)", result.text)[1]
    if approve is not None:
        await host.plugins["approval"].decide(request, approve=approve, by="ops-lead")
    return request


def column(host, sql):
    return host.store.read(lambda t: [value for (value,) in t.query(sql)])


@pytest.mark.parametrize("error", [YEAR, 3600])
async def test_an_approval_made_ahead_is_valid_neither_now_nor_then(clock, error):
    async with gated(max_waiting=1) as host:
        with wrong_by(clock, error):
            await hold(host, 1, approve=True)
            await hold(host, 2, approve=False)
            await hold(host, 3)
        await hold(host, 1)
        assert (await host.call("deploy", {"n": 2})).error_code == "denied"
        clock.now += error
        assert (await host.call("deploy", {"n": 1})).is_error


@pytest.mark.parametrize("error", [YEAR, -YEAR])
async def test_other_requests_outlive_the_fault(clock, error):
    async with gated() as host:
        await hold(host, 1, approve=True)
        waiting = await hold(host, 2)
        with wrong_by(clock, error):
            for n in (3, 4, 5):
                await hold(host, n)
        assert [request.id for request in await host.plugins["approval"].waiting()] == [waiting]
        assert not (await host.call("deploy", {"n": 1})).is_error


async def test_old_requests_and_those_made_ahead_are_dropped_in_the_end(clock):
    async with gated() as host:
        with wrong_by(clock, YEAR):
            await hold(host, 0, approve=True)
        made = []
        for n in range(1, 5):
            clock.now += 86400
            made.append(await hold(host, n))
        assert set(await column(host, "SELECT id FROM approval_requests")) == set(made[-2:])


async def answer(client, question, n):
    accept = {"hookhost": {"action": "accept", "content": {"approve": True}}}
    state = question["requestState"]
    result = await client.call("deploy", {"n": n}, requestState=state, inputResponses=accept)
    return result["_meta"].get("hookhost/error", {}).get("code")


@contextlib.asynccontextmanager
async def replica():
    async with serve(host := gated(), auth=False) as url, Poster(url, can_ask=True) as client:
        yield host, client


@pytest.mark.parametrize("error", [YEAR, -YEAR])
async def test_an_open_question_outlives_the_fault(clock, error):
    async with replica() as (_, one), replica() as (_, two):
        question = await one.call("deploy", {"n": 1})
        with wrong_by(clock, error):
            for client in (one, two):
                await client.call("deploy", {"n": 2})
        assert await answer(two, question, 1) is None


async def test_a_ticket_issued_ahead_is_refused_elsewhere(clock, monkeypatch):
    monkeypatch.setattr(questions, "_TICKET_POLL", PATIENCE)
    async with replica() as (_, one), replica() as (_, two):
        with wrong_by(clock, YEAR):
            question = await one.call("deploy", {"n": 1})
        assert await answer(two, question, 1) == "invalid_state"


async def test_a_live_ticket_is_corrected_and_a_dead_one_dropped(clock, monkeypatch):
    monkeypatch.setattr(questions, "_TICKET_POLL", 0.02)
    monkeypatch.setattr(questions, "_TICKET_GRACE", 0.5)
    async with replica() as (host, client), asyncio.timeout(PATIENCE):
        dead = "INSERT INTO hookhost_tickets VALUES ('past', 0), ('future', 9e9)"
        await host.store.write(lambda t: t.execute(dead))
        with wrong_by(clock, YEAR):
            await client.call("deploy", {"n": 1})
        near = f"SELECT id FROM hookhost_tickets WHERE abs(expires - {clock.now}) < 200"
        while not await column(host, near):
            await asyncio.sleep(0.02)
        while {"past", "future"} & set(await column(host, "SELECT id FROM hookhost_tickets")):
            await client.call("deploy", {"n": 2})
            await asyncio.sleep(0.1)
