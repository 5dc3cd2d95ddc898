"""The places where the marker stands in a text, each described by the words around it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._text import readings

_REACH = 200
# Its brackets may be escaped, for sed or in a URL.
_OPENING, _CLOSING = re.compile(r"(?:\\*\[|%5[Bb])\Z"), re.compile(r"\\*\]|%5[Dd]")
_LINE_NUMBER = re.compile(r"\A(?:\S+[:-]\d+[:-]|\s*\d+[\t:|\u2192])")
_WORD = re.compile(r"\w+")
_ATTACHED = re.compile(r"""[^\w\s"',]*(\w+)|( )\w""")
_IN_SENTENCE = re.compile(r"(?:\w(?<!echo)(?<!printf),? \(?|`)\Z")


class Mark(NamedTuple):
    line: str
    """The words of its line. Quotes, indentation and line numbers make no difference."""
    left: str
    """The word before it, which is usually the name of what was hidden."""
    right: str
    """A word that is attached to its end, such as a URL's host; a space if a sentence goes on."""
    in_sentence: bool


def marks_in(text: str) -> Iterator[tuple[int, Mark]]:
    """Each marker, with its offset."""
    for word in re.finditer("redacted", text):
        start, end = word.span()
        opening = _OPENING.search(text, max(0, start - 8), start)
        if opening and (closing := _CLOSING.match(text, end, end + 8)):
            start, end = opening.start(), closing.end()
            before = readings(text[max(0, start - _REACH) : start])[-1].rpartition("\n")[2]
            after = readings(text[end : end + _REACH])[-1].partition("\n")[0]
            yield start, _mark(_LINE_NUMBER.sub("", before), after)


def _mark(before: str, after: str) -> Mark:
    left, right = _WORD.findall(before.lower()), _WORD.findall(after.lower())
    attached = _ATTACHED.match(after.lower())
    return Mark(
        " ".join([*left, "|", *right]) if left or right else "",
        left[-1] if left else "",
        (attached[1] or attached[2]) if attached else "",
        _IN_SENTENCE.search(before[-12:]) is not None,
    )


def hidden(original: Any, redacted: Any, limit: int | None = None) -> Counter[Mark]:
    """The markers that redaction added to a value, as against those that it had already."""
    return _count(redacted, limit) - _count(original, limit)


def _count(value: Any, limit: int | None) -> Counter[Mark]:
    marks = (mark for text in _texts(value, "") for _, mark in marks_in(text))
    return Counter(itertools.islice(marks, limit))


def _texts(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, str):
        if "redacted" in value:
            yield with_key(key, value)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)


def with_key(key: str, text: str) -> str:
    """A member that is only the marker is known by its key, as it would be in JSON text."""
    whole_text = key in ("", "text", "content", "stdout", "stdin")
    return f"{key}: {text}" if text.strip() == "[redacted]" and not whole_text else text
