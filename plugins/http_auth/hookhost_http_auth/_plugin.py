"""The hooks. Little is read or imported until the host serves HTTP."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from hookhost import Caller, Denied, Finding, HookhostError, Host, Transaction, hookimpl

from . import _records, _tokens

if TYPE_CHECKING:
    from ._access_tokens import AccessTokens
    from ._proof import Revocations

_CATCH_UP_EVERY = 5
_PROOF_LASTS = 60


class HttpAuth:
    """Checks the tokens of `hookhost token create`, and the JWTs of `[host.http.oidc]`."""

    name = "hookhost_http_auth"

    def __init__(self, host: Host) -> None:
        self._host = host
        self._proven: dict[str, tuple[Caller, float]] = {}
        """For each token in use: the holder that the log vouched for, and when."""
        self._once: asyncio.Task[None] | None = None
        self._regularly: asyncio.Task[None] | None = None

    @functools.cached_property
    def _lookup(self) -> _tokens.Lookup:
        return _tokens.Lookup(self._host.store)

    @functools.cached_property
    def _revocations(self) -> "Revocations | None":
        if not self._host.read_settings("host.http.signed_tokens", bool | None):
            return None
        from ._proof import Revocations, audit_of

        audit_of(self._host)
        return Revocations(self._host)

    @functools.cached_property
    def _jwts(self) -> "AccessTokens | None":
        if self._host.settings.http.get("oidc") is None:
            return None
        from ._access_tokens import AccessTokens
        from ._oidc import Settings

        settings = self._host.read_settings("host.http.oidc", Settings)
        if not (url := self._host.read_settings("host.http.url", str | None)):
            raise HookhostError(
                "[host.http] oidc needs url, the address at which clients reach /mcp."
            )
        return AccessTokens(settings, url)

    @hookimpl(trylast=True)
    async def authenticate_bearer(self, token: str) -> Caller | None:
        if (kind := _tokens.kind_of(token)) == "agent":
            caller = await self._lookup.find(token)
            if caller and self._revocations:
                await self._prove(token, caller, self._revocations)
            return caller
        if kind:
            raise Denied("This token is a person's, for /console. An agent must never hold it.")
        if self._jwts is None:
            return None
        return await self._jwts.holder(token, self._limiting())

    def _limiting(self) -> Collection[str]:
        # Another package's plugin of that name may lack the method.
        return getattr(self._host.plugins.get("policy"), "limiting_groups", tuple)()

    async def _prove(self, token: str, caller: Caller, revocations: "Revocations") -> None:
        key, now = _tokens.digest(token), time.monotonic()
        holder, when = self._proven.get(key, (None, -math.inf))
        if holder != caller or now - when >= _PROOF_LASTS:
            from ._proof import ENDED, audit_of, proven

            audit = audit_of(self._host)
            found = await self._host.store.read(lambda reading: proven(reading, audit, token))
            if found.holder != caller:  # The row was edited between the two reads.
                raise Denied(ENDED)
            await revocations.check(found)
            self._proven[key] = caller, now

    @hookimpl
    async def start(self) -> None:
        store = self._host.store
        if not store.in_memory and (store.path is None or store.path.exists()):
            self._once = asyncio.create_task(self._catch_up(serving=False))

    @hookimpl
    async def register_routes(self) -> list[Any]:
        _ = self._revocations  # Fail now if it cannot work.
        self._regularly = self._regularly or asyncio.create_task(self._keep_up())
        if self._jwts is None:
            return []
        await self._jwts.issuer.refresh()
        return self._jwts.metadata_routes()

    async def _keep_up(self) -> None:
        while True:
            await self._catch_up(serving=True)
            await asyncio.sleep(_CATCH_UP_EVERY)

    async def _catch_up(self, *, serving: bool) -> None:
        """Record what a `token` command did without the signing key, if this process has it."""
        host, audit = self._host, self._host.plugins.get("audit")
        if audit is None:
            return

        def write(transaction: Transaction) -> None:
            if serving or audit.may_begin(transaction):
                _records.catch_up(transaction, audit)

        with contextlib.suppress(HookhostError):
            if await host.store.read(_records.is_behind):
                await host.store.write(write)

    @hookimpl
    async def stop(self) -> None:
        if self._once:
            await asyncio.wait([self._once], timeout=1)
        for task in filter(None, (self._once, self._regularly)):
            task.cancel()
        self._once = self._regularly = None

    @hookimpl
    async def check_health(self) -> list[Finding]:
        _ = self._revocations
        if not self._jwts:
            return []
        said = "[host.http.oidc] is valid."
        if self._jwts.requires_groups(self._limiting()):
            said += " A token with no groups claim gets 401 (require_groups)."
        return [Finding("ok", said)]
