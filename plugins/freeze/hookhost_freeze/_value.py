"""One freeze: what it covers, and how it is stored."""

import json
from fnmatch import fnmatchcase
from typing import Any

import attrs

from hookhost import Denied, HookhostError

VERSION = 1
MAX_NAME, MAX_REASON = 256, 1000


@attrs.frozen(kw_only=True)
class Freeze:
    """It covers the calls that match both `actor` and `tool`. None matches all."""

    id: str
    actor: str | None = None
    tool: str | None = None
    """A name or a glob."""
    reason: str | None = None
    by: str = "unknown"
    at: str = ""
    """RFC 3339, in UTC."""
    channel: str = "unknown"

    @property
    def scope(self) -> str:
        """What it covers, in words, such as "calls of ann to deploy*"."""
        actor, tool = self.actor and f" of {self.actor}", self.tool and f" to {self.tool}"
        return f"calls{actor or ''}{tool or ''}" if actor or tool else "all calls"


def covers(freeze: Freeze, actor: str, tool: str) -> bool:
    return freeze.actor in (None, actor) and (freeze.tool is None or fnmatchcase(tool, freeze.tool))


def since(freeze: Freeze) -> str:
    return f"{freeze.at[:19]}Z" if freeze.at else "an unknown time"


def refusal(freeze: Freeze) -> Denied:
    why = f" Reason: {freeze.reason}" if freeze.reason else ""
    return Denied(
        f"{freeze.by} has frozen {freeze.scope}. This call did not run. Stop and tell the person; "
        f"do not retry or look for another way.{why}",
        code="frozen",
    )


def check_text(what: str, text: object, limit: int = MAX_NAME) -> None:
    if not (isinstance(text, str) and text.strip() and len(text) <= limit and text.isprintable()):
        raise HookhostError(f"The {what} must be one line of 1 to {limit:,} printable characters.")


def to_data(freeze: Freeze) -> dict[str, Any]:
    """The same for its row and its record."""
    return {"version": VERSION, **attrs.asdict(freeze)}


def from_data(freeze_id: object, data: Any) -> Freeze:
    """What cannot be read may have covered anything, so it covers everything."""
    name = "".join(filter(str.isprintable, str(freeze_id)))[:MAX_NAME]
    try:
        data = json.loads(data) if isinstance(data, str) else data
        fields = {key: data[key] for key in attrs.fields_dict(Freeze) if key != "id"}
        for key, value in fields.items():
            if value is not None or key in ("by", "at", "channel"):
                check_text(key, value, MAX_REASON)
        if data["version"] == VERSION:
            return Freeze(id=name, **fields)
    except (ValueError, TypeError, KeyError, RecursionError, HookhostError):
        pass
    return Freeze(id=name, reason="This freeze is damaged, or from a newer release.")
