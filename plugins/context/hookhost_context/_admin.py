"""What a person does, and no tool can: grant, revoke, export and erase. Each leaves a record."""

from typing import Any

import attrs

from hookhost import HookhostError, Host, Transaction

from . import _grants, _proof, _vault
from ._envelope import bare, urn
from ._grants import ConsentGrant


@attrs.frozen
class Admin:
    """Its methods run inside a write. Those that change anything return the record's audit id."""

    host: Host
    channel: str
    actor: str

    def _record(self, transaction: Transaction, kind: str, **data: Any) -> str:
        transaction.durable()
        audit, data = self.host.plugins["audit"], {**data, "channel": self.channel}
        return urn(audit.append(transaction, kind, data, actor=self.actor))

    def grant(self, transaction: Transaction, grant: ConsentGrant) -> str:
        require_new_id(transaction, grant)
        stored = _grants.insert(transaction, grant)
        return self._record(transaction, _proof.GRANTED, **_grants.to_json(stored))

    def revoke(self, transaction: Transaction, grant_id: str) -> str:
        found = _grants.find(transaction, grant_id=grant_id) if grant_id.isprintable() else []
        if not found or self._is_revoked(transaction, found[0]):
            cause = "is revoked already" if found else "does not exist"
            raise HookhostError(
                f"The grant {grant_id[:80]!r} {cause}. See `hookhost consent list`."
            )
        _grants.revoke(transaction, grant_id)
        subject = found[0].subject_id
        return self._record(transaction, _proof.REVOKED, grant_id=grant_id, subject_id=subject)

    def _is_revoked(self, transaction: Transaction, grant: ConsentGrant) -> bool:
        return grant.revocation_status == "revoked" and _proof.is_revoked(
            self.host, transaction, grant.grant_id
        )

    def erase(self, transaction: Transaction, subject: str) -> tuple[int, str]:
        """Also revokes the subject's grants, so that nothing new can be stored."""
        require_known(transaction, subject)
        for grant in _grants.find(transaction, subject_id=subject):
            if not self._is_revoked(transaction, grant):
                self.revoke(transaction, grant.grant_id)
        count = _vault.shred(transaction, subject)
        if self.host.store.path:
            _vault.rewrite_keys(transaction)
        return count, self._record(
            transaction, "erasure.complete", subject_id=subject, entries=count
        )

    def record_export(self, transaction: Transaction, subject: str, entries: int) -> str:
        audit_id = self._record(transaction, "export.complete", subject_id=subject, entries=entries)
        _vault.add_read(transaction, subject, bare(audit_id), self.actor, "export", None)
        return audit_id


def require_new_id(transaction: Transaction, grant: ConsentGrant) -> None:
    for old in _grants.find(transaction, grant_id=grant.grant_id):
        status = _grants.status(old, transaction.now)
        raise HookhostError(
            f"A grant with the id {old.grant_id!r} exists ({status}). "
            "A grant is never changed or renewed: choose a new id."
        )


def require_known(transaction: Transaction, subject: str) -> None:
    """A mistyped subject must not read as a finished erasure or an empty export."""
    if not (subject and subject.isprintable() and _grants.find(transaction, subject_id=subject)):
        raise HookhostError(
            f"This store has never had a subject {subject[:80]!r}. `hookhost consent list` shows "
            "the subjects; use the same --config as the server."
        )


def everything_about(transaction: Transaction, subject: str) -> dict[str, Any]:
    require_known(transaction, subject)
    held: dict[str, list[Any]] = {"facts": [], "events": []}
    entries = _vault.entries(transaction, "subject = ?", subject)
    for entry in sorted(entries, key=lambda entry: (entry.id[:13], entry.number)):
        body = {name: value for name, value in entry.body.items() if name != "request"}
        held["facts" if "provenance" in body else "events"].append(
            {"audit_id": urn(entry.id), **body}
        )
    reads = transaction.query(
        "SELECT time, id, actor, tool, purpose FROM context_reads WHERE subject = ?", (subject,)
    )
    return {
        "version": 1,
        "subject_id": subject,
        **held,
        "grants": [
            _grants.to_json(grant) for grant in _grants.find(transaction, subject_id=subject)
        ],
        "reads": [
            {"audit_id": urn(id_), "time": time, "actor": actor, "tool": tool, "purpose": purpose}
            for time, id_, actor, tool, purpose in sorted(reads)
        ],
    }
