"""The `[host]` table, and what the environment adds to it."""

import math
import os
from pathlib import Path
from typing import Any, Self

import attrs

from .._model.errors import HookhostError
from .._model.text import is_name, new_id
from .._model.values import freeze
from .file import STORE_VARIABLE, ConfigFile, data_dir

StoreLocation = Path | str | None
"""A SQLite file, a PostgreSQL URL, or None for memory."""

_PROCESS_SESSION = new_id()


def positive(_owner: object, field: "attrs.Attribute[Any]", value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{field.name} must be a finite number above 0.")


def _name(_owner: object, field: "attrs.Attribute[Any]", value: str) -> None:
    if not is_name(value):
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
    hook_timeout: float = attrs.field(default=10.0, validator=positive)
    tool_timeout: float = attrs.field(default=300.0, validator=positive)
    drain_timeout: float = attrs.field(default=10.0, validator=positive)
    max_calls: int = attrs.field(default=1024, validator=positive)
    max_programs: int = attrs.field(default=16, validator=positive)
    path: tuple[Path, ...] = ()
    http: dict[str, Any] = attrs.field(factory=dict, repr=False)


@attrs.frozen
class Config:
    """The config file and the environment, read together."""

    file: ConfigFile
    host: HostSettings
    dev: bool
    session: str
    store: StoreLocation = attrs.field(repr=False)

    @classmethod
    def resolve(cls, file: ConfigFile, actor: str | None = None) -> Self:
        for layer in file.layers if file.site else ():  # So that a fault names its own file.
            layer.settings("host", HostSettings)
        host: HostSettings = file.settings("host", HostSettings)
        if site := file.site:
            for layer in site.origins.get("host.path", ()):  # It starts from that file's folder.
                host = attrs.evolve(host, path=layer.settings("host.path", tuple[Path, ...]))
            if actor not in (None, host.actor) and not site.is_free("host.actor", file.user):
                site.ignore("host.actor", "--actor")
                actor = None
        try:
            host = host if actor is None else attrs.evolve(host, actor=actor)
        except ValueError as error:
            raise HookhostError(f"The {error}") from None
        if os.environ.get("HOOKHOST_DEV") == "1" and not host.allow_dev:
            raise HookhostError("HOOKHOST_DEV=1 is set, and [host] allow_dev forbids it. Unset it.")
        session = freeze(os.environ.get("HOOKHOST_SESSION") or _PROCESS_SESSION)
        if len(session) > 256:
            raise HookhostError("HOOKHOST_SESSION is over 256 characters. Use a shorter name.")
        return cls(file, host, _is_dev(file), session, store_location(file))


def _is_dev(file: ConfigFile) -> bool:
    if os.environ.get("HOOKHOST_DEV") != "1":
        return False
    if file.site and not all(site.value("host.allow_dev") is True for site in file.site.sites):
        file.site.ignore("host.allow_dev", "HOOKHOST_DEV=1")
        return False
    return True


def store_location(file: ConfigFile) -> StoreLocation:
    """Where the store is. No other setting has to be valid for this."""
    if _is_dev(file):
        return None
    named = os.environ.get(STORE_VARIABLE)
    override = Path(named).expanduser().absolute() if named and "://" not in named else named
    if file.site is None:
        return override or _configured_store(file)
    from .site_store import store_under

    return store_under(file.site, override, lambda: _configured_store(file))


def _configured_store(file: ConfigFile) -> StoreLocation:
    named: str | None = file.settings("host.store", str | None)
    if named is None:
        # The key may be misspelt, and the default store would then be the wrong one.
        file.check_keys("host", attrs.fields_dict(HostSettings))
        return data_dir() / "hookhost.db"
    if named == ":memory:":
        return None
    return named if "://" in named else file.folder_of("host.store") / Path(named).expanduser()
