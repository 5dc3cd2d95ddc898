"""Reads the requests and remembered approvals that the log bears out, and records each change."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from hookhost import Call, HookhostError, Host, Transaction, new_id, printable
from hookhost_audit import Audit

from . import _queue, _remember
from ._people import is_requester
from ._proof import USED, WITHDRAWN, Proofs, Proven, about, seal, seconds_of
from ._queue import Row
from ._remember import Grant, Remembered
from ._request import DECIDER, Request, digest, summary
from ._settings import Settings

_log = logging.getLogger("hookhost.approval")
_EDITED = "its row disagrees with the audit log"
_OTHER_WORDS = "it does not show this call as it would be shown now"


@attrs.frozen
class HeldCall:
    """A call that needs a decision."""

    call: Call
    draft: Request
    digest: str
    old_lines: Sequence[str] | None
    """Its arguments, as the first release would have shown them."""


class Book:
    def __init__(self, host: Host, settings: Settings, audit: Audit | None) -> None:
        self.audit, self._settings = audit, settings
        self._proofs = Proofs(host, audit) if audit else None

    def _check(self, transaction: Transaction, row: Row, *, quickly: bool = False) -> Proven | None:
        if self._proofs:
            return self._proofs.check(transaction, row, quickly=quickly)
        return Proven(row.request)

    def get(self, transaction: Transaction, request_id: str) -> Proven | None:
        row = _queue.get(transaction, request_id)
        return self._check(transaction, row) if row else None

    def waiting(self, transaction: Transaction) -> list[Request]:
        rows = _queue.waiting(transaction)
        # A process without the key may look. It cannot decide, so it cannot be misled into a yes.
        with contextlib.suppress(HookhostError):
            rows = [row for row in rows if self._check(transaction, row, quickly=True)]
        return [row.request for row in rows]

    def request_for(self, transaction: Transaction, held: HeldCall) -> tuple[Request, bool]:
        """The request for a call, and whether it is new. One that lacks any of the call's reasons
        counts only as a veto."""
        draft, found = held.draft, []
        for row in _queue.for_call(transaction, draft.id, held.digest, self._settings.expires):
            if (proven := self._check(transaction, row)) and self.fits(transaction, proven, held):
                found.append(row.request)
            else:
                self.discard(transaction, row.request.id, _OTHER_WORDS if proven else _EDITED)
        for request in found:
            if request.state == "vetoed" or set(draft.reasons) <= set(request.reasons):
                return request, False
        for request in found:
            if request.state == "pending":
                _queue.withdraw(transaction, request.id)
        # Never the old id, which a person may be about to approve for the old reasons.
        if _queue.has(transaction, draft.id):
            draft = attrs.evolve(draft, id=new_id())
        return self.add(transaction, draft, held.digest, held.call), True

    def fits(self, transaction: Transaction, proven: Proven, held: HeldCall) -> bool:
        """Whether the request is about this call. With no record of it, compare what was shown."""
        request, draft = proven.request, held.draft
        if not self._proofs or proven.opened:
            return True
        if about(request) != about(draft):
            return False
        if request.state == "vetoed":
            return True
        since = seconds_of(proven.decision) if proven.decision else transaction.now
        return (
            since + self._settings.expires > transaction.now
            and request.arguments in (draft.arguments, held.old_lines)
            and list(request.effects) == list(draft.effects)
            and sorted(request.approvers) == sorted(draft.approvers)
            and request.self_approval == draft.self_approval
            and (request.self_approval or request.account == draft.account)
        )

    def add(
        self, transaction: Transaction, draft: Request, call_digest: str | None, call: Call
    ) -> Request:
        limits = self._settings.expires, self._settings.max_waiting
        request = _queue.add(transaction, draft, call_digest, *limits)
        if self._proofs:
            row = _queue.with_salt(transaction, request.id)
            self._proofs.record_request(transaction, row, call)
        return request

    def discard(self, transaction: Transaction, request_id: str, cause: str) -> None:
        """Set a request aside, so that its call asks again, and record why."""
        if _queue.void(transaction, request_id):
            name = printable(request_id[:80])
            data = {"request": name, "cause": cause}
            self._record(transaction, "approval.discarded", data, "host")
            said = "The request %s was discarded: %s."
            transaction.after_commit(lambda: _log.warning(said, name, cause))

    def decide(self, transaction: Transaction, was: Proven, now: Request, remember: bool) -> None:
        _queue.save(transaction, now)
        data, salt = summary(now) | about(now), ""
        if self.audit:
            row = _queue.with_salt(transaction, now.id)
            data, salt = data | seal(row), row.salt or ""
        if offer := remember and now.offer:
            data["remembered"] = {"session": offer["session"], "seconds": offer["seconds"]}
            if was.opened:  # Else nothing shows that the offer is the one that was made.
                terms = _remember.terms(now.actor, now.tool, offer)
                data["remembered"]["digest"] = digest(salt, terms)
        decision = self._record(transaction, f"approval.{now.state}", data, str(now.decided_by))
        if offer:
            _remember.add(transaction, now, decision, salt)

    def objection(self, transaction: Transaction, request_id: str, held: HeldCall) -> str | None:
        """In a read: why an approval must be discarded, if it must."""
        if not (proven := self.get(transaction, request_id)):
            return _EDITED if _queue.has(transaction, request_id) else None
        request, aliases = proven.request, self._settings.aliases or {}
        if request.state != "approved":
            return None
        # Whoever decided may have had a config that lacks these aliases.
        if not request.self_approval and is_requester(request, str(request.decided_by), aliases):
            return "its requester approved it"
        if not self.fits(transaction, proven, held):
            return _OTHER_WORDS
        return (
            None
            if self._is_unused(transaction, proven)
            else "it was used before, or predates a restore"
        )

    def use(self, transaction: Transaction, call: Call, noted: Mapping[str, Any]) -> bool:
        """Spend the approval that a call's note names, in the commit that signs that note."""
        proven = self.get(transaction, request_id := noted["request"])
        if not (
            proven
            and summary(proven.request) == noted
            and self._is_unused(transaction, proven)
            and self.spend(transaction, request_id, "approved")
        ):
            return False
        if self.audit:
            data = {"request": request_id} | about(proven.request)
            self.audit.append(transaction, USED, data, call=call)
        return True

    def _is_unused(self, transaction: Transaction, proven: Proven) -> bool:
        return not self._proofs or self._proofs.is_unused(transaction, proven)

    def spend(self, transaction: Transaction, request_id: str, state: str) -> bool:
        return _queue.spend(transaction, request_id, state, self._settings.expires)

    def remembered(self, transaction: Transaction) -> list[Remembered]:
        grants = _remember.in_force(transaction)
        with contextlib.suppress(HookhostError):  # As in `waiting`.
            grants = [grant for grant in grants if self._is_granted(transaction, grant)]
        return [grant.shown for grant in grants]

    def covering(self, transaction: Transaction, offer: Mapping[str, Any]) -> list[Remembered]:
        """The grants that together cover all of a call's keys, or none."""
        needed, used = set(offer["keys"]), []
        for grant in _remember.of_holder(transaction, offer):
            if needed & set(grant.keys) and self._is_granted(transaction, grant):
                needed -= set(grant.keys)
                used.append(grant.shown)
        return [] if needed else used

    def all_stand(self, transaction: Transaction, note: Mapping[str, Any]) -> bool:
        """Whether none has been withdrawn since `covering` proved it, a moment ago."""
        return all(_remember.get(transaction, e["request"]) for e in (note, *note.get("also", ())))

    def _is_granted(self, transaction: Transaction, grant: Grant) -> bool:
        if not (proofs := self._proofs):
            return True
        shown = grant.shown
        decision = proofs.audit.signed(transaction, str(shown.decision))
        if not decision or decision["type"] != "approval.approved":
            return False
        data = decision["data"]
        lasting = data.get("remembered", {})
        return (
            lasting.get("digest") == digest(grant.salt, grant.terms)
            and data["request"] == shown.id
            and all(data[name] == getattr(shown, name) for name in DECIDER)
            and shown.deadline <= _queue.stamp(seconds_of(decision) + lasting["seconds"] + 1)
            and proofs.is_not_withdrawn(transaction, decision)
        )

    def withdraw(self, transaction: Transaction, request_id: str, by: str, channel: str) -> bool:
        if grant := _remember.remove(transaction, request_id):
            _queue.withdraw(transaction, grant.id)
            data = {"request": grant.id, "tool": grant.tool, "requester": grant.actor}
            self._record(transaction, WITHDRAWN, data | {"channel": channel}, by)
            transaction.durable()
        return grant is not None

    def unproven(self, transaction: Transaction) -> list[str]:
        """The ids of live rows that disagree with the log."""
        rows, grants = _queue.live(transaction), _remember.in_force(transaction)
        return [row.request.id for row in rows if not self._check(transaction, row)] + [
            grant.shown.id for grant in grants if not self._is_granted(transaction, grant)
        ]

    def _record(
        self, transaction: Transaction, kind: str, data: dict[str, Any], by: str
    ) -> str | None:
        return self.audit.append(transaction, kind, data, actor=by) if self.audit else None
