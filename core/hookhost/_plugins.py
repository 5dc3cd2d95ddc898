"""Decides which plugins are on, and makes each of them once."""

import inspect
import types
import typing
from collections.abc import Iterable
from typing import Any

import attrs
from importlib_metadata import EntryPoint

from ._config import Config
from ._discovery import entry_points
from ._errors import HookhostError, describe, suggest
from ._hooks import hookimpl
from ._tool import Tool


@attrs.define
class Candidate:
    """A plugin that could be on: an entry point, or an object given in code."""

    name: str
    source: Any
    on: bool
    why: str


class _LooseTools:
    """Provides the tools that were given to a host beside its plugins."""

    name = "tools"

    def __init__(self, tools: list[Tool]) -> None:
        self._tools = tools

    @hookimpl
    async def register_tools(self) -> list[Tool]:
        return self._tools


def find_candidates(objects: Iterable[Any], *, installed: bool) -> dict[str, Candidate]:
    found = []
    for point in entry_points("hookhost", "hookhost.optional") if installed else ():
        on = point.group == "hookhost"
        why = "installed" if on else f"optional: add [{point.name}] to the config"
        found.append(Candidate(point.name, point, on, why))
    given = list(objects)
    if tools := [item for item in given if isinstance(item, Tool)]:
        given = [item for item in given if not isinstance(item, Tool)] + [_LooseTools(tools)]
    found += [Candidate(_name_of(item), item, True, "given in code") for item in given]

    by_name: dict[str, Candidate] = {}
    for candidate in found:
        if candidate.name == "host":
            raise HookhostError(
                f"{_origin(candidate)} names a plugin 'host'. Give it another name."
            )
        if (first := by_name.setdefault(candidate.name, candidate)) is not candidate:
            raise HookhostError(
                f"Two plugins are named {candidate.name!r}: from {_origin(first)} and from "
                f"{_origin(candidate)}. Remove or rename one."
            )
    return by_name


def _name_of(plugin: Any) -> str:
    if isinstance(name := getattr(plugin, "name", None), str):
        return name
    if isinstance(plugin, types.ModuleType):
        return plugin.__name__.rpartition(".")[2].removeprefix("hookhost_")
    return (plugin if isinstance(plugin, type) else type(plugin)).__name__.lower()


def _origin(candidate: Candidate) -> str:
    source = candidate.source
    return f"the package {source.dist.name}" if getattr(source, "dist", None) else repr(source)


def choose(
    candidates: dict[str, Candidate],
    config: Config,
    disable: Iterable[str],
    *,
    installed: bool = True,
) -> None:
    """Switch candidates on and off as the config says."""
    for name in config.tables:
        if name == "host":
            continue
        if name not in candidates and not installed:
            raise HookhostError(
                f"The config has [{name}], but that plugin is not among those given. Add its "
                f"class to the list, or use Host.load().{suggest(name, [*candidates, 'host'])}"
            )
        if name not in candidates:
            raise HookhostError(
                f"The plugin {name!r} is asked for by {config.path or 'the config'} or --enable, "
                f"but is not installed. Install its package beside hookhost, or remove "
                f"[{name}].{suggest(name, [*candidates, 'host'])}"
            )
        candidates[name].on, candidates[name].why = True, "configured"
    for name in disable:
        if name not in candidates:
            raise HookhostError(
                f"[host] disable names {name!r}, which is not installed.{suggest(name, candidates)}"
            )
        if name in config.tables:
            raise HookhostError(
                f"The plugin {name!r} is both required and in [host] disable. Remove its table "
                "(or --enable), or take it out of disable."
            )
        candidates[name].on, candidates[name].why = False, "in [host] disable"


class Builder:
    """Makes plugins, each after those that it `requires`, into `made`."""

    def __init__(
        self,
        candidates: dict[str, Candidate],
        config: Config,
        disable: tuple[str, ...],
        host: object,
        made: dict[str, Any],
    ) -> None:
        self._candidates, self._config, self._disable = candidates, config, disable
        self._host, self._made = host, made
        self._begun: set[str] = set()

    def make(self, name: str, wanted_by: str = "this command") -> None:
        if name in self._begun:
            return
        self._begun.add(name)
        candidate = self._candidates.get(name)
        if candidate is None or name in self._disable:
            cause = "is not installed" if candidate is None else "is in [host] disable"
            raise HookhostError(f"The plugin {name!r} is needed by {wanted_by}, but {cause}.")
        if not candidate.on:
            candidate.on, candidate.why = True, f"needed by {wanted_by}"
        plugin = candidate.source
        try:
            if isinstance(plugin, EntryPoint):
                plugin = plugin.load()
            for other in getattr(plugin, "requires", ()):
                self.make(other, f"the plugin {name!r}")
            self._made[name] = self._construct(name, plugin)
        except HookhostError as error:
            raise HookhostError(f"Plugin {name!r}: {error}") from error
        except (Exception, SystemExit) as error:
            raise HookhostError(
                f"Plugin {name!r} from {_origin(candidate)} could not be loaded: "
                f"{describe(error)}. Mend or uninstall it, or add it to [host] disable."
            ) from error

    def _construct(self, name: str, plugin: Any) -> Any:
        is_class = isinstance(plugin, type)
        wanted = inspect.signature(plugin).parameters if is_class else {}
        given = {"host": self._host} if "host" in wanted else {}
        if "settings" in wanted:
            # Only this one annotation is evaluated: the others may name TYPE_CHECKING imports.
            holder = types.SimpleNamespace(__annotations__={"s": wanted["settings"].annotation})
            if wanted["settings"].annotation is inspect.Parameter.empty:
                raise HookhostError("annotate `settings` with a dataclass, an attrs class or dict.")
            scope = getattr(inspect.unwrap(plugin.__init__), "__globals__", {})
            kind = typing.get_type_hints(holder, scope, dict(vars(plugin)))["s"]
            absent = name not in self._config.tables and type(None) in typing.get_args(kind)
            given["settings"] = None if absent else self._config.settings(name, kind)
        elif table := self._config.tables.get(name):
            raise HookhostError(f"it takes no settings, but [{name}] has {', '.join(table)}.")
        return plugin(**given) if is_class else plugin
