"""The routes under /console/auth/. Strangers reach them all."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hookhost import Denied
from hookhost_http_auth.people import OidcClient

from .signin import Refused, SignIn

_MAX_BODY_BYTES = 16 * 2**10
_BODY_TIMEOUT = 10
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_Handler = Callable[[Request], Awaitable[Response]]


def _route(path: str, method: str, handler: _Handler) -> Route:
    async def answer(request: Request) -> Response:
        try:
            response = await handler(request)
        except Refused as refused:
            response = refused.response()
        response.headers.update(_HEADERS)
        return response

    return Route(f"/console/auth/{path}", answer, methods=[method])


def _file(name: str, kind: str) -> _Handler:
    content = Path(__file__).with_name(name).read_bytes()

    async def send(_request: Request) -> Response:
        return Response(content, media_type=kind)

    return send


class Routes:
    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in, self._sessions = sign_in, sign_in.sessions
        self._seconds = sign_in.settings.session_timeout

    def all(self) -> list[Route]:
        return [
            _route("ways", "GET", self._ways),
            _route("me", "GET", self._me),
            _route("token", "POST", self._by_token),
            _route("oidc/begin", "POST", self._begin_oidc),
            _route("oidc/finish", "POST", self._finish_oidc),
            _route("sign-out", "POST", self._sign_out),
            _route("callback", "GET", _file("callback.html", "text/html")),
            _route("callback.js", "GET", _file("callback.js", "text/javascript")),
            _route("session.js", "GET", _file("session.js", "text/javascript")),
        ]

    async def _fields(self, request: Request, *names: str) -> list[str]:
        """Only JSON, which another site's form cannot send, so none can sign a person in."""
        self._sign_in.check_site(request)
        kind = request.headers.get("content-type", "").partition(";")[0]
        if kind.strip().lower() != "application/json":
            raise Refused(415, "Send JSON, with Content-Type: application/json.")
        body = b""
        try:
            async with asyncio.timeout(_BODY_TIMEOUT):
                async for chunk in request.stream():
                    if len(body := body + chunk) > _MAX_BODY_BYTES:
                        raise Refused(413, f"The body is over {_MAX_BODY_BYTES} bytes.")
            given = json.loads(body)
            return [given[name].encode().decode().strip() for name in names]
        except (TimeoutError, ClientDisconnect):
            raise Refused(408, f"The body did not come within {_BODY_TIMEOUT} s.") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            wanted = "".join(f", with text as {name!r}" for name in names)
            raise Refused(400, f"Send a JSON object{wanted}.") from None

    async def _ways(self, _request: Request) -> Response:
        oidc = self._sign_in.settings.oidc
        return JSONResponse({"token": True, "oidc": oidc and urlsplit(oidc.issuer).hostname})

    async def _me(self, request: Request) -> Response:
        person = await self._sign_in.person(request)
        return JSONResponse({"name": person.name, "groups": person.groups})

    async def _by_token(self, request: Request) -> Response:
        (token,) = await self._fields(request, "token")
        with self._sign_in.refusing():
            return await self._welcome(request, await self._sessions.begin(token, self._seconds))

    def _oidc(self) -> OidcClient:
        if self._sign_in.oidc is None:
            raise Refused(404, "This console has no [console.oidc]. Sign in with a console token.")
        return self._sign_in.oidc

    async def _begin_oidc(self, request: Request) -> Response:
        await self._fields(request)
        with self._sign_in.refusing():
            url, secret = await self._oidc().begin()
        return JSONResponse({"url": url, "secret": secret, "console": self._sign_in.url})

    async def _finish_oidc(self, request: Request) -> Response:
        fields = await self._fields(request, "secret", "state", "code")
        with self._sign_in.refusing():
            person, oidc = await self._oidc().finish(*fields), self._sign_in.settings.oidc
            assert oidc
            session = await self._sessions.begin_for(person, self._seconds, issuer=oidc.issuer)
            return await self._welcome(request, session)

    async def _welcome(self, request: Request, session: str) -> Response:
        await self._end_session(request)
        who = await self._sessions.holder(session, session=True, acting=False)
        key = self._sign_in.key_of(session)
        response = JSONResponse({"name": who.actor, "groups": who.groups, "key": key})
        self._sign_in.set_cookie(request, response, session)
        return response

    async def _sign_out(self, request: Request) -> Response:
        await self._fields(request)
        with self._sign_in.refusing():
            await self._end_session(request)
        self._sign_in.set_cookie(request, response := JSONResponse({}), None)
        return response

    async def _end_session(self, request: Request) -> None:
        if session := self._sign_in.session_of(request):
            with contextlib.suppress(Denied):  # It has ended already.
                await self._sessions.end(session)
