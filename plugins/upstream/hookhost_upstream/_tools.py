"""Turns a definition that a server sent into a tool, and its reply into a result."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map

from hookhost import Call, HookhostError, Result, Tool

from ._pins import digest
from ._settings import Settings
from ._stream import Fault

MAX_DEFINITION = 2**18
_PASSED_ON = ("title", "icons", "_meta")

Forward = Callable[["Offer", dict[str, Any], Call], Awaitable[Result]]


def offered_name(prefix: str, name: str) -> str:
    """A name that every client takes, the same whatever else the server lists."""
    whole = prefix + re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if len(whole) <= 64:
        return whole
    return f"{whole[:55]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def canonical(definition: dict[str, Any]) -> str:
    try:
        text = json.dumps(definition, sort_keys=True)
    except RecursionError:
        raise Fault("its definition is nested too deeply") from None
    if len(text) > MAX_DEFINITION:
        raise Fault(f"its definition is over {MAX_DEFINITION >> 10} KiB")
    return text


class Offer:
    """One version of one tool. Raises `Fault` for a definition that cannot be offered."""

    def __init__(
        self, name: str, definition: dict[str, Any], settings: Settings, forward: Forward
    ) -> None:
        self.name, self.own_name, self.text = name, definition["name"], canonical(definition)
        self.digest = digest(self.text)

        async def handler(arguments: dict[str, Any], call: Call) -> Result:
            return await forward(self, arguments, call)

        try:
            self.tool = _make_tool(name, _without_our_meta(definition), settings, handler)
        except HookhostError as error:
            raise Fault(str(error).rstrip(".")) from None
        except (ValueError, RecursionError):
            raise Fault("its definition is malformed") from None
        if reason := find_invalid_x_mcp_header(self.tool.input_schema):
            raise Fault(reason)
        self.mirrored = x_mcp_header_map(self.tool.input_schema)


def _make_tool(name: str, given: dict[str, Any], settings: Settings, handler: Any) -> Tool:
    parsed = types.Tool.model_validate(given, by_name=False, strict=True)
    if parsed.execution and parsed.execution.task_support == "required":
        raise Fault("it runs only as an MCP task, which hookhost does not pass on")
    return Tool(
        name,
        handler,
        description=parsed.description or "",
        input_schema=parsed.input_schema,
        output_schema=parsed.output_schema,
        annotations=given.get("annotations"),
        read_only=None if settings.trust_annotations else False,
        timeout=settings.timeout,
        extra={key: given[key] for key in _PASSED_ON if given.get(key) is not None},
    )


def _without_our_meta(item: Any) -> Any:
    if not isinstance(item, dict) or not isinstance(meta := item.get("_meta"), dict):
        return item
    # The server's stamp of the modern era would make the client take us for it.
    theirs = ("hookhost/", types.SERVER_INFO_META_KEY)
    return item | {"_meta": {k: v for k, v in meta.items() if not k.startswith(theirs)}}


def read_result(reply: dict[str, Any]) -> Result:
    """Raises `Fault` for what a client would not accept, so that the record says so too."""
    try:
        if reply.get("resultType", "complete") != "complete":
            raise ValueError
        if "content" not in reply and "structuredContent" in reply:
            reply = {**reply, "content": []}
        types.CallToolResult.model_validate(reply, by_name=False, strict=True)
        blocks = [_without_our_meta(block) for block in reply["content"]]
        for block in blocks:
            if block.get("type") == "resource":
                block["resource"] = _without_our_meta(block["resource"])
        return Result.from_json(_without_our_meta(reply) | {"content": blocks})
    except ValueError:
        raise Fault("sent a malformed result") from None
