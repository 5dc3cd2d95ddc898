"""Turns a definition that a server sent into a tool."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import mcp_types as types
import pydantic
from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map

from hookhost import Call, HookhostError, Result, Tool

from ._schemas import Checks
from ._settings import Settings
from ._stream import Fault

MAX_NAME = 256
_OPTIONAL = ("title", "description", "outputSchema", "annotations", "icons", "execution", "_meta")

Handler = Callable[[dict[str, Any], Call], Awaitable[Result]]


def offered_name(prefix: str, name: str) -> str:
    """A name that every client takes, the same whatever else the server lists."""
    whole = prefix + re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if len(whole) <= 64:
        return whole
    return f"{whole[:55]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def named_tool(name: str, handler: Handler, **options: Any) -> Tool:
    """A tool whose name need not follow the rules of `Tool`, since a server chose it."""
    tool = Tool("upstream", handler, **options)
    tool.name = name
    return tool


class _WithDefaults(dict[str, Any]):
    """The arguments that guards see. The server gets `sent`, and fills in its own defaults."""

    sent: dict[str, Any]


class ServerTool(Tool):
    """Listed as the server defined it, and checked as far as its schema can be used.

    Results are not held to the output schema: the client decides what to make of them, as it
    would directly. Raises `Fault` for a definition that cannot be offered at all.
    """

    def __init__(self, name: str, given: dict[str, Any], settings: Settings, send: Handler) -> None:
        async def handler(arguments: dict[str, Any], call: Call) -> Result:
            return await send(getattr(arguments, "sent", arguments), call)

        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise Fault(f"its name is not 1 to {MAX_NAME} printable characters")
        self.flaws: list[str] = []
        """The parts of the definition that are not used."""
        definition = self._definition = self._listable(without_our_meta(given))
        definition["name"] = name
        if definition.get("execution", {}).get("taskSupport") == "required":
            raise Fault("it runs only as an MCP task, which hookhost does not pass on")
        schema = given.get("inputSchema")
        try:
            checks = Checks(schema if isinstance(schema, dict) else {})
            super().__init__(
                "upstream",
                handler,
                description=definition.get("description", ""),
                input_schema=checks.schema,
                annotations=definition.get("annotations"),
                read_only=None if settings.trust_annotations else False,
                timeout=settings.timeout,
            )
        except (HookhostError, ValueError, TypeError, RecursionError):
            raise Fault("its definition is malformed or nested too deeply") from None
        self.name, self.input_schema = name, definition["inputSchema"]
        self.output_schema = definition.get("outputSchema")
        self.flaws += [f"inputSchema/{flaw}" for flaw in checks.flaws]
        self.mirrored: Mapping[tuple[str, ...], str] = {}
        """The arguments that a modern server also wants in HTTP headers."""
        if find_invalid_x_mcp_header(self.input_schema):
            self.flaws.append("x-mcp-header")
        else:
            self.mirrored = x_mcp_header_map(self.input_schema)

    def _listable(self, given: dict[str, Any]) -> dict[str, Any]:
        """The definition, less any part for which a client would reject the whole list."""
        kept = {"inputSchema": self._listable_schema(given.get("inputSchema"), "inputSchema")}
        for key in (key for key in _OPTIONAL if given.get(key) is not None):
            try:
                trial = {"name": "", "inputSchema": {}, key: given[key]}
                types.Tool.model_validate(trial, by_name=False, strict=True)
            except pydantic.ValidationError:
                self.flaws.append(key)
            else:
                kept[key] = given[key]
        if kept.get("outputSchema", {}).get("type") == "object":
            kept["outputSchema"] = self._listable_schema(kept["outputSchema"], "outputSchema")
        return kept

    def _listable_schema(self, given: Any, where: str) -> dict[str, Any]:
        schema = dict(given) if isinstance(given, dict) else {}
        if schema.get("type") != "object":
            self.flaws.append(f"{where}/type")
        for key, kind in (("properties", dict), ("required", list), ("$schema", str)):
            if not isinstance(schema.get(key, kind()), kind):
                del schema[key]
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if isinstance(name, str)]
        if "properties" in schema:
            members = schema["properties"].items()
            schema["properties"] = {k: v if isinstance(v, dict) else {} for k, v in members}
        return schema | {"type": "object"}

    def accept(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        seen = _WithDefaults(super().accept(arguments))
        seen.sent = _only(seen, arguments)
        return seen

    def to_json(self) -> dict[str, Any]:
        return dict(self._definition)


def _only(seen: Any, sent: Any) -> Any:
    """The values that guards saw, less those that the caller did not send."""
    if isinstance(seen, dict | list) and isinstance(sent, str):  # It came as JSON text.
        sent = json.loads(sent)
    if isinstance(seen, dict) and isinstance(sent, Mapping):
        return {key: _only(value, sent[key]) for key, value in seen.items() if key in sent}
    if isinstance(seen, list) and isinstance(sent, list | tuple):
        return list(map(_only, seen, sent))
    return seen


def without_our_meta(item: Any) -> Any:
    if not isinstance(item, dict) or not isinstance(meta := item.get("_meta"), dict):
        return item
    # The server's stamp of the modern era would make the client take us for it.
    theirs = ("hookhost/", types.SERVER_INFO_META_KEY)
    return item | {"_meta": {k: v for k, v in meta.items() if not k.startswith(theirs)}}
