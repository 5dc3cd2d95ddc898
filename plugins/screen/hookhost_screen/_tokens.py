"""Finds tokens by their providers' shapes."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import re2

from ._shapes import SHAPES, Shape, literal
from ._text import Span, compile_bytes
from ._values import is_wordy

_BY_PREFIX = [(prefix.encode(), shape) for shape in SHAPES for prefix in shape.prefixes.split()]
# A colour code or a percent escape may end in a letter, and still comes before a word.
_INSIDE_WORD = re.compile(rb"(?<!%[0-9A-F])(?:[A-Za-ln-z0-9]|(?<![\[\d])m)\Z")
_INSIDE_BASE64 = re.compile(rb"[A-Za-z0-9+/]{32}\Z")
_PHRASE = re.compile(r"(?:(?:[A-Z]?[a-z]++|[A-Z]*+)\d*+[._/-])++(?:[A-Z]?[a-z]++|[A-Z]*+)\d*+")
_BLANKED = re.compile(r"[xX]{8}|0{16}")


@functools.cache
def _pattern(prefix: bytes, shape: Shape) -> Any:
    return compile_bytes(shape.lead + literal(prefix.decode()) + shape.body)


@functools.cache
def _prefixes() -> Any:
    prefixes = re2.Set.SearchSet()
    for prefix, _ in _BY_PREFIX:
        prefixes.Add(literal(prefix.decode()))
    prefixes.Compile()
    return prefixes


def tokens(data: bytes) -> Iterator[Span]:
    for index in _prefixes().Match(data) or ():
        prefix, shape = _BY_PREFIX[index]
        for match in _pattern(prefix, shape).finditer(data):
            start, end = match.span()
            body = data[start + len(prefix) : end].decode(errors="replace")
            if not (_by_chance(prefix, data[max(0, start - 32) : start]) or _is_example(body)):
                yield start, end


def _by_chance(prefix: bytes, before: bytes) -> bool:
    """A short or plain prefix turns up in other words, and in encoded images."""
    plain = prefix.replace(b"/", b"").isalnum()
    if plain and _INSIDE_BASE64.search(before) and not is_wordy(before.decode(errors="replace")):
        return True
    return (plain or len(prefix) < 4) and _INSIDE_WORD.search(before) is not None


def _is_example(body: str) -> bool:
    blanked = _BLANKED.search(body) and len(set(body)) < 16
    return bool(blanked) or (_PHRASE.fullmatch(body) is not None and is_wordy(body))
