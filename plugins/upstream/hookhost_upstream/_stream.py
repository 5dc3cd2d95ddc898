"""What all transports share. They only carry messages; the protocol stays the SDK's.

The SDK's own transports keep a line or a JSON body of any size, leave a call waiting when its
reply is malformed, go on reading a cancelled call's stream, and log what they cannot parse. Over
HTTP they turn a status into an error that no longer says whether the request ran.
"""

import asyncio
import dataclasses
import json
import re
from collections import deque
from collections.abc import Callable
from typing import Self

import mcp_types as types
from mcp.shared.message import ServerMessageMetadata, SessionMessage

MAX_MESSAGE = 16 * 2**20
TOO_LARGE = f"sent a reply of over {MAX_MESSAGE >> 20} MiB"
MALFORMED = "sent a reply that is not valid JSON-RPC"
TOOLS_CHANGED = "notifications/tools/list_changed"
_MAX_BATCH = 1000
# Servers put the id before the result or at the very end, where content cannot imitate it.
_ID_FIRST = re.compile(rb'\s*\{(?![^{\[]*"method")[^{\[]*?"id"\s*:\s*(\d{1,18})\s*[,}]')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')


@dataclasses.dataclass(eq=False)
class Fault(Exception):
    """What went wrong with a server, worded to follow its name."""

    why: str
    _: dataclasses.KW_ONLY
    sent: bool = True
    """False if the request certainly did not run."""
    reconnects: bool = False
    """It did not run, and may be sent again on a new connection."""
    needs_login: bool = False
    retry_after: float | None = None
    status: int | None = None
    error: types.ErrorData | None = None
    """The JSON-RPC error that was the answer, if one was."""

    def __str__(self) -> str:
        return self.why


def parse(data: bytes | bytearray | str) -> list[types.JSONRPCMessage]:
    """The messages in one line, body or event; none if it is malformed."""
    try:
        value = json.loads(data if isinstance(data, str) else data.decode(errors="replace"))
        batch = value if isinstance(value, list) and len(value) <= _MAX_BATCH else [value]
        return [types.jsonrpc_message_adapter.validate_python(m, by_name=False) for m in batch]
    except (ValueError, RecursionError):
        return []


def encode(message: types.JSONRPCMessage) -> bytes:
    return json.dumps(message.model_dump(by_alias=True, exclude_unset=True)).encode()


class Stream:
    """Both of the SDK's streams. The dispatcher empties the inbox at each turn of the loop."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self.ended: str | None = None
        """Why nothing more will come."""
        self._on_end = on_end
        self._inbox: deque[SessionMessage] = deque()
        self._arrived = asyncio.Event()

    async def open(self) -> None:
        """Raises `Fault`."""

    async def send(self, item: SessionMessage, /) -> None:
        """Never waits for the server, so that a stuck one cannot hold up a cancellation."""
        raise NotImplementedError

    async def close(self) -> None:
        """Let go of everything, well within the two seconds that a client gives us to exit."""
        raise NotImplementedError

    def stderr(self) -> str:
        """The end of the server's standard error."""
        return ""

    def deliver(self, message: types.JSONRPCMessage, during: types.RequestId | None = None) -> None:
        if self.ended is None:
            about = None if during is None else ServerMessageMetadata(related_request_id=during)
            self._inbox.append(SessionMessage(message, about))
            self._arrived.set()

    def fail(self, request: types.RequestId, fault: Fault) -> None:
        """Stand in for a reply that cannot come. No server can forge this error's data."""
        error = types.ErrorData(code=types.INTERNAL_ERROR, message=fault.why, data=fault)
        self.deliver(types.JSONRPCError(jsonrpc="2.0", id=request, error=error))

    def blame(self, head: bytes | bytearray, tail: bytes | bytearray, why: str) -> None:
        """Fail the request that an unreadable message was meant for, and no other."""
        for found in (_ID_FIRST.match(head), _ID_LAST.search(tail)):
            if found:
                self.fail(int(found[1]), Fault(why))

    def end(self, why: str) -> None:
        if self.ended is None:
            self.ended = why
            self._arrived.set()
            self._on_end()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while not self._inbox:
            if self.ended is not None:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._inbox.popleft()

    receive = __anext__

    async def aclose(self) -> None:
        """Does nothing, nor does `async with`: whoever opened the stream closes it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        pass
