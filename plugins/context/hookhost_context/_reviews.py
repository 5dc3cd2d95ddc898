"""`govern` and `review`, on the queue of the approval plugin."""

from typing import Any

from hookhost import Ask, Denied
from hookhost_approval import Approval, Request

from ._envelope import bare, envelope, urn
from ._visit import Visit

_RESOLUTIONS = {"approved": "approved", "vetoed": "vetoed", "expired": "vetoed_by_timeout"}


def _queue(visit: Visit) -> Approval:
    plugin: Approval = visit.host.plugins["approval"]
    return plugin


async def govern(visit: Visit) -> dict[str, Any]:
    details = {
        name: visit.arguments[name] for name in ("action_type", "reversible", "consequential")
    }
    return _pending(visit, await _queue(visit).open_review(visit.call, details))


async def _find(visit: Visit) -> Request:
    if visit.arguments.get("action") not in (None, "approve", "veto"):
        raise Denied('action is "approve" or "veto", or null to poll.', code="invalid_action")
    request, call = await _queue(visit).get(bare(visit.arguments["audit_id"])), visit.call
    if request and (request.actor == call.actor or set(request.approvers) & set(call.groups)):
        return request
    raise Denied(
        "You have no review with this audit_id. Use the one that govern returned.",
        code="review_not_found",
    )


async def confirm(visit: Visit, ask: Ask) -> None:
    """`approve` decides nothing by itself: it only puts the question to the person."""
    if visit.arguments.get("action") == "approve":
        request = await _find(visit)
        if request.state == "pending":
            await _queue(visit).ask(request, visit.call, ask)
            visit.call.note("review", {"review_id": urn(request.id)})


async def review(visit: Visit) -> dict[str, Any]:
    request, action = await _find(visit), visit.arguments.get("action")
    was_pending = "review" in visit.call.notes
    if action == "veto" and request.state == "pending":
        try:
            request = await _queue(visit).decide(
                request.id, approve=False, by=visit.call.actor, channel="tool"
            )
            was_pending = True
        except Denied:  # Somebody else was quicker.
            request = await _find(visit)
    if request.state == "pending":
        return _pending(visit, request)
    outcome = {"review_id": urn(request.id), "resolution": _RESOLUTIONS[request.state]}
    visit.call.note("review", outcome)
    ended = f"The review ended as {outcome['resolution']}."
    if action and not was_pending:
        raise Denied(f"{ended} A review is decided once.", code="review_already_resolved")
    if request.state != "approved":
        raise Denied(f"{ended} Do not take the action.", code="review_vetoed")
    who = {"decided_by": request.decided_by, "decided_at": request.decided_at}
    return envelope(visit, {"approved": True, **outcome, **who})


def _pending(visit: Visit, request: Request) -> dict[str, Any]:
    # A held call is in the same queue. It has no details, and nothing says that it is harmless.
    details = request.details or {"action_type": request.tool, "consequential": True}
    risks = [] if details.get("reversible") else ["irreversible"]
    if details["consequential"]:
        risks.append("consequential")
    context = {
        "proposed_action": details["action_type"],
        "reason": "; ".join(request.reasons) or f"Declared {' and '.join(risks) or 'minor'}.",
        "deadline": request.deadline,
        "risk_assessment": ("low", "medium", "high")[len(risks)],
    }
    next_step = (
        'Do not take the action yet. Call review with this review_id and action "approve" to have '
        f"the client ask the person. If it stays pending: {_queue(visit).instructions(request)}"
    )
    data = {"review_id": urn(request.id), "next_step": next_step}
    return envelope(
        visit, data, status="pending_review", review_required=True, review_context=context
    )
