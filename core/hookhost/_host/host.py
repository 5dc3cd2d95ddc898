"""The host: a set of plugins, their tools, and the methods by which doors make calls."""

import asyncio
import functools
import logging
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from .._config.file import ConfigFile, ConfigSource, data_dir
from .._config.settings import Config, HostSettings
from .._model.call import Approvals, Call, Scope, Status
from .._model.door import Begun, Caller
from .._model.errors import Denied, Finding, HookhostError
from .._model.result import Result
from .._model.text import new_id
from .._model.tool import Tool
from .._model.values import FrozenDict
from .._pipeline import flows
from .._pipeline.admit import describe
from .._pipeline.client import ClientConnection
from .._pipeline.finish import SHUTTING_DOWN
from .._pipeline.held import HeldArguments
from .._pipeline.redact import redact
from .._pipeline.state import CallState, Stop, refusal
from .._pipeline.task import CallTask, Pipeline, Places
from .._pipeline.validate import validate
from .._pipeline.visibility import identified, visible
from .._plugins.loading import LoadedPlugins
from .._plugins.selection import PluginSet, installed_plugins, select_plugins
from .._programs.environment import ProgramRules
from .._runtime.deadlines import Deadline
from .._store.store import Store, catch_up
from . import services
from .catalog import Catalog
from .lifetime import Lifetime, State

_log = logging.getLogger("hookhost")
_NOBODY = Caller()
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STATUS_OF: dict[str, Status] = {
    "invalid_arguments": "invalid_arguments",
    "unknown_tool": "unknown_tool",
    "cancelled": "cancelled",
}


class Host:
    """Sends every call through the hooks of its plugins. Use it with `async with`.

    `Host(plugins)` has exactly the given modules, classes, objects and tools, and `config` holds
    their tables. `Host.load()` finds what is installed. Both raise `HookhostError` for a plugin
    or a config that is not valid.
    """

    def __init__(
        self, plugins: Iterable[Any] | PluginSet = (), *, config: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(plugins, PluginSet):
            resolved = Config.resolve(ConfigFile.load(config or {}))
            plugins = select_plugins(resolved, plugins, installed=False)
        self._chosen, self._loaded = plugins, LoadedPlugins(plugins, self)
        file, settings = plugins.config.file, plugins.config.host

        self.settings: HostSettings = settings
        """The `[host]` table, with an attribute for each key."""
        self.actor: str = settings.actor
        self.groups: tuple[str, ...] = settings.groups
        self.path: tuple[Path, ...] = settings.path
        self.session: str = plugins.config.session
        self.dev: bool = plugins.config.dev
        """Whether `HOOKHOST_DEV=1` is set: nothing is written to disk."""
        self.config_path: Path | None = file.path
        self.config_dir: Path = file.base
        """What relative paths in the config start from."""
        self.config_variables: frozenset[str] = frozenset(file.variables())
        """The environment variables that the config reads."""
        self.data_dir: Path = data_dir()
        """Where keys go. It may not exist yet."""
        self.store: Store = Store(plugins.config.store, self._loaded.migrations)
        self.plugins: Mapping[str, Any] = MappingProxyType(self._loaded.plugins)
        """The plugins that are on, by name."""

        self._hooks = self._loaded.hooks
        self._programs = ProgramRules(settings.max_programs, settings.path, self.config_variables)
        self._catalog = Catalog(plugins.offers, settings.external_tools)
        self._held = HeldArguments()
        self._pipeline = Pipeline(self._hooks, self.store, self._programs, Places(settings))
        self._lifetime = Lifetime(self._start_plugins, self._pipeline, settings.hook_timeout)
        for name in plugins.wanted:
            with plugins.faults.checking(name):
                self._loaded.load(name)

    @classmethod
    def load(
        cls,
        config: ConfigSource = None,
        *,
        enable: Iterable[str] = (),
        plugins: Iterable[Any] = (),
        tools: bool | Collection[str] = True,
        actor: str | None = None,
    ) -> Self:
        """Make a host from the installed plugins and a config.

        Args:
            config: A file, or its tables; by default `HOOKHOST_CONFIG` or the user's own file.
            enable: Plugins to turn on, as an empty table would.
            plugins: More plugins and tools, given in code.
            tools: Which plugins' tools to offer: all, none, or those named. Hooks always run.
            actor: Overrides `[host] actor`.
        """
        resolved = Config.resolve(ConfigFile.load(config, enable), actor)
        return cls(select_plugins(resolved, plugins, tools=tools))

    # Lifetime

    async def __aenter__(self) -> Self:
        await self._lifetime.enter()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._lifetime.leave()

    async def _start_plugins(self) -> None:
        self._programs.apply([])
        if self.dev:
            _log.warning("HOOKHOST_DEV=1: nothing is kept on disk, and some guards are off.")
        for hook in self._hooks["start"]:
            with self._chosen.faults.checking(hook.plugin):
                await hook.run_outside_a_call(self)
        await self._catalog.fill(self._hooks, self._chosen.faults)

    async def drain(self) -> None:
        """Give the calls under way `[host] drain_timeout` to finish, then cancel the rest."""
        await self._lifetime.drain(self.settings.drain_timeout)

    # Plugins and tools

    def enable(self, plugin: str) -> None:
        """Turn on an installed plugin that a door or another plugin needs.

        Once the host has started, only a plugin with no `start` hook and no tools can be added.
        """
        if plugin in self.plugins:
            return
        if plugin not in self._chosen.candidates:
            found = (each for each in installed_plugins() if each.name == plugin)
            self._chosen.candidates.update((plugin, each) for each in found)
        started = self._lifetime.state is not State.IDLE
        self._loaded.load_on_demand(plugin, started=started)
        if started:
            catch_up(self.store)

    def read_settings(self, key: str, kind: Any) -> Any:
        """The config's table or value at a dotted key, checked as a plugin's `settings` are."""
        return self._chosen.config.file.settings(key, kind)

    @property
    def hooks(self) -> Mapping[str, tuple[str, ...]]:
        """For each hook, the names of the plugins that have it, in running order."""
        return {name: tuple(hook.plugin for hook in found) for name, found in self._hooks.items()}

    @property
    def asks(self) -> bool:
        """Whether any plugin has a `confirm_call` hook, and so may ask the person."""
        return bool(self._hooks["confirm_call"])

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools by name, once the host has started."""
        return MappingProxyType(self._catalog.tools)

    async def tools_for(
        self, caller: Caller = _NOBODY, tools: Iterable[Tool] | None = None
    ) -> list[Tool]:
        """Those of the tools, by default the host's, that are listed for this caller.

        Raises `HookhostError` if a `filter_tools` hook fails.
        """
        await self._lifetime.started()
        listed = [tool for tool in (self.tools.values() if tools is None else tools) if tool.listed]
        caller = identified(caller, self.settings, self.session)
        with Deadline() as deadline:
            return await visible(self._hooks, deadline, caller, listed)

    def provider_of(self, tool: str) -> str:
        """The name of the plugin that provides a tool, or "" if none does."""
        return self._catalog.providers.get(tool, "")

    def replace_tools(self, plugin: object, tools: Iterable[Tool]) -> None:
        """Swap all the tools of a plugin (its object or name) in one step, and tell clients.

        Call it on the event loop. On a clash it raises `HookhostError` and changes nothing.
        """
        for name, known in self.plugins.items():
            if plugin is known or plugin == name:
                return self._catalog.replace(name, tools)
        raise HookhostError(f"{plugin!r} is not a plugin of this host.")

    def on_tools_changed(self, listener: Callable[[], object]) -> None:
        """Have `listener` called, on the event loop, after each change of `tools`."""
        self._catalog.listeners.append(listener)

    def expect_external_tools(self) -> None:
        """Before the start: the door brings tools that the host lacks, and rules may name them."""
        self._catalog.others_expected = True

    # Calls

    async def call(
        self,
        tool: str | Tool,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = _NOBODY,
        call_id: str | None = None,
        refuse: Denied | None = None,
    ) -> Result:
        """Make one governed call. Refusals and failures are results, never exceptions.

        Args:
            tool: A name, or a `Tool` of the door's own.
            call_id: From `new_id()`. Use one again only for the repeat of a `Postponed` call.
            refuse: The door's own refusal. No guard is asked, and the attempt gets its record.
        """
        state = self._new_state(tool, arguments, caller, refuse, call_id=call_id)
        return await self._run(flows.whole_call, state) or Result()

    async def describe(
        self,
        tool: str | Tool,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = _NOBODY,
    ) -> Call:
        """A call as guards would see it, with its effects. It is not made, and leaves no record.

        A name that the host lacks is taken as somebody else's tool. Raises `HookhostError` if
        the arguments do not fit or a hook fails.
        """
        await self._lifetime.started()
        state = self._new_state(tool, arguments, caller, None)
        if state.tool is None and state.name in self.tools:
            self._catalog.look_up(state)
        try:
            with Deadline() as state.deadline:
                await validate(state)
                await describe(state, self._hooks)
        except Stop as stop:
            raise HookhostError(stop.ending.reason) from None
        return state.call

    async def begin_call(
        self,
        tool: str | Tool,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = _NOBODY,
        call_id: str | None = None,
        ticket: str | None = None,
    ) -> Begun:
        """Run the steps before a tool that somebody else runs. `end_call` runs the rest.

        Args:
            tool: Any name, which is not looked up. A `Tool` adds its schema and annotations.
            ticket: By default random. Give your own if the two halves already share a secret id.
        """
        if not isinstance(ticket := ticket or secrets.token_hex(16), str):
            raise TypeError("ticket must be a string")
        state = self._new_state(tool, arguments, caller, None, call_id=call_id, external=True)
        try:
            refused = await self._run(functools.partial(flows.begin_call, ticket), state)
        except asyncio.CancelledError:
            if state.begun:  # The door will never hear of it, so nobody else could end it.
                await asyncio.shield(self.end_call(ticket, None))
            raise
        seen = FrozenDict() if refused else state.call.arguments
        return Begun(id=state.id, refusal=refused, arguments=seen, ticket=ticket)

    async def end_call(self, ticket: str, result: Result | None) -> Result:
        """Filter and record the result of a begun call, once, in any process on the same store.

        None says that the tool did not run after all. Returns what may be sent on.
        """
        if not (isinstance(ticket, str) and isinstance(result, Result | None)):
            raise TypeError('end_call takes a ticket and a Result, such as Result("text"), or None')
        state = self._new_state("", None, _NOBODY, None, scope="after")
        state.needs_place = False  # Its tool has run, so it must be neither held nor refused.
        return await self._run(functools.partial(flows.end_call, ticket, result), state) or Result()

    async def intercept_call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = _NOBODY,
        refuse: Denied | None = None,
    ) -> Result:
        """As `begin_call`, for a door that cannot pair a result with its call. It ends at once.

        It may go ahead unless the result `is_error`. An allowed call is charged to its limits.
        """
        state = self._new_state(tool, arguments, caller, refuse, scope="before")
        return await self._run(flows.intercepted_call, state) or Result()

    async def intercept_result(self, result: Result, *, caller: Caller = _NOBODY) -> Result:
        """Run only the steps after the tool, on the result of a call that someone else made."""
        state = self._new_state("", None, caller, None, scope="after")
        return (
            await self._run(functools.partial(flows.intercepted_result, result), state) or Result()
        )

    def _new_state(
        self,
        tool: str | Tool,
        arguments: Any,
        caller: Caller,
        refuse: Denied | None,
        *,
        call_id: str | None = None,
        scope: Scope = "whole",
        external: bool = False,
    ) -> CallState:
        if call_id is not None and not _ID.fullmatch(call_id):
            raise ValueError("call_id must come from new_id()")
        own, approvals = tool if isinstance(tool, Tool) else None, Approvals()
        return CallState(
            id=call_id or new_id(),
            name=own.name if own else str(tool),
            sent=arguments,
            caller=caller,
            session=caller.session or self.session,
            settings=self.settings,
            client=ClientConnection(caller, self._hooks, approvals.reasons),
            approvals=approvals,
            held=self._held,
            tool=own,
            provider="door" if own else "",
            scope=scope,
            external=external,
            refused=None
            if refuse is None
            else refusal(refuse, "host", _STATUS_OF.get(refuse.code, "refused")),
        )

    async def _run(self, flow: flows.Flow, state: CallState) -> Result | None:
        lifetime = self._lifetime
        if lifetime.state is not State.RUNNING:
            await lifetime.started()
        if not self._chosen.complete or self._chosen.faults.any_problem:
            raise HookhostError("This host has only some of its plugins, so it takes no calls.")
        if lifetime.state not in (State.RUNNING, State.DRAINING):
            return SHUTTING_DOWN
        if flow is flows.whole_call and state.tool is None:
            self._catalog.look_up(state)
        if lifetime.state is State.DRAINING:
            state.refused = Stop("refused", "cancelled", "The server is shutting down.", "host")
        return await CallTask(flow, state, self._pipeline).reply()

    # The other hooks

    async def redact(self, value: Any) -> Any:
        """Pass JSON content through every `redact` hook, before storing or logging it.

        Raises `HookhostError` if a hook fails: the content must then not be kept.
        """
        return await redact(self._hooks, value)

    async def authenticate(self, token: str) -> Caller:
        """Whose bearer token this is. Raises `Denied`, or `HookhostError` if a hook fails."""
        return await services.authenticate(self._hooks, token)

    async def routes(self) -> list[Any]:
        """The Starlette routes that the plugins add to an HTTP server."""
        from starlette.routing import BaseRoute

        return [r for h in self._hooks["register_routes"] for r in await h.run_for_list(BaseRoute)]

    async def check_health(self) -> list[tuple[str, Finding]]:
        """What each plugin's `check_health` finds, with the plugin's name."""
        self._programs.apply([])
        return await services.check_health(self._hooks)


async def handle_tool_call(tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
    """Make one governed call with the installed plugins and the user's config.

    Each use starts and stops a host. For many calls, keep one open with `Host.load()`.
    """
    async with Host.load() as host:
        return await host.call(tool, arguments)
