"""What the HTTP door makes of unusual requests, and of calls that are slow."""

import asyncio
import contextlib
import json
from urllib.parse import urlsplit

import pytest

from hookhost import tool
from hookhost._doors import http_json
from support import PATIENCE
from support.http import Poster, new_token, serve

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: probe\r\n"
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def call(name, **arguments):
    """The head of a modern call, without its length or its end, and the body."""
    params = {"name": name, "arguments": arguments, "_meta": META}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    head = (
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        "Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n"
        f"Mcp-Method: tools/call\r\nMcp-Name: {name}\r\n"
    )
    return head.encode(), body.encode()


def whole(head, body):
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


@contextlib.asynccontextmanager
async def sending(url, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    with contextlib.closing(writer):
        writer.write(data)
        async with asyncio.timeout(PATIENCE):
            yield reader, writer


@pytest.fixture
def slow():
    @tool
    async def slow(text: str = "") -> str:
        """Wait to be released."""
        slow.started.set()
        try:
            await slow.release.wait()
        finally:
            slow.ended.set()
        return "two\nlines"

    slow.started, slow.release, slow.ended = (asyncio.Event() for _ in range(3))
    return slow


@pytest.mark.parametrize(
    "start", [b"GET /", HEALTH + b"Long: ", b"%bTransfer-Encoding: chunked\r\n\r\n0\r\nLong: "]
)
async def test_a_line_or_a_header_or_a_trailer_without_end_is_refused(make, start):
    start = start.replace(b"%b", call("whoami")[0])
    async with serve(make(), auth=False) as url, sending(url, start) as (reader, writer):
        reply = asyncio.create_task(reader.read())
        for _ in range(70):
            await asyncio.sleep(0.001)
            if not reply.done():
                writer.write(b"x" * 1024)
        with contextlib.suppress(ConnectionResetError):  # It hung up on bytes that it never read.
            assert b"over 64 KiB" in await reply


async def test_of_pipelined_requests_the_first_is_answered_and_no_other_is_kept(make):
    requests = whole(*call("whoami")) * 50
    async with serve(make(), auth=False) as url, sending(url, requests) as (reader, _):
        replies = await reader.read()
    assert (replies.count(b"HTTP/1.1 "), replies.count(b"structuredContent")) == (1, 1)


async def test_a_wish_to_change_protocol_is_ignored(make):
    head, body = call("whoami")
    request = whole(head + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n", body)
    async with serve(make(), auth=False) as url, sending(url, request) as (reader, writer):
        await reader.readuntil(b"structuredContent")
        writer.write(b"CONNECT localhost:1 HTTP/1.1\r\n\r\n")
        assert b" 400 " in await reader.read()


async def test_a_wish_to_change_protocol_and_then_close_is_answered(make):
    head, body = call("whoami")
    request = whole(head + b"Connection: close, Upgrade\r\nUpgrade: h2c\r\n", body)
    async with serve(make(), auth=False) as url, sending(url, request) as (reader, _):
        assert b"structuredContent" in await reader.read()


async def test_a_trailer_is_no_header(make):
    async with serve(host := make()) as url:
        (head, body), token = call("whoami"), await new_token(host, "ops-lead")
        chunks = b"%x\r\n%b\r\n0\r\nAuthorization: Bearer %b" % (len(body), body, token.encode())
        request = b"%bTransfer-Encoding: chunked\r\n\r\n%b\r\n\r\n" % (head, chunks)
        async with sending(url, request) as (reader, _):
            assert b" 401 " in await reader.readline()


async def test_a_length_of_thousands_of_digits_is_no_fault_of_the_servers(make):
    head, body = call("whoami")
    request = b"%bContent-Length: %b%d\r\n\r\n%b" % (head, b"0" * 5000, len(body), body)
    async with serve(make(), auth=False) as url, sending(url, request) as (reader, _):
        assert (await reader.readline()).split()[1] in (b"200", b"400")


async def test_a_slow_call_becomes_a_stream_with_pings(make, slow, monkeypatch):
    monkeypatch.setattr(http_json, "_PING_SECONDS", 0.02)
    async with (
        serve(make(slow), auth=False) as url,
        Poster(url) as client,
        sending(url, whole(*call("slow"))) as (reader, _),
    ):
        assert b"text/event-stream" in await reader.readuntil(b"\r\n\r\n")
        for _ in range(2):
            await reader.readuntil(b":\n\n")
        asyncio.get_running_loop().call_later(0.2, slow.release.set)
        assert (await client.call("slow"))["content"][0]["text"] == "two\nlines"


@pytest.mark.parametrize("size", [0, 100_000])
async def test_hanging_up_cancels_a_call_of_any_size(make, slow, size, caplog):
    async with serve(make(slow), auth=False) as url:
        async with sending(url, whole(*call("slow", text="x" * size))):
            await slow.started.wait()
        await asyncio.wait_for(slow.ended.wait(), PATIENCE)
    assert caplog.text == ""
