"""Where a relative path leads when the reference filesystem server is given it."""

import os
from collections.abc import Sequence
from pathlib import Path

FILESYSTEM_SERVER = "secure-filesystem-server"


def allowed_folders(command: Sequence[str], cwd: Path) -> list[str]:
    """The folders that end its command line."""
    found: list[str] = []
    for word in command[1:]:
        folder = os.path.normpath(cwd / os.path.expanduser(word))
        if "server-filesystem" in word or os.path.isfile(folder):
            found.clear()  # All up to here named the server itself.
        elif os.path.isdir(folder):
            found.append(folder)
    return found


def among(path: str, folders: Sequence[str]) -> str | None:
    """It takes the first folder from which the path stays inside any of them."""
    found = [os.path.normpath(os.path.join(folder, path)) for folder in folders]
    inside = (each for each in found if any(Path(each).is_relative_to(f) for f in folders))
    return next(inside, found[0] if found else None)
