"""Policies that installed packages offer in the entry-point group `hookhost.policies`."""

import os
import sys
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from types import ModuleType

from importlib_metadata import EntryPoint, distributions

from hookhost import HookhostError

from ._names import did_you_mean
from ._parse import Source

GROUP = "hookhost.policies"


def installed() -> list[EntryPoint]:
    found: dict[str, list[EntryPoint]] = {}
    for package in distributions(path=list(filter(None, sys.path))):
        if GROUP in (package.read_text("entry_points.txt") or ""):
            found.setdefault(package.name, list(package.entry_points.select(group=GROUP)))
    return [point for points in found.values() for point in points]


def load(names: tuple[str, ...]) -> list[Source]:
    """Raises `HookhostError` unless each name is that of exactly one pack."""
    points = installed() if names else []
    return [source for name in dict.fromkeys(names) for source in _read(_find(name, points))]


def _find(name: str, points: list[EntryPoint]) -> EntryPoint:
    found = [point for point in points if point.name == name]
    if not found:
        known = sorted(point.name for point in points)
        advice = did_you_mean(name, known) or f" Install its package, or use: {', '.join(known)}."
        raise HookhostError(f"No policy pack is named {name!r}.{advice}")
    if len(found) > 1:
        both = " and ".join(point.value for point in found)
        raise HookhostError(f"Two policy packs are named {name!r}: {both}. Uninstall one.")
    return found[0]


def _read(point: EntryPoint) -> list[Source]:
    pack = point.name
    try:
        files = {str(file): file for file in _files(point.load())}
        if not files:
            raise ValueError("it has no .cedar file")
        return [
            Source(path, _short_name(pack, file.name), file.read_bytes(), pack)
            for path, file in files.items()
        ]
    except (Exception, SystemExit) as error:
        raise HookhostError(
            f"Cannot read the policy pack {pack!r} at {point.value}: {error}. Reinstall its "
            "package, or take it out of [policy] packs."
        ) from error


def _short_name(pack: str, file: str) -> str:
    return file if file == f"{pack}.cedar" else f"{pack}/{file}"


def _files(offered: object) -> Iterator[Traversable]:
    if isinstance(offered, ModuleType):
        beside = getattr(offered, "__file__", None) and not hasattr(offered, "__path__")
        if beside and not offered.__package__:  # Its folder is all of site-packages.
            raise ValueError("point at a package, or at a path in the module")
        offered = resources.files(str(offered.__package__))
    elif isinstance(offered, str | os.PathLike):
        offered = Path(offered)
        if not offered.is_absolute():  # It would be read from the agent's working directory.
            raise ValueError(f"{offered} is not an absolute path")
    if isinstance(offered, Traversable):
        if not offered.is_dir():
            yield offered
            return
        for item in sorted(offered.iterdir(), key=lambda item: item.name):
            if not item.name.startswith(".") and (item.is_dir() or item.name.endswith(".cedar")):
                yield from _files(item)
    elif isinstance(offered, list | tuple | Iterator):
        for each in offered:
            yield from _files(each)
    elif callable(offered):
        yield from _files(offered())
    else:
        raise ValueError(f"it is a {type(offered).__name__}, not a file, a folder or a package")
