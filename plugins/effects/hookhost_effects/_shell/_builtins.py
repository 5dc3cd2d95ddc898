"""The commands that change the shell itself."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from . import _output, _running
from ._ledger import absolute
from ._simple_commands import DECLARATIONS
from ._state import Outcome, State, Streams, either
from ._values import SELECTION, UNKNOWN, WORD, is_known, is_open, opaque

if TYPE_CHECKING:
    from ._interpreter import Interpreter

_OPTIONS = re.compile(r"-[a-zA-Z]+")


class Call(NamedTuple):
    shell: "Interpreter"
    name: str
    words: list[str]
    state: State
    streams: Streams

    @property
    def options(self) -> set[str]:
        """The letters of its options."""
        return {letter for word in self.words if _OPTIONS.fullmatch(word) for letter in word[1:]}

    @property
    def operands(self) -> list[str]:
        """The words after the options."""
        for at, word in enumerate(self.words):
            if word == "--" or not _OPTIONS.fullmatch(word):
                return self.words[at + (word == "--") :]
        return []


def _cd(call: Call) -> Outcome:
    state = call.state
    target = call.operands[0] if call.operands else state.value("HOME")
    if call.name == "popd":
        target = state.folders[-1] if state.folders and not call.words else UNKNOWN
        state = state._replace(folders=state.folders[:-1])
    elif call.name == "pushd":
        target = target if call.operands and target[:1] != "+" else UNKNOWN
        state = state._replace(folders=(*state.folders, state.cwd))
    if "CDPATH" in state.variables and not target.startswith(("/", ".")):
        target = UNKNOWN
    path = absolute(state.value("OLDPWD") if target == "-" else target, state.cwd)
    folder = os.path.normpath(path) if is_known(path) else path
    moved = [state.at(folder)]
    if "-P" in call.words and is_known(path):
        moved = [state.at(os.path.realpath(path))]
    return Outcome(moved, [] if call.shell.ledger.is_folder(folder) else [call.state])


def _declare(call: Call) -> Outcome:
    """Plain assignments were made before. These are the quoted ones, as in `export "A=b"`."""
    state = call.state
    for word in call.operands:
        name, equals, value = word.partition("=")
        if call.name == "export":
            call.shell.exported.add(name)
        if equals and name.endswith("+"):
            name, value = name[:-1], state.value(name[:-1]) + value
        if equals and not is_open(name):
            state = state.set(name, value)
    # With -n, one variable stands for another. The others change the case of its values.
    if call.name != "export" and call.options & {*"nluc"}:
        call.shell.ledger.unknown([call.name, *call.words])
    return either(state)


def _unset(call: Call) -> Outcome:
    state = call.state
    for name in call.operands:
        if "f" not in call.options:
            state = state.set(name, *[" \t\n"] * (name == "IFS"))
        if "v" not in call.options:
            state = state.set(f"{name}()")
    return either(state)


def _read(call: Call) -> Outcome:
    text = (call.streams.input or UNKNOWN).strip("\n")
    names = [word for word in call.words if word.isidentifier()]
    lines = text.split("\n") if len(names) < 2 else []
    # Only whole lines are followed. Other delimiters, counts and escapes give unknown text.
    cuts = call.options - {*"rts"} or {*text} & {*f" \\{call.state.value('IFS')}"} - {"\n"}
    if not lines or len(lines) > 8 or " " in text or (cuts and not SELECTION.match(text)):
        lines = [opaque(text)]
    if "C" in call.options:  # mapfile runs this command for the lines that it reads.
        call.shell.ledger.unknown([call.name, *call.words])
    state = call.state
    if call.name != "read":
        return either(state.set(names[-1] if names else "MAPFILE", *lines))
    states = []
    for line in lines:
        for name in names or ["REPLY"]:
            state = state.set(name, line)
        states.append(state)
    return either(*states)


def _set(call: Call) -> Outcome:
    if "--" in call.words:
        return either(call.state.set("@", *call.words[call.words.index("--") + 1 :]))
    if call.words and call.words[0][:1] not in "-+":
        return either(call.state.set("@", *call.words))
    return either(call.state)


def _shopt(call: Call) -> Outcome:
    if "s" in call.options and "dotglob" in call.words:
        call.shell.ledger.widen_globs()
    if "s" in call.options and {"nocaseglob", "cdable_vars"} & set(call.words):
        call.shell.ledger.unknown([call.name, *call.words])
    return either(call.state)


def _shift(call: Call) -> Outcome:
    count, given = "".join(call.words[:1]) or "1", call.state.values("@")
    if not count.isdecimal() or UNKNOWN in given or SELECTION.search("".join(given)):
        return either(call.state.set("@", opaque(*given)))
    return either(call.state.set("@", *given[int(count[:6]) :]))


def _let(call: Call) -> Outcome:
    state = call.state
    for name in re.findall(r"[A-Za-z_]\w*(?=[-+*/]?=|\+\+|--)", " ".join(call.words)[:1024]):
        state = state.set(name, WORD)
    return either(state)


def _jump(call: Call) -> Outcome:
    call.shell.jumps.append(call.state)
    return either(call.state)


def _printf(call: Call) -> Outcome:
    if call.words[:1] == ["-v"] and len(call.words) > 1:
        return either(call.state.set(call.words[1], _output.printf(call.words[2:])))
    call.streams.output.append(_output.printf(call.words))
    return either(call.state)


def _eval(call: Call) -> Outcome:
    return call.shell.script(" ".join(call.operands), call.state, call.streams)


def _source(call: Call) -> Outcome:
    if call.operands:
        state = call.state.set("@", *call.operands[1:]) if call.operands[1:] else call.state
        text = _running.script_text(call.shell, call.operands[0], state, call.streams)
        if text is not None:
            return call.shell.script(text, state, call.streams)
    return either(call.state)


def _trap(call: Call) -> Outcome:
    if len(call.operands) > 1 and call.operands[0] != "-":
        call.shell.script(call.operands[0], call.state, Streams([]))
        call.shell.traps[call.operands[0]] = None
    return either(call.state)


def _exit(call: Call) -> Outcome:
    call.shell.run_traps([call.state])
    return Outcome([], [])


def _alias(call: Call) -> Outcome:
    for word in call.operands:
        name, equals, text = word.partition("=")
        if equals:  # The agent's next command may use it.
            call.shell.script(text, call.state, Streams([]))
            call.shell.aliases[name] = text
    return either(call.state)


def _wrapper(call: Call) -> Outcome:
    words = call.operands[1:] if call.words[:1] == ["-a"] else call.operands
    if call.name == "command" and call.words[:1] in (["-v"], ["-V"]):
        call.streams.output.append("".join(f"{UNKNOWN}/{word}\n" for word in words))
    elif words:
        return call.shell.execute(words, call.state, call.streams)
    return either(call.state)


BUILTINS: dict[str, Callable[[Call], Outcome]] = {
    **dict.fromkeys(["cd", "pushd", "popd"], _cd),
    **dict.fromkeys(DECLARATIONS, _declare),
    **dict.fromkeys(["read", "mapfile", "readarray"], _read),
    **dict.fromkeys(["source", "."], _source),
    **dict.fromkeys(["command", "builtin", "exec"], _wrapper),
    **dict.fromkeys(["break", "continue", "return"], _jump),
    "alias": _alias,
    "eval": _eval,
    "exit": _exit,
    "let": _let,
    "printf": _printf,
    "set": _set,
    "shift": _shift,
    "shopt": _shopt,
    "trap": _trap,
    "unset": _unset,
}
