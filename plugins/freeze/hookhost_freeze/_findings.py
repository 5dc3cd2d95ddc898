"""What a person should know about a freeze, beyond that it is in force."""

import contextlib
import difflib
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import attrs

from hookhost import Finding, HookhostError, Host

from ._ledger import State
from ._value import Freeze, covers, since

if TYPE_CHECKING:
    from hookhost_audit import RecordedCall

RECENT = 2000
_ADMITTED = ("ok", "allowed", "tool_error", "timeout", "unfinished")


async def findings(host: Host, state: State) -> list[Finding]:
    if not state.in_force:
        return [Finding("ok", "Nothing is frozen.")]
    found, calls = [], await _recent_calls(host)
    for freeze in state.in_force:
        why = f" Reason: {freeze.reason}" if freeze.reason else ""
        said = f"{freeze.by} has frozen {freeze.scope} since {since(freeze)}.{why}"
        found.append(Finding("warning", said, f"`hookhost freeze --lift {freeze.id}` ends it."))
        if freeze in state.unrecorded:
            said = f"The freeze {freeze.id} is not on record yet, so deleting its row would end it."
            found.append(Finding("warning", said, "Run `hookhost doctor` where the key is."))
        if freeze in state.altered:
            said = f"The row of the freeze {freeze.id} was deleted or edited. Its record holds."
            found.append(Finding("problem", said, "Find out who can write to the store."))
        if said := _bypassed(freeze, calls):
            found.append(Finding("problem", said, "Stop or upgrade that process."))
    return found


async def warnings(host: Host, freeze: Freeze) -> list[str]:
    calls, found = await _recent_calls(host), []
    actors = {host.actor, *(call.actor for call in calls)}
    tools = {*host.tools, *(call.tool for call in calls if call.outcome != "unknown_tool")}
    with contextlib.suppress(HookhostError):
        tools |= set(host.read_settings("commands", dict[str, Any]))
    where = f"the config or the last {RECENT:,} calls"
    if freeze.actor and freeze.actor not in actors:
        found.append(
            f"No actor in {where} is named {freeze.actor}.{_nearest(freeze.actor, actors)}"
        )
    if freeze.tool and not any(fnmatchcase(name, freeze.tool) for name in tools):
        found.append(f"No tool in {where} matches {freeze.tool}.{_nearest(freeze.tool, tools)}")
    return [*found, *filter(None, [_bypassed(freeze, calls)])]


def _nearest(name: str, known: Collection[str]) -> str:
    folded = {each.casefold(): each for each in sorted(known)}
    given = name.casefold()
    close = [each for each in folded if each.partition("@")[0] == given.partition("@")[0]]
    close += difflib.get_close_matches(given, folded, n=1)
    return f" Did you mean {folded[close[0]]}?" if close else ""


def _bypassed(freeze: Freeze, calls: "list[RecordedCall]") -> str:
    late = [
        call
        for call in calls
        if call.outcome in _ADMITTED
        and covers(freeze, call.actor, call.tool)
        and freeze.at  # A damaged freeze has no time.
        and call.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ") > freeze.at
    ]
    if not late:
        return ""
    return (
        f"Calls have run despite the freeze {freeze.id}, such as {late[0].id}. A process on this "
        "store is from a release before freezes, or has the plugin disabled."
    )


async def _recent_calls(host: Host) -> "list[RecordedCall]":
    calls = []
    if audit := host.plugins.get("audit"):
        with contextlib.suppress(HookhostError):
            async with contextlib.aclosing(audit.calls()) as newest_first:
                async for call in newest_first:
                    if call.scope != "after":
                        calls.append(attrs.evolve(call, arguments=None, effects=(), notes={}))
                    if len(calls) >= RECENT:
                        break
    return calls
