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
from .selection import PluginSet, installed_plugins


class LoadedPlugins:
    """The plugins that are on, with their hooks and migrations."""

    def __init__(self, chosen: PluginSet, host: object, earlier: "LoadedPlugins | None") -> None:
        self._chosen, self._host = chosen, host
        self.plugins: dict[str, Any] = {}
        self.hooks: Hooks = {name: [] for name in SPECS}
        self.migrations: dict[str, Sequence[str]] = earlier.migrations if earlier else {}
        self.kept: set[str] = set()
        """Those that run on from before a reload, since their settings are the same."""
        self.successor: LoadedPlugins | None = None
        """What a reload has made, or is making, to replace this."""
        self._earlier = dict(earlier.plugins) if earlier else {}
        self._earlier_file = (earlier._chosen if earlier else chosen).config.file
        self._earlier_demands = earlier._demands if earlier else set()
        self._demands: set[tuple[str, str]] = set()
        """Each plugin that was turned on in code, with the plugin that did it, if one did."""
        self._ranks: dict[Hook, int] = {}
        self._loading: list[str] = []
        self._started = False

    def load_on_demand(self, name: str, *, started: bool = False, by: str = "") -> None:
        """Load what a door or a plugin turns out to need."""
        self._started, by = started, by or "".join(self._loading[-1:])
        if name not in self._chosen.candidates:
            found = (each for each in installed_plugins() if each.name == name)
            self._chosen.candidates.update((name, each) for each in found)
        needed_by = f"the plugin {by!r}" if by else "this door or plugin"
        if (candidate := self._chosen.candidates.get(name)) and candidate.is_namesake:
            raise HookhostError(
                f"hookhost's own plugin {name!r} is needed by {needed_by}, but one from "
                f"{candidate.origin} has that name. Give that one another name."
            )
        self.load(name, needed_by)
        self._demands.add((name, by))
        if self.successor is not None:  # The plugin that asks may run on, and not ask again.
            self.successor.load_on_demand(name, started=started, by=by)

    def load_earlier_demands(self) -> None:
        """After a reload. A plugin that runs on will not ask again."""
        for name, by in sorted(self._earlier_demands):
            if not by or by in self.kept:
                self.load_on_demand(name, by=by)
        self._earlier = {}

    def load(self, name: str, needed_by: str = "this command") -> None:
        """Raises `HookhostError`, which names the plugin and the cause."""
        if name in self.plugins or name in self._loading:
            return
        candidate, config = self._chosen.candidates.get(name), self._chosen.config
        is_off, site = name in config.host.disable, config.file.site
        if site and candidate:
            if is_off and name not in (site.sites[0].value("host.disable") or ()):
                site.ignore("host.disable", site.user, f"{name!r} in [host] disable")
                is_off = False
            for_the_site = any(site.layer_of(n) or n in site.held for n in self._loading)
            if for_the_site or candidate.is_default_guard():
                site.held.add(name)
        if candidate is None or is_off:
            cause = "is not installed" if candidate is None else "is in [host] disable"
            raise HookhostError(f"The plugin {name!r} is needed by {needed_by}, but {cause}.")
        if not candidate.on:
            candidate.on, candidate.why = True, f"needed by {needed_by}"
        self._loading.append(name)
        try:
            source = candidate.source
            source = source.load() if isinstance(source, EntryPoint) else source
            for other in getattr(source, "requires", ()):
                self.load(other, f"the plugin {name!r}")
            if self._can_keep(name, source):
                self.kept.add(name)
            self._register(
                name, self._earlier[name] if name in self.kept else self._make(name, source)
            )
        except HookhostError as error:
            raise HookhostError(f"Plugin {name!r}: {error}") from error
        except (Exception, SystemExit) as error:
            raise HookhostError(
                f"Plugin {name!r} from {candidate.origin} could not be loaded: "
                f"{describe(error)}. Fix or uninstall it, or add it to [host] disable."
            ) from error
        finally:
            self._loading.remove(name)

    def _can_keep(self, name: str, source: Any) -> bool:
        """A class is made anew if a table that it was made from has changed, or a plugin that it
        requires is new. One that takes the host may have copied from `[host]`."""
        if name not in self._earlier:
            return False
        before, now = self._earlier_file, self._chosen.config.file
        if not isinstance(source, type):
            return not now.tables.get(name)  # It takes no settings, which `_make` will say.
        if hasattr(source, "register_routes"):  # The routes of the old object go on serving.
            read = [name]
        else:
            read = [name, "host"] if "host" in inspect.signature(source).parameters else [name]
        same = all(before.version_of(table) == now.version_of(table) for table in read)
        if before.site and now.site and name not in now.earlier:  # The site may now require it.
            same = same and (name in before.site.held) == (name in now.site.held)
        return same and self.kept.issuperset(getattr(source, "requires", ()))

    def _make(self, name: str, source: Any) -> Any:
        file, is_class = self._chosen.config.file, isinstance(source, type)
        wanted = inspect.signature(source).parameters if is_class else {}
        given = {"host": self._host} if "host" in wanted else {}
        given |= {"previous": self._earlier.get(name)} if "previous" in wanted else {}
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
        timeout = self._chosen.config.host.hook_timeout
        found = hooks_of(name, plugin, timeout, self._chosen.faults.warning)
        if self._started and any(hook.name in ("start", "register_tools") for _, hook in found):
            raise HookhostError("it cannot be added to a running host.")
        for rank, hook in found:
            self._ranks[hook] = rank
            # A new list, since a call under way may be going through the old one.
            self.hooks[hook.name] = sorted(
                [*self.hooks[hook.name], hook], key=lambda each: (self._ranks[each], each.plugin)
            )
        if isinstance(migrations, list | tuple) and migrations:
            self.migrations[name] = migrations
        self.plugins[name] = plugin
