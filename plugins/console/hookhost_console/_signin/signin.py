"""Who a request comes from.

A browser sends the cookies of 127.0.0.1 to every port, a server that an agent runs included. So
the cookie holds only half of a session's token. The page keeps the other half in storage that
belongs to its own origin, and sends it in a header, which no other site can make a browser do.
"""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import attrs

from hookhost import Denied, HookhostError, Host, printable
from hookhost_http_auth.people import OidcClient, Sessions

from .settings import Settings, check_oidc, public_url

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route

_log = logging.getLogger("hookhost")
_HEADER = "x-hookhost-session"
_IN_COOKIE = 32
_QUIET = 60


@attrs.frozen
class Person:
    name: str
    groups: tuple[str, ...]


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    def response(self) -> "Response":
        from starlette.responses import JSONResponse

        challenge = {"WWW-Authenticate": 'Bearer realm="hookhost console"'}
        headers = {401: challenge, 503: {"Retry-After": "1"}}.get(self.status, {})
        return JSONResponse({"error": self.message}, self.status, headers)


def _cookie_name(key: str) -> str:
    """One for each session, so that two consoles on one machine do not sign each other out."""
    return f"hookhost-{key.partition('_')[2][:12]}"


class SignIn:
    def __init__(self, host: Host, settings: Settings) -> None:
        self.settings, self.url = settings, public_url(host, settings)
        self.sessions = Sessions(host)
        self.oidc: OidcClient | None = None
        if settings.oidc:
            check_oidc(host, settings.oidc, self.url)
            self.oidc = OidcClient(settings.oidc, f"{self.url}/auth/callback", "console.oidc")
        self._logged = -math.inf

    def routes(self) -> "list[Route]":
        from .routes import Routes

        return Routes(self).all()

    async def person(self, request: "Request", *, only_reads: bool = False) -> Person:
        """From a session, or a console token as bearer. Raises `Refused`.

        `only_reads` is for a POST that changes nothing, and so may go ahead on a damaged log.
        """
        self.check_site(request)
        acting = not (only_reads or request.method in ("GET", "HEAD"))
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        with self.refusing():
            # A proxy in front may add a bearer token of its own to a browser's requests.
            if session := self.session_of(request):
                who = await self.sessions.holder(session, session=True, acting=acting)
            elif scheme.lower() == "bearer":
                who = await self.sessions.holder(token.strip(), acting=acting)
            else:
                raise Refused(401, "Sign in, or send a console token as `Authorization: Bearer`.")
        return Person(who.actor or "", who.groups)

    def check_site(self, request: "Request") -> None:
        """Stricter than the server, whose `[host.http] origins` are for agents' clients."""
        own = {f"{scheme}://{request.headers.get('host')}".lower() for scheme in ("http", "https")}
        own |= {self.url.removesuffix("/console").lower()} if self.url else set()
        is_own = all(origin.lower() in own for origin in request.headers.getlist("origin"))
        if not is_own or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Refused(403, "This request comes from another site. Use the console's own page.")

    def session_of(self, request: "Request") -> str | None:
        key = request.headers.get(_HEADER, "")
        cookie = request.cookies.get(_cookie_name(key))
        return key + cookie if cookie and key.isascii() and key.isidentifier() else None

    def set_cookie(self, request: "Request", response: "Response", session: str | None) -> None:
        """Set the cookie of a new session, if any, and drop that of the request's old one."""
        origin = request.headers.get("origin") or self.url or ""
        secure = urlsplit(origin).scheme == "https"

        def put(key: str, value: str, seconds: int) -> None:
            response.set_cookie(
                _cookie_name(key),
                value,
                seconds,
                path="/console",
                secure=secure,
                httponly=True,
                samesite="strict",
            )

        if earlier := self.session_of(request):
            put(earlier, "", 0)
        if session:
            put(session, session[-_IN_COOKIE:], math.ceil(self.settings.session_timeout))

    @staticmethod
    def key_of(session: str) -> str:
        """The half that the page keeps."""
        return session[:-_IN_COOKIE]

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except Denied as denied:
            raise Refused(401 if denied.retry_after is None else 503, str(denied)) from None
        except HookhostError as error:  # It may name the database, which is not for strangers.
            if time.monotonic() - self._logged >= _QUIET:
                self._logged = time.monotonic()
                _log.error("The console cannot check who is signed in. %s", printable(str(error)))
            cause = "The store, the signing key or the audit log is at fault"
            raise Refused(503, f"{cause}, so nothing was done. See the server's log.") from None
