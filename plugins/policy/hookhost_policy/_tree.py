"""Questions about a policy in Cedar's JSON form."""

import fnmatch
import glob
from collections.abc import Iterable, Iterator
from typing import Any

Entity = tuple[str, str]
"""Its type and its id."""


def children(node: Any) -> list[Any]:
    if isinstance(node, dict):
        # The keys of a record are the author's own words, and must not pass for operators.
        return list((node["Record"] if node.keys() == {"Record"} else node).values())
    return node if isinstance(node, list) else []


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every part of a tree, in the order of the text."""
    todo = [tree]
    while todo:
        if isinstance(node := todo.pop(), dict):
            yield node
        todo += reversed(children(node))


def entities(tree: Any) -> list[Entity]:
    return [(node["type"], node["id"]) for node in nodes(tree) if node.keys() == {"type", "id"}]


def steps(node: Any) -> tuple[str, ...]:
    """`("context", "a", "b")` for `context.a.b`, and nothing for other kinds of expression."""
    match node:
        case {"Var": str(name)}:
            return (name,)
        case {".": {"left": left, "attr": str(name)}} if before := steps(left):
            return (*before, name)
    return ()


def literals(node: Any) -> list[Any] | None:
    """The value of a literal, or those in a set of literals. An entity becomes a pair."""
    match node:
        case {"Value": {"__entity": entity}}:
            return [(entity["type"], entity["id"])]
        case {"Value": str() | int() as value}:
            return [value]
        case {"Set": list(items)} if all(literals(item) and "Value" in item for item in items):
            return [value for item in items for value in literals(item) or ()]
    return None


def comparison(node: Any) -> tuple[tuple[str, ...], str, list[Any]] | None:
    """For a test of a variable or attribute against literals: its steps, `==` or `in`, and those.

    `!=` and `[...].contains(x)` count as `==`.
    """
    match node:
        case {"==": {"left": a, "right": b}} | {"!=": {"left": a, "right": b}}:
            for one, other in (a, b), (b, a):
                if steps(one) and "Value" in other and (values := literals(other)):
                    return steps(one), "==", values
        case {"contains": {"left": {"Set": _} as a, "right": b}}:
            if steps(b) and (values := literals(a)):
                return steps(b), "==", values
        case {"in": {"left": a, "right": b}}:
            if steps(a) and (values := literals(b)):
                return steps(a), "in", values
    return None


def pattern_parts(pattern: list[Any]) -> list[str]:
    """The text between the wildcards of a `like`."""
    parts = [""]
    for item in pattern:
        if item == "Wildcard":
            parts.append("")
        else:
            parts[-1] += item["Literal"]
    return parts


def like_regex(parts: Iterable[str]) -> str:
    """By way of fnmatch, whose expressions do not backtrack."""
    return fnmatch.translate("*".join(map(glob.escape, parts)))


def scope_tests(policy: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The scope, as the expressions that would say the same in a `when`."""
    for name in ("principal", "action", "resource"):
        scope, variable = policy[name], {"Var": name}
        if scope["op"] == "is":
            yield {"is": {"left": variable, "entity_type": scope["entity_type"]}}
        values = [{"Value": {"__entity": {"type": t, "id": i}}} for t, i in entities(scope)]
        if scope["op"] == "==":
            yield {"==": {"left": variable, "right": values[0]}}
        elif values:
            yield {"in": {"left": variable, "right": {"Set": values}}}


def context_reads(node: Any) -> Iterator[tuple[str, ...]]:
    """The paths into `context` that an expression may look at, up to two steps long."""
    path = steps(node)
    match node:
        case {"has": {"left": left, "attr": str(name)}} if steps(left):
            # `context has a` needs `a` to be there, but nothing that is inside it.
            path = (*steps(left), name, "")
    if path[:1] == ("context",):
        yield path[1:3]
    else:
        for child in children(node):
            yield from context_reads(child)


def limiting_groups(policy: dict[str, Any]) -> set[str]:
    """The groups whose members this policy may treat worse than others."""
    forbids = policy["effect"] == "forbid"
    found = set(entities(policy["principal"]) if forbids else ())
    todo = [(c["body"], forbids == (c["kind"] == "when")) for c in policy["conditions"]]
    while todo:
        node, harms = todo.pop()  # Whether the caller is worse off if the node is true.
        match node:
            case {"!": {"arg": inner}}:
                todo.append((inner, not harms))
            case {"&&": sides} | {"||": sides}:
                todo += [(side, harms) for side in sides.values()]
            case {"in": _} | {"is": _} if not harms:
                pass
            case _:
                found.update(entities(node))
    return {name for kind, name in found if kind == "Group"}
