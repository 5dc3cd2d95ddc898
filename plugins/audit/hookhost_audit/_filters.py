"""Filters on calls. SQL rules out most rows cheaply, and Python checks the rest exactly."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any

import attrs

from hookhost.cli import parse_when

from ._actions import Actions
from ._canonical import canonical
from ._log import timestamp

LIKE = "LIKE ? ESCAPE '!'"
_IN_THE_CONTENT = (
    "EXISTS (SELECT 1 FROM audit_log AS same WHERE same.id = this.id AND "
    f"(SELECT lower(content) FROM audit_content WHERE position = same.position) {LIKE})"
)


def literal(text: str) -> str:
    """Escape text for a `LIKE` pattern."""
    return re.sub(r"[!%_]", r"!\g<0>", text)


def member(name: str, value: object) -> str:
    """`"name":value` as it appears in a record's JSON, escaped for a `LIKE` pattern."""
    return literal(canonical({name: value}).decode()[1:-1])


def moment_ago(text: str) -> datetime:
    if isinstance(when := parse_when(text), datetime):
        return when
    now = datetime.now(UTC)
    return now - min(when, timedelta(seconds=now.timestamp()))


def outcome_of(record: Mapping[str, Any]) -> str:
    return str(record.get("outcome", "unfinished" if record["type"] == "intent" else ""))


def note_of(record: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    notes = record.get("notes")
    note = notes.get(name) if isinstance(notes, dict) else None
    return note if isinstance(note, dict) else {}


def would_be_refused(record: Mapping[str, Any]) -> bool:
    """Whether a policy in shadow mode said no: the user's, or a site's."""
    notes = (note_of(record, name) for name in ("policy", "site_policy", "site_policy_2"))
    return any((note.get("mode"), note.get("decision")) == ("shadow", "deny") for note in notes)


@attrs.frozen(kw_only=True)
class Filters:
    tool: str | None = None
    actor: str | None = None
    session: str | None = None
    outcome: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    would_refuse: bool | None = None
    path: str | None = None
    destination: str | None = None
    text: str | None = None

    @property
    def need_content(self) -> bool:
        return (self.path, self.destination, self.text) != (None, None, None)

    def where(self) -> tuple[str, list[Any]]:
        """Conditions on `audit_log AS this`, and their parameters."""
        found: list[tuple[str, Any]] = [
            (f"time {compared} ?", timestamp(max(0, moment.timestamp())))
            for compared, moment in ((">=", self.since), ("<", self.until))
            if moment is not None
        ]
        members = [
            member(name, value)
            for name in ("actor", "session", "outcome")
            if (value := getattr(self, name)) is not None
            and (name, value) != ("outcome", "unfinished")
        ]
        if self.outcome == "unfinished":
            found.append(("type = ?", "intent"))
        if self.tool is not None:
            start = member("tool", re.split(r"[*?\[]", self.tool)[0]).removesuffix('"')
            members.append(f"{start}%{_longest_word(self.tool)}" if self.tool[:1] == "*" else start)
        if self.would_refuse:
            members += [member("decision", "deny"), member("mode", "shadow")]
        found += [(f"record {LIKE}", f"%{text}%") for text in members]
        path = self.path and os.path.basename(os.path.normpath(os.path.expanduser(self.path)))
        for text in (path, self.destination, self.text):
            if word := _longest_word(text or "").lower():
                found.append((_IN_THE_CONTENT, f"%{word}%"))
        return "".join(f" AND {sql}" for sql, _ in found), [value for _, value in found]

    def admit(self, record: Mapping[str, Any]) -> bool:
        """Whether the record passes. `where` checks the times, and `admit_content` the content."""
        tool = record.get("tool")
        return (
            (self.tool in (None, tool) or (type(tool) is str and fnmatchcase(tool, str(self.tool))))
            and self.actor in (None, record.get("actor"))
            and self.session in (None, record.get("session"))
            and self.outcome in (None, outcome_of(record))
            and (not self.would_refuse or would_be_refused(record))
        )

    def admit_content(self, did: Actions) -> bool:
        path, name, text = self.path, self.destination, self.text
        return (
            (path is None or any(_is_path(path, each) for each in did.paths()))
            and (name is None or any(_is_destination(name, each) for each in did.destinations()))
            and (text is None or any(text.lower() in each.lower() for each in did.texts()))
        )


def _longest_word(text: str) -> str:
    """A part that every match contains as it is: JSON does not escape ASCII letters and digits."""
    return str(max(re.findall(r"[A-Za-z0-9]+", re.sub(r"\[.*\]", "?", text)), key=len, default=""))


def _is_path(wanted: str, path: str) -> bool:
    """It is that file, or inside that folder. A bare relative path may be in any folder."""
    wanted = os.path.expanduser(wanted)
    if wanted.split(os.sep)[0] in (os.curdir, os.pardir):
        wanted = os.path.abspath(wanted)
    wanted = os.path.normpath(wanted).rstrip(os.sep)
    anywhere = not os.path.isabs(wanted + os.sep)
    folder, path = (f"{os.sep * anywhere}{each}{os.sep}" for each in (wanted, path))
    # Tried as it is too, since `app/[id]` is a usual name.
    is_plain_match = folder in path if anywhere else path.startswith(folder)
    return is_plain_match or fnmatchcase(path, f"{'*' * anywhere}{folder}*")


def _is_destination(wanted: str, name: str) -> bool:
    """A domain stands for its subdomains and its addresses too."""
    return any(fnmatchcase(name.lower(), start + wanted.lower()) for start in ("", "*.", "*@"))
