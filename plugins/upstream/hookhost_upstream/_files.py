"""Small JSON files in the data folder, which only their owner can read."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from hookhost import HookhostError

_VERSION = 1


def read(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged. What is kept this way can all be learnt again.

    Raises `HookhostError` for a newer version, which must not be overwritten.
    """
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    version = content.pop("version", None) if isinstance(content, dict) else None
    if isinstance(version, int) and version > _VERSION:
        raise HookhostError(f"{path} is from a newer release. Upgrade hookhost.")
    return dict(content) if version == _VERSION else {}


def write(path: Path, content: dict[str, Any]) -> None:
    """Replace the file in one step, so that another process never reads half of it."""
    try:
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        with open(descriptor, "w", encoding="utf-8") as file:
            json.dump({"version": _VERSION, **content}, file)
        os.replace(draft, path)
    except OSError as error:
        raise HookhostError(f"Cannot write {path}: {error.strerror}.") from None
