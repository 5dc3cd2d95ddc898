"""What `install` remembers about a client's file, so that `uninstall` can give it back."""

import base64
import contextlib
import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Any, Self

import attrs
import platformdirs

from hookhost import HookhostError

from ._clients import NAME
from ._file import ClientFile, replacing

_FORMAT = 1
_log = logging.getLogger("hookhost")


@attrs.define
class Undo:
    """It is kept in hookhost's data folder for its owner alone, since it may hold secrets.

    Without it, `uninstall` still takes out all that is ours, but may spell the rest differently.
    """

    file: ClientFile
    original: bytes | None
    """The file as the person or the client last left it. None if there was none."""
    adopted: dict[str, list[dict[str, Any]]] = attrs.Factory(dict)
    """Each adopted entry before and after, by its keys as JSON."""
    commands: list[str] = attrs.Factory(list)
    """The hook commands that were written."""
    added: list[str] = attrs.Factory(list)
    """The client's own settings that were added."""

    @classmethod
    def of(cls, file: ClientFile) -> Self:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            kept = json.loads(_place(file).read_bytes())
            if kept["format"] > _FORMAT:
                raise HookhostError(
                    f"The saved original of {file.path} is from a newer release. Upgrade hookhost."
                )
            original = file.on_disk
            if original is not None and kept["written"] == _digest(original):
                text = kept["original"]
                original = None if text is None else base64.b64decode(text)
            return cls(file, original, kept["adopted"], kept["commands"], kept["added"])
        return cls(file, file.on_disk)

    def save(self, *, private: bool = False, backup: bool = False) -> Path | None:
        """Save the client's file, and then this. Returns the backup, if one was made."""
        copied = self.file.save(private=private, backup=backup)
        kept = {
            "format": _FORMAT,
            "path": str(self.file.path),
            "original": None if self.original is None else base64.b64encode(self.original).decode(),
            "written": _digest(self.file.content),
            "adopted": self.adopted,
            "commands": self.commands,
            "added": self.added,
        }
        try:
            place = _place(self.file)
            for folder in (place.parents[1], place.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(place, json.dumps(kept, default=str).encode(), 0o600, None):
                pass
        except OSError as error:
            _log.warning("Cannot keep the original for `hookhost uninstall`: %s", error)
        return copied

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            _place(self.file).unlink()


def _place(file: ClientFile) -> Path:
    # This is `host.data_dir`, found without a host, since `uninstall` must not need a valid config.
    folder = os.environ.get("HOOKHOST_HOME") or platformdirs.user_data_dir(NAME, appauthor=False)
    name = _digest(os.fsencode(os.path.realpath(file.path)))
    return Path(folder).expanduser() / "clients" / f"{name}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
