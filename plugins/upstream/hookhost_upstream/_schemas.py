"""Makes a schema that we can check arguments with out of whatever a server sent.

Real schemas come from many generators and drafts, and are often slightly wrong. Each keyword is
carried over to JSON Schema 2020-12 if it is sound, and is otherwise dropped and reported. Dropping
one only ever accepts more, and the server still checks its own arguments.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

_ONE_SCHEMA = {"items", "additionalProperties", "propertyNames", "contains", "then", "else"}
_NEGATING = {"not", "if"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_TABLES = {"properties", "patternProperties", "dependentSchemas"}
_PLAIN = {
    *("type", "enum", "const", "required", "dependentRequired", "pattern", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    "minContains",
}
_UNICODE_CLASS = re.compile(r"\\[wdsb]", re.IGNORECASE)


def _is_sound(keyword: str, value: Any) -> bool:
    if keyword == "type" and value in ("string", "object", "array", "integer", "number", "boolean"):
        return True
    try:
        jsonschema_rs.Draft202012Validator({keyword: value})
    except ValueError:
        return False
    return True


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            yield from _objects(child)


class Checks:
    """`schema` is what is left, and `flaws` names each part that could not be used."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._root = given
        self.flaws: list[str] = []
        self._loosened = 0
        self._targets: list[Any] = []
        self._numbers: dict[int, int] = {}
        """For the `id` of each target of a reference, its place in `_targets`."""
        top = self._convert(given, "")
        definitions: dict[str, Any] = {}
        while (number := len(definitions)) < len(self._targets):
            definitions[str(number)] = self._convert(self._targets[number], "$defs")
        self.schema: dict[str, Any] = {**top, "type": "object", "$defs": definitions}

    def _drop(self, where: str) -> None:
        self._loosened += 1
        self.flaws.append(where.lstrip("/"))

    def _convert(self, node: Any, where: str) -> Any:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            self._drop(where)
            return True
        kept: dict[str, Any] = {}
        for keyword, value in _as_2020(node).items():
            self._keep(kept, keyword, value, f"{where}/{keyword}")
        if kept.get("patternProperties", {}).keys() != _keys(node.get("patternProperties")) or (
            "properties" in node and "properties" not in kept
        ):
            kept.pop("additionalProperties", None)  # It would now forbid what those allowed.
        if "oneOf" in kept and "anyOf" not in kept:  # Generators write it for any union.
            self._loosened += 1
            kept["anyOf"] = kept["oneOf"]
        kept.pop("oneOf", None)
        if isinstance(pattern := kept.get("pattern"), str) and _UNICODE_CLASS.search(pattern):
            # In Python and Rust, unlike in JSON Schema, `\w` also matches "ö".
            self._loosened += 1
            kept["pattern"] = rf"[^\x00-\x7f]|{pattern}"
        if node.get("nullable") is True:  # OpenAPI 3.0.
            self._loosened += 1
            default = {"default": kept["default"]} if "default" in kept else {}
            return {"anyOf": [kept, {"type": "null"}], **default}
        return kept

    def _keep(self, kept: dict[str, Any], keyword: str, value: Any, where: str) -> None:
        if keyword == "default":
            kept[keyword] = value
        elif keyword in _ONE_SCHEMA:
            kept[keyword] = self._convert(value, where)
        elif keyword in _NEGATING:
            # Here a check that is lost would refuse more, so it is all or nothing.
            before, inner = self._loosened, self._convert(value, where)
            if before == self._loosened and not any("$ref" in o for o in _objects([inner])):
                kept[keyword] = inner
        elif keyword in _LISTS and isinstance(value, list) and value:
            kept[keyword] = [self._convert(v, f"{where}/{n}") for n, v in enumerate(value)]
        elif keyword in _TABLES and isinstance(value, dict):
            kept[keyword] = {}
            for name, member in value.items():
                if keyword == "patternProperties" and not _is_sound("pattern", name):
                    self._drop(f"{where}/{name}")
                else:
                    kept[keyword][name] = self._convert(member, f"{where}/{name}")
        elif keyword == "$ref" and (target := self._follow(value)) is not None:
            number = self._numbers.setdefault(id(target), len(self._targets))
            if number == len(self._targets):
                self._targets.append(target)
            kept[keyword] = f"#/$defs/{number}"
        elif keyword in _PLAIN and _is_sound(keyword, value):
            kept[keyword] = value
        elif keyword in _PLAIN | _LISTS | _TABLES or keyword == "$ref":
            self._drop(where)
        elif keyword == "format" or keyword.startswith(("unevaluated", "content", "$dynamic")):
            self._loosened += 1

    def _follow(self, ref: Any) -> Any:
        """What a reference names within the schema, or None. Nothing is fetched."""
        if not isinstance(ref, str):
            return None
        if ref != "#" and not ref.startswith("#/"):
            return self._named.get(ref)
        target: Any = self._root
        for step in ref.split("/")[1:]:
            name = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(target, list) and name.isdecimal() and int(name) < len(target):
                target = target[int(name)]
            else:
                target = target.get(name) if isinstance(target, dict) else None
        return target

    @functools.cached_property
    def _named(self) -> dict[str, Any]:
        marks = (("$id", ""), ("$anchor", "#"))
        found = _objects(self._root)
        return {f"{sign}{each[key]}": each for each in found for key, sign in marks if key in each}


def _keys(table: Any) -> set[str]:
    return set(table) if isinstance(table, dict) else set()


def _as_2020(node: dict[str, Any]) -> dict[str, Any]:
    """The keywords that earlier drafts spell differently."""
    node = dict(node)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.get("additionalItems", True)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    if isinstance(dependencies := node.get("dependencies"), dict):
        lists = {name: needs for name, needs in dependencies.items() if isinstance(needs, list)}
        node.setdefault("dependentRequired", lists)
        node.setdefault(
            "dependentSchemas", {k: v for k, v in dependencies.items() if k not in lists}
        )
    if isinstance(required := node.get("required"), list):
        node["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
    return node
