"""One connection to a server, in either protocol era.

The SDK negotiates and matches replies to requests. Lists and results are taken from it raw,
since its typed calls refuse a whole list over one bad tool, and a result over one null.
"""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, cast

import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, DispatchContext
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from hookhost import __version__

from . import _tracing
from ._flight import Flight
from ._relay import Relay
from ._stream import Fault, Stream

_MAX_ROUNDS = 100
_ABANDONED_SECONDS = 60
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_US = {"name": "hookhost", "version": __version__}


async def _unused(*_arguments: Any, **_more: Any) -> Any:
    """The SDK declares a capability only if it has a callback, though `Relay` does the work."""


def _plain(model: Any) -> dict[str, Any]:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True) if model else {}


class Client:
    def __init__(self, stream: Stream, relay: Relay) -> None:
        self.stream, self.relay = stream, relay
        self.flights: dict[object, Flight] = {}
        self._dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(stream, stream)
        self._ids = itertools.count(10)  # Past those that the SDK takes to negotiate.
        self._reading: asyncio.Task[None] | None = None
        self._listening: asyncio.Task[None] | None = None
        self._acknowledged = asyncio.Event()
        self.version, self.instructions, self.modern = "", "", False
        self.info: dict[str, Any] = {}
        self.capabilities: dict[str, Any] = {}

    async def open(self, eras: tuple[str, ...]) -> None:
        """Connect in the first of these eras that the server accepts. Raises `Fault`."""
        await self.stream.open()
        running = asyncio.Event()
        status = cast(Any, SimpleNamespace(started=running.set))
        reading = self._dispatcher.run(self._answer, _unused, self._notice, task_status=status)
        self._reading = asyncio.create_task(reading)
        await running.wait()
        ours = types.ClientCapabilities.model_validate(self.relay.capabilities())
        session = ClientSession(
            dispatcher=self._dispatcher,
            client_info=types.Implementation.model_validate(_US),
            elicitation_callback=_unused if ours.elicitation else None,
            elicitation_capabilities=ours.elicitation,
            sampling_callback=_unused if ours.sampling else None,
            sampling_capabilities=ours.sampling,
            list_roots_callback=_unused if ours.roots else None,
            extensions=ours.extensions,
        )
        faults = []
        for era in eras:
            try:
                await (session.discover() if era == "modern" else session.initialize())
                break
            except (MCPError, ValueError, RuntimeError) as error:
                faults.append(fault := self._fault(error))
                # A wish for a sign-in or a pause would be the same in the other era.
                if self.stream.ended or fault.needs_login or fault.retry_after is not None:
                    raise fault from None
        else:
            raise faults[eras.index("handshake") if "handshake" in eras else 0]
        self.version, self.instructions = session.protocol_version or "", session.instructions or ""
        self.info, self.capabilities = map(
            _plain, (session.server_info, session.server_capabilities)
        )
        self.modern = session.discover_result is not None

    async def close(self) -> None:
        self.stream.end("was stopped")
        if self._listening:
            self._listening.cancel()
        try:
            await self.stream.close()
        finally:
            tasks = filter(None, [self._reading, self._listening])
            await asyncio.gather(*tasks, return_exceptions=True)

    def _fault(self, error: Exception) -> Fault:
        if not isinstance(error, MCPError):
            return Fault("did not introduce itself in a version of MCP that hookhost knows")
        if isinstance(error.error.data, Fault):
            return error.error.data
        if error.code == types.CONNECTION_CLOSED and self.stream.ended:
            return Fault(self.stream.ended)
        data = "" if error.error.data is None else f" {json.dumps(error.error.data)}"
        return Fault(f"answered with error {error.code}: {error.message}{data}", error=error.error)

    async def request(
        self,
        method: str,
        params: Mapping[str, Any],
        flight: Flight | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        number, meta = next(self._ids), dict(params.get("_meta", {}))
        stamps = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version}
        peer = flight.call.peer if flight else None
        if self.modern:
            stamps |= {inbound.MCP_METHOD_HEADER: method, **(headers or {})}
            meta[types.PROTOCOL_VERSION_META_KEY] = self.version
            meta[types.CLIENT_INFO_META_KEY] = _US
            meta[types.CLIENT_CAPABILITIES_META_KEY] = self.relay.capabilities(peer)
            if peer and peer.log_level:
                meta[types.LOG_LEVEL_META_KEY] = peer.log_level
        if flight is not None:
            self.flights[number], meta["progressToken"] = flight, number
        telemetry: Any = self.relay.host.plugins.get("telemetry")
        if flight is None or not hasattr(telemetry, "client_span"):  # Off, or a namesake of ours.
            return await self._send(number, method, {**params, "_meta": meta}, stamps)
        about = self.relay.attributes | _tracing.of_request(method, params, number, self.version)
        with _tracing.span(telemetry, about) as carrier:
            if carrier:  # It replaces what an adopted server would get from the client.
                meta = {key: meta[key] for key in meta if key not in _tracing.KEYS} | {**carrier}
            reply = await self._send(
                number, method, {**params, "_meta": meta}, stamps | {**carrier}
            )
            if reply.get("isError") is True:
                about["error.type"] = "tool_error"
            return reply

    async def _send(
        self, number: int, method: str, params: dict[str, Any], headers: dict[str, str]
    ) -> dict[str, Any]:
        options: CallOptions = {"request_id": number, "headers": headers}
        abandoned = False
        try:
            return await self._dispatcher.send_raw_request(method, params, options)
        except MCPError as error:
            raise self._fault(error) from None
        except asyncio.CancelledError:
            abandoned = number in self.flights
            raise
        finally:
            if abandoned:  # The server may yet ask about it, which must not reach another caller.
                asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, self.flights.pop, number)
            else:
                self.flights.pop(number, None)

    async def notify(self, method: str) -> None:
        await self._dispatcher.notify(method, None)

    async def call(
        self, method: str, params: dict[str, Any], flight: Flight, headers: Mapping[str, str]
    ) -> dict[str, Any]:
        """The raw result. The request is repeated only when the server asks for that."""
        name = inbound.encode_header_value(params["name"] if "name" in params else params["uri"])
        headers, more = {**headers, inbound.MCP_NAME_HEADER: name}, dict[str, Any]()
        async with flight:
            for _ in range(_MAX_ROUNDS):
                reply = await self.request(method, params | more, flight, headers)
                if not self.modern or reply.get("resultType") != "input_required":
                    return reply
                more = await self.relay.continuation(flight, reply)
        raise Fault(f"asked for the call to be repeated {_MAX_ROUNDS} times")

    async def listen(self, kinds: Collection[str], uris: Collection[str]) -> None:
        """In the modern era: hear of changes of these lists and resources, and of no others."""
        changing = [kind for kind in kinds if self.capabilities.get(kind, {}).get("listChanged")]
        wanted: dict[str, Any] = {f"{kind}ListChanged": True for kind in changing}
        wanted |= {"resourceSubscriptions": sorted(uris)} if uris else {}
        earlier = self._listening
        self._acknowledged.clear()
        self._listening = asyncio.create_task(self._keep_listening(wanted)) if wanted else None
        try:
            if uris:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._acknowledged.wait(), 2)
        finally:
            if earlier is not None:
                earlier.cancel()

    async def _keep_listening(self, wanted: dict[str, Any]) -> None:
        for attempt in itertools.count():
            with contextlib.suppress(Fault):
                await self.request("subscriptions/listen", {"notifications": wanted})
            await asyncio.sleep(min(1 + attempt, 30))

    def _notice(self, method: str, params: Mapping[str, Any] | None) -> bool:
        """Runs in the order of arrival, so progress and changes are known before the result."""
        if method == _ACKNOWLEDGED:
            self._acknowledged.set()
            self.relay.outdated()  # Something may have changed while nobody was listening.
        else:
            self.relay.notice(method, params or {}, self.flights)
        return True

    async def _answer(
        self, context: DispatchContext[Any], method: str, params: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        if method == "ping":
            return {}
        during = getattr(context.message_metadata, "related_request_id", None)
        flights = [flight for number, flight in self.flights.items() if during in (None, number)]
        try:
            return await self.relay.answer(method, params, flights)
        except Fault as fault:
            if fault.error is not None:
                raise MCPError.from_error_data(fault.error) from None
            raise MCPError(types.INVALID_REQUEST, f"The server {fault}.") from None
