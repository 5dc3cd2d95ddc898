"""The ASGI application. A request passes here before the MCP transport sees any of it."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from .._config.http import HttpSettings, is_loopback, split_authority
from .._host.host import Host
from .._model.door import Caller
from .._model.errors import Denied, HookhostError, StoreError, describe
from .._model.text import printable
from .http_ready import Readiness, readiness

_log = logging.getLogger("hookhost")
_METADATA = "/.well-known/oauth-protected-resource"
_STORE_TIMEOUT = 5
_CHECKED = {b"host", b"origin", b"authorization", b"content-length"}
Transport = Callable[[Caller, Scope, Receive, Send], Awaitable[None]]


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    error = {"code": -32603 if status == 503 else -32600, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)


def unavailable(cause: object) -> Response:
    # Not "nothing ran": a client may show this for the listing that it makes after a call.
    advice = "This request was not served, and can be sent again soon. Earlier ones may have run."
    return _refusal(503, f"{cause} {advice}", {"Retry-After": "1"})


class Gate:
    """Checks Host, Origin and the token. Without a `transport` there is no /mcp.

    Rejected requests are not logged, so that strangers cannot fill the disk.
    """

    def __init__(
        self,
        host: Host,
        settings: HttpSettings,
        transport: Transport | None,
        routes: list[BaseRoute],
        *,
        bound: str,
        auth: bool,
    ) -> None:
        self._host, self._settings, self._transport, self._auth = host, settings, transport, auth
        public = urlsplit(settings.url or "")
        own_origin = f"{public.scheme}://{public.netloc}"
        names = (bound, public.netloc, *settings.hosts)
        # Without tokens, a proxy in front must not be able to open the server to the network.
        self._hosts = {split_authority(name)[0] for name in names} - {""} if auth else set()
        origins = [*settings.origins, own_origin] if settings.url else settings.origins
        self._origins = {origin.lower() for origin in origins}
        plugins = Starlette(routes=routes, exception_handlers={404: self._not_found})
        self._routes = RequestBodyLimitMiddleware(plugins, settings.max_body_bytes)
        # If a plugin publishes where to sign in (RFC 9728), each 401 points there.
        self._signs_in = any(getattr(route, "path", "").startswith(_METADATA) for route in routes)
        self._challenge = 'Bearer realm="hookhost"'
        if self._signs_in and settings.url:
            self._challenge += f', resource_metadata="{own_origin}{_METADATA}{public.path}"'
        self._failing: set[str] = set()
        self._probe: asyncio.Future[object] | None = None
        self._readiness = Readiness(host)
        self._posts = 0
        self.closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        counted = scope["method"] == "POST"
        self._posts += counted
        try:
            verdict = await self._judge(scope)
            if not isinstance(verdict, Caller):
                return await verdict(scope, receive, send)
            assert self._transport
            # Remove the token, so that the transport cannot pass it to a tool or a log.
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"authorization"]
            await self._transport(verdict, scope, receive, send)
        finally:
            self._posts -= counted

    async def answered(self, seconds: float) -> None:
        """Wait, at most so long, until no request is owed a reply."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._posts:
                    await asyncio.sleep(0.02)

    async def _judge(self, scope: Scope) -> ASGIApp | Caller:
        headers: dict[bytes, str] = {}
        for name, value in scope["headers"]:  # Join a repeated header, which then matches nothing.
            if name in _CHECKED:
                text = value.decode("latin-1")
                headers[name] = f"{headers[name]},{text}" if name in headers else text
        if scope["path"] == "/readyz":
            return readiness(False) if self.closing else await self._readiness.answer()
        if self.closing:
            return unavailable("The server is shutting down.")
        if scope["path"] == "/healthz":  # For load balancers, which send any Host they like.
            return await self._health()
        if misdirected := self._check_host_and_origin(headers, scope["server"][0]):
            return misdirected
        if scope["path"] not in ("/mcp", "/mcp/") or self._transport is None:
            return self._routes
        header = headers.get(b"authorization", "")
        who = await self._authenticate(header) if self._auth else Caller()
        limit = self._settings.max_body_bytes
        length = float(headers.get(b"content-length", 0))  # `int` refuses thousands of digits.
        if length > limit and isinstance(who, Caller):
            cause = f"The body is over {limit} bytes ([host.http] max_body_bytes). Send less."
            return _refusal(413, cause)
        return who

    async def _not_found(self, *_: object) -> Response:
        hint = " The MCP endpoint is /mcp." if self._transport else ""
        return _refusal(404, f"Nothing is here.{hint}")

    def _check_host_and_origin(self, headers: dict[bytes, str], address: str) -> Response | None:
        """Keeps out web pages, which can point a name of their own at any address."""
        authority = headers.get(b"host", "").lower()
        name = split_authority(authority)[0]
        if not (name in self._hosts or name == address or is_loopback(name)):
            advice = "Set [host.http] url or hosts." if self._auth else "Use a loopback address."
            return _refusal(421, f"This server does not answer to that Host. {advice}")
        origin = headers.get(b"origin", f"http://{authority}").lower()
        if origin != f"http://{authority}" and origin not in self._origins:
            return _refusal(403, "That Origin is not allowed. See [host.http] origins.")
        return None

    async def _authenticate(self, header: str) -> Caller | Response:
        scheme, _, token = header.partition(" ")
        cause, challenge = "Send the header `Authorization: Bearer TOKEN`.", self._challenge
        if scheme.lower() == "bearer" and (token := token.strip()):
            try:
                caller = await self._host.authenticate(token)
            except Denied as denied:
                if denied.retry_after is not None:
                    return unavailable(describe(denied))
                cause = re.sub(r'[^ -~]|["\\]', "?", describe(denied))[:500]
                challenge += f', error="invalid_token", error_description="{cause}"'
            except HookhostError as error:
                what = "The store" if isinstance(error.__cause__, StoreError) else "The sign-in"
                return self._failed(what, str(error).replace(token, "[token]"))
            else:
                self._recovered(*self._failing)
                return caller
        advice = "Sign in, or ask" if self._signs_in else "Ask"
        message = f"{cause} {advice} whoever runs this server for a token."
        return _refusal(401, message, {"WWW-Authenticate": challenge})

    async def _health(self) -> Response:
        # Probes that arrive together share one read, so that strangers cannot crowd out calls.
        try:
            if self._probe is None or self._probe.done():
                sql = "SELECT 1 FROM hookhost_schema LIMIT 1"
                self._probe = self._host.store.read(lambda transaction: transaction.query(sql))
            await asyncio.wait_for(asyncio.shield(self._probe), _STORE_TIMEOUT)
        except (HookhostError, TimeoutError) as error:
            cause = str(error) or f"The store gave no answer in {_STORE_TIMEOUT} s."
            return self._failed("The store", cause)
        self._recovered("The store")
        return JSONResponse({"status": "ok"})

    def _failed(self, what: str, cause: str) -> Response:
        """Log the cause once. It may name the database, which is not for strangers."""
        if what not in self._failing:
            self._failing.add(what)
            _log.error("%s", printable(cause))
        return unavailable(f"{what} cannot be reached.")

    def _recovered(self, *parts: str) -> None:
        for what in self._failing.intersection(parts):
            self._failing.remove(what)
            _log.warning("%s can be reached again.", what)
