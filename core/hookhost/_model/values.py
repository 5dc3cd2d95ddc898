"""JSON values that cannot be changed."""

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

MAX_DEPTH = 100
MAX_VALUES = 100_000
# Python refuses to print or parse an integer of more than 4,300 digits.
_MAX_INT_BITS = 14_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def _refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("this value is frozen; work on copy.deepcopy() of it")


# These subclass dict and list. With tuples and proxies, a guard that compares with `["a"]` or
# tests `isinstance(value, list)` would silently get False, and let the call pass.
class FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Validated(dict[str, Any]):
    """Arguments as JSON for the guards, with the very values that they stand for.

    Validating again for the tool could give other values than the guards saw.
    """

    for_tool: dict[str, Any]
    generated = False
    """Whether a default factory may have made some of them, so that a repeat would differ."""


_IMMUTABLE = frozenset({type(None), bool, FrozenDict, FrozenList})


def freeze(value: Any, repairs: list[str] | None = None, depth: int = MAX_DEPTH) -> Any:
    """Return a frozen copy that any JSON encoder accepts.

    Lone surrogates become U+FFFD and numbers that JSON lacks become null; each such repair is
    named in `repairs`. Raises ValueError for what is not JSON at all or is nested too deeply.
    """
    kind = type(value)
    if kind in _IMMUTABLE or (kind is str and value.isascii()):
        return value
    if depth == 0 and isinstance(value, Mapping | list | tuple):
        raise ValueError(f"values are nested more than {MAX_DEPTH} deep")
    if kind is dict or kind is Validated:
        members = {}
        for key, item in value.items():  # Most keys and values are plain ASCII, and need no call.
            name = key if type(key) is str and key.isascii() else _key(key, repairs)
            plain = item.isascii() if type(item) is str else type(item) in _IMMUTABLE
            members[name] = item if plain else freeze(item, repairs, depth - 1)
        return FrozenDict(members)
    if isinstance(value, (list, tuple)):
        return FrozenList([freeze(item, repairs, depth - 1) for item in value])
    if kind is str:
        if not _SURROGATE.search(value):
            return value
        repair, value = "text with a lone surrogate", _SURROGATE.sub("\ufffd", value)
    elif kind is int or kind is float:
        if value.bit_length() <= _MAX_INT_BITS if kind is int else math.isfinite(value):
            return value
        repair, value = "a number that is NaN, infinite or too large", None
    elif isinstance(value, Mapping):
        return freeze(dict(value), repairs, depth)
    elif isinstance(value, str):
        return freeze(str.__str__(value), repairs)
    elif isinstance(value, int | float):
        return freeze(int(value) if isinstance(value, int) else float(value), repairs)
    else:
        raise ValueError(f"a value of type {kind.__name__} is not JSON")
    if repairs is not None:
        repairs.append(repair)
    return value


def _key(key: object, repairs: list[str] | None) -> Any:
    if not isinstance(key, str):
        raise ValueError(f"an object key of type {type(key).__name__} is not JSON")
    return freeze(key, repairs)


def too_many(value: Any) -> bool:
    """Whether it has more than `MAX_VALUES` values. Each costs several hooks time on the loop."""
    found = [value]
    for item in found:
        if isinstance(item, (dict, list, tuple)):
            found += item.values() if isinstance(item, dict) else item
            if len(found) > MAX_VALUES:
                return True
    return False


def with_missing(value: Any, earlier: Any) -> Any:
    """`value`, plus whatever keys only `earlier` has, at any depth."""
    if isinstance(value, dict) and isinstance(earlier, dict):
        return {**earlier, **{k: with_missing(v, earlier.get(k)) for k, v in value.items()}}
    if isinstance(value, list) and isinstance(earlier, list) and len(value) == len(earlier):
        return list(map(with_missing, value, earlier))
    return value


def thaw(value: Any) -> Any:
    """Return a deep copy made of plain dicts and lists."""
    if isinstance(value, dict):
        return {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list):
        return [thaw(item) for item in value]
    return value
