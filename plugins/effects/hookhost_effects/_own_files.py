"""The files on which hookhost's own guarding depends."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs
from importlib_metadata import distributions

from hookhost import HookhostError, Host

_SITE_FOLDER = {
    "darwin": "/Library/Application Support/hookhost",
    "win32": r"C:\ProgramData\hookhost",
}


def own_files(host: Host) -> dict[str, list[Path]]:
    """For the facts `hookhost_secret` and `hookhost_file`, the files and folders that have them."""
    secrets = [host.data_dir / "keys", host.data_dir / "tokens"]
    folder = os.environ.get("HOOKHOST_HOME") or platformdirs.user_config_dir("hookhost", False)
    files = [Path(folder, "hookhost.toml"), Path(_SITE_FOLDER.get(sys.platform, "/etc/hookhost"))]
    readers: list[Callable[[str, Any], Any]] = [host.read_settings]
    if site := host.site:
        files += site.paths
        readers = [functools.partial(site.read, path=path) for path in (*site.paths, None)]
    for read in readers:
        with contextlib.suppress(HookhostError):  # Their own plugins report a faulty table.
            files += read("policy.files", list[Path] | None) or ()
        with contextlib.suppress(HookhostError):
            secrets += filter(None, [read("audit.key_file", Path | None)])
    if host.config_path:
        files.append(host.config_path)
    if store := host.store.path:
        files += [Path(f"{store}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]
    # HOOKHOST_HOME may be any folder, and hold other things too.
    own = ("marks", "run", "clients", "adopted", "store-in-use.json")
    files += [host.data_dir / name for name in own]
    if not os.environ.get("HOOKHOST_HOME"):
        files += [host.data_dir, Path(folder)]
    files += _files_of_installed_guards()
    return {"hookhost_secret": secrets, "hookhost_file": [*secrets, *files]}


@functools.cache
def _files_of_installed_guards() -> list[Path]:
    """The packages of hookhost, its plugins and its packs. They may lie in a project's `.venv`."""
    found = set()
    for package in distributions():
        if "[hookhost" in (package.read_text("entry_points.txt") or ""):
            # `package.files` would look at each file, and this runs at the first call.
            listed = (package.read_text("RECORD") or "").splitlines()
            tops = {re.split("[/,]", line)[0] for line in listed} - {"", "..", "__pycache__"}
            found |= {Path(str(package.locate_file(top))) for top in tops}
    return sorted(found)
