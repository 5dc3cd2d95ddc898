"""How each adopted server last stood. Only its client can start one, so commands read this.

It is kept in files and not in the store, which a whole team may share.
"""

import asyncio
import contextlib
import hashlib
import time
from typing import TYPE_CHECKING, Any

from hookhost import Finding, HookhostError, Host

from . import _files, _pins, _status
from ._settings import Origin, Settings

if TYPE_CHECKING:
    from ._server import Server

_DAY = 24 * 3600
_SHOWN_DAYS = 30


class Entry:
    def __init__(self, server: "Server") -> None:
        self._server = server
        self._written: dict[str, Any] = {}

    async def update(self) -> None:
        server, offers = self._server, self._server.offers
        if not isinstance(origin := server.settings.adopted, Origin) or server.host.store.in_memory:
            return
        status = {
            "name": server.name,
            "state": "adopted",
            "scope": origin.scope,
            "protocol": server.client and server.client.version,
            "tools": [offer.name for offer in offers.of("tool") if offers.trusts(offer)],
            "problem": server.problem or None,
            "notes": server.notes,
            "held": [name for name, offer in offers.current.items() if offers.has_changed(offer)],
        }
        content = {"key": offers.key, "day": time.time() // _DAY, "status": status}
        if content != self._written:
            name = hashlib.sha256(offers.key.encode()).hexdigest()[:32]
            path = server.host.data_dir / "adopted" / f"{name}.json"
            with contextlib.suppress(HookhostError):  # No call depends on it.
                await asyncio.to_thread(_files.write, path, content)
                self._written = content


def statuses(host: Host) -> dict[str, dict[str, Any]]:
    """By the key of each server's pins."""
    found = {}
    for path in host.data_dir.glob("adopted/*.json"):
        with contextlib.suppress(HookhostError):  # A newer release runs that server.
            if (entry := _files.read(path)) and entry["day"] > time.time() // _DAY - _SHOWN_DAYS:
                found[entry["key"]] = entry["status"]
    return dict(sorted(found.items()))


async def check_adopted(host: Host | None) -> list[Finding]:
    """For `hookhost doctor`. Adopted servers need no `[upstream]`, so the plugin may be off."""
    if host is None:
        return []
    found = statuses(host)
    held = await _still_held(host, {key: status["held"] for key, status in found.items()})
    findings = [each for key in found for each in _status.findings(found[key], held[key])]
    with contextlib.suppress(HookhostError):  # The plugin reports a faulty table.
        for name, table in host.read_settings("upstream", dict[str, Settings]).items():
            if table.adopted is True and all(each["name"] != name for each in found.values()):
                message = f"[upstream] has settings for {name!r}, and no such server has run."
                findings.append(Finding("warning", message, "Use the name of the client's entry."))
    return findings


async def _still_held(host: Host, held: dict[str, list[str]]) -> dict[str, list[str]]:
    """Without the changes that a person has accepted since each server last ran."""
    if not any(held.values()):
        return held
    try:
        changes = await host.store.read(lambda transaction: _pins.changes(transaction, held))
    except HookhostError:  # Doctor reports a faulty store by itself.
        return held
    return {key: [change.tool for change in changes if change.server == key] for key in held}
