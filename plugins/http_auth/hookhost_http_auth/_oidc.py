"""JWTs from the organisation's issuer, checked against the keys that it publishes."""

import asyncio
import contextlib
import ipaddress
import json
import logging
import math
import time
from typing import Any
from urllib.parse import urlsplit

import attrs
import httpx2
import jwt
from starlette.responses import JSONResponse
from starlette.routing import Route

from hookhost import Caller, Denied, HookhostError

from ._tokens import MAX_GROUPS, digest, is_name

_log = logging.getLogger("hookhost")
# Only signatures: with a shared secret, whoever can check a token can also make one.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_MAX_DOCUMENT_BYTES = 2**20
_FETCH_TIMEOUT = 4
# Seconds: the least between fetches, the age at which keys are fetched again, and are dropped.
_COOLDOWN, _FRESH, _STALE = 5, 300, 3600
_CLOCK_SKEW = 30
_METADATA = "/.well-known/oauth-protected-resource"


def _is_secure(url: str) -> bool:
    """Whether nobody on the network can alter what is fetched from this URL."""
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_local)
    )


@attrs.frozen(kw_only=True)
class Settings:
    """The `[host.http.oidc]` table."""

    issuer: str
    audience: str | None = None
    jwks_url: str | None = None
    actor_claim: str = "sub"
    groups_claim: str = "groups"
    scopes: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        for key, url in (("issuer", self.issuer), ("jwks_url", self.jwks_url)):
            if url is not None and not _is_secure(url):
                raise ValueError(f"{key} must start with https://, unless it is on loopback.")


def _claim(claims: Any, name: str) -> Any:
    """A claim by its name, or else by a dotted path such as `realm_access.roles`."""
    for key in [name] if name in claims else name.split("."):
        claims = claims.get(key) if isinstance(claims, dict) else None
    return claims


async def _get(client: httpx2.AsyncClient, url: str) -> Any:
    if not _is_secure(url):
        raise HookhostError("its keys are not served over https")
    body = b""
    async with client.stream("GET", url) as response:
        if response.status_code != 200:
            raise HookhostError(f"{url} answered {response.status_code}")
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _MAX_DOCUMENT_BYTES:
                raise HookhostError(f"{url} is over 1 MiB")
    return json.loads(body)


class Issuer:
    def __init__(self, settings: Settings, resource: str) -> None:
        self._settings, self._audience = settings, settings.audience or resource
        self._resource = resource
        self._keys: list[jwt.PyJWK] = []
        self._tried = self._fetched = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._failing = False

    def metadata_routes(self) -> list[Route]:
        """RFC 9728, by which a client finds where to sign in."""
        scopes = self._settings.scopes
        metadata = {
            "resource": self._resource,
            "authorization_servers": [self._settings.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
        }

        async def answer(_request: object) -> JSONResponse:
            return JSONResponse(metadata)

        return [Route(_METADATA + path, answer) for path in {"", urlsplit(self._resource).path}]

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
                if url is None:
                    about = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
                    found = await _get(client, about)
                    if found["issuer"] != issuer:
                        raise HookhostError(f"it calls itself {found['issuer']!r}")
                    url = found["jwks_uri"]
                keys = []
                for entry in (await _get(client, url))["keys"]:
                    with contextlib.suppress(jwt.PyJWTError):  # A kind that we do not know.
                        keys += [jwt.PyJWK(entry)] if entry.get("use", "sig") == "sig" else []
            self._keys, self._fetched, self._failing = keys, time.monotonic(), False
        except Exception as error:
            if not self._failing:
                _log.error(
                    "Cannot get the keys of %s (%s). Check [host.http.oidc].",
                    *(issuer, f"{type(error).__name__}: {error}"),
                )
            self._failing = True
        self._tried = time.monotonic()

    def _named(self, key_id: str | None) -> list[jwt.PyJWK]:
        usable = self._keys if time.monotonic() - self._fetched < _STALE else []
        return [key for key in usable if key_id in (None, key.key_id)]

    async def verify(self, token: str) -> Caller:
        """Raises `Denied`, which has `retry_after` while the issuer's keys cannot be had."""
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
        except (jwt.PyJWTError, RecursionError):
            raise Denied("The token is not valid.") from None
        if not self._named(key_id):
            await asyncio.shield(self.refresh())
        elif time.monotonic() - self._fetched >= _FRESH:
            self.refresh()
        if not (keys := self._named(key_id)) and self._failing:
            raise Denied("The keys of the token's issuer cannot be fetched.", retry_after=1)
        for key in keys:
            try:
                claims = jwt.decode(
                    token,
                    key,
                    _ALGORITHMS,
                    {"require": ["exp", "iss", "aud"]},
                    audience=self._audience,
                    issuer=[self._settings.issuer],
                    leeway=_CLOCK_SKEW,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
            except jwt.ExpiredSignatureError:
                raise Denied("The token has expired.") from None
            except (jwt.InvalidAudienceError, jwt.InvalidIssuerError):
                raise Denied("The token is for another audience or issuer.") from None
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
                raise Denied("The token is not valid yet, or lacks exp, iss or aud.") from None
            return self._identity(claims, token)
        raise Denied("The token is not signed by the issuer.")

    def _identity(self, claims: dict[str, Any], token: str) -> Caller:
        actor = _claim(claims, self._settings.actor_claim)
        unverified = claims.get("email_verified") in (False, "false")
        if not is_name(actor) or (unverified and self._settings.actor_claim == "email"):
            raise Denied("The token does not name an actor.")
        groups = _claim(claims, self._settings.groups_claim)
        groups = [] if groups is None else [groups] if isinstance(groups, str) else groups
        # A rule may forbid a group, so a list that is partial or held elsewhere will not do.
        whole = isinstance(groups, list) and len(groups) <= MAX_GROUPS and all(map(is_name, groups))
        if not whole or _claim(claims, f"_claim_names.{self._settings.groups_claim}"):
            raise Denied("The token does not list its groups.")
        # Without the signature, of which one token can have several valid spellings.
        session = f"jwt-{digest(token.rpartition('.')[0])[:24]}"
        return Caller(actor=actor, groups=groups, session=session)
