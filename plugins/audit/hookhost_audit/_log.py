"""Appends to the log and signs it. Everything here runs inside a write, under the store's lock.

Each record is a leaf of a Merkle tree. Once for each commit we sign a checkpoint: the log's name,
its size and the tree's root. That covers every record, and kept content through its digest.
"""

import time
from hashlib import sha256
from typing import Any, NamedTuple

from hookhost import Transaction, new_id

from . import _tree
from ._canonical import canonical
from ._formats import Checkpoint, Signer, Tampered
from ._keys import GivenKeys, OwnKeys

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
_Row = tuple[Any, ...]


class _Head(NamedTuple):
    size: int
    peaks: bytes
    """The hashes from which `_tree` computes the root."""
    checkpoint: str
    """Between an append and `_sign`, this is still the previous commit's."""


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, of one width, so that text order is time order."""
    whole, micros = divmod(int(seconds * 1e6), 10**6)
    return "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ" % (*time.gmtime(whole)[:6], micros)  # noqa: UP031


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

    A head is trusted if it bears our key's signature, or if `_extend` made it from a trusted one.
    `open` is the only way to a head, and reads it from the store each time. So a rollback, or a
    write by another process, needs no special handling.
    """

    def __init__(self, keys: OwnKeys | GivenKeys) -> None:
        self.keys = keys
        self._signed: dict[_Head, Signer] = {}
        """The latest head whose signature we made or checked, to save checking it again."""
        self._extended: dict[_Head, Signer] = {}
        """The heads that `_extend` has made from it."""

    def signer_of(self, rows: list[_Row]) -> Signer:
        """Our key for a head from the store. Raises `Tampered` unless that key signed it."""
        size, _, checkpoint = read_head(rows)
        signer = self.keys.find(checkpoint.signatures[0][0])
        # Ed25519 is deterministic, and signing again is quicker than verifying.
        if signer.sign(size, checkpoint.root) != _Head(*rows[0]).checkpoint:
            raise Tampered("The head of the audit log does not bear its key's signature.")
        return signer

    def open(self, transaction: Transaction) -> tuple[_Head, Signer]:
        """The head and the key that signs it, after beginning the log if there is none."""
        rows = transaction.query(HEAD)
        head = _Head(*rows[0]) if len(rows) == 1 else _Head(0, b"", "")
        if signer := self._extended.get(head):
            return head, signer
        self._extended = {}  # Any that are left were rolled back.
        if signer := self._signed.get(head):
            return head, signer
        if not rows and not transaction.query("SELECT 1 FROM audit_log LIMIT 1"):
            signer = self.keys.first()
            transaction.execute("INSERT INTO audit_head VALUES (?, ?, ?)", head)
            transaction.durable()
            record = {"type": "key", "id": new_id(), "data": {"key": signer.verifier.text}}
            return self._extend(transaction, head, signer, record), signer
        try:
            signer = self.signer_of(rows)
        except Tampered as error:
            raise Tampered(f"{error} Run `hookhost verify`, and restore the store.") from None
        self._signed = {head: signer}
        return head, signer

    def append(
        self, transaction: Transaction, record: dict[str, Any], content: str | None = None
    ) -> None:
        head, signer = self.open(transaction)
        if content is not None:
            record = {**record, "content_digest": sha256(content.encode()).hexdigest()}
            transaction.execute("INSERT INTO audit_content VALUES (?, ?)", (head.size, content))
        self._extend(transaction, head, signer, record)

    def rotate(self, transaction: Transaction, by: dict[str, Any]) -> tuple[Signer, Signer]:
        """Hand the log to a new key, in a record that the old one signs. Returns both."""
        head, old = self.open(transaction)
        new = self.keys.successor(old)
        note = old.sign(head.size, _tree.root(head.peaks), handover(new.verifier.text))
        data = {"key": new.verifier.text, "handover": note}
        self._extend(transaction, head, new, {**by, "type": "key", "id": new_id(), "data": data})
        transaction.durable()
        return old, new

    def _extend(
        self, transaction: Transaction, head: _Head, signer: Signer, fields: dict[str, Any]
    ) -> _Head:
        size, peaks, checkpoint = head
        now = timestamp(transaction.now)
        record = canonical({**fields, "version": VERSION, "position": size, "time": now})
        peaks, hashes = _tree.append(peaks, size, record)
        transaction.execute(
            "INSERT INTO audit_log VALUES (?, ?, ?, ?, ?, ?, ?)",
            (size, fields["id"], fields["type"], now, fields.get("call"), hashes, record.decode()),
        )
        transaction.execute("UPDATE audit_head SET size = ?, peaks = ?", (size + 1, peaks))
        transaction.before_commit(self._sign)
        self._extended[head := _Head(size + 1, peaks, checkpoint)] = signer
        return head

    def _sign(self, transaction: Transaction) -> None:
        """Once for each commit, sign the head that the store now holds."""
        (size, peaks, _), signer = self.open(transaction)
        checkpoint = signer.sign(size, _tree.root(peaks))
        transaction.execute("UPDATE audit_head SET checkpoint = ?", (checkpoint,))
        self._signed, self._extended = {_Head(size, peaks, checkpoint): signer}, {}
