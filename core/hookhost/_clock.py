"""Time limits for hooks and tools.

`asyncio.timeout` would set and cancel a timer for each hook, which costs more than most hooks
do. Here one timer for each event loop watches every limit, and one clock times hook after hook.
"""

import asyncio
import inspect
import math
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar
from time import monotonic
from typing import Any, Self

from ._threads import off_loop

_local = threading.local()
hook_clock: ContextVar["Clock | None"] = ContextVar("hook_clock", default=None)
"""The clock of the hook that is running, if any."""


class TimeUp(Exception):
    """A hook or tool used up its time."""


class _Watch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.clocks: set[Clock] = set()
        self.next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def wake_by(self, due: float) -> None:
        if due < self.next:
            if self._timer is not None:
                self._timer.cancel()
            self.next = due
            self._timer = self.loop.call_later(due - monotonic(), self._wake, context=Context())

    def _wake(self) -> None:
        self.next, now = math.inf, monotonic()
        running = [clock for clock in self.clocks if not clock.pauses]
        for clock in running:
            if clock.due <= now:
                clock.due, clock.expired = math.inf, True
                clock.cancellations = clock.task.cancelling()
                clock.task.cancel()
        self.wake_by(min((clock.due for clock in running), default=math.inf))


class Clock:
    """Times one function after another in the current task, for as long as its `with` lasts."""

    __slots__ = (
        "_outer",
        "_paused",
        "_watch",
        "cancellations",
        "due",
        "expired",
        "pauses",
        "seconds",
        "task",
    )

    cancellations: int

    def __init__(self, seconds: float) -> None:
        loop, watch = asyncio.get_running_loop(), getattr(_local, "watch", None)
        if watch is None or watch.loop is not loop:
            watch = _local.watch = _Watch(loop)
        self._watch: _Watch = watch
        task = asyncio.current_task(loop)
        assert task is not None
        self.task, self.seconds, self.due, self.expired, self.pauses = (
            task,
            seconds,
            math.inf,
            False,
            0,
        )

    def __enter__(self) -> Self:
        self._watch.clocks.add(self)
        self._outer = hook_clock.get()
        hook_clock.set(self)
        return self

    def __exit__(self, *_exception: object) -> None:
        self._watch.clocks.remove(self)
        hook_clock.set(self._outer)

    def is_free_for(self, seconds: float) -> bool:
        """Whether the current task may time something else of this length on it meanwhile."""
        idle = self.seconds == seconds and not (self.pauses or self.expired)
        return idle and self.task is asyncio.current_task()

    def waits_on_this(self) -> bool:
        """Whether what it times is held up by the current task, and not running beside it."""
        # A plain hook can only wait by way of a loop of its own.
        elsewhere = asyncio.get_running_loop() is not self._watch.loop
        return elsewhere or self.task is asyncio.current_task()

    def start(self, seconds: float) -> None:
        self.due = due = monotonic() + seconds
        if due < self._watch.next:
            self._watch.wake_by(due)

    def stop(self, *, strict: bool = False) -> None:
        """Raises `TimeUp` if time ran out, even if the function swallowed its cancellation.

        With `strict`, also if it overran by blocking the loop, so that no timer could fire.
        """
        due, self.due = self.due, math.inf
        if self.expired:
            self.expired = False
            if self.task.uncancel() > self.cancellations:  # Somebody else has cancelled it as well.
                raise asyncio.CancelledError
            raise TimeUp(self.seconds)
        if strict and monotonic() > due and not self.pauses:
            raise TimeUp(self.seconds)

    async def wait(self, work: Awaitable[Any]) -> Any:
        self.start(self.seconds)
        try:
            return await work
        finally:
            self.stop()

    async def excused(self, work: Awaitable[Any]) -> Any:
        """Await something whose time does not count, such as a person."""
        if not self.pauses:
            self._paused = monotonic()
        self.pauses += 1
        try:
            return await work
        finally:
            self.pauses -= 1
            if not self.pauses:
                self.due += monotonic() - self._paused
                # A plain hook may be waiting here on a loop of its own.
                self._watch.loop.call_soon_threadsafe(self._watch.wake_by, self.due)


async def in_thread(function: Callable[..., Any], *args: Any) -> Any:
    value = await off_loop(function, *args)
    # A plain decorator around an `async def` hands back the work still undone.
    return await value if value is not None and inspect.isawaitable(value) else value


def being_cancelled() -> bool:
    """Tells our own cancellation from a CancelledError that a plugin let escape."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
