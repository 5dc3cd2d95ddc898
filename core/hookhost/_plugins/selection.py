"""From a config to a plugin set: which plugins there are, and which of them are on."""

import contextlib
import logging
import types
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import attrs
from importlib_metadata import EntryPoint

from .._config.settings import Config
from .._hookspecs import hookimpl
from .._model.errors import HookhostError, suggest
from .._model.tool import Tool
from .discovery import entry_points, is_namesake
from .inspection import only_offers_tools

if TYPE_CHECKING:
    from .._config.layers import Layers

_log = logging.getLogger("hookhost")


class Faults:
    """Takes what goes wrong in a start. This raises at once; `doctor` collects them instead."""

    any_problem = False

    def problem(self, check: str, error: HookhostError) -> None:
        raise error

    def warning(self, check: str, message: str, fix: str) -> None:
        _log.warning("%s", message)

    @contextlib.contextmanager
    def checking(self, check: str) -> Iterator[None]:
        try:
            yield
        except HookhostError as error:
            self.problem(check, error)


@attrs.define
class Candidate:
    """A plugin that could be on: an entry point, or an object given in code."""

    name: str
    source: Any
    on: bool
    why: str
    is_default: bool = False
    """Whether installing it turns it on."""

    def is_default_guard(self) -> bool:
        """Whether it is on by default, and does more than offer tools. This imports it."""
        if not self.is_default:
            return False
        with contextlib.suppress(Exception):  # Making it will report that.
            source = self.source.load() if isinstance(self.source, EntryPoint) else self.source
            return not only_offers_tools(source)
        return True

    @property
    def is_namesake(self) -> bool:
        attribute = "module" if isinstance(self.source, EntryPoint) else "__module__"
        return is_namesake("plugin", self.name, getattr(self.source, attribute, ""))

    @property
    def origin(self) -> str:
        package = getattr(self.source, "dist", None)
        return f"the package {package.name}" if package else repr(self.source)


@attrs.frozen
class PluginSet:
    """All that a host is made from. No plugin has been imported yet."""

    config: Config
    candidates: dict[str, Candidate]
    wanted: list[str]
    """The plugins to make, besides those that they require."""
    offers: bool | Collection[str]
    """Whose tools to offer: all, none, or those of the plugins named."""
    complete: bool
    """False if plugins that the config has on were left out. Such a host takes no calls."""
    faults: Faults


def select_plugins(
    config: Config,
    given: Iterable[Any] = (),
    *,
    installed: bool = True,
    tools: bool | Collection[str] = True,
    only: Collection[str] = (),
    also: Collection[str] = (),
    faults: Faults | None = None,
) -> PluginSet:
    """Choose among the plugins `given` in code and, with `installed`, the entry points.

    `only` names the plugins that a command needs, and `also` those that it uses if they are on.
    """
    faults, site, in_code = faults or Faults(), config.file.site, list(_given_plugins(list(given)))
    found = list(installed_plugins()) if installed or site else []
    if site and not installed:
        found = [each for each in found if _is_lacking(each, in_code, site)]
    candidates: dict[str, Candidate] = {}
    # Installing a package must not replace what a site asks for, so there both stay, and clash.
    taken = {each.name for each in [*found, *in_code] if each.is_namesake}
    taken = {name for name in taken if not (site and site.layer_of(name))}
    found = [each for each in found if each.is_namesake or each.name not in taken]
    for candidate in [*found, *in_code]:
        with faults.checking("plugins"):
            _add(candidates, candidate)
    if site:
        config = _with_what_the_site_keeps_on(config, site, candidates)
    for name, candidate in candidates.items():
        if name in config.file.tables:
            by_site = site and site.layer_of(name)
            candidate.on, candidate.why = True, "in the site config" if by_site else "configured"
        if name in config.host.disable:
            candidate.on, candidate.why = False, "in [host] disable"
    if not only:
        for problem in _unknown_names(config, candidates, installed):
            faults.problem("plugins", HookhostError(problem))
    on = [name for name, found in candidates.items() if found.on and (name in also or not only)]
    if site:  # What the site's plugins require is the site's too, so they are made first.
        on.sort(key=lambda name: not (site.layer_of(name) or candidates[name].is_default))
    return PluginSet(config, candidates, [*only, *on], tools, not only, faults)


def _is_lacking(installed: Candidate, given: list[Candidate], site: "Layers") -> bool:
    """Whether a site adds this plugin to a host that was made from a list."""
    if not (site.layer_of(installed.name) or installed.is_default_guard()):
        return False
    for same in (each for each in given if each.name == installed.name):
        same.is_default = installed.is_default
        return same.source is not installed.source.load()  # A look-alike is refused as a clash.
    return True


def _with_what_the_site_keeps_on(
    config: Config, site: "Layers", candidates: dict[str, Candidate]
) -> Config:
    """Of `disable` and a table for the same plugin, the one in the stronger file holds."""
    off, tables = [], dict(config.file.tables)
    for layer in site.layers:
        for name in layer.settings("host.disable", tuple[str, ...] | None) or ():
            is_guard = name in candidates and candidates[name].is_default_guard()
            is_kept = site.layer_of(name, layer) or site.is_closed("host.disable", layer)
            # An empty table is how a door, such as an agent's hook, asks for a guard that it needs.
            is_kept = is_kept or (layer is site.user and layer.tables.get(name) == {})
            if is_kept or (is_guard and not site.is_open("host.disable", layer)):
                site.ignore("host.disable", layer, f"{name!r} in [host] disable")
                continue
            off.append(name)
            for lower in site.layers[site.layers.index(layer) + 1 :]:
                if name in lower.tables and name not in layer.tables:
                    site.ignore("host.disable", lower, f"[{name}] in {lower.path or 'the config'}")
                    tables.pop(name, None)
    host = attrs.evolve(config.host, disable=tuple(off))
    return attrs.evolve(config, host=host, file=attrs.evolve(config.file, tables=tables))


def installed_plugins() -> Iterator[Candidate]:
    for point in entry_points("hookhost", "hookhost.optional"):
        on = point.group == "hookhost"
        why = "installed" if on else f"optional: add [{point.name}] to the config"
        yield Candidate(point.name, point, on, why, is_default=on)


def _given_plugins(given: list[Any]) -> Iterator[Candidate]:
    tools = [item for item in given if isinstance(item, Tool)]

    @hookimpl
    async def register_tools() -> list[Tool]:
        return tools

    loose = [types.SimpleNamespace(name="tools", register_tools=register_tools)] if tools else []
    for plugin in [item for item in given if not isinstance(item, Tool)] + loose:
        yield Candidate(_name_of(plugin), plugin, True, "given in code")


def _name_of(plugin: Any) -> str:
    if isinstance(name := getattr(plugin, "name", None), str):
        return name
    if isinstance(plugin, types.ModuleType):
        return plugin.__name__.rpartition(".")[2].removeprefix("hookhost_")
    return (plugin if isinstance(plugin, type) else type(plugin)).__name__.lower()


def _add(candidates: dict[str, Candidate], new: Candidate) -> None:
    if new.name == "host":
        raise HookhostError(f"{new.origin} names a plugin 'host'. Give it another name.")
    if (first := candidates.setdefault(new.name, new)) is not new:
        raise HookhostError(
            f"Two plugins are named {new.name!r}: from {first.origin} and from {new.origin}. "
            "Remove or rename one."
        )


def _unknown_names(config: Config, known: Collection[str], installed: bool) -> Iterator[str]:
    """What is wrong with the plugin names that the config mentions."""
    for name in (name for name in config.file.tables if name != "host" and name not in known):
        if name == "site":
            yield f"{config.file.path or 'config'}: [site] belongs in a site config. Remove it."
            continue
        if config.file.site and (layer := config.file.site.layer_of(name)):
            yield (
                f"The plugin {name!r} is asked for by the site config {layer.path}, but is not "
                f"installed. Install its package beside hookhost.{suggest(name, known)}"
            )
            continue
        yield (
            f"The plugin {name!r} is asked for by {config.file.path or 'the config'} or --enable, "
            f"but is not installed. Install its package beside hookhost, or remove [{name}]."
            if installed
            else f"The config has [{name}], but that plugin is not among those given. Add its "
            "class to the list, or use Host.load()."
        ) + suggest(name, [*known, "host"])
    if config.file.site:
        yield from config.file.site.misspelt_tables([*known, "host"])
    for name in config.host.disable:
        if name not in known:
            yield f"[host] disable names {name!r}, which is not installed.{suggest(name, known)}"
        elif name in config.file.tables:
            yield (
                f"The plugin {name!r} is both required and in [host] disable. Remove its table "
                "(or --enable), or take it out of disable."
            )
