"""A client's config file: read as it was saved, and written whole or not at all."""

import codecs
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from hookhost import HookhostError

from . import _jsonc, _toml
from ._clients import NAME

MAX_BYTES = 128 * 2**20
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}


def syntax_of(path: Path) -> Any:
    return _toml if path.suffix == ".toml" else _jsonc


class ClientFile:
    """Changes are made to `text`, and reach the disk on `save`. Faults raise `HookhostError`."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key, self._syntax = path, key, syntax_of(path)
        with self._faults("read"):
            self._bytes = self._read()
            data = self._bytes or b""
            self._mark = next(mark for mark in _MARKS if data.startswith(mark))
            self.text = self._original = data[len(self._mark) :].decode(_MARKS[self._mark])
            self._data = self._syntax.loads(self.text)
            found = self._data
            for step in (key, NAME, "env", None):
                if not isinstance(found, dict):
                    raise ValueError(f"the file, {key}, its {NAME} and its env must be objects")
                if step == "env" and not isinstance(found.get("env_vars", []), list):
                    raise ValueError(f"the env_vars of {NAME} must be a list")
                found = found.get(step, {})
        self.entry: dict[str, Any] | None = self._data.get(key, {}).get(NAME)

    @property
    def changed(self) -> bool:
        return self.text != self._original

    def merge(self, entry: dict[str, Any]) -> None:
        """Set these keys of our entry, and keep any others that it has."""
        with self._faults("edit"):
            changes = list(_changes((self._key, NAME), self.entry, entry))
            for path, value in changes:
                self.text = self._syntax.put(self.text, path, value)
                table = self._data
                for step in path[:-1]:
                    table = table.setdefault(step, {})
                table[path[-1]] = value
            self._verify()

    def remove(self) -> None:
        with self._faults("edit"):
            self.text = self._syntax.remove(self.text, (self._key, NAME))
            del self._data[self._key][NAME]
            self._verify()

    def _verify(self) -> None:
        """Whatever the editing did, the file must mean what it meant but for our entry."""
        wanted, got = (
            json.dumps({self._key: {}} | data, sort_keys=True, default=str)
            for data in (self._data, self._syntax.loads(self.text))
        )
        if wanted != got:
            raise ValueError("its layout is too unusual")

    def save(self, *, private: bool = False) -> Path | None:
        """Write the file, through any link. Returns the backup, if there was a file to back up."""
        target, backup = Path(os.path.realpath(self.path)), None
        with self._faults("write"):
            target.parent.mkdir(parents=True, exist_ok=True)
            status = None if self._bytes is None else target.stat()
            if status and not (status.st_mode & 0o200 and os.access(target, os.W_OK)):
                raise ValueError("it is read-only")
            if self._bytes is not None:
                backup = self.path.with_name(f"{self.path.name}.{NAME}.bak")
                with _replacing(backup, self._bytes, 0o600, status):
                    pass
            mode = status.st_mode & 0o777 if status and not private else 0o600
            with _replacing(
                target, self._mark + self.text.encode(_MARKS[self._mark]), mode, status
            ):
                # A running client may keep its own state in the same file.
                if self._read() != self._bytes:
                    raise ValueError("another program changed it just now; try again")
        return backup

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


def _changes(path: Sequence[str], old: Any, new: Any) -> Iterator[tuple[Sequence[str], Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in new.items():
            yield from _changes((*path, key), old.get(key), value)
    elif old != new:
        yield path, new


@contextlib.contextmanager
def _replacing(path: Path, data: bytes, mode: int, owner: os.stat_result | None) -> Iterator[None]:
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
