"""Any command-line program as a tool, defined by a `[commands.NAME]` table."""

import asyncio
import functools
import itertools
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookhost import (
    Call,
    Denied,
    Effect,
    Finding,
    HookhostError,
    Host,
    ProgramRun,
    Result,
    Tool,
    ToolError,
    find_program,
    hookimpl,
    run_program,
)

from ._definition import Command, names_in
from ._output import Output, Shown
from ._render import confine, render_argv, render_text

__all__ = ["Commands"]
_MAX_FOLLOWED = 65_536


def _command_line(command: Command, argv: list[str], values: dict[str, Any]) -> str:
    """The call as a shell line, with `env` and `stdin`, since those may hold paths or a script."""

    def word(template: str | None) -> str | None:
        if not names_in(template) or (text := render_text(template, command, values)) is None:
            return None
        return shlex.quote(text) if len(text) <= _MAX_FOLLOWED and "\0" not in text else '"$INPUT"'

    env = [(key, word(text)) for key, text in command.env.items() if key.isidentifier()]
    line = " ".join([*(f"{key}={text}" for key, text in env if text), shlex.join(argv)])
    return f"{line} <<< {stdin}" if (stdin := word(command.stdin)) else line


class Commands:
    """Offers one tool for each table under `[commands]`."""

    def __init__(self, settings: dict[str, Command], host: Host) -> None:
        self._commands = settings
        self._host = host
        self._bases = {id(each): host.folder_of(f"commands.{n}") for n, each in settings.items()}

    @hookimpl
    async def register_tools(self) -> list[Tool]:
        return [self._tool(name, command) for name, command in self._commands.items()]

    @hookimpl
    async def describe_call(self, call: Call) -> list[Effect] | None:
        if "effects" not in self._host.plugins or self._host.plugins.get(call.provider) is not self:
            return None
        command = self._commands[call.tool]
        try:
            values = await self._confined(command, dict(call.arguments))
            argv = [self._program(command), *render_argv(command, values)]
        except ToolError as error:  # It would fail in the same way when it ran.
            raise Denied(str(error), code=error.code) from None
        cwd = os.path.abspath(self._cwd(command, values) or ".")
        return [Effect("run", _command_line(command, argv, values), {"cwd": cwd})]

    async def resolve_path(self, call: Call, argument: str, path: str) -> str | None:
        """For the effects plugin: where a relative path leads. With no argument, from the cwd."""
        command = self._commands[call.tool]
        if within := command.args.get(argument, {}).get("within"):
            return str(self._path(command, within) / path)
        if argument in names_in(command.cwd):
            return str(self._path(command, path))
        if argument:
            return None
        values = await self._confined(command, dict(call.arguments))
        return os.path.abspath(self._cwd(command, values) or ".")

    @hookimpl
    def check_health(self) -> Iterator[Finding]:
        found = set()
        for name, command in self._commands.items():
            try:
                program = self._program(command)
                found.add(find_program(program, setting=_key(name), path=command.env.get("PATH")))
            except ToolError as error:
                cause, _, fix = str(error).partition(" Install it")
                yield Finding("problem", f"{name}: {cause}", f"Install it{fix}")
            for folder in command.folders():
                if not (path := self._path(command, folder)).is_dir():
                    fix = f"Create it, or correct [commands.{name}]."
                    yield Finding("problem", f"{name}: {path} is not a folder.", fix)
        for program in sorted(found):
            yield Finding("ok", f"Found {program}.")

    def _tool(self, name: str, command: Command) -> Tool:
        tool = Tool(
            name,
            functools.partial(self._run, name, command),
            description=command.description,
            input_schema=command.schema(),
            read_only=command.read_only,
            sensitive=command.sensitive,
            # The program's own limit must come first: it may wait as long again for its turn.
            timeout=2 * command.timeout + 10,
        )
        if misfit := command.misfit_default():
            raise HookhostError(f"commands.{name}.args.{misfit}: its default breaks its schema.")
        return tool

    def _path(self, command: Command, text: str) -> Path:
        return self._bases[id(command)] / os.path.expanduser(text)

    def _program(self, command: Command) -> str:
        return (
            str(self._path(command, command.program))
            if os.path.dirname(command.program)
            else command.program
        )

    def _cwd(self, command: Command, values: dict[str, Any]) -> Path | None:
        cwd = render_text(command.cwd, command, values)
        return None if cwd is None else self._path(command, cwd)

    async def _confined(self, command: Command, values: dict[str, Any]) -> dict[str, Any]:
        for key, argument in command.args.items():
            if "within" in argument and key in values:
                folder = self._path(command, argument["within"])
                values[key] = await asyncio.to_thread(confine, key, values[key], folder)
        return values

    async def _run(self, name: str, command: Command, values: dict[str, Any], call: Call) -> Result:
        values = await self._confined(command, values)
        env = {key: render_text(text, command, values) for key, text in command.env.items()}
        out, err = Output(command.max_output), Output(command.max_output)
        reporter = asyncio.create_task(_report_progress(call, out, err))
        ended: ProgramRun | ToolError
        try:
            ended = await run_program(
                [self._program(command), *render_argv(command, values)],
                cwd=self._cwd(command, values),
                env=env,
                stdin=render_text(command.stdin, command, values),
                timeout=command.timeout,
                max_output=command.max_output,
                setting=_key(name),
                on_stdout=out.receive,
                on_stderr=err.receive,
            )
        except ToolError as error:
            if error.code != "timeout":
                raise
            ended = error
        finally:
            reporter.cancel()
        interrupted = isinstance(ended, ToolError) or (ended.exit_code or 0) < 0
        stdout = await out.shown(self._host.redact, interrupted=interrupted)
        stderr = await err.shown(self._host.redact, interrupted=interrupted)
        return _result(name, command, ended, stdout, stderr)


async def _report_progress(call: Call, out: Output, err: Output) -> None:
    """Counts only: a line of output, taken alone, might be part of a secret."""
    for seconds in itertools.count(1):
        await asyncio.sleep(1)
        message = f"Running for {seconds} s. Lines of output: {out.lines + err.lines}."
        call.progress(seconds, None, message)


def _key(name: str) -> str:
    return f"commands.{name}.argv[0]"


def _result(
    name: str, command: Command, ended: ProgramRun | ToolError, stdout: Shown, stderr: Shown
) -> Result:
    notes = [f"Standard error:\n{stderr.text}"] if stderr.text.strip() else []
    for stream, dropped in (("output", stdout.dropped), ("error", stderr.dropped)):
        if dropped:
            notes.append(
                f"[Standard {stream} was cut at {command.max_output} bytes; {dropped} more were "
                f"dropped from its middle. Ask for less, or raise commands.{name}.max_output.]"
            )
    output = [f"Standard output:\n{stdout.text}"] if stdout.text else []
    if isinstance(ended, ToolError):
        raise ToolError("\n".join([str(ended), *output, *notes]), code=ended.code)
    program, code = os.path.basename(ended.program), ended.exit_code or 0
    ending = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
    if code not in command.exit_codes:
        raise ToolError("\n".join([f"{program} {ending}.", *output, *notes]))
    if command.output == "text":
        if code or not stdout.text:
            notes.append(f"[{program} {ending}{'' if stdout.text else ' and gave no output'}.]")
        return Result([stdout.text, *notes] if stdout.text else notes)
    try:
        if stdout.dropped:  # What is left of a number would still parse.
            raise ValueError("it was cut")
        data = json.loads(stdout.text.removeprefix("\ufeff"))
        structured = data if isinstance(data, dict) else {"result": data}
        return Result([stdout.text, *notes], structured_content=structured)
    except (ValueError, RecursionError) as error:
        cause = f"{program} ran, but its output is not one JSON value ({error})."
        raise ToolError("\n".join([cause, *output, *notes]), code="invalid_output") from None
