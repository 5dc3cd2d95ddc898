"""One folder for each sign-in, which only its owner can read."""

import hashlib
import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _files

if TYPE_CHECKING:
    from ._stream import Fault

_ABOUT = "server.json"


class TokenFolder:
    """A server is known by its name and its URL together, so no token can go to another URL."""

    def __init__(self, data_dir: Path, name: str, url: str) -> None:
        self.name, self.url = name, url
        key = hashlib.sha256(json.dumps([name, url]).encode()).hexdigest()[:32]
        self.path = data_dir / "tokens" / key

    @classmethod
    def named(cls, data_dir: Path, name: str) -> list["TokenFolder"]:
        found = map(_files.read, sorted(data_dir.glob(f"tokens/*/{_ABOUT}")))
        return [cls(data_dir, name, about["url"]) for about in found if about.get("name") == name]

    def read(self) -> dict[str, Any]:
        return _files.read(self.path / _ABOUT)

    def remember(self, **facts: str) -> None:
        before = self.read()
        about = {**before, "name": self.name, "url": self.url}
        about |= {key: value for key, value in facts.items() if value}
        if about != before:
            _files.write(self.path / _ABOUT, about)

    def stamp(self) -> int | None:
        """Changes when the SDK stores tokens, and is None until it has."""
        if not os.access(self.path, os.F_OK):  # Asked before each request, and a glob is slow.
            return None
        return max((file.stat().st_mtime_ns for file in self.path.glob("*.sqlite3")), default=None)

    def refusal(self, why: str) -> "Fault":
        from ._stream import Fault  # It imports the MCP SDK, which is slow.

        command = f"hookhost upstream login {shlex.quote(self.name)}"
        return Fault(f"{why}. A person must run `{command}`", sent=False, needs_login=True)


def expect_login(data_dir: Path, name: str, url: str) -> None:
    """Tell `hookhost upstream login NAME` of an adopted server, which is in no config."""
    TokenFolder(data_dir, name, url).remember()
