"""Why a call was refused, and how a person can allow such a call."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from hookhost import HookhostError, Host

from .._filters import note_of
from .._read import Record
from .sentences import sentence_for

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
    "frozen": "`hookhost freeze --list` shows what is still frozen, and `--lift` ends that.",
    "busy": "Try again, or raise [host] max_calls in {config}.",
    "hook_failed": "No rule refused it: a plugin failed. Run `hookhost doctor`.",
    "invalid_arguments": "No rule refused it. The arguments must fit the tool's schema.",
    "unknown_tool": "No tool of that name is offered to this actor. `hookhost tools` lists them.",
}
_VETOED = "A person vetoed it, which counts once. The next such call asks again."
_SITE_SETS = ("site_policy", "site_policy_2")
_REFUSALS = ("refused", "invalid_arguments", "unknown_tool")
_TABLE_OF = {"rate_limited": "ratelimit", "crisis": "screen"}


def rules_of(record: Record) -> list[tuple[str, str]]:
    """The name of each policy that refused or asked, and its file and line if they were noted."""
    return [rule for name in (*_SITE_SETS, "policy") for rule in _rules_in(record, name)]


def _rules_in(record: Record, name: str) -> list[tuple[str, str]]:
    note = note_of(record, name)
    if note.get("decision") not in ("deny", "approval"):
        return []
    names, places = _texts(note.get("policies")), _texts(record["notes"].get(f"{name}_lines"))
    return list(zip_longest(names, places[: len(names)], fillvalue=""))


def _texts(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def explain(host: Host, record: Record) -> Iterator[tuple[str, str]]:
    """Lines for `log show`, each with its label."""
    yield "what", sentence_for(record)
    site_notes = [note_of(record, name) for name in _SITE_SETS]
    for name, place in (rule for each in _SITE_SETS for rule in _rules_in(record, each)):
        yield "site rule", f"{name}, at {place}" if place and place != name else name
    config = str(host.config_path or "the config")
    packs, files = _setting(host, "packs", str), _setting(host, "files", Path)
    note, changes = note_of(record, "policy"), []
    for name, place in _rules_in(record, "policy"):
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
    refusing = [each for each in (*site_notes, note) if each.get("decision") == "deny"]
    if any(each.get("mode") == "shadow" for each in refusing):
        yield "shadow", 'The policy would have refused it, but mode = "shadow" is set.'
    by_site = {each.get("decision") for each in site_notes}
    if "deny" in by_site:
        yield "to allow", f"The site's policy refuses it. {_ask_the_site(host)}"
    if note.get("decision") == "deny" or ((plugin, code) == ("policy", "denied") and not refusing):
        yield "to allow", _for_a_policy(note, change, config)
    if code == "approval_required":
        site_asks = "approval" in by_site or (not change and _is_the_sites(host, "approval"))
        never = f"The site asks for this. {_ask_the_site(host)}" if site_asks else ""
        yield "to allow", _for_an_approval(note_of(record, "approval"), change, config, never)
    elif _is_the_sites(host, _TABLE_OF.get(str(code))):
        yield "to allow", f"The site sets [{_TABLE_OF[str(code)]}]. {_ask_the_site(host)}"
    elif (plugin, code) != ("policy", "denied") and record.get("outcome") in _REFUSALS:
        other = f"See the reason, and the settings of the plugin {plugin} in {config}."
        advice = _VETOED if (plugin, code) == ("approval", "denied") else _BY_CODE.get(str(code))
        yield "to allow", advice.format(config=config) if advice else other


def why_unfinished(record: Record) -> str:
    if record["type"] != "intent":
        return ""
    if not record.get("external"):
        return "It was let through. It is still running, or its process ended before it did."
    asked = note_of(record, "approval").get("state") == "asked"
    return (
        f"It was {'put to the person in' if asked else 'passed on to'} the client, which has not "
        "said how it ended. It may have run, be running, or have been declined there."
    )


def _is_the_sites(host: Host, table: str | None) -> bool:
    return bool(table and host.site and host.site.file_of(table))


def _ask_the_site(host: Host) -> str:
    files = " and ".join(map(str, host.site.paths)) if host.site else "the site config"
    return f"No setting of yours loosens that: ask whoever keeps {files}."


def _for_a_policy(note: Mapping[str, Any], change: str, config: str) -> str:
    if note.get("digest") is None:
        return "The policies could not be loaded. Fix what `hookhost doctor` finds."
    change = change or f"add a `permit` for it to a file of [policy] files in {config}"
    return (
        f"{change[0].upper()}{change[1:]}. `hookhost policy check` tries a call without making it."
    )


def _for_an_approval(note: Mapping[str, Any], change: str, config: str, never: str) -> str:
    if "request" not in note:
        return f"It needs a person's yes, and nobody could be asked. Add [approval] to {config}."
    change = change or f"take the tool out of [approval] tools, or unset writes, in {config}"
    return (
        f"If the request still waits, run `hookhost approve {note['request']}` and have the call "
        f"repeated. {never or f'Not to be asked at all, {change}.'}"
    )


def _setting(host: Host, key: str, kind: Any) -> tuple[Any, ...]:
    """The policy plugin is not loaded, as a broken policy must not keep anybody from the log."""
    with contextlib.suppress(HookhostError):
        name, wanted = f"policy.{key}", tuple[kind, ...] | None
        own = host.site.read(name, wanted, None) if host.site else host.read_settings(name, wanted)
        return tuple(own or ())
    return ()
