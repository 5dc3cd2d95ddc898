"""The tools that a host offers, who provides each, and whether the guards' rules name them."""

from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from .._model.errors import HookhostError, all_or_length, misspelt, suggest
from .._model.tool import Tool
from .._pipeline.state import MAX_NAME, CallState, Stop
from .._pipeline.visibility import no_such_tool
from .._plugins.hooks import Hooks
from .._plugins.selection import Faults

if TYPE_CHECKING:
    from .._config.layers import Layers


class Catalog:
    def __init__(
        self, offers: bool | Collection[str], external: tuple[str, ...], earlier: "Catalog | None"
    ) -> None:
        self._offers, self._external = offers, external
        self._possible: dict[str, str] = {}
        """Names and globs of tools that may appear later, each with its plugin."""
        self._knows_all = False
        self.tools: dict[str, Tool] = {}
        self.providers: dict[str, str] = {}
        self.listeners: list[Callable[[], object]] = []
        self.others_expected: bool = bool(earlier and earlier.others_expected)
        if earlier is not None:
            self.tools, self.providers = earlier.tools, earlier.providers

    def take_over(self, earlier: "Catalog") -> None:
        """Clients hear of it even if the tools are the same, since a new rule may hide some."""
        self.listeners, earlier.listeners = earlier.listeners, []
        for listener in self.listeners:
            listener()

    def _offers_from(self, plugin: str) -> bool:
        return self._offers if isinstance(self._offers, bool) else plugin in self._offers

    def _possible_provider(self, name: str) -> str | None:
        return next((by for glob, by in self._possible.items() if fnmatchcase(name, glob)), None)

    def may_have(self, name: str) -> bool:
        if not self._knows_all or name in self.tools or self._possible_provider(name):
            return True
        return any(fnmatchcase(name, glob) for glob in self._external)

    def look_up(self, state: CallState) -> None:
        """Give a call its tool, or refuse it."""
        state.tool, state.provider = self.tools.get(state.name), self.providers.get(state.name, "")
        if state.tool is not None or state.refused is not None:
            return
        name = all_or_length(state.name, MAX_NAME)
        if plugin := self._possible_provider(name):
            reason = f"The plugin {plugin!r} does not offer {name!r} now. Run `hookhost doctor`."
            state.refused = Stop("unknown_tool", "unknown_tool", reason, "host")
        else:
            state.refused, state.others = no_such_tool(state), self.tools

    def replace(self, provider: str, offered: Iterable[Any]) -> None:
        """Swap one provider's tools in one step, or raise and change nothing."""
        providers = {name: by for name, by in self.providers.items() if by != provider}
        tools = {name: self.tools[name] for name in providers}
        for tool in offered if self._offers_from(provider) else ():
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

    async def fill(
        self, hooks: Hooks, faults: Faults, kept: Collection[str], site: "Layers | None"
    ) -> None:
        """Ask the plugins for their tools, then check the names in the guards' rules.

        A plugin that is `kept` from before a reload is not asked again.
        """
        self.providers = {name: by for name, by in self.providers.items() if by in kept}
        self.tools = {name: self.tools[name] for name in self.providers}
        offering = [hook for hook in hooks["register_tools"] if self._offers_from(hook.plugin)]
        for hook in (hook for hook in offering if hook.plugin not in kept):
            with faults.checking(hook.plugin):
                self.replace(hook.plugin, await hook.run_for_list())
        if not self._offers:
            return
        for hook in hooks["possible_tools"]:
            with faults.checking(hook.plugin):
                self._possible |= dict.fromkeys(await hook.run_for_list(str), hook.plugin)
        some_unknown = self.others_expected or faults.any_problem
        self._knows_all = offering == hooks["register_tools"] and not some_unknown
        for hook in hooks["guarded_tools"]:
            with faults.checking(hook.plugin):
                for pattern in await hook.run_for_list(str):
                    is_the_sites = bool(site and site.mentions(hook.plugin, pattern))
                    self._check_rule(hook.plugin, pattern, is_the_sites, faults)

    def _check_rule(self, plugin: str, pattern: str, is_the_sites: bool, faults: Faults) -> None:
        """A misspelt name would leave the real tool unguarded."""
        if any(fnmatchcase(name, pattern) for name in self.tools):
            return
        if any(fnmatchcase(pattern, e) or fnmatchcase(e, pattern) for e in self._external):
            return
        message = f"Plugin {plugin!r} has a rule for {pattern!r}, which matches no tool."
        if is_the_sites:  # Those are for many people, and nobody has every tool.
            if meant := misspelt(pattern, self.tools):
                message += f" It is in the site config. Did its author mean {meant!r}?"
                faults.warning("rules", message, "Tell the site's administrator.")
            return
        message += suggest(pattern, self.tools)
        if not (set(pattern) & set("*?[") or self.may_have(pattern)):
            fix = (
                "Correct the name, remove the rule or, if another server runs the tool, list it "
                "in [host] external_tools."
            )
            faults.problem("rules", HookhostError(f"{message} {fix}"))
        else:
            fix = "Correct or remove the rule, unless its tool is only missing for now."
            faults.warning("rules", message, fix)
