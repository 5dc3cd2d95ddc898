"""Turns the signals that end a process into one cancellation."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def until_signalled(
    work: Coroutine[Any, Any, T],
    names: Iterable[str] = ("SIGTERM", "SIGINT", "SIGHUP"),
    *,
    obey_nohup: bool = False,
) -> T:
    """Await `work`, and cancel it on the first of these signals."""
    task = asyncio.create_task(work)

    def stop() -> None:
        if not task.cancelling():  # A second signal must not interrupt the last records.
            task.cancel()

    for name in names:
        # Not on Windows, nor outside the main thread.
        with contextlib.suppress(AttributeError, RuntimeError, ValueError):
            number = getattr(signal, name)
            if not (obey_nohup and name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
                task.get_loop().add_signal_handler(number, stop)
    return await task
