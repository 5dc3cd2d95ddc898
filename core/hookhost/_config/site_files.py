"""Where the organisation's config is, and how it is read."""

import contextlib
import os
import stat
import sys
from pathlib import Path
from typing import Any

import attrs

from .._model.errors import HookhostError
from .layer import Layer

# Written out, since the variables that usually name these folders are the user's to set.
SYSTEM_SITE = {
    "darwin": "/Library/Application Support/hookhost/site.toml",
    "win32": r"C:\ProgramData\hookhost\site.toml",
}.get(sys.platform, "/etc/hookhost/site.toml")


def site_places() -> dict[Path, bool]:
    """Each place for a site file, strongest first, and whether a file must be there."""
    places = {Path(SYSTEM_SITE): False}
    if named := os.environ.get("HOOKHOST_SITE"):
        places[Path(named).expanduser().absolute()] = True
    return places


def read_sites() -> list[Layer]:
    layers = []
    for path, is_named in site_places().items():
        try:
            if not (is_named or _is_there(path)):
                continue
            if not stat.S_ISREG(path.stat().st_mode) or (layer := Layer.read(path)).is_empty:
                raise HookhostError(
                    f"The site config {path} is empty or is not a file, so nothing starts. For no "
                    "rules, its administrator can leave a comment in it."
                )
        except OSError as error:
            fix = "Check HOOKHOST_SITE." if is_named else "Ask whoever keeps it."
            raise HookhostError(
                f"Cannot read the site config {path}: {error.strerror}. Nothing starts without "
                f"it. {fix}"
            ) from None
        layers.append(attrs.evolve(layer, tables=_with_real_home(layer.tables)))
    return layers


def _is_there(path: Path) -> bool:
    """Unlike `lexists`, this does not take a folder that we may not enter for an empty one."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def account_home() -> str:
    """The home that the system knows for this account, whatever HOME says."""
    if sys.platform != "win32":
        import pwd

        with contextlib.suppress(KeyError):  # Containers often run as a number with no name.
            return pwd.getpwuid(os.geteuid()).pw_dir
    return os.path.expanduser("~")


def _with_real_home(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_real_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_real_home(item) for item in value]
    if isinstance(value, str) and value.startswith("~/"):
        return account_home().rstrip("/") + value[1:]
    return value
