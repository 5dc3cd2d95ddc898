"""Imports and makes the plugins of a plugin set, each once and after those that it requires."""

import inspect
import types
import typing
from collections.abc import Sequence
from typing import Any

from importlib_metadata import EntryPoint

from .._model.errors import HookhostError, describe
from .hooks import Hook, Hooks
from .inspection import SPECS, hooks_of
from .selection import PluginSet


class LoadedPlugins:
    """The plugins that are on, with their hooks and migrations."""

    def __init__(self, chosen: PluginSet, host: object) -> None:
        self._chosen, self._host = chosen, host
        self.plugins: dict[str, Any] = {}
        self.hooks: Hooks = {name: [] for name in SPECS}
        self.migrations: dict[str, Sequence[str]] = {}
        self._ranks: dict[Hook, int] = {}
        self._loading: set[str] = set()

    def load(self, name: str, needed_by: str = "this command") -> None:
        """Raises `HookhostError`, which names the plugin and the cause."""
        if name in self.plugins or name in self._loading:
            return
        candidate = self._chosen.candidates.get(name)
        if candidate is None or name in self._chosen.config.host.disable:
            cause = "is not installed" if candidate is None else "is in [host] disable"
            raise HookhostError(f"The plugin {name!r} is needed by {needed_by}, but {cause}.")
        if not candidate.on:
            candidate.on, candidate.why = True, f"needed by {needed_by}"
        self._loading.add(name)
        try:
            source = candidate.source
            source = source.load() if isinstance(source, EntryPoint) else source
            for other in getattr(source, "requires", ()):
                self.load(other, f"the plugin {name!r}")
            self._register(name, self._construct(name, source))
        except HookhostError as error:
            raise HookhostError(f"Plugin {name!r}: {error}") from error
        except (Exception, SystemExit) as error:
            raise HookhostError(
                f"Plugin {name!r} from {candidate.origin} could not be loaded: "
                f"{describe(error)}. Fix or uninstall it, or add it to [host] disable."
            ) from error
        finally:
            self._loading.remove(name)

    def _construct(self, name: str, source: Any) -> Any:
        file, is_class = self._chosen.config.file, isinstance(source, type)
        wanted = inspect.signature(source).parameters if is_class else {}
        given = {"host": self._host} if "host" in wanted else {}
        if "settings" in wanted:
            if wanted["settings"].annotation is inspect.Parameter.empty:
                raise HookhostError("annotate `settings` with a dataclass, an attrs class or dict.")
            # Only this one annotation is evaluated: the others may name TYPE_CHECKING imports.
            holder = types.SimpleNamespace(__annotations__={"s": wanted["settings"].annotation})
            scope = getattr(inspect.unwrap(source.__init__), "__globals__", {})
            kind = typing.get_type_hints(holder, scope, dict(vars(source)))["s"]
            given["settings"] = file.settings(name, kind)
        elif table := file.tables.get(name):
            raise HookhostError(f"it takes no settings, but [{name}] has {', '.join(table)}.")
        return source(**given) if is_class else source

    def _register(self, name: str, plugin: Any) -> None:
        if any(plugin is other for other in self.plugins.values()):
            raise HookhostError("it is on already under another name. Remove one of the two.")
        if isinstance(migrations := getattr(plugin, "migrations", ()), str):
            raise HookhostError("migrations must be a list of SQL scripts.")
        for rank, hook in hooks_of(name, plugin, self._chosen.config.host.hook_timeout):
            self._ranks[hook] = rank
            self.hooks[hook.name].append(hook)
            self.hooks[hook.name].sort(key=lambda each: (self._ranks[each], each.plugin))
        if isinstance(migrations, list | tuple) and migrations:
            self.migrations[name] = migrations
        self.plugins[name] = plugin
