"""Serves a modern call that wants no notifications in the SDK's JSON mode.

The streaming mode starts two tasks for each request, which costs about as much as all the guards.
It also pings during a slow call, and cancels when the client hangs up, so both are done here.
"""

import asyncio
import contextlib

import mcp_types as types
import orjson
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PING_SECONDS = 15
_ASKS_FOR_NOTIFICATIONS = {"progressToken", types.LOG_LEVEL_META_KEY}
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def choosing(streaming: ASGIApp, json_mode: ASGIApp) -> ASGIApp:
    """Both are the SDK's transport. Whichever gets a request checks all of it."""

    async def by_body(scope: Scope, receive: Receive, send: Send) -> None:
        first = await receive()
        unread = [first]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        if first.get("more_body") or not _wants_only_the_result(first.get("body", b"")):
            return await streaming(scope, replay, send)
        with contextlib.closing(_Reply(send)) as reply:
            async with scope["state"]["hookhost.connection"].until_lost():
                await json_mode(scope, replay, reply.send)

    async def by_headers(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        version = headers.get(b"mcp-protocol-version", b"").decode("latin-1")
        is_modern_call = (
            version in MODERN_PROTOCOL_VERSIONS
            and headers.get(b"mcp-method") == b"tools/call"
            and b"text/event-stream" in headers.get(b"accept", b"")
        )
        await (by_body if is_modern_call else streaming)(scope, receive, send)

    return by_headers


def _wants_only_the_result(body: bytes) -> bool:
    try:
        return _ASKS_FOR_NOTIFICATIONS.isdisjoint(orjson.loads(body)["params"]["_meta"])
    except (ValueError, LookupError, TypeError):
        return False


class _Reply:
    """A reply that is late becomes a stream with pings, or a proxy would end the quiet request."""

    def __init__(self, send: Send) -> None:
        self._send, self._is_stream = send, False
        self._pinger: asyncio.TimerHandle | asyncio.Task[None]
        self._pinger = asyncio.get_running_loop().call_later(_PING_SECONDS, self._start_pinging)

    def _start_pinging(self) -> None:
        self._pinger = asyncio.create_task(self._ping())

    async def _ping(self) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self._is_stream = True
        while True:
            await self._send({"type": "http.response.body", "body": b":\n\n", "more_body": True})
            await asyncio.sleep(_PING_SECONDS)

    async def send(self, message: Message) -> None:
        self.close()
        if not self._is_stream:
            await self._send(message)
        elif message["type"] == "http.response.body":  # The SDK sends it whole, as one line.
            await self._send({**message, "body": b"event: message\ndata: %b\n\n" % message["body"]})

    def close(self) -> None:
        self._pinger.cancel()
