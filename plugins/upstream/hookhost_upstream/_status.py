"""How the servers stand, for `hookhost upstream list` and for `hookhost doctor`."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hookhost import Finding

from ._pins import Change

if TYPE_CHECKING:
    from ._names import Names
    from ._server import Server


def of(server: "Server", names: "Names") -> dict[str, Any]:
    trusted = filter(server.offers.trusts, server.offers.of("tool"))
    return {
        "name": server.name,
        "state": server.state,
        "protocol": server.client and server.client.version,
        "tools": [offer.name for offer in trusted if names.owners.get(offer.name) is server],
        "problem": server.problem or None,
        "notes": server.notes + [note for by, note in names.clashes if by == server.name],
    }


def with_changes(
    statuses: dict[str, dict[str, Any]], changes: list[Change]
) -> list[dict[str, Any]]:
    return [
        {
            **{name: value for name, value in status.items() if name != "held"},
            "changed": [{"tool": c.tool, "diff": c.diff} for c in changes if c.server == key],
        }
        for key, status in statuses.items()
    ]


def findings(status: dict[str, Any]) -> Iterator[Finding]:
    name, adopted = status["name"], status["state"] == "adopted"
    who = f"The adopted server {name!r}" if adopted else f"The upstream server {name!r}"
    table = "its entry in the client" if adopted else f"[upstream.{name}]"
    if status["problem"]:
        fix = f"Check {table}, and that the server works by itself."
        # An adopted server's fault may be long over.
        text = f"{who}{', when it last ran,' * adopted} {status['problem']}."
        yield Finding("warning" if adopted else "problem", text, fix)
    else:
        yield Finding("ok", f"{who} offers {len(status['tools'])} tools.")
    for note in status["notes"]:
        fix = f"If you need that, change {table}, or tell the server's author."
        yield Finding("warning", f"{who} {note}.", fix)
    for change in status["changed"]:
        fix = f"Run `hookhost upstream accept {shlex.quote(name)}` at a terminal."
        yield Finding("problem", f"{who} has changed {change['tool']}.", fix)
