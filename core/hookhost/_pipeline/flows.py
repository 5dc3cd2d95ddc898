"""The order of the steps. `CallTask` runs one of these flows, and then the last two steps.

A flow returns how the call ended, or raises `Stop`.
"""

from collections.abc import Awaitable, Callable

from .._model.result import Result
from .._model.values import FrozenDict
from .._plugins.hooks import Hooks
from .._store.store import Store
from . import external
from .admit import Write, before_run, check, confirm, describe, join_session
from .execute import ending_of, run_tool
from .state import CallState, Ending, Stop
from .validate import validate
from .visibility import explain, refuse_if_hidden

Flow = Callable[[CallState, Hooks, Store], Awaitable[Ending | None]]


async def _admit(
    state: CallState, hooks: Hooks, store: Store, own_write: Write | None = None
) -> None:
    try:
        await validate(state)
    except Stop as stop:
        if stop.ending.status != "refused":
            await join_session(state, hooks)
            await explain(state, hooks)
        raise
    await join_session(state, hooks)
    await describe(state, hooks)
    await check(state, hooks)
    await refuse_if_hidden(state, hooks)  # Only now, as a guard's refusal says more.
    await confirm(state, hooks)
    await before_run(state, hooks, store, own_write)


async def whole_call(state: CallState, hooks: Hooks, store: Store) -> Ending:
    await _admit(state, hooks, store)
    return await run_tool(state, hooks)


async def intercepted_call(state: CallState, hooks: Hooks, store: Store) -> Ending:
    await _admit(state, hooks, store)
    return Ending("allowed", None, Result())


async def intercepted_result(result: Result, state: CallState, *_: object) -> Ending:
    state.learnt.ran = True
    await validate(state)
    return ending_of(result, "")


async def begin_call(ticket: str, state: CallState, hooks: Hooks, store: Store) -> None:
    """Returns no ending, so the last two steps wait for `end_call`."""
    saved = external.Saved(state, ticket)
    try:
        await _admit(state, hooks, store, saved.write)
    except BaseException:
        saved.withdraw(store)
        raise
    state.begun = True


async def end_call(
    ticket: str, result: Result | None, state: CallState, _hooks: Hooks, store: Store
) -> Ending:
    state.learnt.ran, state.cancellable = result is not None, False
    state.show_to_hooks(FrozenDict())
    await external.restore(state, store, ticket)
    if result is None:
        raise Stop("cancelled", "cancelled", "The tool did not run.", "door")
    return ending_of(result, state.call.provider)
