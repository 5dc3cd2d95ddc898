"""Passes every copy of a result's content through the `redact` hooks."""

import json
from typing import Any

from hookhost import Host, Result

# Media would be corrupted by a chance match, and the other two say how to read the block.
_OPAQUE = ("type", "mimeType", "data", "blob")


def _readable(block: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _readable(item) if key == "resource" and isinstance(item, dict) else item
        for key, item in block.items()
        if key not in _OPAQUE or not isinstance(item, str)
    }


def _restored(block: dict[str, Any], clean: dict[str, Any]) -> dict[str, Any]:
    whole = {key: block[key] for key in _OPAQUE if key in block} | clean
    if isinstance(block.get("resource"), dict):
        whole["resource"] = _restored(block["resource"], clean["resource"])
    return whole


def _holder(block: dict[str, Any]) -> dict[str, Any]:
    """The part of a block that has its text, if it has any."""
    return block["resource"] if isinstance(block.get("resource"), dict) else block


def _document(block: dict[str, Any]) -> Any:
    """The data in a block whose text is JSON, or None."""
    text = _holder(block).get("text")
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return Result(structured_content=json.loads(text)).structured_content
    except (ValueError, RecursionError):
        return None


async def redact_result(host: Host, result: Result) -> Result | None:
    """A clean result, or None if it was clean already."""
    meta = {key: item for key, item in result.meta.items() if not key.startswith("hookhost/")}
    readable = [_readable(block) for block in result.content]
    parts = [result.structured_content, meta, readable]
    structured, clean_meta, clean = await host.redact(parts)
    blocks = [_restored(*pair) for pair in zip(result.content, clean, strict=True)]
    changed = [structured, clean_meta, clean] != parts

    # A hook that goes by keys, such as "password", finds nothing in the text copy of the data.
    for original, block in zip(result.content, blocks, strict=True):
        if (data := _document(original)) is None:
            continue
        wanted = structured if data == result.structured_content else await host.redact(data)
        if wanted != data and wanted != _document(block):
            _holder(block)["text"], changed = json.dumps(wanted, ensure_ascii=False), True
    if not changed:
        return None
    return result.replace(content=blocks, structured_content=structured, meta=clean_meta)
