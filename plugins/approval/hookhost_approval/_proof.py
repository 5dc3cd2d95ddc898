"""Checks each stored request against its signed records, as others may edit the store.

`approval.requested` seals what a person will be shown and the call that it stands for, and the
decision's record seals both again. A row that disagrees with them counts for nothing.

A request from the first release, or from a server without the audit plugin, has no record of its
own. It may be decided, and then counts only for a call that would be shown in the same words.
"""

from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import Any

import attrs

from hookhost import Call, Host, Transaction
from hookhost_audit import Audit, Watch

from ._queue import Row
from ._request import DECIDER, Request, digest, summary

Record = dict[str, Any]
REQUESTED, USED, WITHDRAWN = "approval.requested", "approval.used", "approval.withdrawn"
_DECISIONS = ("approval.approved", "approval.vetoed")
_ENDINGS = (USED, WITHDRAWN, *_DECISIONS)
_RESTORED = "restore"
"""A restore ends every earlier approval, since the record of its use may have been lost."""
_SHOWN = ("id", "kind", "actor", "account", "tool", "arguments", "reasons", "effects", "details")
_RULES = ("approvers", "self_approval", "offer")
_MAX_CACHED = 4096


def seal(row: Row) -> dict[str, Any]:
    """The digests that tie a record to this request.

    Their salt is deleted with the row, so the permanent record lets nobody guess the arguments.
    """
    request, salt = row.request, row.salt or ""
    shown = {name: getattr(request, name) for name in (*_SHOWN, *_RULES)}
    sealed = {"deadline": request.deadline, "shown_digest": digest(salt, shown)}
    if row.digest:
        sealed["call_digest"] = digest(salt, row.digest)
    if request.veto_reason:
        sealed["reason_digest"] = digest(salt, request.veto_reason)
    return sealed


def about(request: Request) -> dict[str, Any]:
    return {"kind": request.kind, "tool": request.tool, "requester": request.actor}


def seconds_of(record: Record) -> float:
    return datetime.fromisoformat(record["time"]).timestamp()


@attrs.frozen
class Proven:
    """A row that agrees with the log. Without the audit plugin, every row does."""

    request: Request
    opened: Record | None = None
    decision: Record | None = None


class Proofs:
    def __init__(self, host: Host, audit: Audit) -> None:
        self.audit = audit
        self._endings = Watch(host, (*_ENDINGS, _RESTORED), _what_it_ends)
        self._opened: dict[str, Record] = {}
        self._unused_until: dict[str, int] = {}

    def record_request(self, transaction: Transaction, row: Row, call: Call) -> None:
        data = {"request": row.request.id} | about(row.request) | seal(row)
        self.audit.append(transaction, REQUESTED, data, call=attrs.evolve(call, id=row.request.id))

    def check(self, transaction: Transaction, row: Row, *, quickly: bool = False) -> Proven | None:
        """None if the row was forged or edited. `quickly` does not look for a hidden decision."""
        request, sealed = row.request, seal(row)
        found = self.audit.records(transaction, type=REQUESTED, call=request.id)
        opened = found[-1] if found else None
        if opened and not (
            opened["type"] == REQUESTED
            and self._is_signed(transaction, opened)
            and _binds(opened["data"], sealed)
        ):
            return None
        if row.stored_state == "pending":
            hidden = opened and not quickly and self._decision(transaction, request, opened)
            names_a_decider = any(getattr(request, name) for name in DECIDER)
            return None if hidden or names_a_decider else Proven(request, opened)
        decision = self._decision(transaction, request, opened)
        if not decision or self.audit.signed(transaction, decision["id"]) != decision:
            return None
        data, said = decision["data"], summary(attrs.evolve(request, state=row.stored_state))
        expected = dict.fromkeys(DECIDER) | said | about(request)
        agrees = (
            decision["type"] == f"approval.{row.stored_state}"
            and all(data.get(name) == value for name, value in expected.items())
            and sealed.get("reason_digest") in (None, data.get("reason_digest"))
            # The first release's decisions name the request, and have no seal.
            and ("shown_digest" not in data or _binds(data, sealed))
        )
        return Proven(request, opened, decision) if agrees else None

    def _is_signed(self, transaction: Transaction, record: Record) -> bool:
        if self._opened.get(record["id"]) != record:
            if self.audit.signed(transaction, record["id"]) != record:
                return False
            _cache(self._opened, record["id"], record)
        return True

    def _decision(
        self, transaction: Transaction, request: Request, opened: Record | None
    ) -> Record | None:
        """The first one counts, as a request is decided once."""
        start = [opened] if opened else self.audit.records(transaction, id=request.id, limit=1)
        # With no `approval.requested`, search from the call's record only if the call was left
        # waiting. One that was decided in its client is recorded after that decision.
        precedes_it = opened or (start and start[0].get("code") == "approval_required")
        after = start[0]["position"] if precedes_it else -1
        found = []
        for kind in _DECISIONS:
            for record in self._records(transaction, kind, after):
                data = record.get("data")
                if isinstance(data, dict) and data.get("request") == request.id:
                    found.append(record)
                    break
                if opened and record["time"][:19] > opened["data"]["deadline"]:
                    break
        return min(found, key=lambda record: record["position"], default=None)

    def _records(self, transaction: Transaction, kind: str, after: int) -> Iterator[Record]:
        while page := self.audit.records(transaction, type=kind, after=after, limit=100):
            yield from page
            after = page[-1]["position"]

    def is_unused(self, transaction: Transaction, proven: Proven) -> bool:
        """Whether no call has run on this approval, and nobody has taken it back."""
        if not (decision := proven.decision):
            return False
        request, start = proven.request.id, decision["position"] + 1
        ended = self._endings.since(transaction, start)
        if ended.get(_RESTORED, -1) >= start:
            return False
        if proven.opened:
            return all(ended.get((kind, request), -1) < start for kind in _ENDINGS)
        # The first release left no record of a use but the call's own, so every call is read.
        found, size = self.audit.signed_since(
            transaction, self._unused_until.get(decision["id"], start), request
        )
        is_unused = not any(_ends(record, request) for record in found)
        if is_unused and not transaction.writing:  # It keeps the write that follows short.
            _cache(self._unused_until, decision["id"], size)
        return is_unused

    def is_not_withdrawn(self, transaction: Transaction, decision: Record) -> bool:
        ended = self._endings.since(transaction, decision["position"] + 1)
        is_withdrawn = (WITHDRAWN, decision["data"]["request"]) in ended
        return not is_withdrawn and ended.get(_RESTORED, -1) < decision["position"]


def _what_it_ends(record: Record) -> list[Hashable]:
    if record["type"] == _RESTORED:  # A plugin may use that type too, with other data.
        return [_RESTORED] if "reached" in record["data"] else []
    return [(record["type"], record["data"].get("request"))]


def _ends(record: Record, request: str) -> bool:
    if record["type"] in _ENDINGS:
        return bool(record["data"].get("request") == request)
    note = record.get("notes", {}).get("approval")
    ran = record["type"] == "intent" or record.get("ran") or record.get("outcome") == "allowed"
    used = isinstance(note, dict) and note.get("request") == request
    return bool(ran and used and note.get("state") != "remembered")


def _binds(data: dict[str, Any], sealed: dict[str, Any]) -> bool:
    """A request may end early, and loses its call's digest once that call has had its answer."""
    return bool(
        data.get("shown_digest") == sealed["shown_digest"]
        and sealed.get("call_digest") in (None, data.get("call_digest"))
        and sealed["deadline"] <= data["deadline"]
    )


def _cache(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MAX_CACHED:
        cache.clear()
    cache[key] = value
