"""What policies are asked, and what they answer."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hookhost import Call, Effect, Tool

if TYPE_CHECKING:
    from hookhost_audit import RecordedCall

    from ._parse import Statement

MARKS = ("untrusted", "private")


class Request(NamedTuple):
    """What policies see of a call, be it under way, recorded or only imagined."""

    tool: str
    actor: str
    groups: tuple[str, ...] = ()
    provider: str = ""
    annotations: Mapping[str, Any] = {}
    arguments: Mapping[str, Any] = {}
    now: float = 0
    marks: Mapping[str, bool] | None = None
    """None if the effects plugin did not see the call."""
    effects: Sequence[Effect] = ()

    @classmethod
    def of_call(cls, call: "Call | RecordedCall", now: float) -> "Request":
        seen = call.arguments or {}, now, call.notes.get("marks"), call.effects or ()
        return cls(call.tool, call.actor, call.groups, call.provider, call.annotations, *seen)

    @classmethod
    def of_tool(cls, tool: Tool, provider: str, actor: str, groups: tuple[str, ...]) -> "Request":
        hints = {**tool.annotations, "readOnlyHint": tool.read_only}
        return cls(tool.name, actor, groups, provider, hints)

    def parties(self) -> tuple[Any, ...]:
        """The caller and the tool: the arguments of `entities`, and part of each cache's key."""
        read_only = self.annotations.get("readOnlyHint") is True
        # Most tools have no other annotation.
        hints = (
            "{}" if self.annotations.keys() <= {"readOnlyHint"} else json.dumps(self.annotations)
        )
        return self.actor, self.groups, self.tool, self.provider, read_only, hints


class Decision(NamedTuple):
    verdict: Literal["allow", "approval", "deny"]
    policies: tuple["Statement", ...]
    message: str
    errors: tuple[str, ...] = ()
    """Cedar's own words, which may quote arguments."""
    reasons: tuple[str, ...] = ()
    """What a person is to approve. The same rule and target always give the same words."""
