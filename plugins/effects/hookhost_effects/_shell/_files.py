"""The files and destinations of one program, by the roles of its words."""

import os
import re
from typing import Any

from .._paths import MAX_PATH, from_url
from . import _patches, _searching
from ._ledger import Ledger, absolute
from ._options import Invocation
from ._state import State, Streams
from ._values import DOWNLOADED, SELECTION, STAR, UNKNOWN, WORD, is_known, is_open, is_wild, shown

URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_REMOTE = re.compile(r"(?:[^/:@]+@)?(\[[^]]+\]|[^/:]+):")
_LOOKS_LIKE_A_PATH = re.compile(r"\.\w\S*|[^\s:]*/\S*")
_FILE_IN_DATA = re.compile(r"(?:[^=@]*=?@|[^=]*=<)([^;]+)")


class Files:
    def __init__(self, ledger: Ledger, call: Invocation, state: State, streams: Streams) -> None:
        self.ledger, self.state, self.input = ledger, state, streams.input
        self._call, self._program = call, call.program
        self.read: list[str] = []
        self.fetches = False
        self._written: list[str] = []
        self._destinations: list[str] = []
        self._uploads = bool(self._program.input == "upload" and streams.input)

    def path(self, value: str) -> str:
        if value[:5].lower() == "file:":
            value = from_url(value)
        return absolute(value, self.state.cwd)

    def note(self) -> None:
        program = self._program
        for role, value in self._call.roles:  # A role that touches files has a method of its name.
            if value and value != "-" and (method := getattr(self, f"_{role}", None)):
                method(value)
        self._transfer()
        for kind in ("read", "write", "delete"):
            for name in getattr(program, f"{kind}s").split():
                path = re.sub("^~", lambda _: self.state.value("HOME"), name).replace("?", UNKNOWN)
                self.ledger.path(kind, self.path(path), recursive=program.recursive)
        if program.input == "patch" and self.input:
            self._apply(self.input)
        if program.input == "names":
            for name in filter(None, re.split("[\n\0]", self.input or "")):
                self._read(name)
        if program.saves and not (program.remote and self._written):
            self._save()
        for destination in [*self._destinations, *program.sends.replace("?", UNKNOWN).split()]:
            fetches = program.prints != "nothing"
            self.ledger.send(destination, fetches=fetches, carries_files=self._uploads)
            self.fetches = True
        for path in self._written:
            if self.fetches or DOWNLOADED in self.contents():
                self.ledger.store(path, DOWNLOADED)
            elif program.prints == "input" and self.input:
                self.ledger.store(path, self.input, append=True)

    def contents(self) -> str:
        """All that the program takes in."""
        texts = [UNKNOWN if (text := self.ledger.content(p)) is None else text for p in self.read]
        return "".join(texts) if texts else self.input or ""

    def _reach(self) -> dict[str, Any]:
        # Even without `recursive`, a search's pattern narrows the files that `find` hands to it.
        return _searching.reach(self._call) | {"recursive": self._program.recursive}

    def _read(self, value: str) -> None:
        if URL.match(value):
            return self._destinations.append(value)
        self.read.append(self.path(value))
        self.ledger.path("read", self.read[-1], **self._reach())

    def _write(self, value: str) -> None:
        self._written.append(path := self.path(value))
        # Most programs that are given several files to write only change them, as `chmod` does.
        changes = "write..." in self._program.operands
        keeps = changes and self._call.entry not in ("tee", "sponge", "truncate")
        replaces = not (keeps or self._call.has("-a --append"))
        self.ledger.path(
            "write", path, recursive=changes and self._program.recursive, replaces=replaces
        )

    def _edit(self, value: str) -> None:
        for kind in ("read", "write"):
            self.ledger.path(kind, self.path(value), **self._reach())

    def _delete(self, value: str) -> None:
        path = self.path(value)
        name, recursive = os.path.basename(path), self._program.recursive
        if recursive and name in ("*", "**"):  # `rimraf` and its like expand a quoted glob.
            path = path.rstrip("*/") or "/"
        if name == STAR and self._call.entry == "rm":  # It empties the folder.
            recursive |= not is_known(folder := os.path.dirname(path)) or os.path.isdir(folder)
        recursive &= not self.ledger.is_new(path)
        self.ledger.path("delete", path, recursive=recursive, as_folder=recursive)

    def _folder(self, value: str) -> None:
        if not os.path.isdir(path := self.path(value)):
            self.ledger.path("write", path)
            self.ledger.make_folder(path)

    def _into(self, value: str) -> None:
        if not self._call.values("source") and not self._program.saves:
            self._write(value)

    def _guess(self, value: str) -> None:
        """A word with no known role counts as a URL or a file if it looks like one."""
        if URL.match(value):
            self._destinations.append(value)
        elif len(value) < MAX_PATH // 2 and not is_open(os.path.basename(value)):
            value = re.sub(r"^(\w+=)?@|^fileb?://", "", value)
            is_path = _LOOKS_LIKE_A_PATH.fullmatch(value) or is_wild(value.replace(WORD, ""))
            if is_path or SELECTION.match(value) or os.path.lexists(self.path(value)):
                self.read.append(self.path(value))
                self.ledger.path("read", self.read[-1])

    def _package(self, value: str) -> None:
        self._guess(value.rpartition(" @ ")[2])

    def _revision(self, value: str) -> None:
        """git's `HEAD:path`, or a plain path."""
        if ":" in value:
            self._read(value.rpartition(":")[2] or ".")
        else:
            self._guess(value)

    def _send(self, value: str) -> None:
        if value[:5].lower() == "file:":
            self._read(value)
        elif self._program.remote and not URL.match(value):
            if host := _REMOTE.match(value):
                self._destinations.append(host[1])
        elif not value.isdecimal():
            self._destinations.append(value if URL.match(value) else re.sub("^[^/]*@", "", value))

    def _upload(self, value: str) -> None:
        self._uploads = True
        self._read(value)

    def _data(self, value: str) -> None:
        """Text to send, or with `@` a file."""
        if not value.startswith(("{", "[")) and (found := _FILE_IN_DATA.match(value)):
            self._uploads = True
            if found[1] != "-" and (value[0] == "@" or not re.match(r"\w[\w.-]*=[^@<]", value)):
                self._read(found[1])

    def _mount(self, value: str) -> None:
        source = re.search(r"(?:^|,)(?:source|src)=([^,]+)", value)
        path = source[1] if source else value.partition(":")[0]
        if path.startswith(("/", ".")) and (source or ":" in value):
            self.ledger.path("read", self.path(path))
            if not re.search(r"[:,](ro|readonly)\b", value):
                self.ledger.path("write", self.path(path))

    def _patch(self, value: str) -> None:
        text: str | None = value  # `apply_patch` takes the patch itself as its operand.
        if _patches.CODEX_START not in value:
            self._read(value)
            text = self.ledger.content(path := self.path(value))
            if text is None:
                text = _patches.read(path) if is_known(path) else UNKNOWN
        self._apply(text or "")

    def _apply(self, patch: str) -> None:
        _patches.note(self.ledger, self._call, self.state.cwd, patch)

    def _save(self) -> None:
        """A download that is named after its URL."""
        folder = self.path("".join(self._call.values("into")[-1:]) or ".")
        for url in list(self._destinations):
            name = os.path.basename(re.split("[?#]", shown(url))[0].rstrip("/"))
            self._write(f"{folder}/{name.removesuffix('.git')}")

    def _is_remote(self, value: str) -> bool:
        return self._program.remote and bool(_REMOTE.match(value))

    def _transfer(self) -> None:
        """A copy, a move or a link, from each `source` to the `target`."""
        call, ledger, how = self._call, self.ledger, self._program.transfer
        given = call.values("source")
        target = "".join(call.values("target", "into")[-1:]) or ("." if how == "link" else "")
        sources = [self.path(source) for source in given if not self._is_remote(source)]
        for value in filter(self._is_remote, [*given, target]):
            self._send(value)
            self._uploads |= value is target and bool(sources)
        if how == "unpack" or (target and not given):
            return self._unpack(target)
        kept = how == "move" and not target.startswith("/dev/")
        for source in sources if how != "link" else ():
            ledger.path("read", source, **self._reach())
            if how == "move":
                ledger.path("delete", source, recursive=True, moved=kept)
        if self._is_remote(target) and self._program.mirrors:
            ledger.path("delete", UNKNOWN, recursive=True)
        if not given or not target or self._is_remote(target):
            return
        if how == "pack":
            return self._write(target) if target != "-" else None
        target = self.path(target)
        into = ledger.is_folder(target) or target.endswith("/") or len(given) > 1
        for value in given:
            merges = call.has("-T --no-target-directory") or value.endswith("/.")
            merges |= self._program.remote and value.endswith("/")
            name = os.path.basename(value.rpartition(":")[2].rstrip("/"))
            path = f"{target.rstrip('/')}/{name}" if into and not merges else target
            self._transfer_one(value, path if is_known(name) or is_wild(name) else target)

    def _unpack(self, archive: str) -> None:
        if archive not in ("", "-") and not self._call.values("into"):
            self._read(archive)
        if self._program.transfer == "unpack":
            self.ledger.path("write", self.state.cwd)
            if DOWNLOADED in self.contents():
                self.ledger.store(self.state.cwd, DOWNLOADED)

    def _transfer_one(self, value: str, path: str) -> None:
        ledger, how = self.ledger, self._program.transfer
        if self._program.mirrors:
            ledger.path("delete", path, recursive=True)
        if self._is_remote(value):
            return self._write(path)
        source = self.path(value)
        if how == "link":
            if self._call.has("-s --symbolic & ! -r --relative"):
                source = absolute(value, os.path.dirname(path))
            elif not self._call.has("-s --symbolic"):  # A hard link cannot be traced later.
                ledger.path("read", source)
                ledger.path("write", source)
        whole = self._program.recursive or how == "link"
        if whole and is_known(source + path) and os.path.isdir(source):
            details = self._reach() | {"recursive": True}
            ledger.path("write", path, **details, sources=[source], exact=True)
            ledger.make_folder(path)
        else:
            keeps = self._call.has("-n --no-clobber -i --interactive --ignore-existing")
            ledger.path("write", path, replaces=not keeps)
        ledger.derive(path, source, {"copy": "copied", "move": "moved", "link": "linked"}[how])
