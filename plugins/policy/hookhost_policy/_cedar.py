"""Cedar itself, and the entities and context that it is given for a call."""

import functools
import json
import re
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import cedarpy

from ._parse import Statement
from ._request import MARKS, Request
from ._values import to_cedar

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_CONTEXT = ("arguments", "decimals", "now", "hour", "weekday", "session", "tool")
# Cedar's other messages may quote an argument.
_SAFE_ERROR = re.compile(
    r"^type error: expected \w+, got (\w+|\(entity of type `\w+`\))$"
    r"|(?:^record|^`[\w:\"-]+`) does not have the attribute `\w+`$"
)


class Match(NamedTuple):
    statements: tuple[Statement, ...]
    """The forbids that match or, if none does, the permits."""
    errors: tuple[str, ...]
    """Cedar's own words, which may quote arguments."""


class Engine:
    """Some statements, which Cedar knows by their numbers."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        self.statements = tuple(statements)
        self._by_id = {f"policy{number}": s for number, s in enumerate(self.statements)}
        # Cedar spends microseconds on each value, so it is given only what some policy reads.
        self._paths = {path for statement in self.statements for path in statement.reads}
        self._reads = {
            key: None if self._paths & {(), (key,)} else {p[1] for p in self._paths if p[0] == key}
            for key in _CONTEXT
            if self.reads(key)
        }

    @functools.cached_property
    def _parsed(self) -> cedarpy.PolicySet:
        return cedarpy.PolicySet.from_str("\n".join(s.text for s in self.statements))

    def reads(self, *keys: str) -> bool:
        """Whether any statement may look at one of these parts of `context`."""
        return any(not path or path[0] in keys for path in self._paths)

    def context(self, request: Request) -> dict[str, Any]:
        context: dict[str, Any] = {}
        for key, names in self._reads.items():
            if key == "now":
                stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(request.now))
                context[key] = {"__extn": {"fn": "datetime", "arg": stamp}}
            elif key == "hour":
                context[key] = time.gmtime(request.now).tm_hour
            elif key == "weekday":
                context[key] = WEEKDAYS[time.gmtime(request.now).tm_wday]
            elif key == "session":
                context[key] = {mark: bool((request.marks or {}).get(mark)) for mark in MARKS}
            elif key == "tool":
                context[key] = {"__entity": {"type": "Tool", "id": request.tool}}
            else:
                given = request.arguments
                read = {name: given[name] for name in names or given if name in given}
                context[key] = to_cedar(read, decimals=key == "decimals")
        return context

    def match(
        self,
        actor: str,
        action: str,
        resource: dict[str, str],
        context: bytes,
        known: cedarpy.Entities,
    ) -> Match:
        request = {
            "principal": {"type": "Actor", "id": actor},
            "action": {"type": "Action", "id": action},
            "resource": resource,
            "context": context.decode(),
        }
        found = cedarpy.is_authorized(request, self._parsed, known).diagnostics
        in_order = sorted(sorted(found.reasons), key=len)  # policy2 comes before policy10.
        return Match(tuple(map(self._by_id.__getitem__, in_order)), tuple(sorted(found.errors)))

    def failure(self, errors: tuple[str, ...]) -> "Failure":
        failed, causes = [], []
        for error in errors:
            if match := re.match(r"error while evaluating policy `(policy\d+)`: ", error):
                failed.append(statement := self._by_id[match[1]])
                safe = _SAFE_ERROR.match(error[match.end() :])
                causes.append(f"{statement.name!r} ({safe[0]})" if safe else repr(statement.name))
        message = (
            f"The policy {' and '.join(causes) or 'set'} could not be evaluated for this call. "
            "`hookhost policy check` with the same arguments shows why."
        )
        return Failure(message, tuple(failed), errors)


class Failure(Exception):
    """Cedar passes over a policy that fails, which for a forbid would allow the call."""

    def __init__(
        self, message: str, statements: tuple[Statement, ...], errors: tuple[str, ...]
    ) -> None:
        super().__init__(message)
        self.statements, self.errors = statements, errors


@functools.lru_cache(1024)
def entities(
    actor: str, groups: tuple[str, ...], tool: str, provider: str, read_only: bool, hints: str
) -> cedarpy.Entities:
    given = json.loads(hints)
    attributes = {
        **given,
        "name": tool,
        "provider": provider,
        "read_only": read_only,
        # Always there, with MCP's defaults, so that a policy need not test for them.
        "readOnlyHint": read_only,
        "destructiveHint": not read_only and given.get("destructiveHint") is not False,
        "idempotentHint": read_only or given.get("idempotentHint") is True,
        "openWorldHint": given.get("openWorldHint") is not False,
    }
    parents = [{"type": "Group", "id": group} for group in groups]
    entities = [
        {"uid": {"type": "Actor", "id": actor}, "attrs": {"name": actor}, "parents": parents},
        {"uid": {"type": "Tool", "id": tool}, "attrs": to_cedar(attributes), "parents": []},
    ]
    return cedarpy.Entities.from_json_str(json.dumps(entities))
