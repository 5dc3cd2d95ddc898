"""The files that `patch`, `git apply`, `git am` and Codex's `apply_patch` would change."""

import contextlib
import os
import re
from collections.abc import Iterator

from .._paths import MAX_PATH
from . import _git
from ._ledger import Ledger, absolute
from ._options import Invocation
from ._quoting import unescape
from ._values import DOWNLOADED, MAYBE, RESERVED, UNKNOWN

CODEX_START = "*** Begin Patch"
_MAX_BYTES = 8 * 2**20
# `patch` and Codex also take a patch that is indented.
_HEADER = re.compile(
    r"^[^\S\n]*+(?:\*\*\* (?P<codex>(?:Add|Update|Delete) File|Move to):"
    r"|(?P<whole>(?:rename|copy) (?:from|to|old|new)) "
    r"|(?P<pair>diff --git) |(?:\+\+\+|---|\*\*\*|Index:) )(?P<rest>.*)",
    re.MULTILINE,
)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_NOT_A_NAME = re.compile(r"/dev/null|[\d,]+ [-*]{4}|(Begin|End) Patch|End of File")
_DATE = re.compile(r"\t.*| (\d{4}-\d\d-\d\d|\w{3} \w{3} +\d+) \d\d:\d\d.*")
_STARTS_UNKNOWN = re.compile(f"^[{UNKNOWN}{DOWNLOADED}]", re.MULTILINE)
# What these print comes from the repository, as the changes of a merge do.
_FROM_GIT = ("diff", "show", "format-patch", "stash")


def note(ledger: Ledger, call: Invocation, cwd: str, text: str) -> None:
    """Adds the effects of applying a patch. Its text may be only partly known."""
    if (text := text.replace(MAYBE, "")) and not text.strip(f"{UNKNOWN}\n"):
        text = _likely_text(ledger)
    # A gap in a changed line, as in a here-document with a `$`, is taken to name no file.
    if _STARTS_UNKNOWN.search(text):
        ledger.path("write", UNKNOWN)
    folders = [cwd]
    if call.entry.startswith("git "):  # It takes some names from the repository's top.
        roots = dict.fromkeys([cwd, _git.top(cwd) or cwd])
        folders = [absolute(call.option("--directory") or ".", root) for root in roots]
    for kind, name in dict.fromkeys(_changes(call, text)):
        if name and len(name) < MAX_PATH // 2 and "\0" not in name:
            for folder in folders:
                ledger.path(kind, absolute(name, folder))


def discards_changes(ledger: Ledger, call: Invocation, piped: bool) -> bool:
    """As in `git diff | git apply -R`, which keeps no copy of the changes that it undoes."""
    is_reversed = call.has("-R --reverse & ! --check --stat --cached --dry-run")
    if call.program.input != "patch" or not is_reversed:
        return False
    runs = (effect.details for effect in reversed(ledger.effects) if effect.kind == "run")
    last = next(runs, {})
    is_unsaved = piped or any(name.startswith("/dev/fd/") for name in call.values("patch"))
    return is_unsaved and (last.get("name"), last.get("subcommand")) == ("git", "diff")


def read(path: str) -> str:
    """A patch that is on the disk. It ends in unknown text if it is too long to read."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                text = RESERVED.sub("?", os.fsdecode(file.read(_MAX_BYTES)))
                return text + f"\n{UNKNOWN}" * bool(file.read(1))
    return ""


def _likely_text(ledger: Ledger) -> str:
    """For `cat FILE | patch` and the like: the patches among the files that the line has read."""
    paths = dict.fromkeys(effect.target for effect in ledger.effects if effect.kind == "read")
    saved = {p: read(p) for p in paths if os.path.isabs(p) and ledger.content(p) is None}
    if found := [
        text for p, text in saved.items() if _HEADER.search(text) or not os.path.exists(p)
    ]:
        return "\n".join(found)
    runs = (effect.details for effect in ledger.effects if effect.kind == "run")
    is_from_git = any(run["name"] == "git" and run.get("subcommand") in _FROM_GIT for run in runs)
    return "" if is_from_git else UNKNOWN


def _changes(call: Invocation, text: str) -> Iterator[tuple[str, str]]:
    previous: list[str] = []
    for header in _HEADER.finditer(text):
        rest = header["rest"].strip()
        if header["codex"]:
            names = [rest]
        elif header["whole"]:  # git writes these without `a/` and `b/`.
            names = [each for name in _names(rest) for each in _stripped(call, f"a/{name}", name)]
        else:
            given = _pair(rest) if header["pair"] else _names(rest)
            names = [each for name in given for each in _stripped(call, name)]
        yield from (("write", name) for name in names)
        if header["codex"] == "Delete File" or header["whole"] in ("rename from", "rename old"):
            yield from (("delete", name) for name in names)
        elif header["codex"] == "Move to" or (not names and rest.startswith("/dev/null")):
            is_old_side = header[0].lstrip().startswith("---")
            yield from (("delete", name) for name in previous if not is_old_side)
        elif header["pair"] and text.startswith("deleted file", header.end() + 1):
            yield from (("delete", name) for name in names)
        previous = names


def _names(rest: str) -> list[str]:
    """The file in a header. With no tab before the date, programs differ on where its name ends."""
    if quoted := _QUOTED.match(rest):
        return [_unquoted(quoted[1])]
    name = _DATE.sub("", rest).strip()
    if not name or _NOT_A_NAME.fullmatch(name):
        return []
    return [name] if "\t" in rest else [name, name.split()[0]]


def _pair(rest: str) -> list[str]:
    """The two names after `diff --git`. If they differ, other headers give them too."""
    if quoted := _QUOTED.findall(rest):
        return list(map(_unquoted, quoted))
    words = rest.split(" ")
    return [" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])]


def _unquoted(text: str) -> str:
    """git writes each byte of a letter such as é as an octal escape."""
    as_bytes = unescape(os.fsencode(text).decode("latin-1")).encode("latin-1", "replace")
    return RESERVED.sub("?", os.fsdecode(as_bytes))


def _stripped(call: Invocation, name: str, *more: str) -> list[str]:
    """A name without the leading folders that `-p` drops, or that a program may drop unasked."""
    parts = re.split("/+", name)
    count = call.option("-p", "--strip")
    if count is not None and count.isdecimal():
        return ["/".join(parts[int(count[:6]) :]), *more]
    usual = [re.sub("^[ab]/", "", name), "/".join(parts[1:]), *more]
    return usual if count is None and call.entry != "patch" else [*usual, parts[-1]]
