"""What is said of a call: names, codes and ids, and never content."""

import re
from collections.abc import Mapping
from typing import Any

from hookhost import Call, Outcome

OTHER = "_OTHER"
METHOD, TOOL, PROMPT = "mcp.method.name", "gen_ai.tool.name", "gen_ai.prompt.name"
ERROR = "error.type"
_CODE, _OWN_TOOL = "hookhost.code", "hookhost.tool"
_SPAN_ONLY = frozenset(
    {
        *("jsonrpc.request.id", "mcp.session.id", "hookhost.audit_id", "hookhost.actor"),
        *("hookhost.client", "hookhost.policy.digest", "hookhost.approval"),
    }
)
_OPEN_ENDED = (TOOL, PROMPT, ERROR, _CODE, "rpc.response.status_code", "mcp.protocol.version")
_MAX_SERIES = 2000
_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_FEATURES = ("resources/read", "prompts/get")
_TRANSPORTS = {
    "stdio": {"network.transport": "pipe"},
    "http": {"network.transport": "tcp", "network.protocol.name": "http"},
}
_LAYERS = {"site_policy": "site", "site_policy_2": "site", "policy": "user"}
_SEVERITY = {"allow": 0, "approval": 1, "deny": 2}
_INVALID_PARAMS, _REFUSED = -32602, -31000


def span_name(attributes: Mapping[str, Any]) -> str:
    target = attributes.get(TOOL) or attributes.get(PROMPT)
    return f"{attributes[METHOD]} {target}" if target else str(attributes[METHOD])


def _name(text: object) -> str:
    """Callers and tools choose these, and may put anything there."""
    return text if isinstance(text, str) and _NAME.fullmatch(text) else OTHER


def of_call(call: Call, envelope: Mapping[str, str]) -> dict[str, Any]:
    """What is known before the tool runs, and so what a sampler sees."""
    found: dict[str, Any] = {
        "hookhost.audit_id": call.id,
        "hookhost.actor": call.actor,
        "hookhost.client": call.client,
        "mcp.session.id": call.session,
        "hookhost.scope": "external" if call.external else call.scope,
    }
    if call.provider and call.provider != "door" and call.tool.endswith(_FEATURES):
        found[METHOD] = next(method for method in _FEATURES if call.tool.endswith(method))
        found[_OWN_TOOL] = call.tool
    else:
        found[METHOD], found["gen_ai.operation.name"] = "tools/call", "execute_tool"
        # A name that the host should know and does not is only text from a model.
        if call.tool and (call.provider or call.external or call.scope != "whole"):
            found[TOOL] = _name(call.tool)
    if envelope:
        found |= _TRANSPORTS[envelope["transport"]]
        found["mcp.protocol.version"] = _name(envelope["protocol_version"])
        found["jsonrpc.request.id"] = _name(envelope["request_id"])
    return found


def of_outcome(call: Call, outcome: Outcome, method: str) -> dict[str, Any]:
    notes = call.notes
    found: dict[str, Any] = {"hookhost.outcome": outcome.status, **_deciding_rule(notes)}
    if outcome.code:
        found[_CODE] = _name(outcome.code)
    if outcome.plugin:
        found["hookhost.plugin"] = outcome.plugin
    if isinstance(approval := notes.get("approval"), Mapping) and "state" in approval:
        found["hookhost.approval"] = approval["state"]
    if method == "prompts/get" and outcome.ran:  # Only then is the prompt known to exist.
        found[PROMPT] = _name(call.arguments.get("name"))
    if outcome.status == "cancelled":
        found[ERROR] = "cancelled"
    elif outcome.status not in ("ok", "allowed"):
        found[ERROR] = "tool_error"
        if call.peer is not None and (code := _rpc_code(outcome, method)) is not None:
            found[ERROR] = found["rpc.response.status_code"] = _name(str(code))
    return found


def _rpc_code(outcome: Outcome, method: str) -> object:
    """The JSON-RPC error that an MCP client gets, unless it gets a result with `isError`."""
    if outcome.result is not None and "hookhost/rpc_error" in outcome.result.meta:
        return outcome.result.meta["hookhost/rpc_error"]
    if method != "tools/call":
        return _INVALID_PARAMS if outcome.code == "invalid_arguments" else _REFUSED
    return _INVALID_PARAMS if outcome.status == "unknown_tool" else None


def _deciding_rule(notes: Mapping[str, Any]) -> dict[str, Any]:
    """An objection that is enforced comes first, then the sternest, then the site's."""

    def weight(entry: tuple[str, Mapping[str, Any]]) -> tuple[bool, int]:
        severity = _SEVERITY[entry[1]["decision"]]
        return severity > 0 and entry[1].get("mode") == "enforce", severity

    judged = [
        (layer, note)
        for key, layer in _LAYERS.items()
        if isinstance(note := notes.get(key), Mapping) and note.get("decision") in _SEVERITY
    ]
    if not judged:
        return {}
    layer, note = max(judged, key=weight)
    found = {key: note.get(key) for key in ("decision", "mode", "digest")}
    found |= {"layer": layer, "rule": next(iter(note.get("policies", ())), None)}
    return {f"hookhost.policy.{key}": value for key, value in found.items() if value}


class Series:
    """Chooses the attributes of one metric, so that no caller can make series without end."""

    def __init__(self) -> None:
        self._seen: set[frozenset[tuple[str, Any]]] = set()

    def of(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in attributes.items() if key not in _SPAN_ONLY}
        if (series := frozenset(kept.items())) not in self._seen:
            if len(self._seen) >= _MAX_SERIES:
                return kept | {key: OTHER for key in _OPEN_ENDED if key in kept}
            self._seen.add(series)
        return kept
