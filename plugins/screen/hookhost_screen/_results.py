"""Passes every copy of a result's content through the `redact` hooks."""

import json
from typing import Any

from hookhost import Host, Result

# Media would be corrupted by a chance match, and the other two say how to read the block.
_OPAQUE = ("type", "mimeType", "data", "blob")


def _readable(block: dict[str, Any]) -> Any:
    """What is searched in a block. For plain text, the usual case, that is just its text."""
    if len(block) == 2 and block.get("type") == "text" and isinstance(block.get("text"), str):
        return block["text"]
    return {
        key: _readable(item) if key == "resource" and isinstance(item, dict) else item
        for key, item in block.items()
        if key not in _OPAQUE or not isinstance(item, str)
    }


def _restored(block: dict[str, Any], clean: Any) -> dict[str, Any]:
    if isinstance(clean, str):
        return {"type": "text", "text": clean}
    whole: dict[str, Any] = {key: block[key] for key in _OPAQUE if key in block} | clean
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
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


async def redact_result(host: Host, result: Result) -> Result | None:
    """A clean result, or None if it was clean already."""
    meta = {key: item for key, item in result.meta.items() if not key.startswith("hookhost/")}
    parts = [result.structured_content, meta, *map(_readable, result.content)]
    structured, meta, *clean = redacted = await host.redact(parts)

    # A hook that goes by keys, such as "password", finds nothing in the text copy of the data.
    documents = {}
    for index, block in enumerate(result.content):
        if (data := _document(block)) is None:
            continue
        if data == result.structured_content:
            wanted = structured
        else:
            try:
                data = Result(structured_content=data).structured_content
            except ValueError:  # Too deep for any hook; it was searched as text.
                continue
            wanted = await host.redact(data)
        if wanted != data:
            documents[index] = wanted
    if redacted == parts and not documents:
        return None

    blocks = [_restored(*pair) for pair in zip(result.content, clean, strict=True)]
    for index, wanted in documents.items():
        if wanted != _document(blocks[index]):  # Otherwise the text keeps its layout.
            text = json.dumps(wanted, ensure_ascii=False)
            _holder(blocks[index])["text"] = await host.redact(text)
    return result.replace(content=blocks, structured_content=structured, meta=meta)
