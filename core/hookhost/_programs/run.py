"""Runs a short-lived program to its end."""

import asyncio
import contextlib
import contextvars
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from .._model.call import ProgramRun
from .._model.errors import ToolError
from .child import Receive, start_program
from .environment import ProgramRules, current_rules, find_program

_FLUSH_SECONDS = 0.25
_Check = Callable[[], Awaitable[None]]
_checks: contextvars.ContextVar[tuple[_Check, ...]] = contextvars.ContextVar("checks", default=())


def check_after_wait(check: _Check) -> None:
    """From an `async def` hook of a call: await `check` whenever one of that call's programs has
    had to wait for `[host] max_programs`. If it raises, the program does not start."""
    _checks.set((*_checks.get(), check))


class _Output:
    """Keeps the start of one stream, and counts the rest."""

    def __init__(self, limit: int, listener: Receive | None) -> None:
        self.kept, self.cut = bytearray(), 0
        self._limit, self._listener = limit, listener
        self.ended: asyncio.Future[None] = asyncio.Future()

    def receive(self, data: bytes) -> None:
        room = self._limit - len(self.kept)
        self.kept += data[:room]
        self.cut += max(0, len(data) - room)
        if not data:
            self.ended.set_result(None)
        if self._listener:
            self._listener(data)


async def run_program(
    argv: Sequence[str],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str | None] | None = None,
    stdin: str | bytes | None = None,
    timeout: float = 60,
    max_output: int = 2**20,
    setting: str | None = None,
    on_stdout: Receive | None = None,
    on_stderr: Receive | None = None,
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
        on_stdout: Gets each chunk of output as it comes, also past `max_output` and before a
            timeout. So does `on_stderr`.
    """
    rules, runs = current_rules()
    out, err = _Output(max_output, on_stdout), _Output(max_output, on_stderr)
    feed = stdin.encode() if isinstance(stdin, str) else stdin
    has_waited = await _take_slot(rules, timeout)
    try:
        for check in _checks.get() if has_waited else ():
            await check()
        program = start_program(
            argv,
            on_stdout=out.receive,
            on_stderr=err.receive,
            cwd=cwd,
            env=env,
            stdin=feed is not None,
            setting=setting,
        )
        argv, exit_code = tuple(map(os.fspath, argv)), None
        try:
            program.write(feed or b"", last=True)
            await asyncio.wait([program.exited], timeout=timeout)
            if program.exited.done():
                exit_code = program.exited.result()
                # Something that it started may hold the pipes open for ever.
                await asyncio.wait([out.ended, err.ended], timeout=_FLUSH_SECONDS)
        finally:
            run = ProgramRun(
                program=program._path,
                argv=rules.masked(argv),
                exit_code=exit_code,
                stdout="",
                stderr="",
                stdout_cut=out.cut,
                stderr_cut=err.cut,
            )
            runs.append(run)
            # Clients follow their SIGTERM with SIGKILL after about two seconds. Be done by then.
            await program.stop(grace=1)
    finally:
        rules.slots.release()
    if run.exit_code is None:
        raise ToolError(
            f"{os.path.basename(run.program)} did not finish within {timeout:g} s and was ended. "
            "It may have done part of its work. Ask for less, or raise its timeout.",
            code="timeout",
        )
    if run.exit_code == 127:
        _check_interpreter(run.program, (env or {}).get("PATH"))
    stdout, stderr = (output.kept.decode(errors="replace") for output in (out, err))
    return attrs.evolve(
        run, argv=argv, stdout=stdout, stderr=stderr, stdout_cut=out.cut, stderr_cut=err.cut
    )


async def _take_slot(rules: ProgramRules, timeout: float) -> bool:
    """Returns whether it had to wait."""
    # Polled, because a plain tool may call this on an event loop of its own.
    deadline, has_waited = time.monotonic() + timeout, False
    while not rules.slots.acquire(blocking=False):
        if time.monotonic() > deadline:
            raise ToolError(
                f"{rules.limit} programs are running ([host] max_programs). Try again soon.",
                code="busy",
            )
        await asyncio.sleep(0.01)
        has_waited = True
    return has_waited


def _check_interpreter(program: str, path: str | None) -> None:
    """Explain the bare status 127 of a script whose first line names a missing program."""
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if wanted := re.match(rb"#! ?\S*/env (?:-S )?([\w.-]+)", file.readline(200)):
            folders = [*current_rules()[0].folders(path), os.path.dirname(program)]
            try:
                find_program(wanted[1].decode(), path=os.pathsep.join(folders))
            except ToolError as error:
                raise ToolError(
                    f"{program} needs an interpreter. {error}", code=error.code
                ) from None
