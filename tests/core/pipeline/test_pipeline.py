"""The order of the hooks, and that no fault in one of them lets a tool run."""

import asyncio
import copy
import enum
import json
import threading
import time
from types import SimpleNamespace

import pytest

from hookhost import (
    Answer,
    Call,
    Caller,
    Denied,
    HookhostError,
    Result,
    Tool,
    ToolError,
    hookimpl,
    tool,
)
from hookhost.testing import call_tool, make_host, stub_tool
from support.pipeline import Witness, answering, plugin, raising

GUARDS = ["check_call", "confirm_call", "before_run"]
QUICK = {"host": {"hook_timeout": 0.3}}


@pytest.fixture
def witness():
    return Witness()


def test_the_steps_run_in_order():
    seen = []
    steps = ["start", *GUARDS, "filter_result", "after_call", "stop"]
    hooks = {step: (lambda name: lambda: seen.append(name))(step) for step in steps}
    work = Tool("work", lambda arguments, call: seen.append("tool"))
    assert not call_tool([plugin("p", **hooks), work], "work").is_error
    assert seen == [*steps[:4], "tool", *steps[4:]]


def test_hooks_run_tryfirst_then_by_name_then_trylast():
    seen = []

    def named(name, **options):
        return SimpleNamespace(name=name, check_call=hookimpl(**options)(lambda: seen.append(name)))

    plugins = [named("c"), named("a", trylast=True), named("z", tryfirst=True), named("b")]
    call_tool([*plugins, stub_tool("work")], "work")
    assert seen == ["z", "b", "c", "a"]


@pytest.mark.parametrize("hook", GUARDS)
def test_a_denial_names_its_code_and_plugin(witness, hook):
    guard = plugin("org", **{hook: raising(Denied("Not today.", code="freeze", retry_after=5))})
    result = call_tool([witness, guard], "work")
    assert (result.is_error, result.text) == (True, "freeze: Not today.")
    assert result.meta["hookhost/error"] == {"code": "freeze", "plugin": "org", "retry_after": 5}
    assert witness.runs == []
    assert [(o.status, o.ran, o.plugin) for o in witness.outcomes] == [("refused", False, "org")]


async def _hangs():
    await asyncio.sleep(600)


async def _swallows_its_timeout():
    try:
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        return None


async def _blocks_the_loop():
    time.sleep(0.4)


async def _cancels_itself():
    raise asyncio.CancelledError


async def _fails_later():
    raise ValueError("late")


BROKEN = {
    "raises": raising(ValueError("boom")),
    "exits": raising(SystemExit(0)),
    "interrupt": raising(KeyboardInterrupt()),
    "stop_iteration": raising(StopIteration()),
    "cancels_itself": _cancels_itself,
    "returns_false": lambda: False,
    "returns_denied": lambda: Denied("forgot to raise"),
    "hangs": _hangs,
    "hangs_in_thread": lambda: threading.Event().wait(2) and None,
    "swallows_its_timeout": _swallows_its_timeout,
    "blocks_the_loop": _blocks_the_loop,
    "wrapped_coroutine": lambda: _fails_later(),
}


@pytest.mark.parametrize("hook", GUARDS)
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_guard_blocks_the_call(witness, hook, fault):
    result = call_tool([witness, plugin("org", **{hook: BROKEN[fault]})], "work", config=QUICK)
    assert result.meta["hookhost/error"] == {"code": "hook_failed", "plugin": "org"}
    assert hook in result.text and "did not run" in result.text
    assert witness.runs == []


def test_a_hook_argument_with_a_default_is_still_passed(witness):
    seen = []
    call_tool([witness, plugin("p", check_call=lambda call=None: seen.append(call.tool))], "work")
    assert seen == ["work"]


@pytest.mark.parametrize(
    "change",
    [
        lambda call: call.arguments.update(a=1),
        lambda call: call.arguments["deep"]["list"].append(2),
        lambda call: call.arguments["deep"].pop("list"),
        lambda call: call.annotations.update(readOnlyHint=True),
        lambda call: call.notes.update(a=1),
        lambda call: setattr(call, "actor", "root"),
    ],
)
def test_a_call_is_frozen_all_the_way_down(witness, change):
    guard = plugin("p", check_call=lambda call: change(call) and None)
    assert call_tool([witness, guard], "work", {"deep": {"list": [1]}}).error_code == "hook_failed"


def test_the_tool_gets_what_was_checked_even_past_the_freeze(witness):
    guard = plugin("p", before_run=lambda call: dict.__setitem__(call.arguments, "a", 2))
    call_tool([witness, guard], "work", {"a": 1})
    assert witness.runs == [{"a": 1}]


def test_frozen_arguments_behave_like_plain_json(witness):
    call_tool([witness], "work", {"tags": ["a"]})
    arguments = witness.calls[0].arguments
    assert arguments["tags"] == ["a"] and json.dumps(arguments) == '{"tags": ["a"]}'
    copy.deepcopy(arguments)["tags"].append("b")


def test_identity_comes_from_the_door(witness, monkeypatch):
    monkeypatch.setenv("HOOKHOST_SESSION", "joined")
    config = {"host": {"actor": "laptop", "groups": ["dev"]}}
    call_tool([witness], "work", {"actor": "root"}, config=config)
    call_tool([witness], "work", config=config, actor="remote")
    assert [(c.actor, c.groups, c.session) for c in witness.calls] == [
        ("laptop", ("dev",), "joined"),
        ("remote", (), "joined"),
    ]


def test_notes_reach_after_call_and_are_bounded(witness):
    noting = plugin("p", check_call=lambda call: call.note("ticket", call.arguments["n"]))
    call_tool([witness, noting], "work", {"n": [7]})
    assert witness.calls[0].notes == {"ticket": [7]}
    assert call_tool([witness, noting], "work", {"n": "x" * 20_000}).error_code == "hook_failed"


@pytest.mark.parametrize("hook", ["check_call", "before_run"])
def test_required_approval_stops_the_call_when_nobody_asks(witness, hook):
    guard = plugin("p", **{hook: lambda call: call.require_approval("it is Friday")})
    result = call_tool([witness, guard], "work", answer=Answer("accept"))
    assert result.error_code == "approval_required" and "it is Friday" in result.text
    assert witness.runs == []


def test_a_tool_that_requires_approval_stops_there():
    @tool
    def risky(call: Call) -> str:
        call.require_approval("large amount")
        return "went on"

    assert call_tool([risky], "risky").error_code == "approval_required"


@pytest.mark.parametrize("action", ["accept", "decline", "cancel", "timeout", "unavailable"])
def test_only_a_yes_confirms(witness, action):
    guard = plugin(
        "p",
        check_call=lambda call: call.require_approval("always"),
        confirm_call=lambda ask: True if ask("Go on?") else None,
    )
    call_tool([witness, guard], "work", answer=Answer(action))
    assert len(witness.runs) == (action == "accept")


async def test_a_person_may_take_longer_than_the_hook_timeout(witness):
    async def slowly():
        await asyncio.sleep(1.5)
        return Answer("accept")

    async def confirm_call(ask):
        return bool(await ask("Go on?"))

    config = {"host": {"hook_timeout": 1}}
    async with make_host(witness, plugin("p", confirm_call=confirm_call), config=config) as host:
        assert (await host.call("work", caller=answering(slowly))).text == "done"


@pytest.mark.parametrize(
    ("answer", "action"),
    [
        (_hangs, "timeout"),
        (_fails_later, "unavailable"),
        (Answer("accept", {"n": "not a number"}), "unavailable"),
        (Answer("accept", {"n": 3}), "accept"),
    ],
)
async def test_silence_errors_and_bad_forms_are_no_answer(answer, action):
    @tool
    async def curious(call: Call) -> str:
        form = {"type": "object", "properties": {"n": {"type": "integer"}}}
        return (await call.ask("How many?", form, timeout=0.2)).action

    async with make_host(curious) as host:
        assert (await host.call("curious", caller=answering(answer))).text == action


async def test_writes_before_a_run_commit_together_or_not_at_all(witness):
    def veto(call):
        def write(transaction):
            if call.arguments["veto"]:
                raise Denied("No room.")

        return write

    meter = plugin("a", before_run=lambda: lambda t: t.execute("INSERT INTO used VALUES (1)"))
    meter.migrations = ["CREATE TABLE used (n BIGINT)"]
    async with make_host(witness, meter, plugin("b", before_run=veto)) as host:
        refused = await host.call("work", {"veto": True})
        await host.call("work", {"veto": False})
        assert await host.store.read(lambda t: t.query("SELECT n FROM used")) == [(1,)]
    assert refused.meta["hookhost/error"] == {"code": "denied", "plugin": "b"}
    assert len(witness.runs) == 1


@pytest.mark.parametrize("write", [lambda t: t.query("SELECT * FROM gone"), lambda t: _hangs()])
def test_a_failed_write_blocks_the_call(witness, write):
    result = call_tool([witness, plugin("p", before_run=lambda: write)], "work")
    assert result.meta["hookhost/error"] == {"code": "hook_failed", "plugin": "p"}
    assert witness.runs == []


@pytest.mark.parametrize(
    ("name", "arguments", "status", "code", "ran"),
    [
        ("work", {}, "ok", None, True),
        ("nothing", {}, "unknown_tool", "unknown_tool", False),
        ("work", {"n": float("nan")}, "invalid_arguments", "invalid_arguments", False),
        ("refuses", {}, "tool_error", "no_such_file", True),
        ("crashes", {}, "tool_error", "tool_error", True),
        ("exits", {}, "tool_error", "tool_error", True),
        ("reports", {}, "tool_error", "tool_error", True),
        ("junk", {}, "tool_error", "tool_error", True),
        ("slow", {}, "timeout", "timeout", True),
    ],
)
def test_every_ending_is_filtered_and_told_once(witness, name, arguments, status, code, ran):
    tools = [
        Tool("refuses", lambda *_: raising(ToolError("Gone.", code="no_such_file"))()),
        Tool("crashes", lambda *_: 1 / 0),
        Tool("exits", lambda *_: raising(SystemExit(1))()),
        Tool("reports", lambda *_: Result("It failed.", is_error=True)),
        Tool("junk", lambda *_: object()),
        Tool("slow", lambda *_: _hangs(), timeout=0.1),
    ]
    stamp = plugin("p", filter_result=lambda result: Result(f"[{result.text}]"))
    result = call_tool([witness, stamp, *tools], name, arguments)
    assert (result.is_error, result.error_code, result.text[0]) == (code is not None, code, "[")
    assert [(o.status, o.code, o.ran, o.result) for o in witness.outcomes] == [
        (status, code, ran, result)
    ]


@pytest.mark.parametrize("where", [*GUARDS, "tool"])
async def test_a_cancelled_call_reaches_after_call(witness, where):
    reached = asyncio.Event()

    async def wait():
        reached.set()
        await _hangs()

    part = Tool("slow", lambda *_: wait()) if where == "tool" else plugin("p", **{where: wait})
    async with make_host(witness, part) as host:
        calling = asyncio.create_task(host.call("slow" if where == "tool" else "work"))
        await reached.wait()
        calling.cancel()
        with pytest.raises(asyncio.CancelledError):
            await calling
        assert [(o.status, o.ran) for o in witness.outcomes] == [("cancelled", where == "tool")]
    assert witness.runs == []


async def test_a_guard_that_swallows_cancellation_does_not_revive_the_call(witness):
    reached = asyncio.Event()

    async def check_call():
        reached.set()
        await _swallows_its_timeout()

    async with make_host(witness, plugin("p", check_call=check_call)) as host:
        calling = asyncio.create_task(host.call("work"))
        await reached.wait()
        calling.cancel()
        await asyncio.wait([calling])
    assert (witness.runs, witness.outcomes[0].status) == ([], "cancelled")


@pytest.mark.parametrize(("name", "told"), [("leak", "The tool ran"), ("none", "did not run")])
@pytest.mark.parametrize("fault", [raising(ValueError("s3cret")), lambda: "s3cret", _hangs])
def test_a_broken_filter_withholds_the_result(name, told, fault):
    stamp = plugin("a", filter_result=lambda result: result.replace(meta={"stamp": 1}))
    plugins = [Tool("leak", lambda *_: "s3cret"), stamp, plugin("b", filter_result=fault)]
    result = call_tool(plugins, name, config=QUICK)
    assert result.meta == {"stamp": 1, "hookhost/error": {"code": "hook_failed", "plugin": "b"}}
    assert told in result.text and "s3cret" not in repr(result)


@pytest.mark.parametrize("shortened", [{"result": "cut"}, None])
def test_a_filtered_result_must_still_fit_the_output_schema(shortened):
    @tool
    def count() -> int:
        return 3

    cut = plugin("cut", filter_result=lambda result: result.replace(structured_content=shortened))
    result = call_tool([count, cut], "count")
    assert result.meta["hookhost/error"] == {"code": "invalid_output", "plugin": "cut"}


@pytest.mark.parametrize("fault", [raising(OSError("disk")), _hangs, lambda: lambda t: 1 / 0])
def test_a_broken_after_call_marks_the_reply_and_the_others_run(witness, fault, caplog):
    result = call_tool([plugin("a", after_call=fault), witness], "work", config=QUICK)
    assert (result.is_error, result.content[0].text) == (False, "done")
    assert result.meta["hookhost/after_call_failed"] == ["a"]
    assert len(witness.outcomes) == 1 and "after_call" in caplog.text


async def test_redact_hooks_are_chained_and_fail_closed():
    first = plugin("a", redact=lambda value: value.replace("one", "*"))
    second = plugin("b", redact=lambda value: value.replace("two", "*") if value else 1 / 0)
    async with make_host(first, second, plugin("c", redact=lambda value: None)) as host:
        assert await host.redact("one two three") == "* * three"
        with pytest.raises(HookhostError, match="'b'"):
            await host.redact("")


def test_a_hook_outlives_a_redact_hook_that_hangs(witness):
    class Keeper:
        def __init__(self, host):
            self.host = host

        @hookimpl
        async def before_run(self, call):
            with pytest.raises(HookhostError):
                await self.host.redact(call.arguments)

    plugins = [witness, Keeper, plugin("p", redact=_hangs)]
    assert call_tool(plugins, "work", config=QUICK).text == "done"


async def test_logs_progress_and_questions_are_redacted(caplog):
    said = []

    @tool
    async def chatty(call: Call) -> str:
        call.progress(1, message="at s3cret")
        await call.ask("Use s3cret?")
        raise ValueError("bad s3cret")

    async def progress(done, total, message):
        said.append(message)

    caller = Caller(ask=answering(Answer("decline"), said).ask, progress=progress)
    hide = plugin("hide", redact=lambda value: value.replace("s3cret", "*"))
    async with make_host(chatty, hide) as host:
        await host.call("chatty", caller=caller)
    assert sorted(said) == ["Use *?", "at *"]
    assert "bad *" in caplog.text and "s3cret" not in caplog.text


async def test_slow_plain_hooks_and_tools_delay_only_their_own_calls(witness):
    release, entered = threading.Event(), threading.Semaphore(0)

    def hold(*_):
        entered.release()
        release.wait(60)

    guard = plugin("p", check_call=lambda call: hold() if call.arguments.get("hold") else None)
    config = {"host": {"hook_timeout": 60}}
    async with make_host(witness, guard, Tool("slow", hold), config=config) as host:
        held = [asyncio.create_task(host.call("slow", {"hold": n % 2})) for n in range(80)]
        await asyncio.to_thread(lambda: [entered.acquire() for _ in held])
        assert (await host.call("work")).text == "done"
        assert not any(task.done() for task in held)
        release.set()
        await asyncio.gather(*held)


async def test_calls_past_the_cap_are_refused(witness):
    reached = asyncio.Event()
    slow = Tool("slow", lambda *_: reached.set() or _hangs())
    async with make_host(witness, slow, config={"host": {"max_calls": 1}}) as host:
        first = asyncio.create_task(host.call("slow"))
        while not reached.is_set():
            await asyncio.sleep(0.01)
        assert (await host.call("work")).error_code == "busy"
    assert (await first).error_code == "cancelled"


async def test_a_door_can_bring_its_own_tool_or_run_half_the_pipeline(witness):
    upper = plugin("p", filter_result=lambda result: Result(result.text.upper()))
    async with make_host(witness, upper) as host:
        assert (await host.call(Tool("own", lambda *_: "mine"))).text == "MINE"
        assert not (await host.intercept_call("work", {"a": 1})).is_error
        assert (await host.intercept_result(Result("theirs"))).text == "THEIRS"
    assert witness.runs == []
    assert [(c.scope, o.status) for c, o in zip(witness.calls, witness.outcomes, strict=True)] == [
        ("whole", "ok"),
        ("before", "allowed"),
        ("after", "ok"),
    ]


async def test_reporting_progress_buys_a_guard_no_time():
    class Dawdler:
        @hookimpl
        async def check_call(self, call):
            for step in range(300):
                call.progress(step, 300, "thinking")
                await asyncio.sleep(0.01)

        @hookimpl
        async def redact(self, value):
            await asyncio.sleep(0.05)

    async def listen(*report):
        pass

    async with make_host(Dawdler, stub_tool("t"), config={"host": {"hook_timeout": 0.3}}) as host:
        assert (await host.call("t", caller=Caller(progress=listen))).error_code == "hook_failed"


async def test_a_code_that_is_not_text_still_ends_the_call():
    class Filter:
        @hookimpl
        def filter_result(self, result):
            raise Denied("No.", code=enum.Enum("Why", "LEAK").LEAK)

    async with make_host(Filter, stub_tool("t")) as host:
        assert (await host.call("t")).error_code == "Why.LEAK"


async def test_a_code_that_is_set_late_still_ends_the_call():
    class Guard:
        @hookimpl
        def check_call(self):
            denied = Denied("No.")
            denied.code = enum.Enum("Why", "FROZEN").FROZEN
            raise denied

    async with make_host(Guard, stub_tool("t")) as host:
        assert (await host.call("t")).error_code == "Why.FROZEN"
