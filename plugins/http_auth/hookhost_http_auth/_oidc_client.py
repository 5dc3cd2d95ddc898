"""Signs a person in at the issuer: the authorization code flow, with PKCE.

One secret, which stays with the browser, gives the state, the nonce and the PKCE verifier. So any
replica can finish a sign-in, and a stranger who begins one costs no memory.
"""

import asyncio
import base64
import functools
import hashlib
import secrets
from typing import TYPE_CHECKING, Any
from urllib.parse import quote_plus, urlencode

import attrs

from hookhost import Caller, Denied

from ._claims import IssuerSettings, Rejected, actor_of, groups_of, is_secure, shown

if TYPE_CHECKING:
    import ssl

    from ._oidc import Issuer

_EXCHANGE_TIMEOUT = 8
# Strangers can have us ask the issuer, so only a few at once, and a failure holds its place.
_AT_ONCE, _WAITING, _PENALTY = 4, 32, 1.0
_OPEN_TO_ALL = "https://accounts.google.com"


@attrs.frozen(kw_only=True)
class OidcSettings(IssuerSettings):
    """A client of the issuer's that is for people alone."""

    client_id: str
    client_secret: str | None = attrs.field(default=None, repr=False)
    scopes: tuple[str, ...] = ("email", "profile")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if not self.client_id.strip():
            raise ValueError("client_id is empty.")
        if self.issuer.rstrip("/") == _OPEN_TO_ALL and not self.require_claims:
            raise ValueError(
                'any Google account could sign in. Add require_claims = { hd = "example.com" }.'
            )


def _hashed(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


class OidcClient:
    """Both methods raise `Denied`, which has `retry_after` if it is worth trying again.

    `redirect_uri` must not come from a request. `table` names the settings in the log.
    """

    def __init__(self, settings: OidcSettings, redirect_uri: str, table: str) -> None:
        self._settings, self._redirect_uri, self._table = settings, redirect_uri, table
        self._places, self._waiting = asyncio.Semaphore(_AT_ONCE), 0
        self._certificates: ssl.SSLContext | None = None

    @functools.cached_property
    def _issuer(self) -> "Issuer":
        from ._oidc import Issuer

        return Issuer(self._settings, self._table, discovers=True)

    async def begin(self) -> tuple[str, str]:
        """Where to send the browser, and the secret that it must keep for `finish`."""
        endpoint, secret = await self._endpoint("authorization_endpoint"), secrets.token_hex(32)
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._redirect_uri,
            "scope": " ".join(dict.fromkeys(["openid", *self._settings.scopes])),
            "state": _hashed(f"state {secret}"),
            "nonce": _hashed(f"nonce {secret}"),
            "code_challenge": _hashed(_hashed(f"verifier {secret}")),
            "code_challenge_method": "S256",
        }
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}", secret

    async def finish(self, secret: str, state: str, code: str) -> Caller:
        """Who signed in. The ID token comes only from the issuer, never from the browser."""
        if not (secret and state == _hashed(f"state {secret}")):
            raise Denied("This sign-in was not begun in this browser tab. Sign in again.")
        if self._waiting >= _WAITING:
            raise Denied("Too many people are signing in.", retry_after=1)
        self._waiting += 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1
        held = _PENALTY
        try:
            person, held = await self._person(secret, code), 0
        except Rejected as rejected:
            self._issuer.log(rejected)
            raise
        finally:
            asyncio.get_running_loop().call_later(held, self._places.release)
        return person

    async def _person(self, secret: str, code: str) -> Caller:
        client_id = self._settings.client_id
        claims = await self._issuer.verify(await self._exchange(secret, code), client_id)
        is_ours = claims.get("azp", client_id) == client_id
        if not is_ours or claims.get("nonce") != _hashed(f"nonce {secret}"):
            raise Rejected("The ID token is from another sign-in.", "Its nonce or azp differs.")
        actor = actor_of(claims, self._settings)
        return Caller(actor=actor, groups=groups_of(claims, self._settings))

    async def _endpoint(self, name: str) -> str:
        url = (await self._issuer.about()).get(name)
        if not (isinstance(url, str) and is_secure(url)):
            raise Denied(f"The issuer publishes no {name} on https.")
        return url

    async def _exchange(self, secret: str, code: str) -> str:
        import httpx2

        from ._oidc import read_json

        url, settings = await self._endpoint("token_endpoint"), self._settings
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._redirect_uri,
            "client_id": settings.client_id,
            "code_verifier": _hashed(f"verifier {secret}"),
        }
        login: Any = None
        if settings.client_secret:
            ways = (await self._issuer.about()).get("token_endpoint_auth_methods_supported")
            if isinstance(ways, list) and "client_secret_basic" not in ways:
                form["client_secret"] = settings.client_secret
            else:  # Named once: some issuers refuse a client that is in the form as well.
                login = quote_plus(form.pop("client_id")), quote_plus(settings.client_secret)
        try:
            # Reading the system's certificates would stall every call.
            self._certificates = self._certificates or await asyncio.to_thread(
                httpx2.create_ssl_context
            )
            async with (
                asyncio.timeout(_EXCHANGE_TIMEOUT),
                httpx2.AsyncClient(verify=self._certificates) as client,
                client.stream("POST", url, data=form, auth=login) as response,
            ):
                answer = dict(await read_json(response))
        except Exception as error:
            message = "The issuer gave no usable answer."
            self._issuer.log(Rejected(message, f"{url}: {type(error).__name__}."))
            raise Denied(message, retry_after=1) from None
        if not isinstance(token := answer.get("id_token"), str):
            said = shown([answer.get("error"), answer.get("error_description")])
            raise Rejected("The issuer refused this sign-in.", f"It said {said}.")
        return token
