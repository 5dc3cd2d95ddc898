"""Entry points of installed packages. Light on imports, since `--help` needs it."""

import os
import sys
from pathlib import Path

from importlib_metadata import EntryPoint, distributions

from .._model.errors import HookhostError

_NEWER = {
    "plugin": {name: f"hookhost_{name}" for name in ("console", "effects", "telemetry")},
    "command": {
        "console": "hookhost_console",
        "freeze": "hookhost_freeze",
        "restore": "hookhost_audit",
    },
}
"""The bundled plugins and commands that the first release lacked, each with its package."""


def is_namesake(kind: str, name: str, module: str) -> bool:
    """Whether somebody else's plugin or command has such a name. Ours then gives way to it."""
    return name in _NEWER[kind] and module.partition(".")[0] != _NEWER[kind][name]


def _search_path() -> list[str]:
    """`sys.path` without the working directory, which `python -c` and `python -m` put first.

    A script's folder and PYTHONPATH are the user's own choice. So is the folder that hookhost was
    imported from, whose code is running already.
    """
    path, main = list(sys.path), getattr(sys.modules.get("__main__"), "__spec__", None)
    # Our own `__main__` has removed it already.
    added_by_m = main is not None and main.name != "hookhost.__main__" and not sys.flags.safe_path
    if added_by_m and path and os.path.realpath(path[0]) == os.path.realpath("."):
        del path[0]
    return list(dict.fromkeys([*filter(None, path), str(Path(__file__).parents[2])]))


def entry_points(*groups: str) -> list[EntryPoint]:
    """The entry points of these groups, by name."""
    seen, found = set(), []
    for package in distributions(path=_search_path()):
        if "[hookhost" not in (package.read_text("entry_points.txt") or ""):
            continue
        # Python imports the first copy on the path, so only that one counts.
        folder = getattr(package, "_normalized_name", None) or package.name
        if folder not in seen:
            seen.add(folder)
            found += [point for point in package.entry_points if point.group in groups]
    if "hookhost" not in seen:  # Going on would mean going on without the audit log.
        raise HookhostError(
            "hookhost's own .dist-info folder is missing, so its bundled plugins cannot be found. "
            "Install hookhost with pip, or copy that folder beside the package."
        )
    return sorted(found, key=lambda point: point.name)
