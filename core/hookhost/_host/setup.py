"""All that a host makes from one version of its config: plugins, tools and a pipeline."""

import asyncio
import contextvars
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from .._config.site import Site
from .._model.text import printable
from .._pipeline.task import CallTask, Pipeline, Places
from .._plugins.hooks import Hook, HookFailed
from .._plugins.loading import LoadedPlugins
from .._plugins.selection import PluginSet
from .._programs.environment import ProgramRules
from .._store.store import Store
from .catalog import Catalog

_log = logging.getLogger("hookhost")

IN_USE: "contextvars.ContextVar[Setup | None]" = contextvars.ContextVar("setup", default=None)
"""Set in a call's task and during a reload, so that plugins see the setup that they work for."""


class Setup:
    """A reload makes a new one, which shares the store and the unchanged plugins of `earlier`."""

    def __init__(self, chosen: PluginSet, host: object, earlier: "Setup | None" = None) -> None:
        config, settings = chosen.config, chosen.config.host
        self.chosen, self.host, self.settings = chosen, host, settings
        self.file = config.file
        self.site = Site(config.file.site) if config.file.site else None
        self.is_announced = False
        """Whether the `before_config` hooks have been told of this version of the config."""
        self.loaded: LoadedPlugins = LoadedPlugins(
            chosen, host, earlier.loaded if earlier else None
        )
        self.hooks = self.loaded.hooks
        catalog = earlier.catalog if earlier else None
        self.catalog: Catalog = Catalog(chosen.offers, settings.external_tools, catalog)
        self.variables = frozenset(config.file.variables())
        self.programs: ProgramRules = ProgramRules(
            settings.max_programs, settings.path, self.variables, config.store
        )
        calls: set[CallTask] = set()
        if earlier is None:
            store, places = Store(config.store, self.loaded.migrations), Places(settings)
        else:
            shared, self.programs.slots = earlier.pipeline, earlier.programs.slots
            store, places, calls = shared.store, shared.places, shared.calls
        self.pipeline: Pipeline = Pipeline(self.hooks, store, self.programs, places, calls)

    def load(self) -> None:
        for name in self.chosen.wanted:
            with self.chosen.faults.checking(name):
                self.loaded.load(name)
        self.loaded.load_earlier_demands()
        for plugin in self.loaded.plugins.values():
            self.programs.withhold(getattr(plugin, "secret_variables", ()))

    async def start(self) -> None:
        """Start the plugins that are not running yet, and gather the tools of all."""
        self.programs.apply([])
        for hook in self.hooks["start"]:
            if hook.plugin not in self.loaded.kept:
                with self.chosen.faults.checking(hook.plugin):
                    await hook.run_outside_a_call(self.host)
        await self.catalog.fill(self.hooks, self.chosen.faults, self.loaded.kept, self.file.site)
        self.loaded.kept.clear()  # A host that stops and starts again starts them all.

    async def before_the_first_call(self) -> None:
        if unset := self.file.user.unset:  # A call needs every setting.
            raise unset[0]

        def settle(write: "asyncio.Future[object]") -> None:
            self.is_announced &= not (write.cancelled() or write.exception())

        self.is_announced = True
        try:
            for hook in self.hooks["before_config"]:
                # Writes are serial, so this one precedes the call's own and needs no wait.
                if write := await self.announce(hook, None):
                    self.pipeline.store.write(write).add_done_callback(settle)
        except HookFailed as failure:
            self.is_announced = False
            _log.error("%s", printable(str(failure)))

    async def announce(self, hook: Hook, edit: Mapping[str, Any] | None) -> Any:
        """Run a `before_config` hook, and return its write or None."""
        file, ignored = self.file, self.file.site.ignored if self.file.site else {}
        config = {
            "source": file.source,
            "files": [layer.path for layer in file.layers if layer.path],
            "digest": file.user.digest,
            "sites": [(site.path, site.digest) for site in file.layers[:-1]],
            "ignored": [(key, by, why) for why, (key, by) in ignored.items()],
            "edit": edit,
        }
        if (write := await hook.run_outside_a_call(config)) is None or callable(write):
            return write
        raise hook.wrong_return(write, "return None or a write")

    async def stop(self, but_for: Iterable[Any] = ()) -> None:
        running_on = set(map(id, but_for))
        for hook in reversed(self.hooks["stop"]):
            if id(self.loaded.plugins[hook.plugin]) not in running_on:
                try:
                    await hook.run_outside_a_call()
                except HookFailed as failure:
                    _log.error("%s", printable(str(failure)))
