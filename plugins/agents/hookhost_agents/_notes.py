"""Small files that pass values from one run of a hook to a later one, or to `hookhost serve`."""

import contextlib
import hashlib
import json
import os
import time
from pathlib import Path

_KEEP_SECONDS = 7 * 86400


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Notes:
    """A stack of lines under each key. Only a digest of the key is stored."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "run" / "notes"

    def _file(self, key: object) -> Path:
        return self._folder / digest("note", key)[:32]

    def _lines(self, key: object) -> list[str]:
        try:
            return self._file(key).read_text(encoding="utf-8").splitlines()
        except OSError:
            return []

    def push(self, key: object, line: str) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        with self._file(key).open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def put(self, key: object, line: str) -> None:
        """Replace the top line."""
        self.pop(key)
        self.push(key, line)

    def top(self, key: object) -> str | None:
        return next(reversed(self._lines(key)), None)

    def pop(self, key: object) -> str | None:
        if not (lines := self._lines(key)):
            return None
        *rest, last = lines
        if rest:
            self._file(key).write_text("".join(f"{line}\n" for line in rest), encoding="utf-8")
        else:
            self._file(key).unlink(missing_ok=True)
        return last

    def sweep(self) -> None:
        """Delete notes that nobody has collected for a week."""
        with contextlib.suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    os.unlink(entry)
