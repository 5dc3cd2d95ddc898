"""What policies see of a call, and what comes of their decision."""

import calendar
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookhost import Caller, Tool
from hookhost.testing import stub_tool
from support import ROOT
from support.policies import ALL, Person, forbid, permit

X = "context.arguments.x"


async def code(host, arguments=None, tool="work", **caller):
    return (await host.call(tool, arguments, caller=Caller(**caller))).error_code


async def test_no_permit_is_a_denial(governed):
    async with governed(permit("resource.read_only")) as host:
        assert await code(host, tool="look") is None
        assert host.plugins["notes"].last["policies"] == ["grant"]
        assert (await host.call("work")).text.startswith("denied: No policy permits 'mcp-user'")
        assert (await host.intercept_call("look")).error_code == "denied"


async def test_a_denial_names_its_policies_and_the_receipt_notes_them(governed):
    text = ALL + forbid("true", '@id("freeze") @reason("Wait for Monday")') + forbid("true", "")
    async with governed(text) as host:
        result = await host.call("work")
    assert "policy 'freeze': Wait for Monday. Forbidden by policy 'org.cedar:3'." in result.text
    assert result.meta["hookhost/error"] == {"code": "denied", "plugin": "policy"}
    note = dict(host.plugins["notes"].last)
    assert note.pop("digest").startswith("sha256:")
    assert host.plugins["notes"].lines == ["org.cedar:2", "org.cedar:3"]
    assert note == {"decision": "deny", "policies": ["freeze", "org.cedar:3"], "mode": "enforce"}


@pytest.mark.parametrize(
    "condition",
    [
        f'{X} like "a*b"',
        f'{X} like "*[a]?\\**" || {X} == "b"',
        f'["a", "ab"].contains({X}) && !({X} like "*b")',
        f'{X} like "a*" && {X} == context.arguments.y',
        f'{X} like "a*" && [context.arguments.y].contains({X})',
        f'(if {X} like "*b" then {X} else "") like "a*"',
        f'{X} like "*" && context.arguments == {{x: "ab", y: "ab"}}',
        f'{X} like "*" && {{v: context}}.v.arguments.x == "ab"',
    ],
)
async def test_text_that_a_rule_can_tell_apart_shares_no_decision(governed, condition):
    import cedarpy

    text = ALL + forbid(condition)
    who = {"principal": 'Actor::"a"', "action": 'Action::"call"', "resource": 'Tool::"work"'}
    async with governed(text) as host:
        for x in ["", "a", "b", "ab", "a\nb", "ab\n", "aab", "[a]?*", "a?*", "ba", "A", "ab"]:
            arguments = {"x": x, "y": "ab"}
            alone = cedarpy.is_authorized({**who, "context": {"arguments": arguments}}, text, [])
            assert (await host.call("work", arguments)).is_error != alone.allowed, x


async def test_a_remembered_decision_serves_no_other_call(governed):
    text = f"""permit (principal in Group::"ops", action == Action::"call", resource)
        when {{ resource == Tool::"work" }}
        when {{ principal != Actor::"guest" && resource.provider == "tools" && {X} == 1 }};"""
    async with governed(text) as host:
        for _ in range(2):
            assert await code(host, {"x": 1}, groups=["ops"]) is None
            assert await code(host, {"x": True}, groups=["ops"]) == "denied"
            assert await code(host, {"x": 1}, groups=["dev"]) == "denied"
            assert await code(host, {"x": 1}, "look", groups=["ops"]) == "denied"
            assert await code(host, {"x": 1}, stub_tool("work"), groups=["ops"]) == "denied"
            assert await code(host, {"x": 1}, groups=["ops"], actor="guest") == "denied"


async def test_any_name_stays_a_name(governed):
    async with governed(permit('principal.name like "a\\"*" && resource.name like "b*"')) as host:
        caller = Caller(actor='a"; \n\\é', groups=['"'])
        assert not (await host.intercept_call('b"::\n', caller=caller)).is_error


async def test_annotations_are_attributes_and_cannot_replace_the_hosts_own(governed):
    def tool(**annotations):
        return Tool(
            "theirs", lambda arguments, call: None, read_only=False, annotations=annotations
        )

    text = permit("!resource.destructiveHint && resource.openWorldHint && !resource.idempotentHint")
    text += permit('resource has title && resource.title == "Safe"', "")
    text += permit('resource.readOnlyHint || resource.read_only || resource.provider == "x"', "")
    async with governed(text) as host:
        assert await code(host, tool=tool()) == "denied"
        assert await code(host, tool=tool(destructiveHint=False)) is None
        assert await code(host, tool=tool(title="Safe")) is None
        lies = tool(readOnlyHint=True, read_only=True, provider="x")
        assert await code(host, tool=lies) == "denied"


async def test_the_time_is_that_of_each_call(governed, monkeypatch):
    text = ALL + forbid('context.weekday == "Fri" && context.hour >= 16')
    text += forbid('context.now >= datetime("2027-02-01")', "")
    async with governed(text) as host:
        for day, hour, expected in [
            (8, 15, None),
            (8, 16, "denied"),
            (9, 16, None),
            (32, 0, "denied"),
        ]:
            now = calendar.timegm((2027, 1, day, hour, 0, 0))
            monkeypatch.setattr(time, "time", lambda now=now: now)
            assert await code(host) == expected


@pytest.mark.parametrize(
    ("condition", "refused", "allowed"),
    [
        (f"{X} > 100", [101, 101.0, 100.5, 1e300, 2**64, None, "101", [101]], [100, 100.0]),
        (f"{X} == 1", [1, 1.0], [1.00001, 1.5, None, 2**64 + 1, True]),
        (f'{X} != "dev"', [None, 0.1, 2**64, 1e-9], ["dev"]),
        ("context.arguments has x", [None, 1e-9, 2**64, {}], []),
        (f'{X} == Json::"null"', [None], ["null", 0]),
        (f"{X}.contains(1)", [[None, 1.0], [0.5, 1], 1], [[None, 2**64]]),
        (
            f"{X}.a != {X}.b",
            [{"a": 2**64, "b": 2**65}, {"a": 1e-9, "b": 2e-9}],
            [{"a": 2**64, "b": 2.0**64}],
        ),
        (f'{X}.lessThan(decimal("0.5"))', [0.4999, -1.25, 0.49999, 0.50001, 1], [0.5]),
        ('context.decimals.x.greaterThan(decimal("9.5"))', [10, 9.5001, 2**62], [9, 9.5, -3]),
        (f"{X} == 9223372036854775807", [2**63 - 1], [2**63, -(2**63), 922337203685478.5]),
    ],
)
async def test_no_conversion_takes_a_call_past_a_forbid(governed, condition, refused, allowed):
    async with governed(ALL + forbid(condition)) as host:
        for value in refused:
            assert await code(host, {"x": value}) == "denied", value
        for value in allowed:
            assert await code(host, {"x": value}) is None, value


async def test_arguments_forge_no_entity_or_extension_value(governed):
    text = permit(f'{X} == principal || {X} == ip("10.0.0.1") || {X} == [principal]')
    actor, address = {"type": "Actor", "id": "mcp-user"}, {"fn": "ip", "arg": "10.0.0.1"}
    escapes = [{"__entity": actor}, [{"__entity": actor}], {"__extn": address}, {"__expr": "1"}]
    async with governed(text) as host:
        for value in escapes:
            assert "which Cedar reserves" in (await host.call("work", {"x": value})).text
        for value in [actor, address, 'Actor::"mcp-user"']:
            assert await code(host, {"x": value}) == "denied"
    async with governed(permit("context.arguments == principal")) as host:
        assert await code(host, {"__entity": actor}) == "denied"


async def test_only_arguments_that_a_policy_reads_are_limited(governed):
    deep = 1
    for _ in range(32):
        deep = [deep]
    async with governed(ALL + forbid(f"context has arguments.x && {X} == 1")) as host:
        for value in [deep, [0] * 20_000, {"__expr": 1}]:
            assert await code(host, {"y": value}) is None
            assert "cannot judge" in (await host.call("work", {"x": value})).text
        assert await code(host, {"x": deep[0]}) is None


@pytest.mark.parametrize(
    "condition",
    [
        'context["arguments"]["x"] == 1',
        "context has arguments.x",
        "context has hour && context has arguments",
        "context.arguments == {x: 1}",
        "(if true then context else {}).arguments has x",
        "{a: context.arguments}.a has x",
        "{Var: context.arguments has x}.Var",
        '{"has": context}["has"].arguments has x',
        "{Record: {type: context.arguments has x, id: 1}}.Record.type",
        "[context.arguments].contains({x: 1})",
    ],
)
async def test_an_argument_is_seen_however_a_policy_reaches_it(governed, condition):
    async with governed(ALL + forbid(condition)) as host:
        assert "Forbidden by" in (await host.call("work", {"x": 1})).text


async def test_any_json_can_be_judged_and_equals_only_itself(governed):
    scalars = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    values = st.recursive(
        scalars | st.text(),
        lambda inner: st.dictionaries(st.sampled_from(["type", "id", "fn", "arg", ""]), inner),
        max_leaves=4,
    )
    pairs = []
    settings(max_examples=150)(given(values, values)(lambda a, b: pairs.append((a, b))))()
    async with governed(permit(f"{X} == context.arguments.y")) as host:
        for one, other in pairs:
            assert await code(host, {"x": one, "y": one}) is None
            assert (await code(host, {"x": one, "y": other}) is None) == (one == other)


async def test_an_evaluation_error_denies_and_quotes_no_argument(governed, caplog):
    text = ALL + forbid(f"ip({X}).isLoopback()") + permit("context.arguments.n * 2 > 0")
    async with governed(text) as host:
        assert await code(host, {"x": "10.0.0.1", "n": 1}) is None
        result = await host.call("work", {"x": "hunter2", "n": 7777777777777777777})
        note = host.plugins["notes"].last
        missing = await host.call("work", {"x": 1})
    assert result.error_code == "denied" and note["policies"] == ["rule", "grant"]
    for shown in (result.text, repr(note), caplog.text):
        assert "hunter2" not in shown and "7777" not in shown
    assert "'rule' (type error: expected string, got long)" in missing.text
    assert "does not have the attribute `n`" in missing.text


async def test_approval_on_a_permit_holds_even_beside_a_plain_permit(governed):
    text = ALL + permit("!resource.read_only", '@id("careful") @approval("It writes")')
    async with governed(text) as host:
        assert await code(host, tool="look") is None
        assert await code(host) == "approval_required"
    async with governed(text, Person) as host:
        assert await code(host) is None
    assert host.plugins["person"].reasons == (
        "Approval is required by policy 'careful': It writes.",
    )
    assert host.plugins["notes"].last["decision"] == "approval"


async def test_approval_on_a_forbid_grants_nothing_and_lifts_no_other(governed):
    text = forbid("true", "@approval") + permit(f"{X} > 0") + forbid(f"{X} == 2")
    async with governed(text, Person) as host:
        assert await code(host, {"x": 1}) is None and host.plugins["person"].reasons
        for value in [0, 2, "1"]:
            assert await code(host, {"x": value}) == "denied"


async def test_shadow_mode_records_and_blocks_nothing(governed, home, caplog):
    text = permit(f"{X} > 0") + forbid(f"{X} == 2") + forbid(f"{X} == 3", "@approval")
    cases = {1: "allow", 2: "deny", 3: "approval", 0: "deny", "error": "deny"}
    async with governed(text, mode="shadow") as host:
        for value, decision in [*cases.items(), ({"__expr": 1}, "deny")]:
            assert await code(host, {"x": value}) is None
            note = host.plugins["notes"].last
            assert (note["decision"], note["mode"]) == (decision, "shadow")
        (home / "org.cedar").write_text("broken")
        assert await code(host, {"x": 1}) is None
        assert host.plugins["notes"].last["decision"] == "deny"
    assert "shadow decision: deny ['rule']" in caplog.text


async def test_the_example_is_sound_whichever_tools_there_are(governed, caplog):
    enable = stub_tool("cleo_sentient_propose_enable")
    async with governed((ROOT / "examples/org.cedar").read_text()) as host:
        for tool, arguments, group, expected in [
            ("look", {"env": "prod", "path": None}, "ci", None),
            ("look", {"path": "/home/me/.ssh/id_ed25519"}, "maintainers", "denied"),
            ("work", {}, "staff", "approval_required"),
            ("work", {}, "ci", "denied"),
            ("work", {"env": "dev", "path": "a.txt"}, "maintainers", None),
            ("work", {"env": "prod"}, "maintainers", "approval_required"),
            (enable, {}, "maintainers", "approval_required"),
        ]:
            assert await code(host, arguments, tool, groups=[group]) == expected
    assert not caplog.text
