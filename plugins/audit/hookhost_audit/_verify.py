"""Checks the whole log in one pass over one snapshot, in memory that does not grow with it."""

import contextlib
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

import attrs
import orjson

from hookhost import HookhostError, Transaction

from . import _tree
from ._formats import Checkpoint, Tampered, Verifier
from ._log import CONTENT, HEAD, NOT_A_CALL, VERSION, Log, handover, read_head
from ._read import SHORT_CONTENT, SHORT_RECORD, whole
from ._violations import Violations

ROWS = (
    f"SELECT position, id, type, time, call_id, hashes, {SHORT_RECORD}, {SHORT_CONTENT} "
    "FROM audit_log WHERE position >= ? ORDER BY position LIMIT ?"
)
_PAGE = 256
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class NoLog(HookhostError):
    """There is nothing to check."""


@attrs.frozen
class Verdict:
    """What is known of a log that has verified."""

    size: int
    checkpoint: str
    keys: list[Verifier]
    """Every key that the log has had, oldest first."""
    trusted: Verifier
    in_session: int
    restores: list[str]
    """A sentence for each time that the log went on from a copy that may have been older."""
    warnings: list[str] = attrs.Factory(list)
    """Calls that were let through against the log's own approvals and freezes."""


def verify(
    transaction: Transaction,
    log: Log,
    *,
    key: Verifier | None = None,
    since: Checkpoint | None = None,
    session: str | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Verdict:
    """Raises `Tampered`, or another `HookhostError` when it cannot tell.

    Trust starts from `key`, or without one from the private key on this machine, and never
    from the store.
    """
    head = transaction.query(HEAD)
    total = head[0][0] if head and type(head[0][0]) is int else 0
    own = None
    if key is None:  # Load it now, as a rotation may delete it during the scan. Errors come later.
        with contextlib.suppress(HookhostError):
            own = log.keys.find(read_head(head)[2].signatures[0][0]).verifier
    scan = Scan(Pruned(transaction), since, session)
    for page in _pages(transaction):
        for row in page:
            scan.take(transaction, row)
        progress(scan.size, total)
    if not head and not scan.size:
        raise NoLog

    size, peaks, checkpoint = read_head(head)
    scan.check_head(size, peaks, checkpoint)
    # If the table was recreated without its primary key, the scan's pages can miss rows.
    if transaction.query("SELECT count(*) FROM audit_log")[0][0] != size:
        raise Tampered("The store holds a record that has no position of its own in the log.")
    if transaction.query("SELECT count(*) FROM audit_content")[0][0] != scan.with_content:
        raise Tampered("The store holds content that belongs to no record.")
    if since is not None:
        scan.check_continues(since)
    last = scan.keys[-1]
    trusted = key or (own if own and own.text == last.text else log.keys.find(last.label).verifier)
    if trusted.name != last.name:
        raise HookhostError(
            f"Cannot check the log {last.name} with {trusted.label}, which is another log's key. "
            "Check --key, --config and HOOKHOST_RECEIPT_DB. If they are right, the log was "
            "replaced."
        )
    if trusted.text not in [known.text for known in scan.keys]:
        raise Tampered(
            f"The log was never signed by {trusted.label}: its keys are "
            f"{', '.join(known.label for known in scan.keys)}. It was replaced, or rolled back to "
            "before it had that key."
        )
    if scan.newest_version > VERSION:
        raise HookhostError("The log has records from a newer release. Upgrade hookhost.")
    warnings = scan.violations.warnings()
    return Verdict(size, head[0][2], scan.keys, trusted, scan.in_session, scan.restores, warnings)


def _pages(transaction: Transaction) -> Iterator[list[tuple[Any, ...]]]:
    start = -(2**63)
    while page := transaction.query(ROWS, (start, _PAGE)):
        yield page
        start = page[-1][0] + 1


class Pruned:
    """The positions whose content a prune accounts for, by age or by mention.

    The prune records are read before the scan, which then checks them like any other.
    """

    def __init__(self, transaction: Transaction) -> None:
        self.below = 0
        # A bit for each position. The count bounds it, whatever a forged record says.
        self._named, size = bytearray(), None
        sql = f"SELECT record FROM audit_log WHERE type = 'prune' AND {NOT_A_CALL}"
        for (text,) in transaction.query(sql):
            with contextlib.suppress(*_MALFORMED):
                if (record := orjson.loads(text))["type"] != "prune":
                    continue
                self.below = max(self.below, record["data"]["below"])
                for position in record["data"].get("positions", ()):
                    if size is None:
                        ((size,),) = transaction.query("SELECT count(*) FROM audit_log")
                        self._named = bytearray(size // 8 + 1)
                    self._named[position >> 3] |= 1 << (position & 7)

    def __contains__(self, position: int) -> bool:
        if position < self.below:
            return True
        byte = position >> 3
        return byte < len(self._named) and bool(self._named[byte] >> (position & 7) & 1)


class Scan:
    """Rebuilds the tree from the records, and checks each row against its record."""

    def __init__(self, pruned: Pruned, since: Checkpoint | None, session: str | None) -> None:
        self.pruned, self._session = pruned, session
        self._since_size = since.size if since else -1
        self.size = self.with_content = self.in_session = self.newest_version = 0
        self.peaks = self.peaks_at_since = b""
        self.keys: list[Verifier] = []
        self.restores: list[str] = []
        self.violations = Violations()
        self._last_key = -2

    def take(self, transaction: Transaction, row: tuple[Any, ...]) -> None:
        """Check the next of `ROWS`."""
        position, audit_id, kind, time, call, hashes, text, content = row
        if text == "" or content == "":
            text = whole(transaction, "record", position, text)
            content = whole(transaction, CONTENT, position, content)
        size = self.size
        if position != size:
            if isinstance(position, int) and position > size:
                raise Tampered(f"Record {size} is missing.")
            raise _bad(position, audit_id, "was inserted")
        try:
            peaks, expected = _tree.append(self.peaks, size, data := text.encode())
            record = orjson.loads(data)
            if record["position"] != size:
                raise _bad(size, audit_id, f"was written as record {record['position']!r:.20}")
            if hashes != expected:
                raise _wrong_hashes(size, audit_id, hashes, expected)
            columns = record["id"], record["type"], record["time"], record.get("call")
            if columns != (audit_id, kind, time, call):
                raise _bad(size, record["id"], "disagrees with its id, type, time or call column")
            if content is not None:
                if sha256(content.encode()).hexdigest() != record.get("content_digest"):
                    raise _bad(size, audit_id, "has content that was changed or added")
                self.with_content += 1
            elif "content_digest" in record and size not in self.pruned:
                raise _bad(size, audit_id, "has lost its content, which no prune accounts for")
            if record["version"] > self.newest_version:
                self.newest_version = record["version"]
            if kind == "key" or not size:
                self._take_key(audit_id, record["data"])
            # A plugin may use this type too. Ours comes straight after the change of key.
            elif kind == "restore" and record["data"].get("size") == self._last_key == size - 1:
                self.restores.append(
                    f"Restored at {time} to {size - 1:,} records. Any later ones are not in it."
                )
        except _MALFORMED:
            raise _bad(size, audit_id, "was changed, and is no longer a record") from None
        self.violations.take(record)
        if self._session is not None and record.get("session") == self._session:
            self.in_session += 1
        self.peaks, self.size = peaks, size + 1
        if self.size == self._since_size:
            self.peaks_at_since = peaks

    def check_head(self, size: int, peaks: bytes, checkpoint: Checkpoint) -> None:
        if self.size < size:
            raise Tampered(f"Record {self.size} is missing: the signed head counts {size} records.")
        if self.size > size:
            raise Tampered(f"Record {size} was inserted: the signed head counts {size} records.")
        start, step = 0, _tree.HASH_SIZE
        for at in range(0, len(peaks), step):
            end = start + (1 << (size - start).bit_length() - 1)
            if peaks[at : at + step] != self.peaks[at : at + step]:
                raise _among(start, end - 1)
            start = end
        if not self.keys or not self.keys[-1].signed(checkpoint):
            raise Tampered("The head of the log is not signed by the log's own key.")

    def check_continues(self, since: Checkpoint) -> None:
        if not any(key.signed(since) for key in self.keys):
            raise Tampered(
                "The saved checkpoint is not signed by any key of this log. The log was replaced, "
                "or the checkpoint was changed or is another log's."
            )
        if self.size < since.size:
            raise Tampered(
                f"Record {self.size} is missing: the saved checkpoint counts {since.size} "
                "records. The store was rolled back."
            )
        if _tree.root(self.peaks_at_since) != since.root:
            raise Tampered(
                f"Records 0 to {since.size - 1} are not those of the saved checkpoint. The log "
                "was rewritten, or rolled back and then added to."
            )

    def _take_key(self, audit_id: str, data: dict[str, Any]) -> None:
        key = Verifier.parse(data["key"])
        if self.keys and not hands_over(
            data["handover"], self.keys[-1], key, self.size, self.peaks
        ):
            what = "hands over a log that the old key did not sign: it or one before it changed"
            raise _bad(self.size, audit_id, what)
        self.keys.append(key)
        self._last_key = self.size


def hands_over(text: str, old: Verifier, new: Verifier, size: int, peaks: bytes) -> bool:
    """Whether the old key signed this checkpoint, which passes exactly this log to the new key."""
    note, wanted = Checkpoint.parse(text), (size, _tree.root(peaks), handover(new.text))
    return (note.size, note.root, note.extension) == wanted and old.signed(note)


def _bad(position: object, audit_id: object, what: str) -> Tampered:
    return Tampered(f"Record {position!s:.20} (id {audit_id!s:.64}) {what}.")


def _wrong_hashes(position: int, audit_id: str, stored: bytes, expected: bytes) -> Tampered:
    step = _tree.HASH_SIZE
    for level, at in enumerate(range(0, len(expected), step)):
        if level and stored[:at] == expected[:at] and stored[at:][:step] != expected[at:][:step]:
            return _among(position + 1 - 2**level, position)
    return _bad(position, audit_id, "was changed: it does not match its hash")


def _among(first: int, last: int) -> Tampered:
    which = f"Record {first}" if first == last else f"One of records {first} to {last}"
    return Tampered(f"{which} was changed, or the hashes kept with it were.")
