"""The programs that pick files and run a command on each: `find`, `fd` and `xargs`."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _searching
from ._files import Files
from ._ledger import absolute
from ._options import Invocation
from ._state import State, Streams
from ._values import MAYBE, UNKNOWN, is_open, shown

if TYPE_CHECKING:
    from ._interpreter import Interpreter

_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_NAMES, _PATHS = ("-name", "-iname"), ("-path", "-ipath", "-wholename")
_ALTERNATIVES = frozenset({"-o", "-or", ",", "!", "-not"})
_MAX_ITEMS = 64


def _find(
    shell: "Interpreter", call: Invocation, words: list[str], state: State, streams: Streams
) -> None:
    skips = [] if {"-L", "-follow"} & set(words) else ["links"]
    while words and re.fullmatch(r"-[HLPEXdsx]|-O\d|--", words[0]):
        words = words[1:]
    count = next((at for at, w in enumerate(words) if w[:1] in ("-", "(", "!")), len(words))
    count = words.index(UNKNOWN, 1) if UNKNOWN in words[1:count] else count  # It may be an action.
    folders = [absolute(word, state.cwd) for word in words[:count] or ["."]]
    rest, tests, acted = words[count:][::-1], list[str](), False

    def selected() -> list[str]:
        details = {"skips": skips, **_narrowing(tests)}
        return [shell.ledger.select(folder, details) for folder in folders]

    while rest:
        word = rest.pop()
        if word in _RUNS:
            command: list[str] = []
            while rest and (part := rest.pop()) != ";" and (part, command[-1:]) != ("+", ["{}"]):
                command.append(part)
            for found in selected() if command else ():
                shell.execute([part.replace("{}", found) for part in command], state, streams)
            acted = True
        elif word == "-delete":
            loses_data = "-empty" not in tests or not _ALTERNATIVES.isdisjoint(tests)
            for found in selected() if loses_data else folders:
                shell.ledger.path("delete", found, recursive=loses_data)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls") and rest:
            shell.ledger.path("write", absolute(rest.pop(), state.cwd))
        elif is_open(word) and not (tests and tests[-1].startswith("-")):
            shell.ledger.unknown(["find", word])  # It may be `-delete`.
        else:
            tests.append(word)
    if not acted:
        streams.output.append("".join(f"{found}\n" for found in selected()))


def _narrowing(tests: list[str]) -> dict[str, Any]:
    """The names that can pass `find`'s tests. A test of anything else is taken to pass."""
    todo = tests[::-1]
    exclude: list[str] = []
    files: list[str] = []

    def alternatives(depth: int) -> list[str] | None:
        """Globs of which one must match, or None if any name may pass."""
        options: list[list[str] | None] = [None]
        negated, left_out = False, list[str]()
        while todo and (word := todo.pop()) != ")":
            found = None
            if word in ("-o", "-or", ","):
                options.append(None)
                left_out = []
            elif word == "(" and depth < 16:
                found = alternatives(depth + 1)
            elif word in _NAMES + _PATHS and todo:
                glob = "*" if is_open(value := todo.pop()) else shown(value)
                found = _globs(word, glob)
                left_out += _searching.excluded(glob) if negated and not is_open(value) else []
            elif word == "-prune" and "-o" in todo[-1:]:
                exclude.extend(options[-1] or () if len(options) == 1 else ())
                options[-1] = []
            if found is not None and not negated and options[-1] in (None, ["*"]):
                options[-1] = found
            negated = word in ("!", "-not") and not negated
        if depth == 0 and not any(option != [] for option in options[:-1]):
            exclude.extend(name for name in left_out if name.endswith("/"))
            files.extend(name for name in left_out if not name.endswith("/"))
        return None if None in options else [glob for each in options for glob in each or ()]

    return {"include": alternatives(0) or [], "exclude": exclude, "exclude_files": files}


def _globs(test: str, glob: str) -> list[str]:
    if test in _PATHS:  # Here a `*` matches a slash too, so only a whole name is of use.
        names = [name for name in glob.split("/") if name != "." and not re.search(r"[*?[]", name)]
        return names[-1:] or ["*"]
    if test == "-iname" and "[" not in glob:
        return ["".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in glob)]
    return _searching.included(glob) if test == "-name" else ["*"]


def _fd(
    shell: "Interpreter", call: Invocation, words: list[str], state: State, streams: Streams
) -> None:
    details = _searching.reach(call)
    pattern = shown("".join(call.operands[:1]))
    if endings := [value for name, value in call.options if name in ("-e", "--extension")]:
        details["include"] = [f"*.{shown(ending).lstrip('.')}" for ending in endings]
    elif call.has("-g --glob"):
        details["include"] = _searching.included(pattern or "*")
    elif re.fullmatch(r"[\w-]+", pattern):
        details["include"] = [pattern, *_globs("-iname", f"*{pattern}*")]
    for folder in call.values("list"):
        found = shell.ledger.select(absolute(folder, state.cwd), details)
        if command := call.values("command"):
            filled = [re.sub(r"\{[./]*\}", found, word) for word in command if word != ";"]
            shell.execute(filled + [found] * (filled == command) or [found], state, streams)
        else:
            streams.output.append(f"{found}\n")


def _xargs(
    shell: "Interpreter", call: Invocation, words: list[str], state: State, streams: Streams
) -> None:
    files = Files(shell.ledger, call, state, streams)
    files.note()
    command, text = call.values("command") or ["echo"], files.contents() or UNKNOWN
    if ":::" in command:  # GNU parallel.
        at = command.index(":::")
        command, text = command[:at] or ["eval"], "\n".join(command[at + 1 :])
    items = [item.strip("'\"") for item in re.split(r"[\s\0]+", text.replace(MAYBE, "")) if item]
    items += [UNKNOWN] * (MAYBE in text or len(items) > _MAX_ITEMS)
    mark = call.option("-I", "-J", "-i", "--replace")
    mark = "{}" if mark == "" or (call.entry == "parallel" and "{}" in "".join(command)) else mark
    streams = Streams(streams.output)
    if call.entry == "parallel":
        command = ["eval", *command]
    if mark is None:
        shell.execute(command + items, state, streams)
    for item in items[-_MAX_ITEMS:] if mark else ():
        shell.execute([word.replace(mark or "", item) for word in command], state, streams)


FINDERS: dict[str, Callable[["Interpreter", Invocation, list[str], State, Streams], None]] = {
    "find": _find,
    **dict.fromkeys(["fd", "fdfind"], _fd),
    **dict.fromkeys(["xargs", "parallel"], _xargs),
}
