"""The connection back to the client while a call is under way: progress and questions."""

import asyncio
import collections
import contextlib
import functools
import logging
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, TypeVar

from .._model.door import ASK_TIMEOUT, Answer, Ask, Caller, Postponed
from .._model.errors import HookhostError
from .._model.values import freeze
from .._plugins.hooks import Hooks
from .._runtime.deadlines import Deadline
from .redact import redact

T = TypeVar("T")
_log = logging.getLogger("hookhost")
# When a tool reports faster than the client reads, the oldest reports are dropped.
_MAX_WAITING_REPORTS = 256
_NO_FORM: dict[str, Any] = {"type": "object", "properties": {}}


class ClientConnection:
    """Every text that goes out on it passes the `redact` hooks first."""

    deadline: Deadline | None = None
    """That of the running `confirm_call` hook or tool. Nothing else may ask the person."""
    questions: list[tuple[Any, tuple[str, ...]]] | None = None
    """While a `confirm_call` hook runs: each question, with the approval reasons at that time."""
    postponed: Postponed | None = None
    _reports: collections.deque[tuple[float, float | None, str | None]] | None = None
    _sender: asyncio.Task[None] | None = None
    _closed = False

    def __init__(self, caller: Caller, hooks: Hooks, reasons: list[str]) -> None:
        self._reasons, self.peer = reasons, caller.peer
        self._caller, self.hooks, self._loop = caller, hooks, asyncio.get_running_loop()

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self._caller.progress is None or self._closed:
            return
        if self._reports is None:
            self._reports = collections.deque(maxlen=_MAX_WAITING_REPORTS)
        self._reports.append((done, total, message))
        self._loop.call_soon_threadsafe(self._start_sending)

    def _start_sending(self) -> None:
        if self._reports and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send())

    async def _send(self) -> None:
        while self._reports and self._caller.progress:
            done, total, message = self._reports.popleft()
            with contextlib.suppress(Exception):  # A lost report is no reason to fail the call.
                clean = None if message is None else await redact(self.hooks, message)
                await self._caller.progress(done, total, clean)

    async def close(self) -> None:
        """Send the remaining reports, which must not arrive after the result."""
        self._closed = True
        if self._reports is not None:
            self._start_sending()
            if self._sender is not None:
                await asyncio.wait([self._sender], timeout=1)
                self._sender.cancel()
            self._reports.clear()

    async def roots(self) -> tuple[str, ...]:
        return tuple(await self._caller.roots()) if self._caller.roots else ()

    async def untimed(self, waiting: Awaitable[T]) -> T:
        if self.deadline is None:
            if asyncio.iscoroutine(waiting):
                waiting.close()
            raise HookhostError("Only confirm_call and a running tool can ask the person.")
        return await self.deadline.pause_for(waiting)

    def ask(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Coroutine[Any, Any, Answer]:
        ask, reasons = self._caller.ask, tuple(self._reasons)
        if self.questions is not None and self._caller.confirm is not None:
            ask = functools.partial(self._caller.confirm, reasons=reasons)

        async def question() -> Answer:
            return await self.untimed(self._ask(ask, message, freeze(schema or _NO_FORM), timeout))

        asking = question()
        if self.questions is not None:
            self.questions.append((asking, reasons))
        return asking

    async def _ask(self, ask: Ask | None, message: str, form: Any, timeout: float) -> Answer:
        from .._model.schema import Schema

        if ask is None or self.postponed is not None:
            return Answer("unavailable")
        try:
            checker = Schema(form)
        except ValueError as error:
            raise HookhostError(f"The schema of a question is not valid: {error}.") from None
        clean = await redact(self.hooks, message)
        try:
            async with asyncio.timeout(timeout):
                answer = await ask(clean, form, timeout=timeout)
            if answer.action not in ("accept", "decline", "cancel", "timeout", "unavailable"):
                raise TypeError
            if answer.action != "accept":
                return Answer(answer.action)
            # A field that was sent as null is left out. It must not take a default of "yes".
            filled = checker.accept(freeze(answer.content)).items()
            given = {key: item for key, item in filled if answer.content.get(key, key) is not None}
            return Answer("accept", freeze(given))
        except Postponed as postponed:
            self.postponed = postponed
            raise
        except TimeoutError:
            return Answer("timeout")
        except Exception as error:  # The client failed, or its form does not fit: never a yes.
            if isinstance(error, TypeError | AttributeError):
                _log.error(
                    "A door's ask must take (message, schema, *, timeout), and return an Answer."
                )
            return Answer("unavailable")
