"""Waiting calls, their decisions, and the approvals that last for a session."""

import time
from collections.abc import Mapping
from typing import Any

import attrs

from hookhost import Denied, HookhostError
from hookhost_approval import Approval, Request

from ._visit import Visit, forbidden

_CHANNEL = "console"
_EARLIER, _LATER = 5, 3
_LONG, _LONG_SECONDS = 50, 3
_PRIVATE = ("account", "offer")


async def _all_waiting(visit: Visit) -> list[Request]:
    approval: Approval | None = visit.host.plugins.get("approval")
    return await approval.waiting() if approval else []


class Queue:
    """Every open page polls this, and each request is checked against the log. So a long queue
    is read only every few seconds, however many people look."""

    def __init__(self) -> None:
        self._requests: list[Request] = []
        self._read_at = 0.0

    async def ids(self, visit: Visit) -> list[str]:
        if len(self._requests) < _LONG or time.monotonic() > self._read_at + _LONG_SECONDS:
            self._read_at = time.monotonic()
            self._requests = await _all_waiting(visit)
        return [request.id for request in self._requests if visit.rights.sees(request)]


async def waiting(visit: Visit) -> list[dict[str, Any]]:
    return [_shown(visit, each) for each in await _all_waiting(visit) if visit.rights.sees(each)]


def _shown(visit: Visit, request: Request) -> dict[str, Any]:
    rights = visit.rights
    return attrs.asdict(request, filter=attrs.filters.exclude(*_PRIVATE)) | {
        "covers": request.offer["covers"] if request.offer else None,
        "remember_for": request.offer["seconds"] if request.offer else None,
        "obstacle": visit.plugin("approval").obstacle(request, rights.name, rights.groups),
        "may_veto": rights.refuses(request),
    }


async def _find(visit: Visit) -> Request:
    request: Request | None = await visit.plugin("approval").get(visit.id)
    if request is None or not visit.rights.sees(request):
        raise Denied(
            "There is no such request for you. It has expired, or it is somebody else's and you "
            "are not among its approvers.",
            code="not_found",
        )
    return request


async def one(visit: Visit) -> dict[str, Any]:
    """While an MCP client is being asked, the request is on record and its call is not."""
    request, audit = await _find(visit), visit.host.plugins["audit"]
    linked, call = await visit.host.store.read(
        lambda t: (audit.records(t, call=request.id, limit=1), audit.records(t, id=request.id))
    )
    first: Mapping[str, Any] = next(iter(linked or call), {})
    last = call[-1] if call else {}
    may_read = visit.rights.reads(request.actor) and request.state == "pending"
    return _shown(visit, request) | {
        "client": last.get("client"),
        "client_asks": last.get("notes", {}).get("approval", {}).get("state") == "asked",
        "on_record": bool(call) and request.kind == "call",
        "recent": await _recent(visit, request, first) if may_read else None,
    }


async def _recent(visit: Visit, request: Request, first: Mapping[str, Any]) -> dict[str, Any]:
    """Earlier and later calls are counted apart, so that an agent cannot push what led to its
    request out of sight."""
    session, position = first.get("session"), first.get("position")
    filters = {"actor": request.actor} | ({"session": session} if session else {})
    earlier = await visit.log.calls(filters, before=position, limit=_EARLIER)
    later: list[dict[str, Any]] = []
    if position is not None:
        page = await visit.log.calls(filters, after=position, limit=_LATER + 2)
        later = [call for call in page["calls"] if call["id"] != request.id]
    return {
        "session": session,
        "earlier": earlier["calls"],
        "reached": earlier["reached"],
        "later": later[:_LATER],
        "has_gap": len(later) > _LATER,
    }


async def arguments(visit: Visit) -> dict[str, Any]:
    """The whole of arguments that a request shows cut. An approver needs no right to the log."""
    request = await _find(visit)
    is_shown = request.state == "pending" and request.arguments is not None
    call = await visit.log.call(request.id, actor=request.actor) if is_shown else None
    if call is None:
        raise Denied("The request no longer waits, or its call is not on record.", code="not_found")
    if call["check"]["state"] != "verified":
        raise HookhostError("The log's copy of this call does not verify. Run `hookhost verify`.")
    return {name: call[name] for name in ("arguments", "remarks")}


async def decide(visit: Visit) -> dict[str, Any]:
    body, rights = await visit.body(approve=bool, remember=bool, reason=str), visit.rights
    if "approve" not in body:
        raise HookhostError('Send {"approve": true} or {"approve": false}.')
    request = await _find(visit)
    if not (body["approve"] or rights.refuses(request)):
        raise forbidden("Only the requester and the request's approvers may veto it.")
    decided = await visit.plugin("approval").decide(
        request.id, by=rights.name, groups=rights.groups, channel=_CHANNEL, **body
    )
    return _shown(visit, decided)


async def remembered(visit: Visit) -> list[dict[str, Any]]:
    approval: Approval | None = visit.host.plugins.get("approval")
    grants = filter(visit.rights.sees, await approval.remembered() if approval else ())
    return [attrs.asdict(each) | {"may_withdraw": visit.rights.refuses(each)} for each in grants]


async def withdraw(visit: Visit) -> dict[str, Any]:
    grant = next((each for each in await remembered(visit) if each["id"] == visit.id), None)
    if grant and not grant["may_withdraw"]:
        raise forbidden("Only the requester and the approvers may withdraw it.")
    approval: Approval = visit.plugin("approval")
    if not (grant and await approval.withdraw(visit.id, by=visit.rights.name, channel=_CHANNEL)):
        raise Denied("That approval has ended already.", code="not_found")
    return grant
