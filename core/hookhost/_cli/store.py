"""`hookhost store`."""

from pathlib import Path

import click

from .._model.errors import HookhostError
from .._store import transfer
from .._store.store import Store
from .helpers import pass_store
from .terminal import echo, progress


def _sqlite_file(opened: Store) -> Path:
    if opened.path is None:
        raise HookhostError("[host] store is not a SQLite file. For PostgreSQL, use pg_dump.")
    if not opened.path.is_file():
        raise HookhostError(f"There is no store at {opened.path}. Check [host] store.")
    return opened.path


@click.group()
def store() -> None:
    """Back up a SQLite store, or copy it to PostgreSQL. `hookhost restore` brings one back."""


@store.command()
@click.argument("file", type=click.Path(path_type=Path))
@pass_store
async def backup(opened: Store, file: Path) -> None:
    """Write a consistent copy of the store to a new FILE. Servers may keep running."""
    with progress("Backing up") as show:
        transfer.backup(_sqlite_file(opened), file.absolute(), show)
    echo(f"Wrote {file}. Keep it as private as the store. It lacks the signing key.")


@store.command()
@click.argument("url")
@pass_store
async def copy(opened: Store, url: str) -> None:
    """Copy every table to the empty PostgreSQL database at URL. Stop the servers first."""
    with progress("Copying") as show:
        counts = transfer.copy(_sqlite_file(opened), url, show)
    echo(
        f"Copied {sum(counts.values())} rows in {len(counts)} tables. Now set [host] store to that "
        "URL, and give every replica the same keys."
    )
