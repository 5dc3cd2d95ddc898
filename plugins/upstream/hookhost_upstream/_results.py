"""A server's replies as results that filters can work on, and those results as replies again.

Each `of_` function raises `Fault` for what a client would not accept, so that the record says so.
"""

from collections.abc import Mapping
from typing import Any

import mcp_types as types
import pydantic

from hookhost import Result

from ._stream import Fault
from ._tools import without_our_meta

_ROLE = "hookhost/role"


def _result(reply: dict[str, Any], model: type[pydantic.BaseModel], blocks: Any) -> Result:
    try:
        if reply.get("resultType", "complete") != "complete":
            raise ValueError
        model.model_validate(reply, by_name=False, strict=True)
        content = [without_our_meta(block) for block in blocks()]
        for block in content:
            if block.get("type") == "resource":
                block["resource"] = without_our_meta(block["resource"])
        return Result.from_json(without_our_meta(reply) | {"content": content})
    except ValueError:
        raise Fault("sent a malformed result") from None


def of_tool(reply: dict[str, Any]) -> Result:
    if reply.get("content") is None and "structuredContent" in reply:
        reply = {**reply, "content": []}
    if reply.get("isError", False) is None:
        del reply["isError"]
    return _result(reply, types.CallToolResult, lambda: reply["content"])


def of_resource(reply: dict[str, Any]) -> Result:
    def blocks() -> list[Any]:
        return [{"type": "resource", "resource": part} for part in reply["contents"]]

    return _result(reply, types.ReadResourceResult, blocks)


def of_prompt(reply: dict[str, Any]) -> Result:
    def blocks() -> list[Any]:
        return [{**message["content"], _ROLE: message["role"]} for message in reply["messages"]]

    about = {"description": reply["description"]} if reply.get("description") is not None else None
    return _result(reply, types.GetPromptResult, blocks).replace(structured_content=about)


def of_error(code: int, message: str, data: Any) -> Result:
    """Raises ValueError if the data is nested too deeply."""
    about = None if data is None else {"data": data}
    detail = {"hookhost/rpc_error": code, "hookhost/error": {"code": "upstream_error"}}
    return Result(message, structured_content=about, is_error=True, meta=detail)


def as_resource(result: Result, uri: str) -> dict[str, Any]:
    """Text that a filter has put in becomes one more part."""
    parts = [b for b in result.content if b.type in ("resource", "text")]
    contents = [block.get("resource") or {"uri": uri, "text": block.text} for block in parts]
    return {"contents": contents, **_meta(result)}


def as_prompt(result: Result) -> dict[str, Any]:
    messages = [
        {"role": block.get(_ROLE, "user"), "content": {k: block[k] for k in block if k != _ROLE}}
        for block in result.content
    ]
    return {**(result.structured_content or {}), "messages": messages, **_meta(result)}


def _meta(result: Result) -> Mapping[str, Any]:
    return {"_meta": result.meta} if result.meta else {}
