"""Turns a TOML table into a typed settings object, strictly.

Converters such as cattrs would read "false" as true and 1 as "1", and cost a short-lived
process more to import than the whole of its work.
"""

import collections.abc as abc
import enum
import inspect
import types
import typing
from pathlib import Path
from typing import Any

from .._model.errors import HookhostError, suggest
from .variables import Unset

_WORDS = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class _WrongType(HookhostError):
    pass


def structure(value: Any, hint: Any, where: str, base: Path) -> Any:
    """Build `hint` from `value`. `where` is its dotted key, and paths are relative to `base`."""
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or hint is object:
        return value
    if origin in (typing.Union, types.UnionType):
        return _first_fit(value, args, where, base)
    if origin is typing.Literal or isinstance(hint, enum.EnumType):
        for option in args or hint:
            if getattr(option, "value", option) == value:
                return option
        choices = ", ".join(repr(getattr(option, "value", option)) for option in args or hint)
        raise _WrongType(f"{where} must be one of {choices}.")
    if hint is Path:
        if "\0" in _expect(str(value) if isinstance(value, Path) else value, str, where):
            raise HookhostError(f"{where} holds a NUL character.")
        return base / Path(value).expanduser()
    if hint is float and type(value) is int:
        return float(value)
    if hint in (str, int, float, bool):
        return _expect(value, hint, where)
    if origin in (list, tuple, set, frozenset, abc.Sequence):
        items = _expect(list(value) if isinstance(value, tuple) else value, list, where)
        inner = args[0] if args else Any
        built = [structure(item, inner, f"{where}[{n}]", base) for n, item in enumerate(items)]
        return tuple(built) if origin is abc.Sequence else origin(built)
    if origin in (dict, abc.Mapping):
        inner = args[1] if args else Any
        table = _expect(value, dict, where)
        return {key: structure(item, inner, f"{where}.{key}", base) for key, item in table.items()}
    if class_of(hint):
        hints = hints_of(value, hint, where).items()
        fields = {key: structure(value[key], of, f"{where}.{key}", base) for key, of in hints}
        return build(hint, fields, where)
    if isinstance(hint, type) and isinstance(value, hint):  # TOML's own dates and times.
        return value
    raise _WrongType(f"{where} cannot be read as {getattr(hint, '__name__', hint)}.")


def _expect(value: Any, kind: type, where: str) -> Any:
    if type(value) is not kind:  # The value is not quoted: it may be a secret.
        found = _WORDS.get(type(value), type(value).__name__)
        raise _WrongType(f"{where} must be {_WORDS[kind]}, not {found}.")
    return value


def _first_fit(value: Any, options: tuple[Any, ...], where: str, base: Path) -> Any:
    if value is None and type(None) in options:
        return None
    failures = []
    for option in options:
        if option is not type(None):
            try:
                return structure(value, option, where, base)
            except _WrongType as error:
                failures.append(str(error))
    raise _WrongType(" Or: ".join(failures))


def check_keys(table: dict[str, Any], known: abc.Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise HookhostError(f"Unknown key {where}.{key}.{suggest(key, known)}")


def class_of(hint: Any) -> type | None:
    """The settings class that a hint such as `Settings | None` names, if it names just one."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    first, *more = [h for h in typing.get_args(hint) if h is not type(None)] if is_union else [hint]
    is_class = hasattr(first, "__attrs_attrs__") or hasattr(first, "__dataclass_fields__")
    return first if is_class and not more else None


def hints_of(table: Any, kind: type, where: str) -> dict[str, Any]:
    """The type of each key that the table has."""
    check_keys(_expect(table, dict, where), inspect.signature(kind).parameters, where)
    hints = typing.get_type_hints(kind) if table else {}
    return {key: hints.get(key, Any) for key in table}


def build(kind: type, values: dict[str, Any], where: str) -> Any:
    """The object. Where a value is `Unset`, reading that attribute raises it."""
    unset = {key: value for key, value in values.items() if isinstance(value, Unset)}
    for key, parameter in inspect.signature(kind).parameters.items():
        if parameter.default is parameter.empty and key not in values:
            raise HookhostError(f"{where} needs the key {key!r}.")
    try:
        made = kind(**{key: value for key, value in values.items() if key not in unset})
    except (ValueError, TypeError, HookhostError) as error:
        cause = HookhostError(f"{where}: {error.args[0] if error.args else repr(error)}")
        raise next(iter(unset.values()), cause) from None
    if unset:
        failing = {key: property(error.raise_on_use) for key, error in unset.items()}
        lacking = type(kind.__name__, (kind,), {"__slots__": (), **failing})
        object.__setattr__(made, "__class__", lacking)
    return made
