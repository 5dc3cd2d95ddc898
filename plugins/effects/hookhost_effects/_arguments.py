"""Finds the paths, destinations and command lines among a call's arguments."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hookhost import Call, Effect

from . import _words as w
from ._paths import MAX_PATH
from ._settings import Role, ToolSettings

_URL = re.compile(r"\s*(?!file:)[a-z][a-z0-9+.-]+:[/\\]{2}", re.IGNORECASE)
_USER_AND_HOST = re.compile(r"\s*(?!mailto:|https?:|wss?:|ftp:)[^\s/\\@]+@", re.IGNORECASE)
# What the reference git server runs for each of these tools. None changes a working file.
_GIT = {
    "add": "add --",
    "commit": "commit",
    "reset": "reset",
    "branch": "branch",
    "create_branch": "branch",
    "show": "show",
}
_GIT_OPERANDS = ("files", "revision")
_GIT_OPTIONS = {"message", "branch_name", "base_branch", "branch_type", "contains", "not_contains"}
_LOOKS_LIKE_A_PATH = re.compile(r"[/~]|\.\.?[/\\]|file:|[a-z]:[/\\]", re.IGNORECASE)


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


def _values(
    value: Any, schema: Any, argument: str, name: str, in_list: bool = False
) -> Iterator[_Value]:
    schema = schema if isinstance(schema, dict) else {}
    for option in schema.get("anyOf") or ():  # How an optional value is usually written.
        schema = {**option, **schema} if isinstance(option, dict) else schema
    if isinstance(value, dict):
        known = schema.get("properties")
        for key, item in value.items():
            inner = known.get(key) if isinstance(known, dict) else None
            if inner is None and isinstance(item, str) and name == "files" and not in_list:
                yield _Value(argument, name, key, {})  # `files` may map each path to its content.
            yield from _values(item, inner, argument or key, key)
    elif isinstance(value, list) and w.of_argument(name)[-1] in w.SHELL - {"commands"}:
        yield _Value(argument, name, shlex.join(map(str, value)), {})
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, schema.get("items"), argument, name, in_list=True)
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
        if ".." not in text:  # With `..`, a tool that takes it for a path could reach any file.
            return
    yield Effect(role, text or ".", {**details, "glob": True})


def working_folder(call: Call, tables: list[ToolSettings]) -> str | None:
    """The name of the argument that says where the tool works.

    It must be in the tool's schema: a tool ignores an argument that it does not have.
    """
    declared = call.input_schema.get("properties") or {}
    names = [table.cwd for table in tables if table.cwd]
    names += [name for name in declared if "_".join(w.of_argument(name)) in w.FOLDER_TO_WORK_IN]
    return next((name for name in names if isinstance(call.arguments.get(name), str)), None)


def inferred(call: Call) -> Iterator[Found]:
    """The effects that the names and formats of the arguments suggest."""
    if line := _as_git(call):
        yield Found(Effect("read", call.arguments["repo_path"], {"recursive": False}), "repo_path")
        yield Found(Effect("run", line))
        return
    verbs = frozenset(w.split(call.tool))
    values = list(_values(call.arguments, call.input_schema, "", ""))
    paths = [(set(w.of_argument(v.name)), v.text) for v in values if _is_path(v, verbs)]
    sources = [text for words, text in paths if words & w.FROM]
    has_output = any(words & w.TO for words, _ in paths)
    for value in values:
        for role, details in _roles(call, verbs, value, sources, has_output):
            text = value.text
            if details.get("fetches") and _USER_AND_HOST.match(text):
                text = f"//{text.strip()}"  # Here it is a URL with a user, not a mail address.
            if role == "shell" and isinstance(more := call.arguments.get("args"), list):
                text += f" {shlex.join(_leaves(more))}"
            yield from (Found(effect, value.argument) for effect in _effects(role, text, details))


def _as_git(call: Call) -> str | None:
    """The command line that a git tool stands for, so that it is judged as in a shell.

    A tool with an argument that is not known here, such as `mode`, may do more.
    """
    command = _GIT.get(call.tool.rpartition("git_")[2]) if "git_" in call.tool else None
    others = call.arguments.keys() - {"repo_path", *_GIT_OPERANDS, *_GIT_OPTIONS}
    if not command or others or working_folder(call, []) != "repo_path":
        return None
    operands = _leaves([call.arguments.get(name) for name in _GIT_OPERANDS])
    return shlex.join(["git", *command.split(), *operands])


def _is_path(value: _Value, verbs: frozenset[str]) -> bool:
    words = w.of_argument(value.name)
    if w.FILTER & set(words):
        return False
    if words[-1] in w.PATH or words[-2:] == ("file", "name") or _format(value) in w.PATH_FORMATS:
        return True
    if words[-1] in w.ADDRESS or _format(value) in w.ADDRESS_FORMATS:
        return value.text.strip().lower().startswith("file:")
    if words[-1] not in w.FROM | w.TO or words[-1] in ("old", "new") or "enum" in value.schema:
        return False
    # A `source` or a `destination` may also be source code or a city.
    plain = os.path.normpath(value.text)
    if "\n" in plain or len(plain) > MAX_PATH or "\0" in plain or not value.text:
        return False
    is_usual = words[-1] in ("source", "sources", "src")
    return is_usual or bool(verbs & w.ABOUT_FILES or _LOOKS_LIKE_A_PATH.match(value.text))


def _format(value: _Value) -> str:
    return str(value.schema.get("format"))


def _roles(
    call: Call, verbs: frozenset[str], value: _Value, sources: list[str], has_output: bool
) -> Iterator[tuple[Role, dict[str, Any]]]:
    words = w.of_argument(value.name)
    if "_".join(words) in w.FOLDER_TO_WORK_IN:
        only_reads = call.read_only or _path_roles(call, verbs, (), False) == ["read"]
        if words[0] == "repo":  # A tool for repositories changes the one that it is given.
            yield "read" if only_reads else "write", {"recursive": False}
    elif _is_path(value, verbs):
        details: dict[str, Any] = {}
        if _only_names(call, verbs):
            details["recursive"] = False
        for role in _path_roles(call, verbs, words, has_output):
            from_ = [s for s in sources if s != value.text] if role == "write" else []
            yield role, {**details, "sources": from_} if from_ else details
    elif words[-1] in w.ADDRESS or _format(value) in w.ADDRESS_FORMATS:
        yield "send", {"fetches": not verbs & w.SENDS}
    elif _is_recipient(call, verbs, value):
        yield "send", {}
    elif _is_command_line(verbs, words):
        yield "shell", {}


def _is_recipient(call: Call, verbs: frozenset[str], value: _Value) -> bool:
    last = w.of_argument(value.name)[-1]
    if last in w.RECIPIENT or (last in w.TO and _URL.match(value.text)):
        return True
    # In a tool that searches mail, `to` is a filter and not a recipient.
    first = next((word for word in w.split(call.tool) if word in w.READS | w.SURELY_SENDS), "send")
    if call.read_only or not (first in w.SURELY_SENDS or verbs & {"send", "upload"}):
        return False
    may_be = last in w.MAYBE_RECIPIENT or _format(value) in ("email", "idn-email")
    return may_be and ("@" in value.text or bool(verbs & w.SENDS))


def _is_command_line(verbs: frozenset[str], words: tuple[str, ...]) -> bool:
    is_script = words[-1] in ("script", "code") and bool(verbs & {"shell", "bash", "sh"})
    return is_script or words[-1] in w.SHELL or words[-2:] == ("command", "line")


def _only_names(call: Call, verbs: frozenset[str]) -> bool:
    """Whether the tool touches only a folder and its names, and not its files' contents."""
    makes_a_folder = "mkdir" in verbs or call.tool.endswith(("create_directory", "create_folder"))
    # The reference filesystem server's `search_files` matches names, and has these arguments.
    properties = call.input_schema.get("properties") or {}
    matches_names = call.tool.endswith("search_files") and "excludePatterns" in properties
    does_more = verbs & ((w.READS - w.LISTS - {"get"}) | w.DELETES | w.EDITS | w.MOVES | w.COPIES)
    does_more |= verbs & w.CONTENT if "find" in verbs else set()
    return makes_a_folder or matches_names or bool(verbs & w.LISTS and not does_more)


def _path_roles(
    call: Call, verbs: frozenset[str], words: tuple[str, ...], has_output: bool
) -> list[Role]:
    if call.read_only:
        return ["read"]
    is_source, is_target = bool(w.FROM & set(words)), bool(w.TO & set(words))
    is_target &= not is_source and ("target" not in words or bool(verbs & (w.MOVES | w.COPIES)))
    if verbs & w.DELETES:  # The tool may also be like `remove_background`, with an output.
        return ["read", "delete"] if is_source else ["write", "delete"] if is_target else ["delete"]
    if is_target:
        return ["write"]
    if verbs & w.MOVES:
        return ["read", "delete"] if is_source else ["read", "write", "delete"]
    if is_source and verbs & w.EDITS and words[-1] in w.PATH and not has_output:
        return ["read", "write"]
    if is_source or "attachment" in words or "attachments" in words:
        return ["read"]
    if verbs & w.EDITS:  # An edit's result shows the lines around it.
        return ["read", "write"]
    if verbs & w.WRITES:
        also_reads = verbs & (w.SHOWS | w.SURELY_SENDS) or (has_output and "target" not in words)
        return ["read", "write"] if also_reads else ["write"]
    return ["read"] if verbs & (w.READS | w.SENDS) else ["read", "write"]
