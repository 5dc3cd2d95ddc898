"""`${NAME}` in the config's strings."""

import errno
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from .._model.errors import HookhostError

# `${NAME}`, and the forms that people copy from a client's file: `${env:NAME}`, `${NAME:-text}`.
_VARIABLE = re.compile(
    r"\$(?P<escaped>\$?)\{(?P<env>env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)"
    r"(?P<rest>[-:=?+](?:[^{}]|\{[^{}]*\})*)?\}"
)
_SCRIPT_FOLLOWS = re.compile(r"-[a-z]*[ce]|--eval|-Command")


class Unset(HookhostError):
    """A value reads a variable that is not set."""

    def raise_on_use(self, _settings: object) -> NoReturn:
        raise self


class UnsetPath(type(Path())):  # type: ignore[misc]
    """Stands in for such a path. Every use of it fails as that of a missing file does."""

    def __fspath__(self) -> NoReturn:
        raise FileNotFoundError(errno.ENOENT, "its environment variable is not set", str(self))


def _references(text: str, is_script: bool) -> Iterator[re.Match[str]]:
    """In a script, such as the word after `sh -c`, the longer forms are the interpreter's."""
    found = _VARIABLE.finditer(text)
    return (match for match in found if not (is_script and (match["env"] or match["rest"])))


def _with_scripts_marked(items: list[Any]) -> Iterator[tuple[Any, bool]]:
    for before, item in itertools.pairwise(["", *items]):
        yield item, isinstance(before, str) and bool(_SCRIPT_FOLLOWS.fullmatch(before))


def variables_in(value: Any, is_script: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        for match in _references(value, is_script):
            if not match["escaped"]:
                yield from (match["name"], *variables_in(match["rest"]))
    elif isinstance(value, list):
        for item, script in _with_scripts_marked(value):
            yield from variables_in(item, script)
    elif isinstance(value, dict):
        for item in value.values():
            yield from variables_in(item)


def expand(value: Any, where: str, is_script: bool = False) -> Any:
    if isinstance(value, str):
        for match in reversed(list(_references(value, is_script))):
            value = value[: match.start()] + _look_up(match, where) + value[match.end() :]
    elif isinstance(value, list):
        return [expand(item, where, script) for item, script in _with_scripts_marked(value)]
    elif isinstance(value, dict):
        return {key: expand(item, f"{where}.{key}") for key, item in value.items()}
    return value


def escape(text: str) -> str:
    """What `expand` turns back into this text."""
    return _VARIABLE.sub(r"$\g<0>", text)


def _look_up(match: re.Match[str], where: str) -> str:
    name, rest = match["name"], match["rest"]
    if match["escaped"]:
        return match[0][1:]
    if rest and rest.startswith(":-"):
        return os.environ.get(name) or str(expand(rest[2:], where))
    if rest:  # The rest is not quoted: it may be a secret.
        raise HookhostError(
            f"{where} has ${{{name}{rest[0]}...}}, which hookhost cannot expand. Write ${{NAME}} "
            "or ${NAME:-fallback}, or double the $ for the text itself."
        )
    if name not in os.environ:
        raise Unset(
            f"{where} reads the environment variable {name}, which is not set. Set it, "
            f"or write ${match[0]} for the text itself."
        )
    return os.environ[name]
