"""Hosts with upstream servers, for tests on an event loop."""

import asyncio
import json
import os

from hookhost.testing import make_host
from hookhost_upstream import Upstream

from . import PATIENCE, PEERS, need


def peer(name):
    """The program of a public server that `.ci/peers` installs."""
    places = [
        PEERS / name / folder / f"mcp-server-{name}" for folder in ("bin", "node_modules/.bin")
    ]
    return str(need(next(filter(os.path.exists, places), None), f"the {name} server (.ci/peers)"))


def adopted(command, name="server"):
    """The arguments of `hookhost serve` in a client's adopted entry."""
    return [f"--adopted={name}", "--", *map(str, command)]


def proxy(*plugins, store=":memory:", **servers):
    """A host in front of these servers, each a `Rogue` or a table."""
    tables = {name: getattr(server, "table", server) for name, server in servers.items()}
    return make_host(Upstream, *plugins, config={"host": {"store": store}, "upstream": tables})


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def act(host, do="echo", *, tool="rogue_act", caller=None, **arguments):
    return host.call(tool, {"do": do, **arguments}, **({"caller": caller} if caller else {}))


def said(result):
    """The JSON that a `Rogue` put in a successful result."""
    assert not result.is_error, result.text
    return json.loads(result.text)


def listed(host):
    return sorted(name for name, tool in host.tools.items() if tool.listed)


async def status(host):
    return (await host.plugins["upstream"].status())[0]
