"""Keeps a running host in step with its config file.

An edit is built and started beside the setup in force, and then takes its place in one step.
Calls under way keep the old setup, whose own plugins stop once those calls have ended.
"""

import asyncio
import contextvars
import logging
import re
from collections.abc import Callable
from typing import Any

import attrs

from .._config.file import ConfigFile
from .._config.settings import Config
from .._config.watch import Watch
from .._model.errors import HookhostError, describe
from .._model.text import printable
from .._model.values import freeze
from .._plugins.selection import PluginSet
from .._store.store import catch_up
from .setup import IN_USE, Setup

_log = logging.getLogger("hookhost")
_POLL_SECONDS = 0.5
_NO_CONTENT = "The file is gone, empty or cannot be read. For no rules, leave a comment in it."
# The store, the listener and the queues are made once.
_FIXED_HOST_KEYS = ("store", "http", "max_calls", "max_programs")


@attrs.frozen
class Source:
    """How a host's plugin set was made, so that it can be made again."""

    watches: list[Watch]
    """One for each place of a site file, and for the user's."""
    read: Callable[[], ConfigFile]
    select: Callable[[ConfigFile], PluginSet]

    def contents(self) -> list[bytes | None]:
        return [watch.read() for watch in self.watches]

    def is_edited(self) -> bool:
        return any(watch.is_edited() for watch in self.watches)


class Setups:
    """The setup in force, and the earlier ones that calls are still using."""

    def __init__(self, first: Setup) -> None:
        self.current = first
        self.live = [first]
        self.source: Source | None = None
        self.fault = ""
        """Why the file cannot be put in force, if it cannot. Calls are refused meanwhile."""
        self._failed: list[bytes | None] = []
        self._reloading: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None
        self._retiring: set[asyncio.Task[None]] = set()

    def in_use(self) -> Setup:
        setup = IN_USE.get()
        return setup if setup is not None and setup in self.live else self.current

    async def start(self) -> None:
        await self.current.start()
        if self.source is not None:
            self._polling = asyncio.create_task(self._poll(self.source))

    async def stop(self) -> None:
        """After the last call has ended."""
        for task in filter(None, (self._polling, self._reloading)):
            task.cancel()
            await asyncio.wait([task])
        await asyncio.gather(*self._retiring)
        await self.current.stop()

    async def _poll(self, source: Source) -> None:
        """So that a client hears of new tools without making a call."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if source.is_edited() and not (self.fault and source.contents() == self._failed):
                await self.follow()

    def is_stale(self) -> bool:
        """Checked on each call. To save a `stat`, only the poll notices a new site file."""
        for watch in self.source.watches if self.source else ():
            if (watch.applied is not None or not watch.is_site) and watch.is_edited():
                return True
        return bool(self.fault)

    async def follow(self) -> None:
        """Return once what the file holds now is in force, or `fault` says why it is not."""
        if self.in_use() is not self.current:  # A plugin that is starting makes a call.
            return
        if self._reloading is not None:  # It may have read the file before the latest edit.
            await asyncio.wait([self._reloading])
        if self._reloading is None and self.source and (self.fault or self.source.is_edited()):
            reload = self._reload(self.source)
            self._reloading = asyncio.create_task(reload, context=contextvars.Context())
        if self._reloading is not None:
            await asyncio.wait([self._reloading])

    async def _reload(self, source: Source) -> None:
        watches, contents = source.watches, source.contents()
        edited = [(w, now) for w, now in zip(watches, contents, strict=True) if now != w.applied]
        try:
            if not (self.fault and contents == self._failed):
                edited = [(watch, await watch.saved()) for watch, _ in edited]
                contents = [dict(edited).get(watch, watch.applied) for watch in watches]
            if edited := [(watch, now) for watch, now in edited if now != watch.applied]:
                # A save that failed leaves a file empty, and so with no guards.
                if not all(now for _, now in edited):
                    edited = [(watch, None) for watch, now in edited if not now]
                    raise HookhostError(_NO_CONTENT)
                marks, file = [watch.mark() for watch in watches], source.read()
                if source.contents() != contents or [watch.mark() for watch in watches] != marks:
                    raise HookhostError("It was saved again while it was being read.")
                await self._replace(source, file)
            for watch, content in zip(watches, contents, strict=True):
                watch.put_in_force(content)
            self.fault = ""
        except Exception as error:
            cause = describe(error)
            watch, content = max(
                edited or [(watches[-1], contents[-1])], key=lambda pair: str(pair[0].path) in cause
            )
            cause = cause.replace(f"{watch.path}: ", "")
            cause = re.sub(rf"{re.escape(str(watch.path))}(?= )", "this file", cause)
            line = None if "(at line " in cause else watch.line_at_fault(content, cause)
            where = f"{watch.path}, line {line}" if line else watch.path
            fault = f"No call runs until the config is fixed. {where}: {cause}"
            if fault != self.fault:
                _log.error("%s", printable(fault))
            self.fault, self._failed = fault, contents
        finally:
            self._reloading = None

    async def _replace(self, source: Source, file: ConfigFile) -> None:
        old = self.current
        if file.site and (before := old.chosen.config).store is None:
            now = Config.resolve(file)
            if (now.store, now.dev) != (None, before.dev):
                raise HookhostError("The site forbids a server that keeps no log. Restart it.")
        file, waiting = _without_what_needs_a_restart(file, old)
        names = {*old.file.tables, *file.tables}
        changed = sorted(name for name in names if _written(old.file, name) != _written(file, name))
        new = Setup(source.select(file), old.host, old)
        self.live.append(new)
        IN_USE.set(new)
        try:
            new.load()
            old.loaded.successor = new.loaded
            catch_up(new.pipeline.store)
            await new.start()
            await _announce(old, new, freeze({"changed": changed, "needs_restart": waiting}))
        except BaseException:
            old.loaded.successor = None
            await self._retire(new)
            raise
        if waiting:
            _log.warning("The edit of %s needs a restart to take effect.", " and ".join(waiting))
        self.current = new
        new.catalog.take_over(old.catalog)
        retiring = asyncio.create_task(self._retire(old, [c.task for c in old.pipeline.calls]))
        self._retiring.add(retiring)
        retiring.add_done_callback(self._retiring.discard)

    async def _retire(self, setup: Setup, calls: list[asyncio.Task[None]] | None = None) -> None:
        if calls:
            await asyncio.wait(calls)
        self.live.remove(setup)
        await setup.stop(but_for=[p for s in self.live for p in s.loaded.plugins.values()])


def _without_what_needs_a_restart(file: ConfigFile, old: Setup) -> tuple[ConfigFile, list[str]]:
    """Undo the edits that only a restart can apply. Returns the file, and their names."""
    before, tables, waiting = old.chosen.config.file.tables, dict(file.tables), []

    def keep(key: str, new: dict[str, Any], earlier: dict[str, Any], name: str) -> None:
        if new.get(key) != earlier.get(key):
            waiting.append(name)
            new.pop(key, None)
            new.update({key: earlier[key]} if key in earlier else {})

    file.settings("host", type(old.settings))  # A mistake in them would stop that restart.
    host = dict(tables.get("host", {}))
    for key in _FIXED_HOST_KEYS:
        keep(key, host, before.get("host", {}), f"[host] {key}")
    tables |= {"host": host} if waiting else {}
    earlier = {}
    for hook in old.hooks["register_routes"]:  # Routes cannot be replaced while serving.
        name = hook.plugin
        earlier[name] = old.file.earlier.get(name, old.file)
        keep(name, tables, before, f"[{name}]")
        if name in tables and file.version_of(name) != earlier[name].version_of(name):
            waiting.append(f"[{name}]")  # The edit may be in a site's file.
    return attrs.evolve(file, tables=tables, earlier=earlier), list(dict.fromkeys(waiting))


def _written(file: ConfigFile, name: str) -> list[Any]:
    if name == "host":
        return [file.tables.get(name) or {}]
    return [f.tables[name] for f in file.earlier.get(name, file).layers if name in f.tables]


async def _announce(old: Setup, new: Setup, edit: Any) -> None:
    """Plugins that leave hear of it too, so the edit that turns the log off is the last in it."""
    leaving = [hook for hook in old.hooks["before_config"] if hook.plugin not in new.loaded.plugins]
    for hook in [*new.hooks["before_config"], *leaving]:
        if write := await new.announce(hook, edit):
            await new.pipeline.store.write(write)
