"""A client's config file: read as it was saved, and written whole or not at all."""

import codecs
import contextlib
import copy
import difflib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from hookhost import Finding, HookhostError

from . import _jsonc, _toml
from ._clients import NAME

MAX_BYTES = 128 * 2**20
# Each edit reads the whole text. A larger file is a program's state, with no layout to preserve.
_MAX_HAND_WRITTEN = 2**18
# Not `decode_text`, since the file must be written back with the same mark and line ends.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
_GONE = object()

Keys = Sequence[str | int]


def syntax_of(path: Path) -> Any:
    return _toml if path.suffix == ".toml" else _jsonc


class ClientFile:
    """Changes are made to `text` and `data`, and reach the disk on `save`.

    Faults raise `HookhostError`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._syntax = path, syntax_of(path)
        with self._faults("read"):
            self.on_disk = self._read()
            """The bytes that were read, or None if there was no file."""
        self.load(self.on_disk or b"")

    def load(self, content: bytes) -> None:
        """Go on from this content."""
        with self._faults("read"):
            self._mark = next(mark for mark in _MARKS if content.startswith(mark))
            self.text = content[len(self._mark) :].decode(_MARKS[self._mark])
            self.data: dict[str, Any] = self._syntax.loads(self.text)
            if not isinstance(self.data, dict):
                raise ValueError("it must hold an object")

    @property
    def content(self) -> bytes:
        return self._mark + self.text.encode(_MARKS[self._mark])

    @property
    def changed(self) -> bool:
        return self.content != (self.on_disk or b"")

    def get(self, *keys: str | int) -> Any:
        """A copy of the value there, or None."""
        found: Any = self.data
        for key in keys:
            try:
                found = found[key]
            except (LookupError, TypeError):
                return None
        return copy.deepcopy(found)

    def expect(self, kind: type[dict[str, Any] | list[Any]], *keys: str | int) -> Any:
        """The object or list there, which is empty if it is absent. Raises for anything else."""
        parent: Any = self.expect(dict, *keys[:-1]) if len(keys) > 1 else self.data
        with self._faults("read"):
            if not isinstance(found := parent.get(keys[-1], kind()), kind):
                shape = "an object" if kind is dict else "a list"
                raise ValueError(f"{'.'.join(map(str, keys))} must be {shape}")
        return copy.deepcopy(found)

    def set(self, keys: Keys, value: Any) -> None:
        """Give a key this value, or with None remove it. Only what differs is rewritten."""
        with self._faults("edit"):
            text, data = self.text, self._syntax.loads(self.text)
            changes = list(_changes(keys, self.get(*keys), value))
            is_state = self._syntax is _jsonc and len(text) > _MAX_HAND_WRITTEN
            if is_state and len(changes) > 1 and isinstance(keys[-1], str):
                changes = [(keys, value)]
            for path, new in changes:
                text = self._edit(text, data, path, new)
            # Whatever the editing did, the file must mean what it meant but for this value.
            if _meaning(data) != _meaning(self._syntax.loads(text)):
                raise ValueError("its layout is too unusual")
            self.text, self.data = text, data

    def _edit(self, text: str, data: Any, path: Keys, value: Any) -> Any:
        *parents, last = path
        for key in parents:
            data = data[key] if isinstance(key, int) else data.setdefault(key, {})
        if value is _GONE:
            del data[last]
            return self._syntax.remove(text, path)
        if isinstance(last, int):
            data.insert(last, copy.deepcopy(value))
        else:
            data[last] = copy.deepcopy(value)
        return self._syntax.put(text, path, value)

    def save(self, *, private: bool = False, backup: bool = False) -> Path | None:
        """Write the file, through any link. Returns the backup, if one was made."""
        target, copied = Path(os.path.realpath(self.path)), None
        with self._faults("write"):
            target.parent.mkdir(parents=True, exist_ok=True)
            status = None if self.on_disk is None else target.stat()
            if status and not (status.st_mode & 0o200 and os.access(target, os.W_OK)):
                raise ValueError("it is read-only")
            if backup and self.on_disk is not None:
                copied = self.path.with_name(f"{self.path.name}.{NAME}.bak")
                with replacing(copied, self.on_disk, 0o600, status):
                    pass
            mode = status.st_mode & 0o777 if status and not private else 0o600
            with replacing(target, self.content, mode, status):
                self._check_untouched()
        return copied

    def delete(self) -> None:
        with self._faults("delete"):
            self._check_untouched()
            os.unlink(os.path.realpath(self.path))

    def _check_untouched(self) -> None:
        """A running client may keep its own state in the same file."""
        if self._read() != self.on_disk:
            raise ValueError("another program changed it just now; try again")

    def _read(self) -> bytes | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        if not self.path.is_file() or status.st_size > MAX_BYTES:
            raise ValueError(f"it is not a plain file of up to {MAX_BYTES >> 20} MiB")
        return self.path.read_bytes()

    @contextlib.contextmanager
    def _faults(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RecursionError, TOMLKitError) as error:
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, UnicodeDecodeError):
                cause = "it is not UTF-8"
            raise HookhostError(f"Cannot {verb} {self.path}: {cause}. It is untouched.") from None


def readable(paths: Iterable[Path]) -> Iterator[ClientFile]:
    for path in dict.fromkeys(paths):
        try:
            yield ClientFile(path)
        except HookhostError:  # The client cannot take a setting from it either.
            continue


def unreadable(paths: Iterable[Path]) -> Iterator[Finding]:
    """A problem for each of these files that is there and cannot be read."""
    for path in dict.fromkeys(paths):
        try:
            ClientFile(path)
        except HookhostError as error:
            cause = f"{error} The hooks and servers that depend on it do not run."
            yield Finding("problem", cause, "Correct the file.")


def _changes(path: Keys, old: Any, new: Any) -> Iterator[tuple[Keys, Any]]:
    """The smallest edits that turn `old` into `new`, so that comments inside them stay."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in [*new, *(key for key in old if key not in new)]:
            yield from _changes((*path, key), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and old and new:
        blocks = difflib.SequenceMatcher(None, [*map(repr, old)], [*map(repr, new)]).get_opcodes()
        # From the end, so that earlier indexes stay valid.
        for tag, start, end, new_start, new_end in reversed(blocks):
            if tag != "equal":
                yield from (((*path, end), item) for item in reversed(new[new_start:new_end]))
                yield from (((*path, index), _GONE) for index in reversed(range(start, end)))
    else:
        yield path, _GONE if new is None else new


def _meaning(data: dict[str, Any]) -> str:
    """TOML drops a table that was only implied, once its last member has gone."""
    return json.dumps({k: v for k, v in data.items() if v != {}}, sort_keys=True, default=str)


@contextlib.contextmanager
def replacing(path: Path, data: bytes, mode: int, owner: os.stat_result | None) -> Iterator[None]:
    """Put `data` in the file's place in one step, unless the block raises."""
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        if owner and sys.platform != "win32":
            with contextlib.suppress(PermissionError):
                os.chown(draft, owner.st_uid, owner.st_gid)
        yield
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
