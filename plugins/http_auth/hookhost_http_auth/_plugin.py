"""The hooks. Nothing is read or imported until the host serves HTTP."""

from typing import TYPE_CHECKING, Any

from hookhost import Caller, Finding, HookhostError, Host, hookimpl

if TYPE_CHECKING:
    from ._oidc import Issuer
    from ._tokens import Lookup


class HttpAuth:
    """Checks the tokens of `hookhost token create`, and the JWTs of `[host.http.oidc]`."""

    name = "http_auth"

    def __init__(self, host: Host) -> None:
        self._host = host
        self._checkers: tuple[Lookup, Issuer | None] | None = None

    def _set_up(self) -> "tuple[Lookup, Issuer | None]":
        from ._tokens import Lookup

        if self._checkers is None:
            self._checkers = Lookup(self._host.store), self._issuer()
        return self._checkers

    def _issuer(self) -> "Issuer | None":
        if self._host.settings.http.get("oidc") is None:
            return None
        from ._oidc import Issuer, Settings

        settings = self._host.read_settings("host.http.oidc", Settings)
        if not (url := self._host.read_settings("host.http.url", str | None)):
            raise HookhostError(
                "[host.http] oidc needs url, the address at which clients reach /mcp."
            )
        return Issuer(settings, url)

    @hookimpl(trylast=True)
    async def authenticate_bearer(self, token: str) -> Caller | None:
        tokens, issuer = self._set_up()
        if tokens.is_ours(token):
            return await tokens.find(token)
        return await issuer.verify(token) if issuer else None

    @hookimpl
    async def register_routes(self) -> list[Any]:
        if (issuer := self._set_up()[1]) is None:
            return []
        await issuer.refresh()
        return issuer.metadata_routes()

    @hookimpl
    async def check_health(self) -> list[Finding]:
        return [Finding("ok", "[host.http.oidc] is valid.")] if self._issuer() else []
