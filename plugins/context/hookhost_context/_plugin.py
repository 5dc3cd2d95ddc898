"""The hooks of the context plugin, and its Python API."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from hookhost import (
    Ask,
    Call,
    Denied,
    Finding,
    Host,
    Outcome,
    Result,
    Tool,
    Transaction,
    hookimpl,
)

from . import _envelope, _grants, _reviews, _vault
from ._admin import Admin
from ._grants import ConsentGrant
from ._proof import Proofs
from ._tools import TOOLS
from ._visit import Visit

MAX_CHARS = 2**20
_BARRIERS = {
    "crisis": 1,
    "classification_blocked": 2,
    "consent_required": 3,
    "integrity_error": 4,
    "provenance_required": 5,
}


class Context:
    """The plugin. Reach it as `host.plugins["context"]`."""

    requires = ("audit", "approval", "screen")
    needs_crisis_barrier = True
    migrations = (_grants.SCHEMA + _vault.SCHEMA,)

    def __init__(self, host: Host) -> None:
        self._host, self._admin = host, Admin(host, "python", host.actor)
        self._declared: set[str] = set()
        self._proofs = Proofs(host)

    def add_consent_grant(self, grant: ConsentGrant) -> None:
        """Store a grant and its receipt. It blocks, and works whether or not the host has started.

        A program may add the same grant at each start. Any other reuse of an id, and a grant that
        has been revoked since, raises `HookhostError`.
        """

        def write(transaction: Transaction) -> None:
            stored = _grants.find(transaction, grant_id=grant.grant_id)
            terms = [_terms(one, transaction.now) for one in (grant, *stored)]
            if grant.grant_id in self._declared or terms[1:] != terms[:1]:
                self._admin.grant(transaction, grant)

        self._write_now(write)
        self._declared.add(grant.grant_id)

    def revoke_consent_grant(self, grant_id: str) -> None:
        """End a grant at once. Raises `HookhostError` if it is unknown or revoked already."""
        self._write_now(lambda transaction: self._admin.revoke(transaction, grant_id))

    def _write_now(self, function: Callable[[Transaction], object]) -> None:
        async def write() -> None:
            await self._host.store.write(function)

        # A thread of its own, as the caller's may be running an event loop already.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, write()).result()

    @hookimpl
    async def register_tools(self) -> list[Tool]:
        return [
            Tool(
                name,
                self._run,
                description=tool.description,
                input_schema=tool.schema(),
                read_only=tool.read_only,
                sensitive=True,
                annotations={"destructiveHint": False, "openWorldHint": False},
            )
            for name, tool in TOOLS.items()
        ]

    async def _run(self, arguments: dict[str, Any], call: Call) -> dict[str, Any]:
        return await TOOLS[call.tool].run(Visit(self._host, call, arguments, self._proofs))

    @hookimpl
    async def check_call(self, call: Call) -> None:
        """Refuses early, so that nobody is asked or charged. The tool checks again."""
        if call.provider != "context":
            return
        if "actor" in call.arguments:
            call.note("claimed_actor", call.arguments["actor"])
        if len(json.dumps(call.arguments, ensure_ascii=False)) > MAX_CHARS:
            raise Denied(
                f"The arguments are over {MAX_CHARS:,} characters. Store smaller pieces.",
                code="invalid_arguments",
            )
        if admit := TOOLS[call.tool].admit:
            visit = Visit(self._host, call, call.arguments, self._proofs)
            await self._host.store.read(lambda transaction: admit(visit, transaction))

    def hookhost_may_ask(self, call: Call) -> bool:
        return (call.provider, call.tool) == ("context", "review")

    @hookimpl
    async def confirm_call(self, call: Call, ask: Ask) -> None:
        if self.hookhost_may_ask(call):
            await _reviews.confirm(Visit(self._host, call, call.arguments, self._proofs), ask)

    @hookimpl
    async def filter_result(self, call: Call, result: Result) -> Result | None:
        return _envelope.finish(self._host, call, result) if call.provider == "context" else None

    @hookimpl
    async def after_call(
        self, call: Call, outcome: Outcome
    ) -> Callable[[Transaction], None] | None:
        if call.provider != "context":
            return None
        visit = Visit(self._host, call, call.arguments, self._proofs)
        if barrier := _BARRIERS.get(outcome.code or ""):
            return lambda t: visit.record(
                t, "barrier.triggered", barrier=barrier, code=outcome.code
            )
        if outcome.code == "reserved_event_type":
            return lambda t: visit.record(t, "commit.rejected", code=outcome.code)
        return None

    @hookimpl
    async def check_health(self) -> list[Finding]:
        def count(transaction: Transaction) -> int:
            grants = _grants.find(transaction, revocation_status="active")
            return sum(_grants.status(grant, transaction.now) == "active" for grant in grants)

        if ids := sorted(await self._host.store.read(self._proofs.unproven)):
            said = f"Grants that disagree with the audit log are ignored: {', '.join(ids[:5])}."
            return [Finding("problem", said, "Find out who can write to the store.")]
        if live := await self._host.store.read(count):
            return [Finding("ok", f"Live consent grants: {live}.")]
        message = "There is no live consent grant, so no fact can be stored or read."
        return [Finding("warning", message, "Run `hookhost consent grant`.")]


def _terms(grant: ConsentGrant, now: float) -> ConsentGrant:
    """Once a grant has begun, it does not matter when."""
    return grant if _grants.status(grant, now) == "future" else attrs.evolve(grant, granted_at=None)
