"""Follows the policy files, so that each call is judged by what they hold at that moment."""

import os
import stat
import time

from hookhost import HookhostError

from . import _packs
from ._decide import Policies
from ._parse import Source
from ._settings import Settings

MAX_FILE_BYTES = 2**20


class Files:
    def __init__(self, settings: Settings) -> None:
        self._paths, self._disable = list(dict.fromkeys(settings.files)), settings.disable
        self._names = list(map(str, self._paths))  # Quicker for `stat`, which each call makes.
        self._packs = _packs.load(settings.packs)
        self._settled: list[tuple[int, ...]] | None = None
        self._sources: list[Source] = []
        self._parsed_from: list[Source] = []
        self._parsed: Policies | str = ""

    def sources(self) -> list[Source]:
        """The packs, and the files as they are now. Raises `HookhostError` if one is missing."""
        try:
            marks = list(map(_mark, self._names))
            if marks != self._settled:
                settled = all(_has_settled(mark[0]) for mark in marks)
                files = [Source(str(path), path.name, path.read_bytes()) for path in self._paths]
                self._sources, self._settled = [*self._packs, *files], marks if settled else None
        except OSError as error:
            raise HookhostError(
                f"Cannot read the policy file {error.filename}: {error.strerror}. Check its path."
            ) from None
        return self._sources

    def current(self) -> Policies:
        """Raises `HookhostError` for as long as a file is missing or broken."""
        if (sources := self.sources()) != self._parsed_from:
            try:
                self._parsed = Policies(sources, self._disable)
            except HookhostError as error:
                self._parsed = str(error)
        self._parsed_from = sources
        if isinstance(self._parsed, str):
            raise HookhostError(self._parsed)
        return self._parsed


def _has_settled(changed: int) -> bool:
    """A second edit within one step of the file's clock may leave its times the same.

    A step is a tick, or up to two seconds on a disk that keeps whole seconds.
    """
    return abs(time.time_ns() - changed) > (10**8 if changed % 10**7 else 3 * 10**9)


def _mark(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
        raise HookhostError(f"{path} must be a file of at most {MAX_FILE_BYTES >> 20} MiB.")
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return changed, status.st_mtime_ns, status.st_size, status.st_ino, status.st_dev
