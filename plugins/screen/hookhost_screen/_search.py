"""The search for built-in kinds of secret: one quick pass for hints, then a close look at each."""

import functools
import itertools
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from ._hints import LIKELY_NAME, LONGEST_NAME, hints
from ._text import Span, compile_bytes, in_each_reading

BETWEEN = "\0\n"
"""Joins texts that are searched together. Only a private key is followed across it."""
_BEFORE, _AFTER = 256, 1024
_NAME_PART = re.compile("pass|pw|secret|token|key|auth|credential")
_DELIMITER = re.compile(rb"""[\s"',<>]|\Z""")


@functools.cache
def _hints() -> Any:
    return compile_bytes(hints())


@functools.cache
def _names() -> Any:
    return compile_bytes(rf"{LIKELY_NAME}\x00")


def has_names(texts: list[str]) -> bool:
    """Whether one of the texts may be the name of a credential, as a key of an object is."""
    short = "\0".join([text for text in texts if len(text) <= LONGEST_NAME])
    # The first search is much quicker, and enough for the usual few short texts.
    return bool(_NAME_PART.search(short.lower()) and _names().search(f"{short}\0".encode()))


def find_secrets(data: bytes) -> list[Span]:
    """Where the secrets are in UTF-8 text. The spans may overlap."""
    if not (hint := _hints().search(data)):
        return []
    windows = list(_windows(data, hint))
    # Imported here, since most calls hold no hint and a cold start is measured.
    from ._assignments import assignments
    from ._credentials import credentials
    from ._private_keys import private_keys
    from ._tokens import tokens

    def find(text: bytes) -> list[Span]:
        return [*tokens(text), *assignments(text), *credentials(text)]

    excerpt = BETWEEN.encode().join([data[start:end] for start, end in windows])
    offsets = [0, *itertools.accumulate(end - start + len(BETWEEN) for start, end in windows)]
    spans = []
    for start, end in in_each_reading(excerpt, find):
        index = bisect_right(offsets, start) - 1
        shift = windows[index][0] - offsets[index]
        spans.append((start + shift, min(end + shift, windows[index][1])))
    if b"PRIVATE KEY" in excerpt:
        spans += in_each_reading(data, private_keys)
    return spans


def _windows(data: bytes, hint: Any) -> Iterator[Span]:
    """The line of each hint and the next, where its value may be. Of long lines, only a part."""
    start = end = stride = 0
    while hint:
        first, last = hint.span()
        earliest = max(0, first - _BEFORE)
        line_start = data.rfind(b"\n", earliest, first) + 1 or earliest
        if line_start > end:
            if end:
                yield start, end
            start, stride = line_start, 0
        # Where hints come thick and fast, take ever more text unseen.
        last, stride = min(last + stride, len(data)), 2 * stride + 16
        position = data.find(b"\n", last, last + _AFTER) + 1
        stop = position and data.find(b"\n", position, position + _AFTER) + 1
        if not stop:
            delimiter = _DELIMITER.search(data, max(end - 1, (position or last) + _AFTER))
            stop = delimiter.end() if delimiter else len(data)
            position = position or (stop if stop == len(data) else stop - _AFTER // 2)
        end = max(end, stop)
        hint = _hints().search(data, position)
    yield start, end
