"""The host: a set of plugins, their tools, and the methods by which doors make calls."""

import asyncio
import functools
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from .._config.file import ConfigFile, ConfigSource, check_not_emptied, config_path, data_dir
from .._config.settings import Config
from .._config.site_files import site_places
from .._config.watch import Watch
from .._model.call import Approvals, Call, Scope, Status
from .._model.door import Begun, Caller, Peer
from .._model.errors import Denied, HookhostError
from .._model.result import Result
from .._model.text import new_id
from .._model.tool import Tool
from .._model.values import FrozenDict
from .._pipeline import flows
from .._pipeline.admit import describe
from .._pipeline.client import ClientConnection
from .._pipeline.finish import SHUTTING_DOWN
from .._pipeline.held import HeldArguments
from .._pipeline.state import CallState, Stop, refusal
from .._pipeline.task import CallTask
from .._pipeline.validate import validate
from .._plugins.selection import PluginSet, select_plugins
from .._runtime.deadlines import Deadline
from .._store.store import Store
from .base import NOBODY, HostBase
from .lifetime import Lifetime, State
from .reload import Setups, Source
from .setup import IN_USE, Setup

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STATUS_OF: dict[str, Status] = {
    "invalid_arguments": "invalid_arguments",
    "unknown_tool": "unknown_tool",
    "cancelled": "cancelled",
}


class Host(HostBase):
    """Sends every call through the hooks of its plugins. Use it with `async with`.

    `Host(plugins)` has exactly the given modules, classes, objects and tools, and `config` holds
    their tables. A site config adds its own. `Host.load()` finds what is installed. Both raise
    `HookhostError` for a plugin or a config that is not valid.
    """

    def __init__(
        self, plugins: Iterable[Any] | PluginSet = (), *, config: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(plugins, PluginSet):
            resolved = Config.resolve(ConfigFile.load(config or {}))
            plugins = select_plugins(resolved, plugins, installed=False)
        setup, file = Setup(plugins, self), plugins.config.file
        self._setups, self._held = Setups(setup), HeldArguments()
        self._setup, self._lifetime = self._setups.in_use, Lifetime(self._setups)

        self.session: str = plugins.config.session
        self.dev: bool = plugins.config.dev
        """Whether `HOOKHOST_DEV=1` is set: nothing is written to disk."""
        self.config_dir: Path = file.user.base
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
        unattended: bool = False,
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
            unattended: Nobody would see a warning, so refuse a file that has been emptied since
                the last such start.
            edit: Gets the tables each time that they are read, and returns those to use.
        """
        read, given = functools.partial(ConfigFile.load, config, list(enable), edit), list(plugins)

        def select(file: ConfigFile) -> PluginSet:
            return select_plugins(Config.resolve(file, actor), given, tools=tools)

        # Before the file is read, so that an edit in between is noticed.
        source = None
        if follow:
            watches = [Watch(place, is_site=True) for place in site_places()]
            watches += [] if isinstance(config, Mapping) else [Watch(config_path(config)[0])]
            source = Source(watches, read, select)
        file = read()
        if unattended:
            check_not_emptied(file.user)
        made = cls(select(file))
        made._setups.source = source
        return made

    # Lifetime

    async def __aenter__(self) -> Self:
        await self._lifetime.enter()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._lifetime.leave()

    async def drain(self) -> None:
        """Give the calls under way `[host] drain_timeout` to finish, then cancel the rest."""
        await self._lifetime.drain(self.settings.drain_timeout)

    # Calls

    async def call(
        self,
        tool: str | Tool,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = NOBODY,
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
        caller: Caller = NOBODY,
    ) -> Call:
        """A call as guards would see it, with its effects. It is not made, and leaves no record.

        A name that the host lacks is taken as somebody else's tool. Raises `HookhostError` if
        the arguments do not fit or a hook fails.
        """
        await self._lifetime.started()
        state = self._new_state(tool, arguments, caller, None)
        if state.tool is None and state.name in self.tools:
            self._setup().catalog.look_up(state)
        try:
            with Deadline() as state.deadline:
                await validate(state)
                await describe(state, self._setup().hooks)
        except Stop as stop:
            raise HookhostError(stop.ending.reason) from None
        return state.call

    async def begin_call(
        self,
        tool: str | Tool,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = NOBODY,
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
        state = self._new_state("", None, NOBODY, None, scope="after")
        state.needs_place = False  # Its tool has run, so it must be neither held nor refused.
        return await self._run(functools.partial(flows.end_call, ticket, result), state) or Result()

    async def intercept_call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = NOBODY,
        refuse: Denied | None = None,
    ) -> Result:
        """As `begin_call`, for a door that cannot pair a result with its call. It ends at once.

        It may go ahead unless the result `is_error`. An allowed call is charged to its limits.
        """
        state = self._new_state(tool, arguments, caller, refuse, scope="before")
        return await self._run(flows.intercepted_call, state) or Result()

    async def intercept_result(self, result: Result, *, caller: Caller = NOBODY) -> Result:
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
            client=ClientConnection(caller, self._setup().hooks, approvals.reasons),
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
        if not setup.is_announced and lifetime.state in (State.RUNNING, State.DRAINING):
            await setup.before_the_first_call()
            setup = setups.current  # An edit may have taken effect meanwhile.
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


async def handle_tool_call(tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
    """Make one governed call with the installed plugins and the user's config.

    Each use starts and stops a host. For many calls, keep one open with `Host.load()`.
    """
    async with Host.load() as host:
        return await host.call(tool, arguments)
