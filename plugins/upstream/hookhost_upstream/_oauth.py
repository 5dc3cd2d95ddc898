"""Signing in with OAuth. The SDK does discovery, registration, PKCE and refresh.

Its store has a lock, so that of several processes only one spends a refresh token.
"""

import httpx2
from mcp.client import oauth

from hookhost import HookhostError, printable

from ._network import certificates
from ._stream import Fault
from ._tokens import TokenFolder


def _auth(folder: TokenFolder, settings: oauth.ServerSettings | None = None) -> oauth.UserAuth:
    app = oauth.OAuthApp(
        "hookhost",
        store=oauth.FileOAuthStore(folder.path, encryption_key=None),
        authorization_handler=oauth.authorize_in_browser,
        http_client_factory=lambda: httpx2.AsyncClient(verify=certificates(), timeout=30),
        server_settings={folder.url: settings} if settings else None,
    )
    return app.auth(folder.url, user_id="local")


def _wish_for_scopes(header: str, url: str) -> oauth.Challenge | None:
    """What the WWW-Authenticate header of a 403 says, if that is `insufficient_scope`."""
    refusal = httpx2.Response(403, headers={b"www-authenticate": header.encode(errors="replace")})
    return oauth.Challenge.from_response(refusal, url)


class Bearer:
    """The access token of a running server. It never opens a browser."""

    def __init__(self, folder: TokenFolder) -> None:
        self._folder, self._auth = folder, _auth(folder)

    async def token(self, rejected: str | None = None) -> str | None:
        """None if nobody has signed in. Raises `Fault`."""
        try:
            return await self._auth.get_access_token(rejected_token=rejected)
        except oauth.OAuthUnavailableError as error:
            why = f"has an authorization server that cannot renew its token now ({error.reason})"
            raise Fault(why, sent=False, retry_after=error.retry_after) from None
        except oauth.OAuthError as error:
            if error.reason == "no_tokens":
                return None
            raise self._folder.refusal("has a sign-in that has expired") from None

    def note_refusal(self, header: str) -> bool:
        """Whether the server wants more scopes. The next sign-in then asks for them."""
        if _wish_for_scopes(header, self._folder.url) is None:
            return False
        self._folder.remember(challenge=header)
        return True


async def log_in(folder: TokenFolder, client_id: str, port: int) -> None:
    """Raises `HookhostError`."""
    try:
        client = None
        if client_id:
            issuer = (await _auth(folder).discover()).authorization_server.issuer
            client = oauth.RegisteredClient(issuer=issuer, client_id=client_id)
        # A client that was registered by hand has one fixed place to come back to.
        fixed = f"http://127.0.0.1:{port}/callback" if client_id or port else None
        settings = oauth.ServerSettings(
            client=client, redirect_uri=fixed, allow_fixed_redirect_uri=bool(fixed)
        )
        challenge = _wish_for_scopes(folder.read().get("challenge", ""), folder.url)
        await oauth.authorize_in_browser(_auth(folder, settings), challenge)
    except oauth.PreRegistrationRequiredError:
        raise HookhostError(
            f"The authorization server of {folder.name!r} does not register clients. Register one "
            "there with the redirect URI http://127.0.0.1:PORT/callback, and give --client-id and "
            "--port."
        ) from None
    except oauth.OAuthError as error:
        cause = printable(str(error)[:500]).rstrip(".")
        raise HookhostError(f"Could not sign in to {folder.name!r}: {cause}.") from None
