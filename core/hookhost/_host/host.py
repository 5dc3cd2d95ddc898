"""The host: a set of plugins, their tools, and the methods by which doors make calls."""

import asyncio
import functools
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from .._config.file import ConfigFile, ConfigSource, config_path, data_dir
from .._config.settings import Config, HostSettings
from .._config.watch import Watch
from .._model.call import Approvals, Call, Scope, Status
from .._model.door import Begun, Caller, Peer, Request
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
from .._pipeline.task import CallTask
from .._pipeline.validate import validate
from .._pipeline.visibility import identified, visible
from .._plugins.selection import PluginSet, select_plugins
from .._runtime.deadlines import Deadline
from .._store.store import Store, catch_up
from . import services
from .lifetime import Lifetime, State
from .reload import Setups, Source
from .setup import IN_USE, Setup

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
        setup, file = Setup(plugins, self), plugins.config.file
        self._setups, self._held = Setups(setup), HeldArguments()
        self._lifetime = Lifetime(self._setups)

        self.session: str = plugins.config.session
        self.dev: bool = plugins.config.dev
        """Whether `HOOKHOST_DEV=1` is set: nothing is written to disk."""
        self.config_dir: Path = file.base
        """What relative paths in the config start from."""
        self.data_dir: Path = data_dir()
        """Where keys go. It may not exist yet."""
        self.peer: Peer | None = None
        """The MCP door's clients, outside any call. The door sets it before the host starts."""
        self.store: Store = setup.pipeline.store
        setup.load()

    @classmethod
    def load(
        cls,
        config: ConfigSource = None,
        *,
        enable: Iterable[str] = (),
        plugins: Iterable[Any] = (),
        tools: bool | Collection[str] = True,
        actor: str | None = None,
        follow: bool = False,
        edit: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> Self:
        """Make a host from the installed plugins and a config.

        Args:
            config: A file, or its tables; by default `HOOKHOST_CONFIG` or the user's own file.
            enable: Plugins to turn on, as an empty table would.
            plugins: More plugins and tools, given in code.
            tools: Which plugins' tools to offer: all, none, or those named. Hooks always run.
            actor: Overrides `[host] actor`.
            follow: Whether edits of the config file take effect while the host runs.
            edit: Gets the tables each time that they are read, and returns those to use.
        """
        read, given = functools.partial(ConfigFile.load, config, list(enable), edit), list(plugins)

        def select(file: ConfigFile) -> PluginSet:
            return select_plugins(Config.resolve(file, actor), given, tools=tools)

        # Before the file is read, so that an edit in between is noticed.
        source = None
        if follow and not isinstance(config, Mapping):
            source = Source(Watch(config_path(config)[0]), read, select)
        made = cls(select(read()))
        made._setups.source = source
        return made

    # What the config says. A call under way sees the version that it began with.

    @property
    def _setup(self) -> Setup:
        return self._setups.in_use()

    @property
    def settings(self) -> HostSettings:
        """The `[host]` table, with an attribute for each key."""
        return self._setup.settings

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
        return self._setup.chosen.config.file.path

    @property
    def config_variables(self) -> frozenset[str]:
        """The environment variables that the config reads."""
        return self._setup.variables

    @property
    def plugins(self) -> Mapping[str, Any]:
        """The plugins that are on, by name."""
        return MappingProxyType(self._setup.loaded.plugins)

    # Lifetime

    async def __aenter__(self) -> Self:
        await self._lifetime.enter()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._lifetime.leave()

    async def drain(self) -> None:
        """Give the calls under way `[host] drain_timeout` to finish, then cancel the rest."""
        await self._lifetime.drain(self.settings.drain_timeout)

    # Plugins and tools

    def enable(self, plugin: str) -> None:
        """Turn on an installed plugin that a door or another plugin needs.

        Once the host has started, only a plugin with no `start` hook and no tools can be added.
        """
        is_new, setup = plugin not in self.plugins, self._setup
        started = self._lifetime.state is not State.IDLE and setup is self._setups.current
        setup.loaded.load_on_demand(plugin, started=started)
        if is_new and started:
            catch_up(self.store)

    def read_settings(self, key: str, kind: Any) -> Any:
        """The config's table or value at a dotted key, checked as a plugin's `settings` are."""
        return self._setup.chosen.config.file.settings(key, kind)

    @property
    def hooks(self) -> Mapping[str, tuple[str, ...]]:
        """For each hook, the names of the plugins that have it, in running order."""
        return {
            name: tuple(hook.plugin for hook in found) for name, found in self._setup.hooks.items()
        }

    @property
    def asks(self) -> bool:
        """Whether any plugin has a `confirm_call` hook, and so may ask the person."""
        return bool(self._setup.hooks["confirm_call"])

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools by name, once the host has started."""
        return MappingProxyType(self._setup.catalog.tools)

    async def tools_for(
        self, caller: Caller = _NOBODY, tools: Iterable[Tool] | None = None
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
            return await visible(self._setup.hooks, deadline, caller, listed)

    def provider_of(self, tool: str) -> str:
        """The name of the plugin that provides a tool, or "" if none does."""
        return self._setup.catalog.providers.get(tool, "")

    def may_have_tool(self, name: str) -> bool:
        """False only if the host knows every tool, and none can have this name, now or later."""
        return self._setup.catalog.may_have(name)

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
        self._setup.catalog.others_expected = True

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
            self._setup.catalog.look_up(state)
        try:
            with Deadline() as state.deadline:
                await validate(state)
                await describe(state, self._setup.hooks)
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
            client=ClientConnection(caller, self._setup.hooks, approvals.reasons),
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
        lifetime, setups = self._lifetime, self._setups
        if lifetime.state is not State.RUNNING:
            await lifetime.started()
        if lifetime.state is State.RUNNING and setups.is_stale():
            await setups.follow()
        setup = setups.current
        if not setup.chosen.complete or setup.chosen.faults.any_problem:
            raise HookhostError("This host has only some of its plugins, so it takes no calls.")
        if lifetime.state not in (State.RUNNING, State.DRAINING):
            return SHUTTING_DOWN
        state.settings, state.client.hooks = setup.settings, setup.hooks
        if setups.fault and state.scope != "after":
            state.refused = Stop("refused", "denied", setups.fault, "host")
        if flow is flows.whole_call and state.tool is None:
            setup.catalog.look_up(state)
        if lifetime.state is State.DRAINING:
            state.refused = Stop("refused", "cancelled", "The server is shutting down.", "host")
        token = IN_USE.set(setup)
        task = CallTask(flow, state, setup.pipeline)
        IN_USE.reset(token)
        return await task.reply()

    # The other hooks

    async def redact(self, value: Any) -> Any:
        """Pass JSON content through every `redact` hook, before storing or logging it.

        Raises `HookhostError` if a hook fails: the content must then not be kept.
        """
        return await redact(self._setup.hooks, value)

    async def authenticate(self, token: str) -> Caller:
        """Whose bearer token this is. Raises `Denied`, or `HookhostError` if a hook fails."""
        return await services.authenticate(self._setup.hooks, token)

    async def describe_server(self) -> dict[str, Any]:
        """What the plugins offer an MCP client besides tools. Raises `HookhostError`."""
        return await services.describe_server(self._setup.hooks)

    async def handle_request(self, request: Request) -> Mapping[str, Any] | None:
        """The first answer that a plugin has to an MCP request, if any has one."""
        if self._setups.is_stale():
            await self._setups.follow()
        return await services.handle_request(self._setup.hooks, request)

    async def routes(self) -> list[Any]:
        """The Starlette routes that the plugins add to an HTTP server."""
        from starlette.routing import BaseRoute

        return [
            r for h in self._setup.hooks["register_routes"] for r in await h.run_for_list(BaseRoute)
        ]

    async def check_health(self) -> list[tuple[str, Finding]]:
        """What each plugin's `check_health` finds, with the plugin's name."""
        self._setup.programs.apply([])
        return await services.check_health(self._setup.hooks)


async def handle_tool_call(tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
    """Make one governed call with the installed plugins and the user's config.

    Each use starts and stops a host. For many calls, keep one open with `Host.load()`.
    """
    async with Host.load() as host:
        return await host.call(tool, arguments)
