"""JSON Schema checks, and the lossless conversions that models need."""

import functools
import itertools
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import jsonschema_rs

from .errors import all_or_length
from .values import freeze, thaw

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?([eE][+-]?[0-9]{1,3})?")
_MAX_PROBLEMS = 5
_MAX_BRANCHES = 200
_MAX_UNFOLDED = 2000
# The validator collects all errors before it returns the first, so huge values get no details.
_MAX_EXPLAINED = 2**18
_LINKS = ("$ref", "$dynamicRef", "$recursiveRef")
_JSON_TYPES = {dict: "object", list: "array", bool: "boolean", int: "integer", float: "number"}


def _no_fetch(uri: str) -> Any:
    raise ValueError("a $ref must point inside its own schema; nothing is fetched")


def _compile(schema: Any) -> jsonschema_rs.Validator:
    try:
        # The mask keeps values, which may be secret or huge, out of error messages.
        return jsonschema_rs.validator_for(schema, retriever=_no_fetch, mask="the value")
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


class Schema:
    """A compiled schema. Raises ValueError when the schema itself is wrong."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._root = thaw(schema)
        self._validator = _compile(self._root)
        self._top = self._branches([self._root])
        self._plain_text = {
            name
            for name, member in self._root.get("properties", {}).items()
            if isinstance(member, dict) and member.get("type") == "string"
        }

    def problem(self, value: Any) -> str | None:
        """What is wrong with `value`, or None."""
        if self._validator.is_valid(value):
            return None
        found = []
        if self._explainer is not None and len(repr(value)) <= _MAX_EXPLAINED:
            for error in itertools.islice(self._explainer.iter_errors(value), _MAX_PROBLEMS):
                where = all_or_length(".".join(str(step) for step in error.instance_path), 200)
                what = all_or_length(error.message, 2000)
                found.append(f"{where}: {what}" if where else what)
        return "; ".join(found) or "the value does not fit the schema"

    @functools.cached_property
    def _explainer(self) -> jsonschema_rs.Validator | None:
        """A copy of the schema for listing errors, with a limited number of refs inlined.

        The verdict is always quick, but listing the errors can take time exponential in the
        refs, with the interpreter locked. A foreign server could freeze the host that way.
        """
        room = _MAX_UNFOLDED

        def unfold(node: Any, refs: int) -> Any:
            nonlocal room
            room -= bool(refs)
            if isinstance(node, list):
                return [unfold(item, refs) for item in node]
            if not isinstance(node, dict):
                return node
            links = [key for key in _LINKS if isinstance(node.get(key), str)]
            kept = {k: unfold(v, refs) for k, v in node.items() if k not in links}
            if "$ref" in links and room > 0 and refs < 4:
                target = unfold(self._target(node["$ref"]) or True, refs + 1)
                return {"allOf": [kept, target]}
            return kept

        try:
            used = {k: v for k, v in self._root.items() if k not in ("$defs", "definitions")}
            return _compile(unfold(used, 0))
        except (ValueError, RecursionError):
            return None

    def _target(self, ref: str) -> Any:
        """What a local JSON pointer names, or None."""
        target = self._root if ref == "#" or ref.startswith("#/") else None
        for step in ref.split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, dict) else None
        return target

    def accept(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A converted plain copy of the arguments. Raises ValueError if they do not fit."""
        # Defaults are filled in so that a guard sees the value that the tool will use.
        converted = self._convert_object(arguments, self._top, True)
        if self._validator.is_valid(converted):
            return converted
        # A foreign schema's defaults need not fit it, and the caller is not to blame for them.
        converted = self._convert_object(arguments, self._top, False)
        if problem := self.problem(converted):
            raise ValueError(problem)
        return converted

    def _branches(self, schemas: list[Any]) -> list[dict[str, Any]]:
        """The schemas that may describe one value, through local refs and combinators."""
        found: list[dict[str, Any]] = []
        while schemas and len(found) < _MAX_BRANCHES:
            schema = schemas.pop()
            if not isinstance(schema, dict) or any(schema is seen for seen in found):
                continue
            found.append(schema)
            if isinstance(ref := schema.get("$ref"), str):
                schemas.append(self._target(ref))
            for keyword in ("anyOf", "oneOf", "allOf"):
                if isinstance(options := schema.get(keyword), list):
                    schemas.extend(options)
        return found

    def _convert(self, value: Any, branches: list[dict[str, Any]], fill: bool) -> Any:
        if not branches:
            return thaw(value)
        types = _types(branches)
        if isinstance(value, str) and types and "string" not in types:
            value = _from_text(value, types)
        if type(value) is float and value.is_integer() and "integer" in types:
            return int(value) if "number" not in types and abs(value) <= 2**53 else value
        if isinstance(value, list):
            items = self._branches([branch.get("items") for branch in branches])
            return [self._convert(item, items, fill) for item in value]
        if isinstance(value, dict):
            return self._convert_object(value, branches, fill)
        return value

    def _convert_object(
        self, value: Mapping[str, Any], branches: list[dict[str, Any]], fill: bool
    ) -> dict[str, Any]:
        shapes = [b["properties"] for b in branches if isinstance(b.get("properties"), dict)]
        others = [branch.get("additionalProperties") for branch in branches]
        converted = {}
        for key, item in value.items():
            if type(item) is str and branches is self._top and key in self._plain_text:
                converted[key] = item  # By far the commonest case.
                continue
            named = [shape[key] for shape in shapes if key in shape]
            inner = self._branches(list(named or others))
            if item is None and named and (types := _types(inner)) and "null" not in types:
                continue
            converted[key] = self._convert(item, inner, fill)
        if fill and len(shapes) == 1:  # With several shapes, whose defaults apply is unknown.
            for key, inner_schema in shapes[0].items():
                default = inner_schema.get("default") if isinstance(inner_schema, dict) else None
                if default is not None and key not in converted:
                    converted[key] = thaw(default)
        return converted


def _types(branches: list[dict[str, Any]]) -> set[str]:
    """The JSON types that the branches name. Empty means that anything goes."""
    types: set[str] = set()
    for branch in branches:
        if declared := branch.get("type"):
            types.update([declared] if isinstance(declared, str) else declared)
        elif "enum" in branch or "const" in branch:
            for option in branch.get("enum") or [branch.get("const")]:
                types.add("null" if option is None else _JSON_TYPES.get(type(option), "string"))
        elif branch.keys() <= {"title", "description", "default"}:
            return set()
    return types


def _from_text(text: str, types: set[str]) -> Any:
    if text in ("true", "false") and "boolean" in types:
        return text == "true"
    if types & {"integer", "number"} and _NUMBER.fullmatch(text):
        if text.lstrip("-").isdigit():
            return int(text)
        return float(text) if Decimal(repr(float(text))) == Decimal(text) else text
    if {"[": "array", "{": "object"}.get(text.lstrip()[:1]) in types:
        repairs: list[str] = []
        try:
            parsed = freeze(json.loads(text), repairs)
        except (ValueError, RecursionError):
            return text
        return text if repairs else parsed
    return text
