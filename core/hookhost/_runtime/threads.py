"""Runs plain functions off the event loop.

The standard executor has a few threads that one slow hook can fill, and joins them at exit.
Here each job gets a thread at once, and a stuck one cannot keep the process alive.
"""

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from .._model.errors import HookhostError

T = TypeVar("T")
_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]

MAX_THREADS = 2048
_MAX_IDLE = 16


class Pool:
    """Up to `MAX_THREADS` threads for one kind of work, so that no kind can starve another."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._room = threading.BoundedSemaphore(MAX_THREADS)
        self._idle: list[SimpleQueue[_Job]] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._idle.clear)

    def start(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        """Start `function` in a thread. Cancelling the future does not stop the function."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._new_thread()
        inbox.put((functools.partial(contextvars.copy_context().run, function, *args), future))
        return future

    def _new_thread(self) -> SimpleQueue[_Job]:
        if not self._room.acquire(blocking=False):
            raise HookhostError(
                f"{MAX_THREADS} {self._kind} have not returned, and no more can start until one "
                "does. If they are stuck, restart the server."
            )
        inbox: SimpleQueue[_Job] = SimpleQueue()
        try:
            start_thread(functools.partial(self._work, inbox))
        except HookhostError:
            self._room.release()
            raise
        return inbox

    def _work(self, inbox: SimpleQueue[_Job]) -> None:
        while self._serve(inbox, *inbox.get()):
            pass
        self._room.release()

    def _serve(self, inbox: SimpleQueue[_Job], job: Callable[[], Any], future: Any) -> bool:
        value, error = None, None
        try:
            value = job()
        except BaseException as raised:
            error = raised
        if stay := len(self._idle) < _MAX_IDLE:
            self._idle.append(inbox)
        settle(future, value, error)
        return stay


tool_threads, hook_threads = Pool("plain tools"), Pool("plain hooks")
off_loop = Pool("reads and writes").start


def start_thread(function: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=function, name="hookhost", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise HookhostError(
            "The system refused a new thread. Free some memory, or raise the limit on processes."
        ) from None
    return thread


def settle(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    """Complete a future from another thread."""
    try:  # noqa: SIM105
        future.get_loop().call_soon_threadsafe(_complete, future, value, error)
    except RuntimeError:  # Its loop has closed, so nobody is waiting.
        pass


def _complete(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    elif isinstance(error, StopIteration | GeneratorExit):  # These cannot pass through an await.
        future.set_exception(RuntimeError(f"the function raised {type(error).__name__}"))
    else:
        future.set_exception(error)
