"""What a policy can reach for one tool and action, and the Cedar schema that says so."""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ._cedar import WEEKDAYS
from ._names import RESOURCE_OF, TYPES
from ._request import MARKS, Request

Steps = tuple[str, ...]
_OF_JSON = {"string": "String", "integer": "Long", "boolean": "Boolean"}
_OF_PYTHON = {str: "string", int: "integer", bool: "boolean"}
_HINTS = ("read_only", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
ALWAYS_OF_A_TOOL = {"name": "string", "provider": "string", **dict.fromkeys(_HINTS, "boolean")}
_KEYWORDS: dict[str, Any] = {"properties": Mapping, "required": list, "enum": list}
_MAX_REFS = 16


class Shape:
    """A JSON Schema, read only as far as a policy looks into it.

    Beside JSON's types it has `datetime`, `decimal` and `Tool`.
    """

    def __init__(self, schema: Any, root: Any = None, *, decimals: bool = False) -> None:
        self._root, self._decimals = schema if root is None else root, decimals
        # Another server's schema can be flawed in any way.
        found = _plain(schema, self._root).items()
        self._schema = {k: v for k, v in found if isinstance(v, _KEYWORDS.get(k, object))}

    @functools.cached_property
    def values(self) -> list[Any] | None:
        """All that it can be, if that is a list."""
        return [self._schema["const"]] if "const" in self._schema else self._schema.get("enum")

    @functools.cached_property
    def type(self) -> str | None:
        """None where values of several Cedar types fit, which no Cedar schema can say."""
        given = self._schema.get("type") or [_OF_PYTHON.get(type(v)) for v in self.values or ()]
        kinds = set(map(str, given if isinstance(given, list) else [given])) - {"null"}
        kind = kinds.pop() if len(kinds) == 1 else None
        if self._decimals and kind in ("integer", "number"):
            return "decimal"
        if kind == "array":
            return None if self.item.type in (None, "object") else kind
        if kind == "object":
            return kind if "properties" in self._schema else None
        return kind if kind in (*_OF_JSON, "datetime", "Tool") else None

    @property
    def is_open(self) -> bool:
        """Whether it may have other fields than `names`."""
        more = "additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "if"
        return self.type is None or any(self._schema.get(key, False) is not False for key in more)

    @property
    def names(self) -> list[str]:
        return list(self._schema.get("properties") or ())

    @property
    def item(self) -> "Shape":
        item = _plain(self._schema.get("items"), self._root)
        is_nested = "array" in str(item.get("type"))  # Perhaps without end.
        return Shape({} if is_nested else item, self._root, decimals=self._decimals)

    def field(self, name: str) -> "Shape | None":
        """None if it cannot have that field."""
        found = (self._schema.get("properties") or {}).get(name)
        if found is None and not self.is_open:
            return None
        if isinstance(found, Shape):
            return found
        return Shape(found or {}, self._root, decimals=self._decimals)

    def at(self, steps: Steps) -> "Shape | None":
        shape: Shape | None = self
        for name in steps:
            shape = shape and shape.field(name)
        return shape

    def cedar(self, paths: Iterable[Steps]) -> dict[str, Any]:
        """Its Cedar type, with only the fields that lie on these paths."""
        match self.type:
            case "array":
                return {"type": "Set", "element": self.item.cedar(())}
            case "datetime" | "decimal":
                return {"type": "Extension", "name": self.type}
            case "Tool":
                return {"type": "Entity", "name": "Tool"}
            case "object":
                return self.record(paths)
        return {"type": _OF_JSON.get(self.type or "", "String")}

    def record(self, paths: Iterable[Steps]) -> dict[str, Any]:
        paths, attributes = list(filter(None, paths)), {}
        for name in sorted({path[0] for path in paths}):
            if field := self.field(name):
                # A call has its defaults filled in.
                given = field._schema.get("default") is not None or name not in self.names
                required = given or name in self._schema.get("required", ())
                inner = [path[1:] for path in paths if path[0] == name]
                attributes[name] = {**field.cedar(inner), "required": required}
        return {"type": "Record", "attributes": attributes}


def _plain(schema: Any, root: Any) -> Mapping[str, Any]:
    """Without the `$ref`, or the choice of null, that is often wrapped around a schema."""
    for _ in range(_MAX_REFS):
        if not isinstance(schema, Mapping):
            break
        key = next((key for key in ("$ref", "anyOf", "oneOf", "allOf") if key in schema), "")
        if key == "$ref":
            inner = root
            for step in str(schema[key]).split("/")[1:]:
                inner = inner.get(step) if isinstance(inner, Mapping) else None
        else:
            given = schema[key] if isinstance(schema.get(key), list) else []
            options = [each for each in given if each != {"type": "null"}]
            if len(options) != 1 or "properties" in schema:
                return schema
            [inner] = options
        rest = {name: value for name, value in schema.items() if name != key}
        schema = {**inner, **rest} if isinstance(inner, Mapping) else None
    return {}


def _object(fields: Mapping[str, Any], kind: str = "object") -> dict[str, Any]:
    typed = {k: {"type": v} if isinstance(v, str) else v for k, v in fields.items()}
    return {"type": kind, "properties": typed, "required": list(typed)}


def variables(action: str, tool: Request, input_schema: Mapping[str, Any]) -> Shape:
    """`principal`, `resource` and `context`, as the fields of one shape."""
    given: dict[str, Any] = {
        name: _OF_PYTHON.get(type(value), {}) for name, value in tool.annotations.items()
    }
    resource = of_tool = _object(given | ALWAYS_OF_A_TOOL, "Tool")
    context = {
        "arguments": Shape(input_schema),
        "decimals": Shape(input_schema, decimals=True),
        "now": "datetime",
        "hour": {"enum": list(range(24))},
        "weekday": {"enum": list(WEEKDAYS)},
        "session": _object(dict.fromkeys(MARKS, "boolean")),
        "tool": of_tool,
    }
    if action == "run":
        context |= {"line": "string", "words": {"type": "array", "items": {"type": "string"}}}
    if action != "call":
        from ._effects import attributes_of

        facts = attributes_of(RESOURCE_OF[action])
        resource = _object({name: _OF_PYTHON[kind] for name, kind in facts.items()})
    principal = _object({"name": "string"})
    return Shape(
        _object({"principal": principal, "resource": resource, "context": _object(context)})
    )


def cedar_schema(action: str, shape: Shape, paths: Iterable[Steps]) -> str:
    """A schema in which only this action applies, with what lies on these paths."""
    paths = list(paths)

    def record(*starts: Steps) -> dict[str, Any]:
        inside = [path[len(s) :] for s in starts for path in paths if path[: len(s)] == s]
        return (shape.at(starts[0]) or Shape({})).record(inside)

    types: dict[str, Any] = {name: {} for name in TYPES if name != "Action"}
    types["Actor"] = {"memberOfTypes": ["Group"], "shape": record(("principal",))}
    types["Path"] = {"memberOfTypes": ["Path"]}
    if action == "call":
        types["Tool"] = {"shape": record(("resource",), ("context", "tool"))}
    else:
        types["Tool"] = {"shape": record(("context", "tool"))}
        types[RESOURCE_OF[action]]["shape"] = record(("resource",))
    applies = {"principalTypes": ["Actor"], "resourceTypes": [RESOURCE_OF[action]]}
    actions: dict[str, Any] = {name: {} for name in RESOURCE_OF}
    actions[action] = {"appliesTo": {**applies, "context": record(("context",))}}
    return json.dumps({"": {"entityTypes": types, "actions": actions}})
