"""The hooks, and the one set of tools that all the servers share."""

from __future__ import annotations

import asyncio
import logging
import re
from typing import TYPE_CHECKING, Any, NoReturn

from hookhost import Call, Denied, Finding, HookhostError, Host, Tool, hookimpl

from . import _paths, _pins
from ._settings import Settings

if TYPE_CHECKING:
    from ._server import Server

_log = logging.getLogger("hookhost.upstream")


class Upstream:
    """Offers the tools of other MCP servers. Reach it as `host.plugins["upstream"]`."""

    migrations = _pins.MIGRATIONS

    def __init__(self, settings: dict[str, Settings], host: Host) -> None:
        for name, table in settings.items():
            _check_name(name, table)
        settings = {name: table for name, table in settings.items() if table.adopted is not True}
        self.start_timeout = max((table.start_timeout for table in settings.values()), default=0)
        self._settings, self._host = settings, host
        self._servers: list[Server] = []
        self._owners: dict[str, Server] = {}
        self._tools: list[Tool] = []
        self._clashes: list[tuple[str, str]] = []
        self._serving = False

    async def changes(self) -> list[_pins.Change]:
        """The tools that any process on the store is holding back, or lately was."""
        found = await self._host.store.read(_pins.changes)
        keys = {table.key(name) for name, table in self._settings.items()}
        return [change for change in found if change.server in keys]

    async def accept(self, change: _pins.Change) -> None:
        """Pin `change.current`. Raises `HookhostError` if the pin has moved since it was read."""
        if not await self._host.store.write(lambda transaction: _pins.accept(transaction, change)):
            raise HookhostError(
                f"Another version of {change.tool} was accepted meanwhile. Look at it again."
            )

    async def resolve_path(self, call: Call, argument: str, path: str) -> str | None:
        """For the effects plugin: where a relative path leads. With no argument, from the cwd."""
        if (server := self._owners.get(call.tool)) is None or not server.settings.command:
            return None
        cwd = server.settings.folder(self._host.config_dir)
        if not argument:
            return str(cwd)
        await server.admit(call.tool)  # Waits for a server that is starting again.
        if server.client is None or server.client.server_name != _paths.FILESYSTEM_SERVER:
            return None
        return _paths.among(path, _paths.allowed_folders(server.settings.command, cwd))

    def _prefix(self, name: str) -> str:
        prefix = self._settings[name].prefix
        if self._settings[name].adopted:
            return ""
        return f"{name}_" if prefix is None else prefix

    @hookimpl(trylast=True)
    async def register_tools(self) -> list[Tool]:
        if self._settings:
            from ._server import Server  # Brings the MCP SDK, which is slow to import.

            self._servers = [
                Server(name, table, self._prefix(name), self._host, self._publish)
                for name, table in self._settings.items()
            ]
        await asyncio.gather(*(server.started() for server in self._servers))
        self._serving = True
        self._arrange()
        return self._tools

    def _publish(self) -> None:
        if self._serving:
            before = self._tools
            self._arrange()
            if self._tools != before:
                self._host.replace_tools(self, self._tools)

    def _arrange(self) -> None:
        """A name stays with whoever has it. A free one goes to the longest prefix."""
        if not self._servers:
            return
        from ._tools import named_tool

        taken = self._host.tools.keys() - self._owners.keys()
        owners = {n: s for s in self._servers for n in s.offers if self._owners.get(n) is s}
        tools, clashes = [], []
        for server in sorted(self._servers, key=lambda server: -len(server.prefix)):
            for name, offer in server.offers.items():
                free = name not in taken and server.may_have(name)
                if not free or owners.setdefault(name, server) is not server:
                    note = f"lists {name}, which is left out: the name is taken. Set its prefix"
                    clashes.append((server.name, note))
                else:
                    # A bare stand-in: even a complaint about arguments would quote the new schema.
                    stand_in = not server.trusts(offer)
                    held = named_tool(name, _held_back, listed=False)
                    tools.append(held if stand_in else offer.tool)
        for clash in set(clashes) - set(self._clashes):
            _log.warning("The upstream server %r %s.", *clash)
        self._owners, self._tools, self._clashes = owners, tools, clashes

    @hookimpl
    async def possible_tools(self) -> list[str]:
        return [name for server in self._servers for name in server.possible_tools()]

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if server := self._owners.get(call.tool):
            await server.admit(call.tool)

    @hookimpl
    async def before_run(self, call: Call) -> None:
        """Again, since the tool may have changed while a person was being asked."""
        await self.check_call(call)

    async def status(self) -> list[dict[str, Any]]:
        """Each started server as `hookhost upstream list --json` shows it."""
        changes = await self.changes()
        return [
            {
                "name": server.name,
                "state": server.state,
                "protocol": server.client and server.client.version,
                "tools": [
                    name
                    for name, offer in server.offers.items()
                    if self._owners.get(name) is server and server.trusts(offer)
                ],
                "problem": server.problem or None,
                "notes": server.notes + [n for by, n in self._clashes if by == server.name],
                "changed": [
                    {"tool": change.tool, "diff": change.diff}
                    for change in changes
                    if change.server == server.key
                ],
            }
            for server in self._servers
        ]

    @hookimpl
    async def check_health(self) -> list[Finding]:
        findings = []
        for server in await self.status():
            name = server["name"]
            who, table = f"The upstream server {name!r}", f"[upstream.{name}]"
            if server["problem"]:
                fix = f"Check {table}, and that the server works by itself."
                findings.append(Finding("problem", f"{who} {server['problem']}.", fix))
            else:
                findings.append(Finding("ok", f"{who} offers {len(server['tools'])} tools."))
            for note in server["notes"]:
                fix = f"If you need that, change {table} or connect the server directly."
                findings.append(Finding("warning", f"{who} {note}.", fix))
            for change in server["changed"]:
                fix = f"Run `hookhost upstream accept {name}` at a terminal."
                findings.append(Finding("problem", f"{who} has changed {change['tool']}.", fix))
        return findings

    @hookimpl
    async def stop(self) -> None:
        servers, self._servers, self._serving = self._servers, [], False
        await asyncio.gather(*(server.stop() for server in servers))


def _check_name(name: str, table: Settings) -> None:
    if table.adopted:
        fits, rule = name.isprintable() and 0 < len(name) <= 200, "1 to 200 printable characters"
    else:
        fits = bool(re.fullmatch(r"(?a)[\w-]{1,31}", name))
        rule = "1 to 31 letters, digits, '_' and '-'"
    if not fits:
        raise HookhostError(f"{name[:80]!r} cannot name a server. Use {rule}.")


async def _held_back(arguments: dict[str, Any], call: Call) -> NoReturn:
    raise Denied("The tool was held back when this call began. Call again.", code="tool_changed")
