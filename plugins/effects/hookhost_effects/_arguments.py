"""Finds the paths, destinations and command lines among a call's arguments."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hookhost import Call, Effect

from ._paths import MAX_PATH
from ._settings import Role, ToolSettings

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+")
_URL = re.compile(r"\s*(?!file:)[a-z][a-z0-9+.-]+:[/\\]{2}", re.IGNORECASE)
_LOOKS_LIKE_A_PATH = re.compile(r"[/~]|\.\.?[/\\]|file:|[a-z]:[/\\]", re.IGNORECASE)


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Words in the name of an argument.
_PATH = _set(
    "path paths file files filename filenames filepath filepaths pathname dir dirs directory "
    "directories folder folders glob globs attachment attachments"
)
_FROM = _set("source sources src from input old")
_TO = _set("destination dest dst target to output out new save")
_ADDRESS = _set("url urls uri uris href endpoint webhook host hostname domain link links")
_RECIPIENT = _set("cc bcc recipient recipients")
_MAYBE_RECIPIENT = _set("to email emails address addresses channel participants attendees")
_SHELL = _set("command commands cmd cmdline commandline argv")
_FILTER = _set("exclude excludes ignore skip")
_FOLDER_TO_WORK_IN = _set("cwd workdir working_dir working_directory repo_path repo_dir")
_PATH_FORMATS = _set("path file-path directory-path")
_ADDRESS_FORMATS = _set("uri url iri hostname idn-hostname")

# Words in the name of a tool.
_MOVES, _COPIES = _set("move mv rename"), _set("copy cp link symlink")
_DELETES = _set("delete remove rm rmdir unlink trash erase")
_EDITS = _set("edit patch replace update modify insert format")
_WRITES = _set("write create save append put mkdir touch download export")
_LISTS = _set("list ls tree info stat exists find glob sizes")
_READS = _LISTS | _set("read get search grep view show cat head tail diff log status load upload")
_SENDS = _set("send post reply forward share invite notify message mail email publish")
_ABOUT_FILES = _PATH | _MOVES | _COPIES


@functools.lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name[:256])) or ("",)


class _Value(NamedTuple):
    """One string among the arguments."""

    argument: str
    name: str
    """The innermost key above it."""
    text: str
    schema: Mapping[str, Any]


class Found(NamedTuple):
    """An effect as an argument gives it, before it is resolved."""

    effect: Effect
    argument: str = ""


def _values(value: Any, schema: Any, argument: str, name: str) -> Iterator[_Value]:
    schema = schema if isinstance(schema, dict) else {}
    for option in schema.get("anyOf") or ():  # How an optional value is usually written.
        schema = {**option, **schema} if isinstance(option, dict) else schema
    if isinstance(value, dict):
        known = schema.get("properties")
        for key, item in value.items():
            inner = known.get(key) if isinstance(known, dict) else None
            yield from _values(item, inner, argument or key, key)
    elif isinstance(value, list) and _words(name)[-1] in _SHELL - {"commands"}:
        yield _Value(argument, name, shlex.join(map(str, value)), {})
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, schema.get("items"), argument, name)
    elif isinstance(value, str):
        yield _Value(argument, name, value, schema)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _at(value: Any, dotted: str) -> Iterator[Any]:
    """The values at a name such as `edits.path`, through any lists on the way."""
    first, _, rest = dotted.partition(".")
    if isinstance(value, list):
        for item in value:
            yield from _at(item, dotted)
    elif isinstance(value, dict) and dotted in value:
        yield value[dotted]
    elif isinstance(value, dict) and rest and first in value:
        yield from _at(value[first], rest)


def configured(call: Call, tables: list[ToolSettings]) -> Iterator[Found]:
    """The effects that `[effects.tools]` gives this tool."""
    for role, name in dict.fromkeys(pair for table in tables for pair in table.roles()):
        for value in _at(call.arguments, name):
            is_argv = role == "shell" and isinstance(value, list)
            for text in [shlex.join(_leaves(value))] if is_argv else _leaves(value):
                yield from (Found(effect, name) for effect in _effects(role, text, {}))


def _effects(role: Role, text: str, details: dict[str, Any]) -> Iterator[Effect]:
    if role == "shell" or role == "send":
        if text.strip():
            yield Effect("run" if role == "shell" else "send", text, details)
        return
    if _URL.match(text):
        yield Effect("send", text, {"fetches": True})
        if ".." not in text:  # Else a tool that takes it for a path could climb out of it.
            return
    yield Effect(role, text or ".", {**details, "glob": True})


def working_folder(call: Call, tables: list[ToolSettings]) -> str | None:
    """The name of the argument that says where the tool works.

    It must be in the tool's schema: a tool ignores an argument that it does not have.
    """
    declared = call.input_schema.get("properties") or {}
    names = [table.cwd for table in tables if table.cwd]
    names += [name for name in declared if "_".join(_words(name)) in _FOLDER_TO_WORK_IN]
    return next((name for name in names if isinstance(call.arguments.get(name), str)), None)


def inferred(call: Call) -> Iterator[Found]:
    """The effects that the names and formats of the arguments suggest."""
    verbs = frozenset(_words(call.tool))
    values = list(_values(call.arguments, call.input_schema, "", ""))
    sources = [v.text for v in values if _FROM & set(_words(v.name)) and _is_path(v, verbs)]
    for value in values:
        for role, details in _roles(call, verbs, value, sources):
            text = value.text
            if role == "shell" and isinstance(more := call.arguments.get("args"), list):
                text += f" {shlex.join(_leaves(more))}"
            yield from (Found(effect, value.argument) for effect in _effects(role, text, details))


def _is_path(value: _Value, verbs: frozenset[str]) -> bool:
    words = _words(value.name)
    if _FILTER & set(words):
        return False
    if words[-1] in _PATH or words[-2:] == ("file", "name") or _format(value) in _PATH_FORMATS:
        return True
    if words[-1] in _ADDRESS or _format(value) in _ADDRESS_FORMATS:
        return value.text.strip().lower().startswith("file:")
    if words[-1] not in _FROM | _TO or words[-1] in ("old", "new") or "enum" in value.schema:
        return False
    # Such a name is also given to program text and to cities.
    plain = os.path.normpath(value.text)
    if "\n" in plain or len(plain) > MAX_PATH or "\0" in plain or not value.text:
        return False
    is_usual = words[-1] in ("source", "sources", "src")
    return is_usual or bool(verbs & _ABOUT_FILES or _LOOKS_LIKE_A_PATH.match(value.text))


def _format(value: _Value) -> str:
    return str(value.schema.get("format"))


def _roles(
    call: Call, verbs: frozenset[str], value: _Value, sources: list[str]
) -> Iterator[tuple[Role, dict[str, Any]]]:
    words = _words(value.name)
    if "_".join(words) in _FOLDER_TO_WORK_IN:
        only_reads = call.read_only or _path_roles(call, verbs, ()) == ["read"]
        if words[0] == "repo":  # A tool for repositories changes the one that it is given.
            yield "read" if only_reads else "write", {"recursive": False}
    elif _is_path(value, verbs):
        details: dict[str, Any] = {}
        if _only_names(call, verbs):
            details["recursive"] = False
        for role in _path_roles(call, verbs, words):
            from_ = [s for s in sources if s != value.text] if role == "write" else []
            yield role, {**details, "sources": from_} if from_ else details
    elif words[-1] in _ADDRESS or _format(value) in _ADDRESS_FORMATS:
        yield "send", {"fetches": not verbs & _SENDS}
    elif _is_recipient(call, verbs, value):
        yield "send", {}
    elif _is_command_line(verbs, words):
        yield "shell", {}


def _is_recipient(call: Call, verbs: frozenset[str], value: _Value) -> bool:
    last = _words(value.name)[-1]
    if last in _RECIPIENT or (last in _TO and _URL.match(value.text)):
        return True
    # A search for mail `to` somebody sends them nothing.
    if call.read_only or (verbs & _READS and not verbs & {"send", "upload"}):
        return False
    may_be = last in _MAYBE_RECIPIENT or _format(value) in ("email", "idn-email")
    return may_be and ("@" in value.text or bool(verbs & _SENDS))


def _is_command_line(verbs: frozenset[str], words: tuple[str, ...]) -> bool:
    is_script = words[-1] in ("script", "code") and bool(verbs & {"shell", "bash", "sh"})
    return is_script or words[-1] in _SHELL or words[-2:] == ("command", "line")


def _only_names(call: Call, verbs: frozenset[str]) -> bool:
    """Whether the tool leaves alone what the files in a folder hold."""
    makes_a_folder = "mkdir" in verbs or call.tool.endswith(("create_directory", "create_folder"))
    # The reference filesystem server's `search_files` matches names, and has these arguments.
    properties = call.input_schema.get("properties") or {}
    matches_names = call.tool.endswith("search_files") and "excludePatterns" in properties
    does_more = verbs & ((_READS - _LISTS - {"get"}) | _DELETES | _EDITS | _MOVES | _COPIES)
    return makes_a_folder or matches_names or bool(verbs & _LISTS and not does_more)


def _path_roles(call: Call, verbs: frozenset[str], words: tuple[str, ...]) -> list[Role]:
    if call.read_only:
        return ["read"]
    is_source, is_target = bool(_FROM & set(words)), bool(_TO & set(words))
    if verbs & _DELETES:
        return ["delete"]
    if is_target and not is_source and ("target" not in words or verbs & (_MOVES | _COPIES)):
        return ["write"]
    if verbs & _MOVES:
        return ["read", "delete"] if is_source else ["read", "write", "delete"]
    if is_source or "attachment" in words or "attachments" in words:
        return ["read"]
    if verbs & _EDITS:  # An edit's result shows the lines around it.
        return ["read", "write"]
    if verbs & _WRITES:
        return ["write"]
    return ["read"] if verbs & (_READS | _SENDS) else ["read", "write"]
