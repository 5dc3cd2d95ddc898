"""The hooks that refuse a frozen call, and the one way to freeze and to lift."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import attrs

from hookhost import (
    Call,
    Denied,
    Finding,
    HookhostError,
    Host,
    StoreError,
    Transaction,
    check_after_wait,
    hookimpl,
    new_id,
)

from . import _findings, _ledger
from ._dev import RealStore
from ._ledger import LIFTED, SET, Ledger, State
from ._value import MAX_REASON, Freeze, check_text, covers, refusal, to_data

_log = logging.getLogger("hookhost.freeze")
_MAX_IN_FORCE = 1000
_IN_FORCE = "hookhost_freeze.in_force"


class Freezes:
    """The plugin. Reach it as `host.plugins["hookhost_freeze"]`."""

    name = "hookhost_freeze"
    migrations = (_ledger.SCHEMA,)

    def __init__(self, host: Host) -> None:
        self._host = host
        self._real_store = RealStore(host) if host.dev else None
        self._ledgers: dict[Any, Ledger] = {}
        self._owed: dict[str, Freeze] = {}
        """Seen in a row and not yet in the log. They hold even if the row goes meanwhile."""

    async def freeze(
        self,
        *,
        by: str,
        actor: str | None = None,
        tool: str | None = None,
        reason: str | None = None,
        channel: str = "python",
    ) -> Freeze:
        """Refuse the calls of `actor` to the glob `tool`, by default all, from now on.

        `by` is a person whom the caller vouches for. Refused callers are told the `reason`. If the
        log cannot be signed here, the freeze still holds, and a process with the key records it.
        """
        check_text("name", by)
        check_text("channel", channel)
        for what, text in (("actor", actor), ("tool", tool)):
            if text is not None:
                check_text(what, text)
        if reason := " ".join((reason or "").split()) or None:
            check_text("reason", reason, MAX_REASON)
            try:
                reason = " ".join((await self._host.redact(reason)).split())[:MAX_REASON] or None
            except HookhostError:  # A broken redact hook may cost the reason, but not the freeze.
                reason = None

        def write(audit: Any, transaction: Transaction) -> Freeze:
            [(count,)] = transaction.query("SELECT COUNT(*) FROM freezes")
            if count >= _MAX_IN_FORCE and (actor or tool):
                raise Denied(f"{count:,} freezes are in force. Lift some, or freeze all calls.")
            at = datetime.fromtimestamp(transaction.now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            freeze = Freeze(
                id=freeze_id, actor=actor, tool=tool, reason=reason, by=by, at=at, channel=channel
            )
            transaction.shared.pop(_IN_FORCE, None)
            _ledger.add(transaction, freeze)
            if audit and _may_sign(audit, transaction, channel):
                audit.append(transaction, SET, to_data(freeze), actor=by)
            return freeze

        freeze_id, store, unsigned = new_id(), self._host.store, None
        if audit := self._host.plugins.get("audit"):
            try:
                return await store.write(functools.partial(write, audit))
            except Denied:
                raise
            except HookhostError as error:
                unsigned = error
        try:
            made = await store.write(functools.partial(write, None))
        except StoreError as error:
            raise StoreError(
                f"The freeze was not made. {error} While no server can write to the store, no call "
                "runs. Freeze again, or stop the servers, before it is back."
            ) from None
        if unsigned:
            _log.warning("The freeze holds, but cannot be put on record from here. %s", unsigned)
        return made

    async def lift(self, id: str, *, by: str, channel: str = "python") -> Freeze:
        """End one freeze for the person `by`, whom the caller vouches for. It needs the log's key.

        Raises `Denied` with the code `not_found` if it is not in force.
        """
        check_text("name", by)
        check_text("channel", channel)

        def write(transaction: Transaction) -> Freeze:
            audit = self._host.plugins.get("audit")
            if audit and not _may_sign(audit, transaction, channel):
                raise HookhostError(
                    "This store has no audit log yet, and lifting needs one. Run `hookhost key` "
                    "where the servers' key is to be, and lift it there."
                )
            self._record_owed(transaction)
            in_force = self._state(transaction).in_force
            if not (freeze := next((each for each in in_force if each.id == id), None)):
                raise Denied("That freeze is not in force. It may be lifted.", code="not_found")
            transaction.shared.pop(_IN_FORCE, None)
            _ledger.remove(transaction, freeze)
            if audit:
                data = {"id": id, "actor": freeze.actor, "tool": freeze.tool, "channel": channel}
                audit.append(transaction, LIFTED, data, actor=by)
            return freeze

        return await self._host.store.write(write)

    async def in_force(self) -> list[Freeze]:
        """Every freeze that holds now, oldest first."""
        return list((await self._host.store.read(self._state)).in_force)

    async def warnings(self, freeze: Freeze) -> list[str]:
        """Sentences for whoever made it: its actor or tool looks mistyped, or calls got past it."""
        return await _findings.warnings(self._host, freeze)

    def check(self, transaction: Transaction, call: Call) -> None:
        """In a read or a write, raise `Denied` with the code `frozen` if the call is frozen."""
        _refuse_if_covered(call, self._state(transaction).in_force)

    async def _refuse_if_frozen(self, call: Call) -> None:
        """As `check`, in a read of its own."""
        store = self._host.store
        if store.path is None or os.path.lexists(store.path):
            await store.read(lambda transaction: self.check(transaction, call))

    def _admit(self, call: Call, transaction: Transaction) -> None:
        """Calls that share a commit share one query. No other process can freeze meanwhile."""
        if _IN_FORCE not in transaction.shared:
            transaction.shared[_IN_FORCE] = self._state(transaction).in_force
        _refuse_if_covered(call, transaction.shared[_IN_FORCE])

    def _state(self, transaction: Transaction) -> State:
        audit = self._host.plugins.get("audit")
        if (ledger := self._ledgers.get(audit)) is None:  # A reload may replace that plugin.
            self._ledgers = {audit: (ledger := Ledger(audit))}
        state = ledger.read(transaction)
        if state.unrecorded or self._owed:
            seen = {freeze.id: freeze for freeze in state.unrecorded} | self._owed
            self._owed = owed = {n: each for n, each in seen.items() if n not in state.recorded}
            others = [freeze for freeze in state.in_force if freeze.id not in owed]
            return attrs.evolve(state, in_force=(*others, *owed.values()))
        return state

    def _record_owed(self, transaction: Transaction) -> None:
        """We cannot know who wrote a row. So the record says that the name is as reported."""
        self._state(transaction)
        if audit := self._host.plugins.get("audit"):
            for freeze in self._owed.values():
                data = to_data(freeze) | {"reported": {"by": freeze.by, "at": freeze.at}}
                audit.append(transaction, SET, data, actor=f"{freeze.by} (as reported)")

    @hookimpl
    async def check_call(self, call: Call) -> None:
        """Only to spare a person the question. `before_run` is what refuses every frozen call."""
        if not self._host.may_ask(call):
            return
        if self._real_store:
            _refuse_if_covered(call, await self._real_store.in_force())
        await self._refuse_if_frozen(call)

    @hookimpl(tryfirst=True)
    async def before_run(self, call: Call) -> Callable[[Transaction], None] | None:
        """In the commit that lets the call run, so that no call is admitted after a freeze."""
        if self._real_store:
            _refuse_if_covered(call, await self._real_store.in_force())
        check_after_wait(functools.partial(self._refuse_if_frozen, call))
        if "audit" in self._host.plugins:
            return functools.partial(self._admit, call)
        await self._refuse_if_frozen(call)  # There may be no commit to join.
        return None

    @hookimpl
    async def after_call(self) -> Callable[[Transaction], None] | None:
        return self._record_owed if self._owed else None

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if (state := await self._host.store.read(self._state)).unrecorded:
            with contextlib.suppress(HookhostError):
                if await self._host.store.read(self._host.plugins["audit"].may_begin):
                    await self._host.store.write(self._record_owed)
                state = await self._host.store.read(self._state)
        return await _findings.findings(self._host, state)

    @hookimpl
    async def stop(self) -> None:
        if self._real_store:
            await self._real_store.close()


def _may_sign(audit: Any, transaction: Transaction, channel: str) -> bool:
    """A terminal far from the servers must not begin their log with a key of its own."""
    return channel != "terminal" or bool(audit.may_begin(transaction))


def _refuse_if_covered(call: Call, freezes: tuple[Freeze, ...]) -> None:
    for freeze in freezes:
        if covers(freeze, call.actor, call.tool):
            call.note("freeze", freeze.id)
            raise refusal(freeze)
