"""The steps from `describe_call` to `before_run`. Each returns, or ends the call."""

import inspect
from collections.abc import Callable
from typing import Any

import attrs

from .._model.effect import Effect
from .._model.errors import Denied, HookhostError
from .._model.result import Result
from .._model.text import is_name
from .._model.values import Validated
from .._plugins.hooks import Hook, HookFailed, Hooks
from .._runtime.deadlines import Deadline, is_own_cancellation
from .._store.store import Store
from .._store.transaction import Transaction, apply
from .state import CallState, Stop, refusal

Write = Callable[[Transaction], object]
MAX_EFFECTS = 10_000


class Repeated(Exception):
    """The door has made this call again with the person's answer. That attempt will finish it."""


async def join_session(state: CallState, hooks: Hooks) -> None:
    """A session that the door gave is kept, since it may come from a token."""
    for hook in () if state.caller.session else hooks["identify_session"]:
        if (session := await _run_guard(state, hook)) is not None:
            if not is_name(session):
                raise hook.wrong_return(session, "return the name of a session, or None")
            state.session, state.call = session, attrs.evolve(state.call, session=session)
            return


async def describe(state: CallState, hooks: Hooks) -> None:
    """Gather what the call would do, and then have it put into the form that guards judge."""
    learnt = state.learnt
    for hook in hooks["describe_call"]:
        if (value := await _run_guard(state, hook)) is not None:
            learnt.effects += _as_effects(hook, value)
    for hook in hooks["resolve_effects"]:
        learnt.effects = _as_effects(hook, await _run_guard(state, hook))
    if len(learnt.effects) > MAX_EFFECTS:
        reason = f"The call has more than {MAX_EFFECTS:,} effects. Do less in one call."
        raise Stop("refused", "denied", reason, "host")


def _as_effects(hook: Hook, value: object) -> tuple[Effect, ...]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise hook.wrong_return(value, "return a list of Effect")
    for item in value:
        if not isinstance(item, Effect):
            raise hook.wrong_return(item, "return a list of Effect")
    return tuple(value)


async def check(state: CallState, hooks: Hooks) -> None:
    for hook in hooks["check_call"]:
        if (value := await _run_guard(state, hook)) is not None:
            raise hook.wrong_return(value, "return None or raise Denied")


async def confirm(state: CallState, hooks: Hooks) -> None:
    """Every hook runs and can refuse, and every reason for approval must be covered by one."""
    for hook in hooks["confirm_call"]:
        try:
            await _confirm_with(state, hook)
        except (Stop, HookFailed):
            if state.client.postponed is None:
                _hold_arguments(state)
                raise
        # Whatever the hook made of being interrupted, it has had no answer.
        if state.client.postponed is not None:
            _hold_arguments(state)
            if await state.client.postponed.repeated() is True:
                raise Repeated
            raise Stop("refused", "approval_required", "Nobody answered the question.", hook.plugin)
    _require_approvals(state)


def _hold_arguments(state: CallState) -> None:
    if isinstance(state.arguments, Validated) and state.arguments.generated:
        state.held.keep(state.as_sent(), state.call.arguments)


async def _confirm_with(state: CallState, hook: Hook) -> None:
    client, approvals = state.client, state.approvals
    questions: list[tuple[Any, tuple[str, ...]]] = []
    client.questions = questions
    try:
        # Its own deadline, so that a question which it leaves open cannot pause a later hook's.
        with Deadline() as client.deadline:
            value = await _run_guard(state, hook, client.ask, deadline=client.deadline)
    finally:
        client.deadline = client.questions = None
    # `if ask(...):` without `await` is always true, and must not pass for the person's yes.
    if forgotten := [q for q, _ in questions if inspect.getcoroutinestate(q) == "CORO_CREATED"]:
        for question in forgotten:
            question.close()
        raise HookFailed(hook, HookhostError("it did not await ask(...)"))
    if value is True and client.postponed is None:
        covered = questions[-1][1] if questions else approvals.reasons
        approvals.approved = {*(approvals.approved or ()), *covered}
    elif value is not None:
        raise hook.wrong_return(value, "return True or None, or raise Denied")


async def before_run(
    state: CallState, hooks: Hooks, store: Store, own_write: Write | None = None
) -> None:
    """Run the hooks, and commit their writes, then the host's own, as one transaction.

    That way no charge or approval is spent on a call that another write refuses.
    """
    writes = []
    for hook in hooks["before_run"]:
        if callable(value := await _run_guard(state, hook)):
            writes.append((hook, value))
        elif value is not None:
            raise hook.wrong_return(value, "return None or a write, or raise Denied")
    _require_approvals(state)
    if writes or own_write:
        await _commit(state, store, writes, own_write)
        _require_approvals(state)
    state.halt_if_cancelled()


async def _commit(
    state: CallState, store: Store, writes: list[tuple[Hook, Write]], own_write: Write | None
) -> None:
    # A fault of the store itself is blamed on the last plugin that needed it.
    blamed = writes[-1][0] if writes else None

    def together(transaction: Transaction) -> None:
        nonlocal blamed
        for blamed, write in writes:
            if _says_no(value := apply(write, transaction)):
                raise blamed.wrong_return(value, "refuse, in a write too, by raising Denied")
        _require_approvals(state)
        if own_write is not None:
            own_write(transaction)

    state.halt_if_cancelled()
    try:
        await state.deadline.limit(state.settings.hook_timeout, store.write(together))
    except BaseException as error:
        if isinstance(error, Stop | HookFailed) or is_own_cancellation(error) or blamed is None:
            raise
        if isinstance(error, Denied):
            raise refusal(error, blamed.plugin) from None
        raise HookFailed(blamed, error) from error


def _says_no(value: object) -> bool:
    """Whether a write's return value looks like a refusal. Rows or an id are harmless."""
    if value is None or isinstance(value, list):
        return False
    if isinstance(value, tuple):
        return any(item is False for item in value)
    is_error = isinstance(value, BaseException) or (isinstance(value, Result) and value.is_error)
    return is_error or callable(value) or not value


async def _run_guard(
    state: CallState, hook: Hook, *more: Any, deadline: Deadline | None = None
) -> Any:
    state.halt_if_cancelled()
    try:
        return await hook.run(deadline or state.deadline, state.call, *more)
    except Denied as denied:
        raise refusal(denied, hook.plugin) from None


def _require_approvals(state: CallState) -> None:
    try:
        if state.approvals.reasons:
            state.approvals.check()
    except Denied as denied:
        raise refusal(denied, "host") from None
