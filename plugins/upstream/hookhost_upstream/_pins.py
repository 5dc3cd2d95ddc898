"""The definition that each tool is held to, shared by every process on the store."""

import contextlib
import difflib
import hashlib
import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from hookhost import HookhostError, Transaction

if TYPE_CHECKING:
    from hookhost_audit import Audit

MIGRATIONS = (
    """CREATE TABLE upstream_pins (
        server TEXT NOT NULL, tool TEXT NOT NULL, digest TEXT NOT NULL, definition TEXT NOT NULL,
        changed_to TEXT, changed_seen DOUBLE PRECISION, PRIMARY KEY (server, tool))""",
)
MAX_PINS = 10_000
_MAX_PINNED_CHARS = 64 * 2**20
# Whoever holds a changed tool says so again each minute, so an older sighting is over.
_SIGHTING_SECONDS = 180
_TAKEN = '{"note": "This name has belonged to another server."}'
_FLAWED = '{"note": "Version 0.1 left this tool out, since its definition has flaws."}'
_LOST = '{"note": "The pinned definition was deleted or edited in the store."}'
_NEWER = "#0.2"
"""After a server's name, the key of a row which says that version 0.1 never pinned that server."""
PINNED, ACCEPTED = "upstream.pinned", "upstream.accepted"
_PINS_IN_A_RECORD = 2000


@attrs.frozen
class Change:
    """What is held back. `pinned` and `current` are its definitions, as JSON text.

    `tool` may also be `prompt NAME` or `instructions of SERVER`. For an adopted server, `server`
    is its name, `#`, and a digest that tells it from others of that name.
    """

    server: str
    tool: str
    pinned: str
    current: str

    @property
    def diff(self) -> str:
        """A unified diff. Its text is the server's: pass it through `printable` to show it."""
        old, new = (
            json.dumps(json.loads(text), indent=2, ensure_ascii=False).split("\n")
            for text in (self.pinned, self.current)
        )
        return "\n".join(difflib.unified_diff(old, new, "pinned", "current", lineterm=""))


def digest(definition: str) -> str:
    return hashlib.sha256(definition.encode()).hexdigest()


TAKEN = digest(_TAKEN)
"""The pin of a name that a known server has begun to list, and another server had before."""
STAND_INS = (TAKEN, digest(_FLAWED))
"""The pins that no definition matches, so that a person has to accept the tool."""


def _on_record(transaction: Transaction, server: str, audit: "Audit | None") -> dict[str, str]:
    """The pins that the log has. They overrule the rows, which others may be able to edit."""
    if audit is None:
        return {}
    found = []
    for kind in (PINNED, ACCEPTED):
        after = -1
        while page := audit.records(transaction, type=kind, after=after, limit=20):
            found += [each for each in page if _is_about(each, server)]
            after = page[-1]["position"]
    pins: dict[str, str] = {}
    for each in sorted(found, key=lambda each: each["position"]):
        is_signed = True
        with contextlib.suppress(HookhostError):  # No key: such a process can run no call.
            is_signed = audit.signed(transaction, each["id"]) == each
        pins |= each["data"]["pins"] if is_signed else dict.fromkeys(each["data"]["pins"], TAKEN)
    return pins


def _is_about(record: dict[str, Any], server: str) -> bool:
    data = record.get("data")
    if record["type"] not in (PINNED, ACCEPTED) or not isinstance(data, dict):
        return False
    return data.get("server") == server and "pins" in data


def _rows(transaction: Transaction, server: str) -> dict[str, str]:
    rows = transaction.query("SELECT tool, digest FROM upstream_pins WHERE server = ?", (server,))
    return dict(rows)


def digests(transaction: Transaction, server: str, audit: "Audit | None") -> dict[str, str]:
    return _rows(transaction, server) | _on_record(transaction, server, audit)


def lack_a_record(transaction: Transaction, server: str, audit: "Audit | None") -> bool:
    """Whether some pins are not in the log: those of version 0.1, or made without the key."""
    if audit is None or not audit.may_begin(transaction):
        return False
    return bool(_rows(transaction, server).keys() - _on_record(transaction, server, audit))


def are_from_the_first_release(
    transaction: Transaction, server: str, audit: "Audit | None"
) -> bool:
    is_newer = _rows(transaction, server + _NEWER)
    return not is_newer and bool(digests(transaction, server, audit))


def definition(transaction: Transaction, server: str, tool: str, pin: str) -> str:
    sql = "SELECT definition FROM upstream_pins WHERE server = ? AND tool = ?"
    text = next((str(text) for (text,) in transaction.query(sql, (server, tool))), _LOST)
    return text if digest(text) == pin else _LOST


def record(
    transaction: Transaction,
    server: str,
    seen: Mapping[str, str],
    flawed: Collection[str],
    audit: "Audit | None",
) -> dict[str, str]:
    """Pin what is new, note what differs, and return the server's digests. No pin is deleted.

    Version 0.1 left out `flawed` tools. An upgrade must not add them, so they are held back if
    the server's pins may be that version's: if there are some, and none is in the log.
    """
    signed = _on_record(transaction, server, audit)
    pinned = _rows(transaction, server) | signed
    sql = "SELECT COALESCE(SUM(LENGTH(definition)), 0) FROM upstream_pins WHERE server = ?"
    has_room = transaction.query(sql, (server,))[0][0] < _MAX_PINNED_CHARS
    # Clients and rules know a tool by its name alone, so to them this would be a changed tool.
    sql = "SELECT tool FROM upstream_pins WHERE server <> ? AND server NOT LIKE ?"
    shares_names = pinned and "#" not in server  # An adopted server has its client to itself.
    taken = {tool for (tool,) in transaction.query(sql, (server, "%#%"))} if shares_names else set()
    left_out = flawed if shares_names and not signed else ()
    insert = "INSERT INTO upstream_pins VALUES (?, ?, ?, ?, NULL, NULL) ON CONFLICT DO NOTHING"
    if not pinned and "#" not in server:
        transaction.execute(insert, (server + _NEWER, "", "", ""))
    for tool, text in seen.items():
        if tool not in pinned and has_room and len(pinned) < MAX_PINS:
            first = _TAKEN if tool in taken else _FLAWED if tool in left_out else text
            pinned[tool] = digest(first)
            transaction.execute(insert, (server, tool, pinned[tool], first))
        if tool in pinned and pinned[tool] != digest(text):
            kept = definition(transaction, server, tool, pinned[tool])
            transaction.execute(insert, (server, tool, pinned[tool], kept))
            transaction.execute(
                "UPDATE upstream_pins SET digest = ?, definition = ?, changed_to = ?, "
                "changed_seen = ? WHERE server = ? AND tool = ?",
                (pinned[tool], kept, text, transaction.now, server, tool),
            )
    new = [(tool, pin) for tool, pin in pinned.items() if tool not in signed]
    if new and audit and audit.may_begin(transaction):
        # Without the key, the rows must do until a process that has it starts the server.
        with contextlib.suppress(HookhostError, ValueError):
            for start in range(0, len(new), _PINS_IN_A_RECORD):
                pins = dict(new[start : start + _PINS_IN_A_RECORD])
                audit.append(transaction, PINNED, {"server": server, "pins": pins}, actor="host")
    return pinned


def changes(transaction: Transaction, held: Mapping[str, Collection[str]]) -> list[Change]:
    """`held` has what adopted servers last held back, which counts however long ago that was."""
    rows = transaction.query(
        "SELECT server, tool, definition, changed_to, changed_seen FROM upstream_pins "
        "WHERE changed_to <> definition"
    )
    return [
        Change(server, tool, pinned, current)
        for server, tool, pinned, current, seen in sorted(rows)
        if seen > transaction.now - _SIGHTING_SECONDS or tool in held.get(server, ())
    ]


def accept(
    transaction: Transaction, change: Change, audit: "Audit | None", by: str | None, channel: str
) -> bool:
    """Pin exactly the definition that was shown, unless the pin it was compared with has moved."""
    old, new = digests(transaction, change.server, audit).get(change.tool), digest(change.current)
    was_shown = old and change.pinned == definition(transaction, change.server, change.tool, old)
    if not (was_shown or old == new):
        return False
    if audit:
        data = {"server": change.server, "pins": {change.tool: new}, "was": old, "channel": channel}
        audit.append(transaction, ACCEPTED, data, actor=by)
    transaction.execute(
        "UPDATE upstream_pins SET digest = ?, definition = ? WHERE server = ? AND tool = ?",
        (new, change.current, change.server, change.tool),
    )
    transaction.durable()
    return True
