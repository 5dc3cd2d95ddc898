"""Runs one call in a task of its own, so that it has one result and one outcome."""

import asyncio
import time
from collections import OrderedDict

import attrs

from .._config.settings import HostSettings
from .._model.errors import describe
from .._model.result import Result, error_result
from .._plugins.hooks import HookFailed, Hooks
from .._programs.environment import ProgramRules
from .._runtime.deadlines import Deadline
from .._runtime.threads import settle
from .._store.store import Store
from .admit import Repeated
from .finish import after_call, filter_result
from .flows import Flow
from .redact import log_fault
from .state import CallState, Ending, Stop

REPEATED = error_result("cancelled", "The call was repeated with an answer.", "host")
_PATIENCE, _PATIENCE_PER_CALL_AHEAD, _LONGEST_WAIT = 1, 0.005, 60


class Places:
    """Lets `[host] max_calls` calls run. The next ones wait, in order, while places come free.

    A refusal costs as much as a quick call, so refusing at once would leave a server under
    overload with no time for anything else.
    """

    def __init__(self, settings: HostSettings) -> None:
        self._limit, self._handed_on = settings.max_calls, 0
        self._taken: dict[str, CallState] = {}
        self._waiting: OrderedDict[CallState, asyncio.Future[None]] = OrderedDict()

    def take(self, state: CallState) -> bool:
        # A repeat, which brings the person's answer, takes over the place of its first attempt.
        if free := len(self._taken) < self._limit or state.id in self._taken:
            self._taken[state.id] = state
        return free

    async def wait(self, state: CallState) -> None:
        """Returns once the call has a place, or has `refused` set."""
        if self.take(state):
            return
        # Places often come free in bursts, and a long queue must not be refused between two.
        patience = _PATIENCE + _PATIENCE_PER_CALL_AHEAD * len(self._waiting)
        turn = self._waiting[state] = asyncio.Future()
        give_up, seen = time.monotonic() + _LONGEST_WAIT, None
        try:
            state.halt_if_cancelled()
            while state in self._waiting and seen != self._handed_on and time.monotonic() < give_up:
                seen = self._handed_on
                await asyncio.wait([turn], timeout=min(patience, give_up - time.monotonic()))
        except asyncio.CancelledError:
            reason = "The call was cancelled while it waited. The tool did not run."
            state.refused = Stop("cancelled", "cancelled", reason, "host")
        if self._waiting.pop(state, None) is not None and state.refused is None:
            reason = f"{self._limit} calls are under way ([host] max_calls). Try again soon."
            state.refused = Stop("refused", "busy", reason, "host", 1)

    def leave(self, state: CallState) -> None:
        if self._taken.get(state.id) is state:
            del self._taken[state.id]
            if self._waiting:
                first, turn = self._waiting.popitem(last=False)
                self._taken[first.id] = first
                self._handed_on += 1
                settle(turn, None, None)  # A plain tool may call from an event loop of its own.


@attrs.frozen
class Pipeline:
    """What the calls of one host share."""

    hooks: Hooks
    store: Store
    programs: ProgramRules
    places: Places
    calls: "set[CallTask]" = attrs.Factory(set)
    """All that have yet to get their outcome: running, waiting or refused."""


class CallTask:
    """The task is cancelled at most once, and never during the last two steps. So those run
    whatever becomes of the request that started the call."""

    def __init__(self, flow: Flow, state: CallState, pipeline: Pipeline) -> None:
        self._state, self._pipeline = state, pipeline
        # Awaiting this future, and not the task, shields the task and wakes the door sooner.
        self._reply: asyncio.Future[Result | None] = asyncio.Future()
        self._must_wait = (
            state.refused is None and state.needs_place and not pipeline.places.take(state)
        )
        self.task = asyncio.create_task(self._run(flow))
        pipeline.calls.add(self)

    async def reply(self) -> Result | None:
        """The result, or None if the call has only begun. Cancelling this cancels the call."""
        try:
            return await self._reply
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.wait([self.task])
            if not self.task.cancelled():
                self.task.result()  # A bug of our own must not pass for a cancellation.
            raise

    def cancel(self) -> None:
        if self._state.cancellable and not self._state.cancelled:
            self.task.cancel()
        self._state.cancelled = True

    async def _run(self, flow: Flow) -> None:
        state, pipeline, reply = self._state, self._pipeline, None
        pipeline.programs.apply(state.programs)
        try:
            with Deadline() as state.deadline:
                ending = await self._attempt(flow)
                await state.client.close()
                if ending is not None:
                    ending = await filter_result(state, pipeline.hooks, ending)
                    reply = await after_call(state, pipeline.hooks, pipeline.store, ending)
        except Repeated:
            reply = REPEATED
        except BaseException:
            self._reply.cancel()
            raise
        finally:
            pipeline.calls.remove(self)
            pipeline.places.leave(state)
        if not self._reply.done():
            self._reply.set_result(reply)

    async def _attempt(self, flow: Flow) -> Ending | None:
        """Run the flow, and turn whatever it raises into an ending."""
        state = self._state
        state.cancellable = True
        try:
            if self._must_wait:
                await self._pipeline.places.wait(state)
            return await flow(state, self._pipeline.hooks, self._pipeline.store)
        except Stop as stop:
            return stop.ending
        except asyncio.CancelledError:
            return Ending("cancelled", None, None)
        except Repeated:
            raise
        except BaseException as error:
            fault = error
        finally:
            state.cancellable = False
            while self.task.uncancel():  # The last two steps start with a clean task.
                pass
        await log_fault(self._pipeline.hooks, fault, state.call)
        plugin = fault.hook.plugin if isinstance(fault, HookFailed) else "host"
        ran = (
            "The tool ran, and its result is withheld."
            if state.learnt.ran
            else "The tool did not run."
        )
        reason = f"{describe(fault)} {ran} Tell whoever runs this server."
        return Stop("refused", "hook_failed", reason, plugin).ending
