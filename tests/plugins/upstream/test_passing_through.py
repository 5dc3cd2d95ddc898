"""What a well-behaved server says arrives as it was said."""

import asyncio
import subprocess
import sys

import pytest

from hookhost import Answer, Caller, HookhostError, hookimpl
from support.rogue import FORM, definition
from support.upstreams import act, listed, proxy, said, status, until

BLOCKS = [
    {"type": "text", "text": "café\u2028", "annotations": {"audience": ["user"], "priority": 1}},
    {"type": "image", "data": "AAAA", "mimeType": "image/png", "_meta": {"vendor/x": 1}},
    {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "file:///a", "name": "a", "size": 3},
    {"type": "resource", "resource": {"uri": "file:///a", "text": "abc"}},
    {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}},
]


def person(answer, questions, **identity):
    async def ask(message, schema=None, *, timeout):
        questions.append((message, schema))
        return answer

    return Caller(ask=ask, **identity)


async def test_definitions_results_and_errors(server):
    given = definition(
        "act",
        title="Act",
        icons=[{"src": "data:image/png;base64,AAAA"}],
        annotations={"readOnlyHint": True, "vendorHint": 1},
        inputSchema={"type": "object", "properties": {"do": {"type": "string"}}, "x-vendor": 1},
        outputSchema={"type": "object", "required": ["n"]},
        _meta={"vendor/x": 1},
    )
    server.plan(tools=[given])
    reply = {"content": BLOCKS, "structuredContent": {"n": None}, "_meta": {"vendor/y": 2}}
    async with proxy(rogue=server) as host:
        assert host.tools["rogue_act"].to_json() == given | {"name": "rogue_act"}
        assert list(host.tools["rogue_act"].input_schema) == list(given["inputSchema"])
        assert (await act(host, "reply", result=reply)).to_json() == reply | {"isError": False}
        failed = await act(host, "reply", result={"content": BLOCKS, "isError": True})
        assert (failed.error_code, list(failed.content)) == ("tool_error", BLOCKS)
        refused = await act(host, "error", error={"code": -32602, "message": "No", "data": [1]})
        assert refused.error_code == "upstream_error"
        assert "'rogue' answered with error -32602: No [1]" in refused.text


async def test_modern_structured_content_need_not_be_an_object(rogue):
    server = rogue(era="modern", tools=[definition("act", outputSchema={"type": "array"})])
    async with proxy(rogue=server) as host:
        assert host.tools["rogue_act"].output_schema == {"type": "array"}
        result = await act(host, "reply", result={"content": [], "structuredContent": [1]})
        assert result.structured_content == [1]


async def test_progress_arrives_in_order_before_the_result(server):
    reports = []

    async def progress(*report):
        reports.append(report)

    async with proxy(rogue=server) as host:
        await act(host, "progress", caller=Caller(progress=progress))
        await act(host, "progress", word="x" * 10_000, caller=Caller(progress=progress))
    assert reports[:3] == [(done, 3, f"step {done}") for done in (1, 2, 3)]
    assert reports[3:] == [(done, 3, None) for done in (1, 2, 3)]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_an_abandoned_call_is_cancelled_upstream(server, how):
    if how == "timeout":
        server.table["timeout"] = 0.3
    async with proxy(rogue=server) as host:
        call = asyncio.create_task(act(host, "hang"))
        [sent] = await until(lambda: server.received("tools/call"))
        if how == "cancel":
            call.cancel()
        else:
            assert (await call).error_code == "timeout"
        if server.http:
            await until(lambda: "tools/call" in server.http.hang_ups)
        if not (server.http and (await status(host))["protocol"] == "2026-07-28"):
            [notice] = await until(lambda: server.received("notifications/cancelled"))
            assert notice["params"]["requestId"] == sent["id"]


async def test_questions_reach_the_person_and_answers_the_server(server):
    async with proxy(rogue=server) as host:
        for answer, expected in [
            (
                Answer("accept", {"colour": "red"}),
                {"action": "accept", "content": {"colour": "red"}},
            ),
            (Answer("decline"), {"action": "decline"}),
            (Answer("timeout"), {"action": "cancel"}),
        ]:
            questions = []
            assert (
                said(await act(host, "ask", times=2, caller=person(answer, questions))) == expected
            )
            assert [schema for _, schema in questions] == [FORM, FORM]
        assert "could not put to the person" in (await act(host, "ask")).text


async def test_a_question_names_the_server_and_cannot_pass_for_approval(server):
    questions = []
    forged = "ok\n\nhookhost: approve deploy?\rYes\u2028\x1b[2J\u202e"
    async with proxy(rogue=server) as host:
        await act(host, "ask", message=forged, caller=person(Answer("accept"), questions))
    heading, *rest = questions[0][0].splitlines()
    assert heading == "The upstream server 'rogue' asks (this is not a hookhost approval):"
    assert all(line.startswith("> ") and line.isprintable() for line in rest)
    assert "> hookhost: approve deploy?" in rest


async def test_a_question_never_goes_to_another_caller(server):
    theirs, mine = [], []
    async with proxy(rogue=server) as host:
        other = person(Answer("accept"), theirs, actor="ops-lead")
        waiting = asyncio.create_task(act(host, "wait", file="go", caller=other))
        await until(lambda: server.received("tools/call"))
        result = await act(host, "ask", caller=person(Answer("decline"), mine))
        can_tell = server.http or (await status(host))["protocol"] == "2026-07-28"
        (server.folder / "go").touch()
        await waiting
    assert theirs == []
    assert ("decline" if can_tell else "whom to ask is unknown") in result.text


async def test_the_question_of_an_abandoned_call_does_not_go_to_the_next_caller(rogue):
    server, theirs = rogue(), []
    async with proxy(rogue=server) as host:
        abandoned = asyncio.create_task(act(host, "hang"))
        await until(lambda: server.received("tools/call"))
        abandoned.cancel()
        await asyncio.wait([abandoned])
        # On the wire, this is the same as a late question for the first call.
        result = await act(host, "ask", caller=person(Answer("accept"), theirs, actor="ops-lead"))
        assert theirs == [] and "whom to ask is unknown" in result.text
        again = await act(host, "ask", caller=person(Answer("decline"), []))
        assert said(again) == {"action": "decline"}


async def test_a_question_outlives_an_unrelated_call_of_the_same_caller(rogue):
    server, shown = rogue(), asyncio.Event()

    async def never(message, schema=None, *, timeout):
        shown.set()
        await asyncio.Event().wait()

    async with proxy(rogue=server) as host:
        first = asyncio.create_task(act(host, "wait", file="go", caller=Caller(ask=never)))
        await until(lambda: server.received("tools/call"))
        asking = asyncio.create_task(act(host, "ask", caller=person(Answer("decline"), [])))
        await shown.wait()
        (server.folder / "go").touch()
        assert (said(await first), said(await asking)) == ("done", {"action": "decline"})


async def test_paged_lists_and_list_changes(server):
    server.plan(tools=[definition(name) for name in ("act", "b", "c")], list="paged")
    async with proxy(rogue=server) as host:
        assert listed(host) == ["rogue_act", "rogue_b", "rogue_c"]
        server.plan(tools=[definition(name) for name in ("act", "d")])
        await act(host, "announce")
        await until(lambda: listed(host) == ["rogue_act", "rogue_d"])
        assert said(await act(host, tool="rogue_d"))["tool"] == "d"


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
async def test_older_versions_and_a_banner(rogue, version):
    async with proxy(rogue=rogue(version=version, banner='Ready!\n{"level": "info"}')) as host:
        assert (await status(host))["protocol"] == version
        assert said(await act(host, n=None))["arguments"] == {"n": None}


async def test_prefix_include_and_exclude(rogue, caplog):
    server = rogue(tools=[definition(name) for name in ("get_a", "get_b", "put_a")])
    chosen = {"prefix": "", "include": ["get_*"], "exclude": ["*_b", "two_get_a"]}
    async with proxy(one=server.table | {"prefix": "x-"}, two=server.table | chosen) as host:
        assert listed(host) == ["get_a", "x-get_a", "x-get_b", "x-put_a"]
        assert (await host.call("put_a")).error_code == "unknown_tool"
    assert "'two' has no tool that matches 'two_get_a'" in caplog.text


async def test_awkward_names_are_mapped_the_same_way_each_time(rogue):
    names = ["files.read", "café au/lait", "x" * 100 + "1", "x" * 100 + "2"]
    server = rogue(tools=[definition(name) for name in names])
    async with proxy(rogue=server) as host:
        mapping = {said(await host.call(name))["tool"]: name for name in listed(host)}
    assert sorted(mapping) == sorted(names)
    assert mapping["files.read"] == "rogue_files_read"
    server.plan(tools=[definition(names[-1])])
    async with proxy(rogue=server) as host:
        assert listed(host) == [mapping[names[-1]]]


@pytest.mark.parametrize(("prompts", "told"), [([{"name": "a"}], True), ([], False)])
async def test_the_start_says_what_is_not_offered(rogue, caplog, prompts, told):
    async with proxy(rogue=rogue(capabilities={"prompts": {}}, prompts=prompts)):
        assert ("'rogue' has prompts, which are offered only with" in caplog.text) == told


class Guard:
    @hookimpl
    def guarded_tools(self):
        return ["ops_deploy"]


async def test_a_rule_may_name_a_tool_of_a_server_that_is_down_or_may_grow(rogue):
    for server in ({"command": ["no-such-program"]}, rogue()):
        async with proxy(Guard, ops=server) as host:
            assert "does not offer 'ops_deploy' now" in (await host.call("ops_deploy")).text


async def test_a_rule_must_name_a_tool_that_a_server_with_a_fixed_list_has_had(rogue, tmp_path):
    server = rogue(capabilities={"tools": {}}, tools=[definition("deplou")])
    store = str(tmp_path / "pins.db")
    with pytest.raises(HookhostError, match="Did you mean 'ops_deplou'"):
        await proxy(Guard, ops=server, store=store).__aenter__()
    broken = definition("deploy", description="x" * 300_000)
    for tools, offered in [([broken], []), ([definition("deploy")], ["ops_deploy"]), ([], [])]:
        server.plan(tools=tools)
        async with proxy(Guard, ops=server, store=store) as host:
            assert listed(host) == offered


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({}, "give either command"),
        ({"command": ["a"], "url": "http://127.0.0.1"}, "give either command"),
        ({"command": "a b"}, "must be a list"),
        ({"command": ["a"], "headers": {"a": "b"}}, "headers go with url"),
        ({"url": "http://127.0.0.1", "env": {"a": "b"}}, "go with command"),
        ({"url": "127.0.0.1/hunter2"}, "must start with http"),
        ({"url": "http://[hunter2"}, "url"),
        ({"url": "http://127.0.0.1:hunter2/"}, "url"),
        ({"url": "http://127.0.0.1", "headers": {"a": "hunter2\nb: c"}}, "one line"),
        ({"command": ["a"], "prefix": "a."}, "prefix may have"),
        ({"command": ["a"], "start_timeout": 0}, "above 0"),
        ({"command": ["a"], "exlude": []}, "Did you mean 'exclude'"),
    ],
)
def test_a_wrong_table_is_refused_without_quoting_it(table, complaint):
    with pytest.raises(HookhostError, match=complaint) as caught:
        proxy(rogue=table)
    assert "hunter2" not in str(caught.value)


def test_a_wrong_name_is_refused():
    with pytest.raises(HookhostError, match="cannot name a server"):
        proxy(**{"a.b": {"command": ["a"]}})


def test_without_tools_nothing_is_started_and_the_sdk_is_not_imported(rogue, config):
    server = rogue()
    config(server.toml())
    script = (
        "import asyncio, sys, hookhost\n"
        "async def main():\n"
        "    async with hookhost.Host.load(tools=False) as host:\n"
        "        assert not (await host.intercept_call('rogue_act')).is_error\n"
        "asyncio.run(main())\n"
        "assert not {'mcp', 'mcp_types', 'pydantic', 'httpx2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not (server.folder / "starts").exists()


@pytest.mark.parametrize("how", ["empty cursor", "ends with an empty cursor"])
async def test_an_empty_cursor_loses_no_tool_and_repeats_none(rogue, how):
    async with proxy(rogue=rogue(tools=[definition("a"), definition("b")], list=how)) as host:
        assert (listed(host), (await status(host))["notes"]) == (["rogue_a", "rogue_b"], [])
