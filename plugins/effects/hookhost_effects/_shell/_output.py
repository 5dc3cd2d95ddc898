"""What a program prints, as far as a later command of the line can depend on it."""

import base64
import os
import re
from collections.abc import Callable

from . import _git, _searching
from ._files import Files
from ._options import Invocation
from ._quoting import unescape
from ._values import DOWNLOADED, MAYBE, SELECTION, UNKNOWN, WORD, is_known, is_open, opaque

_FORMAT = re.compile(r"%[-+ #0-9.]*([a-zA-Z%])")
_MAX_PRINTED = 2**20


def printed(call: Invocation, words: list[str], files: Files) -> str:
    if compute := _COMPUTED.get(call.entry):
        return compute(call, words, files)
    prints = call.program.prints
    if files.fetches and prints != "nothing":
        return DOWNLOADED
    if prints == "names":
        return _names(call, files)
    text = files.contents()
    if prints == "input":
        return text
    if prints == "lines" and text and not is_open(text):
        return text if SELECTION.match(text) or text.count("\n") < 2 else MAYBE + text
    return {"nothing": "", "word": f"{WORD}\n"}.get(prints, opaque(text))


def _names(call: Invocation, files: Files) -> str:
    given = call.values("list")
    if call.program.recursive:
        reach = _searching.reach(call)
        return "".join(files.ledger.select(files.path(value), reach) + "\n" for value in given)
    inside = f"{WORD}\n.{WORD}" if call.has("-a -A --all --almost-all") else WORD
    return "".join(f"{inside if os.path.isdir(files.path(v)) else v}\n" for v in given)


def _echo(call: Invocation, words: list[str], files: Files) -> str:
    flags = ""
    while words and re.fullmatch("-[neE]+", words[0]):
        flags, words = flags + words[0], words[1:]
    text = " ".join(words) + "\n" * ("n" not in flags)
    # Some shells' echo replaces escapes without being asked.
    return unescape(text) if "e" in flags else MAYBE * ("\\" in text) + text


def printf(words: list[str]) -> str:
    form, *values = words[words[:1] == ["--"] :] or [""]
    values.reverse()

    def fill(match: re.Match[str]) -> str:
        if match[1] == "%":
            return "%"
        value = values.pop() if values else ""
        if match[0] in ("%s", "%b"):
            return unescape(value) if match[1] == "b" else value
        return WORD if match[1] in "dif" else opaque(value)

    form, text, left = unescape(form), "", -1
    while left != len(values) and (values or left < 0):
        left = len(values)
        text += _FORMAT.sub(fill, form)
        if len(text) > _MAX_PRINTED:
            return opaque(*words)
    return text


def _base64(call: Invocation, words: list[str], files: Files) -> str:
    text = files.contents()
    try:
        if is_known(text) and call.has("-d -D --decode"):
            decoded = base64.b64decode(text).decode()
            return decoded if is_known(decoded) else UNKNOWN
    except ValueError:
        pass
    return opaque(text)


def _basename(call: Invocation, words: list[str], files: Files) -> str:
    path, suffix, *_ = *call.operands, "", ""
    name = os.path.basename(path.rstrip("/")).removesuffix(suffix)
    return f"{name if not is_open(name) and not SELECTION.search(name) else WORD}\n"


def _dirname(call: Invocation, words: list[str], files: Files) -> str:
    path = "".join(call.operands[:1]).rstrip("/")
    is_sure = not is_open(os.path.basename(path)) and not SELECTION.search(path)
    return f"{os.path.dirname(path) or '.' if is_sure else UNKNOWN}\n"


def _mktemp(call: Invocation, words: list[str], files: Files) -> str:
    name = "".join(call.operands[:1])
    folder = call.option("-p", "--tmpdir") or files.state.value("TMPDIR")
    is_placed = name and not call.has("-t -p --tmpdir")
    path = files.path(name if is_placed else f"{folder}/{name or 'tmp.XXXXXXXXXX'}")
    files.ledger.path("write", path)
    if call.has("-d --directory"):
        files.ledger.make_folder(path)
    return f"{path}\n"


def _rev_parse(call: Invocation, words: list[str], files: Files) -> str:
    if words[-1:] == ["--show-toplevel"]:
        return f"{_git.top(files.state.cwd) or UNKNOWN}\n"
    return UNKNOWN if any("dir" in word or "path" in word for word in words) else f"{WORD}\n"


_COMPUTED: dict[str, Callable[[Invocation, list[str], Files], str]] = {
    "base64": _base64,
    "basename": _basename,
    "dirname": _dirname,
    "echo": _echo,
    "git rev-parse": _rev_parse,
    "mktemp": _mktemp,
    "pwd": lambda call, words, files: f"{files.state.cwd}\n",
    "which": lambda call, words, files: "".join(f"{UNKNOWN}/{v}\n" for v in call.operands),
    **dict.fromkeys(
        ["realpath", "readlink"],
        lambda call, words, files: "".join(f"{files.path(v)}\n" for v in call.operands),
    ),
}
