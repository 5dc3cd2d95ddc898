"""A set of policies, and what it makes of a call."""

import functools
import hashlib
import json
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cedarpy
import orjson

from hookhost import Call, HookhostError

from ._parse import Statement, decode, parse
from ._values import Unfit, to_cedar

_CONTEXT = ("arguments", "decimals", "now", "hour", "weekday")
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_REMEMBERED = 4096
# Cedar's other messages may quote an argument.
_SAFE_ERROR = re.compile(
    r"^type error: expected \w+, got (\w+|\(entity of type `\w+`\))$"
    r"|(?:^record|^`[\w:\"-]+`) does not have the attribute `\w+`$"
)


class Request(NamedTuple):
    """The part of a `Call` that policies see, for a call that is not being made."""

    tool: str
    arguments: Mapping[str, Any]
    actor: str
    groups: tuple[str, ...]
    provider: str
    annotations: Mapping[str, Any]
    read_only: bool


class Decision(NamedTuple):
    verdict: Literal["allow", "approval", "deny"]
    policies: tuple[Statement, ...]
    message: str
    errors: tuple[str, ...] = ()
    """Cedar's own words, which may quote arguments."""


class Policies:
    """The parsed content of some files. Raises `HookhostError` if any of it is unsound."""

    def __init__(self, files: Mapping[Path, bytes]) -> None:
        self.statements = [s for p, data in files.items() for s in parse(p, decode(p, data))]
        named: dict[str, Statement] = {}
        for statement in self.statements:
            if (first := named.setdefault(statement.name, statement)) is not statement:
                raise HookhostError(
                    f"{statement.where}: the policy at {first.where} is also named "
                    f"{statement.name!r}. Give each its own @id."
                )
        self._all = _Engine(self.statements)
        self.digest = f"sha256:{hashlib.sha256(self._all.text.encode()).hexdigest()}"
        self._decided: dict[object, Decision] = {}

        # Cedar spends microseconds on each value, so it is given only what some policy reads.
        reads = {path for statement in self.statements for path in statement.reads}
        self._reads: dict[str, list[str] | None] = {}
        for key in _CONTEXT:
            if () in reads or (key,) in reads:
                self._reads[key] = None
            elif names := sorted(path[1] for path in reads if path[0] == key):
                self._reads[key] = names
        self.reads_arguments = "arguments" in self._reads or "decimals" in self._reads

    @functools.cached_property
    def _once_approved(self) -> "_Engine":
        return _Engine(s for s in self.statements if not (s.forbids and s.asks))

    def decide(self, call: Call | Request, now: float) -> Decision:
        # Most tools have no other annotation than the one that `read_only` repeats.
        hints = (
            "{}" if call.annotations.keys() <= {"readOnlyHint"} else json.dumps(call.annotations)
        )
        who = (call.actor, call.groups, call.tool, call.provider, call.read_only, hints)
        try:
            context = orjson.dumps(self._context(call.arguments, now))
            key = who, hashlib.sha256(context).digest()
            if known := self._decided.get(key):
                return known
            entities = _entities(*who)
        except orjson.JSONEncodeError:
            return Decision("deny", (), "The policies cannot judge text with a lone surrogate.")
        except Unfit as unfit:
            return Decision("deny", (), f"The policies cannot judge a call that holds {unfit}.")
        decision = self._evaluate(call, context.decode(), entities)
        if len(self._decided) >= _REMEMBERED:
            self._decided.clear()
        if not decision.errors:
            self._decided[key] = decision
        return decision

    def _context(self, arguments: Mapping[str, Any], now: float) -> dict[str, Any]:
        context: dict[str, Any] = {}
        for key, names in self._reads.items():
            if key == "now":
                stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))
                context[key] = {"__extn": {"fn": "datetime", "arg": stamp}}
            elif key == "hour":
                context[key] = time.gmtime(now).tm_hour
            elif key == "weekday":
                context[key] = _WEEKDAYS[time.gmtime(now).tm_wday]
            else:
                read = {name: arguments[name] for name in names or arguments if name in arguments}
                context[key] = to_cedar(read, decimals=key == "decimals")
        return context

    def _evaluate(self, call: Call | Request, context: str, entities: cedarpy.Entities) -> Decision:
        request = {
            "principal": {"type": "Actor", "id": call.actor},
            "action": {"type": "Action", "id": "call"},
            "resource": {"type": "Tool", "id": call.tool},
            "context": context,
        }
        matched, errors = self._all.match(request, entities)
        if not errors and (plain := _plainly_allowed(matched)):
            return plain
        if forbids := tuple(s for s in matched if s.forbids and not s.asks):
            message = f"{_cite('Forbidden', forbids)} Do not try to reach the same end another way."
            return Decision("deny", forbids, message, errors)
        # Cedar passes over a policy that fails, which for a forbid would allow the call.
        if errors:
            return self._all.failure(errors)
        # A forbid hides the permits that match, and approval alone grants nothing.
        if gates := [s for s in matched if s.forbids]:
            matched, errors = self._once_approved.match(request, entities)
            if errors:
                return self._once_approved.failure(errors)
        if not matched:
            message = f"No policy permits {call.actor!r} to make this call to {call.tool}."
            return Decision("deny", (), f"{message} Ask whoever keeps the policies.")
        asking = (*gates, *(s for s in matched if s.asks))
        return Decision("approval", asking, _cite("Approval is required", asking))


class _Engine:
    """Cedar itself, which numbers the policies that it is given."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        self._by_id = {f"policy{number}": s for number, s in enumerate(statements)}
        self.text = "\n".join(statement.text for statement in self._by_id.values())
        self._parsed = cedarpy.PolicySet.from_str(self.text)

    def match(
        self, request: dict[str, Any], entities: cedarpy.Entities
    ) -> tuple[tuple[Statement, ...], tuple[str, ...]]:
        """The forbids that match or, if none does, the permits; and any errors."""
        found = cedarpy.is_authorized(request, self._parsed, entities).diagnostics
        in_order = sorted(sorted(found.reasons), key=len)  # policy2 comes before policy10.
        return tuple(map(self._by_id.__getitem__, in_order)), tuple(sorted(found.errors))

    def failure(self, errors: tuple[str, ...]) -> Decision:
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
        return Decision("deny", tuple(failed), message, errors)


@functools.lru_cache(1024)
def _plainly_allowed(matched: tuple[Statement, ...]) -> Decision | None:
    if not matched or any(s.forbids or s.asks for s in matched):
        return None
    return Decision("allow", matched, _cite("Permitted", matched))


def _cite(what: str, statements: Iterable[Statement]) -> str:
    return " ".join(statement.cited(what) for statement in statements)


@functools.lru_cache(1024)
def _entities(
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
