"""Hosts with upstream servers, for tests on an event loop."""

import asyncio
import json

from hookhost.testing import make_host
from hookhost_upstream import Upstream

from . import PATIENCE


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
