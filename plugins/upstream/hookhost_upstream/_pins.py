"""The definition that each tool is held to, shared by every process on the store."""

import difflib
import hashlib
import json
from collections.abc import Collection, Mapping

import attrs

from hookhost import Transaction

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


def digests(transaction: Transaction, server: str) -> dict[str, str]:
    rows = transaction.query("SELECT tool, digest FROM upstream_pins WHERE server = ?", (server,))
    return dict(rows)


def definition(transaction: Transaction, server: str, tool: str) -> str:
    sql = "SELECT definition FROM upstream_pins WHERE server = ? AND tool = ?"
    return str(transaction.query(sql, (server, tool))[0][0])


def record(transaction: Transaction, server: str, seen: Mapping[str, str]) -> dict[str, str]:
    """Pin what is new, note what differs, and return the server's digests. No pin ever goes."""
    pinned = digests(transaction, server)
    sql = "SELECT COALESCE(SUM(LENGTH(definition)), 0) FROM upstream_pins WHERE server = ?"
    has_room = transaction.query(sql, (server,))[0][0] < _MAX_PINNED_CHARS
    # Clients and rules know a tool by its name alone, so to them this would be a changed tool.
    sql = "SELECT tool FROM upstream_pins WHERE server <> ? AND server NOT LIKE ?"
    shares_names = pinned and "#" not in server  # An adopted server has its client to itself.
    taken = {tool for (tool,) in transaction.query(sql, (server, "%#%"))} if shares_names else set()
    for tool, definition in seen.items():
        if tool not in pinned and has_room and len(pinned) < MAX_PINS:
            first = _TAKEN if tool in taken else definition
            pinned[tool] = digest(first)
            transaction.execute(
                "INSERT INTO upstream_pins VALUES (?, ?, ?, ?, NULL, NULL)",
                (server, tool, pinned[tool], first),
            )
        if tool in pinned and pinned[tool] != digest(definition):
            transaction.execute(
                "UPDATE upstream_pins SET changed_to = ?, changed_seen = ? "
                "WHERE server = ? AND tool = ?",
                (definition, transaction.now, server, tool),
            )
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


def accept(transaction: Transaction, change: Change) -> bool:
    """Pin exactly the definition that was shown, unless the pin it was compared with has moved."""
    now_pinned = digests(transaction, change.server).get(change.tool)
    if now_pinned not in (digest(change.pinned), digest(change.current)):
        return False
    transaction.execute(
        "UPDATE upstream_pins SET digest = ?, definition = ? WHERE server = ? AND tool = ?",
        (digest(change.current), change.current, change.server, change.tool),
    )
    transaction.durable()
    return True
