"""Whether two definitions say the same. Generators build much of a schema from unordered sets."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

_UNORDERED = ("required", "enum", "type", "anyOf", "oneOf", "allOf")
_NAMED_MEMBERS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA = ("default", "const", "enum", "examples", "_meta")


def same(pinned: str, current: str, unpinned: Sequence[str]) -> bool:
    """`unpinned` has globs of the parts to pass over, such as `TOOL.inputSchema.*.default`."""

    def meaning(value: Any, path: str, role: str) -> Any:
        if isinstance(value, list):
            return [meaning(item, path, role) for item in value]
        if not isinstance(value, dict):
            return int(value) if isinstance(value, float) and value.is_integer() else value
        found = {}
        for key, item in value.items():
            if not any(fnmatchcase(f"{path}.{key}", glob) for glob in unpinned):
                found[key] = meaning(item, f"{path}.{key}", _role_of(key, role))
                if role == "keywords" and key in _UNORDERED and isinstance(item, list):
                    found[key] = sorted(map(_text, found[key]))
        return found

    def whole(text: str) -> str:
        definition = {key: item for key, item in json.loads(text).items() if item is not None}
        return _text(meaning(definition, definition.get("name", ""), "keywords"))

    try:
        return whole(pinned) == whole(current)
    except RecursionError:
        return False


def _role_of(key: str, around: str) -> str:
    """What the keys of an object are. An argument may well be called `default` or `required`."""
    if around != "keywords":
        return "keywords" if around == "names" else "data"
    return "names" if key in _NAMED_MEMBERS else "data" if key in _DATA else "keywords"


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
