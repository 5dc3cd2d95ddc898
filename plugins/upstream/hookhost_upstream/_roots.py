"""Gives a server the client's roots, and holds calls back until the server has taken them up.

Only a door with one client has roots to give. A server keeps one set for its connection, so among
many callers it would use one's roots for another.
"""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcp import MCPError

from hookhost import Host, Peer

from . import _paths, _pins
from ._settings import Settings
from ._stream import Fault

if TYPE_CHECKING:
    from ._client import Client

_ASK_SECONDS = 1.0
_TAKE_UP_SECONDS = 3.0
_BUSY_SECONDS = 5.0
_PAUSE = 0.05


class Roots:
    def __init__(self, settings: Settings, cwd: Path, peer: Peer | None) -> None:
        self._settings = settings
        is_on = settings.roots is not False
        self.are_passed = bool(is_on and peer and "roots" in (peer.capabilities or ()))
        self._peer, self._only_narrow = peer, False
        self.server_name = ""
        """As the server introduced itself."""
        self.folders = self._own_folders = _paths.allowed_folders(settings.command, cwd)
        """Those that the filesystem server now allows."""
        self.being_asked = 0
        self.has_asked = False
        self._given: list[Any] | None = None
        self._settled: list[Any] | None = None
        self._answered = asyncio.Event()
        self._turn = asyncio.Lock()

    @property
    def is_filesystem(self) -> bool:
        return self.server_name == _paths.FILESYSTEM_SERVER

    async def keep_earlier_reach(self, host: Host, name: str) -> None:
        """Version 0.1 gave no roots, and an upgrade must not widen what a server can reach.

        So unless the config says otherwise, its servers get only roots that we know to narrow.
        """
        if self.are_passed and self._settings.roots is None and not self._settings.adopted:
            audit = host.plugins.get("audit")
            if await host.store.read(lambda t: _pins.are_from_the_first_release(t, name, audit)):
                is_known = any("server-filesystem" in word for word in self._settings.command)
                self.are_passed = self._only_narrow = is_known and bool(self._own_folders)

    async def _wanted(self) -> list[Any] | None:
        if self._peer is None or not self.are_passed:
            return []
        try:
            roots = list((await self._peer.request("roots/list", {}))["roots"])
        except MCPError:
            return None
        # Ports of the reference server also put the roots in place of their folders.
        is_port = "filesystem" in self.server_name.lower() and not self._settings.adopted
        if is_port or self._only_narrow:
            return _paths.narrowed(roots, self._own_folders)
        return roots

    async def answer(self) -> dict[str, Any]:
        self.has_asked = True
        self.being_asked += 1
        try:
            self._given = await self._wanted()
        finally:
            self.being_asked -= 1
            self._answered.set()
        if self._given is None:  # It is told to ask again once they are known.
            raise Fault("asked for roots, which the client has not given")
        return {"roots": self._given}

    async def settle(self, client: "Client") -> None:
        """Return once the server goes by the client's present roots. Raises `Fault`."""
        if not self.are_passed or client.modern:  # A modern server asks during each call.
            return
        async with self._turn:
            if (wanted := await self._wanted()) in (None, self._settled):
                return
            if self._given != wanted:
                self._answered.clear()
                if not self.being_asked and (self.has_asked or self._settled is not None):
                    await client.notify("notifications/roots/list_changed")
                if self.has_asked:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._answered.wait(), _ASK_SECONDS)
            if self.is_filesystem:
                await self._see_in_force(client, _paths.real_folders(wanted or []))
            elif self.has_asked:  # The protocol has no acknowledgement. This is the nearest thing.
                await asyncio.sleep(_PAUSE)
                with contextlib.suppress(Fault, TimeoutError):
                    await asyncio.wait_for(client.request("ping", {}), _ASK_SECONDS)
            self._settled = wanted

    async def _see_in_force(self, client: "Client", folders: list[str]) -> None:
        """The filesystem server looks at each root first, and serves its old folders meanwhile.

        It keeps those if it cannot find the roots, as in a container, so its own word is final.
        """
        question = {"name": "list_allowed_directories", "arguments": {}}
        due = time.monotonic() + _TAKE_UP_SECONDS
        while True:
            try:
                reply = await asyncio.wait_for(
                    client.request("tools/call", question), _BUSY_SECONDS
                )
            except TimeoutError:
                raise Fault("has not taken up the client's roots", sent=False) from None
            listed = _paths.listed(reply)
            if listed == folders or not folders or time.monotonic() > due:
                break
            await asyncio.sleep(_PAUSE)
        self.folders = listed
