"""A `[commands.NAME]` table, and the mistakes that can be found before any call."""

import difflib
import math
import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import attrs

_BRACED = re.compile(r"(?<!\{)(\$?)(\{+)([A-Za-z_][\w-]*)(\}+)", re.ASCII)
_OWN_KEYS = {"optional": bool, "flag": str, "allow_dash": bool, "within": str}
# JSON Schema ignores keys that it does not know, so a misspelt `within` would confine nothing.
_SCHEMA_KEYS = re.findall(
    r"\w+",
    """type enum const default title description examples deprecated format pattern minLength
    maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf items minItems maxItems
    uniqueItems contains properties patternProperties additionalProperties propertyNames required
    minProperties maxProperties allOf anyOf oneOf not""",
)
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
# JSON Schema also ignores a bound on a value of another type.
_BOUNDS = {
    **dict.fromkeys(["pattern", "minLength", "maxLength"], ("string",)),
    **dict.fromkeys(["minimum", "maximum"], ("number", "integer")),
    **dict.fromkeys(["minItems", "maxItems"], ("array",)),
}


class Placeholder(NamedTuple):
    name: str


def parse(template: str) -> Iterator[str | Placeholder]:
    """Only braces around a name mean anything, so JSON, jq and Go templates need no escapes."""
    done = 0
    for match in _BRACED.finditer(template):
        dollar, left, name, right = match.groups()
        if dollar:
            continue
        pairs = min(len(left), len(right))
        dropped = (pairs + 1) // 2
        yield template[done : match.start()] + left[dropped:]
        yield Placeholder(name) if pairs % 2 else name
        yield right[dropped:]
        done = match.end()
    yield template[done:]


def names_in(*templates: str | None) -> list[str]:
    parts = [part for template in templates for part in parse(template or "")]
    return list(dict.fromkeys(part.name for part in parts if isinstance(part, Placeholder)))


@attrs.frozen(kw_only=True)
class Command:
    argv: list[str | list[str]]
    description: str = ""
    args: dict[str, dict[str, Any]] = attrs.field(factory=dict)
    read_only: bool = False
    sensitive: bool = False
    timeout: float = 60.0
    max_output: int = 2**20
    cwd: str | None = None
    env: dict[str, str] = attrs.field(factory=dict, repr=False)
    stdin: str | None = None
    exit_codes: tuple[int, ...] = (0,)
    output: Literal["text", "json"] = "text"

    # These relax guards and the log, so under a site config a user cannot turn them on.
    tightens: ClassVar[dict[str, Any]] = {"read_only": "less", "sensitive": "less"}

    @property
    def program(self) -> str:
        return "".join(map(str, parse(str(self.argv[0]))))

    @property
    def groups(self) -> list[list[str]]:
        """What follows the program. A lone element is a group of one."""
        return [[item] if isinstance(item, str) else item for item in self.argv[1:]]

    def folders(self) -> list[str]:
        fixed = [] if self.cwd is None or names_in(self.cwd) else [self.cwd]
        return fixed + [spec["within"] for spec in self.args.values() if "within" in spec]

    def schema(self) -> dict[str, Any]:
        properties = {
            name: ({"default": False} if "flag" in spec else {})
            | {key: value for key, value in spec.items() if key not in _OWN_KEYS}
            for name, spec in self.args.items()
        }
        required = [
            name
            for name, spec in self.args.items()
            if "default" not in properties[name] and not spec.get("optional")
        ]
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return schema | ({"required": required} if required else {})

    def misfit_default(self) -> str | None:
        """The first argument whose default does not fit it. The schema must be known as valid."""
        import jsonschema_rs

        for name, schema in self.schema()["properties"].items():
            if "default" in schema and not jsonschema_rs.is_valid(schema, schema["default"]):
                return str(name)
        return None

    def __attrs_post_init__(self) -> None:
        first = self.argv[0] if self.argv else None
        if not first or not isinstance(first, str) or names_in(first):
            raise ValueError("argv must start with a program, which no argument may choose.")
        if not 0 < self.timeout < math.inf or self.max_output < 1:
            raise ValueError("timeout and max_output must be finite numbers above 0.")
        if not self.exit_codes:
            raise ValueError("exit_codes must list at least one status.")
        if any(not name or "=" in name for name in self.env):
            raise ValueError("a name under env is empty or holds '='.")
        if names_in(self.env.get("PATH")):
            raise ValueError("env.PATH would let an argument choose the program. Write it out.")
        for name, spec in self.args.items():
            _check_argument(name, spec)
        self._check_placeholders()

    def _check_placeholders(self) -> None:
        outside = names_in(self.cwd, self.stdin, *self.env.values())
        used = [*outside, *(name for group in self.groups for name in names_in(*group))]
        for name in used:
            if name not in self.args:
                raise ValueError(
                    f"{{{name}}} names no argument. Define args.{name}, or write {{{{{name}}}}} "
                    "for the text itself."
                )
        for name in self.args:
            if name not in used:
                raise ValueError(f"args.{name} is never used. Put {{{name}}} in argv.")
        lists = {name for name, spec in self.args.items() if spec.get("type") == "array"}
        if misplaced := sorted(lists.intersection(outside)):
            raise ValueError(f"args.{misplaced[0]} is a list, which can only stand in argv.")
        if any(len(lists.intersection(names_in(*group))) > 1 for group in self.groups):
            raise ValueError("an element or group of argv holds two lists. Give each its own.")


def _check_argument(name: str, spec: dict[str, Any]) -> None:
    known = [*_OWN_KEYS, *_SCHEMA_KEYS]
    items = spec["items"] if isinstance(spec.get("items"), dict) else {}
    for where, table, allowed in ((name, spec, known), (f"{name}.items", items, _SCHEMA_KEYS)):
        for key in table:
            if key not in allowed:
                close = difflib.get_close_matches(key, known, n=1)
                hint = f" Did you mean args.{name}.{close[0]}?" if close else ""
                raise ValueError(f"unknown key args.{where}.{key}.{hint}")
    for key, kind in _OWN_KEYS.items():
        if key in spec and (type(spec[key]) is not kind or spec[key] == ""):
            raise ValueError(f"args.{name}.{key} must be {'text' if kind is str else 'a boolean'}.")
    if spec.get("type", "string" if "enum" in spec else None) not in _TYPES:
        raise ValueError(f"args.{name} needs a type out of {', '.join(_TYPES)}.")
    for key in spec.keys() & _BOUNDS.keys():
        if spec.get("type", "string") not in _BOUNDS[key]:
            raise ValueError(f"args.{name}.{key} bounds only the type {_BOUNDS[key][0]}.")
    if spec.get("type") == "array" and not items:
        raise ValueError(f'args.{name} needs items, such as items = {{ type = "string" }}.')
    if "flag" in spec and spec.get("type") != "boolean":
        raise ValueError(
            f'args.{name}.flag is for booleans. Write ["{spec["flag"]}", "{{{name}}}"] in argv.'
        )
    if "within" in spec and (items or spec).get("type") != "string":
        raise ValueError(f"args.{name}.within needs a string or a list of strings.")
