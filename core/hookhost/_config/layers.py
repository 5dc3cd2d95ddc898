"""The user's config under the organisation's: what holds, and what was ignored.

Files are taken strongest first. Each may change a key only as the settings class allows in
`tightens`, so a second site file is held to the first exactly as the user's is.
"""

import contextlib
import functools
import logging
import math
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import attrs

from .._model.errors import HookhostError, misspelt
from .._model.text import printable
from .layer import Layer, Tables
from .structure import build, class_of, structure
from .tighten import REQUIRED, UNKNOWN, default_of, tighten
from .variables import Unset

_log = logging.getLogger("hookhost.site")
_HOST = {
    "groups": ("site", []),
    "allow_dev": ("less", True),
    "disable": ("more", []),
    "external_tools": ("more", []),
    **dict.fromkeys(["tool_timeout", "max_calls", "max_programs"], ("less", math.inf)),
}
"""How each key of `[host]` tightens, and from what if the site lacks it. Others are "free"."""


@attrs.frozen(kw_only=True)
class SiteSettings:
    """The `[site]` table. Each list has globs of dotted keys."""

    open: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()


class Layers:
    """The site files, strongest first, and then the user's."""

    def __init__(self, sites: list[Layer], user: Layer, offered: list[Tables]) -> None:
        self.sites, self.user, self.layers = sites, user, [*sites, user]
        self._offered = dict(zip(sites, offered, strict=True))
        self._own = {site: site.settings("site", SiteSettings) for site in sites}
        self.held: set[str] = set()
        """Plugins whose defaults are the site's, though it has no table for them."""
        self.ignored: dict[str, tuple[str, str]] = {}
        """The warning about each setting that would loosen a site's, with its key and source."""
        self.origins: dict[str, list[Layer]] = {}
        """For each key that has been read, the files that its value comes from."""

    def above(self, layer: Layer) -> list[Layer]:
        return self.sites[: self.layers.index(layer)]

    def layer_of(self, key: str, above: Layer | None = None) -> Layer | None:
        """The first site file that has a key."""
        sites = self.above(above or self.user)
        return next((site for site in sites if site.value(key) is not None), None)

    def misspelt_tables(self, known: Collection[str]) -> Iterator[str]:
        """What is wrong with `[site] closed`. A typo there would leave the real table open."""
        for site, own in self._own.items():
            for name in {key.partition(".")[0] for key in own.closed}.difference(known):
                if not set(name) & set("*?[") and (meant := misspelt(name, known)):
                    yield f"{site.path}: [site] closed names {name!r}. Did you mean {meant!r}?"

    def is_closed(self, key: str, layer: Layer) -> bool:
        return any(_names(self._own[site].closed, key) for site in self.above(layer))

    def is_open(self, key: str, layer: Layer) -> bool:
        """Only the first file can open a key. The second closes it again by setting it."""
        return not self.is_closed(key, layer) and all(
            _names(self._own[site].open, key)
            for site in self.above(layer)
            if site is self.sites[0] or site.value(key) is not None
        )

    def is_free(self, key: str, layer: Layer) -> bool:
        """Whether a file may set a key that is the user's unless the site sets it."""
        is_taken = self.layer_of(key, layer) or self.is_closed(key, layer)
        return not is_taken or self.is_open(key, layer)

    def ignore(self, key: str, by: Layer | str, what: str = "") -> None:
        """`by` is a file, a flag or a variable."""
        source = by if isinstance(by, str) else str(by.path or "the config")
        above = self.user if isinstance(by, str) else by
        site = self.layer_of(key, above) or self.layer_of(key.partition(".")[0], above)
        what = what or (by if isinstance(by, str) else f"{key} in {source}")
        path = (site or self.sites[0]).path
        text = printable(f"{what} is ignored: it would loosen the site config {path}.")
        if text not in self.ignored:
            self.ignored[text] = printable(key), source
            _log.warning("%s", text)

    def tables(self) -> Tables:
        """Every table's keys, and the values of `[host]`, which no plugin is needed for."""
        tables: Tables = {}
        for layer in self.layers:
            for name, table in layer.tables.items():
                if name != "site" or layer is self.user:
                    tables[name] = tables.get(name, {}) | table

        def host(layer: Layer, key: str) -> dict[str, Any]:
            with layer.blamed():
                table = structure(layer.value(key) or {}, dict[str, Any], key, layer.base)
            return {name: value for name, value in table.items() if name != "http"}

        rules = {"*": "free"} | {name: rule for name, (rule, _) in _HOST.items()}
        defaults = {name: default for name, (_, default) in _HOST.items()}
        tables["host"] = self._fold("host", host, rules, defaults.get)
        if http := self._fold("host.http", host, {"oidc": "site", "*": "free"}, lambda _: None):
            tables["host"]["http"] = http
        return tables

    def settings(self, key: str, kind: Any) -> Any:
        """As `Layer.settings`, for all the files together."""
        having = [layer for layer in self.layers if layer.value(key) is not None]
        if not having:
            return self.user.settings(key, kind)
        if cls := class_of(kind):
            return self._instance(key, cls, lambda layer: layer.value(key))
        if not all(isinstance(layer.value(key), dict) for layer in having):
            allowed = [f for f in having if not self._is_bound(key, f) or self.is_open(key, f)]
            return (allowed or self.sites)[-1 if allowed else 0].settings(key, kind)
        inner = (typing.get_args(kind) or [None])[-1]
        if (entry := class_of(inner)) and hasattr(entry, "tightens"):
            return self._entries(key, entry)

        def read(layer: Layer, key: str) -> dict[str, Any]:
            return dict(layer.settings(key, kind)) if layer in having else {}

        return self._fold(key, read, {}, lambda _: UNKNOWN)

    def _is_bound(self, key: str, layer: Layer) -> bool:
        """Whether a file is held to the files above it in this key's table."""
        names = {key, key.partition(".")[0]}
        if self.above(layer) and names & self.held:
            return True
        return self.is_closed(key, layer) or any(names & f.tables.keys() for f in self.above(layer))

    def _entries(self, key: str, cls: Any) -> dict[str, Any]:
        """A table of tools. A lower file may add entries, and a door may leave out the site's."""
        tables = {f: self._offered.get(f, f.tables).get(key, {}) for f in self.layers}
        found = {}
        for layer, table in tables.items():
            for name in table:
                if name in found or (layer in self.sites and name not in layer.tables.get(key, ())):
                    continue
                if self.is_closed(f"{key}.{name}", layer):
                    self.ignore(f"{key}.{name}", layer)
                    continue
                entries = {f: of.get(name) for f, of in tables.items()}
                found[name] = self._instance(f"{key}.{name}", cls, entries.get, added_by=layer)
        return found

    def _instance(
        self, key: str, cls: Any, table_of: Callable[[Layer], Any], added_by: Layer | None = None
    ) -> Any:
        def read(layer: Layer, key: str) -> dict[str, Any]:
            with layer.blamed():
                return {} if (table := table_of(layer)) is None else layer.fields(key, table, cls)

        def fits(values: dict[str, Any]) -> bool:
            with contextlib.suppress(HookhostError):
                return build(cls, values, key) is not None
            return False

        rules, default = getattr(cls, "tightens", {}), functools.partial(default_of, cls)
        values = self._fold(key, read, rules, default, added_by, fits)
        # If the first file's own values are sound, the fault is in a later one.
        first, *later = [layer for layer in self.layers if table_of(layer) is not None]
        with (later[-1] if later and fits(read(first, key)) else first).blamed():
            return build(cls, values, key)

    def _fold(
        self,
        key: str,
        read: Callable[[Layer, str], dict[str, Any]],
        rules: Mapping[str, Any],
        default: Callable[[str], Any],
        added_by: Layer | None = None,
        fits: Callable[[dict[str, Any]], bool] = lambda values: True,
    ) -> dict[str, Any]:
        """A table's values, once each file in turn has changed what it may.

        Args:
            added_by: For an entry of a table of tools, the first file that has it.
            fits: Whether some values make valid settings together.
        """
        values: dict[str, Any] = {}
        origins: dict[str, list[Layer]] = {}
        for layer in self.layers:
            own, before = read(layer, key), dict(values)
            for name, wanted in own.items():
                where, rule = f"{key}.{name}", rules.get(name, rules.get("*", "site"))
                if rule == "apart" and layer is not self.user:
                    origins.setdefault(where, []).append(layer)
                    continue
                if added_by is None:
                    is_bound = "*" in rules or self._is_bound(key, layer)
                else:
                    is_bound = layer is not added_by or name in rules
                is_own = not is_bound or rule == "apart" or (rule == "free" and name not in values)
                held = values[name] if name in values else default(name)
                value, granted = self._change(where, layer, None if is_own else rule, held, wanted)
                if not granted:
                    self.ignore(where, layer)
                if (granted and name not in values) or (value is not held and value != held):
                    values[name] = value
                    adds = rule == "apart" or value != wanted
                    origins[where] = [*(origins.get(where, ()) if adds else ()), layer]
            # Such as `key` where the site has `key_file`: each file is sound, but not both.
            for name in values.keys() - before.keys() if before and not fits(values) else ():
                if fits(own) and not fits(before | {name: values[name]}):
                    del values[name], origins[f"{key}.{name}"]
                    self.ignore(f"{key}.{name}", layer)
        self.origins |= origins
        return values

    def _change(
        self, key: str, layer: Layer, rule: Any, held: Any, wanted: Any
    ) -> tuple[Any, bool]:
        """As `tighten`, after `[site] open` and `closed`. With no rule, any value is allowed."""
        if isinstance(held, Unset) or isinstance(wanted, Unset):  # Using it will raise.
            return held if isinstance(held, Unset) else wanted, True
        if held is not REQUIRED and self.is_closed(key, layer):
            return tighten("site", held, wanted)
        if rule is None or held is REQUIRED or self.is_open(key, layer):
            return wanted, True
        return tighten(rule, held, wanted)

    def mentions(self, table: str, text: str) -> bool:
        """Whether a site's table has this text as a key or a value, at any depth."""
        return any(text in _texts(site.tables.get(table)) for site in self.sites)


def _texts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield value


def _names(globs: tuple[str, ...], key: str) -> bool:
    return any(fnmatchcase(key, glob) or fnmatchcase(key, f"{glob}.*") for glob in globs)
