"""Everything that is held about a subject, sealed with AES-256-GCM under that subject's key.

An entry is a fact, a committed event or a step of a task. Entries are numbered within their
thread, never across subjects, so that no number tells one reader about another's data.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any

import attrs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hookhost import Denied, Transaction

from ._grants import stamp

NOBODY = ""
"""The subject of a payload that was given without one."""
FACTS = "facts"
"""The thread of a subject's facts. Any other is named after the id of its first entry."""
SCHEMA = """
CREATE TABLE context_subjects (
    subject TEXT PRIMARY KEY, secret BLOB NOT NULL, facts BIGINT NOT NULL, level BIGINT NOT NULL
);
CREATE TABLE context_entries (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    thread TEXT NOT NULL,
    number BIGINT NOT NULL,
    level BIGINT NOT NULL,
    retry TEXT,
    words BLOB,
    body BLOB NOT NULL
);
CREATE UNIQUE INDEX context_entries_in_order ON context_entries (subject, thread, number);
CREATE UNIQUE INDEX context_entries_by_retry ON context_entries (retry) WHERE retry IS NOT NULL;
CREATE TABLE context_reads (
    subject TEXT NOT NULL,
    id TEXT NOT NULL,
    time TEXT NOT NULL,
    actor TEXT NOT NULL,
    tool TEXT NOT NULL,
    purpose TEXT,
    PRIMARY KEY (subject, id)
);
"""
FRAME = ("type", "actor", "time", "request")
"""The fields of a body that are ours, not the caller's content."""
_VERSION = b"\x01"
_CHUNK = 200


@attrs.frozen
class Subject:
    name: str
    cipher: AESGCM
    facts: int
    level: int
    """That of its most sensitive fact."""

    def seal(self, place: str, plain: bytes) -> bytes:
        """`place` is authenticated, so an entry that is moved or given a lower level won't open."""
        nonce = os.urandom(12)
        return _VERSION + nonce + self.cipher.encrypt(nonce, plain, place.encode())

    def unseal(self, place: str, sealed: bytes) -> bytes:
        try:
            if sealed[:1] == _VERSION:
                return self.cipher.decrypt(sealed[1:13], sealed[13:], place.encode())
        except (InvalidTag, ValueError):
            pass
        raise damaged()


@attrs.frozen
class Entry:
    id: str
    subject: str
    number: int
    level: int
    body: dict[str, Any]
    digest: str
    """Of the sealed body. It goes into receipts, and confirms no guess once the key is gone."""


def damaged() -> Denied:
    return Denied(
        "An entry in the store was changed or lost. `hookhost restore BACKUP` brings one back.",
        code="integrity_error",
    )


def chunks(names: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Placeholders and parameters for `IN`, in sizes that every engine takes."""
    for start in range(0, len(names), _CHUNK):
        some = names[start : start + _CHUNK]
        yield ", ".join("?" * len(some)), some


def subjects(transaction: Transaction, names: Sequence[str]) -> dict[str, Subject]:
    """Those of the names about which anything is held."""
    sql = "SELECT subject, secret, facts, level FROM context_subjects"
    return {
        name: Subject(name, AESGCM(secret), facts, level)
        for marks, some in chunks(names)
        for name, secret, facts, level in transaction.query(
            f"{sql} WHERE subject IN ({marks})", some
        )
    }


def add(
    transaction: Transaction,
    entry_id: str,
    name: str,
    body: Mapping[str, Any],
    *,
    thread: str,
    number: int = 1,
    level: int = 0,
    retry: str | None = None,
    words: bytes | None = None,
) -> str:
    """Store an entry and return its digest. A fact gets the subject's next number."""
    transaction.execute(
        "INSERT INTO context_subjects VALUES (?, ?, 0, 0) ON CONFLICT DO NOTHING",
        (name, os.urandom(32)),
    )
    subject = subjects(transaction, [name])[name]
    if thread == FACTS:
        number = subject.facts + 1
        transaction.execute(
            "UPDATE context_subjects SET facts = ?, level = ? WHERE subject = ?",
            (number, max(level, subject.level), name),
        )
    sealed = subject.seal(f"{entry_id} {level}", json.dumps(body, ensure_ascii=False).encode())
    sealed_words = None if words is None else subject.seal(f"{entry_id} words", words)
    transaction.execute(
        "INSERT INTO context_entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (entry_id, name, thread, number, level, retry, sealed_words, sealed),
    )
    return sha256(sealed).hexdigest()


def entries(transaction: Transaction, where: str, *params: Any) -> list[Entry]:
    rows = transaction.query(
        f"SELECT id, subject, number, level, body FROM context_entries WHERE {where}", params
    )
    keys = subjects(transaction, list({row[1] for row in rows}))
    found = []
    for entry_id, name, number, level, sealed in rows:
        if name not in keys:
            raise damaged()
        body = json.loads(keys[name].unseal(f"{entry_id} {level}", sealed))
        found.append(Entry(entry_id, name, number, level, body, sha256(sealed).hexdigest()))
    return found


def entry(transaction: Transaction, entry_id: str) -> Entry | None:
    return next(iter(entries(transaction, "id = ?", entry_id)), None)


def words(transaction: Transaction, ceilings: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
    """The id and searchable words of each fact that is within its subject's ceiling."""
    for marks, some in chunks(list(ceilings)):
        keys = subjects(transaction, some)
        for entry_id, name, level, sealed in transaction.query(
            "SELECT id, subject, level, words FROM context_entries "
            f"WHERE subject IN ({marks}) AND thread = ?",
            (*some, FACTS),
        ):
            if level <= ceilings[name]:
                yield entry_id, keys[name].unseal(f"{entry_id} words", sealed)


def add_read(
    transaction: Transaction, name: str, audit_id: str, actor: str, tool: str, purpose: str | None
) -> None:
    """The log has the same, but cannot be searched by subject."""
    row = (name, audit_id, stamp(transaction.now), actor, tool, purpose)
    transaction.execute("INSERT INTO context_reads VALUES (?, ?, ?, ?, ?, ?)", row)


def shred(transaction: Transaction, name: str) -> int:
    """Delete a subject's key and entries, and return how many entries there were."""
    [(count,)] = transaction.query(
        "SELECT COUNT(*) FROM context_entries WHERE subject = ?", (name,)
    )
    transaction.execute("DELETE FROM context_entries WHERE subject = ?", (name,))
    transaction.execute("DELETE FROM context_subjects WHERE subject = ?", (name,))
    return int(count)


def rewrite_keys(transaction: Transaction) -> None:
    """SQLite can leave a copy of a row that it moves, and zeroes that only with its whole page."""
    rows = transaction.query("SELECT subject, secret, facts, level FROM context_subjects")
    transaction.execute("DELETE FROM context_subjects")
    for row in rows:
        transaction.execute("INSERT INTO context_subjects VALUES (?, ?, ?, ?)", row)
