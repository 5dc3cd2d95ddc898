"""The hooks, and the one set of tools that all the servers share."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hookhost import Call, Effect, Finding, HookhostError, Host, Request, Tool, hookimpl

from . import _adopted, _pins, _status
from ._settings import Settings
from ._shared_session import shared_session

if TYPE_CHECKING:
    from ._names import Names
    from ._server import Server

_MAX_NOTED = 2048


class Upstream:
    """Offers what other MCP servers have. Reach it as `host.plugins["upstream"]`."""

    migrations = _pins.MIGRATIONS

    def __init__(
        self, settings: dict[str, Settings], host: Host, previous: Upstream | None = None
    ) -> None:
        for name, table in settings.items():
            table.check_name(name)
        self._settings = {n: table for n, table in settings.items() if table.adopted is not True}
        self.start_timeout = max((t.start_timeout for t in self._settings.values()), default=0)
        self._host, self._previous = host, previous
        self._is_adopted = any(table.adopted for table in self._settings.values())
        self._session: str | None = None
        self._servers: list[Server] = []
        self._names: Names | None = None
        self._notices: set[asyncio.Task[None]] = set()

    async def changes(self) -> list[_pins.Change]:
        """What any process on the store is holding back, or lately was."""
        adopted = self._other_adopted()
        held = {key: status["held"] for key, status in adopted.items()}
        found = await self._host.store.read(lambda transaction: _pins.changes(transaction, held))
        keys = {*adopted, *(table.key(name) for name, table in self._settings.items())}
        return [change for change in found if change.server in keys]

    async def accept(
        self, change: _pins.Change, *, by: str | None = None, channel: str = "python"
    ) -> None:
        """Pin `change.current`, on record as the act of `by`, by default the host's actor.

        Raises `HookhostError` if the pin has moved since it was read.
        """
        audit = self._host.plugins.get("audit")
        if not await self._host.store.write(lambda t: _pins.accept(t, change, audit, by, channel)):
            raise HookhostError(
                f"Another version of {change.tool} was accepted meanwhile. Look at it again."
            )

    async def status(self) -> list[dict[str, Any]]:
        """Each started or adopted server, as `hookhost upstream list --json` shows it."""
        found = self._other_adopted()
        if self._names is not None:
            found = {s.offers.key: _status.of(s, self._names) for s in self._servers} | found
        return _status.with_changes(found, await self.changes())

    def _other_adopted(self) -> dict[str, dict[str, Any]]:
        return {} if self._is_adopted else _adopted.statuses(self._host)

    async def resolve_path(self, call: Call, argument: str, path: str) -> str | None:
        """For the effects plugin: where a relative path leads. With no argument, from the cwd."""
        if (server := self._owner(call)) is None or not server.settings.command:
            return None
        if not argument:
            return str(server.settings.folder(self._host.folder_of(f"upstream.{server.name}")))
        return await server.calls.resolve_path(call, path)

    def _owner(self, call: Call) -> Server | None:
        """The server of the call's tool. An agent's own tool of the same name has none."""
        if self._names is None or call.provider in ("", "door"):
            return None
        return self._names.owners.get(call.tool)

    @hookimpl(trylast=True)
    async def register_tools(self) -> list[Tool]:
        previous, self._previous = self._previous, None
        if not self._settings:
            return []
        from ._names import Names  # These bring the MCP SDK, which is slow to import.
        from ._server import Server

        if self._is_adopted and not (self._host.store.in_memory or os.getenv("HOOKHOST_SESSION")):
            try:
                self._session = await asyncio.to_thread(shared_session, self._host.data_dir)
            except OSError as error:
                raise HookhostError(f"Cannot write in {self._host.data_dir}: {error}.") from None
        running = {server.name: server for server in previous._servers} if previous else {}
        new = []
        for name, table in self._settings.items():
            server = earlier = running.get(name)
            if server is None or server.settings != table:
                new.append(server := Server(name, table, self._host))
                server.resources.watched = set(earlier.resources.watched if earlier else ())
            server.users.append(self._publish)
            self._servers.append(server)
        await asyncio.gather(*(server.started() for server in new))
        before = previous._names if previous else None
        self._names = Names(self._host, self._servers, before)
        self._announce((before or self._names).others, self._names.others)
        return self._names.tools

    def _publish(self) -> None:
        if (names := self._names) is None:
            return
        tools, others = names.tools, names.others
        names.arrange()
        if names.tools != tools:
            with contextlib.suppress(HookhostError):  # A reload has just retired this plugin.
                self._host.replace_tools(self, names.tools)
        self._announce(others, names.others)

    def _announce(self, before: Mapping[str, object], now: Mapping[str, object]) -> None:
        """The host itself tells clients of a change of tools."""
        for kind in now:
            if now[kind] != before[kind] and (peer := self._host.peer) is not None:
                task = asyncio.create_task(peer.notify(f"notifications/{kind}/list_changed", {}))
                self._notices.add(task)
                task.add_done_callback(self._notices.discard)

    @hookimpl
    async def possible_tools(self) -> list[str]:
        """Rules may also name the tools of adopted servers, which other processes run."""
        adopted = self._other_adopted()
        return [
            *(name for server in self._servers for name in server.possible_tools()),
            *(name for status in adopted.values() for name in (*status["tools"], *status["held"])),
        ]

    @hookimpl
    async def describe_server(self) -> Mapping[str, Any] | None:
        if not self._servers:
            return None
        from ._requests import introduction

        return introduction(self._servers)

    @hookimpl
    async def handle_request(self, request: Request) -> Mapping[str, Any] | None:
        if not self._servers:
            return None
        from ._requests import Answer

        return await Answer(self._host, self._servers, request).give()

    @hookimpl(trylast=True)
    async def identify_session(self, call: Call) -> str | None:
        """The session that adopted servers share. A plugin that knows the agent's comes first."""
        return self._session

    @hookimpl
    async def describe_call(self, call: Call) -> list[Effect] | None:
        if (server := self._owner(call)) is None:
            return None
        if server.settings.adopted:  # The tool's name does not say whose it is.
            call.note("upstream", server.name)
        own = {tool.name: method for method, tool in server.calls.own_tools.items()}
        if own.get(call.tool) == "prompts/get":
            call.note("prompt", _noted(call.arguments["name"]))
        if own.get(call.tool) != "resources/read":
            return None
        call.note("uri", _noted(uri := call.arguments["uri"]))
        call.note("described_by", "upstream")
        return _effects_of_reading(uri)

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if server := self._owner(call):
            await server.calls.admit(call)

    @hookimpl
    async def before_run(self, call: Call) -> None:
        """Again, since the tool may have changed while a person was being asked."""
        await self.check_call(call)

    @hookimpl
    async def check_health(self) -> list[Finding]:
        return [
            finding
            for server in await self.status()
            if "scope" not in server  # `check_adopted` reports those.
            for finding in _status.findings(server, [each["tool"] for each in server["changed"]])
        ]

    @hookimpl
    async def stop(self) -> None:
        """A server that the plugin of a newer config uses runs on."""
        servers, self._servers, self._names = self._servers, [], None
        for server in servers:
            server.users.remove(self._publish)
        await asyncio.gather(*(server.stop() for server in servers if not server.users))


def _noted(text: str) -> str:
    """A long text is replaced and not cut, since half a secret would get past the redact hooks."""
    return text if len(text) <= _MAX_NOTED else f"({len(text)} characters)"


def _effects_of_reading(uri: str) -> list[Effect]:
    # URL parsers drop tabs and line breaks anywhere, and control characters in front.
    cleaned = uri.translate(dict.fromkeys(b"\t\r\n")).lstrip("".join(map(chr, range(33))))
    scheme = cleaned.partition(":")[0].lower()
    if scheme == "file":
        return [Effect("read", cleaned)]
    return [Effect("send", cleaned, {"fetches": True})] if scheme in ("http", "https") else []
