"""Reads records and their content from the log. Only `prove` checks what it reads."""

import functools
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import attrs

from hookhost import Effect, HookhostError, Store, Transaction

from . import _tree
from ._formats import Tampered, check_receipt, write_receipt
from ._log import CONTENT, HEAD, NOT_A_CALL, VERSION, Log

Record = dict[str, Any]
T = TypeVar("T")
PAGE = 1000
_PAGE_CHARACTERS = 2**21
END = 2**62
OUTCOMES = (
    *("ok", "allowed", "tool_error", "timeout", "refused"),
    *("invalid_arguments", "unknown_tool", "cancelled", "unfinished"),
)
# A page of rows has "" in place of each long text, which `whole` then fetches on its own. So a
# page takes a few megabytes at most, however large its records are.
SHORT_RECORD = "CASE WHEN length(record) > 8192 THEN '' ELSE record END"
SHORT_CONTENT = (
    "(SELECT CASE WHEN length(content) > 8192 THEN '' ELSE content END FROM audit_content "
    "WHERE audit_content.position = audit_log.position)"
)


@attrs.frozen
class Proof:
    """A record that was checked against the signed head, and the receipt that shows it."""

    record: Mapping[str, Any]
    receipt: str


@attrs.frozen(kw_only=True)
class RecordedCall:
    """A call as the log has it."""

    id: str
    time: datetime
    """When it was first recorded."""
    scope: str
    session: str
    actor: str
    groups: tuple[str, ...]
    tool: str
    """The tool's name; "" when `scope` is `after`."""
    provider: str
    annotations: Mapping[str, Any]
    outcome: str
    """An `Outcome.status`, or `unfinished`."""
    code: str | None
    plugin: str | None
    notes: Mapping[str, Any]
    arguments: Mapping[str, Any] | None
    """Exactly what the hooks saw; None if they were redacted, cut, pruned or never kept."""
    effects: tuple[Effect, ...] | None = ()
    """As for `arguments`, but without the details that were false or empty."""


def whole(transaction: Transaction, column: str, position: int, short: Any) -> Any:
    """The text behind a `SHORT_RECORD` or `SHORT_CONTENT`. `column` is `record` or `CONTENT`."""
    if short != "":
        return short
    rows = transaction.query(f"SELECT {column} FROM audit_log WHERE position = ?", (position,))
    return rows[0][0] if rows else short


def a_page(sized: Iterable[tuple[T, int]], most: int = PAGE) -> list[T]:
    """The first items, up to a count or a total length, and at least one if there is any."""
    page, room = [], _PAGE_CHARACTERS
    for item, length in sized:
        page.append(item)
        if (room := room - length) <= 0 or len(page) == most:
            break
    return page


async def despite_rotation(store: Store, attempt: Callable[[], Awaitable[T]]) -> T:
    """Run a read that needs the signing key, and again if the key was rotated meanwhile.

    A rotation deletes the key that signed the head in an older snapshot.
    """
    last_rotation = functools.partial(last_of_type, "key")
    while True:
        before = await store.read(last_rotation)
        try:
            return await attempt()
        except HookhostError as error:
            if isinstance(error, Tampered) or await store.read(last_rotation) == before:
                raise


def last_position(transaction: Transaction) -> int:
    ((last,),) = transaction.query("SELECT max(position) FROM audit_log")
    return last if isinstance(last, int) else -1


def last_of_type(kind: str, transaction: Transaction) -> object:
    """Changes when a record of this type is added. It is not for a call's records."""
    sql = f"SELECT max(position) FROM audit_log WHERE type = ? AND {NOT_A_CALL}"
    return transaction.query(sql, (kind,))


def bare(audit_id: str) -> str:
    """The id behind any prefix, such as `urn:aevum:audit:`."""
    return _storable(audit_id.rpartition(":")[2].strip().lower())


def _storable(text: str) -> str:
    """A database may refuse unprintable text, so that becomes "", which no record has."""
    return text if text.isprintable() else ""


def parse(position: int, text: Any) -> Record:
    record = parse_object(position, text)
    if type(version := record.get("version")) is int and version > VERSION:
        raise HookhostError(f"Record {position} is from a newer release. Upgrade hookhost.")
    if not all(type(record.get(name)) is str for name in ("id", "type", "time")):
        raise damaged(position)
    if record.get("position") != position:
        raise damaged(position)
    return record


def parse_object(position: int, text: Any) -> Record:
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise damaged(position) from None
    if not isinstance(value, dict):
        raise damaged(position)
    return value


def damaged(position: int) -> Tampered:
    return Tampered(f"Record {position} of the audit log is damaged. Run `hookhost verify`.")


def records(
    transaction: Transaction,
    *,
    id: str | None = None,
    type: str | None = None,
    call: str | None = None,
    after: int = -1,
    limit: int = PAGE,
) -> list[Record]:
    # `+ 0` keeps a planner from walking the whole log in order when an id names a row or two.
    order = "position" if id is None else "position + 0"
    sql, params = f"{order} > ?", list[Any]([after])
    for column, value in (("id", id), ("type", type), ("call_id", call)):
        if value is not None:
            sql += f" AND {column} = ?"
            params.append(_storable(value) if column == "type" else bare(value))
    if type not in (None, "intent", "outcome"):
        sql += f" AND {NOT_A_CALL}"  # Spelt out, or the partial index is not used.
    rows = transaction.query(
        f"SELECT position, record FROM audit_log WHERE {sql} ORDER BY {order} LIMIT ?",
        (*params, max(0, limit)),
    )
    return [parse(*row) for row in rows]


def details(transaction: Transaction, ids: Sequence[str]) -> Iterator[tuple[str, Record, int]]:
    """For each id in turn: the time of its first record, all its kept content, and its length."""
    rows: dict[str, list[list[Any]]] = {}
    for audit_id, *row in transaction.query(
        f"SELECT id, position, time, {SHORT_CONTENT} FROM audit_log "
        f"WHERE id IN ({placeholders(ids)}) ORDER BY position + 0",
        ids,
    ):
        rows.setdefault(audit_id, []).append(row)
    for audit_id in ids:
        content, length = Record(), 0
        for position, _, short in rows.get(audit_id, ()):
            if short is None:
                continue
            more = parse_object(position, text := whole(transaction, CONTENT, position, short))
            if not isinstance(altered := more.get("altered", {}), dict):
                raise damaged(position)
            if altered := content.get("altered", {}) | altered:
                more["altered"] = altered
            content.update(more)
            length += len(text)
        yield rows[audit_id][0][1] if audit_id in rows else "", content, length


def content_of(transaction: Transaction, audit_id: str) -> Record:
    """All the content that is kept with an id's records."""
    return next(details(transaction, [audit_id]))[1]


def salt(transaction: Transaction, audit_id: str) -> bytes | None:
    """The salt that is kept with a call's intent, if any is."""
    try:
        return bytes.fromhex(content_of(transaction, audit_id)["salt"])
    except (KeyError, TypeError, ValueError, Tampered):
        return None


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values)) or "NULL"


def hashes_at(transaction: Transaction, positions: list[int]) -> dict[int, bytes]:
    """The stored hashes of the subtrees that these records complete."""
    sql = f"SELECT position, hashes FROM audit_log WHERE position IN ({placeholders(positions)})"
    return {row[0]: row[1] for row in transaction.query(sql, positions) if type(row[1]) is bytes}


def inclusion_path(transaction: Transaction, position: int, size: int) -> list[bytes]:
    return _tree.prove_inclusion(position, size, functools.partial(hashes_at, transaction))


def prove(transaction: Transaction, log: Log, audit_id: str) -> Proof | None:
    """The last record with this id, which for a finished call is its outcome."""
    rows = transaction.query("SELECT position FROM audit_log WHERE id = ?", (bare(audit_id),))
    return prove_at(transaction, log, max(rows)[0], audit_id) if rows else None


def prove_at(transaction: Transaction, log: Log, position: int, audit_id: str) -> Proof:
    text = whole(transaction, "record", position, "")
    record, head = parse(position, text), transaction.query(HEAD)
    key, (size, _, checkpoint) = log.signer_of(head).verifier, head[0]

    if record["id"] != bare(audit_id) or not isinstance(text, str):
        raise damaged(position)
    path = inclusion_path(transaction, position, size)
    receipt = write_receipt(text.encode(errors="replace"), position, path, checkpoint)
    try:
        check_receipt(receipt, key)
    except (Tampered, ValueError):  # We wrote the receipt, so the fault is in the store.
        raise Tampered(
            f"Record {position} does not fit the signed head of the log. Run `hookhost verify`."
        ) from None
    return Proof(record, receipt)
