"""Remembers where markers were shown, for writes whose target cannot be looked at.

Only digests of the words around a marker are kept. The secret takes no part in them.
"""

import contextlib
import hashlib
import itertools
from collections.abc import Collection

from hookhost import Store, StoreError, Transaction

from .marks import Mark

_KEEP_SECONDS, _MAX_ROWS = 30 * 86400, 50_000
_AT_ONCE, _PRUNE_EVERY = 500, 32


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(["1", *parts]).encode()).hexdigest()[:16]


def line_key(mark: Mark) -> str:
    return _digest("line", mark.line)


def near_key(mark: Mark) -> str:
    return _digest("near", mark.left, mark.right) if mark.left else line_key(mark)


def path_key(path: str) -> str:
    return _digest("path", path)


class Memory:
    def __init__(self, store: Store) -> None:
        self._store, self._writes = store, itertools.count()
        self._unstored: set[str] = set()
        """Keys that the store could not take, or may not: nothing of a sensitive call is kept."""

    async def add(self, keys: Collection[str], *, sensitive: bool) -> None:
        prune = next(self._writes) % _PRUNE_EVERY == 0

        def write(transaction: Transaction) -> None:
            for key in keys:
                transaction.execute(
                    "INSERT INTO screen_shown VALUES (?, ?)"
                    " ON CONFLICT (digest) DO UPDATE SET shown = excluded.shown",
                    (key, transaction.now),
                )
            if prune:
                transaction.execute(
                    "DELETE FROM screen_shown WHERE shown < ? OR shown <"
                    " (SELECT shown FROM screen_shown ORDER BY shown DESC LIMIT 1 OFFSET ?)",
                    (transaction.now - _KEEP_SECONDS, _MAX_ROWS),
                )

        if not sensitive:
            # The tool has run, so a store that is down is no reason to lose its result.
            with contextlib.suppress(StoreError):
                return await self._store.write(write)
        if len(self._unstored) > _MAX_ROWS:
            self._unstored.clear()
        self._unstored.update(keys)

    async def known(self, keys: Collection[str]) -> set[str]:
        def read(transaction: Transaction) -> set[str]:
            found, wanted = set(), list(keys)
            for start in range(0, len(wanted), _AT_ONCE):
                some = wanted[start : start + _AT_ONCE]
                sql = (
                    f"SELECT digest FROM screen_shown WHERE digest IN ({','.join('?' * len(some))})"
                )
                found |= {row[0] for row in transaction.query(sql, some)}
            return found

        return await self._store.read(read) | self._unstored.intersection(keys)
