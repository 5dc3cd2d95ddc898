"""The hooks: look before anyone is asked, charge before the tool runs, settle afterwards."""

import asyncio
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence

from hookhost import Call, Denied, Finding, Host, Outcome, Transaction, hookimpl

from ._ledger import TABLES, Charge, Slot, Slots, release, renew
from ._process import machine_name
from ._rules import Settings, argument_name, limits_of
from ._sweep import Sweeper

_log = logging.getLogger("hookhost.ratelimit")
_TEND_SECONDS = 1.0

Claims = list[Charge | Slot]
Write = Callable[[Transaction], None]


class RateLimit:
    """Refuses a call that would exceed a rule of `[ratelimit]`."""

    migrations = (TABLES,)

    def __init__(self, settings: Settings, host: Host) -> None:
        self._host = host
        self._limits = limits = limits_of(settings.rules)
        self._limits_on = functools.lru_cache(1024)(
            lambda tool: [limit for limit in limits if limit.covers(tool)]
        )
        # Under a site's limits, another --actor must not bring a fresh budget.
        site = host.site
        is_claimed = site and site.file_of("ratelimit") and not site.opens("host.actor")
        self._true_names = {host.actor: f"account:{site.home}"} if site and is_claimed else {}
        machine = machine_name(local_store=host.store.path is not None)
        self._slots = Slots(machine, settings.lease, host.settings.tool_timeout)
        self._open: dict[Call, Claims] = {}
        self._renewing: asyncio.Task[None] | None = None
        self._sweeper = Sweeper(max((limit.window for limit in limits), default=0), settings.lease)
        self._to_repair: set[str] = set()
        """Buckets with rows ahead of the clock. A refusal is undone, so `after_call` repairs."""

    @hookimpl
    async def start(self) -> None:
        if any(not limit.window for limit in self._limits):
            self._renewing = asyncio.create_task(self._tend_slots())

    @hookimpl
    async def stop(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])

    @hookimpl
    async def guarded_tools(self) -> list[str]:
        return sorted({pattern for limit in self._limits for pattern in limit.tools})

    @hookimpl(trylast=True)
    async def check_call(self, call: Call) -> None:
        # The charge decides. This look only spares a person a pointless question.
        if self._host.may_ask(call) and (claims := self._claims(call)):
            await self._host.store.read(functools.partial(self._insist_on_room, claims))

    @hookimpl
    async def before_run(self, call: Call) -> Write | None:
        if not (claims := self._claims(call)):
            return None
        if not call.external:  # That may end in another process, or never.
            self._open[call] = claims
        return functools.partial(self._charge, claims)

    @hookimpl
    async def after_call(self, call: Call, outcome: Outcome) -> Write | None:
        if outcome.still_running is not None and call in self._open:
            outcome.still_running.add_done_callback(lambda _: self._release_late(call))
            return None
        claims = self._claims(call) if call.external else self._open.pop(call, [])
        admitted = outcome.ran or outcome.status == "allowed"
        by_us = self._host.plugins.get(outcome.plugin or "") is self
        if not admitted and by_us and outcome.code == "rate_limited":
            return self._repair_for(call)
        slots = self._end_slots(claims, admitted=admitted)
        # Also when the charge seems to have failed: it may have committed after its time was up.
        due = slots if admitted or call.external else claims
        return functools.partial(_give_back, due) if due else None

    def _end_slots(self, claims: Claims, *, admitted: bool) -> list[Slot]:
        """From now on they count for nothing here, even if the store cannot be told yet."""
        slots = [claim for claim in claims if isinstance(claim, Slot)]
        for slot in slots:
            if admitted or slot.taken:
                self._slots.ended.add((slot.bucket, slot.call_id))
        return slots

    def _release_late(self, call: Call) -> None:
        """Free the slots of a tool that ran on in its thread after its call had ended."""
        if slots := self._end_slots(self._open.pop(call), admitted=True):
            self._host.store.write_eventually(functools.partial(_give_back, slots)).cancel()

    def _repair_for(self, call: Call) -> Write | None:
        due = self._to_repair and [c for c in self._claims(call) if c.bucket in self._to_repair]
        if not due:
            return None
        self._to_repair.difference_update(claim.bucket for claim in due)

        def repair(transaction: Transaction) -> None:
            for claim in due:
                claim.repair(transaction)

        return repair

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if not self._limits:
            return [Finding("warning", "No rate limit is set.", "Add a [[ratelimit.rules]] table.")]
        return list(self._unknown_arguments()) or [
            Finding("ok", f"Limit: {limit}.") for limit in self._limits
        ]

    def _unknown_arguments(self) -> Iterator[Finding]:
        for limit in self._limits:
            schemas = [t.input_schema for t in self._host.tools.values() if limit.covers(t.name)]
            for name in filter(None, map(argument_name, limit.per)):
                if schemas and not any(name in s.get("properties", [name]) for s in schemas):
                    message = f"No tool under the limit of {limit} has the argument {name!r}."
                    yield Finding("warning", message, "Correct its name in `per`.")

    def _claims(self, call: Call) -> Claims:
        # Nobody renews the slot of an external call, and it must outlive this process.
        slots, actor = self._slots, self._true_names.get(call.actor, call.actor)
        machine, lease = (
            ("", slots.external_lease) if call.external else (slots.machine, slots.lease)
        )
        return [
            Charge(limit, limit.bucket(call, actor), call.id)
            if limit.window
            else Slot(limit, limit.bucket(call, actor), call.id, machine, lease, slots)
            for limit in self._limits_on(call.tool)
        ]

    def _charge(self, claims: Claims, transaction: Transaction) -> None:
        self._insist_on_room(claims, transaction)
        self._sweeper.before_adding(len(claims), transaction)
        for claim in claims:
            claim.take(transaction)

    def _insist_on_room(self, claims: Claims, transaction: Transaction) -> None:
        wait, limit = max((claim.wait(transaction), claim.limit) for claim in claims)
        if not wait:
            return
        self._to_repair.update(claim.bucket for claim in claims if claim.needs_repair)
        advice = f"Try again in {math.ceil(wait)} s."
        if not limit.window:
            advice = "Try again when one of those calls has ended."
        elif any(isinstance(claim, Charge) and claim.ahead_until for claim in claims):
            advice += " The store's clock has been set back since those calls."
        raise Denied(
            f"The limit of {limit} is reached. {advice}",
            code="rate_limited",
            retry_after=math.ceil(wait * 1000) / 1000,
        )

    async def _tend_slots(self) -> None:
        """Renew the slots of running calls, and free those that a fault of the store left held."""
        period, renewed_at, failing = self._slots.lease / 4, time.monotonic(), False
        while True:
            await asyncio.sleep(min(period, _TEND_SECONDS))
            tick = time.monotonic()
            try:
                if tick - renewed_at >= period or period <= _TEND_SECONDS:
                    if slots := [
                        c for cs in self._open.values() for c in cs if isinstance(c, Slot)
                    ]:
                        await self._host.store.write(functools.partial(renew, slots))
                    renewed_at = tick
                if ended := frozenset(self._slots.ended):
                    await self._host.store.write(functools.partial(release, ended))
                    self._slots.ended -= ended
                failing = False
            except Exception as error:  # Ending here would let every later lease lapse.
                if not failing:
                    _log.warning("Could not renew or free the slots of calls: %s", error)
                failing = True


def _give_back(claims: Sequence[Charge | Slot], transaction: Transaction) -> None:
    for claim in claims:
        claim.give_back(transaction)
