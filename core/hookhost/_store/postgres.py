"""PostgreSQL, behaving as the SQLite engine does: one write lock, snapshot reads, the same types.

Statements go through psycopg's libpq layer. Its cursors would wait for ever on a server that
hangs, and would spend a round trip on each statement while the write lock is held.
"""

import contextlib
import functools
import itertools
import re
import selectors
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.abc import Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.conninfo import conninfo_to_dict

from .._model.errors import HookhostError, StoreError
from .engine import LOCK_TIMEOUT, WRITE_IN_READ, ReadOnly

# Seconds of silence after which the server, or a replica that holds the lock, counts as gone.
_QUICK, _WRITING, _READING, _MAINTAINING = 3, 10, 120, 3600
_MAX_PREPARED = 512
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
    f"SET lock_timeout = '{LOCK_TIMEOUT:g}s'",
    f"SET idle_in_transaction_session_timeout = '{_WRITING}s'",
    # A plan made while a table was tiny would go on scanning it as it grew. The penalty on scans
    # that cannot be avoided would make them look worth compiling.
    "SET enable_seqscan = off",
    "SET jit = off",
    "SET client_min_messages = error",
    "SET extra_float_digits = 3",
    "SET standard_conforming_strings = on",
    "SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') = 'off'",
)
# Under READ COMMITTED each statement after the lock sees all that its last holder wrote.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    "SELECT pg_advisory_xact_lock(hashtext('hookhost'), hashtext(coalesce(current_schema(), '')))",
)
_BEGIN_READ = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    "SET LOCAL idle_in_transaction_session_timeout = 0",
)
_CAUSES = {
    "55P03": f"has been locked for {LOCK_TIMEOUT:g} s. End the process that holds it",
    "53100": "is on a full disk. Free some space",
    "42501": "refused this role. Grant it the use of the schema and its tables",
    "25006": f"is a standby, or {WRITE_IN_READ}",
    "3F000": "has no schema to put tables in. Create one, or correct the URL's search_path",
}
_UNREACHABLE = "cannot be reached. Check that the server is running, and [host] store"
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\?|\bBLOB\b""", re.DOTALL)
_NULL, _BYTEA, _INT8, _INT4, _TEXT, _FLOAT8 = 0, 17, 20, 23, 25, 701
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_Statement = tuple[bytes, tuple[int, ...]]
_Steps = list[tuple[_Statement, list[bytes]]]
_UNDO: _Steps = [((b"ROLLBACK TO job", ()), []), ((b"RELEASE job", ()), [])]


class _Number(Loader):
    """SQLite gives plain numbers for sums and comparisons."""

    def load(self, data: Buffer) -> float:
        text = {b"t": b"1", b"f": b"0"}.get(bytes(data), bytes(data))
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def _encode(value: Any) -> tuple[int, bytes]:
    if isinstance(value, str):
        return _TEXT, value.encode()
    if isinstance(value, int):  # Functions such as substr take only the narrow kind.
        kind, size = (_INT4, 4) if abs(value) < 2**31 else (_INT8, 8)
        return kind, value.to_bytes(size, signed=True)
    if isinstance(value, float):
        return _FLOAT8, repr(value).encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return _BYTEA, bytes(value)
    if value is None:
        return _NULL, b""
    raise StoreError(f"The store cannot hold a value of type {type(value).__name__}.")


@functools.lru_cache(_MAX_PREPARED)
def _translate(sql: str, kinds: tuple[int, ...]) -> _Statement:
    """Number the parameters. A null is written out, as `$1 IS NULL` would have no type."""
    numbers = itertools.count(1)
    marks = [f"${next(numbers)}" if kind else "NULL" for kind in kinds]
    if _TOKEN.findall(sql).count("?") != len(marks):
        raise StoreError(f"A statement was given {len(marks)} values, which is not one for each ?.")
    rest = iter(marks)
    text = _TOKEN.sub(lambda m: f" {next(rest)} " if m[0] == "?" else m[0], sql)
    return text.encode(), tuple(filter(None, kinds))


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

    def fault(self, cause: str, detail: object) -> StoreError:
        kind = ReadOnly if cause in (_CAUSES["42501"], _CAUSES["25006"]) else StoreError
        return kind(f"The store {self.name} {cause} ({str(detail).splitlines()[0]}).")

    def exists(self) -> bool:
        return True

    def connect(self) -> "PostgresConnection":
        try:
            return PostgresConnection(self, psycopg.connect(**self._options))
        except psycopg.Error as error:
            raise self.fault(_UNREACHABLE, error) from None

    def sync(self) -> None:
        """Every commit has been flushed before anyone can see it."""

    def scrub(self) -> None:
        with contextlib.closing(self.connect()) as connection:
            for table in connection.tables():
                connection.define(f'VACUUM (SKIP_LOCKED, TRUNCATE false) "{table}"')


class PostgresConnection:
    """Holds statements back until rows or a commit are wanted, then sends them as one pipeline."""

    def __init__(self, engine: Postgres, connection: psycopg.Connection[Any]) -> None:
        self._engine, self._connection, self._wire = engine, connection, connection.pgconn
        for kind in ("numeric", "bool"):
            connection.adapters.register_loader(kind, _Number)
        self._rows = Transformer(connection)
        self._prepared: dict[_Statement, bytes] = {}
        self._unsent: _Steps = []
        self._released: list[tuple[int, Callable[[BaseException], None]]] = []
        self._patience: float = _QUICK
        self._outdated = False
        self._selector = _Selector()
        self._selector.register(self._wire.socket, selectors.EVENT_READ)
        self._wire.enter_pipeline_mode()
        for statement in _SETUP:
            self.execute(statement)
        self._send()

    def watch_files(self) -> None:
        """It has none."""

    def begin(self, *, write: bool) -> float:
        self._patience = _QUICK + LOCK_TIMEOUT * write
        for statement in _BEGIN_WRITE if write else _BEGIN_READ:
            self.execute(statement)
        now: float = self.query("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0]
        self._patience = _WRITING if write else _READING
        return now

    @contextlib.contextmanager
    def refusing_writes(self) -> Iterator[None]:
        yield  # The transaction is READ ONLY already, but has to be sent what was held back.
        self.flush()

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        if len(self._unsent) >= _MAX_UNSENT:
            self._send()
        encoded = [_encode(value) for value in params]
        statement = _translate(sql, tuple([kind for kind, _ in encoded]))
        self._unsent.append((statement, [data for kind, data in encoded if kind]))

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
            self._unsent = _UNDO + steps[end:]
            self._released = [(stop - end + len(_UNDO), tell) for stop, tell in later]

    def _exchange(self, steps: _Steps) -> tuple[int, pq.abc.PGresult]:
        """One round trip. Returns how many steps succeeded, and the result that it ended on."""
        names: dict[_Statement, bytes] = {}
        sent: list[tuple[int, _Statement | None]] = []
        try:
            for number, (statement, values) in enumerate(steps):
                name = self._prepared.get(statement) or names.get(statement, b"")
                if not name:
                    if len(self._prepared) < _MAX_PREPARED:
                        name = names[statement] = b"s%d" % (len(self._prepared) + len(names))
                    self._wire.send_prepare(name, *statement)
                    sent.append((number, statement if name else None))
                binary = [kind != _FLOAT8 for kind in statement[1]]
                self._wire.send_query_prepared(name, values, binary)
                sent.append((number, None))
            self._wire.pipeline_sync()
            results = self._receive()
        except psycopg.Error as error:
            self.close()
            raise self._engine.fault(_UNREACHABLE, error) from None
        for (number, prepared), result in zip(sent, results, strict=True):
            if result.status == pq.ExecStatus.FATAL_ERROR:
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
        return self._engine.fault(_CAUSES.get(state, "refused a statement"), detail)

    def _receive(self) -> list[pq.abc.PGresult]:
        wire = self._wire
        results: list[pq.abc.PGresult] = []
        while wire.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        while True:
            while wire.is_busy():
                self._wait(selectors.EVENT_READ)
            if (result := wire.get_result()) is None:
                if wire.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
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
            self.query(_TOKEN.sub(lambda m: "BYTEA" if m[0] == "BLOB" else m[0], sql))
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
        self._unsent += _UNDO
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
