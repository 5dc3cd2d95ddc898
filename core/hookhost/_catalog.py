"""The tools that a host offers, and who provides each."""

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from ._errors import HookhostError, suggest
from ._tool import Tool

UNMATCHED_FIX = (
    "Correct the name, remove the rule or, if another server runs the tool, list it in "
    "[host] external_tools."
)


class Catalog:
    def __init__(self, external: tuple[str, ...]) -> None:
        self._external = external
        self.tools: dict[str, Tool] = {}
        self.providers: dict[str, str] = {}
        self.possible: dict[str, str] = {}
        """Names and globs of tools that may appear later, each with its plugin."""
        self.listeners: list[Callable[[], None]] = []

    def find(self, name: object) -> tuple[Tool | None, str]:
        if isinstance(name, str) and name in self.tools:
            return self.tools[name], self.providers[name]
        return None, ""

    def possible_provider(self, name: str) -> str | None:
        return next((by for glob, by in self.possible.items() if fnmatchcase(name, glob)), None)

    def replace(self, provider: str, offered: Iterable[Any]) -> None:
        """Swap one provider's tools in one step, or raise and change nothing."""
        providers = {name: by for name, by in self.providers.items() if by != provider}
        tools = {name: self.tools[name] for name in providers}
        for tool in offered:
            if not isinstance(tool, Tool):
                raise HookhostError(
                    f"Plugin {provider!r} registered a {type(tool).__name__}, which is not a tool. "
                    "Decorate the function with @tool."
                )
            if tool.name in tools:
                raise HookhostError(
                    f"The tool {tool.name!r} comes from both {providers[tool.name]!r} and "
                    f"{provider!r}. Rename one, or add a plugin to [host] disable."
                )
            try:
                tool.to_json()  # Builds a typed function's schemas, so that a fault shows now.
            except HookhostError as error:
                raise HookhostError(f"Plugin {provider!r}: {error}") from error
            tools[tool.name], providers[tool.name] = tool, provider
        self.tools, self.providers = tools, providers
        for listener in self.listeners:
            listener()

    def unmatched(self, guards: list[tuple[str, str]]) -> Iterator[tuple[bool, str]]:
        """For each (plugin, pattern) that matches no tool: whether it never can, and a message."""
        for plugin, pattern in guards:
            if any(fnmatchcase(name, pattern) for name in self.tools):
                continue
            if any(fnmatchcase(pattern, e) or fnmatchcase(e, pattern) for e in self._external):
                continue
            is_name = not set(pattern) & set("*?[")
            yield (
                is_name and self.possible_provider(pattern) is None,
                f"Plugin {plugin!r} has a rule for {pattern!r}, which matches no tool."
                + suggest(pattern, self.tools),
            )
