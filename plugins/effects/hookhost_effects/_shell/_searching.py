"""Which of the files inside a folder a program reaches."""

import re
from fnmatch import fnmatchcase
from typing import Any

from ._options import Invocation
from ._values import is_known, shown

_PIECE = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^]])*\]|\\.|.", re.DOTALL)
_MAX_PATTERN = 4096


def reach(call: Invocation) -> dict[str, Any]:
    """The details of a recursive effect."""
    globs = [shown(glob) for glob in call.values("include")]
    taken = [name for glob in globs if glob[:1] != "!" for name in included(glob)]
    left_out = [*map(shown, call.values("exclude")), *(g[1:] for g in globs if g[:1] == "!")]
    # Programs differ on which wins if a name is both taken and left.
    left = [name for glob in left_out for name in excluded(glob) if not _overlaps(name, taken)]
    details: dict[str, Any] = {
        "recursive": True,
        "skips": call.program.skips.split(),
        "include": taken or call.program.includes.split(),
        "exclude": left,
        "matching": _matching(call),
    }
    if "--exclude-dir" in call.program.options:  # grep's `--exclude` is for files alone.
        folders = [shown(value) for name, value in call.options if name == "--exclude-dir"]
        details["exclude"] = [name for glob in folders for name in excluded(f"{glob}/")]
        details["exclude_files"] = [name for name in left if name not in folders]
    if taken and "ignored" in details["skips"]:  # A glob overrides ripgrep's filters.
        details["skips"] = ["links"]
    return {key: value for key, value in details.items() if value}


def _overlaps(glob: str, others: list[str]) -> bool:
    return any(fnmatchcase(glob, other) or fnmatchcase(other, glob) for other in others)


def included(glob: str) -> list[str]:
    name = glob.rstrip("/").rpartition("/")[2]
    if found := re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", name):
        return [found[1] + option + found[3] for option in found[2].split(",")]
    return ["*" if re.search(r"[{}\\]|\[[:^]", name) else name]


def excluded(glob: str) -> list[str]:
    """The name that a glob leaves out, with a slash at its end if only folders have it."""
    name = glob.removeprefix("**/").removeprefix("*/").removeprefix("./")
    name = re.sub(r"/+\*{0,2}$", "/", name)
    return [] if "/" in name[:-1] or "?" in name else [name]


def _matching(call: Invocation) -> str | None:
    """A pattern in RE2 that matches at least what the search does, or None if that is not sure."""
    patterns, syntax = call.values("pattern"), call.program.syntax
    text = "\n".join(patterns)
    if syntax == "any" or not patterns or not is_known(text) or len(text) > _MAX_PATTERN:
        return None
    translated = [_translated(pattern, syntax) for pattern in text.split("\n")]
    if None in translated:
        return None
    ignores_case = call.has("-i -y -S --ignore-case --smart-case") or call.entry in ("ag", "ack")
    return "(?i)" * ignores_case + "|".join(f"(?:{pattern})" for pattern in translated)


def _translated(pattern: str, syntax: str) -> str | None:
    if syntax == "fixed":
        return re.sub(r"[^\w\s]", lambda sign: "\\" * sign[0].isascii() + sign[0], pattern)
    pieces = []
    for piece in _PIECE.findall(pattern):
        if piece[0] == "[" and re.search(r"\\|\[[.=]|&&|--|~~", piece):
            piece = "."  # Engines differ on what is special between brackets.
        elif piece == r"\d":
            piece = "[0-9d]"
        elif piece in (r"\b", r"\<", r"\>"):
            piece = "(?:[<>]?)"
        elif piece in (r"\w", r"\W", r"\s", r"\S"):
            piece = rf"(?:{piece}|[^\x00-\x7f]|\v)"
        elif piece[0] == "\\" and (piece[1:].isalnum() or piece[1:] in "`'"):
            return None
        elif syntax == "basic" and piece[-1] in "+?|(){}" and piece[0] != "[":
            piece = piece[1] if piece[0] == "\\" else f"\\{piece}"
        elif syntax == "basic" and piece in "^$":  # Each is an anchor in some places only.
            piece = rf"(?:{piece}|\{piece})"
        pieces.append(piece)
    return None if "{," in pattern else "".join(pieces)
