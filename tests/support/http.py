"""HTTP servers, in this process or their own, and clients for them."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import httpx2
import pytest

from hookhost import Call, Host, tool
from hookhost._doors.http import serving
from hookhost_http_auth import _records
from hookhost_http_auth import _tokens as tokens
from support import HOOKHOST, PATIENCE, wait_for


def serve(host, address="127.0.0.1:0", *, auth=True, interceptors=False):
    """Serve a host in this process: `async with serve(host) as url`."""
    return serving(host, "hookhost", address, auth=auth, interceptors=interceptors)


async def new_token(host, actor, *groups, seconds=None):
    """An agent's token with no record, as version 0.1 made them."""
    return (await host.store.write(lambda t: tokens.insert(t, "agent", actor, groups, seconds)))[0]


async def revoke(host, which):
    return await host.store.write(lambda transaction: tokens.mark_revoked(transaction, which))


async def new_console_token(host, name, *groups, seconds=None):
    """As `token create --console`, by the account `admin`. The host needs the audit plugin."""
    terms = host.plugins["audit"], "admin", "console", name, groups, seconds
    return await host.store.write(lambda transaction: _records.create(transaction, *terms))


class Replica:
    """A `hookhost serve --http` process, to use with `with`. `url` waits until it serves."""

    def __init__(self, *args, env=None, command=None):
        descriptor, name = tempfile.mkstemp(prefix="hookhost-replica-")
        self._log = Path(name)
        self.process = subprocess.Popen(
            command or [HOOKHOST, "serve", "--http", "127.0.0.1:0", *map(str, args)],
            stdout=descriptor,
            stderr=descriptor,
            env={**os.environ, **(env or {})},
        )
        os.close(descriptor)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def url(self):
        def announced():
            ended, found = self.process.poll() is not None, re.search(r"serving (\S+)\n", self.log)
            assert found or not ended, self.log
            return found

        return wait_for(announced)[1]

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self.stop()
            assert "Traceback" not in self.log, self.log
        finally:
            self.process.kill()
            self._log.unlink()


def plain_client(token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False, verify=False)


@contextlib.asynccontextmanager
async def http_client(era, url, token=None, **options):
    """The SDK's client: `async with http_client(era, url, token) as client`."""
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with plain_client(token) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(
            transport, mode="legacy" if era == "handshake" else "auto", **options
        ) as c:
            yield c


class Poster:
    """Single requests, for what the SDK's client would hide. Use it with `async with`."""

    def __init__(self, url, token=None, *, can_ask=False):
        self.url, self.http, self.session = url, plain_client(token), None
        self._capabilities = {"elicitation": {"form": {}}} if can_ask else {}
        self._ids = itertools.count(1)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.http.aclose()

    async def _post(self, message, headers, url=None):
        headers = {"Accept": "application/json, text/event-stream", **headers}
        body = {"jsonrpc": "2.0", **message}
        return await self.http.post(url or self.url, json=body, headers=headers)

    async def initialize(self):
        """Open a session. Later requests are then in the handshake era, not the modern one."""
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": self._capabilities,
            "clientInfo": {"name": "poster", "version": "1"},
        }
        response = await self._post({"id": 0, "method": "initialize", "params": hello}, {})
        if response.status_code == 200:
            self.session = {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}
            await self._post({"method": "notifications/initialized"}, self.session)
        return response

    async def post(self, name, arguments=None, *, headers=(), url=None, **params):
        """Call a tool, and return the HTTP response."""
        params = {"name": name, "arguments": arguments or {}, **params}
        usual = self.session
        if usual is None:
            usual = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
            usual["Mcp-Name"] = name
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
            }
        message = {"id": next(self._ids), "method": "tools/call", "params": params}
        return await self._post(message, {**usual, **dict(headers)}, url)

    async def call(self, *args, **options):
        """Call a tool, and return its result."""
        response = await self.post(*args, **options)
        assert response.status_code == 200, response.text
        events = re.findall(r"^data: (.+)", response.text, re.MULTILINE)
        return json.loads(events[-1] if events else response.text)["result"]


@tool(read_only=True)
async def whoami(call: Call) -> dict:
    """Say who is calling."""
    return {"actor": call.actor, "groups": list(call.groups), "session": call.session}


@pytest.fixture
def issuer():
    """An OpenID Connect provider on loopback."""
    from support.issuer import Issuer

    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def make():
    """Makes a host with the tool `whoami`. Keywords are the `[host.http]` table."""

    def build(*plugins, host=(), **http):
        return Host([whoami, *plugins], config={"host": {"http": http, **dict(host)}})

    return build
