"""What a function that is given to the store works with."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._model.errors import HookhostError, StoreError
from .engine import Connection

T = TypeVar("T")


class Transaction:
    """Valid only until the function that was given it returns.

    Write SQL that SQLite and PostgreSQL share, with `?` for each parameter.
    """

    __slots__ = ("_after", "_connection", "_durable", "_last", "_writing", "now", "shared")

    def __init__(
        self, connection: Connection, now: float, shared: dict[Any, Any], *, writing: bool = True
    ) -> None:
        self.now = now
        """Seconds since the epoch, on the clock that all users of the store share."""
        self.shared = shared
        """Notes for later writes in the same commit, which can spare them a query. It is emptied
        whenever a write is undone, so a note is only ever of changes that stand."""
        self._connection, self._writing, self._durable = connection, writing, False
        self._after: list[Callable[[], object]] = []
        self._last: list[Callable[[Transaction], object]] = []

    @property
    def writing(self) -> bool:
        """Whether this is a write, which holds the store's lock and may yet be undone."""
        return self._writing

    def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        """Run a statement. Its failure may only be raised by a later one, or by the commit."""
        self._connection.execute(sql, params)

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run a statement and return all its rows."""
        return self._connection.query(sql, params)

    def durable(self) -> None:
        """Have this write synced to disk before it returns. Any write survives a killed process."""
        self._durable = True

    def before_commit(self, function: Callable[["Transaction"], object]) -> None:
        """Run `function` last, and only once however many writes in the same commit ask for it."""
        if not self._writing:
            raise StoreError("A read never commits. Use store.write to change the store.")
        self._last.append(function)

    def after_commit(self, function: Callable[[], object]) -> None:
        """Run `function` in the writer's thread once this write has committed, and only then."""
        self._after.append(function)


def apply(function: Callable[[Transaction], T], transaction: Transaction) -> T:
    """Call a read or a write. One that is async or yields would otherwise silently do nothing."""
    value = function(transaction)
    if value is not None and (
        inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value)
    ):
        if inspect.iscoroutine(value):
            value.close()
        raise HookhostError("A read or write must be a plain function, not async or a generator.")
    return value
