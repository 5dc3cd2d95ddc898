"""What is particular to streamable HTTP."""

import asyncio
import contextlib
import logging
import shutil
import ssl
import subprocess

import httpx2
import pytest

from hookhost import Answer, Caller, Host
from hookhost._doors import http_listener
from hookhost_upstream._network import proxy_for
from support import need
from support.http import serve, whoami
from support.rogue import definition
from support.upstreams import act, proxy, said, status, until

TOKEN = {"headers": {"Authorization": "Bearer secret-token"}}


def on_calls(server, respond):
    server.http.intercept = lambda handler, m: m.get("method") == "tools/call" and respond(handler)


async def test_headers_are_sent_and_never_logged(rogue, caplog):
    caplog.set_level(logging.DEBUG)
    server = rogue("json")
    async with proxy(rogue=server.table | TOKEN) as host:
        result = await act(host, "error", error={"code": 1, "message": "No: secret-token"})
        await until(lambda: any(verb == "GET" for verb, *_ in server.http.requests))
    assert "No: [secret]" in result.text
    assert "secret-token" not in caplog.text
    assert {(verb, sent["authorization"]) for verb, _, sent in server.http.requests} == {
        (verb, "Bearer secret-token") for verb in ("POST", "GET", "DELETE")
    }


async def test_the_url_is_sent_as_it_is_spelled_with_its_password_and_cookies(rogue):
    server = rogue("json")
    url = server.http.url.replace("//", "//me:p%40ss@") + "?signed=a%2Fb%7E"
    async with proxy(rogue=server.table | {"url": url}) as host:
        on_calls(server, lambda handler: handler.begin(503, set_cookie="replica=a/b=; Path=/"))
        await act(host)
        await act(host)
    _, path, sent = server.http.requests[-1]
    assert (path, sent["authorization"]) == ("/mcp?signed=a%2Fb%7E", "Basic bWU6cEBzcw==")
    assert sent["cookie"] == "replica=a/b="


async def test_the_networks_proxy_is_used_and_never_sees_the_headers_of_https(rogue, monkeypatch):
    def refuse(handler):
        handler.note()
        handler.begin(407)

    network = rogue("json")
    monkeypatch.setattr(network.http.RequestHandlerClass, "do_CONNECT", refuse, raising=False)
    monkeypatch.setenv("all_proxy", f"me:hidden-word@127.0.0.1:{network.http.server_port}")
    for name in ("no_proxy", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "")
    async with proxy(rogue={"url": network.http.url.replace("http:", "https:")} | TOKEN) as host:
        assert "proxy answered with status 407" in (await status(host))["problem"]
    verb, _, sent = network.http.requests[0]
    assert (verb, sent["authorization"]) == ("CONNECT", None)
    assert sent["proxy-authorization"] == "Basic bWU6aGlkZGVuLXdvcmQ="


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
async def test_a_socks_proxy_is_used_and_looks_up_the_name(rogue, monkeypatch, scheme):
    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def relay(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        names.add((await reader.readexactly((await reader.readexactly(5))[4] + 2))[:-2])
        far_reader, far_writer = await asyncio.open_connection(*server.http.server_address)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server, names = rogue("json"), set()
    table = server.table | {"url": server.http.url.replace("127.0.0.1", "localhost")}
    for name in ("no_proxy", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "")
    async with await asyncio.start_server(relay, "127.0.0.1", 0) as socks:
        monkeypatch.setenv("all_proxy", f"{scheme}://127.0.0.1:{socks.sockets[0].getsockname()[1]}")
        async with proxy(rogue=table) as host:
            assert not (await act(host)).is_error
    assert names == {b"localhost"}
    async with proxy(rogue=table) as host:
        assert "the SOCKS proxy made no connection" in (await status(host))["problem"]


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "https://a.example", False),
        ("b.example, *", "https://a.example", True),
        ("A.example", "https://www.a.example:8443", True),
        ("*.a.example", "https://www.a.example", True),
        ("a.example", "https://bad-a.example", False),
        ("a.example:1", "https://a.example:1", True),
        ("a.example:1", "https://a.example:2", False),
        ("10.0.0.0/8", "https://10.1.2.3", True),
        ("10.0.0.0/8", "https://11.1.2.3", False),
        ("::1", "https://[::1]:1", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.example:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(httpx2.URL(url)) == (None if is_direct else "http://proxy.example:1")


async def test_a_redirect_to_another_origin_is_not_followed(rogue):
    server, other = rogue("json"), rogue("json")
    server.http.intercept = lambda handler, _: handler.begin(307, location=other.http.url)
    async with proxy(rogue=server.table | TOKEN) as host:
        assert f"redirects to {other.http.url}" in (await status(host))["problem"]
    assert other.http.requests == []


async def test_a_redirect_within_the_origin_is_followed_only_at_the_start(rogue):
    server = rogue("json")
    server.http.intercept = lambda h, _: h.path == "/mcp" and h.begin(307, location="/mcp/")
    async with proxy(rogue=server) as host:
        assert said(await act(host))["tool"] == "act"
        on_calls(server, lambda handler: handler.begin(307, location="/again"))
        assert "not followed" in (await act(host)).text
    assert len(server.received("tools/call")) == 2


@pytest.mark.parametrize(
    ("respond", "complaint"),
    [
        (lambda handler: True, "broke the connection"),
        (lambda handler: handler.begin(200, "text/event-stream"), "hung up without a reply"),
        (lambda handler: handler.begin(200, "text/html"), "not valid JSON-RPC"),
        (lambda handler: handler.begin(200, content_encoding="gzip"), "compressed"),
        (lambda handler: handler.begin(202), "HTTP status 202"),
        (lambda handler: handler.begin(401), "HTTP status 401"),
        (lambda handler: handler.begin(503, retry_after="0"), "HTTP status 503"),
    ],
)
async def test_a_failed_request_is_not_sent_again(rogue, respond, complaint):
    server = rogue("json")
    async with proxy(rogue=server) as host:
        on_calls(server, respond)
        assert complaint in (await act(host)).text
        on_calls(server, lambda handler: False)
        assert said(await act(host))["tool"] == "act"
    assert (len(server.received("tools/call")), len(server.received("initialize"))) == (2, 1)


async def test_a_broken_stream_is_resumed_without_repeating_the_call(rogue):
    server = rogue("sse")
    async with proxy(rogue=server) as host:
        assert said(await act(host, "break_off")) == "resumed"
    assert len(server.received("tools/call")) == 1


async def test_a_connection_is_used_again_after_a_streamed_reply(monkeypatch):
    def accept(connection, transport):
        accepted.append(transport)
        original(connection, transport)

    accepted, original = [], http_listener._Connection.connection_made
    monkeypatch.setattr(http_listener._Connection, "connection_made", accept)
    async with (
        serve(Host([whoami]), auth=False) as url,
        proxy(other={"url": url, "protocol": "handshake"}) as host,
    ):
        for _ in range(20):
            assert not (await host.call("other_whoami")).is_error
    assert len(accepted) < 10


async def test_a_server_that_is_not_listening(rogue):
    server = rogue("json")
    server.http.shutdown()
    server.http.socket.shutdown(2)  # Stays bound, so that nobody else can be given the port.
    async with proxy(rogue=server) as host:
        assert "cannot be reached" in (await status(host))["problem"]


async def test_modern_requests_mirror_their_arguments_in_headers(rogue):
    region = {
        "type": "object",
        "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
    }
    server = rogue("json", era="modern", tools=[definition("a.b", inputSchema=region)])
    async with proxy(rogue=server) as host:
        await act(host, tool="rogue_a_b", region="north")
    [sent] = [sent for *_, sent in server.http.requests if sent["mcp-method"] == "tools/call"]
    assert (sent["mcp-name"], sent["mcp-param-region"]) == ("a.b", "north")


@pytest.mark.parametrize("answer", [400, 404])
async def test_calls_that_a_restarted_server_turned_away_run_once_on_a_new_session(rogue, answer):
    server = rogue("json")
    async with proxy(rogue=server) as host:
        for session in ("second", "third"):
            server.http.session, server.http.unknown_session = session, answer
            results = await asyncio.gather(*(act(host, n=n) for n in range(3)))
            assert [said(result)["arguments"] for result in results] == [{"n": n} for n in range(3)]
    assert (len(server.received("tools/call")), len(server.received("initialize"))) == (6, 3)


@pytest.mark.parametrize(
    ("answer", "retry_after", "did_not_run", "seconds"),
    [
        (400, None, True, None),
        (401, None, True, None),
        (403, None, True, None),
        (413, None, True, None),
        (429, "7", True, 7),
        (429, "Thu, 01 Jan 1970 00:00:00 GMT", True, 0),
        (429, "soon", True, None),
        (502, None, False, None),
        (503, "30", False, 30),
    ],
)
async def test_a_status_says_whether_the_call_ran(rogue, answer, retry_after, did_not_run, seconds):
    server, headers = rogue("json"), {"retry_after": retry_after} if retry_after else {}
    async with proxy(rogue=server.table | TOKEN) as host:
        on_calls(server, lambda handler: handler.begin(answer, **headers))
        result = await act(host)
    assert ("did not run" if did_not_run else "may have had an effect") in result.text
    assert result.error_code == ("upstream_unavailable" if did_not_run else "upstream_error")
    assert result.meta["hookhost/error"].get("retry_after") == seconds
    assert (len(server.received("tools/call")), len(server.received("initialize"))) == (1, 1)


async def test_a_call_does_not_wait_out_the_pause_of_a_server_that_is_back(rogue):
    server = rogue("json")
    async with proxy(rogue=server) as host:
        server.http.intercept = lambda handler, _: handler.begin(502)
        server.http.session = "second"
        assert (await act(host)).error_code == "upstream_unavailable"
        server.http.intercept = lambda handler, _: False
        assert said(await act(host))["tool"] == "act"


async def test_the_older_transport(rogue):
    server, asked = rogue("old"), []

    async def ask(message, schema=None, *, timeout):
        asked.append(message)
        return Answer("decline")

    async with proxy(rogue=server.table | TOKEN) as host:
        assert said(await act(host, "ask", caller=Caller(ask=ask))) == {"action": "decline"}
        assert "not valid JSON-RPC" in (await act(host, "raw", data='{"id":ID,"result":')).text
    assert {sent["authorization"] for *_, sent in server.http.requests} == {"Bearer secret-token"}


async def test_the_older_transport_posts_to_no_other_origin(rogue):
    server, other = rogue("old"), rogue("json")
    server.http.endpoint = other.http.url
    async with proxy(rogue=server.table | TOKEN) as host:
        assert "endpoint of another origin" in (await status(host))["problem"]
    assert other.http.requests == []


async def test_a_companys_certificate_is_trusted_as_node_would(rogue, tmp_path, monkeypatch):
    need(shutil.which("openssl"), "openssl")
    words = "req -x509 -nodes -newkey ed25519 -subj /CN=ours -addext subjectAltName=IP:127.0.0.1"
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subprocess.run(["openssl", *words.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = rogue("json")
    server.http.socket = context.wrap_socket(server.http.socket, server_side=True)
    table = server.table | {"url": server.http.url.replace("http:", "https:")}
    async with proxy(rogue=table) as host:
        assert "cannot be reached" in (await status(host))["problem"]
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))
    async with proxy(rogue=table) as host:
        assert said(await act(host))["tool"] == "act"


async def test_a_call_waits_for_the_new_session_that_a_renewed_token_needs(rogue, monkeypatch):
    """Some servers tie a session to one token, and so forget it at each refresh."""
    server, renewals = rogue("json"), []
    monkeypatch.setattr("hookhost_upstream._tokens.TokenFolder.stamp", lambda _: len(renewals))
    async with proxy(rogue=server.table | TOKEN) as host:
        for session in "234567":
            renewals.append(session)
            server.http.session = session
            assert said(await act(host, n=session))["arguments"] == {"n": session}
