"""Who may approve, given that one person has a name in each place where they sign in."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from ._request import Request

Aliases = Mapping[str, Sequence[str]]
BY_NAME_ONLY = (
    "[approval] self_approval = false can tell requester and approver apart only by name. It "
    "takes ann, Ann and ann@example.com for one person, but not a token, an OIDC subject and a "
    "system account with unlike names."
)
LIST_ALIASES = "List such names in [approval] aliases, or set aliases = {} if there are none."


def _parts(name: str) -> tuple[str, str]:
    """The user, with no case, accents, punctuation, `+tag` or `DOMAIN\\`, and any mail domain."""
    plain = unicodedata.normalize("NFKD", name).casefold().strip().rpartition("\\")[2]
    user, _, domain = plain.partition("@")
    return re.sub(r"[\W_]", "", user.partition("+")[0]) or plain, domain


def _alike(one: str, other: str) -> bool:
    """In doubt they are, since that costs only another approver."""
    (user, domain), (other_user, other_domain) = _parts(one), _parts(other)
    short, long = sorted((domain, other_domain), key=len)
    return user == other_user and (not short or f".{long}".endswith(f".{short}"))


def is_requester(request: Request, name: str, aliases: Aliases) -> bool:
    names = [request.actor, *([request.account] if request.account else [])]
    people = ([first, *more] for first, more in aliases.items())
    also = [each for person in people if _any_alike(person, names) for each in person]
    return _any_alike([name], names + also)


def _any_alike(some: Iterable[str], others: Sequence[str]) -> bool:
    return any(_alike(one, other) for one in some for other in others)


def obstacle(request: Request, name: str, groups: Sequence[str], aliases: Aliases) -> str | None:
    """Why this person may not approve the request, if they may not."""
    if not request.self_approval and is_requester(request, name, aliases):
        whose = "" if name in (request.actor, request.account) else f" (as {request.actor})"
        return f"{name} made this request{whose}, so somebody else must approve it."
    if request.approvers and not set(request.approvers) & set(groups):
        approvers = " or ".join(request.approvers)
        return f"Only members of {approvers} may approve, and {name} is not in any of these groups."
    return None
