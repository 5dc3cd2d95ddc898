"""Starts a client's calls no faster than the client reads their results.

A result's size is known only once it takes up memory. So each call that starts reserves room for
it, going by the tool's last result, and further calls are held while there is no room.
"""

import asyncio
import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from time import monotonic, process_time

import pydantic_core

from .._model.errors import Denied

ROOM = 32 * 2**20
"""For one client's unread replies and reservations together."""
_LEAST_RESERVED = ROOM // 64
_SMALL = 2**16
_MAX_SIZES = 1024
# Reservations expire, or calls that wait for a person would hold up all the others: after one
# tick if the tool's results are small, and otherwise after a quarter of a second. While the server
# itself is busy, and so may be about to produce those results, that time passes more slowly.
_TICK = 0.025
_AGE_IF_BUSY, _AGE_IF_IDLE, _LIFE = 1, 4, 40


class Pacer:
    """One client's. Held calls are refused if none has started for `patience` seconds."""

    def __init__(self, patience: float = math.inf) -> None:
        self.outputs: set[Callable[[], int]] = set()
        """Each gives the bytes that wait in one pipe or connection."""
        self.held: OrderedDict[object, tuple[str, asyncio.Future[Denied | None]]] = OrderedDict()
        self._patience, self._closed, self._give_up = patience, False, math.inf
        self._reservations: dict[object, tuple[int, int]] = {}
        """For each request, the bytes and the `_age` at which they expire."""
        self._deliveries: dict[object, int] = {}
        self._reserved = self._in_delivery = self._age = 0
        self._sizes: dict[str, int] = {}
        self._timer: asyncio.TimerHandle | None = None

    def unread(self) -> int:
        size = self._in_delivery
        for output in self.outputs:
            size += output()
        return size

    @contextlib.contextmanager
    def delivering(self) -> Iterator[object]:
        """Gives a request whose reply counts as unread until the block ends.

        For a transport that queues replies on their way to the output.
        """
        self._deliveries[request := object()] = 0
        try:
            yield request
        finally:
            self._in_delivery -= self._deliveries.pop(request)
            self._release()

    def start(self, request: object, tool: str) -> "asyncio.Future[Denied | None] | None":
        """None if the request may start now. Otherwise await its turn, or its refusal.

        Either way, call `end` afterwards.
        """
        if not self.held and self._reserved + self.unread() < ROOM:
            self._reserve(request, tool)
            return None
        turn: asyncio.Future[Denied | None] = asyncio.Future()
        if not self.held:
            self._give_up = monotonic() + self._patience
        self.held[request] = tool, turn
        if self._closed:
            self.close()
        elif self._timer is None:
            self._timer = turn.get_loop().call_later(_TICK, self._tick, process_time())
        return turn

    def end(self, request: object, tool: str, reply: object) -> None:
        self._reserved -= self._reservations.pop(request, (0, 0))[0]
        # A call on its own is spared the measuring.
        if self.held or self._reservations or len(self._deliveries) > 1:
            self.held.pop(request, None)
            if reply is not None:
                self._measure(request, tool, reply)
            # Later, when this reply counts as unread.
            asyncio.get_running_loop().call_soon(self._release)

    def close(self) -> None:
        """Refuse what is held, now and from now on."""
        self._closed = True
        while self.held:
            self._answer_first(Denied("The server is shutting down.", code="cancelled"))

    def _measure(self, request: object, tool: str, reply: object) -> None:
        size = len(pydantic_core.to_json(reply, fallback=repr))
        if len(self._sizes) < _MAX_SIZES or tool in self._sizes:
            # One short error must not make a tool with large results pass for small.
            self._sizes[tool] = max(size, self._sizes.get(tool, 0) // 2)
        if request in self._deliveries:
            self._deliveries[request] = size
            self._in_delivery += size

    def _reserve(self, request: object, tool: str) -> None:
        size = self._sizes.get(tool, _LEAST_RESERVED)
        life = 1 if size < _SMALL else _LIFE
        size = max(size, _LEAST_RESERVED)
        self._reservations[request] = size, self._age + life
        self._reserved += size

    def _release(self) -> None:
        room = ROOM - self.unread() if self.held else 0
        while self.held and self._reserved < room:
            self._answer_first(None)
            self._give_up = monotonic() + self._patience

    def _answer_first(self, refusal: Denied | None) -> None:
        request, (tool, turn) = self.held.popitem(last=False)
        if not turn.cancelled():
            if refusal is None:
                self._reserve(request, tool)
            turn.set_result(refusal)

    def _tick(self, cpu_earlier: float) -> None:
        self._age += _AGE_IF_BUSY if process_time() - cpu_earlier > _TICK / 2 else _AGE_IF_IDLE
        for request, (size, expires) in list(self._reservations.items()):
            if expires <= self._age:
                del self._reservations[request]
                self._reserved -= size
        while self.held and monotonic() > self._give_up:
            reason = "The replies to this client's earlier calls are unread. Read them first."
            self._answer_first(Denied(reason, code="busy", retry_after=1))
        self._release()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_TICK, self._tick, process_time()) if self.held else None
