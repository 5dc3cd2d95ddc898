"""One call to a context tool: the consent that it has, and the records that it leaves."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from hookhost import Call, Denied, Host, Transaction
from hookhost_approval import terminal_command

from . import _grants, _vault
from ._grants import TOP_LEVEL, ConsentGrant, stamp
from ._proof import Proofs

_SUGGESTED_DAYS = 90


class Need(NamedTuple):
    """The consent that a step needs. A `purpose` of None matches any."""

    operation: str
    subject: str
    purpose: str | None = None
    level: int = 0


@attrs.frozen
class Visit:
    host: Host
    call: Call
    arguments: Mapping[str, Any]
    proofs: Proofs

    def grants(self, transaction: Transaction, need: Need) -> list[ConsentGrant]:
        """The live grants that cover the need, whatever its level. Raises when there are none."""
        held = _grants.find(transaction, subject_id=need.subject, grantee_id=self.call.actor)
        faults = [(grant, self._faults(transaction, grant, need)) for grant in held]
        if live := [grant for grant, wrong in faults if not wrong]:
            return live
        # The same words whether or not the subject exists, or has grants for others.
        cause = f"no grant has this subject_id and the grantee_id {self.call.actor!r}"
        if held:
            nearest, wrong = min(reversed(faults), key=lambda pair: len(pair[1]))
            cause = f"in the nearest grant, {nearest.grant_id!r}, {' and '.join(wrong)}"
        raise Denied(
            f"There is no consent to {need.operation} for {need.subject!r}: {cause}. "
            + self.advice(transaction, need),
            code="consent_required",
        )

    def _faults(self, transaction: Transaction, grant: ConsentGrant, need: Need) -> list[str]:
        faults = []
        if need.purpose is not None and need.purpose != grant.purpose:
            faults.append(f"purpose is {grant.purpose!r}")
        if need.operation not in grant.operations:
            faults.append(f"operations lacks {need.operation}")
        if grant.revocation_status != "active":
            faults.append(f"revocation_status is {grant.revocation_status}")
        elif (status := _grants.status(grant, transaction.now)) != "active":
            # Never taken for live: under a clock that is behind, an expired grant looks the same.
            early = "granted_at is yet to come (if a wrong clock set it, revoke it and grant anew)"
            faults.append("expires_at has passed" if status == "expired" else early)
        if faults or self.proofs.proven(transaction, [_grants.row_of(attrs.asdict(grant))]):
            return faults
        return ["its row disagrees with the audit log"]

    def ceiling(self, transaction: Transaction, need: Need) -> int:
        """The highest level that consent allows. Raises when there is no consent at all."""
        if self.host.dev or need.subject == _vault.NOBODY:
            return TOP_LEVEL
        return max(grant.classification_max for grant in self.grants(transaction, need))

    def require(self, transaction: Transaction, need: Need) -> None:
        """Raise unless consent covers the need, at its level."""
        if need.level > (ceiling := self.ceiling(transaction, need)):
            raise Denied(
                f"This is level {need.level}, and the grant for {need.subject!r} has "
                f"classification_max {ceiling}. {self.advice(transaction, need)}",
                code="classification_blocked",
            )

    def readable(
        self, transaction: Transaction, among: Sequence[str] | None = None
    ) -> dict[str, int]:
        """The subjects that this call may query, each with the lower of request and grant."""
        if self.host.dev:
            sql = f"SELECT subject, {TOP_LEVEL} FROM context_subjects WHERE facts > 0"
            levels = [row for row in transaction.query(sql) if among is None or row[0] in among]
        else:
            where = (
                "grantee_id = ? AND purpose = ? AND revocation_status = 'active' "
                "AND granted_at <= ? AND expires_at > ? AND operations LIKE '%query%'"
            )
            params = self.call.actor, self.arguments["purpose"], transaction.now, transaction.now
            rows = _grants.rows(transaction, where, *params) if among is None else []
            for marks, some in _vault.chunks(among or ()):
                named = f"{where} AND subject_id IN ({marks})"
                rows += _grants.rows(transaction, named, *params, *some)
            proven = self.proofs.proven(transaction, rows)
            levels = [(row.subject_id, row.classification_max) for row in proven]
        # Sorted, so that the highest of a subject's grants comes last.
        return {
            name: min(level, self.arguments["classification_max"]) for name, level in sorted(levels)
        }

    def advice(self, transaction: Transaction, need: Need) -> str:
        operation, subject, purpose, level = need
        if purpose is not None and not _grants.is_specific(purpose):
            return "No grant can have a blank or catch-all purpose. Name the one use you have."
        if self.host.store.in_memory:
            return "The store is in memory, so only add_consent_grant in Python can grant it."
        command = terminal_command(
            self.host,
            *("consent", "grant", "--subject", subject, "--grantee", self.call.actor),
            *("--purpose", purpose or self.call.tool, "--operations", operation),
            *("--classification-max", str(min(level, TOP_LEVEL))),
            *("--expires", stamp(transaction.now + _SUGGESTED_DAYS * 86400)[:10]),
        )
        return (
            "No tool can grant consent. Ask the person to run this in their own terminal, and do "
            f"not run it yourself:\n{command}"
        )

    def record(self, transaction: Transaction, kind: str, **data: Any) -> None:
        """Append to the audit log. A record is kept for good, so it never holds content."""
        self.host.plugins["audit"].append(transaction, kind, data, call=self.call)

    def record_read(
        self,
        transaction: Transaction,
        kind: str,
        operation: str,
        levels: Mapping[str, int],
        purpose: str | None,
        **data: Any,
    ) -> None:
        """Record what is about to leave, in the commit that finds the consent still there."""
        call = self.call
        levels = {name: level for name, level in levels.items() if name != _vault.NOBODY}
        for name, level in levels.items():
            self.require(transaction, Need(operation, name, purpose, level))
            _vault.add_read(transaction, name, call.id, call.actor, call.tool, purpose)
        self.record(transaction, kind, subjects=levels, purpose=purpose, **data)
