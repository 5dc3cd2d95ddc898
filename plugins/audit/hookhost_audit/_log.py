"""Appends to the log and signs it. Everything here runs inside a write, under the store's lock.

Each record is a leaf of a Merkle tree. With each one we sign a checkpoint: the log's name, its
size and the tree's root. That covers every record, and kept content through its digest.
"""

import functools
import logging
import time
from hashlib import sha256
from typing import Any, NamedTuple

from hookhost import HookhostError, Transaction, new_id

from . import _tree
from ._canonical import canonical
from ._formats import Checkpoint, Signer, Tampered
from ._keys import GivenKeys, OwnKeys
from ._marks import Mark, Marks, boot_id, mark_line, parse_mark

_log = logging.getLogger("hookhost.audit")
VERSION = 1
NOT_A_CALL = "type <> 'intent' AND type <> 'outcome'"
OWN_TYPES = ("intent", "outcome", "key", "prune")

# A call's records, which are nearly all, stay out of the last two indexes: each index that a
# write touches is one more page in its commit.
SCHEMA = f"""
CREATE TABLE audit_log (
    position BIGINT PRIMARY KEY, id TEXT NOT NULL, type TEXT NOT NULL, time TEXT NOT NULL,
    call_id TEXT, hashes BLOB NOT NULL, record TEXT NOT NULL
);
CREATE TABLE audit_content (position BIGINT PRIMARY KEY, content TEXT NOT NULL);
CREATE TABLE audit_head (size BIGINT NOT NULL, peaks BLOB NOT NULL, checkpoint TEXT NOT NULL);
CREATE INDEX audit_log_id ON audit_log (id);
CREATE INDEX audit_log_type ON audit_log (type, position) WHERE {NOT_A_CALL};
CREATE INDEX audit_log_call ON audit_log (call_id, position) WHERE call_id IS NOT NULL
"""
# A subquery, because a planner may answer a join by reading all the content for each page.
CONTENT = "(SELECT content FROM audit_content WHERE audit_content.position = audit_log.position)"
HEAD = "SELECT size, peaks, checkpoint FROM audit_head"
_LATEST = "hookhost_audit.head"
_Row = tuple[Any, ...]


class _Head(NamedTuple):
    size: int
    peaks: bytes
    """The hashes from which `_tree` computes the root."""
    checkpoint: str


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, of one width, so that text order is time order."""
    whole, micros = divmod(int(seconds * 1e6), 10**6)
    return f"{_second(whole)}.{micros:06d}Z"


@functools.lru_cache(1)
def _second(seconds: int) -> str:
    return "%04d-%02d-%02dT%02d:%02d:%02d" % time.gmtime(seconds)[:6]  # noqa: UP031


def handover(key: str) -> str:
    """The line that, in a checkpoint, makes `key` the successor of the key that signs it."""
    return f"next-key {key}\n"


def read_head(rows: list[_Row]) -> tuple[int, bytes, Checkpoint]:
    """The size, peaks and checkpoint, which agree. The signature is still to be checked."""
    try:
        ((size, peaks, text),) = rows
        checkpoint = Checkpoint.parse(text)
        whole = type(size) is int and len(peaks) == size.bit_count() * _tree.HASH_SIZE
        if (
            whole
            and (checkpoint.size, checkpoint.root) == (size, _tree.root(peaks))
            and not checkpoint.extension
        ):
            return size, peaks, checkpoint
    except (ValueError, TypeError, AttributeError):
        pass
    raise Tampered("The signed head of the audit log is missing or was changed.")


class Log:
    """Signs only a head that it trusts, since signing on top of a forged one would launder it.

    A head is trusted if it bears our key's signature. `open` is the only way to a head, and reads
    it from the store in each commit. So a rollback, or a write by another process, needs no special
    handling. Within a commit, a call's record hands its head to the next one.

    A signed head must also lead on from the key's mark. Otherwise it is an older or another copy
    of the log, and extending it would give two records one position.
    """

    def __init__(self, keys: OwnKeys | GivenKeys, marks: Marks) -> None:
        self.keys, self.marks = keys, marks
        self._ours = b""
        """The mark of this process's latest commit."""
        self._signed: dict[_Head, Signer] = {}
        """The latest head whose signature we made or checked, to save checking it again."""
        self._read: dict[_Head, Signer] = {}
        """Likewise for a reader. Such a head has not been held to the key's mark."""

    def signer_of(self, rows: list[_Row]) -> Signer:
        """Our key for a head from the store. Raises `Tampered` unless that key signed it."""
        size, _, checkpoint = read_head(rows)
        head = _Head(*rows[0])
        if signer := self._signed.get(head) or self._read.get(head):
            return signer
        signer = self.keys.find(checkpoint.signatures[0][0])
        # Ed25519 is deterministic, and signing again is quicker than verifying.
        if signer.sign(size, checkpoint.root) != head.checkpoint:
            raise Tampered("The head of the audit log does not bear its key's signature.")
        self._read = {head: signer}
        return signer

    def open(self, transaction: Transaction) -> tuple[_Head, Signer]:
        """The head and the key that signs it, after beginning the log if there is none."""
        rows = transaction.query(HEAD)
        head = _Head(*rows[0]) if len(rows) == 1 else _Head(0, b"", "")
        if not rows and not transaction.query("SELECT 1 FROM audit_log LIMIT 1"):
            return self._begin(transaction, head)
        signer = self._signed.get(head)
        if signer and self._ours and self._ours == self.marks.line(signer.verifier.label):
            return head, signer
        signer = self._checked_signer(rows)
        if missed := self.missed_mark(transaction, signer):
            # A power cut can lose the last commits and keep their mark. That is no reason to stop.
            if missed.boot == boot_id() or not isinstance(self.keys, OwnKeys):
                raise self.behind(missed)
            _log.warning("The audit log lost records over a restart, and goes on under a new key.")
            return self._hand_over(transaction, head, signer, {}, {"cause": "restart"})
        self._signed = {head: signer}
        return head, signer

    def _checked_signer(self, rows: list[_Row]) -> Signer:
        try:
            return self.signer_of(rows)
        except Tampered as error:
            advice = "Run `hookhost verify`. `hookhost restore BACKUP` keeps the present files."
            raise Tampered(f"{error} {advice}") from None

    def _begin(self, transaction: Transaction, empty: _Head) -> tuple[_Head, Signer]:
        if ours := parse_mark(self._ours):
            raise self.behind(ours)
        signer = self.first_key()
        transaction.execute("INSERT INTO audit_head VALUES (?, ?, ?)", empty)
        transaction.durable()
        record = {"type": "key", "id": new_id(), "data": {"key": signer.verifier.text}}
        return self._extend(transaction, empty, signer, record), signer

    def first_key(self) -> Signer:
        signer = self.keys.first()
        if mark := self.marks.read(signer.verifier.label):
            raise HookhostError(
                f"This store has no audit log, and the key {signer.verifier.label} already signs "
                f"one of {mark.size:,} records. Check [host] store, or bring that log back with "
                "`hookhost restore BACKUP`. For a new log, add a key: `hookhost key generate FILE`."
            )
        return signer

    def missed_mark(self, transaction: Transaction, signer: Signer) -> Mark | None:
        """The key's mark, if the store lacks the record that it names."""
        self._choose_mark(transaction, signer)
        if (mark := self.marks.read(signer.verifier.label)) and not self.marks.is_anothers(mark):
            sql = "SELECT hashes FROM audit_log WHERE position = ?"
            found = transaction.query(sql, (mark.size - 1,))
            if not (found and found[0][0][: _tree.HASH_SIZE] == mark.leaf):
                return mark
        return None

    def _choose_mark(self, transaction: Transaction, signer: Signer) -> None:
        """A log is known by its first record. That needs proof, or an older copy could be edited
        to pass for another log."""
        if self._ours:  # A process stays with its log, but another log may have taken its mark.
            return self.marks.choose(signer.verifier.label, self.marks.log)

        def stored(column: str, position: int) -> Any:
            sql = f"SELECT {column} FROM audit_log WHERE position = ?"
            return next((value for (value,) in transaction.query(sql, (position,))), None)

        def hashes(positions: list[int]) -> dict[int, bytes]:
            return {n: found for n in positions if type(found := stored("hashes", n)) is bytes}

        size, _, checkpoint = read_head(transaction.query(HEAD))
        first = str(stored("record", 0)).encode(errors="replace")
        path = _tree.prove_inclusion(0, size, hashes)
        is_proven = _tree.check_inclusion(first, 0, size, path, checkpoint.root)
        self.marks.choose(signer.verifier.label, _tree.leaf_hash(first)[:5].hex() * is_proven)

    def behind(self, mark: Mark) -> HookhostError:
        new_key = "add a key with `hookhost key generate FILE` and " * isinstance(
            self.keys, GivenKeys
        )
        return HookhostError(
            f"The audit log's key has signed {mark.size:,} records, and this store lacks some of "
            "them: it is an older copy, or was emptied or parted from its -wal file. Put the "
            f"whole store back. To go on from an older one, {new_key}run `hookhost restore`."
        )

    def append(
        self, transaction: Transaction, record: dict[str, Any], content: str | None = None
    ) -> None:
        log, head, signer = transaction.shared.get(_LATEST, (None, None, None))
        if log is not self:
            head, signer = self.open(transaction)
        if content is not None:
            record = {**record, "content_digest": sha256(content.encode()).hexdigest()}
            transaction.execute("INSERT INTO audit_content VALUES (?, ?)", (head.size, content))
        head = self._extend(transaction, head, signer, record)
        # Not for another plugin's record, which that plugin might undo with a savepoint of its own.
        if record["type"] in ("intent", "outcome"):
            transaction.shared[_LATEST] = self, head, signer

    def rotate(self, transaction: Transaction, by: dict[str, Any]) -> tuple[Signer, Signer]:
        """Hand the log to a new key, in a record that the old one signs. Returns both."""
        head, old = self.open(transaction)
        return old, self._hand_over(transaction, head, old, by, None)[1]

    def restore(self, transaction: Transaction, by: dict[str, Any]) -> tuple[int, Signer]:
        """Go on from a copy that may be old. The old key signs only a head that it signed before,
        so it never contradicts itself. Returns the log's size until now, and the new key."""
        rows = transaction.query(HEAD)
        old, head = self._checked_signer(rows), _Head(*rows[0])
        self._choose_mark(transaction, old)
        return head.size, self._hand_over(transaction, head, old, by, {"cause": "command"})[1]

    def _hand_over(
        self,
        transaction: Transaction,
        head: _Head,
        old: Signer,
        by: dict[str, Any],
        restored: dict[str, Any] | None,
    ) -> tuple[_Head, Signer]:
        new, size, reached = (
            self.keys.successor(old),
            head.size,
            self.marks.read(old.verifier.label),
        )
        if self.marks.read(new.verifier.label):
            raise HookhostError(
                f"The key {new.verifier.label} has signed records that this store lacks. Add "
                "another with `hookhost key generate FILE`."
            )
        note = old.sign(size, _tree.root(head.peaks), handover(new.verifier.text))
        data = {"key": new.verifier.text, "handover": note}
        record = {**by, "type": "key", "id": new_id(), "data": data}
        # From here on, the old key's mark names a record that no other copy of the log has.
        head = self._extend(transaction, head, new, record, also_mark=old)
        if restored is not None:
            # Other machines may have gone further than the mark on this one.
            known = reached.size if reached and reached.size >= size else None
            about = {**restored, "size": size, "reached": known}
            record = {**by, "type": "restore", "id": new_id(), "data": about}
            head = self._extend(transaction, head, new, record)
        transaction.durable()
        return head, new

    def _extend(
        self,
        transaction: Transaction,
        head: _Head,
        signer: Signer,
        fields: dict[str, Any],
        also_mark: Signer | None = None,
    ) -> _Head:
        """Add one record to a trusted head, and sign the new head."""
        # `mark` must not refer to the transaction, which holds it: that would be a reference cycle.
        (shared := transaction.shared).pop(_LATEST, None)
        size, now = head.size, timestamp(transaction.now)
        record = canonical({**fields, "version": VERSION, "position": size, "time": now})
        peaks, hashes = _tree.append(head.peaks, size, record)
        head = _Head(size + 1, peaks, signer.sign(size + 1, _tree.root(peaks)))
        transaction.execute(
            "INSERT INTO audit_log VALUES (?, ?, ?, ?, ?, ?, ?)",
            (size, fields["id"], fields["type"], now, fields.get("call"), hashes, record.decode()),
        )
        transaction.execute("UPDATE audit_head SET size = ?, peaks = ?, checkpoint = ?", head)
        self._signed = {head: signer}

        def mark() -> None:
            log, latest, _ = shared.get(_LATEST, (None, None, None))
            if log is self and latest.size > head.size and fields["type"] != "key":
                return  # A later record of this commit will move the mark further.
            self._ours = line = mark_line(size + 1, hashes[: _tree.HASH_SIZE], self.marks.log)
            self.marks.write(signer.verifier.label, line)
            if also_mark:
                self.marks.write(also_mark.verifier.label, line)

        transaction.after_commit(mark)
        return head
