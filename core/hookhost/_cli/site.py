"""What `hookhost doctor` says under a site config. It shows no value, as any may be a secret."""

import os
import sys
from collections.abc import Iterator

from .._config.layer import Layer
from .._config.layers import Layers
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
        cause = "The site names no store, so a user can leave its log and its freezes behind."
        yield "site", Finding("warning", cause, "Its keeper can set [host] store.")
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
    elif os.environ.get("HOOKHOST_RECEIPT_DB") and site.is_free("host.store", site.user):
        origins["host.store"] = "HOOKHOST_RECEIPT_DB"
    keys: dict[tuple[str, str], list[str]] = {}
    for key, origin in sorted(origins.items()):
        keys.setdefault((key.rpartition(".")[0], origin), []).append(key)
    for (_, origin), found in keys.items():
        yield f"{', '.join(found)}: from {origin}"
    yield "Every other setting has its default."
