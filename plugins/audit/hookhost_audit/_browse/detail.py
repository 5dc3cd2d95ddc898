"""All that there is about one call or record, as text for a page."""

import json
from hashlib import sha256
from typing import Any

from hookhost import HookhostError, Host, Transaction

from .. import _read
from .._actions import Actions
from .._filters import LIKE, member, note_of
from .._formats import Tampered
from .._log import CONTENT, NOT_A_CALL, Log
from .._read import Record
from .._verify import Pruned
from .._views.advice import explain, why_unfinished
from .search import row_of

_MAX_TEXT = 2**17
_MAX_LINKED = 50
_ALTERED = {
    "redacted": "Secrets were removed from the {}.",
    "cut": "Only the start of the {} is kept ([audit] max_bytes).",
    "withheld": "The {} could not be redacted, and so not kept.",
}


def detail(
    transaction: Transaction, host: Host, log: Log, audit_id: str, actor: str | None
) -> dict[str, Any] | None:
    records = _read.records(transaction, id=audit_id, limit=10)
    if not records or actor not in (None, records[-1].get("actor")):
        return None
    last, content = records[-1], _read.content_of(transaction, records[-1]["id"])
    did, arguments = Actions.of(content), content.get("arguments")
    altered = content.get("altered", {}).items()
    remarks = [_ALTERED.get(str(how), "The {} changed.").format(name) for name, how in altered]
    if "arguments_digest" in last and arguments is None and not remarks:
        was_kept = not content and any("content_digest" in record for record in records)
        remarks = ["The arguments are no longer kept." if was_kept else "No arguments were kept."]
    named = (
        arguments.items() if isinstance(arguments, dict) else [("", arguments)] * bool(arguments)
    )
    approval = note_of(last, "approval")
    linked = _read.records(transaction, call=last["id"], limit=_MAX_LINKED)
    # A held call's own record was made before anybody decided.
    decisions = _decisions(transaction, last) if approval.get("state") == "pending" else []
    return row_of(last, did) | {
        "check": _check(transaction, log, [*records, *decisions]),
        "client": str(last.get("client") or ""),
        "request": str(approval.get("request", "")),
        "approval": str(approval.get("state", "")),
        "decided_by": str(approval.get("decided_by", "")),
        "decisions": [row_of(record, Actions()) for record in decisions],
        "reason": _text(content.get("reason") or why_unfinished(last)),
        "advice": [(label, text) for label, text in explain(host, last) if text],
        "effects": [f"{act.kind} {act.target}" for act in did.acts],
        "arguments": [(name, _text(value)) for name, value in named],
        "result": _text(content.get("result", "")),
        "data": _text(last.get("data", "")),
        "remarks": remarks,
        "record": _text(last),
        "linked": [row_of(r, Actions()) for r in linked if actor in (None, r.get("actor"))],
    }


def _decisions(transaction: Transaction, held: Record) -> list[Record]:
    """The first decision on the call's request. The index by type makes this search quick."""
    request = member("request", str(note_of(held, "approval").get("request")))
    rows = transaction.query(
        "SELECT position, record FROM audit_log "
        f"WHERE type IN ('approval.approved', 'approval.vetoed') AND {NOT_A_CALL} "
        f"AND position > ? AND record {LIKE} ORDER BY position + 0 LIMIT 1",
        (held["position"], f"%{request}%"),
    )
    return [_read.parse(*row) for row in rows]


def _check(transaction: Transaction, log: Log, records: list[Record]) -> dict[str, str]:
    """Whether what the page shows is what was signed. The arguments are kept with the intent."""
    try:
        for record in records:
            _read.prove_at(transaction, log, record["position"], record["id"])
            sql = f"SELECT {CONTENT} FROM audit_log WHERE position = ?"
            ((text,),) = transaction.query(sql, (record["position"],))
            if text and sha256(str(text).encode()).hexdigest() != record.get("content_digest"):
                raise Tampered(f"The content of record {record['position']} was changed.")
            is_gone = not text and "content_digest" in record
            if is_gone and record["position"] not in Pruned(transaction):
                raise Tampered(f"Record {record['position']} has lost its content, with no prune.")
    except HookhostError as error:
        state = "tampered" if isinstance(error, Tampered) else "unchecked"
        return {"state": state, "message": str(error)}
    return {"state": "verified", "message": ""}


def _text(value: Any) -> str:
    """Text and not JSON, since a browser would round a large number."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    if (over := len(text) - _MAX_TEXT) > 0:
        return f"{text[:_MAX_TEXT]}\\[{over} characters cut]"
    return text
