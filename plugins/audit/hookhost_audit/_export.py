"""Writes a bundle from one snapshot of the log, in memory that does not grow with its records."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

import attrs
import orjson

from hookhost import HookhostError, Transaction

from . import _bundle, _policy_texts, _read, _search, _tree
from ._filters import Filters
from ._formats import Checkpoint, Signer
from ._log import CONTENT, NOT_A_CALL, timestamp

_PAGE = 256
_SECRET_FILTERS = ("path", "destination", "text")


@attrs.frozen(kw_only=True)
class Request:
    """The options of `log export`."""

    filters: Filters
    mentions: Collection[str]
    content: bool
    saved: Checkpoint | None

    def period(self) -> dict[str, Any]:
        return {name: _stamp(getattr(self.filters, name)) for name in ("since", "until")}

    def narrowed_by(self) -> dict[str, Any]:
        """The other filters. A text that is searched for may be private, so it is left out."""
        given = attrs.asdict(self.filters) | {"mentions": bool(self.mentions) or None}
        return {
            name: name in _SECRET_FILTERS or value
            for name, value in given.items()
            if value is not None and name not in ("since", "until")
        }


def write(
    transaction: Transaction,
    request: Request,
    mentioning: Collection[str] | None,
    checkpoint: str,
    signer: Signer | None,
    put: Callable[[bytes], object],
    progress: Callable[[int, int], object],
) -> _bundle.Check:
    """Export a log that was verified in this snapshot, and check each line as an auditor would."""
    head, check = Checkpoint.parse(checkpoint), _bundle.Check(request.saved)
    claim = _claim(transaction, request, head.size)
    chosen = _chosen(transaction, request, mentioning, claim, head.size)
    shown = _with_context(transaction, chosen, claim)

    def add(line: bytes) -> None:
        if len(line) > (_bundle.MAX_LINE if line.startswith(b"[") else _bundle.MAX_RECORD):
            raise HookhostError(
                f"Record {check.size} or the content before it is too large for a bundle. Leave "
                "out --content, or choose a period without it."
            )
        check.take(line)
        put(line)

    add(_bundle.line_of(_bundle.MAGIC, _bundle.FORMAT, attrs.asdict(claim)))
    steps = _steps(shown, request.saved.size if request.saved else 0)
    while page := list(itertools.islice(steps, _PAGE)):
        for line in _lines(transaction, page, chosen if request.content else None):
            add(line)
        progress(check.size, head.size)
    if signer:
        checkpoint = signer.sign(head.size, head.root, _bundle.seal(check.hashed.hexdigest()))
    add(_bundle.line_of("checkpoint", checkpoint))
    add(_bundle.line_of("end", check.hashed.hexdigest()))
    check.finish(check.keys[-1])
    return check


def _stamp(moment: datetime | None) -> str | None:
    return None if moment is None else timestamp(max(0, moment.timestamp()))


def _claim(transaction: Transaction, request: Request, size: int) -> _bundle.Claim:
    """The run of positions that holds all the period's records, even if a clock was set back.

    It is widened until the record before it is dated before the period, and the next one after it.
    """
    since, until = request.period().values()

    def position(which: str, where: str, otherwise: int, *params: object) -> int:
        sql = f"SELECT {which}(position) FROM audit_log WHERE {where}"
        ((found,),) = transaction.query(sql, params)
        return otherwise if found is None else int(found)

    within = "time >= ?" + " AND time < ?" * bool(until)
    times = [since or "0", *filter(None, [until])]
    low, high = position("min", within, size, *times), position("max", within, -1, *times)
    first = position("max", "position < ? AND time < ?", -1, low, since) + 1 if since else 0
    end = size
    if until:
        end = position("min", "position >= ? AND time >= ?", size, max(first, high + 1), until)
    filters = request.narrowed_by()
    # With no record after the period, nothing shows that the log has reached its end.
    until = until if filters or end < size else None
    return _bundle.Claim(since=since, until=until, first=first, end=end, filters=filters)


def _chosen(
    transaction: Transaction,
    request: Request,
    mentioning: Collection[str] | None,
    claim: _bundle.Claim,
    size: int,
) -> bytearray:
    """A byte for each position: whether it is asked for. A call comes with all of its records."""
    chosen = bytearray(size)
    if not claim.filters:
        chosen[claim.first : claim.end] = b"\1" * (claim.end - claim.first)
        if claim.end - claim.first < size:
            sql = (
                "SELECT other.position FROM audit_log AS this JOIN audit_log AS other "
                "ON other.id = this.id WHERE this.position >= ? AND this.position < ? "
                "AND (other.position + 0 < ? OR other.position + 0 >= ?)"
            )
            _mark(chosen, transaction.query(sql, (claim.first, claim.end) * 2))
        return chosen
    found = _search.matching(
        transaction, request.filters, after=claim.first - 1, oldest_first=True, others=True
    )
    ids = (r["id"] for r, _ in found if mentioning is None or r["id"] in mentioning)
    while page := list(itertools.islice(ids, _PAGE)):
        for column in ("id", "call_id"):
            sql = f"SELECT position FROM audit_log WHERE {column} IN ({_read.placeholders(page)})"
            _mark(chosen, transaction.query(sql, page))
    return chosen


def _with_context(transaction: Transaction, chosen: bytearray, claim: _bundle.Claim) -> bytearray:
    """Adds what is needed to check those records: the edges, the keys and the policies' texts."""
    shown, size = bytearray(chosen), len(chosen)
    sql = f"SELECT position, type FROM audit_log WHERE type IN ('key', 'restore') AND {NOT_A_CALL}"
    rows = transaction.query(sql)
    _mark(shown, rows)
    if not claim.filters:
        after_keys = [position + 1 for position, kind in rows if position and kind == "key"]
        edges = [claim.first - 1, claim.end, *after_keys]
        _mark(shown, [(position,) for position in edges if 0 <= position < size])
    if 0 not in shown:
        return shown
    texts, named = _policy_texts.PolicyTexts(), set[str]()
    sql = f"SELECT position FROM audit_log WHERE type = ? AND {NOT_A_CALL} ORDER BY position"
    for (position,) in transaction.query(sql, (_policy_texts.TYPE,)):
        texts.take(orjson.loads(_read.whole(transaction, "record", position, "")))
    positions = itertools.compress(range(size), shown if texts.positions else ())
    while page := list(itertools.islice(positions, _PAGE)):
        sql = f"SELECT position, {_read.SHORT_RECORD} FROM audit_log WHERE position IN "
        for position, short in transaction.query(f"{sql}({_read.placeholders(page)})", page):
            record = orjson.loads(_read.whole(transaction, "record", position, short))
            named.update(_policy_texts.named_by(record))
    _mark(shown, [(at,) for digest in named for at in texts.positions.get(digest, ())])
    return shown


def _steps(shown: bytearray, saved: int) -> Iterator[tuple[int, int]]:
    """Each step's last position, and how many records it leaves out. One step ends at `saved`."""
    start = 0
    while start < len(shown):
        end = shown.find(1, start)
        end = len(shown) if end < 0 else end
        if end == start:
            yield start, 0
            start += 1
            continue
        end = saved if start < saved < end else end
        yield from ((first + count - 1, count) for first, count in _tree.subtrees(start, end))
        start = end


def _lines(
    transaction: Transaction, steps: list[tuple[int, int]], with_content: bytearray | None
) -> Iterator[bytes]:
    content = "NULL" if with_content is None else _read.SHORT_CONTENT
    rows = transaction.query(
        f"SELECT position, hashes, {_read.SHORT_RECORD}, {content} FROM audit_log "
        f"WHERE position IN ({_read.placeholders(steps)}) ORDER BY position",
        [position for position, _ in steps],
    )
    for (_, count), (position, hashes, record, kept) in zip(steps, rows, strict=True):
        if count:
            top = hashes[(count.bit_length() - 1) * _tree.HASH_SIZE :][: _tree.HASH_SIZE]
            yield _bundle.line_of("hash", count, top.hex())
            continue
        yield _read.whole(transaction, "record", position, record).encode() + b"\n"
        if kept is not None and with_content is not None and with_content[position]:
            text = _read.whole(transaction, CONTENT, position, kept)
            yield b"%b%b]\n" % (_bundle.CONTENT, text.encode())


def _mark(marks: bytearray, rows: Iterable[tuple[Any, ...]]) -> None:
    for position, *_ in rows:
        marks[position] = 1
