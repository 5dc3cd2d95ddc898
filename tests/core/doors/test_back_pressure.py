"""Clients that send more than the server takes at once, or stop reading."""

import asyncio
import json
import socket
import sys
import threading
from urllib.parse import urlsplit

import pytest

from hookhost import Host, Tool
from hookhost._doors import http_listener
from support import ERAS, PATIENCE, Wire, wait_for
from support.http import Poster, new_token, serve
from support.pipeline import Witness

pytestmark = pytest.mark.slow

SERVER = """
import sys
from hookhost import *

def say(line):
    with open(sys.argv[1], "a") as file:
        print(line, file=file)

async def large(arguments, call):
    say("started")
    return "x" * 2**20

class Plugin:
    @hookimpl
    async def confirm_call(self, call, ask):
        if call.tool == "gated" and not await ask("Go on?"):
            raise Denied("No.")

    @hookimpl
    async def after_call(self, call, outcome):
        say(outcome.status)

tools = Tool("large", large), Tool("gated", lambda *_: "through")
config = {"host": {"max_calls": int(sys.argv[2]), "drain_timeout": float(sys.argv[3])}}
create_server(Host([Plugin(), *tools], config=config)).run()
"""
CALLS = 200
YES = {"action": "accept", "content": {}}


class Client(Wire):
    """Reads only while `reading` is set."""

    def __init__(self, folder, era, max_calls=1024, drain_timeout=PATIENCE):
        self.reading, self._said = threading.Event(), folder / "said"
        self.reading.set()
        self._said.touch()
        arguments = map(str, (self._said, max_calls, drain_timeout))
        super().__init__(command=[sys.executable, "-c", SERVER, *arguments], era=era, can_ask=True)

    def _pump(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
                self.reading.wait()
        self._lines.put(None)

    def count(self, word):
        return self._said.read_text().split().count(word)

    def stall(self):
        """Send many calls, and cancel the last. Returns the others, once that is on record."""
        self.reading.clear()
        *kept, last = [self.start("tools/call", name="large") for _ in range(CALLS + 1)]
        wait_for(lambda: self.count("ok") >= 32)
        self.send({"method": "notifications/cancelled", "params": {"requestId": last}})
        wait_for(lambda: self.count("cancelled"))
        return kept

    def close(self):
        self.reading.set()
        return super().close()


@pytest.mark.parametrize("era", ERAS)
def test_calls_are_held_until_the_client_reads_and_a_cancelled_one_never_runs(tmp_path, era):
    with Client(tmp_path, era) as client:
        sent = client.stall()
        listing = client.start("ping" if era == "handshake" else "server/discover")
        assert client.count("started") < CALLS / 2
        client.process.stdin.close()
        client.reading.set()
        order = [reply["id"] for reply in iter(client.receive, None) if "result" in reply]
    assert sorted(order) == [*sent, listing] and order.index(listing) < CALLS - 1
    assert (client.count("started"), client.count("ok")) == (CALLS, CALLS)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("how", ["signal", "end of input"])
def test_held_calls_are_recorded_when_the_server_stops(tmp_path, era, how):
    with Client(tmp_path, era, drain_timeout=0.1) as client:
        client.stall()
        client.process.terminate() if how == "signal" else client.process.stdin.close()
        assert client.process.wait(PATIENCE) == 0
    assert client.count("started") < CALLS / 2
    assert sum(map(client.count, ("ok", "cancelled", "refused"))) == CALLS + 1


@pytest.mark.parametrize("era", ERAS)
def test_an_answer_passes_the_calls_that_wait_for_its_place(tmp_path, era):
    with Client(tmp_path, era, max_calls=1) as client:
        request = client.start("tools/call", name="gated")
        question = client.receive()
        for _ in range(5):
            client.start("tools/call", name="gated")
        if era == "handshake":
            client.send({"id": question["id"], "result": YES})
        else:
            state, answers = question["result"]["requestState"], {"hookhost": YES}
            request = client.start(
                "tools/call", name="gated", requestState=state, inputResponses=answers
            )
        reply = next(m for m in iter(client.receive, None) if "result" in m and m["id"] == request)
        assert reply["result"]["content"][0]["text"] == "through"
        client.process.terminate()


@pytest.mark.parametrize("era", ERAS)
def test_calls_that_wait_for_a_person_do_not_hold_up_the_rest(tmp_path, era):
    with Client(tmp_path, era) as client:
        for _ in range(CALLS):
            client.start("tools/call", name="gated")
        assert not client.call("large")["isError"]
        client.process.terminate()


async def post_unread(url, token, number, session):
    """Call `large` on a connection that takes next to nothing until it is read."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.connect(("127.0.0.1", urlsplit(url).port))
    params, headers = {"name": "large"}, session
    if session is None:
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
        headers["Mcp-Name"] = "large"
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    body = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    reader, writer = await asyncio.open_connection(sock=connection)
    writer.write(
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n{head}"
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return reader, writer


async def read_to_end(reader, writer):
    try:
        return await reader.read()
    finally:
        writer.close()


async def stall(host, witness, url, era):
    """One client leaves 64 MiB unread, and then makes three more calls."""
    token = await new_token(host, "stalled")
    async with Poster(url, token) as client, asyncio.timeout(PATIENCE):
        if era == "handshake":
            await client.initialize()
        connections = []
        while len(connections) < 4:
            connections.append(await post_unread(url, token, len(connections), client.session))
        while len(witness.outcomes) < 2:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)
        connections += [await post_unread(url, token, n, client.session) for n in (4, 5, 6)]
    return token, connections


@pytest.fixture
def witness():
    return Witness()


@pytest.fixture
def host(witness):
    return Host([witness, Tool("large", lambda *_: "x" * 24 * 2**20)])


@pytest.mark.parametrize("era", ERAS)
async def test_a_stalled_http_client_holds_up_only_itself(host, witness, era):
    async with serve(host) as url:
        _, connections = await stall(host, witness, url, era)
        async with Poster(url, await new_token(host, "other")) as other:
            assert not (await other.call("work"))["isError"]
        assert [call.tool for call in witness.calls].count("large") <= 4
        replies = await asyncio.gather(*[read_to_end(*each) for each in connections])
    assert all(len(reply) > 24 * 2**20 for reply in replies)


@pytest.mark.parametrize("era", ERAS)
async def test_held_http_calls_are_answered_and_recorded_on_stopping(host, witness, era):
    async with serve(host) as url:
        _, connections = await stall(host, witness, url, era)
        async with Poster(url, await new_token(host, "other")) as other:
            await other.call("work")
    replies = await asyncio.gather(*[read_to_end(*each) for each in connections[4:]])
    assert all(b"shutting down" in reply for reply in replies) and len(witness.outcomes) == 8
    for _, writer in connections:
        writer.close()


async def test_stalled_connections_give_way_to_others_with_the_same_token(
    host, witness, monkeypatch
):
    monkeypatch.setattr(http_listener, "STALL_TIMEOUT", 0.5)
    async with serve(host) as url:
        token, connections = await stall(host, witness, url, "modern")
        async with Poster(url, token) as other:
            assert not (await other.call("work"))["isError"]
        for _, writer in connections:
            writer.transport.abort()
