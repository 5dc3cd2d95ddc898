"""The `[ratelimit]` table, and the budgets that its rules give to a call."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple

import attrs

from hookhost import Call

MAX_LEASE = 3600
_ARGUMENT = "arguments."
_MAX_CALLS = 10**9
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_LIMIT = re.compile(r"(\d{1,12}) */ *(\d{1,12})? *(second|minute|hour|day)s?", re.ASCII)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d{1,99})?([eE][+-]?\d{1,3})?", re.ASCII)


def _parse(limit: str) -> tuple[int, int]:
    match = _LIMIT.fullmatch(limit.strip().lower())
    if not match:
        raise ValueError(
            f'limit {limit[:80]!r} is not a rate. Write it like "30/minute" or "5/10 minutes", '
            "with second, minute, hour or day."
        )
    calls, window = int(match[1]), int(match[2] or 1) * _SECONDS[match[3]]
    if not (1 <= calls <= _MAX_CALLS and 1 <= window <= 366 * _SECONDS["day"]):
        raise ValueError(f"limit must allow 1 to {_MAX_CALLS} calls in 1 second to 366 days.")
    return calls, window


@attrs.frozen(kw_only=True)
class Rule:
    """One `[[ratelimit.rules]]` table."""

    tools: tuple[str, ...] = ("*",)
    limit: str | None = None
    in_flight: int | None = None
    per: tuple[str, ...] = ("actor",)

    def __attrs_post_init__(self) -> None:
        if not self.tools:
            raise ValueError('tools is empty. Name some, or write ["*"] for all.')
        if self.limit is None and self.in_flight is None:
            raise ValueError('a rule needs limit (such as "30/minute"), in_flight or both.')
        if self.limit is not None:
            _parse(self.limit)
        if self.in_flight is not None and not 1 <= self.in_flight <= _MAX_CALLS:
            raise ValueError(f"in_flight must be 1 to {_MAX_CALLS}.")
        for part in self.per:
            if part not in ("actor", "tool", "session") and not argument_name(part):
                raise ValueError(
                    f'per has {part[:80]!r}. It takes "actor", "tool", "session" and, for an '
                    f'argument, "{_ARGUMENT}NAME".'
                )


@attrs.frozen(kw_only=True)
class Settings:
    """The `[ratelimit]` table."""

    rules: tuple[Rule, ...] = ()
    lease: float = 30.0

    tightens: ClassVar[dict[str, Any]] = {"rules": "more"}

    def __attrs_post_init__(self) -> None:
        if not 1 <= self.lease <= MAX_LEASE:
            raise ValueError(f"lease must be 1 to {MAX_LEASE} seconds.")


def argument_name(part: str) -> str:
    """The argument that an entry of `per` names, or ""."""
    return part.removeprefix(_ARGUMENT) if part.startswith(_ARGUMENT) else ""


class Limit(NamedTuple):
    """At most `calls` in any `window` seconds or, with a window of 0, at the same time."""

    tools: tuple[str, ...]
    per: tuple[str, ...]
    window: int
    calls: int
    rate: str

    def covers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def bucket(self, call: Call, actor: str) -> str:
        """The stored name of the budget that a call draws on.

        It leaves out `calls` and the rule's place in the file, so that neither a new number nor
        an edit of other rules forgets what has been spent. The 1 is the format's version.
        """
        values, name_of = [], _known_name
        for by in self.per:
            if name := argument_name(by):
                values.append(_plain(call.arguments.get(name)))
                name_of = _name  # An argument is content, and is not remembered.
            else:
                values.append(actor if by == "actor" else getattr(call, by))
        return name_of(self, *values)

    def __str__(self) -> str:
        per = f", per {' and '.join(self.per)}" if self.per else ""
        return f"{self.rate} for {', '.join(self.tools)}{per}"


def _name(limit: Limit, *values: Any) -> str:
    identity = json.dumps([1, limit.tools, limit.per, limit.window, values])
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


_known_name: Callable[..., str] = functools.lru_cache(1024)(_name)


def limits_of(rules: Iterable[Rule]) -> list[Limit]:
    """Rules that differ only in their number count the same calls, so the lowest stands."""
    found = []
    for rule in rules:
        tools, per = tuple(sorted(set(rule.tools))), tuple(sorted(set(rule.per)))
        if rule.limit is not None:
            calls, window = _parse(rule.limit)
            found.append(Limit(tools, per, window, calls, rule.limit.strip()))
        if rule.in_flight is not None:
            found.append(Limit(tools, per, 0, rule.in_flight, f"{rule.in_flight} in flight"))
    return list({limit[:3]: limit for limit in sorted(found, reverse=True)}.values())


def _plain(value: Any) -> Any:
    """One spelling for the values that a tool is likely to take for the same."""
    if isinstance(value, str) and (value in ("true", "false") or _NUMBER.fullmatch(value)):
        value = json.loads(value)
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value) if value[key] is not None}
    return value
