"""Test a hook or a tool through the real pipeline, with no config file, disk or event loop."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from ._config.file import ConfigFile
from ._config.settings import Config
from ._host.host import Host
from ._model.door import ASK_TIMEOUT, Answer, Caller
from ._model.result import Result
from ._model.tool import Tool
from ._plugins.selection import select_plugins

__all__ = ["call_tool", "make_host", "stub_tool"]


def stub_tool(name: str, *, read_only: bool = False) -> Tool:
    """A tool that takes any arguments and returns them as its structured content."""
    return Tool(name, lambda arguments, call: arguments, read_only=read_only)


def make_host(*plugins: Any, config: Mapping[str, Any] | None = None) -> Host:
    """A host with exactly these plugins and tools, no site config, and a store in memory."""
    read = Config.resolve(ConfigFile.load(config or {}, site=False))
    if read.host.store in (None, ":memory:"):  # Or HOOKHOST_RECEIPT_DB could name a real log.
        read = attrs.evolve(read, store=None)
    return Host(select_plugins(read, plugins, installed=False))


def call_tool(
    plugins: Iterable[Any],
    tool: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    config: Mapping[str, Any] | None = None,
    actor: str | None = None,
    groups: Iterable[str] = (),
    answer: Answer | None = None,
) -> Result:
    """Make one call on a fresh host. The person gives `answer` to every question, if any."""
    if not isinstance(answer, Answer | None):
        raise TypeError('answer must be an Answer, such as Answer("accept")')

    async def ask(message: str, schema: object = None, *, timeout: float = ASK_TIMEOUT) -> Answer:
        return Answer("unavailable") if answer is None else answer

    async def run() -> Result:
        async with make_host(*plugins, config=config) as host:
            caller = Caller(actor=actor, groups=groups, ask=ask)
            return await host.call(tool, arguments, caller=caller)

    return asyncio.run(run())
