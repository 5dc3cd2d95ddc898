"""What a collector is told of calls, and what it is never told."""

import asyncio
import json

import pytest

from hookhost import Caller, Denied, Host, Result, Tool, hookimpl, tool
from support import ERAS
from support.http import Poster, http_client, serve
from support.rogue import FEATURES, Rogue

SECRET = "hush-7f3a"
TRACE, PARENT, HEADERS_PARENT = "ab" * 16, "cd" * 8, "ef" * 8
CONTEXT = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "vendor=1"}
TRACED = Caller(meta={**CONTEXT, "baggage": f"note={SECRET}"})
POLICY = """
@id("anything") permit (principal, action, resource);
@id("no-keys") forbid (principal, action == Action::"read", resource)
when { resource.name like "hush*" };
"""


@tool(read_only=True)
async def echo(text: str = "", path: str = "", times: int = 1) -> str:
    """Return the text."""
    return text * times


@tool
async def crash(text: str) -> str:
    """Fail, quoting the text."""
    raise RuntimeError(text)


async def never(arguments, call):
    await asyncio.Event().wait()


def load(otlp, *plugins, **tables):
    return Host.load({"telemetry": otlp.table(), **tables}, plugins=[echo, *plugins])


def says(span, **wanted):
    return {
        key: span.attributes.get(f"hookhost.{key.replace('_', '.')}") for key in wanted
    } == wanted


async def test_every_ending_has_one_span_and_one_duration_with_no_content(
    otlp, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # An empty path is the working folder, which the rule searches.
    (tmp_path / "rules.cedar").write_text(POLICY)
    started = asyncio.Event()

    async def hang(arguments, call):
        started.set()
        await never(arguments, call)

    tools = [crash, Tool("slow", never, timeout=0.01), Tool("hang", hang)]
    async with load(otlp, *tools, policy={"files": [str(tmp_path / "rules.cedar")]}) as host:
        ok = await host.call("echo", {"text": SECRET}, caller=Caller(actor="ann", session="s1"))
        refused = await host.call("echo", {"path": f"/{SECRET}"})
        invalid = await host.call("echo", {"times": SECRET})
        unknown = await host.call(SECRET)
        failed = await host.call("crash", {"text": SECRET})
        late = await host.call("slow")
        hanging = asyncio.create_task(host.call("hang"))
        await started.wait()
        hanging.cancel()
        await asyncio.wait([hanging])

    span = otlp.span_of(ok)
    assert (span.name, span.kind, span.failed, span.parent) == ("tools/call echo", "SERVER", 0, "")
    assert span.attributes.pop("hookhost.policy.digest").startswith("sha256:")
    assert span.attributes == {
        "mcp.method.name": "tools/call",
        "mcp.session.id": "s1",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "hookhost.audit_id": ok.meta["hookhost/audit_id"],
        "hookhost.actor": "ann",
        "hookhost.client": "python",
        "hookhost.scope": "whole",
        "hookhost.outcome": "ok",
        "hookhost.policy.decision": "allow",
        "hookhost.policy.layer": "user",
        "hookhost.policy.mode": "enforce",
        "hookhost.policy.rule": "anything",
    }
    assert span.resource["service.name"] == "hookhost" and span.resource["service.instance.id"]
    assert says(otlp.span_of(refused), code="denied", plugin="policy", policy_rule="no-keys")
    assert otlp.span_of(unknown).name == "tools/call"
    assert otlp.span_of(late).end - otlp.span_of(late).start >= 0.009e9
    for result in (refused, invalid, unknown, failed, late):
        span = otlp.span_of(result)
        assert span.failed and span.attributes["error.type"] == "tool_error"
        assert says(span, code=result.error_code)
    endings = "ok refused invalid_arguments unknown_tool tool_error timeout cancelled".split()  # noqa: SIM905
    assert [span.attributes["hookhost.outcome"] for span in otlp.spans] == endings
    assert {p.attributes["hookhost.outcome"]: p.count for p in otlp.points} == dict.fromkeys(
        endings, 1
    )
    for point in otlp.points:
        assert (point.name, point.unit) == ("mcp.server.operation.duration", "s")
        assert (point.bounds[0], point.bounds[-1]) == (0.01, 300)
        assert not {"hookhost.audit_id", "hookhost.actor", "mcp.session.id"} & {*point.attributes}
    assert SECRET.encode() not in b"".join(otlp.bodies)


async def test_callers_cannot_make_series_without_end(otlp, monkeypatch):
    monkeypatch.setattr("hookhost_telemetry._attributes._MAX_SERIES", 5)
    async with load(otlp) as host:
        for number in range(20):
            await host.call(f"missing{number}")
            await host.intercept_call(f"theirs{number}")
        odd = await host.intercept_call(f"run {SECRET}")
    assert len(otlp.points) == 6 and sum(point.count for point in otlp.points) == 41
    assert otlp.span_of(odd).name == "tools/call _OTHER"


async def test_a_call_that_another_host_ends_keeps_its_parent_and_its_start(otlp):
    async with load(otlp) as first:
        begun = await first.begin_call("Bash", {"command": SECRET}, caller=TRACED)
        between = await first.call("echo")
    async with load(otlp) as second:
        result = await second.end_call(begun.ticket, Result(SECRET))
        half = await second.intercept_result(Result(SECRET))
    span = otlp.span_of(result)
    assert (span.name, span.trace, span.parent) == ("tools/call Bash", TRACE, PARENT)
    assert says(span, scope="external", outcome="ok") and span.start < otlp.span_of(between).end
    assert says(otlp.span_of(half), scope="after", outcome="ok")
    assert SECRET.encode() not in b"".join(otlp.bodies)


async def test_a_broken_trace_context_is_passed_over(otlp, logged):
    broken = [5, None, {"a": 1}, "", "00-zz", f"00-{'0' * 32}-{PARENT}-01", "é" * 10_000]
    async with load(otlp) as host:
        for value in broken:
            await host.call("echo", caller=Caller(meta={"traceparent": value}))
            await host.call("echo", caller=Caller(meta=CONTEXT | {"tracestate": value}))
    assert [span.parent for span in otlp.spans] == ["", PARENT] * len(broken) and not logged


async def test_a_call_inside_a_tool_is_its_child_and_no_later_call_is(otlp):
    async def outer(arguments, call):
        return await host.call("echo")

    async with load(otlp, Tool("outer", outer)) as host:
        await host.call("outer")
        await host.call("echo")
    inner, around, later = otlp.spans
    assert inner.parent == around.id and later.parent == ""


@pytest.mark.parametrize("era", ERAS)
async def test_over_http_meta_is_the_parent_and_the_header_a_link_or_the_fallback(otlp, era):
    header = {"traceparent": f"00-{'12' * 16}-{HEADERS_PARENT}-01"}
    async with load(otlp) as host, serve(host, auth=False) as url:
        async with Poster(url, can_ask=True) as poster:
            if era == "handshake":
                await poster.initialize()
            alone = await poster.call("echo", headers=header)
            await poster.post("missing")
        async with Poster(url) as poster:
            await poster.initialize()
            both = await poster.call("echo", headers=header, _meta=CONTEXT)
    span = otlp.span_of(alone)
    assert (span.parent, span.links) == (HEADERS_PARENT, [])
    version = {"handshake": "2025-11-25", "modern": "2026-07-28"}[era]
    wanted = {
        "network.transport": "tcp",
        "mcp.protocol.version": version,
        "jsonrpc.request.id": "1",
    }
    assert wanted.items() <= span.attributes.items()
    assert otlp.spans[1].attributes["rpc.response.status_code"] == "-32602"
    assert (otlp.span_of(both).parent, otlp.span_of(both).links) == (PARENT, [HEADERS_PARENT])


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "json"])
async def test_an_upstream_gets_the_context_of_a_client_span(otlp, tmp_path, transport, era):
    server = Rogue(tmp_path / "rogue", transport, era=era)
    error = {"code": -32000, "message": SECRET}
    async with load(otlp, upstream={"rogue": server.table}) as host:
        result = await host.call("rogue_act", {"text": SECRET}, caller=TRACED)
        await host.call("rogue_act", {"do": "error", "error": error})
    sent, served, failed, _ = otlp.spans
    assert served is otlp.span_of(result) and served.parent == PARENT
    assert (sent.name, sent.kind, sent.parent) == ("tools/call act", "CLIENT", served.id)
    assert served.start < sent.start < sent.end < served.end and says(sent, upstream="rogue")
    meta = server.received("tools/call")[0]["params"]["_meta"]
    assert meta["traceparent"] == f"00-{TRACE}-{sent.id}-01" and meta["tracestate"] == "vendor=1"
    assert "baggage" not in meta
    assert failed.failed and failed.attributes["error.type"] == "-32000"
    assert sum(p.count for p in otlp.points if p.name == "mcp.client.operation.duration") == 2
    assert SECRET.encode() not in b"".join(otlp.bodies)
    if server.http:
        server.http.close()
        assert meta["traceparent"] in [head["traceparent"] for *_, head in server.http.requests]
        assert sent.attributes["server.port"] == server.http.server_port


async def test_resources_and_prompts_bear_their_own_methods(otlp, tmp_path):
    from mcp import MCPError

    class Guard:
        @hookimpl
        async def check_call(self, call):
            if "closed" in json.dumps(call.arguments):
                raise Denied("No.")

    plan = {"capabilities": FEATURES, "prompts": [{"name": "greet"}]}
    table = Rogue(tmp_path / "rogue", **plan).table | {"resources": True, "prompts": True}
    async with (
        load(otlp, Guard, upstream={"rogue": table}) as host,
        serve(host, auth=False) as url,
        http_client("modern", url) as client,
    ):
        await client.read_resource(f"notes://{SECRET}")
        await client.get_prompt("rogue_greet", {"who": SECRET})
        with pytest.raises(MCPError) as refused:
            await client.read_resource("notes://closed")
    assert [(span.name, span.kind) for span in otlp.spans] == [
        ("resources/read", "CLIENT"),
        ("resources/read", "SERVER"),
        ("prompts/get greet", "CLIENT"),
        ("prompts/get rogue_greet", "SERVER"),
        ("resources/read", "SERVER"),
    ]
    assert otlp.spans[-1].attributes["error.type"] == str(refused.value.code)
    assert not any("gen_ai.tool.name" in span.attributes for span in otlp.spans)
    assert SECRET.encode() not in b"".join(otlp.bodies)


async def test_a_site_keeps_its_collector_and_its_rule_is_named(otlp, tmp_path, monkeypatch):
    (tmp_path / "site.cedar").write_text(POLICY)
    (tmp_path / "site.toml").write_text(f'[policy]\nfiles = ["site.cedar"]\n{otlp.toml()}')
    (mine := tmp_path / "mine.cedar").write_text(
        '@id("mine") permit (principal, action, resource == Tool::"echo");'
    )
    monkeypatch.setenv("HOOKHOST_SITE", str(tmp_path / "site.toml"))
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    off = {"env": {"OTEL_SDK_DISABLED": "true"}, "flush_timeout": 0}
    async with load(otlp, crash, telemetry=off, policy={"files": [str(mine)]}) as host:
        by_site = await host.call("echo", {"path": f"/{SECRET}"})
        by_user = await host.call("crash", {"text": ""})
    assert says(otlp.span_of(by_site), policy_layer="site", policy_rule="no-keys")
    assert says(
        otlp.span_of(by_user), policy_layer="user", policy_decision="deny", policy_rule=None
    )
