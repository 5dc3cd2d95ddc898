"""Notices edits of the config file, and says what they change."""

import asyncio
import os
import re
import time
from pathlib import Path

from .._model.errors import HookhostError
from .._model.text import decode_text
from .layer import MAX_CONFIG_BYTES

# File times move in steps, so a second edit within one may leave them the same. A step is a clock
# tick, or up to two seconds on a disk that keeps whole seconds.
_SETTLING_NS, _SETTLING_IF_COARSE_NS = 10**8, 3 * 10**9
# Many editors empty a file before they write it.
_QUIET_SECONDS, _QUIET_IF_EMPTY = 0.05, 1.0


def has_settled(changed: int) -> bool:
    """Whether a further change would give a file another time than this one."""
    settling = _SETTLING_NS if changed % 10**7 else _SETTLING_IF_COARSE_NS
    return abs(time.time_ns() - changed) > settling


class Watch:
    def __init__(self, path: Path, *, is_site: bool = False) -> None:
        self.path, self.is_site = path, is_site
        self._settled: tuple[int, ...] | None = None
        self.applied = self.read()
        """The content in force, or None if there was no file."""

    def read(self) -> bytes | None:
        """None if there is no file. One that cannot be read counts as empty, which is a fault."""
        try:
            with self.path.open("rb") as file:
                return file.read(MAX_CONFIG_BYTES + 1)
        except OSError:
            return b"" if os.path.lexists(self.path) else None

    def mark(self) -> tuple[int, ...] | None:
        """What changes with each write, even of the same content."""
        try:
            found = os.stat(self.path)
        except OSError:
            return None
        return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino

    def is_edited(self) -> bool:
        """Whether the file differs from what is in force. It usually costs one `stat`."""
        if (mark := self.mark()) is None:
            return self.read() != self.applied
        if mark == self._settled:
            return False
        is_old = has_settled(max(mark[:2]))
        edited = self.read() != self.applied
        self._settled = mark if is_old and not edited else None
        return edited

    async def saved(self) -> bytes | None:
        """The content, once nobody seems to be in the middle of saving it."""
        content = self.read()
        for _ in range(20):
            await asyncio.sleep(_QUIET_SECONDS if content else _QUIET_IF_EMPTY)
            before, content = content, self.read()
            if content == before:
                return content
        raise HookhostError(f"{self.path} keeps changing.")

    def put_in_force(self, content: bytes | None) -> None:
        self.applied, self._settled = content, None

    def line_at_fault(self, content: bytes | None, error: str) -> int | None:
        """The edited line that holds what the error is about. TOML keeps no line numbers."""
        try:
            old = set(decode_text(self.applied or b"", self.path).split("\n"))
            new = decode_text(content or b"", self.path).split("\n")
        except HookhostError:
            return None
        edited = {n: re.findall(r"\w+", line) for n, line in enumerate(new, 1) if line not in old}
        # An error names the table first, and then the key or the value.
        sentence = error.partition(". ")[0]
        names = re.findall(r"(?<=['.])\w+", sentence)[::-1] + re.findall(r"\w+", sentence)[::-1]
        found = (n for name in names for n, words in edited.items() if name in words)
        return next(found, next(iter(edited), None))
