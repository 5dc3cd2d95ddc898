"""The host: a set of plugins, their tools, and the ways into the pipeline."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import attrs

from ._call import Caller
from ._catalog import UNMATCHED_FIX, Catalog
from ._clock import Clock, in_thread
from ._config import Config, ConfigSource, HostSettings, data_dir
from ._errors import Denied, HookhostError
from ._pipeline import Run
from ._plugins import Builder, choose, find_candidates
from ._program import Programs
from ._redact import redact
from ._registry import Hook, HookFailed, collect_hooks
from ._result import Result
from ._store import Store
from ._threads import off_loop
from ._tool import Tool
from ._values import freeze, new_id, printable

_log = logging.getLogger("hookhost")
_PROCESS_SESSION = new_id()
_NOBODY = Caller()


class Host:
    """Sends every call through the hooks of its plugins. Use it with `async with`.

    `Host(plugins)` has exactly the given modules, classes, objects and tools, and `config` holds
    their tables. `Host.load()` finds what is installed. Both raise `HookhostError` for a plugin
    or a config that is unsound.
    """

    def __init__(self, plugins: Iterable[Any] = (), *, config: Mapping[str, Any] | None = None):
        self._assemble(Config.load(config or {}), plugins, installed=False)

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
        return cls._load(config, enable, plugins, tools=tools, actor=actor)

    @classmethod
    def _load(
        cls, source: ConfigSource, enable: Iterable[str], plugins: Iterable[Any], **options: Any
    ) -> Self:
        config = Config.load(source)
        for name in enable:
            config.tables.setdefault(name, {})
        host = cls.__new__(cls)
        host._assemble(config, plugins, installed=True, **options)
        return host

    def _assemble(
        self,
        config: Config,
        objects: Iterable[Any],
        *,
        installed: bool,
        tools: bool | Collection[str] = True,
        actor: str | None = None,
        only: Collection[str] = (),
        also: Collection[str] = (),
        in_memory: bool = False,
    ) -> None:
        settings: HostSettings = config.settings("host", HostSettings)
        try:
            settings = settings if actor is None else attrs.evolve(settings, actor=actor)
        except ValueError as error:
            raise HookhostError(f"The {error}") from None
        self._config, self._settings = config, settings
        self.dev: bool = os.environ.get("HOOKHOST_DEV") == "1"
        """Whether `HOOKHOST_DEV=1` is set: nothing is written to disk."""
        if self.dev and not settings.allow_dev:
            raise HookhostError("HOOKHOST_DEV=1 is set, and [host] allow_dev forbids it. Unset it.")
        self.actor: str = settings.actor
        self.groups: tuple[str, ...] = settings.groups
        self.session: str = freeze(os.environ.get("HOOKHOST_SESSION") or _PROCESS_SESSION)
        if len(self.session) > 256:
            raise HookhostError("HOOKHOST_SESSION is over 256 characters. Use a shorter name.")
        self.path: tuple[Path, ...] = settings.path
        """`[host] path`: folders to search for programs before PATH."""
        self.config_path: Path | None = config.path
        self.config_dir: Path = config.base
        """What relative paths in the config start from."""
        self.config_variables: frozenset[str] = frozenset(config.variables())
        """The environment variables that the config reads."""
        self.data_dir: Path = data_dir()
        """Where keys go. It may not exist yet."""
        self.store: Store = Store(None if in_memory or self.dev else self._store_location())

        self._programs = Programs(settings.max_programs, settings.path, self.config_variables)
        self._catalog = Catalog(settings.external_tools)
        self._runs: set[Run] = set()
        self._guards: list[tuple[str, str]] = []
        self._offers = tools
        self._partial = bool(only)
        self._starting: asyncio.Task[None] | None = None
        self._ready = False
        self._users = 0

        self._candidates = find_candidates(objects, installed=installed)
        made: dict[str, Any] = {}
        self.plugins: Mapping[str, Any] = MappingProxyType(made)
        """The plugins that are on, by name."""
        if not only:
            choose(self._candidates, config, settings.disable, installed=installed)
        builder = Builder(self._candidates, config, settings.disable, self, made)
        for name in only:
            builder.make(name)
        for name, found in self._candidates.items():
            wanted = (found.on or name in config.tables) and name not in settings.disable
            if wanted and (name in also or not only):
                builder.make(name)
        self._hooks = collect_hooks(made)
        self._knows_every_tool = all(
            self._offers_from(hook.plugin) for hook in self._hooks["register_tools"]
        )
        for name, plugin in made.items():
            self.store._declare(name, getattr(plugin, "migrations", ()))

    def _store_location(self) -> Path | str | None:
        named = self._settings.store
        if override := os.environ.get("HOOKHOST_RECEIPT_DB"):
            return override if "://" in override else Path(override).expanduser().absolute()
        if named is None:
            return self.data_dir / "hookhost.db"
        if named == ":memory:":
            return None
        return named if "://" in named else self.config_dir / Path(named).expanduser()

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except asyncio.CancelledError:
            if not self._users:
                await self._close()
            raise
        self._users += 1
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self._users -= 1
        if not self._users:
            await self._close()

    async def _start(self) -> None:
        if self._starting is None:
            self._starting = asyncio.create_task(self._start_once())
        if not self._ready:
            await asyncio.shield(self._starting)

    async def _start_once(self) -> None:
        self._programs.enter([])
        if self.dev:
            _log.warning("HOOKHOST_DEV=1: nothing is kept on disk, and some guards are off.")
        try:
            for hook in self._hooks["start"]:
                await self._ask_plugin(hook)
            for hook in self._hooks["register_tools"]:
                if self._offers_from(hook.plugin):
                    self._catalog.replace(hook.plugin, await self._list_from(hook))
            if self._offers:
                await self._check_guards()
        except BaseException:
            await self._close()
            raise
        self._ready = True

    def _offers_from(self, plugin: str) -> bool:
        return self._offers if isinstance(self._offers, bool) else plugin in self._offers

    async def _check_guards(self) -> None:
        for hook in self._hooks["possible_tools"]:
            self._catalog.possible |= dict.fromkeys(await self._list_from(hook), hook.plugin)
        self._guards = [
            (hook.plugin, pattern)
            for hook in self._hooks["guarded_tools"]
            for pattern in await self._list_from(hook)
        ]
        for impossible, message in self._catalog.unmatched(self._guards):
            if impossible and self._knows_every_tool:
                raise HookhostError(f"{message} {UNMATCHED_FIX}")
            _log.warning("%s", message)

    async def _ask_plugin(self, hook: Hook) -> Any:
        """Run a hook that belongs to no call."""
        extra = getattr(self.plugins[hook.plugin], "start_timeout", 0)
        try:
            with Clock(self._settings.hook_timeout + extra) as clock:
                return await hook.run(clock, *([self] if hook.name == "start" else []))
        except Denied as denied:
            raise HookFailed(hook, denied) from denied

    async def _list_from(self, hook: Hook) -> list[Any]:
        value = await self._ask_plugin(hook)
        if isinstance(value, list | tuple) or value is None:
            return list(value or ())
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise hook.wrong_return(value, "return a list")
        # A generator's body runs only now, and is held to the same rules as any hook's.
        rest = Hook(hook.name, hook.plugin, lambda: in_thread(list, value))
        return await self._list_from(rest)

    async def _close(self) -> None:
        starting = self._starting
        if starting is None:
            return
        if not starting.done() and starting is not asyncio.current_task():
            starting.cancel()  # It comes back here to clean up.
            await asyncio.wait([starting])
            return
        for run in self._runs:
            run.cancel()
        if self._runs:
            patience = 2 * self._settings.hook_timeout + 2
            await asyncio.wait([run.task for run in self._runs], timeout=patience)
        self._ready, self._starting = False, None
        for hook in reversed(self._hooks["stop"]):
            try:
                await self._ask_plugin(hook)
            except HookFailed as failure:
                _log.error("%s", printable(str(failure)))
        await off_loop(self.store._close)

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools by name, once the host has started."""
        return MappingProxyType(self._catalog.tools)

    @property
    def asks(self) -> bool:
        """Whether any plugin has a `confirm_call` hook, and so may ask the person."""
        return bool(self._hooks["confirm_call"])

    def provider_of(self, tool: str) -> str:
        """The name of the plugin that provides a tool, or "" if none does."""
        return self._catalog.find(tool)[1]

    def replace_tools(self, plugin: object, tools: Iterable[Tool]) -> None:
        """Swap all the tools of a plugin (its object or name) in one step, and tell clients.

        Call it on the event loop. On a clash it raises `HookhostError` and changes nothing.
        """
        for name, known in self.plugins.items():
            if plugin is known or plugin == name:
                return self._catalog.replace(name, tools if self._offers_from(name) else ())
        raise HookhostError(f"{plugin!r} is not a plugin of this host.")

    async def call(
        self,
        tool: str | Tool,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller = _NOBODY,
    ) -> Result:
        """Make one governed call. Refusals and failures are results, never exceptions.

        A door that runs tools itself passes a `Tool` in place of a name.
        """
        return await (await self._begin(tool, arguments, caller)).wait()

    async def intercept_call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, caller: Caller = _NOBODY
    ) -> Result:
        """Run only the steps before the tool, for a call that someone else will carry out.

        It may go ahead unless the result `is_error`. An allowed call is charged to its limits.
        """
        return await (await self._begin(tool, arguments, caller, scope="before")).wait()

    async def intercept_result(self, result: Result, *, caller: Caller = _NOBODY) -> Result:
        """Run only the steps after the tool, on the result of a call that someone else made."""
        return await (await self._begin("", None, caller, scope="after", result=result)).wait()

    async def _begin(self, tool: str | Tool, arguments: Any, caller: Caller, **how: Any) -> Run:
        if self._partial:
            raise HookhostError("This host has only some of its plugins, so it takes no calls.")
        if not self._ready:
            await self._start()
        return Run(self, tool, arguments, caller, **how)

    async def redact(self, value: Any) -> Any:
        """Pass JSON content through every `redact` hook, before storing or logging it.

        Raises `HookhostError` if a hook fails: the content must then not be kept.
        """
        return await redact(self._hooks["redact"], self._settings.hook_timeout, value)


async def handle_tool_call(tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
    """Make one governed call with the installed plugins and the user's config.

    Each use starts and stops a host. For many calls, keep one open with `Host.load()`.
    """
    async with Host.load() as host:
        return await host.call(tool, arguments)
