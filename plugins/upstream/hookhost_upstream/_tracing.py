"""Gives a request to a server its client span, where the telemetry plugin is on."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from ._settings import Settings
from ._stream import Fault

KEYS = ("traceparent", "tracestate")
_TARGETS = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}


def of_server(name: str, settings: Settings) -> dict[str, Any]:
    """The attributes that all requests to one server share."""
    if not settings.url:
        return {"hookhost.upstream": name, "network.transport": "pipe"}
    url = urlsplit(settings.url)
    return {
        "hookhost.upstream": name,
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "server.address": url.hostname,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


def of_request(method: str, params: Mapping[str, Any], number: int, version: str) -> dict[str, Any]:
    found = {
        "mcp.method.name": method,
        "mcp.protocol.version": version,
        "jsonrpc.request.id": str(number),
    }
    if method in _TARGETS:
        found[_TARGETS[method]] = params["name"][:128]
    if method == "tools/call":
        found["gen_ai.operation.name"] = "execute_tool"
    return found


@contextlib.contextmanager
def span(telemetry: Any, attributes: dict[str, Any]) -> Iterator[Mapping[str, str]]:
    """Yields the trace context to send. A failure is named by its kind, and never by its text."""
    with telemetry.client_span(attributes) as carrier:
        try:
            yield carrier
        except asyncio.CancelledError:
            attributes["error.type"] = "cancelled"
            raise
        except Fault as fault:
            attributes["error.type"] = str(fault.status or "connection_error")
            if fault.error is not None:
                code = str(fault.error.code)[:20]
                attributes["error.type"] = attributes["rpc.response.status_code"] = code
            raise
