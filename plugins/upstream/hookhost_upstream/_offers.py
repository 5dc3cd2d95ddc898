"""One version of one tool."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from hookhost import Call, Result

from ._pins import digest
from ._settings import Settings
from ._stream import Fault
from ._tools import ServerTool

MAX_DEFINITION = 2**18

Forward = Callable[["Offer", dict[str, Any], Call], Awaitable[Result]]


def canonical(definition: dict[str, Any]) -> str:
    try:
        text = json.dumps(definition, sort_keys=True)
    except RecursionError:
        raise Fault("its definition is nested too deeply") from None
    if len(text) > MAX_DEFINITION:
        raise Fault(f"its definition is over {MAX_DEFINITION >> 10} KiB")
    return text


class Offer:
    """Raises `Fault` for a definition that cannot be offered."""

    def __init__(
        self, name: str, definition: dict[str, Any], settings: Settings, forward: Forward
    ) -> None:
        self.name, self.own_name, self.text = name, definition["name"], canonical(definition)
        self.digest = digest(self.text)
        self.tool = ServerTool(name, definition, settings, lambda *given: forward(self, *given))
