"""Each owner's numbered migrations, applied once however many processes start together."""

from collections.abc import Mapping, Sequence

from .._model.errors import StoreError
from .engine import Connection, ReadOnly

Migrations = Mapping[str, Sequence[str]]

# A released script never changes. So the first still makes the table of bearer tokens, which
# now belongs to the plugin that checks them.
OWN_MIGRATIONS: Migrations = {
    "host": [
        "CREATE TABLE hookhost_tickets (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);"
        "CREATE TABLE hookhost_tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE,"
        " actor TEXT NOT NULL, group_names TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,"
        " expires DOUBLE PRECISION, revoked DOUBLE PRECISION)",
    ],
    # An owner of its own, so that the previous release can share the store during a roll-out.
    "host.begun": [
        "CREATE TABLE hookhost_begun (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL,"
        " sealed BLOB NOT NULL);"
        "CREATE INDEX hookhost_begun_expires ON hookhost_begun (expires)",
    ],
    # Where each token's records are. Not a plugin's table, since revoking loads no plugin.
    "host.tokens": [
        "CREATE TABLE hookhost_token_records (token TEXT PRIMARY KEY, created_by TEXT,"
        " created_record TEXT, revoked_by TEXT, revoked_record TEXT)",
        "ALTER TABLE hookhost_token_records ADD COLUMN parent TEXT",
    ],
    "host.changes": [
        "CREATE TABLE hookhost_changes (source TEXT NOT NULL, number BIGINT NOT NULL,"
        " type TEXT NOT NULL, digest TEXT NOT NULL, edition TEXT NOT NULL, is_new BIGINT NOT NULL,"
        " PRIMARY KEY (source, number))",
    ],
}


def migrate(connection: Connection, owners: Migrations) -> None:
    """Bring the tables up to date. Writes nothing if they are, or if they are too new."""
    owners = {**OWN_MIGRATIONS, **owners}
    due = {"host": 0}
    for write in (False, True):
        try:
            connection.begin(write=write)
            due = _due(connection, owners)
            if not due:
                return
            if write:
                _apply(connection, owners, due)
                connection.commit()
        except ReadOnly:  # An auditor's copy of an older store is read as it is.
            if due.get("host") == 0:
                raise
        finally:
            connection.rollback()


def apply_due(connection: Connection, owners: Migrations) -> None:
    """As `migrate`, inside a write that has begun."""
    _apply(connection, owners, _due(connection, owners))


def _due(connection: Connection, owners: Migrations) -> dict[str, int]:
    stored: dict[str, int] = {}
    if "hookhost_schema" in connection.tables():
        stored = {
            row[0]: row[1] for row in connection.query("SELECT owner, version FROM hookhost_schema")
        }
    due = {}
    for owner, steps in owners.items():
        version = stored.get(owner, 0)
        if not isinstance(version, int) or version > len(steps):
            raise StoreError(
                f"The store is from a newer release: {owner!r} is at version {version!r} there and "
                f"at {len(steps)} here. It was left untouched. Upgrade hookhost and its plugins."
            )
        if version < len(steps):
            due[owner] = version
    return due


def _apply(connection: Connection, owners: Migrations, due: dict[str, int]) -> None:
    connection.define(
        "CREATE TABLE IF NOT EXISTS hookhost_schema "
        "(owner TEXT PRIMARY KEY, version BIGINT NOT NULL)"
    )
    for owner, version in due.items():
        for step in owners[owner][version:]:
            for statement in filter(str.strip, step.split(";")):
                connection.define(statement)
        connection.execute(
            "INSERT INTO hookhost_schema (owner, version) VALUES (?, ?) "
            "ON CONFLICT (owner) DO UPDATE SET version = excluded.version",
            (owner, len(owners[owner])),
        )
