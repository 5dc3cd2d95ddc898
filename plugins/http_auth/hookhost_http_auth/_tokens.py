"""Bearer tokens of our own. The store holds only their digests."""

import asyncio
import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from hookhost import Caller, HookhostError, Store, StoreError, Transaction

Kind = Literal["agent", "console", "session"]
"""For /mcp, for a person, and for a browser in which a person has signed in."""

_KINDS: dict[str, Kind] = {"hh1": "agent", "hhc1": "console", "hhs1": "session"}
_PREFIXES = {kind: prefix for prefix, kind in _KINDS.items()}
_TOKEN = re.compile(r"(hh[cs]?1)_[0-9a-f]{12}_[0-9a-f]{64}")
_COLUMNS = "id, digest, actor, group_names, created, expires, revoked"
_ENDED_SESSION = (
    "substr(digest, 1, 4) = 'hhs1' AND (revoked IS NOT NULL OR expires <= ? OR id IN ("
    "SELECT token FROM hookhost_token_records JOIN hookhost_tokens AS made_from "
    "ON made_from.id = parent WHERE made_from.revoked IS NOT NULL))"
)
MAX_GROUPS = 1024
_PER_QUERY = 32
_STORE_TIMEOUT = 5


class Row(NamedTuple):
    id: str
    digest: str
    actor: str
    group_names: str
    created: float
    expires: float | None
    revoked: float | None

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.digest.partition(":")[0], "agent")


def is_name(value: object) -> bool:
    """Whether a value can be an actor or a group."""
    return (
        isinstance(value, str) and len(value) <= 256 and value.isprintable() and bool(value.strip())
    )


def kind_of(token: str) -> Kind | None:
    """None if the text is not a token of ours."""
    return _KINDS[match[1]] if (match := _TOKEN.fullmatch(token)) else None


def id_of(token: str) -> str:
    return token.split("_")[1]


def digest(secret: str) -> str:
    # The secrets are random and long, so there is nothing for a slow hash to protect.
    return hashlib.sha256(secret.encode()).hexdigest()


def stored_digest(token: str) -> str:
    """A person's digest has a prefix, so that version 0.1 cannot take it for an agent's."""
    return digest(token) if token.startswith("hh1_") else f"{token[:4]}:{digest(token)}"


def holder(id: str, actor: str, group_names: str) -> Caller:
    return Caller(actor=actor, groups=json.loads(group_names), session=f"token-{id}")


def rows(transaction: Transaction, where: str, *params: object) -> list[Row]:
    sql = f"SELECT {_COLUMNS} FROM hookhost_tokens WHERE {where} ORDER BY created"
    return [Row(*row) for row in transaction.query(sql, params)]


def insert(
    transaction: Transaction, kind: Kind, actor: str, groups: Sequence[str], seconds: float | None
) -> tuple[str, Row]:
    """Make a token that lasts `seconds`, or until it is revoked."""
    if len(groups) > MAX_GROUPS or not all(map(is_name, (actor, *groups))):
        raise HookhostError(
            f"The actor and each of at most {MAX_GROUPS} groups must be 1 to 256 printable "
            "characters."
        )
    name, now = secrets.token_hex(6), transaction.now
    token = f"{_PREFIXES[kind]}_{name}_{secrets.token_hex(32)}"
    expires = None if seconds is None else now + seconds
    row = Row(name, stored_digest(token), actor, json.dumps(groups), now, expires, None)
    transaction.execute("INSERT INTO hookhost_tokens VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    transaction.durable()
    return token, row


def mark_revoked(transaction: Transaction, which: str) -> list[Row]:
    """Revoke by id, by actor or by the token itself. Returns each match as it was before."""
    if not is_name(which):
        return []
    where = f"digest = ? OR (id = ? OR actor = ?) AND NOT ({_ENDED_SESSION})"
    params = stored_digest(which), which, which, transaction.now
    found = rows(transaction, where, *params)
    transaction.execute(
        f"UPDATE hookhost_tokens SET revoked = coalesce(revoked, ?) WHERE {where}",
        (transaction.now, *params),
    )
    transaction.durable()
    return found


def state_of(row: Row, now: float) -> str:
    if row.revoked is not None:
        return "revoked"
    return "expired" if row.expires is not None and row.expires <= now else "active"


def describe_all(transaction: Transaction) -> list[dict[str, Any]]:
    return [
        {
            "id": row.id,
            "actor": row.actor,
            "groups": json.loads(row.group_names),
            "created": row.created,
            "expires": row.expires,
            "state": state_of(row, transaction.now),
            "kind": row.kind,
        }
        for row in rows(transaction, f"NOT ({_ENDED_SESSION})", transaction.now)
    ]


class Lookup:
    """Checks tokens against the store, with no cache to outlive a revocation.

    Requests that arrive during one read share the next, so any number of them, strangers'
    included, take up one connection.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[asyncio.Future[Caller | None], str] = {}
        self._reader: asyncio.Task[None] | None = None

    async def find(self, token: str) -> Caller | None:
        """Who holds this token, if it is valid now. Raises `StoreError`."""
        found: asyncio.Future[Caller | None] = asyncio.get_running_loop().create_future()
        self._waiting[found] = stored_digest(token)
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read_while_wanted())
        try:
            return await found
        finally:
            self._waiting.pop(found, None)

    async def _read_while_wanted(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, {}
            known, failure = {}, None
            try:
                async with asyncio.timeout(_STORE_TIMEOUT):
                    known = await self._valid(list(set(batch.values())))
            except TimeoutError:  # Those who came meanwhile need not wait as long again.
                failure = f"The store gave no answer in {_STORE_TIMEOUT} s."
                batch, self._waiting = batch | self._waiting, {}
            except Exception as error:
                failure = str(error)
            for found, wanted in batch.items():
                if found.done():
                    continue
                if failure is None:
                    found.set_result(known.get(wanted))
                else:
                    found.set_exception(StoreError(failure))

    async def _valid(self, digests: list[str]) -> dict[str, Caller]:
        def select(transaction: Transaction) -> dict[str, Caller]:
            valid = []
            for start in range(0, len(digests), _PER_QUERY):
                some = digests[start : start + _PER_QUERY]
                valid += transaction.query(
                    "SELECT digest, id, actor, group_names FROM hookhost_tokens "
                    "WHERE revoked IS NULL AND (expires IS NULL OR expires > ?) "
                    f"AND digest IN ({', '.join('?' * len(some))})",
                    (transaction.now, *some),
                )
            return {key: holder(*row) for key, *row in valid}

        return await self._store.read(select)
