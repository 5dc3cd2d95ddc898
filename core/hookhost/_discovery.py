"""Entry points of installed packages. Light on imports, since `--help` needs it."""

import os
import sys

from importlib_metadata import EntryPoint, distributions


def entry_points(*groups: str) -> list[EntryPoint]:
    """The entry points of these groups, by name, ignoring the working directory."""
    # `python -c` and `python -m` put it first on the path; PYTHONPATH is the user's own choice.
    here = sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(".")
    path = [entry for entry in sys.path[1 if here else 0 :] if entry]
    seen, found = set(), []
    for package in distributions(path=path):
        if "[hookhost" not in (package.read_text("entry_points.txt") or ""):
            continue
        # Python imports the first copy on the path, so only that one counts.
        folder = getattr(package, "_normalized_name", None) or package.name
        if folder not in seen:
            seen.add(folder)
            found += [point for point in package.entry_points if point.group in groups]
    return sorted(found, key=lambda point: point.name)
