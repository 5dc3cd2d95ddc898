"""Runs plain functions off the event loop.

The standard executor has a few threads that one slow hook can fill, and joins them at exit.
Here each job gets a thread at once, and a stuck one cannot keep the process alive.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from ._errors import HookhostError

T = TypeVar("T")
_Job = tuple[contextvars.Context, Callable[..., Any], tuple[Any, ...], "asyncio.Future[Any]"]

MAX_THREADS = 2048
_MAX_IDLE = 16
_room = threading.BoundedSemaphore(MAX_THREADS)
_idle: list[SimpleQueue[_Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def off_loop(function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
    """Start `function` in a thread. Cancelling the future abandons it; it runs on."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    try:
        inbox = _idle.pop()
    except IndexError:
        if not _room.acquire(blocking=False):
            raise HookhostError(
                f"{MAX_THREADS} plain hooks or tools have not returned. Restart the server."
            ) from None
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="hookhost", daemon=True).start()
    inbox.put((contextvars.copy_context(), function, args, future))
    return future


def _work(inbox: SimpleQueue[_Job]) -> None:
    while _serve(inbox, *inbox.get()):
        pass
    _room.release()


def _serve(
    inbox: SimpleQueue[_Job],
    context: contextvars.Context,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    future: "asyncio.Future[Any]",
) -> bool:
    value, error = None, None
    try:
        value = context.run(function, *args)
    except BaseException as raised:
        error = raised
    stay = len(_idle) < _MAX_IDLE
    if stay:
        _idle.append(inbox)
    settle(future, value, error)
    return stay


def settle(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    """Complete a future from another thread."""
    try:
        future.get_loop().call_soon_threadsafe(_complete, future, value, error)
    except RuntimeError:  # Its loop has closed, so nobody is waiting.
        return


def _complete(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    elif isinstance(error, StopIteration):  # A future refuses this one, and would never end.
        future.set_exception(RuntimeError("the function raised StopIteration"))
    else:
        future.set_exception(error)
