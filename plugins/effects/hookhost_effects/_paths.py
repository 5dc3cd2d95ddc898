"""From a path as a tool is given it, to each real file that it can mean."""

import fnmatch
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from urllib.parse import urlsplit

from hookhost import Denied

MAX_PATH = 4096
MAX_MATCHES = 256
_MAX_LISTED = 20_000
_WILD = re.compile(r"[*?[]")


def from_url(text: str) -> str:
    """The path of a `file:` URL. Any other text is returned as it is."""
    if not text.lstrip().lower().startswith("file:"):
        return text
    from urllib.request import url2pathname

    try:
        return url2pathname(urlsplit(text.strip()).path) or "/"
    except ValueError:
        raise Denied("A file: URL is not valid. Give a plain path.") from None


def checked(path: str) -> str:
    if "\0" in path or len(path) > MAX_PATH:
        raise Denied(f"A path cannot hold a NUL, or more than {MAX_PATH:,} characters.")
    return path


def readings(path: str) -> list[str]:
    """An absolute path as it is named, and then each other place that it can lead to.

    Tools differ: the system follows a link before it takes a `..`, and Node does the reverse.
    """
    named = os.path.normpath(checked(path))
    found = [named, _real(named)]
    if ".." in path:
        found.append(_real(path))
    if sys.platform in ("darwin", "win32") or not named.isascii():
        found.append(_real(_as_stored(named)))
    return list(dict.fromkeys(map(slashed, found)))


def _real(path: str) -> str:
    real = os.path.realpath(path)
    # At a loop of links realpath gives up, and leaves the links after it unresolved.
    return real if real == path else os.path.realpath(real)


def slashed(path: str) -> str:
    """With one kind of separator, and one at the start, so that a policy needs one spelling."""
    if sys.platform == "win32":
        return path.replace("\\", "/")
    return path[1:] if path.startswith("//") else path


def _as_stored(path: str) -> str:
    """With each name as its folder spells it. Some disks and tools ignore case or accent forms."""
    parent, name = os.path.split(path)
    if not name:
        return path
    parent = _as_stored(parent) if len(path) < 1024 else parent
    names = _names_in(parent)
    if name not in names:
        name = next((other for other in names if _folded(other) == _folded(name)), name)
    return os.path.join(parent, name)


def _folded(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    return name.casefold() if sys.platform in ("darwin", "win32") else name


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def is_glob(path: str) -> bool:
    return _WILD.search(path) is not None


def fixed_part(pattern: str) -> str:
    """The folder that holds all of a glob's matches, unless it climbs out with `..`."""
    return os.path.dirname(_WILD.split(pattern, maxsplit=1)[0])


def matches(pattern: str, *, hidden: bool) -> list[str] | None:
    """What an absolute glob matches now. None if that is too much to list, or has a `**`."""
    folder = fixed_part(pattern)
    parts = [part for part in slashed(pattern[len(folder) :]).split("/") if part]
    if "**" in parts:
        return None
    budget = itertools.count()

    def below(folder: str, parts: list[str]) -> Iterator[str]:
        if not parts:
            yield from [folder] if os.path.lexists(folder) else []
            return
        names = [parts[0]]
        if is_glob(parts[0]):
            listed = _names_in(folder)
            if not (hidden or parts[0].startswith(".")):
                listed = [name for name in listed if not name.startswith(".")]
            names = sorted(fnmatch.filter(listed, _for_fnmatch(parts[0])))
        for name in names:
            if next(budget) > _MAX_LISTED:
                raise OverflowError
            yield from below(os.path.join(folder, name), parts[1:])

    try:
        found = list(itertools.islice(below(folder, parts), MAX_MATCHES + 1))
    except (OverflowError, RecursionError):
        return None
    return found if len(found) <= MAX_MATCHES else None


def _for_fnmatch(part: str) -> str:
    """A shell also has `[^a]`, and classes such as `[[:alpha:]]`, which `*` covers."""
    return "*" if "[:" in part else part.replace("[^", "[!")
