"""One TOML file: the user's config or a site's."""

import contextlib
import hashlib
import re
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import attrs

from .._model.errors import HookhostError
from .._model.text import decode_text
from .structure import build, class_of, hints_of, structure
from .variables import Unset, UnsetPath, expand

MAX_CONFIG_BYTES = 4 * 2**20
Tables = dict[str, dict[str, Any]]


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@attrs.frozen(eq=False)
class Layer:
    """The tables as written. `${NAME}` is read only when a table is used."""

    tables: Tables = attrs.field(repr=False)
    path: Path | None
    base: Path
    digest: str | None = None
    unset: list[Unset] | None = None
    """If it is a list, a key whose variable is not set fails only when used, and is noted here."""

    def __attrs_post_init__(self) -> None:
        for name, table in self.tables.items():
            if not isinstance(table, dict):
                raise HookhostError(
                    f"{self.path or 'config'}: {name!r} must be a table. Put keys under [host] or "
                    "under the name of a plugin."
                )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises `OSError` if the file cannot be read."""
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise HookhostError(
                f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB. Is it the right file?"
            )
        text = decode_text(data, path)
        try:
            tables = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            has_drive = re.search(r'"\w:\\\w', text)
            hint = " Write Windows paths in 'single quotes'." if has_drive else ""
            raise HookhostError(f"{path} is not valid TOML: {error}.{hint}") from None
        return cls(tables, path, path.parent, _digest(data))

    @property
    def is_empty(self) -> bool:
        """Whether its file had no bytes when it was read."""
        return self.digest == _digest(b"")

    def value(self, key: str) -> Any:
        """What is written at a dotted key, or None."""
        value: Any = self.tables.get(key)  # A plugin's name may have a dot in it.
        if value is None:
            value = self.tables
            for part in key.split("."):
                value = value.get(part) if isinstance(value, dict) else None
        return value

    def settings(self, key: str, kind: Any) -> Any:
        """The table or value at a dotted key, as an object of type `kind`."""
        if (value := self.value(key)) is None and type(None) not in typing.get_args(kind):
            value = {}
        with self.blamed():
            if isinstance(value, dict) and (cls := class_of(kind)):
                return build(cls, self.fields(key, value, cls), key)
            return structure(expand(value, key), kind, key, self.base)

    def fields(self, key: str, table: Any, cls: type) -> dict[str, Any]:
        """The values that a table gives to the fields of a settings class."""
        values = {}
        for name, hint in hints_of(table, cls, key).items():
            where = f"{key}.{name}"
            try:
                values[name] = structure(expand(table[name], where), hint, where, self.base)
            except Unset as error:
                if self.unset is None:
                    raise
                self.unset.append(unset := Unset(f"{self.path or 'config'}: {error}"))
                values[name] = UnsetPath(table[name]) if hint in (Path, Path | None) else unset
        return values

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except HookhostError as error:
            place = f"{self.path or 'config'}: "
            raise HookhostError(place + str(error).removeprefix(place)) from None
