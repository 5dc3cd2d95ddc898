"""The files that a patch in the format of Codex's `apply_patch` would change."""

import os
import re
from collections.abc import Iterator

from hookhost import Effect

# Codex trims a line before it looks for a header, so one that is indented counts too.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to):(.*)$", re.M)
_IN_A_SHELL = re.compile(r"\bapply_?patch\b.*?\*\*\* Begin Patch", re.S)
_CD = re.compile(r"""\s*cd\s+(?:'([^']+)'|"([^"]+)"|(\S+?))\s*&&""")


def patch_effects(patch: str, cwd: str = ".") -> Iterator[Effect]:
    details, updated = {"cwd": cwd, "recursive": False}, None
    headers = [(verb, path.strip()) for verb, path in _HEADER.findall(patch) if path.strip()]
    for verb, path in headers:
        if verb == "Update File":
            yield Effect("read", updated := path, details)
        elif verb == "Move to" and updated:
            yield Effect("delete", updated, details | {"moved": True})
        yield Effect("delete" if verb == "Delete File" else "write", path, details)
    if not headers:
        yield Effect("write", "?", {"unknown": True})


def patch_effects_in_shell(line: str, cwd: str) -> Iterator[Effect]:
    """Codex itself applies `[cd FOLDER &&] apply_patch <<EOF`, and never gives it to a shell."""
    if "*** Begin Patch" in line and _IN_A_SHELL.search(line):
        if moved := _CD.match(line):
            cwd = os.path.join(cwd, next(filter(None, moved.groups())))
        yield from patch_effects(line, cwd)
