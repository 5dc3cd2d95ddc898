"""The keys of `[console]` that are about signing in."""

import re
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from hookhost import HookhostError, Host
from hookhost_http_auth.people import OidcSettings

_URL = re.compile(r"https?://(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:[0-9]{1,5})?/console/?", re.ASCII)
_LONGEST_SESSION = 30 * 86400


def _url(_owner: object, _field: object, value: str | None) -> None:
    if value is not None and not _URL.fullmatch(value):
        raise ValueError("url must have the form https://mcp.example.com/console.")


def _timeout(_owner: object, _field: object, value: float) -> None:
    if not 0 < value <= _LONGEST_SESSION:
        raise ValueError(f"session_timeout must be above 0 and at most {_LONGEST_SESSION} seconds.")


@attrs.frozen(kw_only=True)
class Settings:
    # Under a site config, a user's own issuer would make them an approver.
    tightens: ClassVar[dict[str, Any]] = {"*": "site", "url": "free"}

    url: str | None = attrs.field(default=None, validator=_url)
    session_timeout: float = attrs.field(default=8 * 3600.0, validator=_timeout)
    oidc: OidcSettings | None = None


def public_url(host: Host, settings: Settings) -> str | None:
    """Where people open the console, if the config says."""
    if settings.url:
        return settings.url.rstrip("/")
    mcp = urlsplit(host.read_settings("host.http.url", str | None) or "")
    return f"{mcp.scheme}://{mcp.netloc}/console" if mcp.netloc else None


def check_oidc(host: Host, oidc: OidcSettings, url: str | None) -> None:
    if url is None:
        raise HookhostError("[console.oidc] needs [console] url, to which the issuer returns.")
    audience: Any = host.read_settings("host.http.oidc.audience", str | None)
    audience = audience or host.read_settings("host.http.url", str | None)
    is_shared = audience in (oidc.client_id, f"api://{oidc.client_id}")
    if is_shared and host.settings.http.get("oidc") is not None:
        raise HookhostError(
            "[console.oidc] client_id is also the audience of agents' tokens in [host.http.oidc]. "
            "Register a client of its own for the console, which no agent uses."
        )
