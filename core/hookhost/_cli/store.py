"""`hookhost store`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import attrs
import click

from .._config import Config
from .._errors import HookhostError
from .._host import Host
from .._store import Store, transfer
from ..cli import _config, _config_option, echo


@contextlib.contextmanager
def open_store(named_config: str | None) -> Iterator[Store]:
    """The configured store, with no plugin loaded: a broken one must not block a revocation."""
    config = Config.load(_config(named_config))
    host = Host.__new__(Host)
    host._assemble(
        attrs.evolve(config, tables={"host": config.tables.get("host", {})}), (), installed=False
    )
    if host.store.in_memory:
        raise HookhostError("The store is in memory. Unset HOOKHOST_DEV, or set [host] store.")
    try:
        yield host.store
    finally:
        host.store._close()


def _sqlite_file(config: str | None) -> Path:
    with open_store(config) as opened:
        if opened.path is None:
            raise HookhostError("[host] store is not a SQLite file. For PostgreSQL, use pg_dump.")
        if not opened.path.is_file():
            raise HookhostError(f"There is no store at {opened.path}. Check [host] store.")
        return opened.path


@click.group()
def store() -> None:
    """Back up a SQLite store, or copy it to PostgreSQL."""


@store.command()
@click.argument("file", type=click.Path(path_type=Path))
@_config_option
def backup(file: Path, config: str | None) -> None:
    """Write a consistent copy of the store to a new FILE. Servers may keep running."""
    transfer.backup(_sqlite_file(config), file.absolute())
    echo(f"Wrote {file}. Keep it as private as the store. It lacks the signing key.")


@store.command()
@click.argument("url")
@_config_option
def copy(url: str, config: str | None) -> None:
    """Copy every table to the empty PostgreSQL database at URL. Stop the servers first."""
    counts = transfer.copy(_sqlite_file(config), url)
    echo(
        f"Copied {sum(counts.values())} rows in {len(counts)} tables. Now set [host] store to that "
        "URL, and give every replica the same keys."
    )
