"""Shows hooks a function tool's output as the model would get it, and carries changes back."""

import contextlib
import json
import re
from typing import Any

import pydantic
from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from pydantic_core import to_jsonable_python

from hookhost import Content, Result

_Part = ToolOutputText | ToolOutputImage | ToolOutputFileContent
_PART = pydantic.TypeAdapter[_Part](_Part)
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


class Output:
    """What a tool returned. `as_json` says that the SDK sends it as JSON, not as `str(value)`."""

    def __init__(self, value: Any, failed: bool, as_json: bool) -> None:
        self._value = value
        self._parts = _parts(value)
        content = list(map(_block, self._parts)) or _text(value, as_json)
        self.result = Result(content, is_error=failed)

    def after(self, filtered: Result) -> Any:
        """The tool's own object if no hook changed it, so that the application still gets that."""
        if filtered.content == self.result.content:
            return self._value
        if not self._parts:
            return filtered.text
        kept = list(zip(self.result.content, self._parts, strict=True))
        return [
            next((part for before, part in kept if before == block), None) or _part(block)
            for block in filtered.content
        ] or ""


def _parts(value: Any) -> list[_Part]:
    """The SDK's typed outputs, if the value is one or a list of nothing else."""
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(i, _Part) or (isinstance(i, dict) and "type" in i) for i in items):
        with contextlib.suppress(pydantic.ValidationError):
            return [_PART.validate_python(item) for item in items]
    return []


def _text(value: Any, as_json: bool) -> str:
    if isinstance(value, str):
        return value
    if as_json:
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
    with contextlib.suppress(TypeError, ValueError):  # Filters know JSON better than Python's repr.
        if str(json.loads(text := json.dumps(value, ensure_ascii=False))) == str(value):
            return text
    return str(value)


def _block(part: _Part) -> Content:
    if isinstance(part, ToolOutputText):
        return Content(part.text)
    if isinstance(part, ToolOutputImage):
        if inline := _DATA_URL.fullmatch(part.image_url or ""):
            return Content({"type": "image", "mimeType": inline[1], "data": inline[2]})
        resource = {"uri": part.image_url or part.file_id}
    else:
        resource = {"uri": part.file_url or part.filename or part.file_id or "file"}
        if part.file_data:
            inline = _DATA_URL.fullmatch(part.file_data)
            resource |= (
                {"mimeType": inline[1], "blob": inline[2]} if inline else {"blob": part.file_data}
            )
    return Content({"type": "resource", "resource": resource})


def _part(block: Content) -> _Part:
    if block.type == "image":
        return ToolOutputImage(image_url=f"data:{block['mimeType']};base64,{block['data']}")
    return ToolOutputText(text=block.text if block.type == "text" else json.dumps(block))
