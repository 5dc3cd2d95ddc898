"""The files that an effect on a folder reaches."""

import codecs
import fnmatch
import itertools
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hookhost import Effect

from ._ignored import Ignored
from ._paths import readings
from ._places import Places

MAX_ENTRIES = 200_000
_MAX_SEARCHED = 4 * 2**20
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
Wanted = Callable[[str, Mapping[str, Any]], bool]


def inside(
    effect: Effect, places: Places, wanted: Wanted, seconds: float = math.inf
) -> Iterator[Effect]:
    """Ends with an unknown effect past `MAX_ENTRIES` files and folders, or past `seconds`."""
    due = time.monotonic() + seconds
    details, seen = effect.details, itertools.count(1)
    included = _any_of(details.get("include") or ["*"])
    # What is copied or moved into a folder is still in its source.
    for folder in details.get("sources") or [effect.target]:
        for entry, relative, linked in _walk(folder, effect):
            if next(seen) > MAX_ENTRIES or time.monotonic() > due:
                unknown = {**details, "unknown": True, "recursive": False}
                yield Effect(effect.kind, f"{effect.target.rstrip('/')}/?", unknown)
                return
            if not any(map(included, relative.split("/"))):
                continue
            path = f"{effect.target.rstrip('/')}/{relative}"
            # Deleting a folder removes its links, and leaves what they lead to.
            may_be_link = linked or "sources" in details
            follows = effect.kind != "delete" and "links" not in details.get("skips", ())
            for reading in readings(path) if may_be_link and follows else [path]:
                facts = places.facts(reading) | {"unknown": False, "recursive": False}
                if wanted(reading, facts) and _matches(entry, details.get("matching")):
                    yield Effect(effect.kind, reading, facts)


def _walk(top: str, effect: Effect) -> Iterator[tuple["os.DirEntry[str]", str, bool]]:
    """Each entry, its path from the top, and whether there is a link on that path."""
    details = effect.details
    skips = details.get("skips", ())
    follows = effect.kind == "read" and "links" not in skips
    excluded = _any_of(details.get("exclude", ()))
    excluded_file = _any_of(details.get("exclude_files", ()))
    ignored = Ignored() if "ignored" in skips else None
    todo, visited = [(top, "", False)], {os.path.realpath(top)}
    for folder, prefix, behind_a_link in todo:
        try:
            with os.scandir(folder) as listing:
                entries = list(itertools.islice(listing, MAX_ENTRIES + 1))
        except OSError:  # What we cannot list, a tool that runs as the same user cannot either.
            continue
        for entry in entries:
            if ("hidden" in skips and entry.name[0] == ".") or excluded(entry.name):
                continue
            try:
                is_folder = entry.is_dir(follow_symlinks=follows)
            except OSError:
                is_folder = False
            if excluded(f"{entry.name}/") if is_folder else excluded_file(entry.name):
                continue
            if ignored and ignored.has(entry.path, is_folder):
                continue
            linked = behind_a_link or entry.is_symlink()
            yield entry, prefix + entry.name, linked
            if is_folder and entry.is_symlink():
                is_folder = (real := os.path.realpath(entry.path)) not in visited
                visited.add(real)
            if is_folder:
                todo.append((entry.path, f"{prefix}{entry.name}/", linked))


def _any_of(globs: Sequence[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def _matches(entry: "os.DirEntry[str]", pattern: str | None) -> bool:
    """A costly check, made only on the few files that a rule is about."""
    if pattern is None:
        return True
    if not os.path.isfile(entry.path):
        return not os.path.isdir(entry.path)
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        with open(entry.path, "rb") as file:
            data = file.read(_MAX_SEARCHED + 1)
        if len(data) > _MAX_SEARCHED or data.startswith(_UTF_16):  # A search may decode it.
            return True
        text = data.decode(errors="replace")
        return re2.search(f"(?m){pattern}", text, options) is not None
    except (OSError, re2.error):
        return True
