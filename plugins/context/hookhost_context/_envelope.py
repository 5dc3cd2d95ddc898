"""The one shape in which the context tools answer."""

import json
from collections.abc import Mapping
from typing import Any

from hookhost import Call, Host, Result

from ._visit import Visit

_URN = "urn:aevum:audit:"
_ERROR = "hookhost/error"


def urn(audit_id: str) -> str:
    return _URN + audit_id


def bare(audit_id: str) -> str:
    return audit_id.strip().lower().removeprefix(_URN)


def envelope(visit: Visit, data: Mapping[str, Any], **fields: Any) -> dict[str, Any]:
    answer = {"status": "ok", "data": data, "audit_id": urn(visit.call.id), **fields}
    if visit.host.dev:
        answer["warnings"] = [*fields.get("warnings", ()), "HOOKHOST_DEV=1 waives consent."]
    return answer


def finish(host: Host, call: Call, result: Result) -> Result:
    """Give a result its id, and turn any error, whoever raised it, into an envelope."""
    meta = {**result.meta, "hookhost/audit_id": urn(call.id)}
    if not result.is_error:
        return result.replace(meta=meta)
    error = meta[_ERROR]
    code, detail = error["code"], result.text.removeprefix(f"{error['code']}: ")
    if (code, error.get("plugin")) == ("denied", "policy"):
        code = "policy_denied"
    data = {"error_code": code, "error_detail": detail}
    if code == "crisis":
        screen = host.plugins["screen"]
        data = {"error_code": code, "safe_message": screen.message, "resources": screen.resources}
    elif code in ("review_vetoed", "review_already_resolved"):
        data |= call.notes.get("review", {})
    status = "crisis" if code == "crisis" else "error"
    text = json.dumps(
        {"status": status, "data": data, "audit_id": urn(call.id)}, ensure_ascii=False
    )
    # As text alone: clients that are given structured content hide the text.
    return Result(text, is_error=True, meta=meta | {_ERROR: {**error, "code": code}})
