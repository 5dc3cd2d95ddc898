"""Has Cedar's validator check one statement for one tool and action."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import cedarpy

from . import _tree
from ._partial import Known, Node, as_json, as_policy, joined, rewritten, tests
from ._schema import Shape, Steps, cedar_schema

_ATTRIBUTE = re.compile(r"attribute `(.+?)` (?:in context|on entity type `(\w+)`)")
_NOISE = re.compile(r"^for policy `\w+`, |__cedar::internal::")
# Limits of the validator, which a call does not have.
_ALLOWED = ("empty set literals", "extension constructors may not")
_EITHER = {"==": {"left": {"Var": "principal"}, "right": {"Var": "principal"}}}


class Complaint(NamedTuple):
    text: str
    steps: Steps
    """The value that it is about."""
    is_absent: bool
    """Whether the value is not there, or not always."""


def paths_in(tree: Any) -> Iterator[Steps]:
    """The values that a tree reads or asks about, such as `("context", "arguments", "env")`."""
    todo = [tree]
    while todo:
        match node := todo.pop():
            case {"has": {"left": left, "attr": str(name)}} if _tree.steps(left):
                yield (*_tree.steps(left), name)
            case {".": _} if _tree.steps(node):
                yield _tree.steps(node)
            case _:
                todo += reversed(_tree.children(node))


def complaints(condition: Node, action: str, shape: Shape, known: Known) -> list[Complaint]:
    schema = cedar_schema(action, shape, paths_in(condition))

    def errors(without: Node | None = None) -> list[str]:
        def settle(test: Node) -> Node:
            if id(test) in known:
                return {"Value": known[id(test)]}
            return _EITHER if test is without else _checkable(test, shape)

        return _validate(as_json({"rule": as_policy(rewritten(condition, settle), action)}), schema)

    found = []
    for error in errors():
        if named := _ATTRIBUTE.search(error):
            of_tool = ("resource",) if action == "call" else ("context", "tool")
            start = {None: ("context",), "Actor": ("principal",), "Tool": of_tool}
            steps = (*start.get(named[2], ("resource",)), *named[1].split("."))
        else:  # Cedar does not say where, so each test is left out in turn.
            blamed = (test for test in tests(condition) if error not in errors(test))
            steps = next(paths_in(next(blamed, None)), ())
        found.append(Complaint(_NOISE.sub("", error), steps, bool(named)))
    return found


@functools.lru_cache(256)
def _validate(policy: str, schema: str) -> list[str]:
    try:
        text = cedarpy.policies_from_json_str(policy)
    except ValueError:  # Nested deeper than Cedar reads JSON.
        return []
    found = cedarpy.validate_policies(text, cedarpy.Schema.from_json_str(schema)).errors
    return sorted({e.error for e in found if not any(text in e.error for text in _ALLOWED)})


def _checkable(test: Node, shape: Shape) -> Node:
    """The test itself or, if it mixes types as a call may, one that only reads the same values."""
    match test:
        case {"has": {"left": left}} if _tree.steps(left):
            paths = [_tree.steps(left)]
        case _:
            paths = list(paths_in(test))
    untyped = [_untyped_part(path, shape) for path in paths]
    if not (any(untyped) or any(map(_mixes_types, _tree.nodes(test)))):
        return test
    read = [_expression(part or path) for part, path in zip(untyped, paths, strict=True)]
    return joined("&&", [_EITHER, *({"==": {"left": each, "right": each}} for each in read)])


def _untyped_part(path: Steps, shape: Shape) -> Steps:
    starts = (path[:length] for length in range(1, len(path) + 1))
    return next((s for s in starts if (found := shape.at(s)) and found.type is None), ())


def _mixes_types(node: Node) -> bool:
    match node:
        case {"Set": list(items)}:
            return len({type(item.get("Value")) for item in items}) > 1
        case {"Record": _} | {"if-then-else": _} | {"type": "Json", "id": _}:
            return True
    return False


def _expression(path: Steps) -> Node:
    node: Node = {"Var": path[0]}
    for name in path[1:]:
        node = {".": {"left": node, "attr": name}}
    return node
