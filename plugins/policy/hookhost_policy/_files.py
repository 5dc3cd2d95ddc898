"""Follows the policy files, so that each call is judged by what they hold at that moment."""

import os
import stat
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from hookhost import HookhostError

from ._decide import Policies
from ._parse import Source

MAX_FILE_BYTES = 2**20
# File times move in steps of up to two seconds, so a second edit so soon may leave them the same.
_SETTLING_NS = 3 * 10**9


class Files:
    def __init__(
        self, paths: Sequence[Path], packs: Sequence[Source], disable: Collection[str]
    ) -> None:
        self._paths, self._packs, self._disable = paths, packs, disable
        self._settled: list[tuple[int, ...]] | None = None
        self._content: dict[Path, bytes] | None = None
        self._parsed: Policies | str = ""

    def current(self) -> Policies:
        """Raises `HookhostError` for as long as a file is missing or broken."""
        try:
            marks = [_mark(path) for path in self._paths]
            if marks != self._settled:
                self._read(marks)
        except OSError as error:
            raise HookhostError(
                f"Cannot read the policy file {error.filename}: {error.strerror}. Check its path."
            ) from None
        if isinstance(self._parsed, str):
            raise HookhostError(self._parsed)
        return self._parsed

    def _read(self, marks: list[tuple[int, ...]]) -> None:
        settled = all(abs(time.time_ns() - mark[0]) > _SETTLING_NS for mark in marks)
        content = {path: path.read_bytes() for path in self._paths}
        if content != self._content:
            files = [Source(str(path), path.name, data) for path, data in content.items()]
            try:
                self._parsed = Policies([*self._packs, *files], self._disable)
            except HookhostError as error:
                self._parsed = str(error)
            self._content = content
        self._settled = marks if settled else None


def _mark(path: Path) -> tuple[int, ...]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
        raise HookhostError(f"{path} must be a file of at most {MAX_FILE_BYTES >> 20} MiB.")
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return changed, status.st_mtime_ns, status.st_size, status.st_ino, status.st_dev
