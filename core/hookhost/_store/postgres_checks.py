"""What hookhost needs of a PostgreSQL server, and what it says when that is missing.

Following any advice here to the letter must lose nothing.
"""

import attrs

from .._model.errors import Finding
from .engine import LOCK_TIMEOUT, WRITE_IN_READ

MIN_VERSION = 12  # For the options of VACUUM.
_RIGHTS = "SELECT, INSERT, UPDATE and DELETE"
INTERRUPTED = "could not finish a statement. Try again; its log has the cause"
CAUSES = {
    "55P03": f"has been locked for {LOCK_TIMEOUT:g} s. Try again; pg_locks shows who holds it",
    **dict.fromkeys(["57014", "40001", "40P01", "53000", "53200", "53400"], INTERRUPTED),
    "53100": "is on a full disk. Enlarge it, and delete nothing from PostgreSQL's data folder",
    "42501": f"refused this role. Grant it USAGE and CREATE on the schema, and {_RIGHTS} on its "
    "tables",
    "25006": f"is read-only, or {WRITE_IN_READ}",
    "3F000": "has no schema that this role may use. Correct the search_path, or grant the role "
    "USAGE on the schema. Create the schema only for a new store",
}
STANDBY = "is a standby, or set to be read-only. Point [host] store at its primary, or allow writes"
# PgBouncer gives all its refusals the same code, so these go by its words.
_POOLER_CAUSES = {
    "statement pooling": "is behind a pooler in statement mode. Set its pool_mode to transaction "
    "or session",
    "unsupported startup parameter": "is behind a pooler that refuses `options`. Keep only "
    "search_path in the URL's options, and set the rest with ALTER ROLE ... SET",
}
_UNREACHABLE = (
    "cannot be reached. Check that the server is running, that any pooler has a connection to "
    "spare, and [host] store"
)

_TABLES = (
    "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE nspname = current_schema() AND relkind = 'r'"
)
SURVEY = f"""SELECT pg_backend_pid(), current_setting('server_encoding'), current_schema()::text,
    (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = to_regclass('hookhost_schema')),
    (SELECT coalesce(bool_or(has_table_privilege(c.oid, 'INSERT')), true) {_TABLES})"""
SETTINGS = """SELECT name, reset_val FROM pg_settings WHERE name IN ('fsync', 'full_page_writes',
        'synchronous_commit', 'synchronous_standby_names')
    UNION ALL SELECT 'create', has_schema_privilege(current_schema(), 'CREATE')::text
    UNION ALL SELECT 'read_only', (pg_is_in_recovery()
        OR current_setting('default_transaction_read_only')::bool)::text"""
TABLE_RIGHTS = f"""SELECT relname::text, pg_has_role(relowner, 'USAGE'),
    has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
        AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE')
    {_TABLES} ORDER BY relname"""


def why_unreachable(error: object) -> str:
    said = str(error)
    return next((cause for words, cause in _POOLER_CAUSES.items() if words in said), _UNREACHABLE)


@attrs.frozen
class Survey:
    """The row of `SURVEY`, which each new connection reads."""

    pid: int
    encoding: str
    schema: str | None
    """Where new tables go."""
    found_in: str | None
    """The first schema on the search path that holds a store."""
    may_write: bool

    def obstacle(self, *, schema_is_named: bool) -> tuple[str, str] | None:
        """A cause and its detail, if the store cannot be used at all."""
        if self.encoding not in ("UTF8", "SQL_ASCII"):
            return (
                "cannot hold all text. Use a database made with `createdb -E UTF8 -T template0`. "
                "If this one has data, stop its servers and copy it there with pg_dump first",
                f"its encoding is {self.encoding}",
            )
        if self.schema is None:
            return CAUSES["3F000"], "current_schema() is null"
        # By default a schema with the role's name comes first, from the moment that it is made.
        if self.found_in not in (None, self.schema) and not schema_is_named:
            return (
                f"would start afresh in the schema {self.schema}. To keep to the store that "
                f"exists, give its URL ?options=-csearch_path%3D{self.found_in}",
                f"the schema {self.found_in}, later on the search path, has a store",
            )
        return None


def findings(
    survey: Survey, settings: dict[str, str], tables: list[tuple[str, bool, bool]]
) -> list[Finding]:
    """From the rows of `SETTINGS` and `TABLE_RIGHTS`."""
    found = []

    def warn(message: str, fix: str) -> None:
        found.append(Finding("warning", message, fix))

    if settings["read_only"] == "true":
        fix = "Point [host] store at its primary, or allow writes."
        found.append(Finding("problem", "The database is a standby, or set to be read-only.", fix))
    for name in ("fsync", "full_page_writes"):
        if settings[name] == "off":
            warn(
                f"PostgreSQL has {name} off, so a power cut can corrupt the store.",
                f"Set {name} = on in its configuration, reload it, and run `sync` on its machine.",
            )
    if settings["synchronous_commit"] == "local" and settings["synchronous_standby_names"]:
        warn(
            "With synchronous_commit = local, a failover can lose the last receipts.",
            "Run ALTER ROLE ... SET synchronous_commit = on for this role, and reconnect.",
        )
    if survey.encoding == "SQL_ASCII":
        warn(
            "The database's encoding is SQL_ASCII, so its text functions count bytes.",
            "Stop the servers, copy it with pg_dump to a UTF8 database, and use that.",
        )
    if settings["create"] == "false":
        warn(
            f"This role cannot make tables in {survey.schema}, as an upgrade or plugin may need.",
            "Grant it CREATE on the schema.",
        )
    if closed := ", ".join(name for name, _, usable in tables if not usable):
        message = f"This role lacks rights on {closed}."
        fix = f"Grant it {_RIGHTS} on them."
        found.append(Finding("warning" if survey.may_write else "problem", message, fix))
    if foreign := ", ".join(name for name, owned, _ in tables if not owned):
        warn(
            f"This role does not own {foreign}, so an upgrade may fail and `erase` may not vacuum.",
            "Connect as their owner, or make this role a member of that one.",
        )
    return found
