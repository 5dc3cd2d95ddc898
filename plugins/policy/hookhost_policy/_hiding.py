"""Finds the tools that a caller can never use, whatever the arguments, the time or the session."""

from collections.abc import Iterable

from hookhost import Tool

from ._parse import Statement
from ._partial import Partial, outcome
from ._request import Request

_REMEMBERED = 16_384


class Hiding:
    def __init__(self, on_calls: Iterable[Statement]) -> None:
        # A forbid that only asks neither refuses nor permits.
        statements = (s for s in on_calls if not (s.forbids and s.asks))
        self._partial = Partial(statements, {"principal", "action", "resource", "context.tool"})
        self._hidden: dict[object, bool] = {}

    def hides(self, tool: Tool, provider: str, actor: str, groups: tuple[str, ...]) -> bool:
        key = tool.name, tool.read_only, repr(tool.annotations), provider, actor, groups
        if (hidden := self._hidden.get(key)) is None:
            if len(self._hidden) >= _REMEMBERED:
                self._hidden.clear()
            request = Request.of_tool(tool, provider, actor, groups)
            hidden = self._hidden[key] = self._is_always_refused(request)
        return hidden

    def _is_always_refused(self, request: Request) -> bool:
        """An error refuses the call too, so a condition that may end in one changes nothing."""
        known = self._partial.known(request)
        try:
            found = {(s.forbids, outcome(c, known)) for s, c in self._partial.conditions.items()}
        except RecursionError:
            return False
        return (True, True) in found or not found & {(False, True), (False, None)}
