"""The `[host]` table, and what the environment adds to it."""

import math
import os
from pathlib import Path
from typing import Any, Self

import attrs

from .._model.errors import HookhostError
from .._model.text import is_name, new_id
from .._model.values import freeze
from .file import ConfigFile, data_dir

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
            for layer in site.origins.get("host.path", ()):
                host = attrs.evolve(host, path=layer.settings("host.path", tuple[Path, ...]))
            if actor not in (None, host.actor) and not _may_set(file, "host.actor", "--actor"):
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


def _may_set(file: ConfigFile, key: str, by: str) -> bool:
    """Whether a flag or a variable may stand in for a key."""
    if file.site and not file.site.is_free(key, file.user):
        file.site.ignore(key, by)
        return False
    return True


def store_location(file: ConfigFile) -> StoreLocation:
    """Where the store is. No other setting has to be valid for this."""
    if _is_dev(file):
        return None
    if not (override := os.environ.get("HOOKHOST_RECEIPT_DB")):
        return _configured_store(file)
    wanted = override if "://" in override else Path(override).expanduser().absolute()
    is_the_same = (
        file.site and file.site.layer_of("host.store") and _configured_store(file) == wanted
    )
    if is_the_same or _may_set(file, "host.store", "HOOKHOST_RECEIPT_DB"):
        return wanted
    return _configured_store(file)


def _configured_store(file: ConfigFile) -> StoreLocation:
    named: str | None = file.settings("host.store", str | None)
    writer = file.site.origins.get("host.store", [file.user])[-1] if file.site else file.user
    if named == ":memory:" and file.site and not file.site.is_open("host.store", writer):
        file.site.ignore("host.store", writer)
        file.site.origins.pop("host.store", None)
        named = None
    if named is None:
        # The key may be misspelt, and the default store would then be the wrong one.
        file.check_keys("host", attrs.fields_dict(HostSettings))
        return data_dir() / "hookhost.db"
    if named == ":memory:":
        return None
    return named if "://" in named else writer.base / Path(named).expanduser()
