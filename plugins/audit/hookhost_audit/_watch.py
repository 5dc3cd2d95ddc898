"""Keeps up with the records of a few types, for a plugin that must not miss one."""

import threading
from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

import attrs

from hookhost import HookhostError, Host, Transaction

from ._log import OWN_TYPES

_MAX_SEARCHES = 16


@attrs.define
class _Search:
    start: int
    end: int
    found: dict[Hashable, int] = attrs.Factory(dict)


class Watch:
    """Shows that something, such as a revocation, is or is not in the log, whoever edits the store.

    Args:
        types: Types of appended records.
        keys: What to remember of such a record, such as the ids that it revokes.
    """

    def __init__(
        self,
        host: Host,
        types: Collection[str],
        keys: Callable[[dict[str, Any]], Iterable[Hashable]],
    ) -> None:
        if isinstance(types, str) or set(types) & set(OWN_TYPES):
            raise ValueError(f"types is a list, with none of {OWN_TYPES}")
        self._host, self._types, self._keys = host, frozenset(types), keys
        self._searches: list[_Search] = []
        self._lock = threading.Lock()

    def since(self, transaction: Transaction, position: int) -> Mapping[Hashable, int]:
        """Each key with the position of its last record, for all records from `position` on.

        It may have earlier ones too. Each use goes on where the last read ended, so ask in a read
        shortly before a write. Raises `HookhostError` without the key, or if the log is damaged.
        """
        if (audit := self._host.plugins.get("audit")) is None:
            raise HookhostError("This is checked against the audit log, and that plugin is off.")
        # A later position begins a search of its own: the gap may be long, or damaged.
        usable = (each for each in self._searches if each.start <= position <= each.end)
        search = max(usable, key=lambda each: each.end, default=_Search(position, position))
        records, size = audit._index.find(transaction, self._types, search.end)
        records.sort(key=lambda record: record["position"])
        new = {key: record["position"] for record in records for key in self._keys(record)}
        if transaction.writing:  # What it sees may yet be undone.
            return ChainMap(new, search.found)
        with self._lock:
            if size > search.end:
                search.found.update(new)
                search.end = size
            others = [
                each for each in self._searches if each.start < search.start or each.end > size
            ]
            self._searches = [search, *(each for each in others if each is not search)]
            del self._searches[_MAX_SEARCHES:]
        return search.found
