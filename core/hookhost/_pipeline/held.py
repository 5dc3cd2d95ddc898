"""Remembers the generated defaults of calls that wait for a person.

A default factory such as `uuid4` gives a new value each time. Without this, the repeat of an
approved call would never be the call that the person approved.
"""

import time
from collections import deque
from typing import Any

from .._model.values import with_missing

_MAX_CALLS, _SECONDS = 64, 3600


class HeldArguments:
    def __init__(self) -> None:
        self.calls: deque[tuple[object, float, Any]] = deque(maxlen=_MAX_CALLS)

    def keep(self, call: object, arguments: Any) -> None:
        self.calls.append((call, time.monotonic(), arguments))

    def restore(self, call: object, arguments: Any) -> Any:
        """The arguments with the defaults that were kept for an equal call, once."""
        for index, (key, kept_at, earlier) in enumerate(self.calls):
            if key == call and time.monotonic() - kept_at < _SECONDS:
                del self.calls[index]
                return with_missing(arguments, earlier)
        return arguments
