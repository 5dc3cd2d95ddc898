"""The keys of `[console]` that are about signing in."""

import re
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from hookhost import HookhostError, Host
from hookhost_http_auth.people import OidcSettings

_URL = re.compile(r"https?://(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:[0-9]{1,5})?/console/?", re.ASCII)
_LONGEST_SESSION = 30 * 86400
_ENTRA = "login.microsoftonline.com"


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
    if host.settings.http.get("oidc") is None:
        return
    audience = _of_agents(host, "audience") or host.read_settings("host.http.url", str | None)
    if audience in (oidc.client_id, f"api://{oidc.client_id}"):
        raise HookhostError(
            "[console.oidc] client_id is also the audience of agents' tokens in [host.http.oidc]. "
            "Register a client of its own for the console, which no agent uses."
        )
    forbids_self_approval = host.read_settings("approval.self_approval", bool | None) is False
    has_aliases = host.read_settings("approval.aliases", dict[str, Any] | None)
    if forbids_self_approval and not has_aliases and _names_differ(host, oidc):
        raise HookhostError(
            "[approval] self_approval = false cannot hold, since a person and their agent would "
            "get different names. Give [console.oidc] and [host.http.oidc] the same actor_claim "
            '(for Entra ID, "oid"), or list the names in [approval] aliases.'
        )


def _names_differ(host: Host, oidc: OidcSettings) -> bool:
    """Whether one issuer would name a person otherwise than it names their agent."""
    if _of_agents(host, "issuer") != oidc.issuer:
        return False
    is_per_client = oidc.actor_claim == "sub" and urlsplit(oidc.issuer).hostname == _ENTRA
    return is_per_client or oidc.actor_claim != (_of_agents(host, "actor_claim") or "sub")


def _of_agents(host: Host, key: str) -> Any:
    return host.read_settings(f"host.http.oidc.{key}", str | None)
