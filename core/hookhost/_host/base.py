"""The part of the host that makes no calls: its config, plugins and tools."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from .._config.settings import HostSettings
from .._config.site import Site
from .._model.call import Call
from .._model.door import Caller, Request
from .._model.errors import Denied, Finding, HookhostError
from .._model.text import is_name
from .._model.tool import Tool
from .._pipeline.redact import redact
from .._pipeline.visibility import identified, visible
from .._runtime.deadlines import Deadline
from .._store.store import Store, catch_up
from .lifetime import Lifetime, State
from .reload import Setups
from .setup import Setup

NOBODY = Caller()


class HostBase:
    _setups: Setups
    _setup: Callable[[], Setup]
    _lifetime: Lifetime
    session: str
    store: Store

    # What the config says. A call under way sees the version that it began with.

    @property
    def settings(self) -> HostSettings:
        """The `[host]` table, with an attribute for each key."""
        return self._setup().settings

    @property
    def actor(self) -> str:
        return self.settings.actor

    @property
    def groups(self) -> tuple[str, ...]:
        return self.settings.groups

    @property
    def path(self) -> tuple[Path, ...]:
        return self.settings.path

    @property
    def config_path(self) -> Path | None:
        return self._setup().file.path

    @property
    def site(self) -> Site | None:
        """The organisation's config, if there is one."""
        return self._setup().site

    def folder_of(self, key: str) -> Path:
        """What relative paths at a dotted key start from: the folder of the file that has it."""
        return self._setup().file.folder_of(key)

    @property
    def config_variables(self) -> frozenset[str]:
        """The environment variables that the config reads."""
        return self._setup().variables

    @property
    def plugins(self) -> Mapping[str, Any]:
        """The plugins that are on, by name."""
        return MappingProxyType(self._setup().loaded.plugins)

    # Plugins and tools

    def enable(self, plugin: str) -> None:
        """Turn on an installed plugin that a door or another plugin needs.

        Once the host has started, only a plugin with no `start` hook and no tools can be added.
        """
        setup, owners = self._setup(), len(self._setup().loaded.migrations)
        started = self._lifetime.state is not State.IDLE and setup is self._setups.current
        setup.loaded.load_on_demand(plugin, started=started)
        if started and len(setup.loaded.migrations) > owners:
            catch_up(self.store)

    def read_settings(self, key: str, kind: Any) -> Any:
        """The config's table or value at a dotted key, checked as a plugin's `settings` are."""
        return self._setup().file.settings(key, kind)

    @property
    def hooks(self) -> Mapping[str, tuple[str, ...]]:
        """For each hook, the names of the plugins that have it, in running order."""
        return {
            name: tuple(hook.plugin for hook in found)
            for name, found in self._setup().hooks.items()
        }

    @property
    def asks(self) -> bool:
        """Whether any plugin has a `confirm_call` hook, and so may ask the person."""
        return bool(self._setup().hooks["confirm_call"])

    def may_ask(self, call: Call) -> bool:
        """As `asks`, for one call. A plugin can say no with a method `hookhost_may_ask(call)`."""
        setup = self._setup()
        for hook in setup.hooks["confirm_call"]:
            own = getattr(setup.loaded.plugins[hook.plugin], "hookhost_may_ask", None)
            if own is None or own(call):
                return True
        return False

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools by name, once the host has started."""
        return MappingProxyType(self._setup().catalog.tools)

    async def tools_for(
        self, caller: Caller = NOBODY, tools: Iterable[Tool] | None = None
    ) -> list[Tool]:
        """Those of the tools, by default the host's, that are listed for this caller.

        Raises `HookhostError` if a `filter_tools` hook fails.
        """
        await self._lifetime.started()
        if self._setups.is_stale():
            await self._setups.follow()
        listed = [tool for tool in (self.tools.values() if tools is None else tools) if tool.listed]
        caller = identified(caller, self.settings, self.session)
        with Deadline() as deadline:
            return await visible(self._setup().hooks, deadline, caller, listed)

    def provider_of(self, tool: str) -> str:
        """The name of the plugin that provides a tool, or "" if none does."""
        return self._setup().catalog.providers.get(tool, "")

    def may_have_tool(self, name: str) -> bool:
        """False only if the host knows every tool, and none can have this name, now or later."""
        return self._setup().catalog.may_have(name)

    def replace_tools(self, plugin: object, tools: Iterable[Tool]) -> None:
        """Swap all the tools of a plugin (its object or name) in one step, and tell clients.

        Call it on the event loop. On a clash it raises `HookhostError` and changes nothing.
        """
        offered, name = list(tools), plugin
        if isinstance(plugin, str):
            plugin = self.plugins.get(plugin)
        # During a reload, a plugin that runs on belongs to more than one setup.
        having = [
            (setup, name)
            for setup in self._setups.live
            for name, known in setup.loaded.plugins.items()
            if plugin is known
        ]
        if not having:
            raise HookhostError(f"{name!r} is not a plugin of this host.")
        for setup, name in reversed(having):
            setup.catalog.replace(name, offered)

    def on_tools_changed(self, listener: Callable[[], object]) -> None:
        """Have `listener` called, on the event loop, after each change of `tools`."""
        self._setups.current.catalog.listeners.append(listener)

    def expect_external_tools(self) -> None:
        """Before the start: the door brings tools that the host lacks, and rules may name them."""
        self._setup().catalog.others_expected = True

    # The other hooks

    async def redact(self, value: Any) -> Any:
        """Pass JSON content through every `redact` hook, before storing or logging it.

        Raises `HookhostError` if a hook fails: the content must then not be kept.
        """
        return await redact(self._setup().hooks, value)

    async def authenticate(self, token: str) -> Caller:
        """Whose bearer token this is. Raises `Denied`, or `HookhostError` if a hook fails."""
        for hook in self._setup().hooks["authenticate_bearer"]:
            with Deadline() as deadline:
                caller = await hook.run(deadline, token)
            # Without an actor, the caller would get the host's own actor and groups.
            if isinstance(caller, Caller) and is_name(caller.actor):
                return caller
            if caller is not None:
                raise hook.wrong_return(caller, "return None or a Caller that has an actor")
        raise Denied("The token is unknown, expired or revoked.")

    async def describe_server(self) -> dict[str, Any]:
        """What the plugins offer an MCP client besides tools. Raises `HookhostError`."""
        capabilities: dict[str, Any] = {}
        whole: dict[str, Any] = {"capabilities": capabilities}
        for hook in self._setup().hooks["describe_server"]:
            if not isinstance(part := await hook.run_outside_a_call() or {}, Mapping):
                raise hook.wrong_return(part, "return a dict or None")
            for name, details in part.get("capabilities", {}).items():
                capabilities[name] = {**capabilities.get(name, {}), **details}
            if texts := list(filter(None, [whole.get("instructions"), part.get("instructions")])):
                whole["instructions"] = "\n\n".join(texts)
            if "serverInfo" in part:
                whole.setdefault("serverInfo", part["serverInfo"])
        return whole

    async def handle_request(self, request: Request) -> Mapping[str, Any] | None:
        """The first answer that a plugin has to an MCP request, if any has one."""
        if self._setups.is_stale():
            await self._setups.follow()
        for hook in self._setup().hooks["handle_request"]:
            if isinstance(reply := await hook.function(request), Mapping):
                return reply
            if reply is not None:
                raise hook.wrong_return(reply, "return a dict or None")
        return None

    async def routes(self) -> list[Any]:
        """The Starlette routes that the plugins add to an HTTP server."""
        from starlette.routing import BaseRoute

        return [
            r
            for h in self._setup().hooks["register_routes"]
            for r in await h.run_for_list(BaseRoute)
        ]

    async def check_ready(self) -> None:
        """Raises `HookhostError` if every call would be refused now, by the host or a plugin."""
        if self._setups.is_stale():
            await self._setups.follow()
        if self._lifetime.state is not State.RUNNING:
            raise HookhostError("The host is not running.")
        if self._setups.fault:
            raise HookhostError(self._setups.fault)
        for hook in self._setup().hooks["check_ready"]:
            await hook.run_outside_a_call()

    async def check_health(self) -> list[tuple[str, Finding]]:
        """What each plugin's `check_health` finds, with the plugin's name."""
        self._setup().programs.apply([])
        found = []
        for hook in self._setup().hooks["check_health"]:
            try:
                found += [(hook.plugin, finding) for finding in await hook.run_for_list(Finding)]
            except HookhostError as error:
                found.append((hook.plugin, Finding("problem", str(error), "Fix that plugin.")))
        return found
