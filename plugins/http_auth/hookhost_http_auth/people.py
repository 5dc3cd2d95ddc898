"""For a plugin with pages for people: ways to sign in that nothing held by an agent can pass."""

from ._oidc_client import OidcClient, OidcSettings
from ._sessions import Sessions

__all__ = ["OidcClient", "OidcSettings", "Sessions"]
