"""Why a call was refused, and how a person can allow such a call."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from hookhost import HookhostError, Host

from ._filters import note_of, would_be_refused
from ._read import Record

_BY_CODE = {
    "rate_limited": "Wait, or raise the limit of the [[ratelimit.rules]] entry for this tool in "
    "{config}.",
    "approval_queue_full": "Decide the requests that `hookhost approvals` lists, or raise "
    "[approval] max_waiting in {config}.",
    "crisis": "To keep redaction without the crisis barrier, set crisis = false under [screen] in "
    "{config}.",
    "redacted_write": "It would have written a redaction over the real value. Have the agent edit "
    "around that line, or change the line yourself.",
    "tool_changed": "Run `hookhost upstream accept`, which shows what has changed and asks you.",
    "consent_required": "Add a grant with `hookhost consent grant`.",
    "busy": "Try again, or raise [host] max_calls in {config}.",
    "hook_failed": "No rule refused it: a plugin failed. Run `hookhost doctor`.",
    "invalid_arguments": "No rule refused it. The arguments must fit the tool's schema.",
    "unknown_tool": "No tool of that name is offered to this actor. `hookhost tools` lists them.",
}
_VETOED = "A person vetoed it, which counts once. The next such call asks again."


def rules(record: Record) -> list[tuple[str, str]]:
    """The name of each policy that refused or asked, and its file and line if they were noted."""
    note = note_of(record, "policy")
    if note.get("decision") not in ("deny", "approval"):
        return []
    names, places = _texts(note.get("policies")), _texts(record["notes"].get("policy_lines"))
    return list(zip_longest(names, places[: len(names)], fillvalue=""))


def _texts(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def explain(host: Host, record: Record) -> Iterator[tuple[str, str]]:
    """Lines for `log show`, each with its label."""
    config = str(host.config_path or "the config")
    packs, files = _setting(host, "packs", str), _setting(host, "files", Path)
    note, changes = note_of(record, "policy"), []
    for name, place in rules(record):
        source, _, line = place.rpartition(":")
        own = [file for file in files if file.name == Path(source).name]
        pack = next(
            (p for p in packs if source == f"{p}.cedar" or source.startswith(f"{p}/")), None
        )
        if pack and not own:
            yield "rule", f"{name}, at {place} in the pack {pack} (`hookhost policy show {pack}`)"
            changes.append(f"add {json.dumps(name)} to disable = [...] under [policy] in {config}")
        else:
            place = f"{own[0]}:{line}" if len(own) == 1 else place
            yield "rule", f"{name}, at {place}" if place and place != name else name
            changes.append(f"remove the rule at {place or name}, or give it an `unless` clause")
    change, code, plugin = ", and ".join(changes), record.get("code"), record.get("plugin")
    if would_be_refused(record):
        yield "shadow", 'The policy would have refused it, but mode = "shadow" is set.'
    if would_be_refused(record) or (plugin, code) == ("policy", "denied"):
        yield "to allow", _for_a_policy(note, change, config)
    elif code == "approval_required":
        yield "to allow", _for_an_approval(note_of(record, "approval"), change, config)
    elif record.get("outcome") in ("refused", "invalid_arguments", "unknown_tool"):
        other = f"See the reason, and the settings of the plugin {plugin} in {config}."
        advice = _VETOED if (plugin, code) == ("approval", "denied") else _BY_CODE.get(str(code))
        yield "to allow", advice.format(config=config) if advice else other


def _for_a_policy(note: Mapping[str, Any], change: str, config: str) -> str:
    if note.get("digest") is None:
        return "The policies could not be loaded. Mend what `hookhost doctor` finds."
    change = change or f"add a `permit` for it to a file of [policy] files in {config}"
    return (
        f"{change[0].upper()}{change[1:]}. `hookhost policy check` tries a call without making it."
    )


def _for_an_approval(note: Mapping[str, Any], change: str, config: str) -> str:
    if "request" not in note:
        return f"It needs a person's yes, and nobody could be asked. Add [approval] to {config}."
    change = change or f"take the tool out of [approval] tools, or unset writes, in {config}"
    return (
        f"If the request still waits, run `hookhost approve {note['request']}` and have the call "
        f"repeated. Not to be asked at all, {change}."
    )


def _setting(host: Host, key: str, kind: Any) -> tuple[Any, ...]:
    """The policy plugin is not loaded, as a broken policy must not keep anybody from the log."""
    with contextlib.suppress(HookhostError):
        return tuple(host.read_settings(f"policy.{key}", tuple[kind, ...] | None) or ())
    return ()
