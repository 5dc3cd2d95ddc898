"""JSON as Cedar values. Nothing is dropped or rounded, as that could take a call past a forbid."""

import itertools
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

MAX_VALUES = 20_000
MAX_DEPTH = 32
_ESCAPES = frozenset({"__entity", "__extn", "__expr"})
_LONG = 2**63


class Unfit(Exception):
    """A value that Cedar cannot be given. The message quotes no content."""


def to_cedar(record: Mapping[str, Any], *, decimals: bool = False) -> Any:
    """Cedar's JSON form of a record. With `decimals`, whole numbers become decimals too."""
    return _convert(record, decimals, itertools.count(1), 0)


def _convert(value: Any, decimals: bool, count: Iterator[int], depth: int) -> Any:
    if next(count) > MAX_VALUES or depth > MAX_DEPTH:
        raise Unfit(f"more than {MAX_VALUES} values, or values over {MAX_DEPTH} deep")
    if isinstance(value, (str, bool)):
        return value
    if isinstance(value, list):
        return [_convert(item, decimals, count, depth + 1) for item in value]
    if isinstance(value, dict):
        if reserved := _ESCAPES.intersection(value):
            raise Unfit(f"the key {min(reserved)}, which Cedar reserves")
        return {key: _convert(item, decimals, count, depth + 1) for key, item in value.items()}
    return _opaque("null") if value is None else _number(value, decimals)


def _number(value: float, decimals: bool) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and not decimals and -_LONG <= value < _LONG:
        return value
    exact = Decimal(repr(value))
    if not exact.is_finite():
        raise Unfit("a number that is NaN or infinite")
    top, bottom = exact.as_integer_ratio()
    scaled, rest = divmod(top * 10_000, bottom)  # A Cedar decimal is a long of ten-thousandths.
    if not rest and -_LONG <= scaled < _LONG:
        return {"__extn": {"fn": "decimal", "arg": f"{exact:.4f}"}}
    return _opaque(repr(value))


def _opaque(text: str) -> Any:
    """Equal only to itself, and an error in any other comparison."""
    return {"__entity": {"type": "Json", "id": text}}
