"""The stdio transport.

The SDK's own drops calls at end of input, leaves bad lines unanswered, dies on a lone surrogate
and crosses a thread for each message. These streams only frame; the protocol stays the SDK's.
"""

import asyncio
import functools
import gc
import json
import math
import os
import re
from collections import deque
from collections.abc import Awaitable
from typing import Any, Self

import mcp_types as types
from mcp.server.runner import serve_loop
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from .._host.host import Host
from .._model.values import freeze
from .._runtime.pipes import Writer
from .lines import MAX_LINE_BYTES, LineReader, Oversize
from .mcp import McpDoor
from .only_client import OnlyClient
from .pacer import Pacer

# How far input is read past calls that are held, to find cancellations and answers behind them.
_MAX_AHEAD = 64 * 2**20
_MESSAGE_COST = _MAX_AHEAD // 8192
MAX_BATCH = 1000
_HELLO_SECONDS = 2.0
# Clients put the id before the params or at the very end, where an argument cannot imitate it.
_ID = rb'"id"\s*:\s*(-?[1-9]\d{0,17}|0|"[\w.:-]{1,100}")\s*'
_ID_AT_AN_END = re.compile(rb"\A\s*\{[^{\[]*?" + _ID + rb",|" + _ID + rb"\}\s*\Z")


def _parse(line: bytes) -> Any:
    # The standard parser lets NaN and lone surrogates through, to be refused with a record.
    text = line.decode().removeprefix("\ufeff")
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:  # An integer with more digits than Python reads.
        return json.loads(text, parse_int=lambda n: int(n) if len(n) < 4000 else math.inf)


def _find_id(line: bytes) -> Any:
    found = _ID_AT_AN_END.search(line if len(line) <= 512 else line[:256] + line[-256:])
    return json.loads(found[1] or found[2]) if found else None


def _error(request_id: Any, code: int, message: str) -> bytes:
    error = {"code": code, "message": message}
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}).encode()


def _claims_modern(request: types.JSONRPCRequest) -> bool:
    meta = request.params and request.method != "initialize" and request.params.get("_meta")
    return isinstance(meta, dict) and types.PROTOCOL_VERSION_META_KEY in meta


def _encode(message: types.JSONRPCMessage) -> bytes:
    try:
        return message.__pydantic_serializer__.to_json(message, by_alias=True, exclude_unset=True)
    except ValueError:
        plain = message.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    try:
        return json.dumps(freeze(plain)).encode()
    except ValueError as error:
        return _error(plain.get("id"), types.INTERNAL_ERROR, f"The reply cannot be sent: {error}.")


class _Batch:
    """Collects the replies to a JSON-RPC batch, which protocol 2025-03-26 requires."""

    def __init__(self, size: int) -> None:
        self.open = size
        self.replies: list[bytes] = []


class _Streams:
    """Both of the SDK's streams, in one object because reading must know what was answered."""

    def __init__(self, reader: LineReader, writer: Writer, pacer: Pacer, host: Host) -> None:
        self._reader, self._writer, self._pacer = reader, writer, pacer
        self._patience, self._max_calls = host.settings.drain_timeout, host.settings.max_calls
        self._ready: deque[SessionMessage] = deque()
        self._unanswered: dict[Any, tuple[_Batch | None, int]] = {}
        self._owed = 0
        """The cost of the unanswered requests."""
        self._taken_unread = 0
        """The cost of the messages that came since the client last read all our output."""
        self._asked: set[Any] = set()
        self._deadline: float | None = None
        self._changed = asyncio.Event()
        self.shook_hands = False

    async def peek(self) -> types.JSONRPCMessage | None:
        """Wait for the first message, and leave it to be read."""
        if (first := await anext(self, None)) is None:
            return None
        self._ready.appendleft(first)
        self.shook_hands = getattr(first.message, "method", None) == "initialize"
        return first.message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while not self._ready:
            if self._deadline is not None:
                await self._drain(self._deadline)
            elif self._taken_unread > _MAX_AHEAD:
                await self._writer.flushed.wait()
                self._taken_unread = 0
            elif self._owed > _MAX_AHEAD and self._calls_are_held():
                await asyncio.sleep(0.01)
            elif (line := await self._reader.line()) is None:
                self._deadline = asyncio.get_running_loop().time() + self._patience
            elif line and not line.isspace():
                self._take_line(line)
        return self._ready.popleft()

    receive = __anext__

    def _calls_are_held(self) -> bool:
        """Held calls start or are refused without further input. Running ones may need it."""
        return bool(self._pacer.held) or len(self._unanswered) > self._max_calls

    async def _drain(self, deadline: float) -> None:
        """After end of input, hold the SDK open until what it has received is answered."""
        while self._asked:  # Nobody is left to answer our questions.
            gone = types.ErrorData(code=types.CONNECTION_CLOSED, message="Connection closed")
            reply = types.JSONRPCError(jsonrpc="2.0", id=self._asked.pop(), error=gone)
            self._ready.append(SessionMessage(reply))
        if self._ready:
            return
        if not self._unanswered:
            raise StopAsyncIteration
        self._changed.clear()
        try:
            async with asyncio.timeout_at(deadline):
                await self._changed.wait()
        except TimeoutError:
            raise StopAsyncIteration from None

    def _take_line(self, line: bytes) -> None:
        if isinstance(line, Oversize):
            self._count(0)
            cause = f"The message is over {MAX_LINE_BYTES >> 20} MiB. Send less at a time."
            return self._reply(_error(_find_id(line), types.INVALID_REQUEST, cause), None)
        try:
            value = _parse(line)
        except (ValueError, RecursionError) as error:
            self._count(0)
            why = "it is nested too deeply" if isinstance(error, RecursionError) else error
            cause = f"The line is not UTF-8 JSON: {why}. Send one JSON-RPC message to a line."
            return self._reply(_error(_find_id(line), types.PARSE_ERROR, cause), None)
        if isinstance(value, list) and 0 < len(value) <= MAX_BATCH:
            batch = _Batch(len(value))
            for item in value:
                self._take(item, batch, len(line) // len(value))
            return None
        return self._take(value, None, len(line))

    def _count(self, size: int) -> int:
        cost = size + _MESSAGE_COST
        self._taken_unread = self._taken_unread + cost if self._writer.unsent else 0
        return cost

    def _take(self, value: Any, batch: _Batch | None, size: int) -> None:
        cost = self._count(size)
        fields = value if isinstance(value, dict) else {}
        given_id, method = fields.get("id"), fields.get("method")
        has_id = type(given_id) in (int, str) and freeze(given_id) == given_id
        is_request = "id" in fields and "method" in fields
        if not has_id and str(method).startswith("notifications/"):
            is_request = False
        try:
            if is_request:
                message: Any = types.JSONRPCRequest.model_validate(value, by_name=False)
                if not has_id or given_id in self._unanswered:
                    raise ValueError
            else:
                message = types.jsonrpc_message_adapter.validate_python(value, by_name=False)
        except ValueError:
            cause = "This is not a JSON-RPC 2.0 message with an id of its own, or a batch of them."
            shown = given_id if is_request and has_id and given_id not in self._unanswered else None
            return self._reply(_error(shown, types.INVALID_REQUEST, cause), batch)
        if is_request and self.shook_hands and _claims_modern(message):
            cause = "This connection began with a handshake. Open another for protocol 2026-07-28."
            return self._reply(_error(given_id, types.INVALID_REQUEST, cause), batch)
        # A subscription never ends by itself, so nothing may wait for its answer.
        if is_request and method != "subscriptions/listen":
            self._unanswered[given_id] = batch, cost
            self._owed += cost
            cancelled = functools.partial(self._settle, given_id, None)
            metadata = ServerMessageMetadata(on_request_unanswered=cancelled)
            return self._ready.append(SessionMessage(message, metadata))
        if method is None and has_id:
            self._asked.discard(given_id)
        self._ready.append(SessionMessage(message))
        return self._reply(None, batch)

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            return await self._settle(message.id, _encode(message))
        if isinstance(message, types.JSONRPCRequest):
            self._asked.add(message.id)
            self._changed.set()
        elif message.method == "notifications/cancelled" and message.params:
            self._asked.discard(message.params.get("requestId"))
        self._reply(_encode(message), None)
        # Progress reports then wait with their call, which drops the oldest.
        await self._writer.flushed.wait()
        return None

    async def _settle(self, request_id: Any, reply: bytes | None) -> None:
        self._changed.set()
        batch, cost = self._unanswered.pop(request_id, (None, 0))
        self._owed -= cost
        self._reply(reply, batch)

    def _reply(self, reply: bytes | None, batch: _Batch | None) -> None:
        if batch is not None:
            batch.open -= 1
            batch.replies += [reply] if reply else []
            reply = b"[%b]" % b",".join(batch.replies) if batch.replies and not batch.open else None
        if reply is not None:
            self._writer.write(reply + b"\n")

    async def aclose(self) -> None:
        """The descriptors are the process's own, and close with it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        pass


async def _speak(door: McpDoor, streams: _Streams, first: Awaitable[object]) -> None:
    server = door.server
    options = server.create_initialization_options()
    gc.freeze()
    await first
    # `run` peeks too, but then relays each message through a queue: a twentieth of a call.
    if streams.shook_hands:
        await serve_loop(server, streams, streams, lifespan_state={}, init_options=options)
    else:
        await server.run(streams, streams, options)


async def serve_stdio(
    host: Host, name: str, stdin: int, stdout: int, *, interceptors: bool
) -> None:
    """Serve one client. If this is cancelled or the client goes, so are the calls, at once."""
    gone: asyncio.Future[None] = asyncio.Future()
    reader, writer = LineReader(os.dup(stdin)), Writer(os.dup(stdout), gone.cancel)
    pacer = Pacer()
    pacer.outputs.add(writer.unsent.__len__)
    streams = _Streams(reader, writer, pacer, host)
    first = asyncio.create_task(streams.peek())
    host.peer = client = OnlyClient()
    if host.hooks["handle_request"]:  # Its servers may offer more to a client that can do more.
        await asyncio.wait([first], timeout=_HELLO_SECONDS)
        client.introduce(first.result() if first.done() else None)
    async with host:
        door = McpDoor(host, name, client, lambda _: (pacer, object()), interceptors=interceptors)
        speaking = asyncio.create_task(_speak(door, streams, first))
        try:
            await asyncio.wait([speaking, gone], return_when=asyncio.FIRST_COMPLETED)
            if not gone.done():
                speaking.result()
                flushed = asyncio.create_task(writer.flushed.wait())
                await asyncio.wait([flushed], timeout=host.settings.drain_timeout)
        finally:
            pacer.close()  # Now, so that held calls reach the host before it stops.
            speaking.cancel()
            # Cut off with input still queued, the SDK ends in an error about its own streams.
            speaking.add_done_callback(lambda task: task.cancelled() or task.exception())
            reader.close()
            writer.close()
