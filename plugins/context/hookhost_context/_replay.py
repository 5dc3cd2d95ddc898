"""`replay`: what the log holds about one of the caller's own calls, checked and with its proof."""

from typing import Any

from hookhost import Denied, HookhostError, StoreError, Transaction

from . import _vault
from ._envelope import bare, envelope, urn
from ._visit import Need, Visit


def admit(visit: Visit, transaction: Transaction) -> dict[str, Any] | None:
    """Returns the record that a context tool added to the call, if there is one."""
    audit, call_id = visit.host.plugins["audit"], bare(visit.arguments["audit_id"])
    last = (audit.records(transaction, id=call_id) or [{}])[-1]
    if last.get("actor") != visit.call.actor or last["type"] not in ("intent", "outcome"):
        raise Denied(
            "None of your calls has this audit_id. Use one that a tool returned to you.",
            code="replay_not_found",
        )
    added = audit.records(transaction, call=call_id) if last["provider"] == "context" else []
    for event in added:
        if "subjects" in (data := event["data"]):
            for subject, level in data["subjects"].items():
                visit.require(transaction, Need("replay", subject, data["purpose"], level))
            return dict(event)
    return None


async def replay(visit: Visit) -> dict[str, Any]:
    audit, store = visit.host.plugins["audit"], visit.host.store
    call_id = bare(visit.arguments["audit_id"])
    event = await store.read(lambda transaction: admit(visit, transaction))
    try:
        outcome = await audit.prove(call_id)
        proof = await audit.prove(event["id"]) if event else outcome
    except StoreError:
        raise
    except HookhostError as error:
        raise Denied(str(error), code="integrity_error") from None
    record = proof.record
    facts = record["data"] if event else {"subjects": {}, "purpose": None}

    def write(transaction: Transaction) -> _vault.Entry | None:
        subjects, purpose = facts["subjects"], facts["purpose"]
        visit.record_read(transaction, "replay.complete", "replay", subjects, purpose, of=call_id)
        entry = _vault.entry(transaction, call_id) if "entry_digest" in facts else None
        if entry and entry.digest != facts["entry_digest"]:
            raise _vault.damaged()
        return entry

    entry, more = await store.write(write), {}
    if entry is None:
        payload = (
            facts if event else {name: record.get(name) for name in ("outcome", "code", "notes")}
        )
        if "entry_digest" in facts:
            more["warnings"] = ["The content is gone, as after an erasure. Its digest remains."]
    elif "event_type" in entry.body:
        payload = entry.body["payload"]
    else:
        payload = {"subject_id": entry.subject or None} | {
            name: value for name, value in entry.body.items() if name not in _vault.FRAME
        }
    data = {
        "replayed_payload": payload,
        "replayed_audit_id": urn(call_id),
        "event_type": entry.body.get("event_type", record["type"]) if entry else record["type"],
        "tool": outcome.record["tool"],
        "actor": record["actor"],
        "time": record["time"],
        "record": record,
        "receipt": proof.receipt,
    }
    return envelope(visit, data, **more)
