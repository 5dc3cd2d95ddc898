"""The patterns of `[screen] patterns`. RE2 does the matching, and never backtracks."""

import time
from collections.abc import Iterator
from typing import Any

import re2

from ._text import Span

# One search is linear, but a pattern such as `a.*b|a` reads to the end for each match. So after
# the first matches there is a budget of processor time, in proportion to the text.
_FREE_MATCHES = 256
_SECONDS, _SECONDS_PER_BYTE = 0.25, 3e-6


class Pattern:
    def __init__(self, source: str) -> None:
        options = re2.Options()
        options.log_errors = False
        try:
            self.regex: Any = re2.compile(b"(?m)" + source.encode(), options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ValueError(
                f"the pattern {source!r} is not valid ({cause}). Use RE2 syntax, which has no "
                "lookaround or backreferences."
            ) from None
        if self.regex.search(b""):
            raise ValueError(f"the pattern {source!r} matches empty text. Use + in place of *.")
        names = self.regex.groupindex.items()
        self._groups = [number for name, number in names if name.startswith(b"secret")]

    def spans(self, data: bytes) -> Iterator[Span]:
        deadline = 0.0
        for count, match in enumerate(self.regex.finditer(data)):
            parts = [span for span in map(match.span, self._groups) if span[0] >= 0]
            yield from parts or [match.span()]
            if count == _FREE_MATCHES:
                deadline = time.thread_time() + _SECONDS + _SECONDS_PER_BYTE * len(data)
            elif deadline and time.thread_time() > deadline:
                yield match.end(), len(data)
                return
