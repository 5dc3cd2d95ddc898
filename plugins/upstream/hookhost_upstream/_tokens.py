"""One file for each sign-in, which only its owner can read."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from hookhost import HookhostError

_VERSION = 1


class TokenFile:
    """A server is known by its name and its URL together, so no token can go to another URL."""

    def __init__(self, data_dir: Path, name: str, url: str) -> None:
        self.name, self.url = name, url
        key = hashlib.sha256(json.dumps([name, url]).encode()).hexdigest()[:32]
        self.path = data_dir / "tokens" / f"{key}.json"

    def read(self) -> dict[str, Any]:
        return _read(self.path)

    def write(self, **fields: Any) -> None:
        """Replace the file in one step, so that another process never reads half of it."""
        content = {"version": _VERSION, "name": self.name, "url": self.url, **fields}
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self.path.parent)
            with open(descriptor, "w", encoding="utf-8") as file:
                json.dump(content, file)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, self.path)
        except OSError as error:
            raise HookhostError(f"Cannot write {self.path}: {error.strerror}.") from None


def _read(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged, which signing in again mends."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) and content.get("version") == _VERSION else {}


def expect_login(data_dir: Path, name: str, url: str) -> None:
    """Tell `hookhost upstream login NAME` of an adopted server, which is in no config."""
    if not (file := TokenFile(data_dir, name, url)).path.exists():
        file.write()
