"""From the claims of a verified JWT to a name and groups."""

import functools
import ipaddress
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from hookhost import Denied

from ._tokens import MAX_GROUPS, is_name

_SEPARATORS = r"[/\\,;=@:\"\[\]]"
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Rejected(Denied):
    """`detail` is for the operator. It may quote a token only if the issuer signed it."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


def is_secure(url: str) -> bool:
    """Whether nobody on the network can alter what is fetched from this URL."""
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_local)
    )


@attrs.frozen(kw_only=True)
class IssuerSettings:
    """What the tables for agents and for people have in common."""

    issuer: str
    jwks_url: str | None = None
    actor_claim: str = "sub"
    groups_claim: str | tuple[str, ...] = "groups"
    group_paths: Literal["exact", "expand"] | None = None
    require_claims: dict[str, str | bool] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        for key, url in (("issuer", self.issuer), ("jwks_url", self.jwks_url)):
            if url is not None and not is_secure(url):
                raise ValueError(f"{key} must start with https://, unless it is on loopback.")
        if self.groups_claim == ():
            raise ValueError("groups_claim must name a claim.")


def shown(value: object) -> str:
    return text if len(text := ascii(value)) <= 300 else f"{text[:300]}..."


def _path(claims: dict[str, Any], name: str | tuple[str, ...]) -> tuple[str, ...]:
    """A claim's own name, else a dotted path such as `realm_access.roles`, or a list of keys."""
    if isinstance(name, tuple):
        return name
    return (name,) if name in claims else tuple(name.split("."))


def _claim(claims: Any, name: str | tuple[str, ...]) -> Any:
    for key in _path(claims, name):
        claims = claims.get(key) if isinstance(claims, dict) else None
    return claims


def actor_of(claims: dict[str, Any], settings: IssuerSettings) -> str:
    for name, wanted in settings.require_claims.items():
        found = _claim(claims, name)
        if wanted not in (found if isinstance(found, list) else [found]):
            raise Rejected(
                f"The token's claim {name} is not what this server requires.",
                f"It is {shown(found)}, and require_claims wants {wanted!r}.",
            )
    actor = _claim(claims, settings.actor_claim)
    if not is_name(actor):
        raise Rejected(
            "The token does not name an actor.",
            f"actor_claim is {settings.actor_claim!r}, and it has {shown(sorted(claims))}.",
        )
    if settings.actor_claim == "email" and claims.get("email_verified") in (False, "false"):
        raise Rejected("The token does not name an actor.", "Its email is marked unverified.")
    return str(actor)


def groups_of(
    claims: dict[str, Any],
    settings: IssuerSettings,
    *,
    required: bool = False,
    limiting: Collection[str] = (),
) -> list[str]:
    """A rule may forbid a group, so a list that is partial or held elsewhere will not do.

    `limiting` has the groups that such rules name.
    """
    name, unlisted = settings.groups_claim, "The token does not list its groups."
    found, elsewhere = _claim(claims, name), claims.get("_claim_names")
    first = _path(claims, name)[0]
    overage = first == "groups" and claims.get("hasgroups") in (True, "true")
    if overage or (isinstance(elsewhere, dict) and (name in elsewhere or first in elsewhere)):
        raise Rejected(
            unlisted,
            "The issuer left them out (hasgroups or _claim_names), as it does when there are too "
            "many. Have it send only this application's groups, or use roles.",
        )
    if found is None and required:
        raise Rejected(
            unlisted,
            f"groups_claim is {name!r}, and it has {shown(sorted(claims))}. Have the issuer send "
            "that claim. If it does so for all who have a group, set require_groups = false.",
        )
    groups = [] if found is None else [found] if isinstance(found, str) else found
    if not (isinstance(groups, list) and len(groups) <= MAX_GROUPS and all(map(is_name, groups))):
        raise Rejected(unlisted, f"The claim {name!r} is not a list of up to {MAX_GROUPS} names.")
    if settings.group_paths == "expand":
        groups = list(dict.fromkeys([*groups, *(g for path in groups for g in _expanded(path))]))
        if len(groups) > MAX_GROUPS:
            raise Rejected(unlisted, f"With their parents they are more than {MAX_GROUPS}.")
    is_checked, is_text = limiting and settings.group_paths != "exact", isinstance(found, str)
    if is_checked and (miss := _near_miss(tuple(groups), frozenset(limiting), is_text)):
        raise Rejected(
            "A group of the token may be one that a policy restricts, under another name.",
            f"It has {shown(miss[0])}, and a policy names {miss[1]!r}. Spell them alike, or set "
            'group_paths: "expand" for paths, or "exact" if they are different groups.',
        )
    return groups


def _expanded(path: str) -> Iterator[str]:
    """`/a/b` is also `a/b`, `/a` and `a`. Never `b`, which any parent could have."""
    while path.startswith("/") and path.strip("/ "):
        yield from (path, path[1:])
        path = path.rpartition("/")[0]


def _words(name: str) -> str:
    return f"/{re.sub(_SEPARATORS, '/', name.casefold()).strip('/')}/"


@functools.lru_cache(256)
def _near_miss(
    groups: tuple[str, ...], limiting: frozenset[str], is_one_text: bool
) -> tuple[str, str] | None:
    """A group of the token, and a limiting one that it may stand for but does not equal.

    Taking `/contractors` for `contractors` could match a permit too, so we do not guess.
    """
    if groups and all(map(_GUID.fullmatch, groups)) and not any(map(_GUID.fullmatch, limiting)):
        return groups[0], min(limiting)  # Ids, where names are expected.
    held = [(_words(group), group) for group in groups]
    if is_one_text:  # It may be a list, with spaces between the names.
        held.append((_words(groups[0].replace(" ", "/")), groups[0]))
    for name in sorted(limiting.difference(groups)):
        wanted = _words(name)
        for spelling, group in held:
            if wanted in spelling or (not _is_path(group, groups) and wanted.endswith(spelling)):
                return group, name
    return None


def _is_path(group: str, groups: tuple[str, ...]) -> bool:
    """A bare name may be the end of any path. A path from the top cannot."""
    return group.startswith("/") or f"/{group}" in groups
