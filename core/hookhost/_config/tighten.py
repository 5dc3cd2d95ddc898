"""The ways in which a settings class may say, in `tightens`, that a user can change a key."""

import dataclasses
from fnmatch import fnmatchcase
from typing import Any

import attrs

from .._model.errors import HookhostError

REQUIRED, UNKNOWN = object(), object()


def default_of(cls: Any, name: str) -> Any:
    if attrs.has(cls):
        default: Any = next(field for field in attrs.fields(cls) if field.alias == name).default
        if hasattr(default, "takes_self"):
            return UNKNOWN if default.takes_self else default.factory()
        return REQUIRED if default is attrs.NOTHING else default
    field = cls.__dataclass_fields__[name]
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return REQUIRED if field.default is dataclasses.MISSING else field.default


def tighten(rule: Any, held: Any, wanted: Any) -> tuple[Any, bool]:
    """The value that holds, and whether it grants all that was wanted."""
    if callable(rule):
        return (value := rule(held, wanted)), value == wanted
    if rule not in ("site", "free", "more", "less"):
        raise HookhostError(f"`tightens` cannot have {rule!r}. See the page on the site config.")
    lists = (list, tuple, set, frozenset)
    if rule in ("more", "less") and isinstance(held, lists) and isinstance(wanted, lists):
        if rule == "more":
            return type(wanted)([*held, *(item for item in wanted if item not in held)]), True
        inside = [item for item in wanted if _is_among(item, held)]
        narrower = [item for item in held if item not in inside and _is_among(item, wanted)]
        return type(wanted)([*inside, *narrower]), len(inside) == len(wanted)
    if rule in ("more", "less") and all(isinstance(n, int | float) for n in (held, wanted)):
        return (value := (max if rule == "more" else min)(held, wanted)), value == wanted
    return held, held == wanted


def _is_among(item: Any, others: Any) -> bool:
    """Whether one of the others is the item or, as a glob, matches all that the item could."""
    if item in others:
        return True
    globs = [g for g in others if isinstance(g, str) and "?" not in g and "[" not in g]
    is_plain = isinstance(item, str) and "[" not in item
    return "*" in globs or (is_plain and any(fnmatchcase(item, glob) for glob in globs))
