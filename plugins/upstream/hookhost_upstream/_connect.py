"""Finds the transport and the protocol era that a server speaks."""

import asyncio
import contextlib
import functools
from typing import TYPE_CHECKING

from ._client import Client
from ._relay import Relay
from ._stream import Fault, Stream
from ._tokens import TokenFolder

if TYPE_CHECKING:
    from ._server import Server

_PROBE_SECONDS = 10


async def connect(
    server: "Server", relay: Relay, tokens: TokenFolder, made: list[Client]
) -> Client:
    """Raises `Fault`. Each attempt is added to `made`, for the caller to close."""
    settings = server.settings

    async def attempt(stream: Stream, *eras: str) -> Client:
        made.append(client := Client(stream, relay))
        await client.open(eras if settings.protocol == "auto" else (settings.protocol,))
        return client

    # An adopted server is met in its client's era, since some tools work in only one. Otherwise,
    # old stdio servers crash or fall silent at a request that comes before the handshake.
    peer = server.host.peer
    modern_first = peer.is_modern if settings.adopted and peer else bool(settings.url)
    eras = ("modern", "handshake") if modern_first else ("handshake", "modern")

    if not settings.url:
        from ._stdio import Child

        child = functools.partial(Child, server.name, settings, server.host, relay.outdated)
        if modern_first and settings.protocol == "auto":
            with contextlib.suppress(Fault, TimeoutError):
                return await asyncio.wait_for(attempt(child(), *eras), _PROBE_SECONDS)
            await made.pop().close()
        return await attempt(child(), "handshake", "modern")

    from ._http import Remote
    from ._sse import OldRemote

    parts = settings, tokens, server.redactor, relay.outdated
    try:
        return await attempt(Remote(*parts), *eras)
    except Fault as fault:
        if settings.protocol == "modern" or not (fault.error or fault.status in (400, 404, 405)):
            raise
        try:
            return await attempt(OldRemote(*parts), "handshake")
        except Fault as second:
            # A second status means that it has neither transport, and the first says more.
            raise fault if second.status or fault.error else second from None
