"""The tools that write: `ingest`, `relate`, `commit` and `create_task`.

Each `admit_` function only reads. It runs as a check, and again in the write that stores the data.
"""

import asyncio
import json
import re
import unicodedata
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import attrs

from hookhost import Denied, Transaction

from . import _search, _tasks, _vault
from ._envelope import envelope, urn
from ._grants import stamp
from ._vault import FACTS, NOBODY, Entry
from ._visit import Need, Visit

RESERVED = (
    *("agent", "approval", "audit", "barrier", "capture", "commit", "commitment_key"),
    *("complication", "consent", "context", "erasure", "export", "hookhost", "ingest", "intent"),
    *("key", "outcome", "policy", "prune", "query", "replay", "review", "session", "token"),
    "upstream",
)
_EVENT_TYPE = re.compile(r"[a-z][a-z0-9_-]*(\.[a-z0-9_-]+)*")
_SOURCE_TYPES = ("user", "tool", "inference", "system")


def admit_ingest(visit: Visit, transaction: Transaction) -> None:
    arguments = visit.arguments
    source = arguments["provenance"].get("source_id")
    if not (isinstance(source, str) and source.strip()):
        raise Denied(
            "provenance.source_id (for relate, source) must be text that says where the data "
            "came from.",
            code="provenance_required",
        )
    level = arguments["provenance"].get("classification", 0)
    visit.require(transaction, Need("ingest", arguments["subject_id"], arguments["purpose"], level))


def _as_ingest(visit: Visit, purpose: str | None) -> Visit:
    given = visit.arguments
    arguments = {
        "data": {"text": given["text"], "subject": given["subject"]},
        "provenance": {"source_id": given["source"]},
        "purpose": purpose,
        "subject_id": given["subject"],
    }
    return attrs.evolve(visit, arguments=arguments)


def admit_relate(visit: Visit, transaction: Transaction) -> Visit:
    """The `ingest` that this call stands for. With no purpose given, it takes its grant's."""
    purpose = visit.arguments.get("purpose")
    admit_ingest(_as_ingest(visit, purpose), transaction)
    if purpose is None and not visit.host.dev:
        live = visit.grants(transaction, Need("ingest", visit.arguments["subject"]))
        purposes = sorted({grant.purpose for grant in live})
        if len(purposes) > 1 and "relate" not in purposes:
            raise Denied(
                f"Say which purpose this is for: {', '.join(purposes)}.", code="consent_required"
            )
        purpose = purposes[0] if len(purposes) == 1 else None
    return _as_ingest(visit, purpose or "relate")


async def relate(visit: Visit) -> dict[str, Any]:
    return await ingest(await visit.host.store.read(lambda t: admit_relate(visit, t)))


async def ingest(visit: Visit) -> dict[str, Any]:
    arguments, subject = visit.arguments, visit.arguments["subject_id"]
    data, given = await visit.host.redact([arguments["data"], arguments["provenance"]])
    level = arguments["provenance"].get("classification", 0)
    provenance = {"chain_of_custody": [given["source_id"]], **given, "classification": level}
    words = await asyncio.to_thread(_search.words_of, data)

    def write(transaction: Transaction) -> str:
        admit_ingest(visit, transaction)
        if earlier := _earlier(visit, transaction):
            return earlier
        content = {"purpose": arguments["purpose"], "data": data, "provenance": provenance}
        _store(visit, transaction, "ingest.accepted", subject, content, FACTS, level, words=words)
        return visit.call.id

    fact_id = await visit.host.store.write(write)
    answer: dict[str, Any] = {"ingested": True, "subject_id": subject}
    value = data.get("object_value", data.get("value"))
    if data.get("predicate") and value is not None and data.get("source_type") in _SOURCE_TYPES:
        typed = {"predicate": data["predicate"], "source_type": data["source_type"]}
        answer["typed_fact"] = {"subject": subject, "object_value": value, **typed}
    provenance = {**provenance, "ingest_audit_id": urn(fact_id)}
    return _stored_as(visit, fact_id, answer) | {"provenance": provenance}


def admit_commit(visit: Visit, transaction: Transaction) -> list[Entry]:
    """For a task's event, returns the events before it."""
    event_type, payload = visit.arguments["event_type"], visit.arguments["payload"]
    if event_type in [_tasks.PREFIX + move for move in _tasks.MOVES] and "task_id" in payload:
        _tasks.check_payload(payload)
        events = _tasks.load(visit, transaction, payload["task_id"])
        if visit.arguments.get("subject_id", events[0].subject) != events[0].subject:
            raise Denied(
                "A task keeps the subject that it was created with. Leave out subject_id.",
                code="invalid_arguments",
            )
        visit.require(transaction, Need("ingest", events[0].subject))
        return events
    prefix = unicodedata.normalize("NFKC", event_type).casefold().partition(".")[0].strip()
    if prefix in RESERVED:
        raise Denied(
            f"Only the host writes events that start with {prefix!r}. Use `app.` or your own name. "
            f"To move a task, commit {_tasks.PREFIX}working (or {', '.join(_tasks.MOVES[1:])}) "
            "with its task_id in the payload.",
            code="reserved_event_type",
        )
    if not _EVENT_TYPE.fullmatch(event_type):
        raise Denied(
            "event_type is words of a-z, 0-9, _ and -, joined by dots, such as app.note_saved.",
            code="invalid_arguments",
        )
    admit_payload(visit, transaction)
    return []


def admit_payload(visit: Visit, transaction: Transaction) -> None:
    visit.require(transaction, Need("ingest", visit.arguments.get("subject_id", NOBODY)))


async def commit(visit: Visit) -> dict[str, Any]:
    store, event_type = visit.host.store, visit.arguments["event_type"]
    payload, label = await visit.host.redact([visit.arguments["payload"], event_type])
    reviewed: list[Entry] = []
    if event_type == f"{_tasks.PREFIX}working":
        reviewed = await store.read(lambda transaction: admit_commit(visit, transaction))
        await _tasks.check_review(visit, reviewed)

    def write(transaction: Transaction) -> str:
        events = admit_commit(visit, transaction)
        if earlier := _earlier(visit, transaction):
            return earlier
        content = {"event_type": label, "payload": payload}
        if not events:
            subject = visit.arguments.get("subject_id", NOBODY)
            _store(visit, transaction, "commit.accepted", subject, content, visit.call.id)
            return visit.call.id
        _tasks.check_move(events, event_type)
        if reviewed and len(events) != len(reviewed) and _tasks.state(events) == "input_required":
            raise Denied("The task has just begun to wait. Look again.", code="invalid_transition")
        task, number = events[0], len(events) + 1
        _store(visit, transaction, event_type, task.subject, content, task.id, number=number)
        return visit.call.id

    return _stored_as(visit, await store.write(write), {"committed": True, "event_type": label})


async def create_task(visit: Visit) -> dict[str, Any]:
    fields = ("name", "description", "payload")
    content = await visit.host.redact({name: visit.arguments.get(name) for name in fields})

    def write(transaction: Transaction) -> list[Entry]:
        admit_payload(visit, transaction)
        subject = visit.arguments.get("subject_id", NOBODY)
        _store(visit, transaction, _tasks.CREATED, subject, content, visit.call.id)
        return _tasks.load(visit, transaction, visit.call.id)

    return _tasks.show(await visit.host.store.write(write))


def _digest(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _retry(visit: Visit) -> tuple[str, str] | tuple[None, None]:
    """Digests of the idempotency key, in its scope, and of the request that it stands for."""
    if (key := visit.arguments.get("idempotency_key")) is None:
        return None, None
    request = {name: value for name, value in visit.arguments.items() if name != "actor"}
    return _digest(visit.call.actor, visit.call.tool, key), _digest(request)


def _earlier(visit: Visit, transaction: Transaction) -> str | None:
    """The id of the call that this one repeats, if any."""
    retry, request = _retry(visit)
    for entry in _vault.entries(transaction, "retry = ?", retry) if retry else ():
        if entry.body["request"] != request:
            raise Denied(
                "This idempotency_key was used for a different request. Use a new key.",
                code="idempotency_conflict",
            )
        return entry.id
    return None


def _store(
    visit: Visit,
    transaction: Transaction,
    kind: str,
    subject: str,
    content: Mapping[str, Any],
    thread: str,
    level: int = 0,
    **more: Any,
) -> None:
    """An entry and its record, which commit together."""
    retry, request = _retry(visit)
    about = {"type": kind, "actor": visit.call.actor, "time": stamp(transaction.now)}
    body = {**about, **content, "request": request}
    digest = _vault.add(
        transaction, visit.call.id, subject, body, thread=thread, level=level, retry=retry, **more
    )
    subjects = {} if subject == NOBODY else {subject: level}
    purpose = content.get("purpose")
    visit.record(transaction, kind, subjects=subjects, purpose=purpose, entry_digest=digest)


def _stored_as(visit: Visit, entry_id: str, data: Mapping[str, Any]) -> dict[str, Any]:
    if entry_id == visit.call.id:
        return envelope(visit, data)
    visit.call.note("repeats", entry_id)
    warning = "This repeats an earlier call, whose audit_id it has. Nothing new was stored."
    return envelope(visit, data, audit_id=urn(entry_id), warnings=[warning])
