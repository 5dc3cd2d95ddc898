"""JWTs from the organisation's issuer, checked against the keys that it publishes."""

import asyncio
import contextlib
import json
import logging
import math
import time
from typing import Any

import attrs
import httpx2
import jwt

from hookhost import Denied, HookhostError

from ._claims import IssuerSettings, Rejected, is_secure, shown

_log = logging.getLogger("hookhost")
# Only signatures: with a shared secret, whoever can check a token can also make one.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_MAX_DOCUMENT_BYTES = 2**20
_FETCH_TIMEOUT = 4
# Seconds: the least between fetches, the age at which keys are fetched again, and are dropped.
_COOLDOWN, _FRESH, _STALE = 5, 300, 3600
_CLOCK_SKEW = 30
_QUIET, _MAX_DETAILS = 600, 3
_MISDIRECTED = "The token is for another audience or issuer."
_INCOMPLETE = "The token is not valid yet, or lacks exp, iss or aud."


@attrs.frozen(kw_only=True)
class Settings(IssuerSettings):
    """The `[host.http.oidc]` table."""

    audience: str | None = None
    require_groups: bool | None = None
    scopes: tuple[str, ...] = ()


async def read_json(response: httpx2.Response) -> Any:
    body = b""
    async for chunk in response.aiter_bytes():
        if len(body := body + chunk) > _MAX_DOCUMENT_BYTES:
            raise HookhostError(f"{response.url} is over 1 MiB")
    return json.loads(body)


async def _get(client: httpx2.AsyncClient, url: str) -> Any:
    if not is_secure(url):
        raise HookhostError("its keys are not served over https")
    async with client.stream("GET", url) as response:
        if response.status_code != 200:
            raise HookhostError(f"{url} answered {response.status_code}")
        return await read_json(response)


class Issuer:
    """`table` names its settings in messages. `about` works only with `discovers`."""

    def __init__(self, settings: IssuerSettings, table: str, *, discovers: bool = False) -> None:
        self._settings, self._table, self._discovers = settings, table, discovers
        self._about: dict[str, Any] = {}
        self._keys: list[jwt.PyJWK] = []
        self._tried = self._fetched = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._failing = False
        self._logged: dict[str, tuple[float, set[str]]] = {}

    def log(self, rejected: Rejected) -> None:
        """Log a refusal, but only three different details of each message in ten minutes."""
        now, cause = time.monotonic(), str(rejected)
        since, details = self._logged.get(cause, (-math.inf, set()))
        if now - since >= _QUIET:
            self._logged[cause] = _, details = now, set()
        if rejected.detail not in details and len(details) < _MAX_DETAILS:
            details.add(rejected.detail)
            _log.warning("[%s] refused a token. %s %s", self._table, cause, rejected.detail)

    async def about(self) -> dict[str, Any]:
        """Its discovery document."""
        if time.monotonic() - self._fetched >= _FRESH:
            await asyncio.shield(self.refresh())
        if time.monotonic() - self._fetched >= _STALE:
            raise Denied("The issuer cannot be reached.", retry_after=1)
        return self._about

    def refresh(self) -> asyncio.Task[None]:
        """Fetch the keys, unless that was only just tried. Nobody can make us flood the issuer."""
        if self._fetching is None or (
            self._fetching.done() and time.monotonic() - self._tried >= _COOLDOWN
        ):
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        issuer, url = self._settings.issuer, self._settings.jwks_url
        try:
            # Making a client reads the system's certificates, which would stall every call.
            client = await asyncio.to_thread(httpx2.AsyncClient)
            async with asyncio.timeout(_FETCH_TIMEOUT), client:
                if url is None or self._discovers:
                    about = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
                    found = await _get(client, about)
                    if found["issuer"] != issuer:
                        raise HookhostError(f"it calls itself {found['issuer']!r}")
                    self._about, url = found, url or found["jwks_uri"]
                keys = []
                for entry in (await _get(client, url))["keys"]:
                    with contextlib.suppress(jwt.PyJWTError):  # A kind that we do not know.
                        keys += [jwt.PyJWK(entry)] if entry.get("use", "sig") == "sig" else []
            self._keys, self._fetched, self._failing = keys, time.monotonic(), False
        except Exception as error:
            if not self._failing:
                why = f"{type(error).__name__}: {error}"
                _log.error("Cannot get the keys of %s (%s). Check [%s].", issuer, why, self._table)
            self._failing = True
        self._tried = time.monotonic()

    def _named(self, key_id: str | None) -> list[jwt.PyJWK]:
        usable = self._keys if time.monotonic() - self._fetched < _STALE else []
        return [key for key in usable if key_id in (None, key.key_id)]

    async def verify(self, token: str, audience: str) -> dict[str, Any]:
        """Its claims. Raises `Denied`, with `retry_after` while the issuer's keys cannot be had."""
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
        except (jwt.PyJWTError, RecursionError):
            detail = "It is no JWT. Some issuers give one only to a client that names an audience."
            raise Rejected("The token is not valid.", detail) from None
        if not self._named(key_id):
            await asyncio.shield(self.refresh())
        elif time.monotonic() - self._fetched >= _FRESH:
            self.refresh()
        if not (keys := self._named(key_id)) and self._failing:
            raise Denied("The keys of the token's issuer cannot be fetched.", retry_after=1)
        for key in keys:
            try:
                return jwt.decode(
                    token,
                    key,
                    _ALGORITHMS,
                    {"require": ["exp", "iss", "aud"]},
                    audience=audience,
                    issuer=[self._settings.issuer],
                    leeway=_CLOCK_SKEW,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
            except jwt.ExpiredSignatureError:
                raise Denied("The token has expired.") from None
            except (jwt.InvalidAudienceError, jwt.InvalidIssuerError):
                raise Rejected(_MISDIRECTED, self._addressing(token, audience)) from None
            except (jwt.MissingRequiredClaimError, jwt.ImmatureSignatureError) as error:
                detail = f"{error}. {self._addressing(token, audience)}"
                raise Rejected(_INCOMPLETE, detail) from None
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
                raise Denied(_INCOMPLETE) from None
        detail = "It may be for the issuer's own API, if the client named no audience."
        raise Rejected("The token is not signed by the issuer.", detail)

    def _addressing(self, token: str, audience: str) -> str:
        """Quotes the token's aud and iss, so its signature must have been checked."""
        claims = jwt.decode(token, options={"verify_signature": False})
        return (
            f"It has aud {shown(claims.get('aud'))} and iss {shown(claims.get('iss'))}, and needs "
            f"aud {audience!r} and iss {self._settings.issuer!r}."
        )
