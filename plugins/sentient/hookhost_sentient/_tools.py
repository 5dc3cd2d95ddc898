"""What each tool asks of `cleo`. None of them is the one verb that its name suggests."""

import asyncio
import math
from typing import Any

from hookhost import ToolError

from ._cleo import Cleo, CleoFailed, json_object

_STATUS = ("sentient status --json", "killSwitch", bool)
_GATE = "memory doctor --assert-clean --json"
_ENABLE = "sentient propose enable --json"
_NOISE = (
    "Run `cleo memory doctor --json`, review the entries in findings[].sampleIds (five are shown "
    "at a time), run `cleo memory verify <id>` on each stale one, and call this tool again."
)
_REMEDIES = {
    "E_BRAIN_NOISE_DETECTED": _NOISE,
    "E_SWEEP_PENDING": (
        "Take the id of the staged run from `cleo memory sweep --status`, run "
        "`cleo memory sweep --approve <runId>` or the safer `cleo memory sweep --rollback <runId>`,"
        " and call this tool again. If cleo rejects those flags, as 2026.4.139 does, upgrade it."
    ),
}


async def status(cleo: Cleo, arguments: dict[str, Any]) -> dict[str, Any]:
    answers = await asyncio.gather(
        cleo.ask(*_STATUS),
        cleo.ask("sentient propose --json", "tier2Enabled", bool),
        return_exceptions=True,  # So that neither program outlives the call.
    )
    merged: dict[str, Any] = {}
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
        merged |= answer
    return merged


async def propose_list(cleo: Cleo, arguments: dict[str, Any]) -> dict[str, Any]:
    # `sentient propose list` returns nothing, and cleo's own limit would cut before we sort.
    verb = "list --status proposed --label sentient-tier2 --json --verbose --limit 0"
    tasks = (await cleo.ask(verb, "tasks", list))["tasks"]
    if not all(isinstance(task, dict) for task in tasks):
        raise CleoFailed(verb, "its tasks are not objects.")
    proposals = [{**task, "weight": _weight(task)} for task in tasks]
    proposals.sort(key=lambda proposal: proposal["weight"], reverse=True)
    return {"total": len(proposals), "proposals": proposals[: arguments["limit"]]}


def _weight(task: dict[str, Any]) -> Any:
    notes = task.get("notes")
    for meta in map(json_object, notes if isinstance(notes, list) else ()):
        if meta.get("kind") == "proposal-meta":
            weight: Any = meta.get("weight")
            return weight if type(weight) in (int, float) and abs(weight) < math.inf else 0
    return 0


async def propose_enable(cleo: Cleo, arguments: dict[str, Any]) -> dict[str, Any]:
    await _pass_gate(cleo)
    if not (await cleo.ask(_ENABLE, "tier2Enabled", bool))["tier2Enabled"]:
        raise CleoFailed(_ENABLE, "Tier-2 is still off.")
    try:
        state = await cleo.ask(*_STATUS)
    except ToolError as error:  # Tier-2 is on by now, so an error result would mislead.
        return {"tier2Enabled": True, "warning": f"The kill switch could not be read. {error}"}
    result: dict[str, Any] = {"tier2Enabled": True, "killSwitch": state["killSwitch"]}
    if state["killSwitch"]:
        result["warning"] = (
            f"The kill switch is on ({state.get('killSwitchReason') or 'no reason given'}), so "
            "nothing is proposed until the project's owner runs `cleo sentient resume`."
        )
    return result


async def _pass_gate(cleo: Cleo) -> None:
    """The M7 gate, which `cleo sentient propose enable` does not check."""
    try:
        if (await cleo.ask(_GATE, "isClean", bool))["isClean"]:
            return
        cause, remedy = "CLEO's memory is not clean.", _NOISE
    except ToolError as error:
        if not (isinstance(error, CleoFailed) and error.name in _REMEDIES):
            message = f"Tier-2 was not enabled, as the M7 gate could not be checked. {error}"
            raise ToolError(message, code=error.code) from None
        cause, remedy = error.detail, _REMEDIES[error.name]
    raise ToolError(
        f"Tier-2 was not enabled, as the M7 gate failed. {cause}\nIn {cleo.folder}: {remedy}",
        code="E_M7_GATE_FAILED",
    )
