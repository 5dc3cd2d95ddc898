"""Reads the MCP servers in a client's settings."""

import functools
import json
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from hookhost import decode_text

_MAX_BYTES = 64 * 2**20
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)


def servers_in(path: Path, *keys: str) -> dict[str, Any]:
    """The table under these keys. Raises an error if the file is there and cannot be read."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
        raise ValueError(f"{path} is not a file of settings.")
    value = _read(path, (status.st_ino, status.st_ctime_ns, status.st_size))
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


@functools.lru_cache(16)
def _read(path: Path, _version: object) -> Any:
    text = decode_text(path.read_bytes(), path)
    if path.suffix == ".toml":
        return tomllib.loads(text)
    return json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "", text) or "{}")


def named_by_prefix(tool: str, server: str) -> bool:
    """Whether `mcp__SERVER__TOOL` could be this server's. Clients respell unusual characters."""
    return re.sub(r"\W", "_", tool).startswith(re.sub(r"\W", "_", f"mcp__{server}__", flags=re.A))
