"""The parts from which each client's built-in tools are described."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from hookhost import Denied, Effect

Arguments = Mapping[str, Any]
Describe = Callable[[Arguments], Iterable[Effect]]
PathKind = Literal["read", "write", "delete"]
_MAX_GLOBS = 256
_BRACES = re.compile(r"\{([^{}]*)\}")
_BULKY = ("node_modules", ".venv")


class Builtin(NamedTuple):
    """What is known of one of a client's own tools."""

    effects: Describe = lambda arguments: ()
    read_only: bool = False
    returns: tuple[str, ...] = ()
    """The marks that its result brings, besides those that follow from its effects."""
    incidental: tuple[str, ...] = ()
    """Arguments that a model words anew each time, and that do not change what the call does."""


BOOKKEEPING = Builtin(read_only=True)
"""Changes only the agent's own state. The tools that a subagent uses are calls of their own."""
WEB_SEARCH = Builtin(read_only=True, returns=("untrusted",))
"""No `send`: the query goes to the model's provider, who has seen the whole conversation."""


def text(arguments: Arguments, *names: str, default: str | None = None) -> str:
    """The first of these arguments that is given. A call that cannot be read is refused."""
    value = next((arguments[name] for name in names if arguments.get(name)), default)
    if not isinstance(value, str):
        raise Denied(
            f"{names[0]} must be text, and not empty. Correct the call.", code="invalid_arguments"
        )
    return value


def texts(arguments: Arguments, *names: str) -> list[str]:
    """Each of these arguments that is given, since clients differ on which they read."""
    return [text(arguments, name) for name in [n for n in names if arguments.get(n)] or names[:1]]


def on_path(kind: PathKind, path: str, **details: Any) -> list[Effect]:
    """Clients trim a path, though a file's name may end in a space."""
    return [Effect(kind, each, details) for each in dict.fromkeys([path, path.strip() or "."])]


def file_tool(kinds: Sequence[PathKind], *names: str) -> Builtin:
    """A tool that works on one file, in an argument that has one of these names."""

    def effects(arguments: Arguments) -> Iterator[Effect]:
        for path in texts(arguments, *names):
            for kind in kinds:
                yield from on_path(kind, path, recursive=kind == "delete")

    return Builtin(effects, read_only=set(kinds) == {"read"})


def run(line: str, cwd: str = ".") -> Effect:
    return Effect("run", line, {"cwd": cwd})


def fetch(url: str) -> Effect:
    if url.strip().lower().startswith("file:"):
        return Effect("read", url)
    return Effect("send", url, {"fetches": True})


def listing(folder: str, pattern: str = "") -> list[Effect]:
    """Names only. A pattern can lead out of the folder."""
    start = re.split(r"[*?\[{(]", pattern)[0].rpartition("/")
    effects = on_path("read", folder, recursive=False)
    if pattern.startswith(("/", "~", "..")):
        effects.append(
            Effect("read", start[0] or start[1] or ".", {"cwd": folder, "recursive": False})
        )
    return effects


def expand_braces(glob: str) -> list[str]:
    """`*.{js,ts}` as two globs. One that is too much to expand is taken to match everything."""
    globs = [glob]
    for _ in range(_MAX_GLOBS):
        if (found := next(filter(None, map(_BRACES.search, globs)), None)) is None:
            return globs
        globs.remove(whole := found.string)
        globs += [
            whole[: found.start()] + each + whole[found.end() :] for each in found[1].split(",")
        ]
        if len(globs) > _MAX_GLOBS:
            break
    return ["**"]


def search(
    folder: str, pattern: str, globs: Sequence[str] = (), *, obeys_gitignore: bool = True
) -> list[Effect]:
    """A search of contents as ripgrep makes it. It reads only the files that it would show."""
    details: dict[str, Any] = {"matching": pattern, "exclude": [], "skips": ["links"]}
    names = []
    for glob in (each for given in globs for each in expand_braces(given)):
        if not glob.startswith("!"):
            name = glob.rstrip("/").rpartition("/")[2]
            names.append("*" if re.search(r"[\[\\]", name) else name)
            details["exclude"] = []  # A later glob wins.
        elif not re.search(r"[/\[\\]", name := glob[1:].removeprefix("**/")):
            details["exclude"].append(name)
    if names:
        # A glob brings back the ignored files that it matches, but opens no ignored folder.
        details["include"] = names
        bulky = (".git", *_BULKY) if obeys_gitignore else ()
        details["exclude"] += [b for b in bulky if not any(fnmatch.fnmatch(b, n) for n in names)]
    elif obeys_gitignore:
        details["skips"].append("ignored")
        details["exclude"].append(".git")
    return on_path("read", folder, **details)
