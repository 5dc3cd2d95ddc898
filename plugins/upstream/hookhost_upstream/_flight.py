"""A call that a server is working on, and what the server says to its caller meanwhile."""

import asyncio
import collections
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Self

from hookhost import Call

from ._stream import Fault

MAX_QUESTIONS = 32
_MAX_WAITING = 256

Send = Callable[[str, Mapping[str, Any]], Awaitable[None]]


class Outbox:
    """Sends notifications in order. If they come faster than they leave, the oldest are dropped."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._waiting: collections.deque[Any] = collections.deque(maxlen=_MAX_WAITING)
        self._sender: asyncio.Task[None] | None = None

    def put(self, method: str, params: Mapping[str, Any]) -> None:
        self._waiting.append((method, params))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._empty())

    async def _empty(self) -> None:
        while self._waiting:
            with contextlib.suppress(Exception):  # A lost notice is no reason to fail a call.
                await self._send(*self._waiting.popleft())

    async def close(self, seconds: float) -> None:
        if self._sender is not None:
            try:
                await asyncio.wait([self._sender], timeout=seconds)
            finally:
                self._sender.cancel()


class Flight:
    """Leaving its `async with` withdraws its questions, and sends its last log messages."""

    def __init__(self, call: Call, send: Send) -> None:
        self.call, self.outbox = call, Outbox(send)
        self.landed = False
        self._turn = asyncio.Lock()
        self._questions: list[asyncio.Task[dict[str, Any]]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_rest: object) -> None:
        self.landed = True
        for question in self._questions:
            question.cancel()
        await self.outbox.close(0 if kind is asyncio.CancelledError else 1)

    async def ask(
        self, put: Callable[[Call], Coroutine[Any, Any, dict[str, Any]]]
    ) -> dict[str, Any] | None:
        """The answer, or None if the call ended first. Questions are put one at a time."""

        async def in_turn() -> dict[str, Any]:
            async with self._turn:
                return await put(self.call)

        if len(self._questions) >= MAX_QUESTIONS:
            raise Fault(f"asked more than {MAX_QUESTIONS} questions in one call")
        self._questions.append(question := asyncio.create_task(in_turn()))
        try:
            await asyncio.wait([question])
        finally:
            question.cancel()
        return None if question.cancelled() else question.result()
