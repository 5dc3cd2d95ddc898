"""A host's one state, and the moves between its values.

IDLE -> STARTING -> RUNNING -> DRAINING -> STOPPING -> IDLE
           |                                  ^
           +----------- on failure -----------+
"""

import asyncio
import enum
import logging

from .reload import Setups

_log = logging.getLogger("hookhost")


class State(enum.Enum):
    IDLE = "The first call or `async with` starts the host."
    STARTING = "Calls wait."
    RUNNING = "Calls run."
    DRAINING = "Calls under way are finishing. New ones are refused, with a record."
    STOPPING = "The `stop` hooks are running. Calls are refused, and no hook hears of them."


class Lifetime:
    def __init__(self, setups: Setups) -> None:
        self.state, self._setups = State.IDLE, setups
        self._pipeline = setups.current.pipeline
        """For its calls and its store, which all setups share."""
        self._change: asyncio.Task[None] | None = None
        """The start or stop in progress. It has its own task, so a caller cannot cut it short."""
        self._owners = 0

    async def enter(self) -> None:
        self._owners += 1
        try:
            while self.state in (State.DRAINING, State.STOPPING) and self._change is not None:
                await asyncio.wait([self._change])
            await self.started()
        except BaseException:
            await self.leave()
            raise

    async def leave(self) -> None:
        """The last `async with` to end stops the host."""
        self._owners -= 1
        if self._owners or self.state is State.IDLE:
            return
        if self._change is None:
            self.state, self._change = State.DRAINING, asyncio.create_task(self._stop())
        elif self.state is State.STARTING:
            self._change.cancel()
        await asyncio.wait([self._change])

    async def started(self) -> None:
        """Start the host if it is idle, and wait while it is starting."""
        if self.state is State.IDLE:
            self.state, self._change = State.STARTING, asyncio.create_task(self._start())
        if self.state is State.STARTING and self._change is not None:
            await asyncio.shield(self._change)

    async def _start(self) -> None:
        try:
            if self._setups.current.chosen.config.dev:
                _log.warning("HOOKHOST_DEV=1: nothing is kept on disk, and some guards are off.")
            await self._setups.start()
        except BaseException:
            await self._stop()
            raise
        self.state, self._change = State.RUNNING, None

    async def drain(self, seconds: float) -> None:
        """Give the calls under way so long to finish, then cancel them and await their records."""
        await self._wait_for_calls(seconds)
        for call in self._pipeline.calls:
            call.cancel()
        await self._wait_for_calls(2 * self._setups.current.settings.hook_timeout + 2)

    async def _wait_for_calls(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self._pipeline.calls and (left := deadline - loop.time()) > 0:
            await asyncio.wait([call.task for call in self._pipeline.calls], timeout=left)

    async def _stop(self) -> None:
        try:
            await self.drain(0)
            self.state = State.STOPPING
            await self._setups.stop()
            await self._pipeline.store.close()
        finally:
            self.state, self._change = State.IDLE, None
