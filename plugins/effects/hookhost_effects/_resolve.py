"""Turns effects as they were described into those that policies judge, each with its facts."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hookhost import Denied, Effect

from . import _destinations, _folders, _paths
from ._build_output import could_name_output, has_output_name
from ._places import Places
from ._programs import Table

ATTRIBUTES: Mapping[str, Mapping[str, type]] = {
    "Path": {
        **dict.fromkeys(["name", "project_path", "home_path"], str),
        **dict.fromkeys(["unknown", "recursive", "moved", "temporary", "build_output"], bool),
        **dict.fromkeys(["replaces", "hookhost_file", "hookhost_secret"], bool),
    },
    "Program": {
        **dict.fromkeys(["name", "subcommand"], str),
        **dict.fromkeys(["unknown", "irreversible", "downloaded"], bool),
    },
    "Destination": {
        "name": str,
        **dict.fromkeys(["unknown", "named_by_user", "local", "carries_files"], bool),
    },
}
_BLANK = {of: {key: kind() for key, kind in keys.items()} for of, keys in ATTRIBUTES.items()}
# These say which of the files inside a folder an effect reaches.
_NARROWING = ("include", "exclude", "exclude_files", "skips", "matching")
MAX_EFFECTS = 10_000


def resolve(
    described: list[Effect], cwd: str, places: Places, programs: Callable[[], Table]
) -> list[Effect]:
    """Looks at the disk. Raises `Denied` for what is beyond a limit."""
    found: dict[object, Effect] = {}
    sources = {source for effect in described for source in effect.details.get("sources", ())}
    for given in described:
        if given.kind == "delete" and given.target in sources:
            given = Effect(given.kind, given.target, {**given.details, "moved": True})
        for part in _parts(given, cwd, places, programs):
            for effect in _resolved(part, cwd, places):
                found.setdefault((effect.kind, effect.target, repr(effect.details)), effect)
                if len(found) > MAX_EFFECTS:
                    raise Denied(f"The call has over {MAX_EFFECTS:,} effects. Do less at a time.")
    return list(found.values())


def _parts(effect: Effect, cwd: str, places: Places, programs: Callable[[], Table]) -> list[Effect]:
    if effect.kind != "run":
        return [effect]
    from ._shell import effects_of

    cwd = _absolute(effect.details.get("cwd") or ".", cwd)
    return effects_of(effect.target, cwd, places.home, programs())


def _resolved(effect: Effect, cwd: str, places: Places) -> Iterator[Effect]:
    kind, target, details = effect.kind, effect.target, effect.details
    if kind == "run":
        yield Effect(kind, target, {**_BLANK["Program"], **details})
    elif kind == "send":
        given = {key: bool(details.get(key)) for key in ("unknown", "carries_files", "fetches")}
        names = [] if given["unknown"] else _destinations.names(target)
        for name in names or ["?"]:
            facts = {"name": name, "local": _destinations.is_local(name), "unknown": not names}
            yield Effect(kind, name, _BLANK["Destination"] | given | facts)
    elif details.get("unknown"):
        facts = {"name": target.rpartition("/")[2], "recursive": bool(details.get("recursive"))}
        facts["build_output"] = kind == "delete" and has_output_name(os.path.basename(target))
        yield Effect(kind, target, _BLANK["Path"] | facts | {"unknown": True})
    else:
        yield from _path_effects(effect, _absolute(details.get("cwd") or ".", cwd), places)


def _absolute(path: str, cwd: str) -> str:
    path = _paths.checked(_paths.from_url(path))
    return cwd if path == "." else os.path.join(cwd, os.path.expanduser(path))


def _path_effects(effect: Effect, cwd: str, places: Places) -> Iterator[Effect]:
    path, details = _absolute(effect.target, cwd), dict(effect.details)
    details["sources"] = [_absolute(source, cwd) for source in details.get("sources", ())]
    paths = [path]
    if (style := details.get("glob")) and _paths.is_glob(effect.target):
        # A shell's `*` passes over hidden names. Another tool's may not, or may not be special.
        pattern = _absolute(effect.target, glob.escape(cwd))
        if (found := _paths.matches(pattern, hidden=style != "shell")) is None:
            yield from _whole_folder(effect, pattern, places)
        if found and effect.target.endswith("/"):
            found = [f"{each}/" for each in found if os.path.isdir(each)]
        paths = (found or []) + (paths if style != "shell" or found == [] else [])
    for each in paths:
        yield from _readings(effect, each, details, places)
        if details["sources"] and os.path.isdir(each) and not details.get("exact"):
            for source in details["sources"]:
                into = os.path.join(each, os.path.basename(os.path.normpath(source)))
                yield from _readings(effect, into, {"sources": [source]}, places)


def _whole_folder(effect: Effect, pattern: str, places: Places) -> Iterator[Effect]:
    """A glob with too many matches stands for all that has such a name below its folder."""
    folder, name = _paths.fixed_part(pattern), os.path.basename(pattern.rstrip("/"))
    if ".." in pattern[len(folder) :]:
        yield Effect(effect.kind, f"?/{name}", _BLANK["Path"] | {"name": name, "unknown": True})
    details = {**effect.details, "recursive": True, "include": ["*" if "[" in name else name]}
    yield from _readings(effect, folder, details | {"sources": []}, places)


def _readings(
    effect: Effect, path: str, details: Mapping[str, Any], places: Places
) -> Iterator[Effect]:
    copied = [source for source in details["sources"] if os.path.isdir(source)]
    # Deleting a link to a folder leaves what is in the folder.
    is_link = effect.kind == "delete" and os.path.islink(path)
    for reading in _paths.readings(path):
        facts = _BLANK["Path"] | places.facts(reading)
        is_folder = bool(copied) if details["sources"] else os.path.isdir(reading)
        is_folder |= bool(details.get("as_folder")) and _stands_for_a_folder(effect, reading)
        facts["moved"] = bool(details.get("moved"))
        if effect.kind == "write" and details.get("replaces", True):
            facts["replaces"] = os.path.isfile(reading)
        if details.get("recursive", True) and is_folder and not is_link:
            facts |= {key: details[key] for key in _NARROWING if details.get(key)}
            facts |= {"recursive": True, "project": places.project}
            facts |= {"sources": copied} if copied else {}
            if effect.kind == "delete" and "include" in facts and not facts["build_output"]:
                facts |= _of_the_picked(Effect("delete", reading, facts), places)
        yield Effect(effect.kind, reading, facts)


def _of_the_picked(effect: Effect, places: Places) -> dict[str, bool]:
    """For `find -name GLOB -delete`: the facts that hold for all that it takes from a folder."""
    globs = effect.details["include"]
    if all(map(has_output_name, globs)):
        return {"build_output": True}
    shared, is_empty = {"build_output", "temporary"}, True
    for each in _folders.inside(effect, places, lambda *_: True):
        shared, is_empty = {fact for fact in shared if each.details[fact]}, False
        if not shared:
            break
    if not is_empty:
        return dict.fromkeys(shared, True)
    return {
        "build_output": all(has_output_name(glob) or could_name_output(glob) for glob in globs),
        "temporary": places.facts(f"{effect.target}/?")["temporary"],
    }


def _stands_for_a_folder(effect: Effect, path: str) -> bool:
    """For `rm -r`: all that is in a folder, or a name like a folder's that is not there yet."""
    name = os.path.basename(path)
    if os.path.basename(effect.target) == "*":
        return True
    return "." not in name[1:] and not _paths.is_glob(name) and not os.path.lexists(path)
