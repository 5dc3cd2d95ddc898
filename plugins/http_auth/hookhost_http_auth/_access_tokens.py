"""The issuer's access tokens, which agents bring to /mcp."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.routing import Route

from hookhost import Caller

from ._claims import Rejected, actor_of, groups_of
from ._oidc import Issuer, Settings
from ._tokens import digest

_METADATA = "/.well-known/oauth-protected-resource"


class AccessTokens:
    def __init__(self, settings: Settings, resource: str) -> None:
        self._settings, self._resource = settings, resource
        self.issuer = Issuer(settings, "host.http.oidc")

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

    def requires_groups(self, limiting: Collection[str]) -> bool:
        given = self._settings.require_groups
        return bool(limiting) if given is None else given

    async def holder(self, token: str, limiting: Collection[str]) -> Caller:
        """`limiting` has the groups whose members some rule treats worse. Raises `Denied`."""
        settings, required = self._settings, self.requires_groups(limiting)
        try:
            claims = await self.issuer.verify(token, settings.audience or self._resource)
            actor = actor_of(claims, settings)
            groups = groups_of(claims, settings, required=required, limiting=limiting)
        except Rejected as rejected:
            self.issuer.log(rejected)
            raise
        # Without the signature, of which one token can have several valid spellings.
        session = f"jwt-{digest(token.rpartition('.')[0])[:24]}"
        return Caller(actor=actor, groups=groups, session=session)
