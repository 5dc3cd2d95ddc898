"""The limits on a command line. Each is far above what real work needs."""

import contextlib
import time
from collections.abc import Iterator

from hookhost import Denied

MAX_LENGTH = 262_144
MAX_DEPTH = 40
MAX_WORDS = 10_000
MAX_STEPS = 20_000
MAX_TEXT = 8 * MAX_LENGTH
MAX_SECONDS = 2


def over_limit(what: str) -> Denied:
    return Denied(
        f"The command line cannot be checked: it {what}. "
        "Split it into shorter commands, and write long text with a file tool."
    )


class Budget:
    """What one command line has used so far, with all the lines that it hands to other shells."""

    def __init__(self) -> None:
        self._depth = self._steps = self._text = 0
        # Processor time, so that a busy machine refuses no more than an idle one.
        self._deadline = time.thread_time() + MAX_SECONDS

    @property
    def is_late(self) -> bool:
        return time.thread_time() > self._deadline

    @property
    def is_running_low(self) -> bool:
        """Whether to stop following each branch apart, and take what differs as unknown."""
        return self._steps > MAX_STEPS // 8

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > MAX_STEPS:
            raise over_limit(f"takes over {MAX_STEPS:,} steps")
        if self.is_late:
            raise over_limit(f"takes over {MAX_SECONDS} seconds to follow")

    def text(self, length: int) -> None:
        self._text += length
        if self._text > MAX_TEXT:
            raise over_limit(f"expands to over {MAX_TEXT:,} characters")

    @contextlib.contextmanager
    def deeper(self) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise over_limit(f"is nested over {MAX_DEPTH} deep")
            yield
        finally:
            self._depth -= 1
