"""Finds and reads the one TOML file."""

import codecs
import math
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from ._errors import HookhostError
from ._settings import structure

MAX_CONFIG_BYTES = 4 * 2**20
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


def _positive(_owner: object, field: "attrs.Attribute[Any]", value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{field.name} must be a finite number above 0.")


def _name(_owner: object, field: "attrs.Attribute[Any]", value: str) -> None:
    if not (value.strip() and len(value) <= 256 and value.isprintable()):
        raise ValueError(f"{field.name} must be 1 to 256 printable characters.")


@attrs.frozen(kw_only=True)
class HostSettings:
    """The `[host]` table."""

    actor: str = attrs.field(default="mcp-user", validator=_name)
    groups: tuple[str, ...] = ()
    store: str | None = attrs.field(default=None, repr=False)
    disable: tuple[str, ...] = ()
    external_tools: tuple[str, ...] = ()
    allow_dev: bool = True
    hook_timeout: float = attrs.field(default=10.0, validator=_positive)
    tool_timeout: float = attrs.field(default=300.0, validator=_positive)
    drain_timeout: float = attrs.field(default=10.0, validator=_positive)
    max_calls: int = attrs.field(default=1024, validator=_positive)
    max_programs: int = attrs.field(default=16, validator=_positive)
    path: tuple[Path, ...] = ()
    http: dict[str, Any] = attrs.field(factory=dict, repr=False)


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
class Config:
    """The tables as written. `${NAME}` is read only when a table is used."""

    tables: dict[str, dict[str, Any]] = attrs.field(repr=False)
    path: Path | None
    base: Path

    @classmethod
    def load(cls, source: ConfigSource) -> "Config":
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
        return cls(tables, path, base)

    def settings(self, name: str, kind: Any) -> Any:
        """The table `name` as an object of type `kind`."""
        return self.structure(_expand(self.tables.get(name, {}), name), kind, name)

    def structure(self, table: dict[str, Any], kind: Any, where: str) -> Any:
        try:
            return structure(table, kind, where, self.base)
        except HookhostError as error:
            raise HookhostError(f"{self.path or 'config'}: {error}") from None

    def variables(self) -> set[str]:
        """The environment variables that the file reads."""
        return {name for escaped, name in _VARIABLE.findall(repr(self.tables)) if not escaped}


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
    # Windows PowerShell 5 writes UTF-16 with `>`, and Notepad may add a BOM.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise HookhostError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        hint = " Write Windows paths in 'single quotes'." if re.search(r'"\w:\\\w', text) else ""
        raise HookhostError(f"{path} is not valid TOML: {error}.{hint}") from None


def _expand(value: Any, where: str) -> Any:
    def lookup(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            raise HookhostError(
                f"{where} reads the environment variable {match[2]}, which is not set. Set it, "
                f"or write ${match[0]} for the text itself."
            )
        return os.environ[match[2]]

    if isinstance(value, str):
        return _VARIABLE.sub(lookup, value)
    if isinstance(value, list):
        return [_expand(item, where) for item in value]
    if isinstance(value, dict):
        return {key: _expand(item, f"{where}.{key}") for key, item in value.items()}
    return value
