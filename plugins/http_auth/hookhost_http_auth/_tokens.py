"""Bearer tokens of our own. The store holds only their digests."""

import asyncio
import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from typing import Any

from hookhost import Caller, HookhostError, Store, StoreError, Transaction

_TOKEN = re.compile(r"hh1_[0-9a-f]{12}_[0-9a-f]{64}")
MAX_GROUPS = 1024
_PER_QUERY = 32
_STORE_TIMEOUT = 5


def is_name(value: object) -> bool:
    """Whether a value can be an actor or a group."""
    return (
        isinstance(value, str) and len(value) <= 256 and value.isprintable() and bool(value.strip())
    )


def digest(secret: str) -> str:
    # The secrets are random and long, so there is nothing for a slow hash to protect.
    return hashlib.sha256(secret.encode()).hexdigest()


async def create(store: Store, actor: str, groups: Sequence[str], seconds: float | None) -> str:
    """Make a token that lasts `seconds`, or until it is revoked."""
    if len(groups) > MAX_GROUPS or not all(map(is_name, (actor, *groups))):
        raise HookhostError(
            f"The actor and each of at most {MAX_GROUPS} groups must be 1 to 256 printable "
            "characters."
        )
    name = secrets.token_hex(6)
    token = f"hh1_{name}_{secrets.token_hex(32)}"

    def insert(transaction: Transaction) -> None:
        now = transaction.now
        transaction.execute(
            "INSERT INTO hookhost_tokens VALUES (?, ?, ?, ?, ?, ?, NULL)",
            (name, digest(token), actor, json.dumps(groups), now, seconds and now + seconds),
        )
        transaction.durable()

    await store.write(insert)
    return token


async def revoke(store: Store, which: str) -> list[tuple[Any, ...]]:
    """Revoke by id, by actor or by the token itself. Returns the id and actor of each match."""

    def update(transaction: Transaction) -> list[tuple[Any, ...]]:
        transaction.durable()
        return transaction.query(
            "UPDATE hookhost_tokens SET revoked = coalesce(revoked, ?) "
            "WHERE id = ? OR actor = ? OR digest = ? RETURNING id, actor",
            (transaction.now, which, which, digest(which)),
        )

    return await store.write(update) if is_name(which) else []


def describe_all(transaction: Transaction) -> list[dict[str, Any]]:
    rows = transaction.query(
        "SELECT id, actor, group_names, created, expires, CASE WHEN revoked IS NOT NULL THEN "
        "'revoked' WHEN expires <= ? THEN 'expired' ELSE 'active' END "
        "FROM hookhost_tokens ORDER BY created",
        (transaction.now,),
    )
    keys = ("id", "actor", "groups", "created", "expires", "state")
    return [dict(zip(keys, row, strict=True), groups=json.loads(row[2])) for row in rows]


class Lookup:
    """Checks tokens against the store, with no cache to outlive a revocation.

    Requests that arrive during one read share the next, so any number of them, strangers'
    included, take up one connection.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[asyncio.Future[Caller | None], str] = {}
        self._reader: asyncio.Task[None] | None = None

    @staticmethod
    def is_ours(token: str) -> bool:
        return bool(_TOKEN.fullmatch(token))

    async def find(self, token: str) -> Caller | None:
        """Who holds this token, if it is valid now. Raises `StoreError`."""
        found: asyncio.Future[Caller | None] = asyncio.get_running_loop().create_future()
        self._waiting[found] = digest(token)
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read_while_wanted())
        try:
            async with asyncio.timeout(_STORE_TIMEOUT):
                return await found
        except TimeoutError:
            raise StoreError(f"The store gave no answer in {_STORE_TIMEOUT} s.") from None
        finally:
            self._waiting.pop(found, None)

    async def _read_while_wanted(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, {}
            known, failure = {}, None
            try:
                known = await self._valid(list(set(batch.values())))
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
            rows = []
            for start in range(0, len(digests), _PER_QUERY):
                some = digests[start : start + _PER_QUERY]
                rows += transaction.query(
                    "SELECT digest, actor, group_names, id FROM hookhost_tokens "
                    "WHERE revoked IS NULL AND (expires IS NULL OR expires > ?) "
                    f"AND digest IN ({', '.join('?' * len(some))})",
                    (transaction.now, *some),
                )
            return {
                key: Caller(actor=actor, groups=json.loads(groups), session=f"token-{name}")
                for key, actor, groups, name in rows
            }

        return await self._store.read(select)
