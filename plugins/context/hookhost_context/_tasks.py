"""A task is a thread of entries, and its state is that of the last one."""

from collections.abc import Mapping, Sequence
from typing import Any

from hookhost import Denied, Transaction

from . import _vault
from ._envelope import bare, urn
from ._vault import Entry
from ._visit import Need, Visit

PREFIX = "agent.task."
CREATED = f"{PREFIX}created"
MOVES = ("working", "input_required", "completed", "failed", "cancelled")
MAX_EVENTS = 1000
_NEXT = {
    "created": MOVES,
    "working": MOVES,
    "input_required": ("working", "failed", "cancelled"),
}
_FIELDS = {"task_id": str, "message": str, "artifacts": list, "review_id": str}


def load(visit: Visit, transaction: Transaction, task_id: str) -> list[Entry]:
    """The events of one of the caller's own tasks, oldest first."""
    first = _vault.entry(transaction, bare(task_id)) if task_id.isprintable() else None
    if not first or first.body["type"] != CREATED or first.body["actor"] != visit.call.actor:
        raise Denied(
            "You have no task with this id, or it was erased. Use the task_id from create_task.",
            code="task_not_found",
        )
    where = "subject = ? AND thread = ? ORDER BY number"
    return _vault.entries(transaction, where, first.subject, first.id)


def check_payload(payload: Mapping[str, Any]) -> None:
    if not all(name in _FIELDS and isinstance(v, _FIELDS[name]) for name, v in payload.items()):
        raise Denied(
            "The payload of a task event has task_id, and may have message (text), artifacts (a "
            "list) and review_id.",
            code="invalid_arguments",
        )


def check_move(events: Sequence[Entry], event_type: str) -> None:
    now, wanted = state(events), event_type.removeprefix(PREFIX)
    allowed = _NEXT.get(now, ())
    if len(events) >= MAX_EVENTS:
        allowed = tuple(move for move in allowed if move not in _NEXT)
    if wanted not in allowed:
        advice = f"It can become {', '.join(allowed)}." if allowed else "Create another task."
        raise Denied(
            f"After {len(events)} events the task is {now}, and cannot become {wanted}. {advice}",
            code="invalid_transition",
        )


async def check_review(visit: Visit, events: Sequence[Entry]) -> None:
    """A task that waits on a review goes back to work only once that is approved."""
    if state(events) == "input_required" and (
        awaited := events[-1].body["payload"].get("review_id")
    ):
        review = await visit.host.plugins["approval"].get(awaited)
        if review is None or (review.actor, review.state) != (visit.call.actor, "approved"):
            raise Denied(
                "The review that this task waits on is not approved, or not yours. Poll it with "
                "review, or cancel the task.",
                code="invalid_transition",
            )


def state(events: Sequence[Entry]) -> str:
    return str(events[-1].body["type"]).removeprefix(PREFIX)


def show(events: Sequence[Entry]) -> dict[str, Any]:
    first = events[0].body
    later = [(event.body["payload"], event.body["time"]) for event in events[1:]]
    return {
        "task_id": urn(events[0].id),
        "name": first["name"],
        "state": state(events),
        "description": first["description"],
        "messages": [
            {"role": "agent", "content": payload["message"], "timestamp": time}
            for payload, time in later
            if "message" in payload
        ],
        "artifacts": [item for payload, _ in later for item in payload.get("artifacts", ())],
        "metadata": {
            "payload": first["payload"],
            "subject_id": events[0].subject or None,
            "created_at": first["time"],
            "updated_at": events[-1].body["time"],
        },
    }


def admit_get(visit: Visit, transaction: Transaction) -> list[Entry]:
    events = load(visit, transaction, visit.arguments["task_id"])
    visit.require(transaction, Need("query", events[0].subject))
    return events


async def get_task(visit: Visit) -> dict[str, Any]:
    events = await visit.host.store.read(lambda transaction: admit_get(visit, transaction))
    about, task_id = {events[0].subject: 0}, events[0].id
    await visit.host.store.write(
        lambda t: visit.record_read(t, f"{PREFIX}read", "query", about, None, task=task_id)
    )
    return show(events)
