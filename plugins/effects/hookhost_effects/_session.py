"""What is known about a session: its marks, and the destinations that the person has named."""

import hashlib
from collections.abc import Iterable

from hookhost import Transaction

SCHEMA = """
CREATE TABLE effects_sessions (
    session TEXT NOT NULL,
    fact TEXT NOT NULL,
    expires DOUBLE PRECISION,
    PRIMARY KEY (session, fact)
);
CREATE INDEX effects_sessions_expires ON effects_sessions (expires)
"""
MARKS = ("untrusted", "private")
MAX_NAMED = 2000
_NAMED_SECONDS = 30 * 86400


def _key(session: str) -> str:
    return hashlib.sha256(session.encode(errors="surrogatepass")).hexdigest()


def _named(session: str, destination: str) -> str:
    """A digest, so that the store shows nothing of a prompt."""
    return _key(f"{_key(session)} {destination.casefold()}")


def read(
    transaction: Transaction, session: str, destinations: Iterable[str]
) -> tuple[set[str], set[str]]:
    """The session's marks, and those of the destinations that the person has named."""
    digests = {name: _named(session, name) for name in destinations}
    asked = [*MARKS, *digests.values()]
    rows = transaction.query(
        "SELECT fact FROM effects_sessions WHERE session = ? AND (expires IS NULL OR expires > ?) "
        f"AND fact IN ({', '.join('?' * len(asked))})",
        (_key(session), transaction.now, *asked),
    )
    known = {fact for (fact,) in rows}
    return known & set(MARKS), {name for name, digest in digests.items() if digest in known}


def add(
    transaction: Transaction, session: str, marks: Iterable[str], destinations: Iterable[str]
) -> None:
    """A mark never expires, since a session can be resumed with all that it has read."""
    rows: list[tuple[str, float | None]] = [(mark, None) for mark in marks]
    if named := list(destinations)[:MAX_NAMED]:
        transaction.execute("DELETE FROM effects_sessions WHERE expires < ?", (transaction.now,))
        rows += [(_named(session, name), transaction.now + _NAMED_SECONDS) for name in named]
    for fact, expires in rows:
        transaction.execute(
            "INSERT INTO effects_sessions VALUES (?, ?, ?) "
            "ON CONFLICT (session, fact) DO UPDATE SET expires = excluded.expires",
            (_key(session), fact, expires),
        )
