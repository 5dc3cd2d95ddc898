"""What `hookhost doctor` says under a site config. It shows no value, as any may be a secret."""

import os
import sys
from collections.abc import Iterator

from .._config.layer import Layer
from .._config.layers import Layers
from .._config.site_store import VARIABLE, last_store
from .._config.variables import variables_in
from .._host.host import Host
from .._model.errors import Finding


def site_findings(site: Layers, host: Host) -> Iterator[tuple[str, Finding]]:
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
        yield "site", Finding("warning", text, "Remove it, or ask the site's keeper to allow it.")
    for line in _origins(site, host):
        yield "settings", Finding("ok", line)


def _origins(site: Layers, host: Host) -> Iterator[str]:
    def name(layer: Layer) -> str:
        return f"the site config {layer.path}" if layer in site.sites else str(layer.path)

    origins = {key: " and ".join(map(name, layers)) for key, layers in site.origins.items()}
    if host.dev:
        origins["host.store"] = "HOOKHOST_DEV"
    elif os.environ.get(VARIABLE) and ("host.store", VARIABLE) not in site.ignored.values():
        origins["host.store"] = VARIABLE
    keys: dict[tuple[str, str], list[str]] = {}
    for key, origin in sorted(origins.items()):
        keys.setdefault((key.rpartition(".")[0], origin), []).append(key)
    for (_, origin), found in keys.items():
        yield f"{', '.join(found)}: from {origin}"
    yield "Every other setting has its default."
