"""Checks a token against the signed log, which somebody who can only edit the store cannot forge.

That a token was made takes one record to prove. That it was not revoked takes every record since,
because a revocation could be hidden from any index.
"""

import asyncio
import collections
import contextlib
import functools
from typing import TYPE_CHECKING, NamedTuple

from hookhost import Caller, Denied, HookhostError, Host, Transaction

from . import _records, _tokens

if TYPE_CHECKING:
    from hookhost_audit import Audit

_CHECKED = "token.checked"
_ENDINGS = ("token.revoked", "console.signed_out")
_WORTH_KEEPING = 50_000
"""Records. After a longer search, its outcome is signed, so that no process need repeat it."""
_MAX_SEARCHES = 16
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


class _Search(NamedTuple):
    start: int
    end: int
    revoked: dict[str, int]
    """For each name that was revoked between them, the last position."""


def audit_of(host: Host) -> "Audit":
    if (audit := host.plugins.get("audit")) is None:
        raise HookhostError("Tokens are checked against the audit log, and that plugin is off.")
    return audit  # type: ignore[no-any-return]


def proven(transaction: Transaction, audit: "Audit", token: str) -> Proven:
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
    """What the log says was revoked. Each search goes on where an earlier one ended."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._done: list[_Search] | None = None
        self._searching = asyncio.Lock()

    async def check(self, token: Proven) -> None:
        """Raises `Denied` if it was revoked, and `HookhostError` if the log cannot show it."""
        # Shielded, so that a long search is not lost with the request that began it.
        revoked = await asyncio.shield(self._revoked_since(token.since))
        if any(revoked.get(name, -1) > token.since for name in token.names):
            raise Denied(ENDED)

    async def _revoked_since(self, since: int) -> dict[str, int]:
        store, audit = self._host.store, audit_of(self._host)
        async with self._searching:
            if self._done is None:
                self._done = await store.read(lambda reading: _kept(reading, audit))
            # A new token begins its own search: what came before it may be long, or damaged.
            usable = [each for each in self._done if each.start <= since <= each.end]
            known = max(usable, key=lambda each: each.end, default=_Search(since, since, {}))
            found = await store.read(functools.partial(_extend, known, audit))
            wider = [each for each in self._done if each.start < found.start]
            self._done = [*wider[: _MAX_SEARCHES - 1], found]
            if found.end - known.end >= _WORTH_KEEPING:
                with contextlib.suppress(HookhostError, ValueError):  # It only saves time.
                    await store.write(functools.partial(_keep, found, audit))
            return found.revoked


def _extend(known: _Search, audit: "Audit", transaction: Transaction) -> _Search:
    records, end = audit.signed_since(transaction, known.end, '"revokes":')
    more = {
        name: record["position"]
        for record in records
        if record["type"] in _ENDINGS
        for name in record["data"]["revokes"]
    }
    return _Search(known.start, end, known.revoked | more)


def _keep(search: _Search, audit: "Audit", transaction: Transaction) -> None:
    audit.append(transaction, _CHECKED, {"version": _records.VERSION, **search._asdict()})


def _kept(transaction: Transaction, audit: "Audit") -> list[_Search]:
    """The latest searches on record. Hiding one only makes the next search longer."""
    latest, after = collections.deque[str](maxlen=_MAX_SEARCHES), -1
    with contextlib.suppress(HookhostError):
        while page := audit.records(transaction, type=_CHECKED, after=after, limit=16):
            latest.extend(record["id"] for record in page)
            after = page[-1]["position"]
    return [
        _Search(*(record["data"][field] for field in _Search._fields))
        for record in (audit.signed(transaction, id) for id in latest)
        if record and record["type"] == _CHECKED and record["data"]["version"] == _records.VERSION
    ]
