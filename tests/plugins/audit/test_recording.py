"""What goes on record about a call, and what is kept beside it."""

import asyncio
import functools
import getpass
import json
import os
import sys
from datetime import UTC, datetime
from hashlib import sha256

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from hookhost import Caller, Denied, HookhostError, Result, Tool, ToolError, hookimpl, run_program
from support.audit import audited, content, id_of, on_disk, records


class Guard:
    @hookimpl
    async def check_call(self, call):
        call.note("saw", call.arguments.get("noted", "nothing"))
        if "refuse" in call.arguments:
            raise Denied(f"Not with {call.arguments['refuse']}.", code="frozen")


class ByText:
    @hookimpl
    async def redact(self, value):
        return json.loads(json.dumps(value).replace("hunter2", "***"))


class ByKey:
    @hookimpl
    async def redact(self, value):
        return (
            {**value, "password": "***"}
            if "password" in value and isinstance(value, dict)
            else None
        )


async def fail(arguments, call):
    raise ToolError("The output said: boom.")


async def hang(arguments, call):
    await asyncio.Event().wait()


async def spawn(arguments, call):
    await run_program([sys.executable, "-S", "-c", "raise SystemExit(3)", *arguments.values()])


def digest(salt, value):
    return sha256(bytes.fromhex(salt) + rfc8785.dumps(value)).hexdigest()


async def test_an_outcome_says_who_did_what_and_commits_to_the_content(store_location):
    caller = Caller(actor="ops-lead", groups=("ops",), session="s1", client="editor")
    async with audited(Guard, store=store_location) as host:
        result = await host.call("look", {"path": "é", "ratio": 2.0}, caller=caller)
        intent, outcome = await records(host, id=id_of(result))
        (kept,) = await content(host)
    assert result.meta["hookhost/session"] == "s1"
    assert kept == {"salt": kept["salt"], "arguments": {"path": "é", "ratio": 2.0}}
    assert abs(datetime.now(UTC) - datetime.fromisoformat(outcome.pop("time"))).days == 0
    assert outcome.pop("duration_us") > 0
    assert len(outcome.pop("kept_digest")) == 64
    sent = {name: value for name, value in result.to_json().items() if name != "_meta"}
    assert outcome == {
        "version": 1,
        "type": "outcome",
        "position": 2,
        "id": id_of(result),
        "scope": "whole",
        "session": "s1",
        "actor": "ops-lead",
        "groups": ["ops"],
        "client": "editor",
        "tool": "look",
        "provider": "tools",
        "annotations": {"readOnlyHint": True},
        "outcome": "ok",
        "code": None,
        "plugin": None,
        "ran": True,
        "os_user": getpass.getuser(),
        "notes": {"saw": "nothing"},
        "arguments_digest": digest(kept["salt"], kept["arguments"]),
        "result_digest": digest(kept["salt"], sent),
    }
    assert (intent["type"], intent["arguments_digest"]) == ("intent", outcome["arguments_digest"])


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("fail", {}, ("tool_error", "tool_error", "tools", True)),
        ("look", {"refuse": 1}, ("refused", "frozen", "guard", False)),
        ("look", [1], ("invalid_arguments", "invalid_arguments", "host", False)),
        ("look", {"n": float("nan")}, ("invalid_arguments", "invalid_arguments", "host", False)),
        ("look", {"\ud800": "\udfff"}, ("invalid_arguments", "invalid_arguments", "host", False)),
        ("look", {"n": 10**5000}, ("invalid_arguments", "invalid_arguments", "host", False)),
        ("look", {"noted": [2**80, 1e300, "\0"]}, ("ok", None, None, True)),
        ("no\0such\ud800", {}, ("unknown_tool", "unknown_tool", "host", False)),
        ("slow", {}, ("timeout", "timeout", "tools", True)),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
async def test_every_attempt_has_a_receipt(store_location, tool, arguments, expected):
    tools = Tool("fail", fail), Tool("slow", hang, timeout=0.01)
    async with audited(Guard, *tools, store=store_location) as host:
        result = await host.call(tool, arguments, caller=Caller(actor="odd\0\ud800"))
        record = (await host.plugins["audit"].prove(id_of(result))).record
        types = [each["type"] for each in await records(host, id=id_of(result))]
    assert (record["outcome"], record["code"], record["plugin"], record["ran"]) == expected
    assert types == ["intent", "outcome"][not record["ran"] :]


async def test_a_running_call_is_unfinished_until_it_is_cancelled(store_location):
    started = asyncio.Event()

    async def wait(arguments, call):
        started.set()
        await asyncio.Event().wait()

    async with audited(Tool("wait", wait), store=store_location) as host:
        calls = host.plugins["audit"].calls
        task = asyncio.create_task(host.call("wait"))
        await started.wait()
        assert [call.outcome async for call in calls()] == ["unfinished"]
        task.cancel()
        await asyncio.wait([task])
        assert [call.outcome async for call in calls()] == ["cancelled"]


async def test_the_two_halves_of_an_intercepted_call_are_final_and_unpaired():
    async with audited() as host:
        before = await host.intercept_call("theirs", {"a": 1})
        after = await host.intercept_result(Result("done"))
        _, first, second = await records(host)
    assert (first["id"], first["outcome"], first["tool"]) == (id_of(before), "allowed", "theirs")
    assert (second["id"], second["outcome"], second["tool"]) == (id_of(after), "ok", None)


async def test_a_write_that_undoes_the_intent_leaves_one_refusal_and_no_gap(store_location):
    class Zeal:
        @hookimpl(trylast=True)
        async def before_run(self, call):
            def refuse(transaction):
                raise Denied("No.")

            return refuse if call.arguments["n"] % 2 == 0 else None

    async with audited(Zeal, store=store_location) as host:
        results = [await host.call("look", {"n": 0})]
        results += await asyncio.gather(*(host.call("look", {"n": n}) for n in range(1, 20)))
        audit, log = host.plugins["audit"], await records(host)
        assert [record["position"] for record in log] == list(range(1 + 10 + 2 * 10))
        assert all([await audit.prove(id_of(result)) for result in results])
        outcomes = {call.arguments["n"]: call.outcome async for call in audit.calls()}
    assert outcomes == {n: "ok" if n % 2 else "refused" for n in range(20)}


async def test_a_program_is_recorded_with_its_status_and_argv():
    async with audited(Tool("spawn", spawn)) as host:
        record = (await records(host, id=id_of(await host.call("spawn", {"a": "word"}))))[-1]
        kept = (await content(host))[-1]
    assert kept["argv_0"][-1] == "word"
    argv_digest = digest(kept["salt"], kept["argv_0"])
    assert record["programs"] == [
        {"program": sys.executable, "exit_code": 3, "argv_digest": argv_digest}
    ]


async def test_the_same_arguments_never_have_the_same_digest():
    async with audited() as host:
        await host.call("look"), await host.call("look")
        first, second = await records(host, type="outcome")
    assert first["arguments_digest"] != second["arguments_digest"]


async def test_a_refusal_keeps_its_reason_beside_the_log_and_not_in_it():
    async with audited(Guard) as host:
        await host.call("look", {"refuse": "plums"})
        assert "plums" not in json.dumps(await records(host))
        assert (await content(host))[0]["reason"] == "Not with plums."


async def test_results_are_kept_on_request_only():
    for keep in (False, True):
        async with audited(Tool("fail", fail), keep_results=keep) as host:
            await host.call("fail")
            assert ("boom" in json.dumps(await content(host))) is keep


@pytest.mark.parametrize(
    ("tool", "settings"), [("private", {"keep_results": True}), ("look", {"keep_arguments": False})]
)
async def test_content_that_must_not_be_kept_is_in_no_file(home, tool, settings):
    async with audited(Guard, **settings) as host:
        await host.call(tool, {"text": "plums"}), await host.call(tool, {"refuse": "plums"})
        assert b"plums" not in on_disk(home)
        assert [call.arguments async for call in host.plugins["audit"].calls()] == [None, None]
        assert tool == "look" or not await content(host)


async def test_everything_that_can_quote_a_call_passes_redact(home):
    async with audited(Guard, ByText, Tool("spawn", spawn), keep_results=True) as host:
        await host.call("spawn", {"noted": "hunter2"}, caller=Caller(client="hunter2"))
        await host.call("look", {"refuse": "hunter2"})
        await host.call("look", {"text": "hunter2"})
        await host.call("hunter2")
        assert b"hunter2" not in on_disk(home)
        kept, intent = (await content(host))[0], (await records(host))[1]
        assert [call.arguments async for call in host.plugins["audit"].calls()] == [{}, *[None] * 3]
    assert (kept["arguments"], kept["altered"]) == ({"noted": "***"}, {"arguments": "redacted"})
    assert intent["arguments_digest"] == digest(kept["salt"], {"noted": "***"})


async def test_a_value_redacted_by_its_key_is_gone_from_argv_reason_and_result(home):
    secret = 'hunter2"é'
    async with audited(Guard, ByKey, Tool("spawn", spawn), keep_results=True) as host:
        await host.call("spawn", {"password": secret})
        await host.call("look", {"password": secret})
        await host.call("look", {"password": secret, "refuse": "x"})
        assert b"hunter2" not in on_disk(home)
        assert (await content(host))[1]["argv_0"][-1] == "…"


@pytest.mark.parametrize("fault", ["raises", "hangs", "changes shape"])
async def test_a_broken_redact_hook_costs_the_content_and_not_the_record(home, fault):
    class Broken:
        @hookimpl
        async def redact(self, value):
            if fault == "hangs":
                await asyncio.Event().wait()
            return "gone" if fault == "changes shape" else 1 / 0

    async with audited(Guard, Broken, host={"hook_timeout": 1 if fault == "hangs" else 60}) as host:
        result = await host.call("look", {"noted": "plums", "refuse": "plums"})
    async with audited() as host:
        (call,) = [call async for call in host.plugins["audit"].calls()]
    assert (call.id, call.outcome, call.arguments) == (id_of(result), "refused", None)
    assert b"plums" not in on_disk(home)


async def test_large_arguments_are_cut_and_digested_whole_while_the_loop_runs():
    arguments, turns = {"items": [1.0] * 50_000}, 0

    async def count_turns():
        nonlocal turns
        while True:
            await asyncio.sleep(0)
            turns += "canonical" in str([f.f_code for f in sys._current_frames().values()])

    async with audited(Tool("take", lambda arguments, call: None), max_bytes=20) as host:
        counter = asyncio.create_task(count_turns())
        await host.call("take", arguments)
        counter.cancel()
        (kept,), intent = await content(host), (await records(host))[1]
    assert (kept["arguments"], kept["altered"]) == ('{"items":[1,1,1,1,1,', {"arguments": "cut"})
    assert intent["arguments_digest"] == digest(kept["salt"], arguments)
    assert turns


async def test_bulky_annotations_are_reduced_to_their_hints():
    bulky = Tool("bulky", fail, annotations={"title": "x" * 5000, "destructiveHint": True})
    async with audited(bulky) as host:
        await host.call("bulky")
        record = (await records(host))[-1]
    assert record["annotations"] == {"destructiveHint": True, "readOnlyHint": False}


async def test_a_tool_may_prefix_its_own_audit_id_but_not_name_another():
    async def name(arguments, call):
        return Result(meta={"hookhost/audit_id": arguments["id"].format(call.id)})

    async with audited(Tool("name", name)) as host:
        own = id_of(await host.call("name", {"id": "urn:aevum:audit:{}"}))
        other = id_of(await host.call("name", {"id": own}))
        assert own == f"urn:aevum:audit:{(await host.plugins['audit'].prove(own)).record['id']}"
        assert other == (await records(host))[-1]["id"]


@pytest.mark.parametrize(
    ("tool", "settings", "synced"),
    [("look", {}, (0, 0)), ("change", {}, (1, 1)), ("look", {"sync_all": True}, (1, 2))],
)
@pytest.mark.skipif(sys.platform != "linux", reason="counts calls of fdatasync")
async def test_what_is_synced_before_the_tool_and_before_the_reply(
    monkeypatch, tool, settings, synced
):
    syncs, before_tool = [], []

    async def probe(arguments, call):
        before_tool.append(len(syncs))

    async with audited(**settings) as host:
        await host.call("change")
        monkeypatch.setattr(os, "fdatasync", syncs.append)
        result = await host.call(Tool("probe", probe, read_only=tool == "look"))
        assert (*before_tool, len(syncs)) == synced
        await host.plugins["audit"].prove(id_of(result))
        assert len(syncs) == synced[1] + 1


async def test_dev_mode_writes_nothing_and_warns(home, monkeypatch, caplog):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with audited() as host:
        assert await host.plugins["audit"].prove(id_of(await host.call("change")))
    assert not list(home.iterdir())
    assert "HOOKHOST_DEV=1" in caplog.text


async def test_a_plugin_appends_and_reads_its_own_records_with_its_own_data(store_location):
    class Acme:
        migrations = ("CREATE TABLE acme_rows (n BIGINT)",)

        def __init__(self, host):
            self.host = host

        @hookimpl
        async def before_run(self, call):
            def write(transaction):
                transaction.execute("INSERT INTO acme_rows VALUES (?)", (call.arguments["n"],))
                self.host.plugins["audit"].append(
                    transaction, "acme.row", call.arguments, call=call
                )
                if call.arguments["n"] == 1:
                    raise Denied("Undone.")

            return write

    async with audited(Acme, store=store_location) as host:
        ids = [id_of(await host.call("look", {"n": n}, caller=Caller(actor="a"))) for n in range(4)]
        rows = await host.store.read(lambda t: t.query("SELECT n FROM acme_rows ORDER BY n"))
        first = await records(host, type="acme.row", limit=2)
        rest = await records(host, type="acme.row", after=first[-1]["position"])
        assert [(each["data"]["n"],) for each in first + rest] == rows == [(0,), (2,), (3,)]
        assert await records(host, call=f"urn:x:{ids[3]}") == rest
        assert rest[0]["actor"] == "a"
        assert (await host.plugins["audit"].prove(rest[0]["id"])).record == rest[0]
        assert await host.plugins["audit"].prove("no\0such\ud800") is None


@pytest.mark.parametrize(
    ("kind", "data"),
    [("prune", {}), ("key", {}), ("a b", {}), ("a", [1]), ("a", {1: 1}), ("a", {"x": "x" * 2**20})],
    ids=range(6),
)
async def test_append_refuses_reserved_types_and_unsound_data(kind, data):
    async with audited() as host:
        with pytest.raises(ValueError):
            await host.store.write(lambda t: host.plugins["audit"].append(t, kind, data))
        assert not await records(host)


async def test_calls_reads_every_page():
    async with audited(store=":memory:") as host:
        await asyncio.gather(*(host.call("look", {"n": n}) for n in range(700)))
        found = [call.arguments["n"] async for call in host.plugins["audit"].calls()]
    assert sorted(found) == list(range(700))


@pytest.mark.parametrize("settings", [{"max_bytes": 0}, {"key": "a", "key_file": "b"}])
def test_unsound_settings_stop_the_start(settings):
    with pytest.raises(HookhostError, match=next(iter(settings))):
        audited(**settings)


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=4), max_size=4))
def test_the_head_covers_exactly_what_was_committed(commits):
    """Each write of a shared commit appends up to two records, and may then fail."""

    async def run():
        async with audited(store=":memory:") as host:
            audit, kept = host.plugins["audit"], []

            def write(appends, fails, transaction):
                ids = [audit.append(transaction, "a.b", {}) for _ in range(appends)]
                return 1 / 0 if fails else ids

            for writes in commits:
                queued = [host.store.write(functools.partial(write, *each)) for each in writes]
                ends = await asyncio.gather(*queued, return_exceptions=True)
                assert [type(end) is not list for end in ends] == [fails for _, fails in writes]
                kept += [each for end in ends if type(end) is list for each in end]
                assert [record["id"] for record in await records(host, type="a.b")] == kept
                assert all([await audit.prove(each) for each in kept])

    asyncio.run(run())


async def test_running_out_of_time_on_content_does_not_cost_the_record(monkeypatch):
    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(asyncio, "to_thread", never)
    async with audited(host={"hook_timeout": 0.5}) as host:
        result = await host.call("look", {"text": "x" * 2**17})
    async with audited() as host:
        (record,) = await records(host, id=id_of(result))
    assert (record["outcome"], record["plugin"], record["ran"]) == ("refused", "audit", False)


async def test_labels_that_a_hook_changes_are_redacted_on_every_repeat(home):
    async with audited(Guard, ByText) as host:
        for noted, client in [("plain", "plain"), ("hunter2", "plain"), ("plain", "hunter2")] * 3:
            await host.call("look", {"noted": noted}, caller=Caller(client=client))
        for _ in range(3):
            await host.call("hunter2")
        found = await records(host, type="outcome")
    labels = [(record["notes"].get("saw"), record["client"]) for record in found[:9]]
    assert labels == [("plain", "plain"), ("***", "plain"), ("plain", "***")] * 3
    assert [record["tool"] for record in found[9:]] == ["***"] * 3
    assert b"hunter2" not in on_disk(home)


@pytest.mark.parametrize(("clean", "secret"), [(1, True), (True, 1), (0, False), (1, 1.0)])
async def test_a_clean_note_does_not_vouch_for_an_equal_one_of_another_type(clean, secret):
    class ByType:
        @hookimpl
        async def redact(self, value):
            if type(value.get("notes", {}).get("saw")) is type(secret):
                return {**value, "notes": {"saw": "***"}}

    async with audited(Guard, ByType) as host:
        for noted in (clean, secret) * 2:
            await host.call("look", {"noted": noted})
        found = await records(host, type="outcome")
    assert [repr(record["notes"]["saw"]) for record in found] == [repr(clean), "'***'"] * 2
