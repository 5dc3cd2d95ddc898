"""One server's resources: which URIs are its own, and which of them somebody is watching."""

import contextlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import mcp_types as types

from hookhost import Result

from ._client import Client
from ._lists import read_list, read_page
from ._stream import Fault
from ._tools import without_our_meta

if TYPE_CHECKING:
    from ._server import Server

LISTS: dict[str, Any] = {
    "resources/list": types.Resource,
    "resources/templates/list": types.ResourceTemplate,
}
_MAX_KNOWN = 10_000
_MAX_URI = 8192
_LIST_SECONDS = 10


class Resources:
    def __init__(self, server: "Server") -> None:
        self._server = server
        self.watched: set[str] = set()
        self._known: dict[str, None] = {}
        """The URIs and templates that it has lately listed or linked to, the newest last."""

    def _note(self, uris: Iterable[Any]) -> None:
        for uri in uris:
            if isinstance(uri, str) and len(uri) <= _MAX_URI:
                self._known[uri] = self._known.pop(uri, None)
                if len(self._known) > _MAX_KNOWN:
                    del self._known[next(iter(self._known))]

    def note_links(self, result: Result) -> None:
        if self._server.settings.resources:
            self._note(block.get("resource", block).get("uri") for block in result.content)

    def is_known(self, uri: str) -> bool:
        return uri in self._known

    def claim(self, uri: str) -> int:
        """How sure it is that the URI is this server's: 0 for not at all."""
        if uri in self._known:
            return 2**31
        starts = (known.partition("{")[0] for known in self._known if "{" in known)
        if lengths := [len(start) for start in starts if uri.startswith(start)]:
            return 2 + max(lengths)
        scheme = re.sub(r"(?s):.*", ":", uri)
        return any(known.startswith(scheme) for known in self._known)

    async def whole(self, method: str) -> list[Any]:
        """Empty if the server does not give it, so that it cannot hide the lists of the others."""
        if (client := self._server.client) is not None:
            with contextlib.suppress(Fault, TimeoutError):
                await client.relay.roots.settle(client)
                items, _ = await read_list(client, method, _LIST_SECONDS, _MAX_KNOWN)
                return self._sound(method, items)
        return []

    async def page(self, client: Client, method: str, cursor: Any) -> tuple[list[Any], Any]:
        """Raises `Fault`."""
        items, following = await read_page(client, method, cursor)
        return self._sound(method, items), following

    def _sound(self, method: str, items: list[Any]) -> list[Any]:
        """One malformed item would cost a client the whole list."""
        kept = []
        for item in items:
            with contextlib.suppress(ValueError):
                LISTS[method].model_validate(item, by_name=False, strict=True)
                kept.append(without_our_meta(item))
        self._note(item.get("uriTemplate", item.get("uri")) for item in kept)
        return kept

    async def watch(self, client: Client, uri: str, *, wanted: bool) -> None:
        """Raises `Fault`."""
        if not client.modern:
            method = "resources/subscribe" if wanted else "resources/unsubscribe"
            await client.request(method, {"uri": uri})
        (self.watched.add if wanted else self.watched.discard)(uri)
        if client.modern:
            await self.resume(client)

    async def resume(self, client: Client) -> None:
        """Have a connection tell of every change that somebody waits for."""
        settings = self._server.settings
        if client.modern:
            kinds = [kind for kind in ("resources", "prompts") if getattr(settings, kind)]
            return await client.listen(["tools", *kinds], self.watched)
        for uri in sorted(self.watched):
            with contextlib.suppress(Fault):
                await client.request("resources/subscribe", {"uri": uri})
        return None
