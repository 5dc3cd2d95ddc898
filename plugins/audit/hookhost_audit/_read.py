"""Finds records and calls in the log. Only `prove` checks what it finds."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, pairwise
from typing import Any, TypeVar

import attrs

from hookhost import Effect, HookhostError, Store, Transaction

from . import _tree
from ._actions import Actions
from ._filters import Filters, outcome_of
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
    """Likewise, but without the details that were false or empty."""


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

    def last_rotation(transaction: Transaction) -> object:
        sql = f"SELECT max(position) FROM audit_log WHERE type = 'key' AND {NOT_A_CALL}"
        return transaction.query(sql)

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


def bare(audit_id: str) -> str:
    """The id behind any prefix, such as `urn:aevum:audit:`."""
    return _storable(audit_id.rpartition(":")[2].strip().lower())


def _storable(text: str) -> str:
    """Text that a database would refuse names no record, and nor does ""."""
    return text if text.isprintable() else ""


def parse(position: int, text: Any) -> Record:
    record = _object(position, text)
    if type(version := record.get("version")) is int and version > VERSION:
        raise HookhostError(f"Record {position} is from a newer release. Upgrade hookhost.")
    if not all(type(record.get(name)) is str for name in ("id", "type", "time")):
        raise _damaged(position)
    if record.get("position") != position:
        raise _damaged(position)
    return record


def _object(position: int, text: Any) -> Record:
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise _damaged(position) from None
    if not isinstance(value, dict):
        raise _damaged(position)
    return value


def _damaged(position: int) -> Tampered:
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


def candidates(
    transaction: Transaction,
    filters: Filters,
    after: int,
    before: int,
    limit: int,
    end: int = END,
    oldest_first: bool = False,
    others: bool = False,
) -> list[tuple[Any, ...]]:
    """The position and `SHORT_RECORD` of rows that SQL cannot rule out, in a log up to `end`."""
    where, params = filters.where()
    final = "type <> 'intent'" if others else "type = 'outcome'"
    last = "SELECT max(position + 0) FROM audit_log AS same WHERE id = this.id AND position + 0 < ?"
    return transaction.query(
        f"SELECT position, {SHORT_RECORD} FROM audit_log AS this "
        f"WHERE position > ? AND position < ?{where} "
        f"AND ({final} OR type = 'intent' AND position = ({last})) "
        f"ORDER BY position {'ASC' if oldest_first else 'DESC'} LIMIT ?",
        (after, before, *params, end, limit),
    )


def matching(
    transaction: Transaction,
    filters: Filters,
    *,
    after: int = -1,
    before: int = END,
    oldest_first: bool = False,
    others: bool = False,
    skip_damaged: bool = False,
) -> Iterator[tuple[Record, int]]:
    """The last record of each call that matches and, with `others`, any other record that does.

    Each comes with its length. With `oldest_first`, the log is taken to end at `before`.
    """
    wanted, end = 64, before if oldest_first else END
    while True:
        rows = candidates(transaction, filters, after, before, wanted, end, oldest_first, others)
        for position, short in rows:
            try:
                record = parse(position, text := whole(transaction, "record", position, short))
            except Tampered:
                if not skip_damaged:
                    raise
            else:
                if chosen(transaction, filters, record):
                    yield record, len(text)
        if len(rows) < wanted:
            return
        after, before = (position, before) if oldest_first else (after, position)
        wanted = min(PAGE, 4 * wanted)


def chosen(transaction: Transaction, filters: Filters, record: Record) -> bool:
    if not filters.admit(record):
        return False
    return not filters.need_content or filters.admit_content(next(actions(transaction, [record])))


def actions(transaction: Transaction, page: Sequence[Record]) -> Iterator[Actions]:
    """What each call did. That is kept with its first record, so no result is read."""
    ids, first = [record["id"] for record in page], dict[str, tuple[int, Any]]()
    for audit_id, position, short in transaction.query(
        f"SELECT id, position, {SHORT_CONTENT} FROM audit_log "
        f"WHERE id IN ({_marks(ids)}) ORDER BY position + 0",
        ids,
    ):
        first.setdefault(audit_id, (position, short))
    for audit_id in ids:
        position, short = first.get(audit_id, (0, None))
        try:
            content = _object(position, whole(transaction, CONTENT, position, short))
        except Tampered:  # Or not kept. It is for `verify` to tell which.
            content = {}
        yield Actions.of(content)


def _details(transaction: Transaction, ids: Sequence[str]) -> Iterator[tuple[str, Record, int]]:
    """For each id in turn: the time of its first record, all its kept content, and its length."""
    rows: dict[str, list[list[Any]]] = {}
    for audit_id, *row in transaction.query(
        f"SELECT id, position, time, {SHORT_CONTENT} FROM audit_log "
        f"WHERE id IN ({_marks(ids)}) ORDER BY position + 0",
        ids,
    ):
        rows.setdefault(audit_id, []).append(row)
    for audit_id in ids:
        content, length = Record(), 0
        for position, _, short in rows.get(audit_id, ()):
            if short is None:
                continue
            more = _object(position, text := whole(transaction, CONTENT, position, short))
            if not isinstance(altered := more.get("altered", {}), dict):
                raise _damaged(position)
            if altered := content.get("altered", {}) | altered:
                more["altered"] = altered
            content.update(more)
            length += len(text)
        yield rows[audit_id][0][1] if audit_id in rows else "", content, length


def content_of(transaction: Transaction, audit_id: str) -> Record:
    """All the content that is kept with an id's records."""
    return next(_details(transaction, [audit_id]))[1]


def salt(transaction: Transaction, audit_id: str) -> bytes | None:
    """The salt that is kept with a call's intent, if any is."""
    try:
        return bytes.fromhex(content_of(transaction, audit_id)["salt"])
    except (KeyError, TypeError, ValueError, Tampered):
        return None


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values)) or "NULL"


def calls(transaction: Transaction, before: int) -> tuple[list[RecordedCall], int | None]:
    """A page of calls, newest first, and where the next page starts."""
    page = a_page(matching(transaction, Filters(), before=before), 320)
    found = a_page(_calls(transaction, page))
    return found, page[len(found) - 1]["position"] if page else None


def _calls(transaction: Transaction, page: list[Record]) -> Iterator[tuple[RecordedCall, int]]:
    # In growing batches: measuring large content means reading it, and the page may end early.
    ids, edges = [record["id"] for record in page], (0, 1, 4, 16, 64, len(page))
    kept = chain.from_iterable(_details(transaction, ids[a:b]) for a, b in pairwise(edges))
    for record, (time, content, length) in zip(page, kept, strict=True):
        try:
            exact = "arguments" not in content.get("altered", ())
            same = ("id", "scope", "session", "actor", "provider", "annotations", "notes")
            call = RecordedCall(
                **{name: record[name] for name in same},
                time=datetime.fromisoformat(time),
                groups=tuple(record["groups"]),
                tool=record["tool"] or "",
                outcome=outcome_of(record),
                code=record.get("code"),
                plugin=record.get("plugin"),
                arguments=content.get("arguments") if exact else None,
                effects=_effects(record, content),
            )
        except (KeyError, TypeError, ValueError):
            raise _damaged(record["position"]) from None
        yield call, length


def _effects(record: Record, content: Record) -> tuple[Effect, ...] | None:
    if "effects_digest" not in record:
        return ()
    if "effects" not in content or "effects" in content.get("altered", ()):
        return None
    return tuple(Effect(**effect) for effect in content["effects"])


def prove(transaction: Transaction, log: Log, audit_id: str) -> Proof | None:
    """The last record with this id, which for a finished call is its outcome."""
    rows = transaction.query("SELECT position FROM audit_log WHERE id = ?", (bare(audit_id),))
    return prove_at(transaction, log, max(rows)[0], audit_id) if rows else None


def prove_at(transaction: Transaction, log: Log, position: int, audit_id: str) -> Proof:
    text = whole(transaction, "record", position, "")
    record, head = parse(position, text), transaction.query(HEAD)
    key, (size, _, checkpoint) = log.signer_of(head).verifier, head[0]

    def completed_by(leaves: list[int]) -> dict[int, bytes]:
        sql = f"SELECT position, hashes FROM audit_log WHERE position IN ({_marks(leaves)})"
        return {row[0]: row[1] for row in transaction.query(sql, leaves) if type(row[1]) is bytes}

    if record["id"] != bare(audit_id) or not isinstance(text, str):
        raise _damaged(position)
    path = _tree.prove_inclusion(position, size, completed_by)
    receipt = write_receipt(text.encode(errors="replace"), position, path, checkpoint)
    try:
        check_receipt(receipt, key)
    except (Tampered, ValueError):  # We made the text, so only the store can have spoilt it.
        raise Tampered(
            f"Record {position} does not fit the signed head of the log. Run `hookhost verify`."
        ) from None
    return Proof(record, receipt)
