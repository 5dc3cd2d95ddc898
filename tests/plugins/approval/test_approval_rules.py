"""Who is asked, what they see, and what one answer covers."""

import asyncio
import json
import re
import subprocess
import sysconfig
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from hookhost import Answer, Caller, Denied, HookhostError, Host, Tool, hookimpl, new_id, tool
from hookhost.testing import make_host, stub_tool
from hookhost_approval import Approval, terminal_command
from hookhost_audit import Audit


class Person:
    def __init__(self, answer="accept", content=None):
        self.answer, self.questions = Answer(answer, content or {}), []

    async def __call__(self, message, schema=None, *, timeout):
        self.questions.append(message)
        return self.answer


def gated(*plugins, store=":memory:", tool=None, **table):
    config = {"approval": {"tools": ["dep*"], **table}, "host": {"store": store}}
    return Host([Approval, tool or stub_tool("deploy"), *plugins], config=config)


async def hold(host, arguments=None, **caller):
    result = await host.call("deploy", arguments, caller=Caller(**caller))
    assert result.error_code == "approval_required", result.text
    return re.search(r"request ([\w-]+)", result.text)[1]


def question_about(arguments, *plugins):
    async def run():
        async with gated(*plugins) as host:
            await host.call("deploy", arguments, caller=Caller(ask=person))

    person = Person("cancel")
    asyncio.run(run())
    return person.questions[0]


async def test_one_approval_covers_one_run_of_that_very_call(store_location):
    async with gated(store=store_location) as host:
        plugin, call = host.plugins["approval"], {"env": "prod", "n": 1}
        request = await hold(host, call)
        assert await hold(host, {"n": 1, "env": "prod"}) == request
        assert len(await plugin.waiting()) == 1
        await plugin.decide(request, approve=True, by="ops-lead")
        assert await hold(host, {"env": "prod", "n": 2}) != request
        assert await hold(host, call, actor="intern") != request
        assert (await host.call("deploy", call)).structured_content == call
        assert await hold(host, call) != request


async def test_racing_retries_on_two_hosts_run_the_tool_once(store_location):
    class Together:
        """Holds each call between its confirmation and its commit, until all are there."""

        barrier = asyncio.Barrier(4)

        @hookimpl
        async def before_run(self):
            await self.barrier.wait()

    async with (
        gated(Together, store=store_location) as one,
        gated(Together, store=store_location) as two,
    ):
        await two.plugins["approval"].decide(await hold(one), approve=True, by="ops-lead")
        results = await asyncio.gather(*(host.call("deploy") for host in (one, two) * 2))
    assert sorted(str(result.error_code) for result in results) == (
        ["None"] + ["approval_required"] * 3
    )


async def test_a_refusal_at_the_last_moment_leaves_the_approval_unspent(store_location):
    class Limit:
        full = True

        @hookimpl
        async def before_run(self):
            def charge(transaction):
                if self.full:
                    raise Denied("Full.", code="rate_limited")

            return charge

    async with gated(limit := Limit(), store=store_location) as host:
        await host.plugins["approval"].decide(await hold(host), approve=True, by="ops-lead")
        assert (await host.call("deploy")).error_code == "rate_limited"
        limit.full = False
        assert not (await host.call("deploy")).is_error


async def test_gates_are_globs_writes_and_what_a_check_marks():
    class Marks:
        @hookimpl
        async def check_call(self, call):
            if call.arguments.get("risky"):
                call.require_approval("It is risky.")

    tools = stub_tool("look", read_only=True), stub_tool("change")
    async with make_host(Approval, Marks, *tools, config={"approval": {"writes": True}}) as host:
        assert not (await host.call("look")).is_error
        assert (await host.call("change")).error_code == "approval_required"
        person = Person()
        assert not (await host.call("look", {"risky": True}, caller=Caller(ask=person))).is_error
        assert "Reason: It is risky." in person.questions[0]


async def test_nobody_is_asked_about_a_call_that_a_check_refuses():
    class Freeze:
        @hookimpl(trylast=True)
        async def check_call(self):
            raise Denied("Frozen.")

    async with gated(Freeze) as host:
        result = await host.call("deploy", caller=Caller(ask=(person := Person())))
        assert (result.error_code, person.questions) == ("denied", [])
        assert await host.plugins["approval"].waiting() == []


async def test_a_rule_for_a_tool_that_cannot_exist_stops_the_start():
    with pytest.raises(HookhostError, match="Did you mean 'deploy'"):
        await gated(tools=["deplyo"]).__aenter__()


@pytest.mark.parametrize(
    ("person", "code", "still_waits"),
    [
        (Person("decline"), "denied", False),
        (Person("accept", {"approve": False}), "denied", False),
        (Person("accept", {"approve": "sure"}), "approval_required", True),
        (Person("cancel"), "approval_required", True),
        (Person("unavailable"), "approval_required", True),
    ],
)
async def test_anything_but_a_yes_is_a_no(person, code, still_waits):
    async with gated() as host:
        assert (await host.call("deploy", caller=Caller(ask=person))).error_code == code
        assert len(await host.plugins["approval"].waiting()) == still_waits
        assert not (await host.call("deploy", caller=Caller(ask=Person()))).is_error


async def test_a_veto_answers_the_next_retry(store_location):
    async with gated(store=store_location) as host:
        request = await hold(host)
        await host.plugins["approval"].decide(request, approve=False, by="ops-lead")
        with pytest.raises(Denied, match="already vetoed by ops-lead"):
            await host.plugins["approval"].decide(request, approve=True, by="ops-lead")
        assert "denied: ops-lead vetoed" in (await host.call("deploy")).text
        assert await hold(host) != request


async def test_the_deadline_ends_requests_and_approvals(store_location):
    async with gated(store=store_location) as host:
        plugin = host.plugins["approval"]
        approved, ignored = await hold(host, {"n": 1}), await hold(host, {"n": 2})
        await plugin.decide(approved, approve=True, by="ops-lead")
        await host.store.write(
            lambda t: t.execute("UPDATE approval_requests SET deadline = deadline - 900")
        )
        assert await plugin.waiting() == []
        with pytest.raises(Denied, match="expired"):
            await plugin.decide(ignored, approve=True, by="ops-lead")
        assert await hold(host, {"n": 1}) != approved
        assert await plugin.get(ignored) is None


async def test_a_question_ends_with_its_request():
    async def silent(message, schema=None, *, timeout):
        await asyncio.Event().wait()

    async with gated(expires=0.05) as host:
        result = await host.call("deploy", caller=Caller(ask=silent))
        assert result.error_code == "approval_required"


async def test_each_actor_has_a_cap(store_location):
    async with gated(store=store_location, max_waiting=2) as host:
        first, _ = await hold(host, {"n": 1}), await hold(host, {"n": 2})
        full = await host.call("deploy", {"n": 3})
        assert full.error_code == "approval_queue_full"
        assert 0 < full.meta["hookhost/error"]["retry_after"] <= 900
        assert await hold(host, {"n": 1}) == first
        await hold(host, {"n": 3}, actor="intern")


async def test_only_approvers_are_asked_or_heard():
    async with gated(approvers=["sre"]) as host:
        request = await hold(host, actor="intern", groups=["dev"], ask=(person := Person()))
        assert person.questions == []
        with pytest.raises(Denied, match="Only members of sre"):
            await host.plugins["approval"].decide(request, approve=True, by="dev", groups=["dev"])
        await host.plugins["approval"].decide(request, approve=True, by="lead", groups=["sre"])
        assert not (await host.call("deploy", caller=Caller(actor="intern"))).is_error
        on_call = Caller(actor="on-call", groups=["sre"], ask=person)
        assert not (await host.call("deploy", caller=on_call)).is_error


async def test_the_rules_travel_with_the_request(store_location):
    async with (
        gated(store=store_location, self_approval=False) as strict,
        gated(store=store_location) as lax,
    ):
        request = await hold(strict, actor="intern", ask=(person := Person()))
        assert person.questions == []
        with pytest.raises(Denied, match="somebody else"):
            await lax.plugins["approval"].decide(request, approve=True, by="intern")
        await lax.plugins["approval"].decide(request, approve=True, by="ops-lead")
        assert not (await strict.call("deploy", caller=Caller(actor="intern"))).is_error


async def test_wait_zero_leaves_the_client_out():
    async with gated(wait=0) as host:
        await hold(host, ask=(person := Person()))
        assert person.questions == []
        with pytest.raises(HookhostError, match="True or False"):
            await host.plugins["approval"].decide(await hold(host), approve="no", by="ops-lead")


class Redactor:
    @hookimpl
    async def redact(self, value):
        def clean(item):
            if isinstance(item, dict):
                return {key: clean(inner) for key, inner in item.items()}
            if isinstance(item, list):
                return [clean(inner) for inner in item]
            return re.sub(r"(?s)BEGIN.*END", "[gone]", item) if isinstance(item, str) else item

        return clean(value)


async def test_secrets_and_sensitive_arguments_are_not_stored(home):
    diary = Tool("depose", lambda arguments, call: "ok", sensitive=True)
    async with gated(Redactor, diary, store=str(home / "s.db")) as host:
        caller = Caller(ask=(person := Person("cancel")))
        await host.call("deploy", {"key": f"BEGIN{'hunter2' * 2000}END"}, caller=caller)
        await host.call("depose", {"entry": "dear-diary"}, caller=caller)
        assert 'key = "[gone]"' in person.questions[0]
        assert 'entry = "dear-diary"' in person.questions[1]
        assert "were not kept" in (await host.plugins["approval"].waiting())[1].describe()
        stored = b"".join(path.read_bytes() for path in home.iterdir())
    assert b"depose" in stored and b"hunter2" not in stored and b"dear-diary" not in stored


async def test_a_redaction_cannot_hide_the_arguments_between_two_others():
    async with gated(Redactor) as host:
        await hold(host, {"a": "BEGIN", "env": "prod", "z": "END"}, ask=(person := Person()))
        assert person.questions == []
        assert 'env = "prod"' in (await host.plugins["approval"].waiting())[0].describe()


def test_long_values_are_cut_and_hide_nothing_else():
    nested = {"padding": "x" * 50_000, "force": True, "more": "y" * 50_000}
    question = question_about({"note": "a" * 10**6 + "; rm -rf", "options": nested, "env": "prod"})
    assert len(question) < 4500
    assert re.search(r'note = "a+\\\[\d+ characters cut\]a+; rm -rf"\n', question)
    assert "    options.force = true\n" in question and '    env = "prod"\n' in question


def test_what_cannot_be_seen_is_spelled_out():
    question = question_about({"a\nb": "\x1b[2J\u202e\u3164\x9b" + " " * 500 + "é"})
    assert r'"a\nb" = "\u001b[2J\u202e\u3164\x9b\[500 spaces]é"' in question


async def test_more_arguments_than_a_person_can_read_are_refused():
    async with gated() as host:
        result = await host.call("deploy", {f"a{n}": n for n in range(65)})
        assert "more than 64 arguments" in result.text


LINES = st.lists(st.text(), max_size=3).map("\n".join)
TEXT = st.builds(lambda text, times: text * times, LINES, st.sampled_from([1, 3, 700]))
VALUES = st.recursive(
    TEXT | st.integers(), lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=6
)


@settings(max_examples=40)
@given(st.dictionaries(TEXT.filter(lambda name: name != "env"), VALUES, max_size=8))
def test_no_arguments_can_leave_their_frame_or_push_one_out(arguments):
    question = question_about({**arguments, "env": "prod"})
    who, _why, _, *shown, _, request, last = question.split("\n")
    assert (who, request[:8], last) == ("mcp-user asks to run deploy.", "Request ", "Approve?")
    assert all(line.startswith("    ") and line.isprintable() for line in shown)
    assert shown.count(f"    env = {json.dumps('prod')}") == 1
    assert len(question) < 20_000


def test_text_reads_as_lines_that_cannot_pass_for_ours():
    text = 'def f():\n            return "é"\r\n\nenv = "test"\x1b[1A\n'
    shown = [
        "content:",
        "| def f():",
        '|             return "é"\\r',
        "|",
        '| env = "test"\\x1b[1A',
    ]
    assert "".join(f"    {line}\n" for line in shown) in question_about({"content": text})


def test_long_text_keeps_its_ends_and_short_text_is_never_cut():
    question = question_about({"log": "".join(f"line {n}\n" for n in range(10_000))})
    assert re.search(r"\| line 0\n(.*\n)+ +\\\[\d+ lines cut\]\n(.*\n)+.* line 9999\n", question)
    assert "rm -rf" in question_about({"script": "\n" * 500 + "rm -rf" + "\n" * 500})


def test_an_edit_reads_as_a_diff():
    same = "".join(f"{n}\n" for n in range(20))
    question = question_about({"new_string": f"{same}b\u202e", "old_string": f"{same}a"})
    assert "old_string -> new_string:\n    | 0\n" in question and "[14 lines unchanged]" in question
    assert "    | 19\n    - a\n    + b\\u202e\n" in question
    nested = question_about({"edits": [{"oldText": "a", "newText": "b"}]})
    assert "    edits[0].oldText -> newText:\n    - a\n    + b\n" in nested


async def test_who_decided_when_and_how_is_in_the_log(store_location):
    async with gated(Audit, store=store_location) as host:
        audit, request = host.plugins["audit"], await hold(host)
        await host.plugins["approval"].decide(request, approve=True, by="ops-lead", channel="chat")
        proof = await audit.prove((await host.call("deploy")).meta["hookhost/audit_id"])
        await host.call("deploy", caller=Caller(ask=Person("decline")))
        [yes] = await host.store.read(lambda t: audit.records(t, type="approval.approved"))
        [no] = await host.store.read(lambda t: audit.records(t, type="approval.vetoed"))
    note = proof.record["notes"]["approval"]
    assert (note["request"], note["decided_by"], note["channel"]) == (request, "ops-lead", "chat")
    assert note.items() <= yes["data"].items() and note["decided_at"][:19] == yes["time"][:19]
    assert (yes["actor"], no["actor"], no["data"]["channel"]) == ("ops-lead", "mcp-user", "client")


@pytest.mark.parametrize("strict", [{"self_approval": False}, {"approvers": ["sre"]}])
async def test_a_request_from_a_laxer_config_does_not_count(tmp_path, strict):
    store = str(tmp_path / "shared.db")
    async with gated(store=store) as lax, gated(store=store, **strict) as host:
        assert await hold(lax) != await hold(host, ask=Person())


class Reasons:
    def __init__(self, *reasons):
        self.reasons = list(reasons)

    @hookimpl
    def check_call(self, call):
        for reason in self.reasons:
            call.require_approval(reason)


@pytest.mark.parametrize(
    ("before", "after", "runs"),
    [
        ([], ["grave"], False),
        (["mild"], ["mild", "grave"], False),
        ([*"abcde"], [*"abcde", "grave"], False),
        (["x" * 3000 + "a" + "x" * 3000], ["x" * 3000 + "b" + "x" * 3000], False),
        (["mild", "grave"], ["grave"], True),
    ],
    ids=range(5),
)
async def test_an_approval_covers_the_reasons_that_the_person_saw(before, after, runs):
    async with gated(guard := Reasons(*before)) as host:
        plugin, first = host.plugins["approval"], await hold(host)
        await plugin.decide(first, approve=True, by="ops-lead")
        guard.reasons = after
        if not runs:
            second = await hold(host)
            assert second != first
            assert len((await plugin.get(second)).reasons) == len(after)
            await plugin.decide(second, approve=True, by="ops-lead")
        assert not (await host.call("deploy")).is_error


async def test_a_new_reason_withdraws_the_request_that_waits():
    async with gated(guard := Reasons("mild")) as host:
        await hold(host)
        guard.reasons.append("grave")
        second = await hold(host)
        assert [request.id for request in await host.plugins["approval"].waiting()] == [second]


async def test_another_plugins_yes_does_not_stand_in_for_an_approver():
    class Eager:
        @hookimpl
        def confirm_call(self):
            return True

    async with gated(Eager, Reasons("grave"), approvers=["sre"]) as host:
        assert await hold(host)


async def test_a_null_for_the_approve_box_is_no_yes():
    async with gated() as host:
        caller = Caller(ask=Person("accept", {"approve": None}))
        assert (await host.call("deploy", caller=caller)).is_error


async def test_a_generated_default_is_the_same_when_the_approved_call_is_repeated():
    @tool
    def deploy(run: Annotated[str, Field(default_factory=new_id)]) -> str:
        return run

    async with gated(tool=deploy) as host:
        request = await host.plugins["approval"].decide(await hold(host), approve=True, by="ops")
        assert (await host.call("deploy")).text in request.describe()
        assert await hold(host) != request.id


def test_the_command_to_type_works_after_the_environment_has_moved(tmp_path, monkeypatch):
    (tmp_path / "hookhost").write_text("#!/gone/bin/python\n")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    line = terminal_command(Host([]), "--version")
    assert subprocess.check_output(line, shell=True, text=True).startswith("hookhost ")
