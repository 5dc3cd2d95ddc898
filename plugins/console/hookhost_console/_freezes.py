"""Freezing calls, and lifting a freeze."""

import contextlib
from typing import Any

import attrs

from hookhost import HookhostError
from hookhost_freeze import Freezes

from ._visit import Visit, forbidden

_CHANNEL = "console"


async def in_force(visit: Visit) -> list[dict[str, Any]] | None:
    """Everybody sees the freezes that can stop their own calls. None if the plugin is off."""
    plugin: Freezes | None = visit.host.plugins.get("hookhost_freeze")
    if plugin is None:
        return None
    return [
        attrs.asdict(each) | {"scope": each.scope}
        for each in await plugin.in_force()
        if each.actor is None or visit.rights.freezes or visit.rights.reads(each.actor)
    ]


def _plugin(visit: Visit) -> Freezes:
    if not visit.rights.freezes:
        raise forbidden("You may not freeze or lift. [console] freezers says who may.")
    plugin: Freezes = visit.plugin("hookhost_freeze")
    return plugin


async def freeze(visit: Visit) -> dict[str, Any]:
    plugin, body = _plugin(visit), await visit.body(actor=str, tool=str, reason=str)
    made, warnings = await plugin.freeze(by=visit.rights.name, channel=_CHANNEL, **body), []
    with contextlib.suppress(HookhostError):  # The freeze holds, and the answer must say so.
        warnings = await plugin.warnings(made)
    if warnings and not visit.rights.reads_all:  # They name others' actors and tools.
        warnings = ["This freeze may stop nothing: no recent call matches it. Check the spelling."]
    return attrs.asdict(made) | {"scope": made.scope, "warnings": warnings}


async def lift(visit: Visit) -> dict[str, Any]:
    return attrs.asdict(await _plugin(visit).lift(visit.id, by=visit.rights.name, channel=_CHANNEL))
