"""What the installed packages offer."""

import sys

from importlib_metadata import EntryPoint, distributions


def entry_points(group: str) -> list[EntryPoint]:
    """By name. The working directory is left out, since a cloned one could be anybody's."""
    packages = distributions(path=list(filter(None, sys.path)))
    points = [point for each in packages for point in each.entry_points.select(group=group)]
    return sorted({(p.name, p.value): p for p in points}.values(), key=lambda point: point.name)
