"""Runs one call in a task of its own, so that it has one result and one outcome."""

import asyncio

import attrs

from .._model.errors import describe
from .._model.result import Result, error_result
from .._plugins.hooks import HookFailed, Hooks
from .._programs.environment import ProgramRules
from .._runtime.deadlines import Deadline
from .._store.store import Store
from .admit import Repeated
from .finish import after_call, filter_result
from .flows import Flow
from .redact import log_fault
from .state import CallState, Ending, Stop

REPEATED = error_result("cancelled", "The call was repeated with an answer.", "host")


@attrs.frozen
class Pipeline:
    """What the calls of one host share."""

    hooks: Hooks
    store: Store
    programs: ProgramRules
    calls: "set[CallTask]" = attrs.Factory(set)
    """Those that are under way."""


class CallTask:
    """The task is cancelled at most once, and never during the last two steps. So those run
    whatever becomes of the request that started the call."""

    def __init__(self, flow: Flow, state: CallState, pipeline: Pipeline) -> None:
        self._state, self._pipeline = state, pipeline
        # Awaiting this future, and not the task, shields the task and wakes the door sooner.
        self._reply: asyncio.Future[Result | None] = asyncio.Future()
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
        if not self._reply.done():
            self._reply.set_result(reply)

    async def _attempt(self, flow: Flow) -> Ending | None:
        """Run the flow, and turn whatever it raises into an ending."""
        state = self._state
        state.cancellable = True
        try:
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
        ran = "The tool ran, and its result is withheld." if state.ran else "The tool did not run."
        reason = f"{describe(fault)} {ran} Tell whoever runs this server."
        return Stop("refused", "hook_failed", reason, plugin).ending
