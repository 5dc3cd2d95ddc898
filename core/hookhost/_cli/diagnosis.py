"""Makes a host as a start would, and reports each fault where a start would stop."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import attrs

from .._config.file import STORE_VARIABLE, ConfigFile, config_path
from .._config.layer import Layer
from .._config.settings import Config
from .._config.variables import variables_in
from .._host.host import Host
from .._model.errors import Finding, HookhostError
from .._plugins.selection import Faults, select_plugins
from .._runtime.streams import claim_stdout
from .helpers import named_config

if TYPE_CHECKING:
    from .._config.layers import Layers

Report = Callable[[str, Finding, bool], object]
_AGAIN = "Correct that and run `hookhost doctor` again."


class _Reported(Faults):
    def __init__(self, report: Report) -> None:
        self._report = report

    def problem(self, check: str, error: HookhostError) -> None:
        self.any_problem = True
        self._report(check, Finding("problem", str(error), _AGAIN), True)

    def warning(self, check: str, message: str, fix: str) -> None:
        self._report(check, Finding("warning", message, fix), False)


def diagnose(config: str | None, enable: Sequence[str], report: Report) -> Host | None:
    """A host with the plugins that load, or None if the config does not say where its store is.

    Now and while that host starts, `report(check, finding, stops_the_start)` gets what is found,
    and nothing is raised. A host with a fault takes no calls.
    """
    from .._config.http import HttpSettings  # Late, since every command imports this file.

    claim_stdout()
    logging.getLogger("hookhost.site").setLevel(logging.ERROR)  # They are among the findings.
    named, faults, file = named_config(config), _Reported(report), ConfigFile.load({}, site=False)
    with faults.checking("config"):
        file = ConfigFile.load(named, enable)
        found = file.path or f"None at {config_path(named)[0]}, so the defaults apply."
        report("config", Finding("ok", str(found)), False)
        if file.user.is_empty:
            faults.warning("config", "It is empty.", "Restore it, or leave a comment in it.")
        if file.path is None and os.path.isfile("hookhost.toml"):
            cause = "The hookhost.toml in this folder is not read: a cloned one could be anybody's."
            faults.warning("config", cause, "Name it with --config.")
        host = Host(select_plugins(Config.resolve(file), faults=faults))
        for check, finding in _site_findings(file.site, host) if file.site else ():
            report(check, finding, False)
        try:
            host.read_settings("host.http", HttpSettings)
        except HookhostError as error:  # It stops only `serve --http`.
            report("config", Finding("problem", str(error), _AGAIN), False)
        return host
    with faults.checking("plugins"):  # Their faults are worth knowing all the same.
        user = attrs.evolve(file.user, tables=file.user.tables | {"host": {}})
        defaults = Config.resolve(ConfigFile(user.tables, user, file.source))
        Host(select_plugins(attrs.evolve(defaults, store=None), faults=faults))
    return None


def _site_findings(site: "Layers", host: Host) -> Iterator[tuple[str, Finding]]:
    """They show no value, as any may be a secret."""
    from .._config.site_store import last_store

    for layer in site.sites:
        yield "site", Finding("ok", f"{layer.path}, {layer.digest}")
        if sys.platform != "win32" and layer.path and layer.path.stat().st_mode & 0o022:
            cause = f"Others than its owner can write {layer.path}."
            yield "site", Finding("warning", cause, "Give it to root, with the mode 644.")
        if names := sorted(set(variables_in(layer.tables))):
            cause = f"{layer.path} leaves values to whoever sets {', '.join(names)}."
            yield "site", Finding("ok", cause)
    if not site.layer_of("host.store"):
        yield "site", Finding("ok", "It names no store, so limits and the log are in the user's.")
    elif (own := last_store(host.data_dir)).exists() and own != host.store.path:
        cause = f"The site's store is used, not {own}. No freeze, token or consent there counts."
        yield "site", Finding("warning", cause, "Make those that you need again.")
    for table in ("commands", "upstream"):
        tools = site.user.tables.get(table, {})
        adds = any(not site.layer_of(f"{table}.{name}") for name in tools)
        if adds and site.layer_of(table) and not site.is_closed(table, site.user):
            cause = f"The user adds to [{table}]. Site rules that name a tool do not cover those."
            fix = f'Write rules about effects, or add "{table}" to [site] closed.'
            yield "site", Finding("warning", cause, fix)
    for text in site.ignored:
        yield (
            "site",
            Finding("warning", text, "Remove it, or ask the site's administrator to allow it."),
        )
    for line in _origins(site, host):
        yield "settings", Finding("ok", line)


def _origins(site: "Layers", host: Host) -> Iterator[str]:
    def name(layer: Layer) -> str:
        return f"the site config {layer.path}" if layer in site.sites else str(layer.path)

    origins = {key: " and ".join(map(name, layers)) for key, layers in site.origins.items()}
    is_ignored = ("host.store", STORE_VARIABLE) in site.ignored.values()
    if host.dev:
        origins["host.store"] = "HOOKHOST_DEV"
    elif os.environ.get(STORE_VARIABLE) and not is_ignored:
        origins["host.store"] = STORE_VARIABLE
    keys: dict[tuple[str, str], list[str]] = {}
    for key, origin in sorted(origins.items()):
        keys.setdefault((key.rpartition(".")[0], origin), []).append(key)
    for (_, origin), found in keys.items():
        yield f"{', '.join(found)}: from {origin}"
    yield "Every other setting has its default."
