"""Finds, exports and drops kept content by what it mentions."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from hookhost import Host, Transaction, new_id

from . import _read
from ._log import CONTENT

if TYPE_CHECKING:
    from ._plugin import Audit

_STEP = 200
_ROWS = (
    f"SELECT position, id, {_read.SHORT_RECORD}, {_read.SHORT_CONTENT} FROM audit_log "
    "WHERE position >= ? ORDER BY position LIMIT 256"
)


@attrs.frozen
class Found:
    """Where the texts are mentioned."""

    calls: dict[str, None]
    """The ids of the calls whose kept content mentions one, oldest first."""
    requests: list[str]
    """The ids of the requests for approval that mention one."""
    records: int
    """How many signed records mention one, as in an actor's name. Those cannot be dropped."""


class Mentions:
    """All that is kept about calls and that mentions any of some texts, such as an address.

    A text is found as whole words, whatever its case, accents and JSON, URL or HTML escapes. No
    record holds it, nor a digest of it. Raises `HookhostError` for a text of under 3 bytes.
    """

    def __init__(self, host: Host, texts: Sequence[str]) -> None:
        from ._text_search import Sought

        self._host, self._sought = host, Sought([texts] if isinstance(texts, str) else texts)
        self._audit: Audit = host.plugins["audit"]

    async def export(self, *, by: str | None = None) -> dict[str, Any]:
        """The `calls` and `requests` with their content, as JSON values. It goes on record."""

        def read(transaction: Transaction) -> dict[str, Any]:
            found = self._find(transaction)
            calls = [_described(transaction, audit_id) for audit_id in found.calls]
            requests = [{"id": name, "content": kept} for name, kept in self._requests(transaction)]
            return {"calls": calls, "requests": requests, "records": found.records}

        held = await self._host.store.read(read)
        data = {"calls": len(held["calls"]), "requests": len(held["requests"])}

        def record(transaction: Transaction) -> str:
            transaction.durable()
            return self._audit.append(transaction, "content.exported", data, actor=by)

        return {"version": 1, **held, "audit_id": await self._host.store.write(record)}

    async def prune(self, *, by: str | None = None) -> list[str]:
        """Drop it for good, on record. Returns sentences on what went and what stays.

        Raises `HookhostError`, and drops nothing, if the log does not verify.
        """
        from ._prune.wipe import wipe, write_in_turn
        from ._verify import NoLog, verify
        from ._views.text import counted

        def checked(transaction: Transaction) -> Found:
            try:  # Else a prune would cover up content that was changed.
                verify(transaction, self._audit._log)
            except NoLog:
                raise NoLog("This store has no audit log. Check --config.") from None
            return self._find(transaction)

        store = self._host.store
        found = await _read.despite_rotation(store, lambda: store.read(checked))
        calls = list(found.calls)
        for start in range(0, max(1, len(calls)), _STEP):
            step, requests = calls[start : start + _STEP], [] if start else found.requests
            await write_in_turn(store, functools.partial(self._drop, step, requests, by))
        said = [
            f"Dropped the content of {counted(len(calls), 'call')} and "
            f"{counted(len(found.requests), 'request')} for approval."
        ]
        if found.records:
            said.append(
                f"It stays in {counted(found.records, 'signed record')}, as a name or in a note."
            )
        return said + await wipe(store)

    def _find(self, transaction: Transaction) -> Found:
        calls, records, start = dict[str, None](), 0, 0
        while rows := transaction.query(_ROWS, (start,)):
            for position, audit_id, record, content in rows:
                record = _read.whole(transaction, "record", position, record)
                records += self._sought.is_in(record)
                if content is not None and self._sought.is_in(
                    _content(_read.whole(transaction, CONTENT, position, content))
                ):
                    calls[audit_id] = None
            start = rows[-1][0] + 1
        return Found(calls, [name for name, _ in self._requests(transaction)], records)

    def _requests(self, transaction: Transaction) -> Iterator[tuple[str, Any]]:
        # The approval plugin imports this one, so this one can only look it up by name.
        if approval := self._host.plugins.get("approval"):
            for name, kept in approval.kept_content(transaction):
                if self._sought.is_in(list(kept.values())):
                    yield name, kept

    def _drop(
        self, calls: list[str], requests: list[str], by: str | None, transaction: Transaction
    ) -> None:
        """All of a call's content goes, since its salt would let a guess at the text be tested."""
        dropped = transaction.query(
            "DELETE FROM audit_content WHERE position IN (SELECT position FROM audit_log "
            f"WHERE id IN ({_read.placeholders(calls)})) RETURNING position",
            calls,
        )
        if requests:
            self._host.plugins["approval"].drop_content(transaction, requests)
        positions = sorted(position for (position,) in dropped)
        data = {"below": 0, "positions": positions, "count": len(positions)}
        record = {**self._audit._who(by), "type": "prune", "id": new_id()}
        record["data"] = data | {"requests": len(requests)}
        self._audit._write((record, None), True, transaction)


def _content(text: str) -> Any:
    """Without our own names and the salt, in which a short number could turn up by chance."""
    try:
        return [part for name, part in json.loads(text).items() if name not in ("salt", "altered")]
    except (ValueError, AttributeError, RecursionError):  # Damaged, and searched as it is.
        return text


def _described(transaction: Transaction, audit_id: str) -> dict[str, Any]:
    last = _read.records(transaction, id=audit_id)[-1]
    content = _read.content_of(transaction, audit_id)
    content.pop("salt", None)
    named = ("id", "time", "actor", "session", "tool", "outcome")
    return {name: last.get(name) for name in named} | {"content": content}
