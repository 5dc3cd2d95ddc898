"""The ASGI application. A request passes here before the MCP transport sees any of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from .._errors import HookhostError, StoreError
from .._store import Store
from .oidc import Issuer, Rejected
from .settings import HttpSettings, is_loopback, split_authority
from .tokens import TOKEN, Identity, Lookup

_log = logging.getLogger("hookhost")
_METADATA = "/.well-known/oauth-protected-resource"
_STORE_TIMEOUT = 5
Transport = Callable[[Identity | None, Scope, Receive, Send], Awaitable[None]]


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    error = {"code": -32603 if status == 503 else -32600, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)


def _unavailable(cause: object) -> Response:
    return _refusal(503, f"{cause} Nothing was run. Try again soon.", {"Retry-After": "1"})


class Gate:
    """Checks Host, Origin and the token. Whoever fails leaves nothing behind, not even a line."""

    def __init__(
        self, settings: HttpSettings, store: Store, transport: Transport, *, bound: str, auth: bool
    ) -> None:
        self._settings, self._transport, self._auth = settings, transport, auth
        self._public = urlsplit(settings.url or "")
        names = (bound, self._public.netloc, *settings.hosts)
        # Without tokens, a proxy in front must not be able to open the server to the network.
        self._hosts = {split_authority(name)[0] for name in names} - {""} if auth else set()
        self._origins = {origin.lower() for origin in settings.origins}
        if settings.url:
            self._origins.add(f"{self._public.scheme}://{self._public.netloc}".lower())
        self._tokens = Lookup(store)
        self._store_down = False
        self.issuer = Issuer(settings.oidc, settings.url or "") if settings.oidc and auth else None
        self.closing = False
        self.posts = 0
        """Requests that were let in and still owe a reply."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        counted = scope["method"] == "POST"
        self.posts += counted
        try:
            verdict = await self._judge(scope)
            if isinstance(verdict, Response):
                return await verdict(scope, receive, send)
            # What the transport never holds, it cannot hand to a plugin or write to a log.
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"authorization"]
            await self._transport(verdict, scope, receive, send)
        finally:
            self.posts -= counted

    async def _judge(self, scope: Scope) -> Response | Identity | None:
        headers: dict[bytes, str] = {}
        for name, value in scope["headers"]:  # A repeated header then matches nothing.
            text = value.decode("latin-1")
            headers[name] = f"{headers[name]},{text}" if name in headers else text
        path = scope["path"]
        try:
            if self.closing:
                return _unavailable("The server is shutting down.")
            if path == "/healthz":  # For load balancers, which send any Host they like.
                await self._find("")
                return JSONResponse({"status": "ok"})
            if misdirected := self._check_place(headers, scope["server"][0]):
                return misdirected
            if self.issuer and path in (_METADATA, _METADATA + self._public.path):
                return self._metadata()
            if path not in ("/mcp", "/mcp/"):
                return _refusal(404, "Nothing is here. The MCP endpoint is /mcp.")
            who = (
                await self._authenticate(headers.get(b"authorization", "")) if self._auth else None
            )
        except HookhostError as error:
            return _unavailable(error)
        limit, declared = self._settings.max_body_bytes, int(headers.get(b"content-length", 0))
        if declared > limit and not isinstance(who, Response):
            cause = f"The body is over {limit} bytes ([host.http] max_body_bytes). Send less."
            return _refusal(413, cause)
        return who

    def _check_place(self, headers: dict[bytes, str], local_address: str) -> Response | None:
        """Keeps out web pages, which can point a name of their own at any address."""
        authority = headers.get(b"host", "").lower()
        name = split_authority(authority)[0]
        if not (name in self._hosts or name == local_address or is_loopback(name)):
            advice = "Set [host.http] url or hosts." if self._auth else "Use a loopback address."
            return _refusal(421, f"This server does not answer to that Host. {advice}")
        origin = headers.get(b"origin", f"http://{authority}").lower()
        if origin != f"http://{authority}" and origin not in self._origins:
            return _refusal(403, "That Origin is not allowed. See [host.http] origins.")
        return None

    def _metadata(self) -> Response:
        """RFC 9728, by which a client finds where to sign in."""
        oidc = self._settings.oidc
        assert oidc is not None
        return JSONResponse(
            {
                "resource": self._settings.url,
                "authorization_servers": [oidc.issuer],
                "bearer_methods_supported": ["header"],
                **({"scopes_supported": oidc.scopes} if oidc.scopes else {}),
            }
        )

    async def _authenticate(self, header: str) -> Identity | Response:
        scheme, _, token = header.partition(" ")
        token, challenge = token.strip(), 'Bearer realm="hookhost"'
        if self.issuer:
            scheme_and_host = f"{self._public.scheme}://{self._public.netloc}"
            challenge += f', resource_metadata="{scheme_and_host}{_METADATA}{self._public.path}"'
        if scheme.lower() != "bearer" or not token:
            cause = "Send the header `Authorization: Bearer TOKEN`."
        else:
            cause = "The token is unknown, expired or revoked."
            try:
                if TOKEN.fullmatch(token):
                    if identity := await self._find(token):
                        return identity
                elif self.issuer:
                    return await self.issuer.verify(token)
            except Rejected as rejected:
                cause = str(rejected)
            challenge += f', error="invalid_token", error_description="{cause}"'
        advice = "Sign in, or ask" if self.issuer else "Ask"
        message = f"{cause} {advice} whoever runs this server for a token."
        return _refusal(401, message, {"WWW-Authenticate": challenge})

    async def _find(self, token: str) -> Identity | None:
        try:
            async with asyncio.timeout(_STORE_TIMEOUT):
                identity = await self._tokens.find(token)
        except (StoreError, TimeoutError) as error:
            if not self._store_down:
                _log.error("%s", str(error) or f"The store gave no answer in {_STORE_TIMEOUT} s.")
            self._store_down = True
            # The cause names the database, which is not for strangers.
            raise HookhostError("The store cannot be reached.") from None
        if self._store_down:
            _log.warning("The store can be reached again.")
        self._store_down = False
        return identity
