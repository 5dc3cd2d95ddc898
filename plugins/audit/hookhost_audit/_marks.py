"""Remembers, outside the store, how far each key has signed, so that a key signs one history.

A mark is one line: the format's version, the log's size, the hash of its last record, the machine's
boot id and, if known, the start of its first record's hash. It is written after each commit, so it
is never ahead of a store that is whole.
"""

import contextlib
import functools
import io
import os
import re
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from hookhost import HookhostError

_WIDTH = 128


@functools.cache
def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
    except OSError:  # Only Linux has it.
        return "-"


class Mark(NamedTuple):
    size: int
    leaf: bytes
    boot: str
    log: str


def mark_line(size: int, leaf: bytes, log: str) -> bytes:
    return f"1 {size} {leaf.hex()} {boot_id()} {log}".ljust(_WIDTH - 1).encode() + b"\n"


def parse_mark(line: bytes) -> Mark | None:
    if re.match(rb"(?!1 )[1-9]\d* ", line):
        raise HookhostError("The signing key's mark is from a newer release. Upgrade hookhost.")
    try:
        _version, size, leaf, boot, *log = line.decode().split()
        return Mark(int(size), bytes.fromhex(leaf), boot, "".join(log))
    except ValueError:  # It is new, or a power cut has emptied it.
        return None


class Marks:
    """Each key's mark is a file in the first of `folders` that can hold it, or else in memory."""

    def __init__(self, *folders: Path) -> None:
        self._folders = folders
        self._files: dict[str, io.RawIOBase | io.BytesIO] = {}
        self._own_names: dict[str, str] = {}
        self.log = ""
        """What tells this store's log from others that the key signs, if that is known."""

    def choose(self, label: str, log: str) -> None:
        """Version 0.1 let one key begin several logs. All but the first get a mark of their own."""
        self.log = log
        self._own_names.pop(label, None)
        if (mark := self.read(label)) and self.is_anothers(mark):
            self._own_names[label] = f"{label} {log}"

    def is_anothers(self, mark: Mark) -> bool:
        return bool(self.log and mark.log and mark.log != self.log)

    def _paths(self, label: str) -> list[Path]:
        # The label is read from the store, so it must not get to choose a path.
        name = f"audit-{sha256(label.encode()).hexdigest()[:16]}.mark"
        return [folder / name for folder in self._folders]

    def _file(self, label: str) -> io.RawIOBase | io.BytesIO:
        if (label := self._own_names.get(label, label)) in self._files:
            return self._files[label]
        for path in self._paths(label):
            with contextlib.suppress(OSError):
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
                return self._files.setdefault(label, io.FileIO(os.open(path, flags, 0o600), "r+"))
        return self._files.setdefault(label, io.BytesIO())

    def is_on_disk(self, label: str) -> bool:
        return not isinstance(self._file(label), io.BytesIO)

    def line(self, label: str) -> bytes:
        (file := self._file(label)).seek(0)
        return file.read(_WIDTH) or b""

    def read(self, label: str) -> Mark | None:
        return parse_mark(self.line(label))

    def write(self, label: str, line: bytes) -> None:
        (file := self._file(label)).seek(0)
        try:  # noqa: SIM105
            file.write(line)
        except OSError:  # On a full disk, the earlier mark still holds.
            pass
