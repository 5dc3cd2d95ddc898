"""Governs the SDK's local shell, patch and custom tools, by standing in for their executors."""

import contextlib
import copy
import dataclasses
import functools
import shlex
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import attrs
from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    CustomTool,
    LocalShellCommandRequest,
    LocalShellTool,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
)
from agents.tool_context import ToolContext

from hookhost import Call, Effect, Host, Result, Tool

from . import _sdk
from ._runs import Context, Run, WhoCalls, resolved

Builtin = ShellTool | LocalShellTool | ApplyPatchTool | CustomTool


class Failed(Exception):
    """The SDK gives the model this text, as that of a call that failed."""


@attrs.define(eq=False)
class StandIn:
    """One for each tool, for good: the SDK resumes a paused call only with the same objects."""

    tool: Any
    host: Host
    who: WhoCalls
    read_only: bool

    def governed(self) -> Builtin:
        """The copy, with any settings that the original has been given since."""
        stand_in, handler = self._made
        vars(stand_in).update(vars(self.tool), **handler)
        return stand_in

    @functools.cached_property
    def _made(self) -> tuple[Builtin, dict[str, Any]]:
        handlers: dict[type, dict[str, Any]] = {
            ShellTool: {"executor": self._shell},
            LocalShellTool: {"executor": self._local_shell},
            ApplyPatchTool: {"editor": self},
            CustomTool: {"on_invoke_tool": self._custom},
        }
        handler = next(found for kind, found in handlers.items() if isinstance(self.tool, kind))
        return copy.copy(self.tool), handler

    async def _call(
        self,
        context: Context,
        arguments: dict[str, Any],
        effects: list[Effect] | None,
        work: Callable[[], Awaitable[Result]],
    ) -> Result:
        async def handler(_arguments: dict[str, Any], _call: Call) -> Result:
            try:
                return await work()
            except Exception as error:  # The SDK would show the model its text, unfiltered.
                return Result(str(error) or type(error).__name__, is_error=True)

        # With no schema nothing is converted, so the guards see the request as it is.
        tool = Tool("tool", handler, read_only=self.read_only)
        tool.name = self.tool.name
        given = {name: value for name, value in arguments.items() if value is not None}
        return await Run.of(context, self.who).call(
            self.host, context, tool, given, effects=effects
        )

    async def _shell(self, request: ShellCommandRequest) -> str | ShellResult:
        action, ran = request.data.action, list[ShellResult]()

        async def work() -> Result:
            output = await resolved(self.tool.executor(request))
            if not isinstance(output, ShellResult):
                return Result(str(output))
            each = [_sdk.normalize_shell_output(entry) for entry in output.output]
            ran.append(dataclasses.replace(output, output=each))
            failed = any(entry.exit_code or entry.status == "timeout" for entry in each)
            return Result([text for e in each for text in (e.stdout, e.stderr)], is_error=failed)

        # An executor may give each command a new shell, or all of them one, where `cd` lasts.
        lines = dict.fromkeys([*action.commands, "\n".join(action.commands)])
        effects = [Effect("run", line) for line in lines if line.strip()]
        result = await self._call(request.ctx_wrapper, dataclasses.asdict(action), effects, work)
        if ran and len(result.content) == 2 * len(ran[0].output):
            texts = (block.text for block in result.content)
            each = [
                dataclasses.replace(entry, stdout=next(texts), stderr=next(texts))
                for entry in ran[0].output
            ]
            return dataclasses.replace(ran[0], output=each)
        if result.is_error:
            raise Failed(result.text)
        return result.text

    async def _local_shell(self, request: LocalShellCommandRequest) -> str:
        async def work() -> Result:
            return Result(str(await resolved(self.tool.executor(request))))

        action = request.data.action
        settings = [f"{name}={value}" for name, value in (action.env or {}).items()]
        line = shlex.join(["env", *settings, *action.command] if settings else action.command)
        folder = {"cwd": action.working_directory} if action.working_directory else {}
        effects = [Effect("run", line, folder)] if line else []
        arguments = action.model_dump(exclude={"type"})
        return (await self._call(request.ctx_wrapper, arguments, effects, work)).text

    async def _custom(self, context: ToolContext[Any], text: str) -> str:
        async def work() -> Result:
            return Result(str(await resolved(self.tool.on_invoke_tool(context, text))))

        effects = None
        if parse := getattr(self.tool, "parse_custom_input", None):  # A sandbox's patch tool.
            with contextlib.suppress(ValueError):  # The tool will refuse it too, and say why.
                effects = [effect for change in parse(text) for effect in _effects_of(change)]
        return (await self._call(context, {"input": text}, effects, work)).text

    async def _patch(self, change: ApplyPatchOperation) -> ApplyPatchResult:
        async def work() -> Result:
            output = await resolved(getattr(self.tool.editor, change.type)(change))
            done = _sdk.normalize_apply_patch_result(output) or ApplyPatchResult()
            return Result(done.output or (), is_error=done.status == "failed")

        assert change.ctx_wrapper is not None
        arguments = {name: getattr(change, name) for name in ("type", "path", "diff", "move_to")}
        result = await self._call(change.ctx_wrapper, arguments, list(_effects_of(change)), work)
        return ApplyPatchResult("failed" if result.is_error else "completed", result.text or None)

    create_file = update_file = delete_file = _patch


def _effects_of(change: ApplyPatchOperation) -> Iterator[Effect]:
    if change.type == "update_file":
        yield Effect("read", change.path)
    yield Effect("delete" if change.type == "delete_file" else "write", change.path)
    if change.move_to:
        yield Effect("delete", change.path)
        yield Effect("write", change.move_to, {"sources": [change.path]})
