"""Notices changes to the config and packages, after which the resident process must restart."""

import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs


def usual_config() -> Path:
    """Where the config is if nobody names one."""
    folder = os.environ.get("HOOKHOST_HOME") or platformdirs.user_config_dir("hookhost", False)
    return Path(folder, "hookhost.toml")


def config_files() -> list[str | Path | None]:
    """Every place from which the config is read, whether or not a file is there now."""
    return [
        os.environ.get("HOOKHOST_CONFIG") or usual_config(),
        os.environ.get("HOOKHOST_SITE"),
        "/etc/hookhost/site.toml",
        "/Library/Application Support/hookhost/site.toml",
    ]


class Watched:
    """Tells whether any of some files has changed since it was added."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, bool], object] = {}

    def add(self, paths: Iterable[str | Path | None], *, edits: bool = True) -> None:
        """Without `edits`, only a file's removal or replacement counts."""
        for path in filter(None, paths):
            self._seen[str(path), edits] = self._state(str(path), edits)

    def changed(self) -> bool:
        return any(self._state(*key) != state for key, state in self._seen.items())

    @staticmethod
    def _state(path: str, edits: bool) -> object:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_dev, status.st_ino, edits and (status.st_ctime_ns, status.st_size)
