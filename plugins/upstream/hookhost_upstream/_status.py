"""How the servers stand, for `hookhost upstream list` and for `hookhost doctor`."""

import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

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


def findings(status: dict[str, Any], changed: Iterable[str]) -> Iterator[Finding]:
    name = status["name"]
    who, table = f"The upstream server {name!r}", f"[upstream.{name}]"
    gravity: Literal["problem", "warning"] = "problem"
    if "scope" in status:  # Its fault may be long over.
        who = f"The adopted server {name!r} ({status['scope']}, as it last ran)"
        table, gravity = "its entry in the client", "warning"
    if status["problem"]:
        fix = f"Check {table}, and that the server works by itself."
        yield Finding(gravity, f"{who} {status['problem']}.", fix)
    else:
        yield Finding("ok", f"{who} offers {len(status['tools'])} tools.")
    for note in status["notes"]:
        fix = f"If you need that, change {table}, or tell the server's author."
        yield Finding("warning", f"{who} {note}.", fix)
    for tool in changed:
        fix = f"Run `hookhost upstream accept {shlex.quote(name)}` at a terminal."
        yield Finding(gravity, f"{who} has changed {tool}.", fix)
