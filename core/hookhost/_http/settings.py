"""The `[host.http]` table, and the address to listen on."""

import ipaddress
import re
import socket
from typing import Any
from urllib.parse import urlsplit

import attrs

from .._config import _positive
from .._errors import HookhostError

_AUTHORITY = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", re.ASCII)
_URL = re.compile(r"(https?)://([^/]+)(/[\w.~%:@+/-]*)?", re.ASCII)


def split_authority(text: str) -> tuple[str, int | None]:
    """The host, in lower case, and the port. The host is "" if the text is not `HOST[:PORT]`."""
    if not (match := _AUTHORITY.fullmatch(text)) or int(match[3] or 0) > 65535:
        return "", None
    return (match[1] or match[2]).lower(), int(match[3]) if match[3] else None


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def is_secure(url: str) -> bool:
    """Whether nobody on the network can alter what is fetched from this URL."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))


def _url(_owner: object, field: "attrs.Attribute[Any]", value: str | None) -> None:
    if value is not None and not ((url := _URL.fullmatch(value)) and split_authority(url[2])[0]):
        raise ValueError(f"{field.name} must be a URL such as https://example.com/path.")


def _secure(_owner: object, field: "attrs.Attribute[Any]", value: str | None) -> None:
    if value is not None and not is_secure(value):
        raise ValueError(f"{field.name} must start with https://, unless it is on loopback.")


@attrs.frozen(kw_only=True)
class OidcSettings:
    issuer: str = attrs.field(validator=attrs.validators.and_(_url, _secure))
    audience: str | None = None
    jwks_url: str | None = attrs.field(default=None, validator=_secure)
    actor_claim: str = "sub"
    groups_claim: str = "groups"
    scopes: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class HttpSettings:
    url: str | None = attrs.field(default=None, validator=_url)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    max_body_bytes: int = attrs.field(default=16 * 2**20, validator=_positive)
    max_sessions: int = attrs.field(default=4096, validator=_positive)
    max_connections: int = attrs.field(default=8192, validator=_positive)
    session_timeout: float = attrs.field(default=3600.0, validator=_positive)
    oidc: OidcSettings | None = None

    def __attrs_post_init__(self) -> None:
        for name in self.hosts:
            if not split_authority(name)[0]:
                raise ValueError(f"hosts takes names such as mcp.example.com, not {name!r}.")
        for origin in self.origins:
            if not split_authority(origin.partition("://")[2])[0]:
                raise ValueError(f"origins takes the form https://example.com, not {origin!r}.")
        if self.oidc and not self.url:
            raise ValueError("oidc needs url, the address at which clients reach /mcp.")


def listen(address: str) -> socket.socket:
    """Bind `HOST:PORT`. Nothing is accepted until the server runs."""
    name, port = split_authority(address)
    if port is None:
        raise HookhostError(f"{address!r} is not HOST:PORT. Write 127.0.0.1:8000 or [::1]:8000.")
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        listener = socket.create_server((name, port), family=family)
    except (OSError, TypeError) as error:
        raise HookhostError(f"Cannot listen on {address}: {error}. Try another address.") from None
    # Inherited by each connection. Without it, a reply's body waits for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
