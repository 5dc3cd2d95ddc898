"""What a policy comes to when only a part of the request is known, such as the tool.

Cedar's own partial evaluation is experimental. So Cedar decides each test that needs nothing
else, and only `&&`, `||`, `!` and `if` are worked out here.
"""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import cedarpy

from . import _tree
from ._cedar import entities
from ._parse import Statement
from ._request import Request
from ._values import Unfit

Node = dict[str, Any]
Known = Mapping[int, bool]
"""The outcomes of some tests, by the `id` of each."""


def _operands(node: Node, operator: str) -> list[Node]:
    """A chain such as `a && b && c`, as a list."""
    found, todo = [], [node]
    while todo:
        if operator in (node := todo.pop()):
            todo += node[operator]["right"], node[operator]["left"]
        else:
            found.append(node)
    return found


def joined(operator: str, parts: list[Node]) -> Node:
    """Balanced, since Cedar reads JSON only 128 levels deep."""
    if len(parts) < 2:
        return parts[0] if parts else {"Value": operator == "&&"}
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return {operator: {"left": joined(operator, left), "right": joined(operator, right)}}


def rewritten(node: Node, change: Callable[[Node], Node]) -> Node:
    """With `change` applied to each test."""
    match node:
        case {"&&": _} | {"||": _}:
            [operator] = node
            return joined(operator, [rewritten(n, change) for n in _operands(node, operator)])
        case {"!": parts} | {"if-then-else": parts}:
            return {next(iter(node)): {key: rewritten(n, change) for key, n in parts.items()}}
    return change(node)


def tests(node: Node) -> Iterator[Node]:
    """The parts of a condition that are not themselves `&&`, `||`, `!` or `if`."""
    todo = [node]
    while todo:
        match node := todo.pop():
            case {"&&": parts} | {"||": parts} | {"!": parts} | {"if-then-else": parts}:
                todo += reversed(parts.values())
            case _:
                yield node


def outcome(node: Node, known: Known) -> bool | None:
    """What a condition must come to, unless it ends in an error. None if that is still open."""
    match node:
        case {"&&": _} | {"||": _}:
            [operator] = node
            found = {outcome(part, known) for part in _operands(node, operator)}
            deciding = operator == "||"
            return deciding if deciding in found else None if None in found else not deciding
        case {"!": {"arg": inner}}:
            return None if (value := outcome(inner, known)) is None else not value
        case {"if-then-else": parts}:
            test = outcome(parts["if"], known)
            taken = ("then", "else") if test is None else ("then" if test else "else",)
            found = {outcome(parts[branch], known) for branch in taken}
            return found.pop() if len(found) == 1 else None
    return known.get(id(node))


def as_policy(condition: Node, action: str | None = None) -> Node:
    scope = {"op": "==", "entity": {"type": "Action", "id": action}} if action else {"op": "All"}
    return {
        "effect": "permit",
        "principal": {"op": "All"},
        "action": scope,
        "resource": {"op": "All"},
        "conditions": [{"kind": "when", "body": condition}],
    }


def as_json(policies: Mapping[str, Node]) -> str:
    return json.dumps({"staticPolicies": policies, "templates": {}, "templateLinks": []})


def _needs(test: Node) -> set[str]:
    found = {node["Var"] for node in _tree.nodes(test) if node.keys() == {"Var"}} - {"context"}
    reads = _tree.context_reads(test)
    return found | {"context.tool" if path[:1] == ("tool",) else "context" for path in reads}


class Partial:
    """Some statements, and those of their tests that need no more than the `given` variables."""

    def __init__(self, statements: Iterable[Statement], given: Collection[str]) -> None:
        self.conditions = {statement: _condition(statement.tree) for statement in statements}
        every = (test for condition in self.conditions.values() for test in tests(condition))
        settled = {str(id(t)): as_policy(t) for t in every if _needs(t).issubset(given)}
        self._ids: list[str] = []
        with contextlib.suppress(ValueError, RecursionError):  # Too deep, so all stays open.
            self._policies = cedarpy.PolicySet.from_json_str(as_json(settled))
            self._ids = list(settled)

    def known(self, request: Request) -> Known:
        if not self._ids:
            return {}
        tool = {"type": "Tool", "id": request.tool}
        question = {
            "principal": {"type": "Actor", "id": request.actor},
            "action": {"type": "Action", "id": "call"},
            "resource": tool,
            "context": {"tool": {"__entity": tool}},
        }
        try:
            found = cedarpy.is_authorized(question, self._policies, entities(*request.parties()))
        except (Unfit, ValueError):  # Annotations that Cedar cannot be given. A call says so.
            return {}
        true, errors = set(found.diagnostics.reasons), " ".join(found.diagnostics.errors)
        if errors and "while evaluating policy" not in errors:  # No test was tried.
            return {}
        return {int(key): key in true for key in self._ids if f"`{key}`" not in errors}


def _condition(policy: Node) -> Node:
    """The scope and every `when` and `unless`, as one expression."""
    bodies = [
        part["body"] if part["kind"] == "when" else {"!": {"arg": part["body"]}}
        for part in policy["conditions"]
    ]
    return joined("&&", [*_tree.scope_tests(policy), *bodies])
