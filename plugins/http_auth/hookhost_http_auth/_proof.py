"""Checks a token against the signed log, which somebody who can only edit the store cannot forge.

One record proves that a token was made. To prove that it was not revoked, a `Watch` reads all
the records since.
"""

from typing import NamedTuple

from hookhost import Caller, Denied, HookhostError, Host, Transaction
from hookhost_audit import Audit, Watch

from . import _records, _tokens

_ENDINGS = ("token.revoked", "console.signed_out")
ENDED = "The token is unknown, expired or revoked."


class Proven(NamedTuple):
    row: _tokens.Row
    names: tuple[str, ...]
    """Revoking any of these ends it: its id, its actor, and the token that it came from."""
    since: int
    """The position in the log from which such a revocation counts."""

    @property
    def holder(self) -> Caller:
        return _tokens.holder(self.row.id, self.row.actor, self.row.group_names)


def audit_of(host: Host) -> Audit:
    if (audit := host.plugins.get("audit")) is None:
        raise HookhostError("Tokens are checked against the audit log, and that plugin is off.")
    return audit  # type: ignore[no-any-return]


def proven(transaction: Transaction, audit: Audit, token: str) -> Proven:
    """Raises `Denied` unless the token's row is live, and says just what its record says."""
    row = _live(transaction, _tokens.id_of(token))
    sql = "SELECT created_record FROM hookhost_token_records WHERE token = ?"
    found = transaction.query(sql, (row.id,))
    record = (audit.signed(transaction, str(found[0][0])) if found else None) or {}
    data = record.get("data", {})
    try:
        fits = data.items() >= _records.terms(row).items() and "reported" not in data
    except (ValueError, TypeError, OverflowError, OSError, RecursionError):
        fits = False
    is_this_token = row.digest == _tokens.stored_digest(token)
    if not (fits and is_this_token and record["type"] == _records.type_of_creation(row.kind)):
        raise Denied(
            "The token does not match a signed record: it was made without the signing key, or "
            "the store was edited. Ask for a new one, and run `hookhost verify`."
        )
    if parent := data.get("token"):
        _live(transaction, parent["id"])
        return Proven(row, (row.id, row.actor, parent["id"]), parent["position"])
    return Proven(row, (row.id, row.actor), record["position"])


def _live(transaction: Transaction, id: str) -> _tokens.Row:
    found = _tokens.rows(transaction, "id = ?", id)
    if not found or _tokens.state_of(found[0], transaction.now) != "active":
        raise Denied(ENDED)
    return found[0]


class Revocations:
    """What the log says was revoked."""

    def __init__(self, host: Host) -> None:
        self._store = host.store
        self._watch = Watch(host, _ENDINGS, lambda record: record["data"]["revokes"])

    async def check(self, token: Proven) -> None:
        """Raises `Denied` if it was revoked, and `HookhostError` if the log cannot show it."""
        revoked = await self._store.read(lambda reading: self._watch.since(reading, token.since))
        if any(revoked.get(name, -1) > token.since for name in token.names):
            raise Denied(ENDED)
