"""Waiting calls, their decisions, and the approvals that last for a session."""

import time
from typing import Any

import attrs

from hookhost import Denied, HookhostError
from hookhost_approval import Approval, Request

from ._visit import Visit, forbidden

_CHANNEL = "console"
_RECENT = 5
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
    return [
        _shown(visit, request)
        for request in await _all_waiting(visit)
        if visit.rights.sees(request)
    ]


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
    request = await _find(visit)
    may_read = visit.rights.reads(request.actor) and request.state == "pending"
    return _shown(visit, request) | {"recent": await _recent(visit, request) if may_read else None}


async def _recent(visit: Visit, request: Request) -> dict[str, Any]:
    """While its client is being asked, the request is on record and its call is not."""
    audit = visit.host.plugins["audit"]
    records, linked = await visit.host.store.read(
        lambda t: (audit.records(t, id=request.id), audit.records(t, call=request.id, limit=1))
    )
    session = [*records, *linked, request.offer or {}][0].get("session")
    filters = {"actor": request.actor} | ({"session": session} if session else {})
    page = await visit.log.calls(filters, limit=_RECENT + 1)
    calls = [call for call in page["calls"] if call["id"] != request.id][:_RECENT]
    return page | {"calls": calls, "session": session, "on_record": bool(records)}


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
