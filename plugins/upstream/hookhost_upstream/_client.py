"""One connection to a server, in either protocol era.

The SDK negotiates and matches replies to requests. Lists and results are taken from it raw,
since its typed calls refuse a whole list over one bad tool.
"""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, cast

import mcp_types as types
from mcp import ClientSession, MCPError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, DispatchContext
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from hookhost import Call, __version__

from ._questions import Flight, relay
from ._stream import MAX_MESSAGE, TOOLS_CHANGED, UNDELIVERED, Fault, Stream

MAX_TOOLS = 2000
MAX_PAGES = 1000
_MAX_ROUNDS = 100
_MAX_PROGRESS = 10_000
_ABANDONED_SECONDS = 60
_OTHER_LISTS = {
    "resources": {"resources/list": "resources", "resources/templates/list": "resourceTemplates"},
    "prompts": {"prompts/list": "prompts"},
}
_US = {"name": "hookhost", "version": __version__}
_CHANGED = (TOOLS_CHANGED, "notifications/subscriptions/acknowledged")


async def _unused(*_arguments: Any, **_more: Any) -> Any:
    """The SDK insists on callbacks for what `Client` handles itself."""


class Client:
    def __init__(self, name: str, stream: Stream, on_change: Callable[[], None]) -> None:
        self.stream = stream
        self.flights: dict[object, Flight] = {}
        self._name, self._on_change = name, on_change
        self._dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(stream, stream)
        self._ids = itertools.count(10)  # Past those that the SDK takes to negotiate.
        self._tasks: list[asyncio.Task[None]] = []
        self._envelope: dict[str, Any] = {}
        self.version = self.server_name = ""
        self.capabilities = types.ServerCapabilities()
        self.others: list[str] = []
        """What it has besides tools."""

    async def open(self, eras: tuple[str, ...]) -> None:
        """Connect in the first of these eras that the server accepts. Raises `Fault`."""
        await self.stream.open()
        running = asyncio.Event()
        status = cast(Any, SimpleNamespace(started=running.set))
        reading = self._dispatcher.run(self._answer, _unused, self._notice, task_status=status)
        self._tasks.append(asyncio.create_task(reading))
        await running.wait()
        session = ClientSession(
            dispatcher=self._dispatcher,
            client_info=types.Implementation.model_validate(_US),
            elicitation_callback=_unused,
            elicitation_capabilities=types.ElicitationCapability.model_validate({"form": {}}),
        )
        for era in eras:
            try:
                await (session.discover() if era == "modern" else session.initialize())
                break
            except (MCPError, ValueError, RuntimeError) as error:
                if era == eras[-1] or self.stream.ended:
                    raise self._fault(error) from None
        self.version = session.protocol_version or ""
        self.server_name = session.server_info.name if session.server_info else ""
        self.capabilities = session.server_capabilities or self.capabilities
        if session.discover_result is not None:
            self._envelope = {
                types.PROTOCOL_VERSION_META_KEY: self.version,
                types.CLIENT_INFO_META_KEY: _US,
                types.CLIENT_CAPABILITIES_META_KEY: {"elicitation": {"form": {}}},
            }
            if self.capabilities.tools and self.capabilities.tools.list_changed:
                self._tasks.append(asyncio.create_task(self._subscribe()))
        kinds = [kind for kind in _OTHER_LISTS if getattr(self.capabilities, kind)]
        found = await asyncio.gather(*map(self._has_any, kinds))
        self.others = list(itertools.compress(kinds, found))

    async def _has_any(self, kind: str) -> bool:
        """Many frameworks declare resources and prompts for a server that has none."""
        with contextlib.suppress(Fault, TimeoutError):
            async with asyncio.timeout(1):
                for method, key in _OTHER_LISTS[kind].items():
                    if (await self._request(method, {})).get(key):
                        return True
                return False
        return True

    async def close(self) -> None:
        self.stream.end("was stopped")
        for task in self._tasks[1:]:
            task.cancel()
        try:
            await self.stream.close()
        finally:
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _fault(self, error: Exception) -> Fault:
        if not isinstance(error, MCPError):
            return Fault("did not introduce itself in a version of MCP that hookhost knows")
        if error.code == UNDELIVERED:
            return Fault(error.message)
        if error.code == types.CONNECTION_CLOSED and self.stream.ended:
            return Fault(self.stream.ended)
        data = "" if error.error.data is None else f" {json.dumps(error.error.data)}"
        return Fault(f"answered with error {error.code}: {error.message}{data}")

    async def _request(
        self,
        method: str,
        params: dict[str, Any],
        flight: Flight | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        number, meta = next(self._ids), dict(self._envelope)
        stamps = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version, **(headers or {})}
        if self._envelope:
            stamps[inbound.MCP_METHOD_HEADER] = method
        if flight is not None:
            self.flights[number], meta["progressToken"] = flight, number
        options: CallOptions = {"request_id": number, "headers": stamps}
        abandoned = False
        try:
            return await self._dispatcher.send_raw_request(
                method, {**params, "_meta": meta}, options
            )
        except MCPError as error:
            raise self._fault(error) from None
        except asyncio.CancelledError:
            abandoned = flight is not None
            raise
        finally:
            if abandoned:  # The server may yet ask about it, which must not reach another caller.
                asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, self.flights.pop, number)
            else:
                self.flights.pop(number, None)

    async def list_tools(self, seconds: float) -> tuple[list[Any], str]:
        """The definitions, unchecked, and why the list is incomplete if it is."""
        tools: list[Any] = []
        cursors, size = [""], 0
        try:
            async with asyncio.timeout(seconds):
                while self.capabilities.tools is not None:
                    place = {"cursor": cursors[-1]} if cursors[-1] else {}
                    page = await self._request("tools/list", place)
                    cursor = page.get("nextCursor") or ""
                    if not isinstance(page.get("tools"), list) or not isinstance(cursor, str):
                        raise Fault("sent a malformed list of tools")
                    tools += page["tools"]
                    size += len(json.dumps(page))
                    more = cursor in cursors or len(cursors) >= MAX_PAGES or size > MAX_MESSAGE
                    if len(tools) > MAX_TOOLS or (cursor and more):
                        raise Fault("sent a list of tools that is too long or has no end")
                    if not cursor:
                        break
                    cursors.append(cursor)
        except (Fault, TimeoutError) as error:
            if not tools or self.stream.ended:
                raise
            return tools[:MAX_TOOLS], str(error) or "took too long over its list of tools"
        return tools, ""

    async def call(
        self, tool: str, mirrored: Mapping[tuple[str, ...], str], arguments: Any, call: Call
    ) -> dict[str, Any]:
        """The raw result. The request is repeated only when the server asks for that."""
        params, headers = {"name": tool, "arguments": arguments}, {}
        if self._envelope:
            headers = inbound.mcp_param_headers(mirrored, arguments)
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(tool)
        flight, more = Flight(self._name, call), dict[str, Any]()
        try:
            for _ in range(_MAX_ROUNDS):
                reply = await self._request("tools/call", params | more, flight, headers)
                if not self._envelope or reply.get("resultType") != "input_required":
                    return reply
                more = await flight.continuation(reply)
        finally:
            flight.land()
        raise Fault(f"asked for the call to be repeated {_MAX_ROUNDS} times")

    async def _subscribe(self) -> None:
        """Each acknowledgement counts as a change, which covers the time without a subscription."""
        for attempt in itertools.count():
            with contextlib.suppress(Fault):
                wanted = {"notifications": {"toolsListChanged": True}}
                await self._request("subscriptions/listen", wanted)
            await asyncio.sleep(min(1 + attempt, 30))

    def _notice(self, method: str, params: Mapping[str, Any] | None) -> bool:
        """Runs in the order of arrival, so progress and changes are known before the result."""
        if method in _CHANGED:
            self._on_change()
        elif method == "notifications/progress":
            with contextlib.suppress(ValueError):
                report = types.ProgressNotificationParams.model_validate(params, by_name=False)
                if flight := self.flights.get(report.progress_token):
                    # Dropped and not cut, since half a secret would get past the redact hooks.
                    text = report.message if len(report.message or "") <= _MAX_PROGRESS else None
                    flight.call.progress(report.progress, report.total, text)
        return True

    async def _answer(
        self, context: DispatchContext[Any], method: str, params: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        if method == "ping":
            return {}
        if method != "elicitation/create":
            raise MCPError(types.METHOD_NOT_FOUND, "hookhost passes on only questions with forms.")
        during = getattr(context.message_metadata, "related_request_id", None)
        flights = [flight for number, flight in self.flights.items() if during in (None, number)]
        try:
            return await relay(flights, params)
        except Fault as fault:
            raise MCPError(types.INVALID_REQUEST, f"The server {fault}.") from None
