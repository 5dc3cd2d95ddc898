"""Finds the user's config and the site's, and reads them as one."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs

from .._model.errors import HookhostError
from .layer import Layer, Tables
from .site_files import read_sites
from .structure import check_keys
from .variables import Unset, variables_in

if TYPE_CHECKING:
    from .layers import Layers

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None
Edit = Callable[[dict[str, Any]], dict[str, Any]]
STORE_VARIABLE = "HOOKHOST_RECEIPT_DB"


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
    """The user's file, under the site's if there is one."""

    tables: Tables = attrs.field(repr=False)
    """Every table that any file has. Under a site, only `host` has the values that hold."""
    user: Layer
    source: str
    """What names this config in records: its file's place, whether or not a file is there."""
    site: "Layers | None" = None
    earlier: Mapping[str, "ConfigFile"] = attrs.field(factory=dict, repr=False)
    """For each table whose edits need a restart, the version that stays in force."""

    @classmethod
    def load(
        cls,
        source: ConfigSource,
        enable: Iterable[str] = (),
        edit: Edit | None = None,
        *,
        site: bool = True,
        lenient: bool = False,
    ) -> Self:
        """Read a file, or take its tables. Each plugin in `enable` gets at least an empty one.

        `edit` makes the changes that the command line asks for. With `lenient`, a variable that
        is not set is an error only where its value is used.
        """
        unset: list[Unset] | None = [] if lenient else None
        sites = [attrs.evolve(layer, unset=unset) for layer in read_sites()] if site else []
        if isinstance(source, Mapping):
            user, name = Layer(dict(source), None, Path.cwd()), "a config given in code"
        else:
            place, named = config_path(source)
            present = named or os.path.lexists(place)
            user, name = _read(place) if present else Layer({}, None, place.parent), str(place)
        offered = [_offered(layer.tables, edit) for layer in sites]
        tables: Tables = user.tables | {name: {} for name in enable if name not in user.tables}
        user = attrs.evolve(user, tables=edit(tables) if edit else tables, unset=unset)
        if not sites:
            return cls(user.tables, user, name)
        from .layers import Layers

        held = Layers(sites, user, offered)
        return cls(held.tables(), user, name, held)

    @property
    def path(self) -> Path | None:
        return self.user.path

    @property
    def layers(self) -> list[Layer]:
        return self.site.layers if self.site else [self.user]

    def settings(self, key: str, kind: Any) -> Any:
        """The table or value at a dotted key, as an object of type `kind`."""
        name = key if key in self.tables else key.partition(".")[0]
        if name in self.earlier:
            return self.earlier[name].settings(key, kind)
        if name == "host":
            writer = self.site.layer_of(key) if self.site and key != name else None
            return attrs.evolve(writer or self.user, tables=self.tables).settings(key, kind)
        return (self.site or self.user).settings(key, kind)

    def folder_of(self, key: str) -> Path:
        """The folder of the file that a dotted key's value comes from."""
        if self.site is None:
            return self.user.base
        return self.site.origins.get(key, [self.site.layer_of(key) or self.user])[-1].base

    def version_of(self, name: str) -> str:
        """Text that changes whenever a table's settings may, even if only its keys' order does."""
        if name in self.earlier:
            return self.earlier[name].version_of(name)
        if self.site is None or name == "host":
            return repr(self.tables.get(name, {}))
        return repr([(f.path, f.tables.get(name), f.tables.get("site")) for f in self.layers])

    def check_keys(self, table: str, known: Collection[str]) -> None:
        check_keys(self.tables.get(table, {}), known, table)

    def variables(self) -> set[str]:
        """The environment variables that the files read."""
        return {name for layer in self.layers for name in variables_in(layer.tables)}


def check_not_emptied(file: Layer) -> None:
    """Raise if the file was empty and had content at the last check, as after a failed save."""
    if (path := file.path) is None:
        return
    seen = data_dir() / "configs" / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    with contextlib.suppress(OSError):
        if not file.is_empty:
            data_dir().mkdir(0o700, parents=True, exist_ok=True)
            seen.parent.mkdir(exist_ok=True)
            seen.touch()
        elif seen.exists():
            raise HookhostError(
                f"The config {path} has become empty. Restore it or, for no rules, leave a comment "
                "in it."
            )


def _offered(tables: Tables, edit: Edit | None) -> Tables:
    """A site's tables after the edit. `Layers` uses them only to leave out the site's tools."""
    if edit is None:
        return tables
    import copy

    for_a_site: Edit = getattr(edit, "for_a_site", edit)
    return for_a_site(copy.deepcopy(tables))


def _read(path: Path) -> Layer:
    try:
        return Layer.read(path)
    except OSError as error:
        raise HookhostError(
            f"Cannot read the config {path}: {error.strerror}. Check the path, or write a new "
            "file with `hookhost init`."
        ) from None
