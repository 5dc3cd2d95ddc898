"""Remembers the generated defaults of calls that wait for a person.

A default factory such as `uuid4` gives a new value each time. Without this, the repeat of an
approved call would never be the call that the person approved.
"""

import time
from collections import deque

from .._model.values import Validated

_MAX_CALLS, _SECONDS = 64, 3600


class HeldArguments:
    def __init__(self) -> None:
        self._held: deque[tuple[object, Validated]] = deque(maxlen=_MAX_CALLS)

    def __bool__(self) -> bool:
        return bool(self._held)

    def keep(self, call: object, arguments: Validated) -> None:
        self._held.append((call, arguments))

    def take(self, call: object) -> Validated | None:
        """The arguments that were kept for an equal call, once."""
        for index, (key, arguments) in enumerate(self._held):
            if key == call and time.monotonic() - arguments.generated_at < _SECONDS:
                del self._held[index]
                return arguments
        return None
