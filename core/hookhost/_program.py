"""The one careful way to run a program."""

import asyncio
import contextlib
import contextvars
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import attrs

from ._child import Child
from ._errors import ToolError

_NOT_SECRET = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|PWD|LANG|TZ|TMPDIR|TEMP|TMP|USERPROFILE|USERNAME|"
    r"SYSTEMROOT|APPDATA|LOCALAPPDATA|PROGRAMFILES|VIRTUAL_ENV|(LC|XDG)_\w+"
)
_MIN_SECRET = 6  # Hiding values such as "1" or "true" would garble every argv.
_CMD_SPECIAL = re.compile(r'[&|<>^%!"()\r\n]')


@attrs.frozen(kw_only=True)
class ProgramRun:
    """A program that was started. Output is decoded as UTF-8, with U+FFFD for what is not."""

    program: str
    """The absolute path that was run."""
    argv: tuple[str, ...]
    exit_code: int | None
    """Negative for a signal; None if the program was ended on a timeout or a cancellation."""
    stdout: str
    stderr: str
    stdout_cut: int
    """How many bytes past `max_output` were dropped. Tell the reader when it is not 0."""
    stderr_cut: int


class Programs:
    """One host's rules for its programs. Tasks and threads inherit them through `enter`."""

    def __init__(self, limit: int, path: Iterable[Path], config_variables: Iterable[str]) -> None:
        self.limit = limit
        self.slots = threading.Semaphore(limit)
        self.path = [str(folder) for folder in path]
        # What the config reads from the environment is there because it is a token or password.
        self.secrets: set[str] = {
            name for name in config_variables if not _NOT_SECRET.fullmatch(name)
        }
        if self.secrets:  # A plugin's own threads inherit no rules.
            _NO_HOST.secrets = _NO_HOST.secrets | self.secrets

    def enter(self, started: list[ProgramRun]) -> None:
        _current.set((self, started))

    def masked(self, argv: tuple[str, ...]) -> tuple[str, ...]:
        """An argv with `${NAME}` in place of each secret, as the config has it."""
        values = {os.environ.get(name, ""): name for name in self.secrets}
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _MIN_SECRET:
                argv = tuple(word.replace(value, f"${{{values[value]}}}") for word in argv)
        return argv

    def folders(self, path: str | None) -> list[str]:
        listed = (os.environ.get("PATH", os.defpath) if path is None else path).split(os.pathsep)
        # A relative entry would let the working directory choose what runs.
        return list(dict.fromkeys([*self.path, *filter(os.path.isabs, listed)]))


_current: contextvars.ContextVar[tuple[Programs, list[ProgramRun]]] = contextvars.ContextVar("run")
_NO_HOST = Programs(16, (), ())


def find_program(name: str, *, setting: str | None = None, path: str | None = None) -> str:
    """The absolute path of a program, from `[host] path` and then `path` (by default PATH).

    Raises `ToolError` saying where it looked. `setting` names the config key that fixes it.
    """
    rules, _ = _current.get((_NO_HOST, []))
    has_folder = bool(os.path.dirname(name))
    places = [os.path.abspath(os.path.dirname(name))] if has_folder else rules.folders(path)
    endings = [""]
    if sys.platform == "win32":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = [""] if name.lower().endswith(tuple(known)) else known
    for place in places:
        for ending in endings:
            found = os.path.join(place, os.path.basename(name) + ending)
            if os.path.isfile(found) and os.access(found, os.X_OK):
                return found
    fix = f"set {setting} to its full path" if setting else "give its full path"
    raise ToolError(
        f"Cannot find an executable {name!r}. Looked in: {os.pathsep.join(places) or 'no folder'}. "
        f"Install it, {fix}, or add its folder to [host] path in the hookhost config.",
        code="program_not_found",
    )


async def run_program(
    argv: Sequence[str],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str | None] | None = None,
    stdin: str | bytes | None = None,
    timeout: float = 60,
    max_output: int = 2**20,
    setting: str | None = None,
) -> ProgramRun:
    """Run a program without a shell, and end its whole process group however it ends.

    Raises `ToolError` if it cannot start or times out. Any exit status is returned.

    Args:
        env: Changes to the host's environment, from which hookhost's own secrets are already
            gone. None removes a variable.
        stdin: All of the program's input; by default it has none.
        timeout: Seconds to run, and as many again to wait for one of `[host] max_programs`.
        max_output: Bytes kept of standard output, and of standard error.
        setting: The config key that names the program, for the error when it is missing.
    """
    rules, started = _current.get((_NO_HOST, []))
    if isinstance(argv, str) or not argv:
        raise TypeError("argv must be a list: the program, then each argument")
    argv = tuple(os.fspath(argument) for argument in argv)
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("HOOKHOST_") and name not in rules.secrets
    }
    changed = {k: v for k, v in {**inherited, **(env or {})}.items() if v is not None}
    program = find_program(argv[0], setting=setting, path=changed.get("PATH"))
    # nvm and Homebrew keep a script's interpreter beside it, off a desktop client's PATH.
    folders = dict.fromkeys([*rules.folders(changed.get("PATH")), os.path.dirname(program)])
    changed["PATH"] = os.pathsep.join(folders)
    if program.lower().endswith((".cmd", ".bat")) and any(map(_CMD_SPECIAL.search, argv[1:])):
        raise ToolError(
            f"{program} runs through the Windows command interpreter, which would act on "
            '& | < > ^ % ! " ( ) or a line break in an argument. Leave those out.',
            code="invalid_arguments",
        )
    feed = stdin.encode() if isinstance(stdin, str) else stdin

    await _take_slot(rules, timeout)
    try:
        child = Child([program, *argv[1:]], cwd, changed, feed, max_output)
        try:
            await child.attend(timeout)
        finally:
            run = ProgramRun(
                program=program,
                argv=rules.masked(argv),
                exit_code=child.exit_code,
                stdout="",
                stderr="",
                stdout_cut=child.out.cut,
                stderr_cut=child.err.cut,
            )
            started.append(run)
    finally:
        rules.slots.release()
    if run.exit_code is None:
        raise ToolError(
            f"{os.path.basename(program)} did not finish within {timeout:g} s and was ended. "
            "It may have done part of its work. Ask for less, or raise its timeout.",
            code="timeout",
        )
    if run.exit_code == 127:
        _check_interpreter(program, changed["PATH"])
    stdout, stderr = (output.kept.decode(errors="replace") for output in (child.out, child.err))
    return attrs.evolve(run, argv=argv, stdout=stdout, stderr=stderr)


async def _take_slot(rules: Programs, timeout: float) -> None:
    # Polled, because a plain tool may call this on an event loop of its own.
    deadline = time.monotonic() + timeout
    while not rules.slots.acquire(blocking=False):
        if time.monotonic() > deadline:
            raise ToolError(
                f"{rules.limit} programs are running ([host] max_programs). Try again soon.",
                code="busy",
            )
        await asyncio.sleep(0.01)


def _check_interpreter(program: str, path: str) -> None:
    """Explain the bare status 127 of a script whose first line names a missing program."""
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if wanted := re.match(rb"#! ?\S*/env (?:-S )?([\w.-]+)", file.readline(200)):
            try:
                find_program(wanted[1].decode(), path=path)
            except ToolError as error:
                raise ToolError(
                    f"{program} needs an interpreter. {error}", code=error.code
                ) from None
