"""A tool's output as a `Result` for the filters, and the filtered result in the client's shape."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from hookhost import Result

# Where built-in tools put the text that the model reads.
_TEXTS = [
    tuple(path.split("."))
    for path in ("stdout", "stderr", "file.content", "content", "result", "output")
]
# These say which shape the rest has. The client ignores a replacement that lacks them.
_SHAPE = ("type", "mode", "status", "cellType", "edit_mode")


class Output:
    """Its texts become content blocks, and all else in it is the structured content."""

    def __init__(self, value: Any, *, failed: bool = False, status_unknown: bool = False) -> None:
        self.status_unknown = status_unknown
        """Whether the tool may have failed without the client's saying so."""
        try:
            self._read(value, failed)
        except (ValueError, RecursionError):  # Nested too deeply for a result, but not for text.
            self._read(json.dumps(value, ensure_ascii=False), failed)

    def _read(self, value: Any, failed: bool) -> None:
        self._value = value
        self._places = [path for path in _TEXTS if isinstance(_at(value, path), str)]
        if isinstance(value, str) or value is None:
            self.result = Result(value or (), is_error=failed)
        elif _is_blocks(value):
            self.result = Result(value, is_error=failed)
        elif isinstance(value, dict) and _is_blocks(value.get("content")):
            rest = {key: item for key, item in value.items() if key != "content"}
            self.result = Result(value["content"], structured_content=rest, is_error=failed)
        else:
            rest = _with(value, dict.fromkeys(self._places + self._encoded(), ""))
            texts = [_at(value, path) for path in self._places]
            self.result = Result(texts, structured_content=rest, is_error=failed)

    def _encoded(self) -> list[tuple[str, ...]]:
        """An image or a PDF, which a filter of text could only spoil."""
        return [("file", "base64")] if _at(self._value, ("file", "base64")) else []

    def differs_from(self, filtered: Result) -> bool:
        def shown(result: Result) -> object:
            return result.content, result.structured_content, result.is_error

        return shown(filtered) != shown(self.result)

    def shaped(self, filtered: Result) -> Any:
        """The filtered result in the shape that the output had."""
        value, rest = self._value, filtered.structured_content
        if isinstance(value, str) or value is None:
            return filtered.text
        if _is_blocks(value):
            return list(filtered.content)
        if isinstance(value, dict) and _is_blocks(value.get("content")):
            rest = rest if isinstance(rest, dict) else _emptied(value)
            return {**rest, "content": list(filtered.content)}
        texts = [block.text for block in filtered.content if block.type == "text"]
        if len(texts) != len(self._places):
            texts = [filtered.text, *[""] * len(self._places)]
        changes = dict(zip(self._places, texts, strict=False))
        if rest is None:  # A filter has withheld the result, or written a new one.
            if self._places:  # Other objects are optional, and may not be valid once emptied.
                needed = {path[0] for path in self._places}
                value = {k: v for k, v in value.items() if k in needed or not isinstance(v, dict)}
            return _with(_emptied(value), changes)
        return _with(rest, changes | {path: _at(value, path) for path in self._encoded()})


def _is_blocks(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(block, dict)
        and isinstance(block.get("text" if block.get("type") == "text" else "type"), str)
        for block in value
    )


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _with(value: Any, changes: Mapping[tuple[str, ...], str]) -> Any:
    value = copy.deepcopy(value)
    for path, text in changes.items():
        if isinstance(holder := _at(value, path[:-1]), dict):
            holder[path[-1]] = text
    return value


def _emptied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _SHAPE else _emptied(item) for key, item in value.items()}
    return type(value)() if isinstance(value, str | list) else value
