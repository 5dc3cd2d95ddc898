"""The two git commands whose words cannot be understood without a look at the repository."""

import contextlib
import os
import re

import attrs

from ._ledger import absolute
from ._options import Invocation
from ._state import State
from ._values import SELECTION, is_known, is_wild

_MAX_CONFIG = 2**20


def top(folder: str) -> str | None:
    folder = os.path.normpath(folder)
    while is_known(folder) and not os.path.lexists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder if is_known(folder) else None


def refine(call: Invocation, state: State) -> None:
    if call.entry == "git checkout" and not call.has("-b -B --orphan"):
        paths = [word for word in call.operands[:1] if _is_path(word, state.cwd)]
        if paths := paths + call.operands[1:]:
            call.roles += [("write", path) for path in paths]
            call.program = attrs.evolve(call.program, irreversible=not call.has("--ours --theirs"))
    elif call.entry == "git push":
        remote = "".join(call.operands[:1]) or "origin"
        call.roles += [("send", url) for url in _urls(remote, state.cwd)]


def _is_path(word: str, cwd: str) -> bool:
    """As opposed to a branch, which wins if there are both."""
    if SELECTION.match(word) or word.startswith(":") or "*" in word:
        return True
    if not is_known(word):
        return is_wild(word) and "." in word
    is_branch = os.path.isfile(f"{top(cwd)}/.git/refs/heads/{word}")
    return os.path.lexists(absolute(word, cwd)) and not is_branch


def _urls(remote: str, cwd: str) -> list[str]:
    config = f"{top(cwd)}/.git/config"
    with contextlib.suppress(OSError):
        if os.path.isfile(config):
            with open(config, encoding="utf-8", errors="replace") as file:
                section = file.read(_MAX_CONFIG).partition(f'[remote "{remote}"]')[2]
            return re.findall(r"(?m)^[ \t]*(?:push)?url *= *(\S+)", section.partition("\n[")[0])
    return []
