"""All that a host makes from one version of its config: plugins, tools and a pipeline."""

import contextvars
import logging
from collections.abc import Iterable
from typing import Any

from .._config.site import Site
from .._model.text import printable
from .._pipeline.task import CallTask, Pipeline, Places
from .._plugins.hooks import HookFailed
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
        self.is_on_record = False
        """Whether the log has been told of this version of the config."""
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

    async def stop(self, but_for: Iterable[Any] = ()) -> None:
        running_on = set(map(id, but_for))
        for hook in reversed(self.hooks["stop"]):
            if id(self.loaded.plugins[hook.plugin]) not in running_on:
                try:
                    await hook.run_outside_a_call()
                except HookFailed as failure:
                    _log.error("%s", printable(str(failure)))
