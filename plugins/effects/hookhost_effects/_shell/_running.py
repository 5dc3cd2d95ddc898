"""What happens when a program runs: its own effects, and the commands that it runs in turn."""

import os
import re
import shlex
from typing import TYPE_CHECKING

from . import _find, _git, _inline_code, _output, _patches, _sed
from ._files import URL, Files
from ._ledger import absolute
from ._options import Invocation, invocation
from ._state import State, Streams
from ._values import DOWNLOADED, MAYBE, UNKNOWN, is_known, is_open, opaque, shown

if TYPE_CHECKING:
    from ._interpreter import Interpreter

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# Variables and settings whose value some program runs as a command line.
_RUN_LATER = re.compile(
    r"(git_|git_sequence_)?(pager|editor)|visual|prompt_command|git_(ssh_command|external_diff)"
    r"|(core|sequence)\.(pager|editor|sshcommand|fsmonitor)|diff\.external|(proxy|local)command",
    re.IGNORECASE,
)
_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_FROM_A_REPOSITORY = re.compile(r"(github|gitlab|bitbucket|gist):")


def run(shell: "Interpreter", words: list[str], state: State, streams: Streams) -> None:
    ledger, file = shell.ledger, absolute(words[0], state.cwd)
    name = os.path.basename(words[0])
    if not is_known(name) or MAYBE in words[0] or DOWNLOADED in words[0]:
        ledger.unknown(words[1:], downloaded=DOWNLOADED in words[0])
        streams.output.append(UNKNOWN)
        if not is_known(name := name.replace(MAYBE, "")):
            return Files(ledger, invocation(shell.table, "*", words[1:]), state, streams).note()
    name = re.split(r"(?<=\w)(?:@|[=<>~]=|\[)", name)[0]  # As `uvx` and `npx` take a version.
    entry = shell.table.find(name)
    if "/" in words[0] or "." in name:  # A file, or a script for a runner such as `uv run`.
        for origin, _ in ledger.origins(file):  # A program that this line gave a new name.
            entry = shell.table.find(os.path.basename(origin)) or entry
            name = entry or name
        if (text := ledger.content(file)) is not None:
            is_shell = not text.startswith("#!") or text.partition("\n")[0].endswith("sh")
            _interpret(
                shell, "shell" if is_shell else "code", text, state.child(shell.exported, *words)
            )
    call = invocation(shell.table, entry or "*", words[1:])
    if call.program.transfer in ("pack", "unpack"):  # An archive's name is not moved by `tar -C`.
        call.roles = [
            (role, absolute(value, state.cwd) if role == "target" and value != "-" else value)
            for role, value in call.roles
        ]
    for folder in call.values("cwd"):
        state = state.at(absolute(folder, state.cwd))
    _git.refine(call, state)
    _sed.refine(call)
    program, given = call.program, _given_input(call, streams)
    queries = [*call.values("query"), given if program.input == "query" else ""]
    packages = [*call.values("package"), words[0]]
    saved = [ledger.content(absolute(package, state.cwd)) for package in call.values("package")]
    destroys = any(map(_inline_code.destroys_data, queries))
    destroys |= _patches.discards_changes(ledger, call, streams.piped)
    ledger.run(
        words,
        name=name,
        subcommand=shown(" ".join(call.subcommand)),
        irreversible=program.irreversible or destroys,
        downloaded=program.downloaded or DOWNLOADED in saved or any(map(_is_remote, packages)),
        unknown=program.unknown,
        cwd=shown(state.cwd),
    )
    if finder := _find.FINDERS.get(call.entry):
        return finder(shell, call, words[1:], state, streams)
    files = Files(ledger, call, state, streams)
    files.note()
    for text in call.values("setting"):
        key = re.split("[= ]", text)[0]
        setting(shell, key, text[len(key) + 1 :], state)
    was_elsewhere = ledger.elsewhere
    ledger.elsewhere |= program.elsewhere
    if not _run_inner(shell, call, state, streams):
        streams.output.append(_output.printed(call, words[1:], files))
    ledger.elsewhere = was_elsewhere


def _is_remote(package: str) -> bool:
    """Code that comes from any address, and not from a registry."""
    return bool(URL.match(package.rpartition(" @ ")[2]) or _FROM_A_REPOSITORY.match(package))


def _given_input(call: Invocation, streams: Streams) -> str:
    """Standard input, unless an argument gives the program its command, code or script."""
    told = call.values("command", "shell", "code", "script", call.program.input)
    return "" if told else streams.input or ""


def _run_inner(shell: "Interpreter", call: Invocation, state: State, streams: Streams) -> bool:
    """Follows what the program runs. True if that accounts for what it prints."""
    language = call.program.input or "shell"
    if words := call.values("command"):
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            setting(shell, assignment[1], assignment[2], state)
            shell.exported.add(assignment[1])
            state, words = state.set(assignment[1], assignment[2]), words[1:]
        if words:
            shell.execute(words, state, streams)
    if lines := call.values("shell"):
        if call.program.operands.endswith("shell..."):
            lines = [" ".join(lines)]
        for line in lines:
            shell.script(line, state.child(shell.exported, *call.operands[1:] or ["sh"]), streams)
    if code := call.values("code"):
        _interpret(shell, "code", "\n".join(code), state, streams.input or "")
    for script in call.values("script"):
        if (text := script_text(shell, script, state, streams)) is not None:
            _interpret(
                shell, language, text, state.child(shell.exported, script, *call.operands[1:])
            )
        elif shell.table.find(os.path.basename(script)):  # As in `python manage.py flush`.
            shell.execute([script, *call.operands[1:]], state, Streams([]))
    if (given := _given_input(call, streams)) and call.program.input in ("shell", "code"):
        _interpret(shell, language, MAYBE * streams.piped + given, state)
    return bool(words or lines)


def _interpret(shell: "Interpreter", language: str, text: str, state: State, fed: str = "") -> None:
    if language == "shell":
        shell.script(text, state, Streams([]))
    else:
        _inline_code.note(shell, text, state, fed)


def script_text(shell: "Interpreter", name: str, state: State, streams: Streams) -> str | None:
    """What a script holds, if this line has made it. One that was there before is not read."""
    if name in _STANDARD_INPUT:
        return None if streams.input is None else MAYBE * streams.piped + streams.input
    if URL.match(name):
        shell.ledger.send(name)
        return DOWNLOADED
    path = absolute(name, state.cwd)
    shell.ledger.path("read", path)
    return opaque(name) if is_open(os.path.basename(name)) else shell.ledger.content(path)


def setting(shell: "Interpreter", name: str, value: str, state: State) -> None:
    """A variable or a setting that holds a command, such as `GIT_PAGER` or a git alias."""
    if name.lower().startswith("alias."):
        line = value[1:] if value.startswith("!") else f"git {value}"
        shell.script(line, state, Streams([]))
    elif _RUN_LATER.fullmatch(name):
        shell.script(value, state, Streams([]))
    elif name == "GLOBIGNORE":
        shell.ledger.widen_globs()
    elif name == "PS4" and re.search(r"\$\(|`", value):  # `set -x` runs its substitutions.
        shell.ledger.unknown([name])
    elif name == "BASH_ENV":
        shell.script(f". {shlex.quote(value)}", state, Streams([]))
