"""What a call returns, independent of the MCP SDK."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs

from .values import FrozenDict, freeze

OWN_META = "hookhost/"
ERROR_META = "hookhost/error"
RPC_ERROR_META = "hookhost/rpc_error"
"""On an error result: the code with which an MCP client gets it as a JSON-RPC error."""
INCOMPLETE_META = "hookhost/after_call_failed"

_REQUIRED_TEXT = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
    "resource": (),
}


class Content(FrozenDict):
    """One content block: a frozen dict in MCP's wire form. A string makes a text block."""

    __slots__ = ()

    def __init__(self, block: str | Mapping[str, Any]) -> None:
        if isinstance(block, str):
            dict.__init__(self, type="text", text=freeze(block))
            return
        fields = freeze(block)
        kind = fields.get("type") if isinstance(fields, dict) else None
        if not isinstance(kind, str) or kind not in _REQUIRED_TEXT:
            raise ValueError(f"a content block needs a type out of {', '.join(_REQUIRED_TEXT)}")
        for name in _REQUIRED_TEXT[kind]:
            if not isinstance(fields.get(name), str):
                raise ValueError(f"a content block of type {kind} needs a string {name!r}")
        if kind == "resource" and not isinstance(fields.get("resource"), dict):
            raise ValueError("a content block of type resource needs an object 'resource'")
        dict.__init__(self, fields)

    @property
    def type(self) -> str:
        """`text`, `image`, `audio`, `resource` or `resource_link`."""
        return str(self["type"])

    @property
    def text(self) -> str:
        """The text of a text block, and "" for any other."""
        return str(self["text"]) if self["type"] == "text" else ""


def _blocks(content: str | Iterable[str | Mapping[str, Any]]) -> tuple[Content, ...]:
    if isinstance(content, str):
        return (Content(content),)
    if type(content) is not tuple and isinstance(content, Mapping):
        raise ValueError("content is a string or a list of blocks; a dict is structured_content")
    return tuple([block if type(block) is Content else Content(block) for block in content])


def _meta(value: Mapping[str, Any]) -> Any:
    meta = freeze(value)
    if not isinstance(meta, dict) or not isinstance(meta.get(ERROR_META, {}), dict):
        raise ValueError(f"meta must be a dict, and so must its {ERROR_META!r}")
    return meta


@attrs.frozen
class Result:
    """The answer to a call, frozen all the way down.

    `content` may be given as a string, or as a list of strings and blocks.
    """

    content: tuple[Content, ...] = attrs.field(default=(), converter=_blocks)
    structured_content: Any = attrs.field(default=None, converter=freeze, kw_only=True)
    is_error: bool = attrs.field(default=False, converter=bool, kw_only=True)
    meta: Mapping[str, Any] = attrs.field(default=FrozenDict(), converter=_meta, kw_only=True)

    @property
    def text(self) -> str:
        """All text blocks, one to a line."""
        return "\n".join(block.text for block in self.content if block.type == "text")

    @property
    def error_code(self) -> str | None:
        """Why the call failed or was refused, such as `denied`; None for a success."""
        code: str | None = self.meta.get(ERROR_META, {}).get("code")
        return code

    def replace(self, **changes: Any) -> Self:
        """A copy with the named fields changed."""
        kept = {
            "content": self.content,
            "structured_content": self.structured_content,
            "is_error": self.is_error,
            "meta": self.meta,
        }
        return type(self)(**kept | changes)

    def to_json(self) -> dict[str, Any]:
        """The wire form: an MCP `CallToolResult`."""
        wire: dict[str, Any] = {"content": list(self.content), "isError": self.is_error}
        if self.structured_content is not None:
            wire["structuredContent"] = self.structured_content
        if self.meta:
            wire["_meta"] = self.meta
        return wire

    @classmethod
    def from_json(cls, wire: Any) -> Self:
        """Read a `CallToolResult` that came from outside, dropping any `hookhost/` meta keys.

        Raises ValueError when it is malformed.
        """
        if not isinstance(wire, Mapping):
            raise ValueError("a tool result must be an object")
        content, meta = wire.get("content") or [], wire.get("_meta") or {}
        if not isinstance(content, list) or not all(isinstance(b, Mapping) for b in content):
            raise ValueError("the content of a tool result must be a list of objects")
        if not isinstance(meta, Mapping):
            raise ValueError("the _meta of a tool result must be an object")
        return cls(
            content,
            structured_content=wire.get("structuredContent"),
            is_error=wire.get("isError"),
            meta={key: item for key, item in meta.items() if not key.startswith(OWN_META)},
        )


def as_result(value: Any) -> Result:
    """Turn what a tool returned into a result. Data goes out both structured and as text."""
    if isinstance(value, Result):
        return value
    if value is None or isinstance(value, str):
        return Result(() if value is None else value)
    data = freeze(value)
    structured = data if isinstance(data, dict) else {"result": data}
    return Result(json.dumps(data, ensure_ascii=False), structured_content=structured)


def error_result(code: str, message: str, plugin: str, retry_after: float | None = None) -> Result:
    """A failure as text alone: clients that see structured content hide the text."""
    detail: dict[str, Any] = {"code": code, "plugin": plugin}
    if retry_after is not None:
        detail["retry_after"] = retry_after
    return Result(f"{code}: {message}", is_error=True, meta={ERROR_META: detail})
