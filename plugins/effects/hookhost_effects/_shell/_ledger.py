"""The effects found so far, and what the line has done to the disk up to here."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from hookhost import Effect

from .._paths import MAX_PATH
from . import _values
from ._limits import Budget
from ._values import DOWNLOADED, FIRST_SELECTION, MAYBE, SELECTION, UNKNOWN, WORD, shown

_STREAM = re.compile(r"/dev/(null|zero|u?random|tty|std(in|out|err)|fd/.*)|/proc/self/fd/\d")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/")
# As in `shop-$VERSION`, or `logs/$NAME.log`.
_GAP_IN_A_NAME = re.compile(
    rf"(?<=\w[-_.])[{UNKNOWN}{DOWNLOADED}]|(?<=.)[{UNKNOWN}{DOWNLOADED}](?=[\w-]*\.\w[^/]*$)"
)
_MAX_ORIGINS = 32


class Selection(NamedTuple):
    """Some of the files below a folder."""

    folder: str
    details: dict[str, Any]


def absolute(path: str, cwd: str) -> str:
    if MAYBE in path:
        return MAYBE + absolute(path.replace(MAYBE, ""), cwd)
    if os.path.isabs(path) or path.startswith((UNKNOWN, DOWNLOADED)) or SELECTION.match(path):
        return path
    return cwd if path == "." else f"{cwd.rstrip('/')}/{path}"


def _ancestors(path: str) -> Iterator[tuple[str, str]]:
    """The path and each folder above it, with the rest of the path."""
    path = os.path.normpath(path)
    cut = len(path)
    while cut > 0:
        yield path[:cut], path[cut:]
        cut = path.rfind("/", 0, cut)


def _has_known_ending(name: str) -> bool:
    """Whether a name, or at least its ending, is known."""
    ending = os.path.splitext(name)[1] or name
    return name not in ("", "..") and not _values.is_open(name) and _values.is_known(ending)


class Ledger:
    """Collects effects. Every path that it is given must be absolute."""

    def __init__(self, budget: Budget) -> None:
        self.effects: list[Effect] = []
        self.elsewhere = False
        """Whether commands now run on another machine, or in a container."""
        self._tested: set[str] = set()
        self._budget = budget
        self._glob: str | bool = "shell"
        self._selections: list[Selection] = []
        self._origins: dict[str, list[tuple[str, str]]] = {}
        self._contents: dict[str, str] = {}
        self._folders: set[str] = set()

    def _add(self, kind: Any, target: str, details: dict[str, Any]) -> None:
        self._budget.step()
        self.effects.append(Effect(kind, target, details))

    def run(self, words: list[str], **facts: Any) -> None:
        self._add("run", shlex.join(map(shown, words)), facts)

    def unknown(self, words: list[str], *, downloaded: bool = False) -> None:
        """Note a command that could do anything."""
        self.run(["?", *words], name="?", unknown=True, downloaded=downloaded)
        for kind in ("read", "write", "delete", "send"):
            self._add(kind, "?", {"unknown": True})

    def send(self, destination: str, **details: bool) -> None:
        # What comes after the host may be anything.
        host = re.match(r"(?:[\w+.-]+://)?[^/?#]*", destination)
        if host and _values.is_known(re.sub(f":{WORD}$|[{_values.ONE}].*", "", host[0])):
            self._add("send", shown(destination.replace(WORD, "0")), details)
        else:
            self._add("send", "?", {**details, "unknown": True})

    def path(self, kind: str, path: str, **details: Any) -> None:
        details.setdefault("recursive", False)
        if kind == "write":  # A line that has looked whether a file is there means to keep it.
            unseen = os.path.normpath(path) not in self._tested
            details["replaces"] = details.get("replaces", False) and unseen
        if socket := _SOCKET.match(path):
            self.send(socket[1], fetches=True)
        elif _STREAM.fullmatch(os.path.normpath(path)):
            pass
        elif self.elsewhere:
            # The files are on another machine. Only reads by name and recursive deletes count.
            name = os.path.basename(path.rstrip("/"))
            if (
                _has_known_ending(name)
                if kind == "read"
                else kind == "delete" and details["recursive"]
            ):
                self._unknown_path(kind, name, details)
        else:
            self._path(kind, path, details)
            for origin, how in self.origins(path):
                # Deleting a link leaves its target, and deleting a copy leaves the original.
                if how == "through" or how == ("moved" if kind == "delete" else "linked"):
                    self._path(kind, origin, details)
            for origin in (
                self.moved_into(path) if kind == "delete" and details["recursive"] else ()
            ):
                self._path(kind, origin, {**details, "as_folder": False})

    def _path(self, kind: str, path: str, details: dict[str, Any]) -> None:
        if _values.is_open(path):
            likely = _GAP_IN_A_NAME.sub(WORD, path.replace(MAYBE, ""))
            if _values.is_open(likely):
                return self._unknown_path(kind, path, details)
            # The likely path is judged as any other. Still, the gap could hold a `../`.
            name = shown(os.path.basename(path.rstrip("/")))
            target = f"?/{name}" if "?" in name.strip("?") else f"?/?{name}"
            self._add(kind, target, {"unknown": True, "recursive": details["recursive"]})
            path = likely
        if found := SELECTION.search(path):
            folder, narrowing = self._selections[ord(found[0]) - FIRST_SELECTION]
            if found.start() or ".." in path:
                path = SELECTION.sub(WORD, path)
            elif kind == "write" and path != found[0]:  # A new name, made from one that was found.
                path = f"{folder}/{WORD}{SELECTION.sub(WORD, path[1:])}"
            else:
                kept = {
                    key: value for key, value in details.items() if key in ("matching", "moved")
                }
                return self._path(kind, folder, {"recursive": True, **narrowing, **kept})
        if _values.is_wild(path):
            self._add(kind, _values.as_glob(path), {**details, "glob": self._glob})
        else:
            self._add(kind, shown(path), details)

    def _unknown_path(self, kind: str, path: str, details: dict[str, Any]) -> None:
        """The target keeps the end of the path, as far as that is known."""
        names = itertools.takewhile(_has_known_ending, reversed(path.rstrip("/").split("/")))
        target = "/".join(["?", *map(shown, reversed(list(names)))])
        self._add(kind, target, {"unknown": True, "recursive": details["recursive"]})

    def read_since(self, start: int) -> frozenset[str]:
        """The paths that are read by the effects from this index on."""
        reads = (effect for effect in self.effects[start:] if effect.kind == "read")
        return frozenset(os.path.normpath(effect.target) for effect in reads)

    def note_test(self, words: list[str], cwd: str) -> None:
        """The words of a test such as `[ -f .env ]`."""
        self._tested.update(os.path.normpath(absolute(word.strip("\"'"), cwd)) for word in words)

    def widen_globs(self) -> None:
        """From now on a `*` matches hidden names too."""
        self._glob = True

    def select(self, folder: str, details: dict[str, Any]) -> str:
        """A value that stands for the files below a folder that the details let through."""
        if SELECTION.search(folder):
            return folder
        if (selection := Selection(folder, details)) not in self._selections:
            self._budget.step(len(self._selections) // 16)
            self._selections.append(selection)
        return chr(FIRST_SELECTION + self._selections.index(selection))

    def derive(self, path: str, origin: str, how: str) -> None:
        """Notes that a path is now `linked`, `copied` or `moved` from another."""
        self._origins.setdefault(os.path.normpath(path), []).append((origin, how))

    def origins(self, path: str) -> list[tuple[str, str]]:
        """Each earlier path that this one stands for, and how: `linked`, `copied`, `moved`, or
        `through` a link to a folder above it."""
        found = [(path, "")]
        for each, first in found if self._origins and len(path) <= MAX_PATH else ():
            for head, rest in _ancestors(each):
                for origin, how in self._origins.get(head, ()):
                    inside = how == "linked" and (rest or each.endswith("/"))
                    how = "copied" if first == "copied" else "through" if inside else how
                    if (origin + rest, how) not in found:
                        found.append((origin + rest, how))
            if len(found) > _MAX_ORIGINS:
                return [*found[1:], (UNKNOWN, "through")]
        return found[1:]

    def store(self, path: str, text: str, *, append: bool = False) -> None:
        """Notes what a file now holds."""
        before = (self.content(path) or "") if append else ""
        self._budget.text(len(before))
        self._contents[os.path.normpath(path)] = before + text

    def content(self, path: str) -> str | None:
        """What this line has put into a file, or None if it has not written it."""
        if not self._contents or len(path) > MAX_PATH:
            return None
        for each in (path, *(origin for origin, _ in self.origins(path))):
            for head, rest in _ancestors(each):
                text = self._contents.get(head)
                if text is not None and not rest:
                    return text
                if text == DOWNLOADED and not os.path.lexists(each):  # A clone, or an archive.
                    return text
        return None

    def make_folder(self, path: str) -> None:
        self._folders.update(head for head, _ in _ancestors(path[:MAX_PATH]))

    def is_folder(self, path: str) -> bool:
        return os.path.normpath(path) in self._folders or os.path.isdir(path)

    def is_new(self, path: str) -> bool:
        """Whether this line has made the folder, and has moved nothing into it."""
        path = os.path.normpath(path)
        if path not in self._folders or os.path.lexists(path):
            return False
        return not self.moved_into(path)

    def moved_into(self, folder: str) -> list[str]:
        """Where the files were that this line has moved to a folder, or below it."""
        return [
            origin
            for path, origins in self._origins.items()
            for origin, how in origins
            if how == "moved" and f"{path}/".startswith(f"{os.path.normpath(folder)}/")
        ]
