"""Finds and reads the one TOML file."""

import itertools
import os
import re
import tomllib
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from .._model.errors import HookhostError
from .._model.text import decode_text
from .structure import check_keys, structure

MAX_CONFIG_BYTES = 4 * 2**20
# `${NAME}`, and the forms that people copy from a client's file: `${env:NAME}`, `${NAME:-text}`.
_VARIABLE = re.compile(
    r"\$(?P<escaped>\$?)\{(?P<env>env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)"
    r"(?P<rest>[-:=?+](?:[^{}]|\{[^{}]*\})*)?\}"
)
_SCRIPT_FOLLOWS = re.compile(r"-[a-z]*[ce]|--eval|-Command")

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None
Edit = Callable[[dict[str, Any]], dict[str, Any]]


def _folder(kind: str) -> Path:
    if home := os.environ.get("HOOKHOST_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return Path(getattr(platformdirs, kind)("hookhost", appauthor=False))


def data_dir() -> Path:
    """Where the store and keys go by default."""
    return _folder("user_data_dir")


def config_path(named: str | os.PathLike[str] | None) -> tuple[Path, bool]:
    """The config file's place, and whether somebody named it."""
    if named := named or os.environ.get("HOOKHOST_CONFIG"):
        return Path(named).expanduser().absolute(), True
    return _folder("user_config_dir") / "hookhost.toml", False


@attrs.frozen
class ConfigFile:
    """The tables as written. `${NAME}` is read only when a table is used."""

    tables: dict[str, dict[str, Any]] = attrs.field(repr=False)
    path: Path | None
    base: Path

    @classmethod
    def load(
        cls, source: ConfigSource, enable: Iterable[str] = (), edit: Edit | None = None
    ) -> Self:
        """Read a file, or take its tables. Each plugin in `enable` gets at least an empty one.

        `edit` makes the changes that the command line asks for.
        """
        if isinstance(source, Mapping):
            tables, path, base = dict(source), None, Path.cwd()
        else:
            place, named = config_path(source)
            present = named or os.path.lexists(place)
            tables, path, base = (
                _read(place) if present else {},
                place if present else None,
                place.parent,
            )
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise HookhostError(
                    f"{path or 'config'}: {name!r} must be a table. Put keys under [host] or "
                    "under the name of a plugin."
                )
        tables |= {name: {} for name in enable if name not in tables}
        return cls(edit(tables) if edit else tables, path, base)

    def settings(self, key: str, kind: Any) -> Any:
        """The table or value at a dotted key, as an object of type `kind`."""
        value: Any = self.tables.get(key)  # A plugin's name may have a dot in it.
        if value is None and key.partition(".")[0] in self.tables:
            value = self.tables
            for part in key.split("."):
                value = value.get(part) if isinstance(value, dict) else None
        if value is None and type(None) not in typing.get_args(kind):
            value = {}
        try:
            return structure(_expand(value, key), kind, key, self.base)
        except HookhostError as error:
            raise HookhostError(f"{self.path or 'config'}: {error}") from None

    def check_keys(self, table: str, known: Collection[str]) -> None:
        check_keys(self.tables.get(table, {}), known, table)

    def variables(self) -> set[str]:
        """The environment variables that the file reads."""
        return set(_variables(self.tables))


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise HookhostError(
            f"Cannot read the config {path}: {error.strerror}. Check the path, or write a new "
            "file with `hookhost init`."
        ) from None
    if len(data) > MAX_CONFIG_BYTES:
        raise HookhostError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB. Is it the right file?")
    text = decode_text(data, path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = " Write Windows paths in 'single quotes'." if re.search(r'"\w:\\\w', text) else ""
        raise HookhostError(f"{path} is not valid TOML: {error}.{hint}") from None


def _references(text: str, is_script: bool) -> Iterator[re.Match[str]]:
    """In a script, such as the word after `sh -c`, the longer forms are the interpreter's."""
    found = _VARIABLE.finditer(text)
    return (match for match in found if not (is_script and (match["env"] or match["rest"])))


def _with_scripts_marked(items: list[Any]) -> Iterator[tuple[Any, bool]]:
    for before, item in itertools.pairwise(["", *items]):
        yield item, isinstance(before, str) and bool(_SCRIPT_FOLLOWS.fullmatch(before))


def _variables(value: Any, is_script: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        for match in _references(value, is_script):
            if not match["escaped"]:
                yield from (match["name"], *_variables(match["rest"]))
    elif isinstance(value, list):
        for item, script in _with_scripts_marked(value):
            yield from _variables(item, script)
    elif isinstance(value, dict):
        for item in value.values():
            yield from _variables(item)


def _expand(value: Any, where: str, is_script: bool = False) -> Any:
    if isinstance(value, str):
        for match in reversed(list(_references(value, is_script))):
            value = value[: match.start()] + _look_up(match, where) + value[match.end() :]
    elif isinstance(value, list):
        return [_expand(item, where, script) for item, script in _with_scripts_marked(value)]
    elif isinstance(value, dict):
        return {key: _expand(item, f"{where}.{key}") for key, item in value.items()}
    return value


def _look_up(match: re.Match[str], where: str) -> str:
    name, rest = match["name"], match["rest"]
    if match["escaped"]:
        return match[0][1:]
    if rest and rest.startswith(":-"):
        return os.environ.get(name) or str(_expand(rest[2:], where))
    if rest:  # The rest is not quoted: it may be a secret.
        raise HookhostError(
            f"{where} has ${{{name}{rest[0]}...}}, which hookhost cannot expand. Write ${{NAME}} "
            "or ${NAME:-fallback}, or double the $ for the text itself."
        )
    if name not in os.environ:
        raise HookhostError(
            f"{where} reads the environment variable {name}, which is not set. Set it, "
            f"or write ${match[0]} for the text itself."
        )
    return os.environ[name]
