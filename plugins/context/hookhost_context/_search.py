"""Ranks facts against a query with BM25.

There is no index: each fact has its words sealed beside it, and a search opens those it may read.
So erasure has nothing else to find, and no statistic ever includes a forbidden fact.
"""

import collections
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

MAX_TERMS = 32
_K1, _B = 1.2, 0.75
_ACCENT = re.compile("[\u0300-\u036f]")
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=\w{4})(ing|ed|es|s)$")


def leaves(value: Any, *, keys: bool = False) -> Iterator[Any]:
    """Every string, number and boolean in a JSON value."""
    if isinstance(value, dict):
        yield from value if keys else ()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, keys=keys)
    elif value is not None:
        yield value


def _split(text: str) -> list[str]:
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold())


def words_of(data: Any) -> bytes:
    """The words of keys and values, each with a space of its own on both sides."""
    text = " ".join(map(str, leaves(data, keys=True)))
    return "".join(f" {word} " for word in _split(text)).encode()


def rank(query: str, facts: Iterable[tuple[str, bytes]]) -> list[tuple[float, str]]:
    """Scores and ids, best first. A term of four letters or more matches as a prefix."""
    terms = [
        (f" {_ENDING.sub('', word)}" if len(word) >= 4 and word.isalpha() else f" {word} ").encode()
        for word in _split(query)
    ]
    terms = list(dict.fromkeys(terms))[:MAX_TERMS]
    # Facts of the same length with the same counts share a score, so it is worked out once.
    alike: dict[tuple[int, ...], list[str]] = collections.defaultdict(list)
    for fact_id, words in facts:
        alike[len(words), *map(words.count, terms)].append(fact_id)
    total = sum(map(len, alike.values()))
    size = sum(shape[0] * len(ids) for shape, ids in alike.items())
    weights = []
    for n in range(1, len(terms) + 1):
        holders = sum(len(ids) for shape, ids in alike.items() if shape[n])
        weights.append(math.log(1 + (total - holders + 0.5) / (holders + 0.5)))
    ranked: list[tuple[float, str]] = []
    for (length, *counts), ids in alike.items():
        if any(counts):
            damping = _K1 * (1 - _B + _B * length * total / size)
            parts = (
                w * n * (_K1 + 1) / (n + damping) for w, n in zip(weights, counts, strict=True)
            )
            ranked += zip(itertools.repeat(sum(parts)), ids)
    return sorted(ranked, reverse=True)
