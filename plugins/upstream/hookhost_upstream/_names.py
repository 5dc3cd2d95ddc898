"""Which server has which tool name, among the servers and beside the other plugins."""

import logging
from typing import Any, NoReturn

from hookhost import Call, Denied, Host, Tool

from . import _pins
from ._server import Server
from ._tools import named_tool

_log = logging.getLogger("hookhost.upstream")


async def _held_back(arguments: dict[str, Any], call: Call) -> NoReturn:
    raise Denied("The tool was held back when this call began. Call again.", code="tool_changed")


def _tools_of(server: Server) -> dict[str, Tool | None]:
    """None stands for a tool that cannot be called now."""
    offers = server.offers
    found: dict[str, Tool | None] = {tool.name: tool for tool in server.calls.own_tools.values()}
    for offer in offers.of("tool"):
        found.setdefault(offer.name, offer.tool if offers.trusts(offer) else None)
    if server.fault and server.fault.needs_login:  # So that a call can be told what to do.
        found = dict.fromkeys(offers.pinned) | found
    return found


class Names:
    def __init__(self, host: Host, servers: list[Server], earlier: "Names | None") -> None:
        self._host, self._servers = host, servers
        self.owners: dict[str, Server] = earlier.owners if earlier else {}
        self.clashes: list[tuple[str, str]] = earlier.clashes if earlier else []
        self.tools: list[Tool] = []
        self.others: dict[str, list[object]] = {}
        """For prompts and for resources: something that changes when their list may have."""
        self.arrange()

    def arrange(self) -> None:
        """A name stays with whoever has it. A free one goes to the longest prefix."""
        offered = {server: _tools_of(server) for server in self._servers}
        owners = {n: s for s, tools in offered.items() for n in tools if self.owners.get(n) is s}
        tools, clashes = [], []
        for server in sorted(offered, key=lambda server: -len(server.offers.prefix)):
            for name, tool in offered[server].items():
                free = self._host.provider_of(name) in ("", "upstream") or name in self.owners
                free = free and server.offers.pinned.get(name) != _pins.TAKEN
                if free and owners.setdefault(name, server) is server:
                    # A bare stand-in: even a complaint about arguments would quote the new schema.
                    tools.append(tool or named_tool(name, _held_back, listed=False))
                else:
                    note = f"lists {name}, which is left out: the name is taken. Set its prefix"
                    clashes.append((server.name, note))
        for clash in set(clashes) - set(self.clashes):
            _log.warning("The upstream server %r %s.", *clash)
        self.owners, self.tools, self.clashes = owners, tools, clashes
        self.others = {
            "prompts": [o for s in offered for o in s.offers.of("prompt") if s.offers.trusts(o)],
            "resources": [server.newest for server in offered if server.settings.resources],
        }
