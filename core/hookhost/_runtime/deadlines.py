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
from typing import Any, Self, TypeVar

T = TypeVar("T")
_local = threading.local()
_innermost: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)


class TimeUp(Exception):
    """A deadline passed."""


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
    """Limits the time of one piece of work after another, in the task that entered its `with`."""

    def __enter__(self) -> Self:
        self.due, self.expired, self.pauses, self.cancellations = math.inf, False, 0, 0
        loop, timer = asyncio.get_running_loop(), getattr(_local, "timer", None)
        if timer is None or timer.loop is not loop:
            timer = _local.timer = _Timer(loop)
        self._timer: _Timer = timer
        self.task: asyncio.Task[Any] = asyncio.current_task(loop)  # type: ignore[assignment]
        self._outer = _innermost.get()
        _innermost.set(self)
        timer.deadlines.add(self)
        return self

    def __exit__(self, *_exception: object) -> None:
        self._timer.deadlines.remove(self)
        _innermost.set(self._outer)

    def start(self, seconds: float) -> None:
        """Cancel the task after so long, unless `stop` comes first."""
        self.due = due = monotonic() + seconds
        if due < self._timer.next:
            self._timer.fire_by(due)

    def stop(self, *, strict: bool = False) -> None:
        """Raises `TimeUp` if time ran out, even if the work swallowed its cancellation.

        With `strict`, also if it overran by blocking the loop, so that no timer could fire.
        """
        due, self.due = self.due, math.inf
        if self.expired:
            self.expired = False
            if self.task.uncancel() > self.cancellations:
                raise asyncio.CancelledError  # Somebody else has cancelled the task as well.
            raise TimeUp
        if strict and monotonic() > due and not self.pauses:
            raise TimeUp

    async def limit(self, seconds: float, work: Awaitable[T]) -> T:
        self.start(seconds)
        try:
            return await work
        finally:
            self.stop()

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
                timer, self.due = self._timer, self.due + monotonic() - self._paused_at
                if self.due < timer.next or asyncio.get_running_loop() is not timer.loop:
                    timer.loop.call_soon_threadsafe(timer.fire_by, self.due)

    def pausing_the_caller(self, work: Awaitable[T]) -> Awaitable[T]:
        """Pause the deadline of the hook or tool that is waiting for `work`, if there is one."""
        outer = self._outer
        # A task that a hook only started runs beside the hook, and must not buy it time. A plain
        # hook is in a thread, and waits by running an event loop of its own.
        if outer is not None and (outer.task is self.task or outer._timer is not self._timer):
            return outer.pause_for(work)
        return work


def is_own_cancellation(error: BaseException) -> bool:
    """Tells a cancellation of this task from a CancelledError that a plugin merely raised."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0
