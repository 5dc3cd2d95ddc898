"""PostgreSQL, behaving as the SQLite engine does: one write lock, snapshot reads, the same types.

Statements go through psycopg's libpq layer. Its cursors, in its pipeline mode too, have no timeout
for a server that hangs, and take several times the CPU for each statement.

Behind a pooler each transaction may run in another session, which other clients use too. So every
setting is local to its transaction, and statements are given names only on a direct connection.
"""

import contextlib
import itertools
import re
import selectors
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict

from .._model.errors import Finding, HookhostError, StoreError
from . import postgres_checks as checks
from .engine import LOCK_TIMEOUT, Full, Locked, ReadOnly, Temporary
from .postgres_checks import CAUSES, STANDBY, Survey, why_unreachable
from .postgres_sql import Number, Statement, encode, translate, with_bytea

T = TypeVar("T")
# Seconds of silence after which the server, or a replica that holds the lock, counts as gone.
_QUICK, _WRITING, _READING, _MAINTAINING = 3, 10, 120, 3600
_MAX_PREPARED = 512
_BINARY = 1
_MAX_UNSENT = 500
_DEFAULTS = {
    "connect_timeout": _QUICK,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": _WRITING * 1000,
    "fallback_application_name": "hookhost",
}
_SETUP = (
    f"set_config('lock_timeout', '{LOCK_TIMEOUT:g}s', true)",
    f"set_config('idle_in_transaction_session_timeout', '{_WRITING}s', true)",
    # A plan made while a table was tiny would go on scanning it as it grew. The penalty on scans
    # that cannot be avoided would make them look worth compiling.
    "set_config('enable_seqscan', 'off', true)",
    "set_config('jit', 'off', true)",
    "set_config('client_min_messages', 'error', true)",
    "set_config('extra_float_digits', '3', true)",
    "set_config('standard_conforming_strings', 'on', true)",
    "CASE current_setting('synchronous_commit')"
    " WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END",
)
_LOCK = (
    "SELECT pg_advisory_xact_lock(hashtext('hookhost'), hashtext(coalesce(current_schema(), '')))"
)
_NOW = (
    "SELECT extract(epoch FROM clock_timestamp())::float8, current_setting('transaction_read_only')"
)
_KINDS: dict[str, type[StoreError]] = {CAUSES["55P03"]: Locked, CAUSES["53100"]: Full}
_KINDS |= dict.fromkeys([CAUSES["42501"], CAUSES["25006"], STANDBY], ReadOnly)
_KINDS[checks.INTERRUPTED] = Temporary
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_Steps = list[tuple[Statement, list[bytes]]]
# Once a table has been found locked, other writes do not each wait for it in turn.
_HURRY, _HURRY_SECONDS = b"SET LOCAL lock_timeout = 50", 5
_UNDO: _Steps = [((b"ROLLBACK TO job", ()), []), ((b"RELEASE job", ()), [])]


def _split_options(options: str) -> tuple[str | None, bool]:
    """The search path that libpq's `options` set, and whether they set anything else."""
    path, more = None, False
    for word in re.findall(r"(?:\\.|\S)+", options):
        if match := re.fullmatch(r"(?:-c|--)?(?i:search[_-]path)=(.*)", word):
            path = re.sub(r"\\(.)", r"\1", match[1])
        else:
            more |= word != "-c"
    return path, more


class Postgres:
    def __init__(self, url: str) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = {"port": "unreadable"}
        place = f"{given.get('host', '')}:{given.get('port', 5432)}/{given.get('dbname', '')}"
        # A password with a bare @ or / spills into these parts, and from there into messages.
        if "@" in place or given.get("port", "").strip("0123456789,"):
            raise HookhostError(
                "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
                ", with signs such as @ / % in the password percent-encoded."
            )
        self.name = f"postgresql://{place}"
        self._options = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        # Poolers refuse or drop `options`, so each transaction sets the search path itself.
        self.search_path, more = _split_options(given.get("options", ""))
        if self.search_path is not None and not more:
            self._options["options"] = ""

    def fault(self, cause: str, detail: object) -> StoreError:
        return _KINDS.get(cause, StoreError)(
            f"The store {self.name} {cause} ({str(detail).splitlines()[0]})."
        )

    def exists(self) -> bool:
        return True

    def connect(self) -> "PostgresConnection":
        try:
            connection = PostgresConnection(self, psycopg.connect(**self._options))
        except psycopg.Error as error:
            raise self.fault(why_unreachable(error), error) from None
        try:
            connection.inspect()
        except BaseException:
            connection.close()
            raise
        return connection

    def check(self) -> list[Finding]:
        """What is amiss with the server or the role. Raises `StoreError` if connecting fails."""
        with contextlib.closing(self.connect()) as connection:
            connection.begin(write=False)
            settings = dict(connection.query(checks.SETTINGS))
            tables = connection.query(checks.TABLE_RIGHTS)
            connection.rollback()
            return checks.findings(connection.survey, settings, tables)

    def sync(self) -> None:
        """Every commit has been flushed before anyone can see it."""

    def scrub(self) -> None:
        with contextlib.closing(self.connect()) as connection:
            connection.begin(write=False)
            tables = connection.query(
                "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables"
                " WHERE schemaname = current_schema()"
            )
            connection.rollback()  # VACUUM runs outside a transaction, and so without its settings.
            for (table,) in tables:
                connection.define(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {table}")


class PostgresConnection:
    """Holds statements back until rows or a commit are wanted, then sends them as one pipeline."""

    survey: Survey

    def __init__(self, engine: Postgres, connection: psycopg.Connection[Any]) -> None:
        self._engine, self._connection, self._wire = engine, connection, connection.pgconn
        for kind in ("numeric", "bool"):
            connection.adapters.register_loader(kind, Number)
        self._rows = Transformer(connection)
        self._prepared: dict[Statement, bytes] = {}
        self._max_prepared = 0
        self._unsent: _Steps = []
        self._released: list[tuple[int, Callable[[BaseException], None]]] = []
        self._patience: float = _QUICK
        self._outdated, self._hurry_until = False, 0.0
        self._selector = _Selector()
        self._selector.register(self._wire.socket, selectors.EVENT_READ)
        self._wire.enter_pipeline_mode()
        # What was sent may also have come from PGOPTIONS or a service file.
        sent = _split_options(self._wire.options.decode(errors="replace"))[0]
        path = engine.search_path if sent is None else sent
        self._path = () if path is None else (path,)
        setup = (*_SETUP, *["set_config('search_path', ?, true)" for _ in self._path])
        self._setup = f"SELECT {', '.join(setup)}"

    def inspect(self) -> None:
        """Raise unless the server will do. One that can only be read will, for an auditor."""
        if (version := self._wire.server_version // 10000) < checks.MIN_VERSION:
            cause = f"needs PostgreSQL {checks.MIN_VERSION} or later. Upgrade it with pg_upgrade"
            raise self._engine.fault(cause, f"it has version {version}")
        # In a transaction left open, as only that shows a pooler's statement mode.
        self.execute("BEGIN READ ONLY")
        self.execute(self._setup, self._path)
        self.survey = Survey(*self.query(checks.SURVEY)[0])
        self.rollback()
        if obstacle := self.survey.obstacle(schema_is_named=bool(self._path)):
            raise self._engine.fault(*obstacle)
        if self.survey.pid == self._wire.backend_pid:  # A pooler makes up the id that it announces.
            self._max_prepared = _MAX_PREPARED

    def watch_files(self) -> None:
        """It has none."""

    def begin(self, *, write: bool) -> float:
        if write and not self.survey.may_write:
            self._outdated = True  # The next connection looks again.
            raise self._engine.fault(CAUSES["42501"], "it may write to none of them")
        self._patience = _QUICK + LOCK_TIMEOUT * write
        # Under READ COMMITTED each statement after the lock sees all that its last holder wrote.
        level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        self.execute(f"BEGIN ISOLATION LEVEL {level}")
        self.execute(self._setup, self._path)
        self.execute(_LOCK if write else "SET LOCAL idle_in_transaction_session_timeout = 0")
        [(now, read_only)] = self.query(_NOW)
        if write and read_only == "on":  # A standby grants the lock, too.
            self._outdated = True
            raise self._engine.fault(STANDBY, "transaction_read_only is on")
        self._patience = _WRITING if write else _READING
        self._unsent += self._hurry() if write else []
        return float(now)

    def _hurry(self) -> _Steps:
        return [((_HURRY, ()), [])] if time.monotonic() < self._hurry_until else []

    def without_writes(self, read: Callable[[], T]) -> T:
        value = read()
        self.flush()  # The transaction is READ ONLY, so a write that was held back fails now.
        return value

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        if len(self._unsent) >= _MAX_UNSENT:
            self._send()
        kinds, values = zip(*map(encode, params), strict=True) if params else ((), ())
        self._unsent.append((translate(sql, kinds), list(itertools.compress(values, kinds))))

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        self.execute(sql, params)
        result = self._send()
        self._rows.set_pgresult(result)
        try:
            return self._rows.load_rows(0, result.ntuples, tuple) if result.ntuples else []
        finally:
            self._rows.set_pgresult(None)

    def _send(self) -> pq.abc.PGresult:
        """Run all that is held back. Returns the last result, or raises the first failure."""
        while True:
            steps, released = self._unsent, self._released
            self._unsent, self._released = [], []
            succeeded, result = self._exchange(steps)
            if succeeded == len(steps):
                return result
            error = self._refusal(result)
            if not (unsettled := [(end, failed) for end, failed in released if end > succeeded]):
                raise error
            # An earlier write failed, and the server skipped the rest: undo it and send that again.
            (end, failed), *later = unsettled
            failed(error)
            undo = _UNDO + self._hurry()
            self._unsent = undo + steps[end:]
            self._released = [(stop - end + len(undo), tell) for stop, tell in later]

    def _exchange(self, steps: _Steps) -> tuple[int, pq.abc.PGresult]:
        """One round trip. Returns how many steps succeeded, and the result that it ended on."""
        names: dict[Statement, bytes] = {}
        sent: list[tuple[int, Statement | None]] = []
        results: list[pq.abc.PGresult] = []
        try:
            for number, (statement, values) in enumerate(steps):
                name = self._prepared.get(statement) or names.get(statement, b"")
                if not name:
                    if len(self._prepared) < self._max_prepared:
                        name = names[statement] = b"s%d" % (len(self._prepared) + len(names))
                    self._wire.send_prepare(name, *statement)
                    sent.append((number, statement if name else None))
                self._wire.send_query_prepared(name, values, [_BINARY] * len(values))
                sent.append((number, None))
            self._wire.pipeline_sync()
            self._receive(results)
        except psycopg.Error as error:
            # A server or pooler that ends the connection says why first.
            said = [text.decode(errors="replace") for r in results if (text := r.error_message)]
            detail = said[0] if said else error
            self.close()
            raise self._engine.fault(why_unreachable(detail), detail) from None
        failed = pq.ExecStatus.FATAL_ERROR
        for (number, prepared), result in zip(sent, results, strict=True):
            if result.status == failed:
                return number, result
            if prepared:
                self._prepared[prepared] = names[prepared]
        return len(steps), results[-1]

    def _refusal(self, result: pq.abc.PGresult) -> StoreError:
        state, detail = (
            (result.error_field(field) or b"?").decode(errors="replace")
            for field in (pq.DiagnosticField.SQLSTATE, pq.DiagnosticField.MESSAGE_PRIMARY)
        )
        # After a failover this is a standby; after a migration, its plans are stale.
        self._outdated |= state in ("25006", "0A000")
        if state == "55P03":
            self._hurry_until = time.monotonic() + _HURRY_SECONDS
        return self._engine.fault(CAUSES.get(state, "refused a statement"), detail)

    def _receive(self, results: list[pq.abc.PGresult]) -> None:
        wire, end = self._wire, pq.ExecStatus.PIPELINE_SYNC
        while wire.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        while True:
            while wire.is_busy():
                self._wait(selectors.EVENT_READ)
            if (result := wire.get_result()) is None:
                if wire.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == end:
                return
            else:
                results.append(result)

    def _wait(self, events: int) -> None:
        self._selector.modify(self._wire.socket, events)
        if not self._selector.select(self._patience):
            raise psycopg.OperationalError(f"no answer for {self._patience:g} s")
        self._wire.consume_input()

    def tables(self) -> list[str]:
        found = self.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        return [name for (name,) in found]

    def define(self, sql: str) -> None:
        usual, self._patience = self._patience, _MAINTAINING
        try:
            self.query(with_bytea(sql))
        finally:
            self._patience = usual

    def commit(self) -> None:
        self.execute("COMMIT")
        if self._send().command_status != b"COMMIT":
            raise self._engine.fault("undid a write", "it went on after a statement had failed")

    def release(self, failed: Callable[[BaseException], None]) -> None:
        # It travels with the next write's first query, which saves a round trip under the lock.
        self.execute("RELEASE job")
        self._released.append((len(self._unsent), failed))

    def undo(self) -> None:
        with contextlib.suppress(StoreError):  # The savepoint itself may still be held back.
            self.flush()
        self._unsent += _UNDO + self._hurry()
        self._send()

    def flush(self) -> None:
        if self._unsent:
            self._send()

    def rollback(self) -> None:
        self._unsent, self._released = [], []
        if not self._connection.closed and self._wire.transaction_status:
            self._patience = _QUICK
            self.query("ROLLBACK")

    def usable(self) -> bool:
        # A server speaks to an idle connection only to end it, as it does when it restarts.
        return not (self._outdated or self._connection.closed or self._selector.select(0))

    def close(self) -> None:
        self._connection.close()
