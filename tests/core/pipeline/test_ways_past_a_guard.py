"""Ways in which a tool could run although a guard meant to stop it, or end with no outcome."""

import asyncio
import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import pydantic
import pytest
from pydantic import AfterValidator, Field, SecretStr, StringConstraints

from hookhost import Answer, Call, Denied, HookhostError, Result, Tool, ToolError, hookimpl, tool
from hookhost.testing import call_tool, make_host, stub_tool
from support.pipeline import Witness, plugin, raising

Lower = Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True)]


@pytest.fixture
def witness():
    return Witness()


class Target(pydantic.BaseModel):
    env: Lower = Field(alias="Env", exclude=True)
    zone: str = Field(default_factory=lambda: "eu")
    note: str | None = None

    @pydantic.field_serializer("zone")
    def hide(self, _zone):
        return "hidden"


@dataclasses.dataclass
class Plain:
    env: Lower


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("hint", "sent", "seen", "got"),
    [
        (Lower, " PROD ", "prod", "prod"),
        (Annotated[str, AfterValidator(lambda v: v + "!")], "a", "a!", "a!"),
        (list[Lower], ["A"], ["a"], ["a"]),
        (set[Lower], ["B", "A"], ["a", "b"], {"a", "b"}),
        (dict[Lower, Lower], {"K": "V"}, {"k": "v"}, {"k": "v"}),
        (dict[Lower, pydantic.Base64Bytes], {"K": "/w=="}, {"k": "/w=="}, {"k": b"\xff"}),
        (Path, "a//./b", "a/b", Path("a/b")),
        (SecretStr, "s3cret", "s3cret", SecretStr("s3cret")),
        (Target, {"Env": "PROD"}, {"Env": "prod", "zone": "eu"}, Target(Env="prod")),
        (Plain | None, {"env": "PROD"}, {"env": "prod"}, Plain("prod")),
        (float, 2**53 + 1, float(2**53), float(2**53)),
        (Annotated[str, AfterValidator(lambda _: len)], "row", "row", len),
    ],
)
def test_guards_see_the_values_that_the_tool_gets(witness, is_async, hint, sent, seen, got):
    def plain(value: hint):
        received.append(value)

    async def awaited(value: hint):
        received.append(value)

    received = []
    made = tool(name="t")(awaited if is_async else plain)
    assert not call_tool([witness, made], "t", {"value": sent}).is_error
    assert (witness.calls[0].arguments, received) == ({"value": seen}, [got])


def test_a_default_factory_runs_once_and_guards_see_its_value(witness):
    counter = itertools.count(7)

    @tool
    def t(
        n: Annotated[int, Field(default_factory=lambda: next(counter))],
        limit: float = math.inf,
        other: str | None = None,
    ) -> str:
        return f"{n} {limit}"

    assert call_tool([witness, t], "t").text == "7 inf"
    assert witness.calls[0].arguments == {"n": 7}


def test_a_lazy_parameter_is_validated_before_the_guards(witness):
    @tool
    def t(envs: Iterable[Lower]) -> str:
        return next(envs)

    assert call_tool([witness, t], "t", {"envs": ["PROD"]}).text == "prod"
    assert witness.calls[0].arguments == {"envs": ["prod"]}


@pytest.mark.parametrize("fault", [lambda _: 1 / 0, lambda _: threading.Event().wait(2)])
def test_a_validator_that_fails_or_hangs_stops_the_call_before_the_guards(witness, fault):
    @tool
    def t(value: Annotated[str, AfterValidator(fault)]):
        pass

    result = call_tool([witness, t], "t", {"value": ""}, config={"host": {"hook_timeout": 0.3}})
    assert (result.error_code, witness.outcomes[0].ran) == ("invalid_arguments", False)


def test_a_tool_that_is_made_from_a_typed_handler_validates_before_the_guards(witness):
    @tool
    def typed(env: Lower) -> str:
        return env

    schema = typed.input_schema
    alias = Tool("alias", typed.handler, input_schema=schema)
    assert call_tool([witness, alias], "alias", {"env": "PROD"}).text == "prod"
    assert witness.calls[0].arguments == {"env": "prod"}


def test_a_validators_own_error_keeps_its_code():
    @tool
    def t(value: Annotated[str, AfterValidator(lambda _: raising(ToolError("", code="gone"))())]):
        pass

    assert call_tool([t], "t", {"value": ""}).error_code == "gone"


def refuse(call, why="No."):
    raise Denied(why)


class Refuser:
    async def __call__(self, call):
        refuse(call)


def with_attribute(value, name="check_call"):
    return type("Org", (), {name: value, "stop": hookimpl(lambda self: None)})


@pytest.mark.parametrize(
    "guard",
    [
        with_attribute(staticmethod(hookimpl(functools.partial(refuse, why="No.")))),
        with_attribute(hookimpl(Refuser())),
        with_attribute(hookimpl(staticmethod(lambda call: refuse(call)))),
        with_attribute(hookimpl(classmethod(lambda cls, call: refuse(call)))),
        with_attribute(hookimpl(functools.partialmethod(lambda self, call: refuse(call)))),
        with_attribute(property(lambda self: hookimpl(Refuser()))),
        with_attribute(hookimpl(lambda self, *, call: refuse(call))),
        with_attribute(hookimpl(specname="check_call")(Refuser()), "_any_name"),
        with_attribute(hookimpl(specname="check_call")(staticmethod(refuse)), "other"),
    ],
    ids=range(9),
)
def test_a_marked_callable_of_any_kind_runs(witness, guard):
    assert call_tool([witness, guard], "work").text == "denied: No."


@pytest.mark.parametrize(
    ("guard", "cause"),
    [
        (with_attribute(functools.partial(refuse)), "Mark it with @hookimpl"),
        (with_attribute(Refuser()), "Mark it with @hookimpl"),
        (with_attribute(hookimpl(Refuser()), "check_cal"), "Did you mean 'check_call'"),
        (with_attribute(hookimpl(optionalhook=True)(Refuser()), "chek"), "is not a hook"),
        (with_attribute(hookimpl(SimpleNamespace())), "cannot be called"),
        (
            type(
                "Sub",
                (with_attribute(hookimpl(specname="check_call")(Refuser()), "g"),),
                {"g": len},
            ),
            "Mark it with @hookimpl",
        ),
    ],
    ids=range(6),
)
def test_a_callable_that_would_be_skipped_stops_the_start(guard, cause):
    with pytest.raises(HookhostError, match=cause):
        make_host(guard)


@dataclasses.dataclass
class Missing(ToolError):
    path: str


@dataclasses.dataclass(frozen=True)
class Frozen(Denied):
    rule: str


class Mute(ToolError):
    def __str__(self):
        raise RuntimeError


class Falsy(Exception):
    def __bool__(self):
        return False


class Hostile(Denied):
    def __init__(self):
        pass

    @property
    def code(self):
        raise RuntimeError


ODD = [Missing("a"), Missing(path="a"), Frozen("r"), Mute("x"), Falsy(), Hostile(), GeneratorExit()]


@pytest.mark.parametrize("error", ODD, ids=lambda error: type(error).__name__)
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("where", ["check_call", "confirm_call", "write", "tool", "filter_result"])
def test_whatever_is_raised_there_is_one_result_and_one_outcome(witness, error, is_async, where):
    def plain(*_):
        raise error

    async def awaited(*_):
        raise error

    fails = awaited if is_async else plain
    if where == "tool":
        parts = [Tool("t", fails)]
    else:
        hooks = {"before_run": lambda: plain} if where == "write" else {where: fails}
        parts = [stub_tool("t"), plugin("p", **hooks)]
    result = call_tool([witness, *parts], "t")
    assert result.is_error and result.error_code
    assert [o.ran for o in witness.outcomes] == [where in ("tool", "filter_result")]


@pytest.mark.parametrize("hook", ["filter_result", "after_call"])
def test_a_late_hook_that_cancels_the_task_does_not_cost_the_outcome(witness, hook):
    async def cancel():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    assert call_tool([plugin("a", **{hook: cancel}), witness], "work").content
    assert len(witness.outcomes) == 1


def _generator(transaction):
    yield


@pytest.mark.parametrize(
    "write",
    [
        *(
            lambda t, v=v: v
            for v in (False, 0, (False, "full"), Denied("No."), Denied, Result(is_error=True))
        ),
        _generator,
        Denied,
        lambda t: t.before_commit(lambda t: False),
    ],
    ids=range(9),
)
async def test_a_write_that_says_no_in_the_wrong_way_blocks_and_undoes_the_rest(witness, write):
    meter = plugin("a", before_run=lambda: lambda t: t.execute("INSERT INTO used VALUES (1)"))
    meter.migrations = ["CREATE TABLE used (n BIGINT)"]
    async with make_host(witness, meter, plugin("p", before_run=lambda: write)) as host:
        result = await host.call("work")
        assert await host.store.read(lambda t: t.query("SELECT n FROM used")) == []
    assert result.meta["hookhost/error"] == {"code": "hook_failed", "plugin": "p"}
    assert witness.runs == []


@pytest.mark.parametrize("value", [[], [(1,)], "an audit id", True])
def test_a_write_may_return_its_rows_or_an_id(witness, value):
    assert (
        call_tool([witness, plugin("p", before_run=lambda: lambda t: value)], "work").text == "done"
    )


@pytest.mark.parametrize("through_the_call", [False, True])
def test_a_question_that_is_not_awaited_is_no_yes(witness, through_the_call):
    async def confirm_call(call, ask):
        return True if (call.ask if through_the_call else ask)("Go on?") else None

    guard = plugin("p", confirm_call=confirm_call)
    assert "did not await" in call_tool([witness, guard], "work", answer=Answer("decline")).text
    assert witness.runs == []


def _requires(reason):
    return lambda call: call.require_approval(reason)


@pytest.mark.parametrize(
    "late",
    [
        {"confirm_call": _requires("grave")},
        {"before_run": _requires("grave")},
        {"before_run": lambda call: lambda t: call.require_approval("grave")},
    ],
)
def test_an_approval_does_not_cover_a_reason_that_comes_later(witness, late):
    asks = plugin("a", check_call=_requires("mild"), confirm_call=lambda ask: bool(ask("Mild?")))
    result = call_tool([witness, asks, plugin("z", **late)], "work", answer=Answer("accept"))
    assert (result.error_code, witness.runs) == ("approval_required", [])
    assert "grave" in result.text and "mild" not in result.text


@pytest.mark.parametrize(("shown", "goes_on"), [("large", True), ("mild", False), (None, True)])
def test_a_tool_relies_on_approval_of_its_reason_or_of_the_whole_call(shown, goes_on):
    @tool
    def pay(call: Call) -> str:
        call.require_approval("large")
        return "paid"

    check = {"check_call": _requires(shown)} if shown else {}
    asks = plugin("a", confirm_call=lambda: True, **check)
    assert (call_tool([pay, asks], "pay").text == "paid") == goes_on


def test_every_confirm_hook_must_agree(witness):
    yes, no = plugin("a", confirm_call=lambda: True), plugin("b", confirm_call=raising(Denied("")))
    assert call_tool([witness, yes, no], "work").meta["hookhost/error"]["plugin"] == "b"
