"""Long reads of the log, cut into steps that leave room for the calls of the same process."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from hookhost import Store, Transaction

from .. import _read

T = TypeVar("T")
_BUSY_SECONDS = 2
_LONGEST_REST = 0.5


class PacedReader:
    """Runs one step at a time, however many people ask, so it needs only one connection.

    Parsing records holds the interpreter's lock. So while the log grows, each step is followed by
    a rest that is `rest` times as long.
    """

    def __init__(self, store: Store, rest: float) -> None:
        self._store, self._rest = store, rest
        self._turn = asyncio.Lock()
        self._last: int | None = None
        self._busy_until = self._rested_at = 0.0

    async def step(self, read: Callable[[Transaction], T]) -> T:
        async with self._turn:
            if (started := time.monotonic()) < self._rested_at:
                await asyncio.sleep(self._rested_at - started)
                started = time.monotonic()
            last, result = await self._store.read(lambda t: (_read.last_position(t), read(t)))
            now = time.monotonic()
            if self._last not in (None, last):
                self._busy_until = now + _BUSY_SECONDS
            if now < self._busy_until:
                self._rested_at = now + min((now - started) * self._rest, _LONGEST_REST)
            self._last = last
            return result
