"""The `[host.http]` table."""

import functools
import ipaddress
import re
from typing import Any

import attrs

from .settings import positive

_AUTHORITY = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", re.ASCII)
_URL = re.compile(r"(https?)://([^/]+)(/[\w.~%:@+/-]*)?", re.ASCII)


def split_authority(text: str) -> tuple[str, int | None]:
    """The host, in lower case, and the port. The host is "" if the text is not `HOST[:PORT]`."""
    if not (match := _AUTHORITY.fullmatch(text)) or int(match[3] or 0) > 65535:
        return "", None
    return (match[1] or match[2]).lower(), int(match[3]) if match[3] else None


@functools.lru_cache(64)
def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _url(_owner: object, field: "attrs.Attribute[Any]", value: str | None) -> None:
    if value is not None and not ((url := _URL.fullmatch(value)) and split_authority(url[2])[0]):
        raise ValueError(f"{field.name} must be a URL such as https://example.com/path.")


@attrs.frozen(kw_only=True)
class HttpSettings:
    url: str | None = attrs.field(default=None, validator=_url)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    max_body_bytes: int = attrs.field(default=16 * 2**20, validator=positive)
    max_sessions: int = attrs.field(default=4096, validator=positive)
    max_connections: int = attrs.field(default=8192, validator=positive)
    session_timeout: float = attrs.field(default=3600.0, validator=positive)
    signed_tokens: bool = False
    oidc: dict[str, Any] | None = None
    """Like `signed_tokens`, read by the plugin that checks tokens."""

    def __attrs_post_init__(self) -> None:
        for name in self.hosts:
            if not split_authority(name)[0]:
                raise ValueError(f"hosts takes names such as mcp.example.com, not {name!r}.")
        for origin in self.origins:
            if not split_authority(origin.partition("://")[2])[0]:
                raise ValueError(f"origins takes the form https://example.com, not {origin!r}.")
