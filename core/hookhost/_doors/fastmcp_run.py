"""Makes sure that a FastMCP tool runs only with values that the hooks have passed.

Between our middleware and the tool's function are later middleware, mounted servers and
transforms, and any of them can change the call. So while a call runs, FastMCP is given a copy of
the tool that compares what arrives with what the hooks saw.
"""

import asyncio
import copy
import functools
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

import attrs
from fastmcp import exceptions
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.transforms import Transform
from fastmcp.tools.base import ToolResult
from fastmcp.tools.tool_transform import ArgTransform, TransformedTool

from .._host.host import Host
from .._model.call import Call
from .._model.door import Caller
from .._model.result import Result
from .._model.tool import Tool
from .._model.values import Validated
from .fastmcp_tools import Chain, FastMcpTool


class Refused(exceptions.ToolError):
    """FastMCP masks the text of any other kind of error."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def _target(tool: FastMCPProviderTool) -> tuple[Any, str | None]:
    return tool._server, tool._original_name


def _rerouted() -> Refused:
    cause = "The call was sent to another tool or argument than the hooks had checked"
    return Refused(f"{cause}, and did not run. Tell the server's author.", "denied")


@attrs.frozen
class Passed:
    """A call that the hooks have passed."""

    call: Call
    caller: Caller
    tool: FastMcpTool
    chain: Chain
    arguments: Validated
    mounts_entered: int = 0
    used: asyncio.Event = attrs.Factory(asyncio.Event)
    """Set once the tool has run. Middleware that retries must not run it again on this pass."""

    @property
    def next_mount(self) -> tuple[Any, str | None] | None:
        """The mounted server that the call must enter next, and the tool's name there."""
        mounts = [tool for tool in self.chain.tools if isinstance(tool, FastMCPProviderTool)]
        return next((_target(tool) for tool in mounts[self.mounts_entered :]), None)

    def for_the_server(self) -> dict[str, Any]:
        given = self.arguments.for_tool.items()
        return copy.deepcopy({k: v for k, v in given if k not in self.chain.hidden})

    def pinned(self, name: str, how: ArgTransform) -> ArgTransform:
        """A hidden argument gets the value that the hooks saw, and its factory runs only once."""
        for shown, hidden in self.chain.hidden.items():
            if (hidden.name, hidden.how) == (name, how) and shown in self.arguments.for_tool:
                return ArgTransform(hide=True, default=self.arguments.for_tool[shown])
        return how


class LastCheck(Transform):
    """Changes no tool unless `passed` is set, which it is from the hooks to the tool's function."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.passed: ContextVar[Passed | None] = ContextVar("passed", default=None)

    def add_to(self, server: Any, chain: Chain) -> None:
        mounted = [tool._server for tool in chain.tools if isinstance(tool, FastMCPProviderTool)]
        for each in [server, *mounted]:
            if self not in each.transforms:
                each.add_transform(self)

    async def get_tool(self, name: str, call_next: Any, *, version: Any = None) -> Any:
        """FastMCP's hook."""
        tool = await call_next(name, version=version)
        return self._checked(tool, passed) if tool and (passed := self.passed.get()) else tool

    async def list_tools(self, tools: Sequence[Any]) -> Sequence[Any]:
        """FastMCP's hook. If a tool is disabled, it looks in the list for another of that name."""
        passed = self.passed.get()
        return [self._checked(tool, passed) for tool in tools] if passed else tools

    def _checked(self, tool: Any, passed: Passed) -> Any:
        if isinstance(tool, FastMCPProviderTool):  # The mounted server's tool comes here too.
            made = _with_run(tool, self._enter_mount, tool, tool.run, passed)
            # A server calls this one, which does not go through `run`.
            vars(made)["_run"] = functools.partial(self._enter_mount, tool, tool._run, passed)
            return made
        if not isinstance(tool, TransformedTool):
            return _with_run(tool, self._check_and_run, tool, passed)
        parent = self._checked(tool.parent_tool, passed)
        pinned = {name: passed.pinned(name, how) for name, how in tool.transform_args.items()}
        forward = TransformedTool.from_tool(parent, transform_args=pinned).forwarding_fn
        fn = forward if tool.fn is tool.forwarding_fn else tool.fn
        tool = tool.model_copy(update={"parent_tool": parent, "forwarding_fn": forward, "fn": fn})
        return _with_run(tool, self._run_under, tool.run, None)

    async def _enter_mount(self, tool: Any, run: Any, passed: Passed, arguments: Any) -> Any:
        if _target(tool) != passed.next_mount:
            raise _rerouted()
        inside = attrs.evolve(passed, mounts_entered=passed.mounts_entered + 1)
        return await self._run_under(run, inside, arguments)

    async def _run_under(self, run: Any, passed: Passed | None, arguments: Any) -> Any:
        """The author's functions run under None, since they are free to call other tools."""
        token = self.passed.set(passed)
        try:
            return await run(arguments)
        finally:
            self.passed.reset(token)

    async def _check_and_run(self, tool: Any, passed: Passed, arguments: dict[str, Any]) -> Any:
        inner, names = passed.chain.tools[-1], passed.chain.names
        values = {names.get(name, name): value for name, value in arguments.items()}
        own_names = {shown: name for name, shown in names.items()}
        is_another = passed.next_mount or (tool.name, tool.version) != (inner.name, inner.version)
        if is_another or own_names.keys() & (arguments.keys() - names.keys()):
            raise _rerouted()

        def run(given: dict[str, Any]) -> Awaitable[ToolResult]:
            return self._run_under(
                tool.run, None, {own_names.get(k, k): v for k, v in given.items()}
            )

        is_first = not passed.used.is_set()
        passed.used.set()
        if is_first and values == passed.arguments.for_tool and not passed.chain.has_transform_fn:
            return await run(values)
        try:
            seen = passed.tool.settle(values)
        except ValueError as error:
            raise exceptions.ValidationError(str(error)) from None
        is_same = all(seen.get(name) == passed.arguments.get(name) for name in {*seen, *own_names})
        if is_first and is_same:
            return await run(seen.for_tool)
        try:
            return await self._call_again(passed, seen, functools.partial(run, seen.for_tool))
        except Refused as refused:
            if is_first:
                raise
            # The refusal's own words would say that the tool has not run.
            raise exceptions.ToolError(
                f"The tool ran, and the server's attempt to run it again was refused "
                f"({refused.code}). Check before repeating it."
            ) from None

    async def _call_again(
        self, passed: Passed, seen: Validated, run: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Other values, or a repeat, make another call. Its result is filtered as the first's."""
        ended: asyncio.Future[ToolResult] = asyncio.Future()

        async def handler(_arguments: object, _call: Call) -> Result:
            try:
                ended.set_result(await run())
            except Exception as error:  # It is for FastMCP to show or to mask.
                ended.set_exception(error)
            return Result(is_error=bool(ended.exception() or ended.result().is_error))

        tool = _Forwarded(passed.tool, handler)
        caller = attrs.evolve(passed.caller, ask=passed.call.ask)
        result = await self._host.call(tool, seen, caller=caller)
        if not ended.done():
            code = result.error_code or "denied"
            raise Refused(result.text.removeprefix(f"{code}: "), code)
        return ended.result()


def _with_run(tool: Any, run: Callable[..., Any], *first: Any) -> Any:
    """Not `update=`, which a model that allows extra fields would keep behind its own method."""
    vars(made := tool.model_copy())["run"] = functools.partial(run, *first)
    return made


class _Forwarded(Tool):
    """Guards can read its schema, but the values are the server's own, and need not fit it."""

    def __init__(self, like: Tool, handler: Any) -> None:
        schema, hints = like.input_schema, like.annotations
        super().__init__("_", handler, input_schema=schema, annotations=hints, timeout=like.timeout)
        self.name = like.name

    def accept(self, arguments: Any) -> dict[str, Any]:
        return dict(arguments)
