"""Removes secrets from the strings of a JSON value."""

import itertools
import json
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from ._patterns import Pattern
from ._search import BETWEEN, find_secrets
from ._text import MARK, Span, in_each_reading, readings, those

_as_json = json.JSONEncoder(ensure_ascii=False).encode


def _replaced(data: bytes, spans: list[Span]) -> str:
    pieces: list[bytes] = []
    done = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > done or not pieces:
            pieces += [data[done:start], MARK.encode()]
        done = max(done, end)
    return b"".join([*pieces, data[done:]]).decode(errors="replace")


class Secrets:
    """The built-in kinds, and further ones given as RE2 patterns."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._added = [Pattern(source) for source in patterns]
        self._anchored = any(sign in p for p in patterns for sign in (r"\A", r"\z", "-m"))

    def changes(self, texts: list[str]) -> dict[str, str]:
        """The texts that hold a secret, each with its clean form.

        They are searched as one, which is quicker, and finds a key that is a list of lines.
        """
        spans = find_secrets(BETWEEN.join(texts).encode())
        if not spans and not self._added:
            return {}
        found: dict[str, list[Span]] = defaultdict(list)
        if spans:
            sizes = (len(text.encode()) + len(BETWEEN) for text in texts)
            offsets = [0, *itertools.accumulate(sizes)]
            for start, end in spans:
                index = bisect_right(offsets, start) - 1
                found[texts[index]].append((start - offsets[index], end - offsets[index]))
        for text in those(texts, self._added_may_match) if self._added else ():
            found[text] += self._added_spans(text)
        cleaned = ((text, _replaced(text.encode(), spans)) for text, spans in found.items())
        return {text: clean for text, clean in cleaned if clean != text}

    def remove_by_keys(self, value: Any) -> Any:
        """Try the added patterns on each member as JSON text, so that the two copies agree."""
        if isinstance(value, dict | list) and self._added_may_match([_as_json(value)]):
            return self._members(value)
        return value

    def _added_may_match(self, texts: list[str]) -> bool:
        if self._anchored:  # Such a pattern could tell the joined text from its parts.
            return True
        encoded = [reading.encode() for reading in readings("\n".join(texts))]
        return any(pattern.regex.search(data) for data in encoded for pattern in self._added)

    def _added_spans(self, text: str) -> list[Span]:
        return in_each_reading(
            text.encode(), lambda data: [span for p in self._added for span in p.spans(data)]
        )

    def _members(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._members(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {key: self._member(key, item) for key, item in value.items()}

    def _member(self, key: str, item: Any) -> Any:
        if type(item) not in (str, int):
            return self._members(item)
        text = _as_json({key: item})
        if (clean := _replaced(text.encode(), self._added_spans(text))) == text:
            return item
        try:
            return json.loads(clean)[key]
        except (ValueError, LookupError, TypeError):  # The match took some of the syntax too.
            return MARK
