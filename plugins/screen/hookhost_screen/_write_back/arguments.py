"""Reads from a call's arguments what text it would put where. It needs no other plugin."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from .marks import with_key
from .model import Write
from .shell import shell_writes

_PATH = re.compile(r"(?i).*(?:path|file|filename)s?|target|dest|destination|uri")
_COMMAND = re.compile(r"(?i)command|cmd|command_?line|argv")
_SCRIPT = re.compile(r"(?i)script|line")
_FOLDERS = ("cwd", "workdir", "dir_path", "directory")
_OLD = re.compile(r"(?i)old(?:_?(?:str|string|text|content))?|search|find")
_NEW = re.compile(r"(?i)new(?:_?(?:str|string|text|content))?|replace|replacement")
_ADDS = re.compile(r"(?i)append|prepend|insert")
_NEVER_WRITTEN = frozenset({"pattern", "regex", "prompt"})
_REMARKS = frozenset({"description", "explanation", "instruction", "justification", "message"})
_PATCH_HEADER = re.compile(
    r"^(?:\*\*\* (Add|Update) File: (.+)|\+\+\+ (?:b/)?([^\t\n]+).*(?=\n@@ ))$", re.MULTILINE
)


def paths_in(arguments: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """The first argument that names files, and all the files that the arguments name."""
    keys = [
        key for key in arguments if _PATH.fullmatch(key) and not isinstance(arguments[key], dict)
    ]
    values = [arguments[key] for key in keys]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    paths = tuple(item for item in items if isinstance(item, str) and 0 < len(item) <= 4096)
    return keys[0] if paths else "", paths


def writes_of(tool: str, arguments: Mapping[str, Any]) -> Iterator[Write]:
    """The writes that hold the marker, and the moves and copies."""
    source, (argument, paths) = arguments.get("source") or arguments.get("src"), paths_in(arguments)
    if isinstance(source, str) and re.search("move|rename|copy", tool.lower()):
        yield Write("", paths, source=source, argument=argument)
    manner = [tool, *(str(arguments.get(key, ""))[:8] for key in ("mode", "command", "edit_mode"))]
    adds = arguments.get("append") is True or any(map(_ADDS.search, manner))
    yield from _walk("", arguments, Write("", old="" if adds else None))


def _walk(key: str, value: Any, write: Write) -> Iterator[Write]:
    """`write` has what the enclosing objects say of the place and of the old text."""
    if isinstance(value, Mapping):
        yield from _members(value, write)
    elif isinstance(value, list):
        for item in value:
            yield from _walk(key, item, write)
    elif isinstance(value, str) and "redacted" in value + (write.old or ""):
        # A file's new content may itself be a patch, and is then not applied.
        if _PATCH_HEADER.search(value) and (not write.paths or key in ("patch", "diff")):
            yield from _patch_writes(value)
        else:
            yield attrs.evolve(write, text=value if write.paths else with_key(key, value))


def _members(members: Mapping[str, Any], write: Write) -> Iterator[Write]:
    argument, paths = paths_in(members)
    if paths:
        write = attrs.evolve(write, paths=paths, argument=argument)
    skipped = {*_NEVER_WRITTEN, *(_REMARKS if write.paths else ())}
    for key, item in members.items():
        # Beside a path, a `line` or a `script` is the file's text.
        is_command = _COMMAND.fullmatch(key) or (_SCRIPT.fullmatch(key) and not write.paths)
        if is_command and (line := _command_line(item)):
            skipped |= {key, *_REMARKS}
            folder = next((str(members[name]) for name in _FOLDERS if members.get(name)), "")
            patch = _PATCH_HEADER.search(line)
            yield from _patch_writes(line) if patch else shell_writes(line, folder)
    old = next((key for key in members if _OLD.fullmatch(key)), None)
    if old and isinstance(members[old], str) and any(map(_NEW.fullmatch, members)):
        write = attrs.evolve(write, old=members[old] or None)
        skipped.add(old)
    for key, item in members.items():
        if key not in skipped and item not in paths:
            yield from _walk(key, item, write)


def _command_line(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return value[-1] if value[-2:-1] in (["-c"], ["-lc"]) else shlex.join(value)
    return value if isinstance(value, str) else ""


def _patch_writes(patch: str) -> Iterator[Write]:
    """One for each file of a unified diff, or of the format that `apply_patch` takes."""
    headers = list(_PATCH_HEADER.finditer(patch))
    for header, stop in zip(headers, [h.start() for h in headers[1:]] + [None], strict=True):
        if "redacted" in (body := patch[header.end() : stop]):
            lines = body.splitlines()
            new = "\n".join(line[1:] for line in lines if line[:1] == "+")
            old = "\n".join(line[1:] for line in lines if line[:1] in "- " and line[:4] != "--- ")
            path = (header[2] or header[3]).strip()
            yield Write(new, (path,), None if header[1] == "Add" else old)
