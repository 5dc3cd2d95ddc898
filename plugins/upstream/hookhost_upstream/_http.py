"""A server behind streamable HTTP."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable

import aiohttp
import mcp_types as types
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER as VERSION
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ._redactor import Redactor
from ._settings import Settings
from ._stream import MALFORMED, TOOLS_CHANGED, Fault, Stream, encode, parse
from ._tokens import TokenFolder
from ._web import (
    MAX_NOTICES,
    MAX_REDIRECTS,
    NOTICE_SECONDS,
    Response,
    Web,
    broken,
    events_of,
    is_stream,
    read_body,
    spawn,
    status_fault,
)

_SESSION = "mcp-session-id"
_FORGOTTEN = "has forgotten the session"
_OPENING = ("initialize", "server/discover")
_ABOUT_THE_SESSION = (400, 404, 410)
_ABOUT_THE_REQUEST = (200, 400, 404, 500)
"""The statuses with which servers send a JSON-RPC error that says more than the status."""


class Remote(Web):
    def __init__(
        self,
        settings: Settings,
        tokens: TokenFolder,
        redactor: Redactor,
        on_end: Callable[[], None],
    ) -> None:
        super().__init__(settings, tokens, redactor, on_end)
        self._headers = {"accept": "application/json, text/event-stream"}
        self._turned_away: list[types.RequestId] = []

    async def send(self, item: SessionMessage, /) -> None:
        message, method = item.message, getattr(item.message, "method", None)
        stamps = getattr(item.metadata, "headers", None) or {}
        if method == "initialize":
            self._headers.pop(VERSION, None)
        elif VERSION in stamps:
            self._headers[VERSION] = stamps[VERSION]
        if isinstance(message, types.JSONRPCRequest):
            return spawn(self._requests, message.id, self._request(message, stamps))
        if method == "notifications/initialized":  # It must arrive before the first request.
            listening = asyncio.Event()
            spawn(self._notices, method, self._listen(listening))
            # A server may ask for roots at once, and that is lost if the stream is not open yet.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(listening.wait(), 0.25)
            await self._status_of(message)
            return None
        if isinstance(message, types.JSONRPCNotification) and message.params:  # A cancellation.
            if task := self._requests.get(message.params.get("requestId")):
                task.cancel()
            if self._headers.get(VERSION) in MODERN_PROTOCOL_VERSIONS:
                return None  # Hanging up is the signal.
        if len(self._notices) < MAX_NOTICES:
            spawn(self._notices, object(), self._status_of(message))
        return None

    async def _status_of(self, message: types.JSONRPCMessage) -> int | None:
        """Post a message whose reply does not matter. None if that failed."""
        with contextlib.suppress(Fault, aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(NOTICE_SECONDS),
                self._exchange("POST", self._url, self._headers, encode(message)) as response,
            ):
                return response.status
        return None

    async def _request(self, request: types.JSONRPCRequest, stamps: dict[str, str]) -> None:
        events = _Events(self, request.id)
        try:
            try:
                await self._post(request, stamps, events)
            except aiohttp.ClientError:
                if not events.last_id:
                    raise
            # Picks up the same stream where it broke off; the request is not sent again.
            while not events.answered and events.last_id and await self._resume(events):
                pass
            if not events.answered:
                raise Fault("hung up without a reply")
        except Exception as error:
            fault = broken(error)
            fault.sent = fault.sent or bool(events.last_id)  # Only the resumption was turned away.
            self.fail(request.id, fault)

    async def _post(
        self,
        request: types.JSONRPCRequest,
        stamps: dict[str, str],
        events: "_Events",
        hops: int = MAX_REDIRECTS,
    ) -> None:
        headers = self._headers | stamps
        async with self._exchange("POST", self._url, headers, encode(request)) as response:
            if self._follow(response, allowed=hops > 0 and request.method in _OPENING):
                return await self._post(request, stamps, events, hops - 1)
            if request.method == "initialize" and _SESSION in response.headers:
                self._headers[_SESSION] = response.headers[_SESSION]
            if is_stream(response):
                return await events.read(response)
            body, status = await read_body(response), response.status
        if status in _ABOUT_THE_SESSION and await self._is_forgotten(status):
            events.answered = True
            return await self._start_over(request.id)
        if status in _ABOUT_THE_REQUEST or 200 <= status < 300:
            events.take(parse(body))
        if not events.answered:
            raise Fault(MALFORMED) if status == 200 else status_fault(response)
        return None

    async def _is_forgotten(self, status: int) -> bool:
        """Whether the session has ended. That should be a 404, but many servers answer 400."""
        if _SESSION not in self._headers or status != 400:
            return _SESSION in self._headers
        ping = types.JSONRPCRequest(jsonrpc="2.0", id=secrets.token_hex(8), method="ping")
        return await self._status_of(ping) in _ABOUT_THE_SESSION

    async def _start_over(self, request: types.RequestId) -> None:
        """Wait a moment for the other requests, since ending would leave their fate unknown."""
        self._turned_away.append(request)
        others = [task for key, task in self._requests.items() if key not in self._turned_away]
        try:
            if others:
                await asyncio.wait(others, timeout=1)
        finally:
            for each in self._turned_away:
                self.fail(each, Fault(_FORGOTTEN, sent=False, reconnects=True))
            self.end(_FORGOTTEN)

    async def _resume(self, events: "_Events", opened: asyncio.Event | None = None) -> bool:
        """Read on from the last event. False if the server offers no stream."""
        await asyncio.sleep(events.pause)
        events.pause = events.pause or 1.0
        place = {"last-event-id": events.last_id} if events.last_id else {}
        async with self._exchange("GET", self._url, self._headers | place) as response:
            if opened:
                opened.set()
            if not is_stream(response):
                return False
            with contextlib.suppress(aiohttp.ClientError):
                await events.read(response)
            return True

    async def _listen(self, opened: asyncio.Event) -> None:
        """The handshake era's stream of messages that belong to no request."""
        events, chances = _Events(self, None), 2  # A server may offer it only after the handshake.
        changed = types.JSONRPCNotification(jsonrpc="2.0", method=TOOLS_CHANGED)
        while True:
            try:
                if not await self._resume(events, opened):
                    if (chances := chances - 1) == 0:
                        return
                    if chances > 0:
                        continue
                    raise Fault("offers no stream now")
                chances = -1
            except (Fault, aiohttp.ClientError, ValueError):
                events.last_id, events.pause = "", min(2 * events.pause, 60)
            if not events.last_id:  # A change may have been lost in the gap.
                self.deliver(changed)

    async def close(self) -> None:
        await self._end_tasks()
        if _SESSION in self._headers:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(0.5), self._exchange("DELETE", self._url, self._headers):
                    pass
        await super().close()


async def _let_end(response: Response) -> None:
    """A connection can be used again only if its stream has ended, which follows the reply."""
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(0.1):
            await response.content.wait_eof()


class _Events:
    """What the server sends during one request, or outside any."""

    def __init__(self, stream: Stream, request: types.RequestId | None) -> None:
        self._stream, self._request = stream, request
        self.answered, self.last_id = False, ""
        self.pause = 0.0

    async def read(self, response: Response) -> None:
        async for event in events_of(response):
            self.last_id = event.id or self.last_id
            if event.retry is not None:
                self.pause = min(max(event.retry, 100), 60_000) / 1000
            if event.event == "message" and event.data:
                if not (messages := parse(event.data)):
                    raise Fault(MALFORMED)
                self.take(messages)
            if self.answered:
                return await _let_end(response)
            await asyncio.sleep(0)  # A flood must take turns with everything else.
        return None

    def take(self, messages: list[types.JSONRPCMessage]) -> None:
        for message in messages:
            if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                if self._request is None:
                    continue
                message.id, self.answered = self._request, True  # An error may lack the id.
            self._stream.deliver(message, self._request)
