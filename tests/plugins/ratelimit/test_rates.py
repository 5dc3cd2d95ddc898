"""Rates, through the real pipeline of a host in this process."""

import asyncio
import random
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookhost import Caller, Denied, HookhostError, Result, Tool, hookimpl
from hookhost.testing import make_host, stub_tool
from hookhost_ratelimit import RateLimit
from support.notes import lock_held

REFUSED = "rate_limited"


def limited(*rules, store=":memory:", plugins=(), **host):
    config = {"host": {"store": store, **host}, "ratelimit": {"rules": list(rules)}}
    tools = map(stub_tool, ["git_log", "git_show", "other"])
    return make_host(RateLimit, *tools, *plugins, config=config)


async def passes(host, times, tool="git_log", arguments=None, **caller):
    results = [await host.call(tool, arguments, caller=Caller(**caller)) for _ in range(times)]
    assert {result.error_code for result in results} <= {None, REFUSED}
    return sum(not result.is_error for result in results)


def retry_after(result):
    return result.meta["hookhost/error"]["retry_after"]


async def rows(host):
    return await host.store.read(lambda t: t.query("SELECT * FROM ratelimit_charges"))


@pytest.fixture
def clock(monkeypatch):
    """The time of a SQLite store."""
    clock = SimpleNamespace(now=1_800_000_000.0)
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


class Stall:
    """Holds a call with `stall` inside its commit, after the charge, until `go` is set."""

    def __init__(self):
        self.reached, self.go = threading.Event(), threading.Event()

    @hookimpl(trylast=True)
    async def before_run(self, call):
        def write(transaction):
            self.reached.set()
            self.go.wait(60)

        return write if "stall" in call.arguments else None


async def test_a_refusal_names_the_rule_and_outlives_a_restart(store_location):
    rule = {"tools": ["git_*"], "limit": "3/hour"}
    async with limited(rule, store=store_location) as host:
        assert await passes(host, 2) == 2
    async with limited(rule, store=store_location) as host:
        assert await passes(host, 3, "git_show") == 1
        result = await host.call("git_log")
        assert await passes(host, 5, "other") == 5
    assert result.text.startswith("rate_limited: The limit of 3/hour for git_*, per actor is")
    assert result.meta["hookhost/error"]["plugin"] == "ratelimit"
    assert 0 < retry_after(result) <= 3600


async def test_calls_made_together_pass_exactly_n_times(store_location):
    async with limited({"limit": "17/day"}, store=store_location) as host:
        results = await asyncio.gather(*(host.call("other") for _ in range(60)))
    assert [result.error_code for result in results].count(None) == 17


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        ("1/second", 1),
        ("1/minute", 60),
        (" 1 / Hour ", 3600),
        ("1/day", 86400),
        ("1/10 minutes", 600),
    ],
)
async def test_retry_after_is_the_first_moment_that_works(clock, limit, seconds):
    async with limited({"limit": limit}) as host:
        await host.call("other")
        clock.now += 0.25
        assert retry_after(await host.call("other")) == seconds - 0.25
        clock.now += seconds - 0.5
        assert retry_after(await host.call("other")) == 0.25
        clock.now += 0.25
        assert await passes(host, 2) == 1


@pytest.mark.parametrize("seed", range(3))
async def test_decisions_agree_with_counting_every_window(clock, seed):
    dice, ran = random.Random(seed), []
    async with limited({"limit": "3/2 seconds"}, {"limit": "7/10 seconds"}) as host:
        for _ in range(300):
            clock.now += dice.choice([0, 0, 0.125, 0.5, 2])
            wait = max(
                ran[-calls] + window - clock.now if len(ran) >= calls else 0
                for calls, window in [(3, 2), (7, 10)]
            )
            result = await host.call("other")
            assert result.is_error == (wait > 0)
            if result.is_error:
                assert retry_after(result) == wait
            else:
                ran.append(clock.now)
    assert 50 < len(ran) < 250


@pytest.mark.parametrize("calls", [1, 2, 9, 20])
async def test_bursts_that_share_a_commit_get_exactly_the_room_that_is_left(clock, calls):
    dice, ran = random.Random(calls), []
    async with limited({"limit": f"{calls}/10 seconds"}) as host:
        for _ in range(40):
            clock.now += dice.choice([0.5, 3, 6])
            room = calls - sum(moment + 10 > clock.now for moment in ran)
            burst = dice.randint(1, calls + 2)
            async with lock_held(host.store):
                results = asyncio.gather(*(host.call("other") for _ in range(burst)))
                await asyncio.sleep(0.002)
            passed = [result.error_code for result in await results].count(None)
            assert passed == min(room, burst)
            ran += [clock.now] * passed


async def test_a_clock_set_back_refills_nothing(clock):
    async with limited({"limit": "2/minute"}) as host:
        await host.call("other")
        clock.now -= 3600
        assert await passes(host, 3) == 1
        clock.now += 20
        refused = await host.call("other")
        assert retry_after(refused) == 40 and "clock has been set back" in refused.text
        clock.now += 39
        assert await passes(host, 1) == 0
        clock.now += 1
        assert await passes(host, 3) == 2


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        ([], [0, 0, 0, 0]),
        (["actor"], [1, 0, 0, 0]),
        (["tool"], [0, 1, 0, 0]),
        (["session"], [0, 0, 1, 0]),
        (["arguments.repo"], [0, 0, 0, 1]),
        (["actor", "tool"], [1, 1, 0, 0]),
    ],
)
async def test_per_divides_the_budget(per, expected):
    async with limited({"limit": "1/day", "per": per}) as host:
        assert await passes(host, 2) == 1
        assert expected == [
            await passes(host, 2, actor="ops-lead"),
            await passes(host, 2, "git_show"),
            await passes(host, 2, session="second"),
            await passes(host, 2, arguments={"repo": "docs"}),
        ]


async def test_spelling_an_argument_another_way_draws_on_the_same_budget():
    kinds = [
        [{"x": 1}, {"x": 1.0}, {"x": "1"}, {"x": "1e0"}, {"x": True}, {"x": 1, "y": 2}],
        [{}, {"x": None}],
        [{"x": 0}, {"x": -0.0}, {"x": "false"}],
        [{"x": {"a": [1], "b": 2}}, {"x": {"b": 2.0, "a": [1.0], "c": None}}],
        [{"x": 2**64}, {"x": str(2**64)}],
        [{"x": 2**64 + 1}],
        [{"x": "1e999"}],
    ]
    async with limited({"limit": "1/day", "per": ["arguments.x"]}) as host:
        for first, *others in kinds:
            assert await passes(host, 1, arguments=first) == 1
            for other in others:
                assert await passes(host, 1, arguments=other) == 0, other


async def test_no_content_is_stored_or_quoted(store_location):
    rule = {"limit": "1/day", "per": ["actor", "arguments.to"]}
    async with limited(rule, store=store_location) as host:
        for _ in range(2):
            result = await host.call("other", {"to": "a private\0address"})
        [row] = await rows(host)
    assert result.error_code == REFUSED
    assert "private" not in repr(row) + result.text and host.actor not in repr(row)


async def test_editing_rules_keeps_what_was_spent(store_location):
    rule = {"tools": ["git_log", "git_show"], "limit": "2/hour", "per": ["actor", "session"]}
    async with limited(rule, {"limit": "9/day"}, store=store_location) as host:
        assert await passes(host, 3) == 2
    same = {"tools": ["git_show", "git_log"], "limit": "2/60 minutes", "per": ["session", "actor"]}
    async with limited({"limit": "50/minute"}, same, store=store_location) as host:
        assert await passes(host, 1) == 0
    async with limited({**rule, "limit": "3/hour"}, store=store_location) as host:
        assert await passes(host, 3) == 1
    async with limited({**rule, "limit": "1/hour"}, store=store_location) as host:
        assert await passes(host, 1) == 0


async def test_of_rules_that_differ_only_in_number_the_lowest_holds():
    async with limited({"limit": "9/day"}, {"limit": "4/day"}, {"limit": "10/day"}) as host:
        assert await passes(host, 10) == 4


async def test_a_call_is_charged_to_all_its_rules_or_none(store_location):
    rules = {"limit": "3/day"}, {"tools": ["git_log"], "limit": "1/day"}
    async with limited(*rules, store=store_location) as host:
        assert await passes(host, 5) == 1
        assert await passes(host, 5, "other") == 2


async def test_only_calls_that_run_are_charged(store_location):
    class Zeal:
        @hookimpl
        async def check_call(self, call):
            if "early" in call.arguments:
                raise Denied("No.")

        @hookimpl
        async def before_run(self, call):
            def write(transaction):
                raise Denied("No.")

            return write if "late" in call.arguments else None

    def fail(arguments, call):
        raise OSError("broken")

    plugins = [Zeal, Tool("fail", fail)]
    async with limited({"limit": "3/day"}, plugins=plugins, store=store_location) as host:
        assert await passes(host, 1) == 1
        assert (await host.call("other", {"early": 1})).error_code == "denied"
        assert (await host.call("other", {"late": 1})).error_code == "denied"
        assert (await host.call("other", [1])).error_code == "invalid_arguments"
        assert (await host.call("absent")).error_code == "unknown_tool"
        assert (await host.call("fail")).error_code == "tool_error"
        assert await passes(host, 3) == 1


async def test_a_charge_that_commits_for_a_cancelled_call_is_refunded(store_location):
    stall = Stall()
    async with limited({"limit": "4/day"}, plugins=[stall], store=store_location) as host:
        assert await passes(host, 1) == 1
        doomed = asyncio.create_task(host.call("other", {"stall": 1}))
        await asyncio.to_thread(stall.reached.wait, 60)
        # These are charged between the doomed call's charge and its refund.
        later = [asyncio.create_task(host.call("other")) for _ in range(2)]
        for _ in range(50):
            await asyncio.sleep(0)
        doomed.cancel()
        for _ in range(50):
            await asyncio.sleep(0)
        stall.go.set()
        await asyncio.wait([doomed, *later])
        assert doomed.cancelled() and not any(task.result().is_error for task in later)
        assert await passes(host, 3) == 1


async def test_an_interceptor_is_charged_for_what_it_allows(store_location):
    async with limited({"limit": "2/day", "in_flight": 1}, store=store_location) as host:
        assert not (await host.intercept_result(Result("done"))).is_error
        codes = [(await host.intercept_call("theirs")).error_code for _ in range(3)]
    assert codes == [None, None, REFUSED]


async def test_nobody_is_asked_about_a_call_over_its_limit(store_location):
    asked = []

    class Gate:
        @hookimpl
        async def confirm_call(self, call):
            asked.append(call.id)

    async with limited({"limit": "2/day"}, plugins=[Gate], store=store_location) as host:
        assert await passes(host, 5) == 2
    assert len(asked) == 2


async def test_a_plugin_can_say_which_calls_it_would_ask_about():
    seen = []

    class Gate:
        def hookhost_may_ask(self, call):
            return call.tool == "git_log"

        @hookimpl
        async def confirm_call(self, call):
            seen.append(call.tool)

    async with limited({"limit": "1/day"}, plugins=[Gate]) as host:
        assert await passes(host, 2, "git_log") + await passes(host, 1, "other") == 1
    assert seen == ["git_log", "other"]


async def test_a_store_that_cannot_be_used_refuses_the_call(home):
    (home / "store").write_text("not a database" * 100)
    async with limited({"limit": "2/day"}, store=str(home / "store")) as host:
        assert (await host.call("other")).error_code == "hook_failed"


async def test_counters_that_nobody_uses_again_are_dropped(clock):
    async with limited({"limit": "1/second", "per": ["arguments.n"]}) as host:
        for n in range(600):
            clock.now += 0.0625
            await host.call("other", {"n": n})
        assert len(await rows(host)) < 200
        clock.now += 61
        await host.call("other")
        assert len(await rows(host)) == 1


async def test_the_work_of_a_call_does_not_grow_with_the_budget(clock):
    """Counts the instructions that SQLite runs, for a charge and a refund."""

    class Zeal:
        @hookimpl
        async def filter_result(self, call):
            raise Denied("No.")

    def fill(transaction):
        transaction.execute(
            "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)"
            " INSERT INTO ratelimit_charges SELECT bucket, i, expires, '' FROM n, ratelimit_charges"
        )
        transaction._connection.raw.set_progress_handler(lambda: steps.append(1), 1)

    steps = []
    async with limited({"limit": "1000000/hour"}, plugins=[Zeal]) as host:
        await host.call("other")
        await host.store.write(fill)
        clock.now += 100
        await host.intercept_call("other")
        assert 0 < len(steps) < 1000
        assert len(await rows(host)) == 20000


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"limit": "30 a minute"}, r'rules\[0\]: limit .* Write it like "30/minute"'),
        ({"limit": "0/minute"}, "must allow 1 to"),
        ({"limit": "1/0 days"}, "must allow 1 to"),
        ({"limit": "1/400 days"}, "366 days"),
        ({"limit": 30}, "must be a string"),
        ({"in_flight": 0}, "in_flight must be"),
        ({}, "needs limit"),
        ({"limit": "1/day", "tools": []}, "tools is empty"),
        ({"limit": "1/day", "per": ["path"]}, '"arguments.NAME"'),
        ({"limit": "1/day", "tools": ["git_lgo"]}, "Did you mean 'git_log'"),
    ],
)
async def test_a_wrong_rule_stops_the_start(rule, message):
    with pytest.raises(HookhostError, match=message):
        async with limited(rule):
            pass


@given(st.lists(st.sampled_from([*"019/ -.٣\n", "day", "s", "minute"]) | st.text(), max_size=6))
def test_any_limit_is_read_or_refused_by_name(words):
    try:
        limited({"limit": "".join(words)})
    except HookhostError as error:
        assert "rules[0]: limit" in str(error)  # noqa: PT017
    else:
        assert "/" in "".join(words)


async def test_health_names_an_argument_that_no_tool_has():
    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    mail = Tool("mail", lambda arguments, call: None, input_schema=schema)
    for name, status in [("to", "ok"), ("too", "warning")]:
        rule = {"tools": ["mail"], "limit": "1/day", "per": [f"arguments.{name}"]}
        async with limited(rule, plugins=[mail]) as host:
            [finding] = await host.plugins["ratelimit"].check_health()
        assert finding.status == status and name in finding.message
