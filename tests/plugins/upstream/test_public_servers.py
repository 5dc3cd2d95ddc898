"""Unchanged servers answer through the proxy as they do directly. `.ci/peers` installs them."""

import contextlib
import json
import os
import re
import socket
import subprocess

import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp_types import ElicitResult

from hookhost import Answer, Caller, Host, Tool
from support import ERAS, run, sdk_client, wait_for
from support.http import new_token, serve
from support.upstreams import listed, peer, proxy, status, until

pytestmark = pytest.mark.slow

# One runs only as a task, and the other is listed only to clients that open URLs.
NOT_PASSED_ON = ("simulate-research-query", "trigger-url-elicitation")
EVERYTHING = [
    ("echo", {"message": "café ✓"}),
    ("get-sum", {"a": 1.5, "b": 2}),
    ("get-tiny-image", {}),
    ("get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("get-resource-links", {"count": 2}),
    ("get-resource-reference", {"resourceType": "Text", "resourceId": 1}),
    ("get-structured-content", {"location": "Chicago"}),
    ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
    ("trigger-elicitation-request", {}),
]


async def decline(context, question):
    return ElicitResult(action="decline")


def wire(model, *left_out):
    return model.model_dump(by_alias=True, exclude_none=True, exclude=set(left_out))


async def observe(client, prefix, calls):
    """All that a client sees of the tools and of these calls, less the time of day."""
    tools = {
        tool.name.removeprefix(prefix): wire(tool, "name", "execution")
        for tool in (await client.list_tools()).tools
        if tool.name.startswith(prefix) and tool.name not in NOT_PASSED_ON
    }
    results, reports = [], []

    async def progress(*report):
        reports.append(report)

    for name, arguments in calls:
        result = await client.call_tool(prefix + name, arguments, progress_callback=progress)
        results.append(wire(result, "meta"))
    results = json.loads(re.sub(r"\d+:\d\d:\d\d(\\u202f| )[AP]M", "", json.dumps(results)))
    return tools, results, reports


async def compare(era, config, name, table, direct, calls):
    config(f"[upstream.{name}]\nstart_timeout = 90\n{table}")
    async with direct as client:
        expected = await observe(client, "", calls)
    async with sdk_client(era, elicitation_callback=decline) as client:
        proxied = await observe(client, f"{name}_", calls)
    for got, wanted in zip(proxied, expected, strict=True):
        assert got == wanted
    return expected


@pytest.mark.parametrize("era", ERAS)
async def test_time(era, config):
    program = peer("time")
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = [("convert_time", noon), ("get_current_time", {"timezone": "Nowhere"})]
    table, direct = f"command = ['{program}']\nprotocol = '{era}'", sdk_client(era, command=program)
    _, (converted, failed), _ = await compare(era, config, "time", table, direct, calls)
    assert "21:00:00+09:00" in converted["content"][0]["text"]
    assert failed["isError"]


@contextlib.contextmanager
def everything_over_http(transport):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command, env = [peer("everything"), transport], {"PORT": str(port)}
    env["PATH"] = os.environ["PATH"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, **quiet) as process:
        try:
            wait_for(lambda: f"port {port}".encode() in process.stderr.readline())
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.kill()


@pytest.mark.parametrize(("era", "transport"), [("modern", "sse"), ("handshake", "streamableHttp")])
async def test_everything(era, transport, config):
    with everything_over_http(transport) as url:
        way = sse_client(url) if transport == "sse" else url
        direct = Client(way, mode="legacy", elicitation_callback=decline)
        _, results, reports = await compare(
            era, config, "all", f"url = '{url}'", direct, EVERYTHING
        )
    kinds = {block["type"] for result in results for block in result["content"]}
    assert kinds == {"text", "image", "resource", "resource_link"}
    assert reports == [(1, 2, None), (2, 2, None)]
    assert "declined" in results[-1]["content"][0]["text"]


def test_a_public_tool_is_gated_and_recorded(config):
    table = f"[upstream.time]\ncommand = ['{peer('time')}']\nstart_timeout = 90\n"
    config(table + "[approval]\ntools = ['time_get_current_time']")
    held = run("call", "time_get_current_time", "timezone=UTC")
    assert (held.returncode, held.stdout.partition(":")[0]) == (1, "approval_required")
    assert "time_get_current_time" in run("log").stdout


@pytest.mark.parametrize("era", ERAS)
async def test_the_sdks_http_server(era):
    """Another hookhost stands in for any server built on the SDK."""

    async def greet(arguments, call):
        return f"{call.actor}: {(await call.ask('Go on?')).action}"

    async def ask(message, schema=None, *, timeout):
        return Answer("accept")

    tools = [Tool("greet", greet), Tool("later", greet)]
    async with serve(inner := Host([tools[0]])) as url:
        headers = {"Authorization": f"Bearer {await new_token(inner, 'proxy')}"}
        table = {"url": url, "headers": headers, "start_timeout": 90}
        async with proxy(a=table | ({} if era == "modern" else {"protocol": era})) as host:
            assert ((await status(host))["protocol"] == "2026-07-28") == (era == "modern")
            result = await host.call("a_greet", caller=Caller(ask=ask))
            assert result.text == "proxy: accept"
            if era == "modern":
                inner.replace_tools(inner.provider_of("greet"), tools)
                await until(lambda: listed(host) == ["a_greet", "a_later"])
