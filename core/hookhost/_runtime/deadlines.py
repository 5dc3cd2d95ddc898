"""Timeouts for hooks and tools.

`asyncio.timeout` sets and cancels a timer each time, which costs more than most hooks do, and it
cannot be paused. Here each event loop has one timer, set for the earliest deadline.
"""

import asyncio
import math
import threading
from collections.abc import Awaitable
from contextvars import Context, ContextVar
from time import monotonic
from typing import Self, TypeVar

T = TypeVar("T")
_local = threading.local()
_innermost: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)


class TimeUp(Exception):
    """A deadline passed. The argument is its length in seconds."""


class _Timer:
    """Cancels the task of each deadline that passes on one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.next = loop, math.inf
        self.deadlines: set[Deadline] = set()
        self._handle: asyncio.TimerHandle | None = None

    def fire_by(self, due: float) -> None:
        if due < self.next:
            if self._handle is not None:
                self._handle.cancel()
            self.next = due
            self._handle = self.loop.call_later(due - monotonic(), self._fire, context=Context())

    def _fire(self) -> None:
        self.next, now = math.inf, monotonic()
        running = [d for d in self.deadlines if not (d.pauses or d.expired)]
        for deadline in running:
            if deadline.due <= now:
                deadline.expired, deadline.cancellations = True, deadline.task.cancelling()
                deadline.task.cancel()
        self.fire_by(min((d.due for d in running if not d.expired), default=math.inf))


class Deadline:
    """A `with` block that is cancelled after `seconds`, and then raises `TimeUp`.

    It raises even if the block swallowed the cancellation. With `strict`, it also raises if the
    block overran by blocking the loop, so that no timer could fire.
    """

    task: "asyncio.Task[object]"
    cancellations: int

    def __init__(self, seconds: float, strict: bool = False) -> None:
        self.seconds, self._strict, self.expired, self.pauses = seconds, strict, False, 0

    def __enter__(self) -> Self:
        loop, timer = asyncio.get_running_loop(), getattr(_local, "timer", None)
        if timer is None or timer.loop is not loop:
            timer = _local.timer = _Timer(loop)
        self._timer: _Timer = timer
        self.task = asyncio.current_task(loop)  # type: ignore[assignment]
        self.due = monotonic() + self.seconds
        self._outer = _innermost.set(self)
        timer.deadlines.add(self)
        if self.due < timer.next:
            timer.fire_by(self.due)
        return self

    def __exit__(self, *_exception: object) -> None:
        self._timer.deadlines.remove(self)
        _innermost.reset(self._outer)
        if self.expired and self.task.uncancel() > self.cancellations:
            raise asyncio.CancelledError  # Somebody else has cancelled the task as well.
        if self.expired or (self._strict and not self.pauses and monotonic() > self.due):
            raise TimeUp(self.seconds)

    async def pause_for(self, work: Awaitable[T]) -> T:
        """Await something whose time does not count, such as a person."""
        if not self.pauses:
            self._paused_at = monotonic()
        self.pauses += 1
        try:
            return await work
        finally:
            self.pauses -= 1
            if not self.pauses:
                self.due += monotonic() - self._paused_at
                if (
                    self.due < self._timer.next
                    or asyncio.get_running_loop() is not self._timer.loop
                ):
                    self._timer.loop.call_soon_threadsafe(self._timer.fire_by, self.due)


def pausing_the_caller(work: Awaitable[T]) -> Awaitable[T]:
    """Pause the deadline of the hook or tool that is waiting for `work`, if there is one."""
    deadline = _innermost.get()
    # A task that a hook only started runs beside the hook, and must not buy it time. A plain hook
    # is in a thread, and waits by running an event loop of its own.
    if deadline is not None and (
        deadline.task is asyncio.current_task()
        or deadline.task.get_loop() is not asyncio.get_running_loop()
    ):
        return deadline.pause_for(work)
    return work


def is_own_cancellation(error: BaseException) -> bool:
    """Tells a cancellation of this task from a CancelledError that a plugin merely raised."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0
