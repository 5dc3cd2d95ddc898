"""Extends the index while a process is busy, and puts what any search has found on record."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Mapping
from typing import Any

from hookhost import HookhostError, Host, Transaction

from . import _index

_FIRST_AFTER = 64
"""Calls. A command that makes one or two should end at once."""
_WATCHERS = ("approval", "console", "context")
"""Plugins that have a `Watch`. With none, nothing is hashed until somebody searches."""
_Append = Callable[[Transaction, str, Mapping[str, Any]], None]


class Indexer:
    def __init__(self, host: Host, index: _index.Index, append: _Append) -> None:
        self._host, self._index, self._append = host, index, append
        self._calls_left = _FIRST_AFTER
        self._task: asyncio.Task[None] | None = None

    def save(self, transaction: Transaction) -> None:
        """Only beside other records: a command that just reads must not add to a backup's log."""
        if self._index.has_unsaved and (data := self._index.take_unsaved()):
            self._append(transaction, _index.INDEXED, data)

    def count_call(self) -> None:
        self._calls_left -= 1
        if self._calls_left:
            return
        self._calls_left, host = _index.STEP // 2, self._host  # Most calls have two records.
        is_watched = host.settings.http.get("signed_tokens") or host.plugins.keys() & _WATCHERS
        if is_watched and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._catch_up(), context=contextvars.Context())

    async def _catch_up(self) -> None:
        store = self._host.store
        with contextlib.suppress(HookhostError):  # It only saves time.
            while await store.read(lambda transaction: self._index.extend(transaction, 0)):
                await store.write(self.save)
                await asyncio.sleep(0.2)  # Calls come first, when an old log is long.

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
