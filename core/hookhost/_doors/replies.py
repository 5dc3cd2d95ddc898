"""Tools, results and errors in the form that each version of MCP wants."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import mcp_types as types
import pydantic
from mcp.shared.exceptions import MCPError
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from .._model.result import RPC_ERROR_META, Result
from .._model.text import printable
from .._model.tool import Tool

_log = logging.getLogger("hookhost")
REFUSED = -31000
"""The error code of a read or a prompt that was refused, or that failed on our side."""


def tool_list(tools: Iterable[Tool], version: str) -> dict[str, Any]:
    """The tool list. One tool that the SDK rejects would cost the whole list, so it is left out."""
    envelope = types.ListToolsResult(tools=[]).model_dump(by_alias=True, exclude_none=True)
    listed = []
    for tool in (tool for tool in tools if tool.listed):
        wire = tool.to_json()
        old = version not in MODERN_PROTOCOL_VERSIONS
        if old and tool.output_schema and tool.output_schema.get("type") != "object":
            del wire["outputSchema"]
        try:
            serialize_server_result("tools/list", version, {**envelope, "tools": [wire]})
        except pydantic.ValidationError as error:
            where = printable(".".join(map(str, error.errors()[0]["loc"][2:])))
            _log.warning("Tool %s is not listed: MCP %s rejects its %s.", tool.name, version, where)
        else:
            listed.append(wire)
    return {**envelope, "tools": listed}


def is_plain_text(block: Mapping[str, Any]) -> bool:
    return len(block) == 2 and block["type"] == "text"


def tool_result(result: Result, modern: bool) -> dict[str, Any]:
    wire = result.to_json()
    if modern:
        wire["resultType"] = "complete"
    elif not isinstance(result.structured_content, dict | None):
        # Before 2026-07-28, structuredContent must be an object.
        wire["structuredContent"] = {"result": result.structured_content}
    return wire


def protocol_error(result: Result) -> MCPError:
    """An error result, for a client that expects a JSON-RPC error."""
    meta = {key: value for key, value in result.meta.items() if key != RPC_ERROR_META}
    data = (
        (result.structured_content or {}).get("data", {}) if RPC_ERROR_META in result.meta else {}
    )
    ours = types.INVALID_PARAMS if result.error_code == "invalid_arguments" else REFUSED
    code = result.meta.get(RPC_ERROR_META, ours)
    return MCPError(code, result.text, {**data, "_meta": meta} if isinstance(data, dict) else data)
