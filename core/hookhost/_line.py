"""The line back to the client while a call is under way: progress and questions."""

from __future__ import annotations

import asyncio
import collections
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._call import Answer, Caller
from ._errors import HookhostError
from ._values import freeze

if TYPE_CHECKING:
    from ._host import Host

# When a tool reports faster than the client reads, the oldest reports give way.
_MAX_WAITING_REPORTS = 256
_NO_FORM: dict[str, Any] = {"type": "object", "properties": {}}


class Line:
    """Whatever goes out on it passes the `redact` hooks first."""

    def __init__(self, host: Host, caller: Caller) -> None:
        self._host, self._caller = host, caller
        self._loop = asyncio.get_running_loop()
        self._reports: collections.deque[tuple[float, float | None, str | None]] | None = None
        self._closed = False
        self._sender: asyncio.Task[None] | None = None

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self._caller.progress is None or self._closed:
            return
        if self._reports is None:
            self._reports = collections.deque(maxlen=_MAX_WAITING_REPORTS)
        self._reports.append((done, total, message))
        self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if self._reports and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send())

    async def _send(self) -> None:
        while self._reports and self._caller.progress:
            done, total, message = self._reports.popleft()
            with contextlib.suppress(Exception):  # A lost report is no reason to fail the call.
                clean = None if message is None else await self._host.redact(message)
                await self._caller.progress(done, total, clean)

    async def close(self) -> None:
        """Send the remaining reports, which must not arrive after the result."""
        self._closed = True
        if self._reports is not None:
            self._wake()
            if self._sender is not None:
                await asyncio.wait([self._sender], timeout=1)
                self._sender.cancel()
            self._reports.clear()

    async def ask(self, message: str, schema: Mapping[str, Any] | None, timeout: float) -> Answer:
        from ._schema import Schema

        if self._caller.ask is None:
            return Answer("unavailable")
        form = freeze(schema or _NO_FORM)
        try:
            checker = Schema(form)
        except ValueError as error:
            raise HookhostError(f"The schema of a question is not valid: {error}.") from None
        clean = await self._host.redact(message)
        try:
            async with asyncio.timeout(timeout):
                answer = await self._caller.ask(clean, form, timeout=timeout)
            if answer.action != "accept":
                return Answer(answer.action)
            return Answer("accept", freeze(checker.accept(freeze(answer.content))))
        except TimeoutError:
            return Answer("timeout")
        except Exception:  # The client failed, or sent a form that does not fit: never a yes.
            return Answer("unavailable")
