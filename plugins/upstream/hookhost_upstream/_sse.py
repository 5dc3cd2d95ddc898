"""A server behind the older HTTP+SSE transport: one stream brings all that the server says."""

import asyncio

import httpx2
import mcp_types as types
from mcp.shared.message import SessionMessage

from ._stream import MALFORMED, Fault, encode, parse
from ._web import (
    MAX_NOTICES,
    MAX_REDIRECTS,
    NOTICE_SECONDS,
    Web,
    broken,
    events_of,
    is_stream,
    spawn,
    status_fault,
)


class OldRemote(Web):
    _endpoint: httpx2.URL

    async def open(self) -> None:
        await super().open()
        opened: asyncio.Future[Fault | None] = asyncio.Future()
        spawn(self._notices, "stream", self._read(opened))
        if not (await asyncio.wait([opened], timeout=NOTICE_SECONDS))[0]:
            raise Fault("named no endpoint for messages")
        if fault := opened.result():
            raise fault

    async def _read(self, opened: "asyncio.Future[Fault | None]") -> None:
        fault = Fault("closed its stream of events")
        try:
            for hop in range(MAX_REDIRECTS + 1):
                async with self._exchange("GET", self._url, {"accept": "text/event-stream"}) as got:
                    if self._follow(got, allowed=hop < MAX_REDIRECTS):
                        continue
                    if not is_stream(got):
                        raise status_fault(got)
                    async for event in events_of(got):
                        self._take(event.event, event.data, opened)
                        await asyncio.sleep(0)  # A flood must take turns with everything else.
                    break
        except Exception as error:
            fault = broken(error)
        if not opened.done():
            opened.set_result(fault)
        self.end(str(fault))

    def _take(self, kind: str, data: str, opened: "asyncio.Future[Fault | None]") -> None:
        if kind == "endpoint" and not opened.done():
            self._endpoint = self._url.join(data.strip())
            if not self._is_ours(self._endpoint):
                raise Fault("named an endpoint of another origin, which is not used")
            opened.set_result(None)
        elif kind == "message" and data:
            if not (messages := parse(data)):
                self.blame(data[:256].encode(), data[-256:].encode(), MALFORMED)
            for message in messages:
                self.deliver(message)

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCRequest):
            spawn(self._requests, message.id, self._post(message))
        elif getattr(message, "method", None) == "notifications/initialized":
            await self._post(message)  # It must arrive before the first request.
        elif len(self._notices) < MAX_NOTICES:
            spawn(self._notices, object(), self._post(message))

    async def _post(self, message: types.JSONRPCMessage) -> None:
        try:
            async with self._exchange("POST", self._endpoint, {}, encode(message)) as response:
                if not 200 <= response.status < 300:
                    raise status_fault(response)
        except Exception as error:
            fault = broken(error)
            fault.reconnects = fault.status in (404, 410)
            if isinstance(message, types.JSONRPCRequest):
                self.fail(message.id, fault)
            if fault.reconnects:
                self.end("has forgotten the session")
