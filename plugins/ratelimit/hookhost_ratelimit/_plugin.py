"""The hooks: look before anyone is asked, charge before the tool runs, settle afterwards."""

import asyncio
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence

from hookhost import Call, Denied, Finding, Host, Outcome, Transaction, hookimpl

from ._ledger import SWEEP_ROWS, TABLES, Charge, Slot, renew, sweep
from ._process import machine_name
from ._rules import Settings, argument_name, limits_of

_log = logging.getLogger("hookhost.ratelimit")
_SWEEP_SECONDS = 60

Claims = list[Charge | Slot]
Write = Callable[[Transaction], None]


class RateLimit:
    """Refuses a call that would exceed a rule of `[ratelimit]`."""

    migrations = (TABLES,)

    def __init__(self, settings: Settings, host: Host) -> None:
        self._host, self._lease = host, settings.lease
        self._limits = limits = limits_of(settings.rules)
        self._limits_on = functools.lru_cache(1024)(
            lambda tool: [limit for limit in limits if limit.covers(tool)]
        )
        self._machine = machine_name(local_store=host.store.path is not None)
        self._open: dict[Call, Claims] = {}
        self._renewing: asyncio.Task[None] | None = None
        self._swept_at, self._unswept = 0.0, 0

    @hookimpl
    async def start(self) -> None:
        if any(not limit.window for limit in self._limits):
            self._renewing = asyncio.create_task(self._renew_leases())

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
        if self._host.asks and (claims := self._claims(call)):
            await self._host.store.read(functools.partial(_insist_on_room, claims))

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
        if outcome.ran or outcome.status == "allowed" or call.external:
            claims = [claim for claim in claims if isinstance(claim, Slot)]
        elif (
            outcome.code == "rate_limited" and self._host.plugins.get(outcome.plugin or "") is self
        ):
            return None
        # Also when the charge seems to have failed: it may have committed after its time was up.
        return functools.partial(_give_back, claims) if claims else None

    def _release_late(self, call: Call) -> None:
        """Free the slots of a tool that ran on in its thread after its call had ended."""
        if slots := [claim for claim in self._open.pop(call) if isinstance(claim, Slot)]:
            self._host.store.write_eventually(functools.partial(_give_back, slots)).cancel()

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
        machine = "" if call.external else self._machine
        lease = self._host.settings.tool_timeout if call.external else self._lease
        return [
            Charge(limit, limit.bucket(call), call.id)
            if limit.window
            else Slot(limit, limit.bucket(call), call.id, machine, lease)
            for limit in self._limits_on(call.tool)
        ]

    def _charge(self, claims: Claims, transaction: Transaction) -> None:
        _insist_on_room(claims, transaction)
        for claim in claims:
            claim.take(transaction)
        self._unswept += len(claims)
        overdue = abs(transaction.now - self._swept_at) > _SWEEP_SECONDS
        if overdue or self._unswept >= SWEEP_ROWS // 4:
            sweep(transaction)
            self._swept_at, self._unswept = transaction.now, 0

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(self._lease / 4)
            if slots := [c for held in self._open.values() for c in held if isinstance(c, Slot)]:
                try:
                    await self._host.store.write(functools.partial(renew, slots))
                except Exception as error:  # Ending here would let every later lease lapse.
                    _log.warning("Could not renew the slots of the calls in flight: %s", error)


def _insist_on_room(claims: Claims, transaction: Transaction) -> None:
    wait, limit = max((claim.wait(transaction), claim.limit) for claim in claims)
    if not wait:
        return
    advice = f"Try again in {math.ceil(wait)} s."
    if not limit.window:
        advice = "Try again when one of those calls has ended."
    elif wait > limit.window + 1:
        advice += " The store's clock has been set back since those calls."
    raise Denied(
        f"The limit of {limit} is reached. {advice}",
        code="rate_limited",
        retry_after=math.ceil(wait * 1000) / 1000,
    )


def _give_back(claims: Sequence[Charge | Slot], transaction: Transaction) -> None:
    for claim in claims:
        claim.give_back(transaction)
