"""A server behind streamable HTTP."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import httpx2
import mcp_types as types
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER as VERSION
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ._settings import Settings
from ._stream import MALFORMED, MAX_MESSAGE, TOO_LARGE, TOOLS_CHANGED, Fault, Stream, encode, parse

_SESSION = "mcp-session-id"
_MAX_NOTICES = 256
_NOTICE_SECONDS = 10


class Remote(Stream):
    def __init__(self, settings: Settings, on_end: Callable[[], None]) -> None:
        super().__init__(on_end)
        self._settings = settings
        self._headers = {"accept": "application/json, text/event-stream"}
        self._requests: dict[object, asyncio.Task[None]] = {}
        self._notices: dict[object, asyncio.Task[None]] = {}
        self._http: httpx2.AsyncClient

    async def open(self) -> None:
        given = {name.lower(): value.strip() for name, value in self._settings.headers.items()}
        given = {name: value for name, value in given.items() if value}
        self._http = httpx2.AsyncClient(
            headers={**given, "accept-encoding": "identity", "content-type": "application/json"},
            timeout=httpx2.Timeout(None, connect=_NOTICE_SECONDS),
            # Nothing is retried, so an idle connection must go before the server drops it.
            limits=httpx2.Limits(max_keepalive_connections=16, keepalive_expiry=1.5),
        )
        self._url = httpx2.URL(self._settings.url)

    async def send(self, item: SessionMessage, /) -> None:
        message, method = item.message, getattr(item.message, "method", None)
        stamps = getattr(item.metadata, "headers", None) or {}
        if method == "initialize":
            self._headers.pop(VERSION, None)
        elif VERSION in stamps:
            self._headers[VERSION] = stamps[VERSION]
        if isinstance(message, types.JSONRPCRequest):
            return _spawn(self._requests, message.id, self._request(message, stamps))
        if method == "notifications/initialized":  # It must arrive before the first request.
            await self._notify(message)
            return _spawn(self._notices, method, self._listen())
        if isinstance(message, types.JSONRPCNotification) and message.params:  # A cancellation.
            if task := self._requests.get(message.params.get("requestId")):
                task.cancel()
            if self._headers.get(VERSION) in MODERN_PROTOCOL_VERSIONS:
                return None  # Hanging up is the signal.
        if len(self._notices) < _MAX_NOTICES:
            _spawn(self._notices, object(), self._notify(message))
        return None

    @contextlib.asynccontextmanager
    async def _exchange(
        self, verb: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._http.stream(
                verb, self._url, headers=self._headers | headers, content=body
            ) as response:
                if response.status_code == 404 and _SESSION in self._headers and verb != "GET":
                    self.end("has forgotten the session")
                if response.headers.get("content-encoding", "identity") != "identity":
                    raise Fault("sent a compressed reply, which was not asked for")
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            self.end(why := f"cannot be reached ({str(error) or 'no answer'})")
            raise Fault(why) from None
        except httpx2.SSEError:
            raise Fault(TOO_LARGE) from None

    async def _notify(self, message: types.JSONRPCMessage) -> None:
        with contextlib.suppress(Fault, httpx2.HTTPError, TimeoutError):
            async with (
                asyncio.timeout(_NOTICE_SECONDS),
                self._exchange("POST", {}, encode(message)),
            ):
                pass

    async def _request(self, request: types.JSONRPCRequest, stamps: dict[str, str]) -> None:
        events = _Events(self, request.id)
        try:
            try:
                await self._post(request, stamps, events)
            except httpx2.TransportError:
                if not events.last_id:
                    raise
            # Picks up the same stream where it broke off; the request is not sent again.
            while not events.answered and events.last_id and await self._resume(events):
                pass
            if not events.answered:
                raise Fault("hung up without a reply")
        except Fault as fault:
            self.fail(request.id, str(fault))
        except Exception as error:  # Without its text, which can quote a header.
            self.fail(request.id, f"broke the connection ({type(error).__name__})")

    async def _post(
        self,
        request: types.JSONRPCRequest,
        stamps: dict[str, str],
        events: "_Events",
        hops: int = 3,
    ) -> None:
        async with self._exchange("POST", stamps, encode(request)) as response:
            if response.next_request is not None:
                # Only before any call is made, and never to where our headers do not belong.
                moved, opening = response.next_request.url, ("initialize", "server/discover")
                same_origin = (moved.scheme, moved.netloc) == (self._url.scheme, self._url.netloc)
                if not (hops and same_origin and request.method in opening):
                    place = moved.copy_with(userinfo=b"", query=None, fragment=None)
                    raise Fault(f"redirects to {place}, which is not followed")
                self._url = moved
                return await self._post(request, stamps, events, hops - 1)
            if request.method == "initialize" and _SESSION in response.headers:
                self._headers[_SESSION] = response.headers[_SESSION]
            if _is_stream(response):
                return await events.read(response)
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_MESSAGE:
                    raise Fault(TOO_LARGE)
        if response.status_code not in (401, 403):
            events.take(parse(body))
        if not events.answered:
            status = f"answered with HTTP status {response.status_code}"
            raise Fault(MALFORMED if response.status_code == 200 else status)
        return None

    async def _resume(self, events: "_Events") -> bool:
        """Read on from the last event. False if the server offers no stream."""
        await asyncio.sleep(events.pause)
        events.pause = events.pause or 1.0
        place = {"last-event-id": events.last_id} if events.last_id else {}
        async with self._exchange("GET", place) as response:
            if not _is_stream(response):
                return False
            with contextlib.suppress(httpx2.ReadError, httpx2.RemoteProtocolError):
                await events.read(response)
            return True

    async def _listen(self) -> None:
        """The handshake era's stream of messages that belong to no request."""
        events, offered = _Events(self, None), False
        changed = types.JSONRPCNotification(jsonrpc="2.0", method=TOOLS_CHANGED)
        while True:
            try:
                if not await self._resume(events):
                    if not offered:
                        return
                    raise Fault
                offered = True
            except (Fault, httpx2.HTTPError, ValueError):
                events.last_id, events.pause = "", min(2 * events.pause, 60)
            if not events.last_id:  # A change may have been lost in the gap.
                self.deliver(changed)

    async def close(self) -> None:
        tasks = [*self._requests.values(), *self._notices.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if _SESSION in self._headers:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(0.5), self._exchange("DELETE", {}):
                    pass
        if hasattr(self, "_http"):
            await self._http.aclose()


class _Events:
    """What the server sends during one request, or outside any."""

    def __init__(self, stream: Stream, request: types.RequestId | None) -> None:
        self._stream, self._request = stream, request
        self.answered, self.last_id = False, ""
        self.pause = 0.0

    async def read(self, response: httpx2.Response) -> None:
        async for event in httpx2.EventSource(response, max_event_size=MAX_MESSAGE):
            self.last_id = event.id or self.last_id
            if event.retry is not None:
                self.pause = min(max(event.retry, 100), 60_000) / 1000
            if event.event == "message" and event.data:
                if not (messages := parse(event.data)):
                    raise Fault(MALFORMED)
                self.take(messages)
            if self.answered:
                return
            await asyncio.sleep(0)  # A flood must take turns with everything else.

    def take(self, messages: list[types.JSONRPCMessage]) -> None:
        for message in messages:
            if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                if self._request is None:
                    continue
                message.id, self.answered = self._request, True  # An error may lack the id.
            self._stream.deliver(message, self._request)


def _is_stream(response: httpx2.Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0]
    return response.status_code == 200 and kind.strip().lower() == "text/event-stream"


def _spawn(
    tasks: dict[object, asyncio.Task[None]], key: object, work: Coroutine[Any, Any, None]
) -> None:
    tasks[key] = asyncio.create_task(work)
    tasks[key].add_done_callback(lambda _: tasks.pop(key, None))
