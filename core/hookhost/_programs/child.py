"""Starts a child process in a process group of its own, and serves its pipes.

The event loop's own subprocesses will not do: uvloop gives a child sockets, on which opening
/dev/stdout fails, and every file that we inherited.
"""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from .._model.errors import ToolError
from .._runtime.pipes import Reader, Writer
from .._runtime.threads import off_loop
from .environment import current_rules, find_program
from .process_groups import own_process_group, starting_child, terminate_group

_CMD_SPECIAL = re.compile(r'[&|<>^%!"()\r\n]')
_REAP_SECONDS = 0.3
Receive = Callable[[bytes], None]


class Program:
    """A running program, made by `start_program`. Whoever starts one must `stop` it."""

    def __init__(
        self, path: str, child: "subprocess.Popen[bytes]", on_stdout: Receive, on_stderr: Receive
    ) -> None:
        self._path, self._pid = path, child.pid
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(own_process_group(child.pid))
            self._input = Writer(_detach(child.stdin)) if child.stdin else None
            if self._input:
                cleanup.callback(self._input.close)
            for pipe, receive in ((child.stdout, on_stdout), (child.stderr, on_stderr)):
                reader = Reader(_detach(pipe), receive)
                cleanup.callback(reader.close)
                reader.resume()
            self.exited: asyncio.Future[int] = off_loop(child.wait)
            """Its exit status, negative for a signal. Its last output may come later."""
            self._cleanup = cleanup.pop_all()

    @property
    def unsent(self) -> int | None:
        """How many bytes of input it has yet to take, or None once its input is closed."""
        return len(self._input.unsent) if self._input and not self._input.closed else None

    def write(self, data: bytes, *, last: bool = False) -> None:
        """Queue input without waiting. With `last`, close the input once that is written."""
        if self._input:
            self._input.write(data)
            if last:
                self._input.close(flush=True)

    async def stop(self, grace: float = 1.0) -> None:
        """Send SIGTERM to its process group, and SIGKILL to what is left after `grace` seconds."""
        try:
            await terminate_group(self._pid, grace)
        finally:
            self._cleanup.close()
            await asyncio.wait([self.exited], timeout=_REAP_SECONDS)


def _detach(pipe: IO[bytes] | None) -> int:
    assert pipe is not None
    with pipe:
        return os.dup(pipe.fileno())


def start_program(
    argv: Sequence[str],
    *,
    on_stdout: Receive,
    on_stderr: Receive,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str | None] | None = None,
    inherit_env: bool = True,
    stdin: bool = True,
    setting: str | None = None,
) -> Program:
    """Start a long-lived program without a shell. Call it on the event loop.

    Raises `ToolError` if it cannot start. The program's group is killed if hookhost dies.

    Args:
        on_stdout: Gets each chunk of output as it comes, and b"" at the end. So does `on_stderr`.
        env: Changes to the host's environment, which lacks hookhost's own secrets. None removes
            a variable.
        inherit_env: False gives it only `env`, and a PATH.
        stdin: False gives it no input.
        setting: The config key that names the program, for the error when it is missing.
    """
    if isinstance(argv, str) or not argv:
        raise TypeError("argv must be a list: the program, then each argument")
    rules, (name, *arguments) = current_rules()[0], map(os.fspath, argv)
    merged = {**(rules.inherited() if inherit_env else {}), **(env or {})}
    variables = {key: value for key, value in merged.items() if value is not None}
    path = find_program(name, setting=setting, path=variables.get("PATH"))
    # nvm and Homebrew keep a script's interpreter beside it, off a desktop client's PATH.
    folders = dict.fromkeys([*rules.folders(variables.get("PATH")), os.path.dirname(path)])
    variables["PATH"] = os.pathsep.join(folders)
    if path.lower().endswith((".cmd", ".bat")) and any(map(_CMD_SPECIAL.search, arguments)):
        raise ToolError(
            f"{path} runs through the Windows command interpreter, which would act on "
            '& | < > ^ % ! " ( ) or a line break in an argument. Leave those out.',
            code="invalid_arguments",
        )
    if cwd is not None and not os.path.isdir(cwd):
        raise ToolError(f"Cannot start {path}: {cwd} is not a folder. Create it first.")
    try:
        if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
            # We can inherit this from our parent, and every program would seem to exit with 0.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        ours, theirs = os.pipe()
        with open(ours, "rb", 0) as stdout, open(theirs, "wb", 0), starting_child(theirs):
            child = subprocess.Popen(
                [path, *arguments],
                cwd=cwd,
                env=variables,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=theirs,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            child.stdout = stdout
            return Program(path, child, on_stdout, on_stderr)
    except (OSError, ValueError) as error:
        hint = "Check the program, its first line and its arguments."
        raise ToolError(f"Cannot start {path}: {error}. {hint}") from None
