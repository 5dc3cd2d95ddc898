"""Time limits for hooks and tools.

`asyncio.timeout` would set and cancel a timer for each hook, which costs more than most hooks
do. Here one timer for each event loop watches every limit.
"""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable
from contextvars import Context
from time import monotonic
from typing import Any

from ._threads import off_loop

_local = threading.local()


class TimeUp(Exception):
    """A hook or tool used up its time."""


class _Watch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.clocks: set[Clock] = set()
        self._next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def wake_by(self, due: float) -> None:
        if due < self._next:
            if self._timer is not None:
                self._timer.cancel()
            self._next = due
            self._timer = self.loop.call_later(due - monotonic(), self._wake, context=Context())

    def _wake(self) -> None:
        self._next, now = math.inf, monotonic()
        for clock in [clock for clock in self.clocks if clock.due <= now]:
            self.clocks.remove(clock)
            clock.task.cancel()
        self.wake_by(min((clock.due for clock in self.clocks), default=math.inf))


class Clock:
    """The limit on one run of a function. Inside `with clock:` its time stands still."""

    __slots__ = ("_left", "_pauses", "_watch", "due", "seconds", "task")
    task: "asyncio.Task[Any]"

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._pauses = 0

    async def run(self, function: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        """Call `function`, in a thread unless it is async. Raises `TimeUp` when time is up."""
        loop, watch = asyncio.get_running_loop(), getattr(_local, "watch", None)
        if watch is None or watch.loop is not loop:
            watch = _local.watch = _Watch(loop)
        task = asyncio.current_task(loop)
        assert task is not None
        self._watch: _Watch = watch
        self.task, self.due = task, monotonic() + self.seconds
        cancellations = task.cancelling()
        watch.clocks.add(self)
        watch.wake_by(self.due)
        try:
            value = await (function(*args) if is_async else off_loop(function, *args))
            # A plain decorator around an `async def` hands back the work still undone.
            if value is not None and not is_async and inspect.isawaitable(value):
                value = await value
            return value
        finally:
            if self in watch.clocks:
                watch.clocks.remove(self)
            elif task.uncancel() > cancellations:  # Somebody else has cancelled it as well.
                raise asyncio.CancelledError
            else:  # Also when the function swallowed its cancellation.
                raise TimeUp(self.seconds)

    def __enter__(self) -> None:
        if not self._pauses:
            self._left, self.due = self.due - monotonic(), math.inf
        self._pauses += 1

    def __exit__(self, *_exception: object) -> None:
        self._pauses -= 1
        if not self._pauses:
            self.due = monotonic() + self._left
            if self in self._watch.clocks and self._watch is getattr(_local, "watch", None):
                self._watch.wake_by(self.due)
            elif self in self._watch.clocks:  # A plain hook paused it, from a loop of its own.
                self._watch.loop.call_soon_threadsafe(self._watch.wake_by, self.due)


def being_cancelled() -> bool:
    """Tells our own cancellation from a CancelledError that a plugin let escape."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
