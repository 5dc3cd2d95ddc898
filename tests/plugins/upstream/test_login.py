"""`upstream login`, against the SDK's authorization server on loopback."""

import asyncio
import logging
import socket

import pytest
from mcp.shared.auth import OAuthClientInformationFull

from hookhost import HookhostError, Host
from hookhost_upstream import expect_login
from support import Wire, run
from support.authority import log_in, serving_authority
from support.upstreams import listed, proxy, status, until

pytestmark = pytest.mark.slow


@pytest.fixture
def authority():
    with serving_authority() as made:
        yield made


@pytest.fixture(autouse=True)
def _no_browser(monkeypatch):
    monkeypatch.setenv("BROWSER", "true")


async def test_a_sign_in_from_first_use_to_expiry(authority, config, home, rogue, caplog):
    caplog.set_level(logging.DEBUG, "hookhost")
    config(f"[upstream.notes]\nurl = '{authority.url}'\nstart_timeout = 90\n")
    async with Host.load() as first:
        assert "`hookhost upstream login notes`" in (await status(first))["problem"]
        output = await asyncio.to_thread(log_in, "notes")
        await until(lambda: listed(first) == ["notes_whoami"])
        assert (await first.call("notes_whoami")).text == "You sent [secret]."

        async with Host.load() as second:
            authority.access.clear()
            results = await asyncio.gather(*(h.call("notes_whoami") for h in [first, second] * 3))
        assert ({result.is_error for result in results}, authority.refreshes) == ({False}, 1)

        impostor = rogue("json")
        async with proxy(notes=impostor):
            assert {sent["authorization"] for *_, sent in impostor.http.requests} == {None}

        authority.access.clear()
        authority.refresh.clear()
        expired = [await first.call("notes_whoami")]
    async with Host.load() as later:
        expired.append(await later.call("notes_whoami"))
    for result in expired:
        assert "`hookhost upstream login notes`. The call did not run." in result.text

    kept = [home / "tokens", *home.glob("tokens/**/*")]
    assert {path.stat().st_mode & 0o077 for path in kept} == {0}
    others = b"".join(p.read_bytes() for p in home.rglob("*") if p.is_file() and p not in kept)
    for token in authority.issued:
        assert token not in output + caplog.text and token.encode() not in others


def test_an_adopted_server_is_signed_in_by_its_name(authority, home, monkeypatch):
    assert "No remote server is called" in run("upstream", "login", "my notes").stderr
    expect_login(home, "my notes", authority.url)
    log_in("my notes")
    monkeypatch.setenv("HOOKHOST_ADOPTED_URL", authority.url)
    with Wire("--adopted=my notes") as wire:
        assert not wire.call("whoami")["isError"]
    expect_login(home, "my notes", "http://127.0.0.1:1/mcp?key=hunter2")
    unclear = run("upstream", "login", "my notes").stderr
    assert "Give --url" in unclear and "hunter2" not in unclear


def test_a_sign_in_of_a_newer_release_is_not_overwritten(home):
    expect_login(home, "notes", "http://127.0.0.1:1/mcp")
    [path] = home.glob("tokens/*/server.json")
    path.write_text('{"version": 2}')
    with pytest.raises(HookhostError, match="newer release"):
        expect_login(home, "notes", "http://127.0.0.1:1/mcp")
    assert path.read_text() == '{"version": 2}'


async def test_a_client_registered_by_hand_and_a_call_that_needs_more_scopes(authority, config):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    authority.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        redirect_uris=[f"http://127.0.0.1:{port}/callback"],
        token_endpoint_auth_method="none",
        scope="write",
    )
    config(f"[upstream.notes]\nurl = '{authority.url}'\nclient_id = 'ours'\nstart_timeout = 90\n")
    await asyncio.to_thread(log_in, "notes", f"--port={port}")
    async with Host.load() as host:
        authority.needed = "write"
        assert "more permissions" in (await host.call("notes_whoami")).text
        await asyncio.to_thread(log_in, "notes", f"--port={port}")
        assert not (await host.call("notes_whoami")).is_error
    assert list(authority.clients) == ["ours"]
