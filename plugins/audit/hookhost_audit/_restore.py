"""`hookhost restore`: go on from a backup, under a new key, and say so in the log."""

import contextlib
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import click

from hookhost import HookhostError, Host
from hookhost.cli import confirm, echo, pass_host, progress

from . import _verify
from ._plugin import Audit

_PARTS = ("-shm", "-wal", "")


@click.command()
@click.argument("backup", required=False, type=click.Path(True, dir_okay=False, path_type=Path))
@pass_host(only=["audit"])
async def restore(host: Host, backup: Path | None) -> int:
    """Make BACKUP the store, and keep the present files in a folder beside it.

    Without BACKUP, go on from the store as it is, such as a PostgreSQL database that you have
    restored. Either way the log is verified, gets a new key, and records the restore.
    """
    audit: Audit = host.plugins["audit"]
    if host.store.in_memory or (backup and host.store.path is None):
        raise HookhostError(
            "[host] store is not a SQLite file. For PostgreSQL, load the dump into a new database, "
            "set [host] store to that, and run `hookhost restore` with no file."
        )
    if not confirm(
        f"Go on from {backup or 'the store as it is'}? Tokens that were revoked, limits that were "
        "spent and data that was erased since then will be back."
    ):
        return 1
    with contextlib.ExitStack() as undo:
        aside = None
        if backup and host.store.path:
            aside = undo.enter_context(_swapped(Path(os.path.realpath(host.store.path)), backup))
        try:
            with progress("Verifying") as show:
                await host.store.read(lambda t: _verify.verify(t, audit._log, progress=show))
            size, key = await host.store.write(lambda t: audit._log.restore(t, audit._who()))
        except _verify.NoLog:
            raise HookhostError("That store has no audit log, so nothing was restored.") from None
        finally:
            await host.store.close()
    echo(f"The log goes on after its first {size:,} records, with the key:\n{key.verifier.text}")
    if aside:
        echo(f"The earlier files are in {aside}. Keep them together.")
    return 0


@contextlib.contextmanager
def _swapped(store: Path, backup: Path) -> Iterator[Path | None]:
    """Put a copy of the backup in the store's place. If the block raises, put all back."""
    present = [path for part in _PARTS if (path := Path(f"{store}{part}")).exists()]
    try:
        _refuse_if_open(present)
        store.parent.mkdir(0o700, parents=True, exist_ok=True)
        name = f"{store.name}.before-{time.strftime('%Y%m%d-%H%M%S')}-"
        aside = Path(tempfile.mkdtemp(prefix=name, dir=store.parent))
        copy, moved, placed = aside / "restoring", [], False
        try:
            _copy(backup, copy, in_place=store.exists() and backup.samefile(store))
            for path in present:
                moved.append(path.rename(aside / path.name))
            placed = bool(copy.rename(store))
            yield aside if present else None
        except BaseException:
            for part in _PARTS if placed else ():
                Path(f"{store}{part}").unlink(missing_ok=True)
            for path in reversed(moved):
                path.rename(store.with_name(path.name))
            raise
        finally:
            copy.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                aside.rmdir()
    except (OSError, sqlite3.Error) as error:
        raise HookhostError(f"Cannot restore {backup}: {error}. The store is as it was.") from None


def _copy(backup: Path, target: Path, *, in_place: bool) -> None:
    """Through SQLite, so that a WAL beside the backup comes along."""
    if in_place:
        raise HookhostError(f"{backup} is the store itself. Run `hookhost restore` with no file.")
    target.touch(0o600)
    has_wal = os.path.exists(f"{os.path.realpath(backup)}-wal")
    place = quote(os.fsencode(backup.resolve().as_posix()), "/:").removeprefix("/")
    address = f"file:///{place}?mode=ro&immutable={not has_wal:d}"
    with (
        contextlib.closing(sqlite3.connect(address, uri=True)) as source,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        with progress("Copying") as show:
            source.backup(copy, pages=4096, progress=lambda _, left, of: show(of - left, of))
        if (damage := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(damage)


def _refuse_if_open(files: list[Path]) -> None:
    """Each process that has the store open holds a lock on it. Windows refuses the rename."""
    if sys.platform != "win32":
        import fcntl

        for path in files:
            with path.open("rb+") as file:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    raise HookhostError(
                        "Another process has the store open. Stop the servers and their clients, "
                        f"and try again. `lsof {path}` lists them."
                    ) from None
