"""One folder for each sign-in, which only its owner can read."""

import hashlib
import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hookhost import HookhostError

if TYPE_CHECKING:
    from ._stream import Fault

_VERSION = 1
_ABOUT = "server.json"


class TokenFolder:
    """A server is known by its name and its URL together, so no token can go to another URL."""

    def __init__(self, data_dir: Path, name: str, url: str) -> None:
        self.name, self.url = name, url
        key = hashlib.sha256(json.dumps([name, url]).encode()).hexdigest()[:32]
        self.path = data_dir / "tokens" / key

    @classmethod
    def named(cls, data_dir: Path, name: str) -> list["TokenFolder"]:
        found = map(_read, sorted(data_dir.glob(f"tokens/*/{_ABOUT}")))
        return [cls(data_dir, name, about["url"]) for about in found if about.get("name") == name]

    def read(self) -> dict[str, Any]:
        return _read(self.path / _ABOUT)

    def remember(self, **facts: str) -> None:
        """Replace the file in one step, so that another process never reads half of it."""
        before = self.read()
        facts = {key: value for key, value in facts.items() if value}
        about = {**before, "version": _VERSION, "name": self.name, "url": self.url, **facts}
        if about == before:
            return
        try:
            for folder in (self.path.parent.parent, self.path.parent, self.path):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self.path)
            with open(descriptor, "w", encoding="utf-8") as file:
                json.dump(about, file)
            os.replace(draft, self.path / _ABOUT)
        except OSError as error:
            raise HookhostError(f"Cannot write in {self.path}: {error.strerror}.") from None

    def stamp(self) -> int | None:
        """Changes when the SDK stores tokens, and is None until it has."""
        return max((file.stat().st_mtime_ns for file in self.path.glob("*.sqlite3")), default=None)

    def refusal(self, why: str) -> "Fault":
        from ._stream import Fault

        command = f"hookhost upstream login {shlex.quote(self.name)}"
        return Fault(f"{why}. A person must run `{command}`", sent=False, needs_login=True)


def _read(path: Path) -> dict[str, Any]:
    try:
        about = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return about if isinstance(about, dict) and about.get("version") == _VERSION else {}


def expect_login(data_dir: Path, name: str, url: str) -> None:
    """Tell `hookhost upstream login NAME` of an adopted server, which is in no config."""
    TokenFolder(data_dir, name, url).remember()
