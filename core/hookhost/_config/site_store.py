"""Which store holds under a site config.

A new store has no spent limits, freezes, session marks or records. So where the site names none,
the stores that a user already has stay theirs, and they cannot begin another.
"""

import contextlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from .._model.errors import HookhostError
from . import site_files
from .file import STORE_VARIABLE, data_dir
from .layers import Layers

_KEY = "host.store"
_NOTE = "store-in-use.json"
Location = Path | str | None


def store_under(site: Layers, override: Location, configured: Callable[[], Location]) -> Location:
    """`override` is from the environment. `configured` is lazy: it may read an unset variable."""
    if override and not site.is_free(_KEY, site.user):
        if override != configured():
            site.ignore(_KEY, STORE_VARIABLE)
        override = None
    writer = site.user if override else site.origins.get(_KEY, [site.user])[-1]
    wanted = override or configured()
    if site.is_open(_KEY, writer):
        return wanted
    known = last_store(data_dir())
    if wanted is None:
        site.ignore(_KEY, writer)
        site.origins.pop(_KEY, None)
        wanted = known
    if not _exists(wanted):
        earlier = filter(_exists, [configured() if override else None, known])
        if wanted != known and (in_use := next(earlier, None)):
            site.ignore(_KEY, STORE_VARIABLE if override else writer, f"A second store, {wanted},")
            site.origins.pop(_KEY, None)
            return in_use
        _insist_on_the_usual_folder(site)
    # The variable also serves to look into a backup, which is not the store in use.
    if isinstance(wanted, Path) and wanted != known and not (override and _exists(known)):
        with contextlib.suppress(OSError):
            data_dir().mkdir(0o700, parents=True, exist_ok=True)
            text = json.dumps({"version": 1, "store": str(wanted)})
            (data_dir() / _NOTE).write_text(text, encoding="ascii")
    return wanted


def last_store(folder: Path) -> Path:
    """The store file that was last used with this data folder."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads((folder / _NOTE).read_bytes())
        if note["version"] > 1:
            raise HookhostError(f"{folder / _NOTE} is from a newer release. Upgrade hookhost.")
        return Path(note["store"])
    return folder / "hookhost.db"


def _exists(store: Location) -> bool:
    if isinstance(store, Path):
        return os.path.isfile(store) and os.path.getsize(store) > 0
    return store is not None  # A PostgreSQL database must exist before it can be named.


def usual_data_dir() -> Path:
    """The account's data folder when no variable moves it."""
    inner = {"darwin": "Library/Application Support", "win32": "AppData/Local"}
    return Path(site_files.account_home(), inner.get(sys.platform, ".local/share"), "hookhost")


def _insist_on_the_usual_folder(site: Layers) -> None:
    """Another data folder lacks the log's key too, so it cannot just be given the usual store.

    A site that only HOOKHOST_SITE names is as easy to unset as the folder is to move.
    """
    path, usual = site.sites[0].path, usual_data_dir()
    is_moved = path == Path(site_files.SYSTEM_SITE) and usual != data_dir()
    if is_moved and _exists(in_use := last_store(usual)):
        raise HookhostError(
            f"The data folder {data_dir()} would begin a second store, without the limits, "
            f"freezes and log in {in_use}. That would loosen the site config {path}. Unset "
            "HOOKHOST_HOME and XDG_DATA_HOME, and leave HOME as it is."
        )
