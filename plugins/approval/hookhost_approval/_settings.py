"""The `[approval]` table."""

from fnmatch import fnmatchcase
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from hookhost import Call

from ._queue import MAX_LIFETIME

_LIFETIME = [attrs.validators.gt(0), attrs.validators.le(MAX_LIFETIME)]


def _webhook(_owner: object, _field: object, url: str | None) -> None:
    if not isinstance(url, str):
        return
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and len(url) <= 2048 and url.isprintable() and " " not in url):
        # It is a secret, so it is not quoted.
        raise ValueError("notify must be an https:// or http:// URL of up to 2,048 characters.")


def _all_aliases(site: Any, user: Any) -> dict[str, tuple[str, ...]]:
    site, user = site or {}, user or {}
    return {name: (*site.get(name, ()), *user.get(name, ())) for name in site | user}


@attrs.frozen(kw_only=True)
class Settings:
    """The `[approval]` table."""

    tools: tuple[str, ...] = ()
    writes: bool = False
    approvers: tuple[str, ...] = ()
    self_approval: bool = True
    expires: float = attrs.field(default=900, validator=_LIFETIME)
    wait: float = attrs.field(default=120, validator=attrs.validators.ge(0))
    max_waiting: int = attrs.field(default=100, validator=attrs.validators.gt(0))
    remember: tuple[str, ...] = ()
    remember_for: float = attrs.field(default=8 * 3600, validator=_LIFETIME)
    aliases: dict[str, tuple[str, ...]] | None = None
    notify: str | None = attrs.field(default=None, repr=False, validator=_webhook)

    tightens: ClassVar[dict[str, Any]] = {
        "*": "site",  # Also where the site has no [approval], since its policies may ask.
        **dict.fromkeys(["tools", "writes"], "more"),
        **dict.fromkeys(["self_approval", "expires", "remember", "remember_for"], "less"),
        **dict.fromkeys(["wait", "max_waiting", "notify"], "free"),
        "aliases": _all_aliases,
        # An empty list means anybody.
        "approvers": lambda site, user: (
            (tuple(group for group in user if group in site) or site) if site else user
        ),
    }

    def holds(self, call: Call) -> bool:
        """Whether these settings ask for approval, whatever the guards say."""
        return (self.writes and not call.read_only) or _matches(call, self.tools)

    def remembers(self, call: Call) -> bool:
        return _matches(call, self.remember)


def _matches(call: Call, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(call.tool, glob) for glob in globs)
