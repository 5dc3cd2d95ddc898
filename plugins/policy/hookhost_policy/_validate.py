"""Checks policies against the tools that a host has, and against the effects."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from hookhost import Host

from . import _never
from ._names import RESOURCE_OF, Flaw, closest, did_you_mean
from ._parse import Statement
from ._partial import Known, Node, Partial, outcome, tests
from ._request import Request
from ._schema import ALWAYS_OF_A_TOOL, Shape, Steps, cedar_schema, variables
from ._typecheck import Complaint, complaints, paths_in

_ANY_OTHER = "?"


class _Tool(NamedTuple):
    request: Request
    schema: Mapping[str, Any]


def unknown_tools(statement: Statement, host: Host, *, of_a_site: bool = False) -> Iterator[Flaw]:
    """Nobody has every tool that a site names, so there only a likely typo counts."""
    for name in sorted(statement.tools - host.tools.keys()):
        if of_a_site:
            if meant := _never.misspelt(name, host.tools):
                yield Flaw(f"there is no tool {name!r}. Did its author mean {meant!r}?", name)
        elif not host.may_have_tool(name):
            advice = did_you_mean(name, [*host.tools, *host.settings.external_tools])
            fix = "If another server or the agent runs it, list it in [host] external_tools."
            yield Flaw(f"there is no tool {name!r}.{advice} {fix}", name, "fatal")


def validate(
    statements: Iterable[Statement], host: Host, *, of_a_site: bool = False
) -> Iterator[tuple[Statement, Flaw]]:
    statements = list(statements)
    checker = _Checker([s for s in statements if not s.flaws], host)
    for statement in statements:
        # What a misspelt scope hides would only repeat that flaw.
        found = [*statement.flaws, *unknown_tools(statement, host, of_a_site=of_a_site)]
        try:
            found = found or checker.flaws(statement)
        except RecursionError:
            found = [Flaw("this rule is nested too deeply to be checked.", "", "note")]
        yield from ((statement, flaw) for flaw in dict.fromkeys(found))


def _tools(statements: list[Statement], host: Host) -> list[_Tool]:
    """The host's tools, and stand-ins with no schema for those that only others know."""
    found = [
        _Tool(Request.of_tool(tool, host.provider_of(name), "", ()), tool.input_schema)
        for name, tool in host.tools.items()
    ]
    named = {name for statement in statements for name in statement.tools}
    others = {*host.settings.external_tools, *filter(host.may_have_tool, {_ANY_OTHER, *named})}
    return found + [_stand_in(name) for name in sorted(others - host.tools.keys())]


def _stand_in(name: str) -> _Tool:
    return _Tool(Request(name, ""), {})


class _Checker:
    def __init__(self, statements: list[Statement], host: Host) -> None:
        self._tools = _tools(statements, host)
        self._installed = _never.Installed(
            [*host.tools, *host.settings.external_tools],
            [*host.plugins, "door", ""],
            host.may_have_tool,
        )
        self._partials = {
            True: Partial(
                (s for s in statements if "call" in s.actions), {"resource", "context.tool"}
            ),
            False: Partial((s for s in statements if s.actions - {"call"}), {"context.tool"}),
        }
        self._known = {
            is_call: [partial.known(tool.request) for tool in self._tools]
            for is_call, partial in self._partials.items()
        }

    def _reached(self, condition: Node, action: str) -> list[tuple[_Tool, Known]]:
        """The tools for which the condition may hold, or one for all that it cannot tell apart."""
        own, paths = [id(test) for test in tests(condition)], set(paths_in(condition))
        differ = any(_depends_on_the_tool(path, action) for path in paths)
        alike: dict[object, list[tuple[_Tool, Known]]] = {}
        for pair in zip(self._tools, self._known[action == "call"], strict=True):
            alike.setdefault(tuple(map(pair[1].get, own)), []).append(pair)
        groups = (group for group in alike.values() if outcome(condition, group[0][1]) is not False)
        found = [pair for group in groups for pair in (group if differ else group[:1])]
        return found or [(_stand_in(_ANY_OTHER), {})]

    def flaws(self, statement: Statement) -> list[Flaw]:
        if not statement.actions:
            return []
        found: list[tuple[Complaint, str, str, Shape]] = []
        shapes: list[Shape] = []
        for action in sorted(statement.actions):
            condition = self._partials[action == "call"].conditions[statement]
            paths, own = set(paths_in(condition)), [id(test) for test in tests(condition)]
            seen = set()
            for tool, known in self._reached(condition, action):
                shapes.append(shape := variables(action, *tool))
                if (key := (cedar_schema(action, shape, paths), *map(known.get, own))) not in seen:
                    seen.add(key)
                    made = complaints(condition, action, shape, known)
                    found += [(each, action, tool.request.tool, shape) for each in made]
        by_name = any(
            _of_the_tool(path, a) == ("name",) for path in paths for a in statement.actions
        )
        reach = _never.Reach(shapes, statement.actions, by_name or bool(statement.tools))
        first: dict[object, Flaw] = {}
        for complaint, action, name, shape in found:
            about = complaint.steps or complaint.text
            if about not in first and (flaw := _explain(complaint, action, name, shape, reach)):
                first[about] = flaw
        return [*_never.flaws(condition, reach, self._installed), *first.values()]


def _of_the_tool(path: Steps, action: str) -> Steps:
    """The rest of a path that leads into the tool's attributes."""
    if path[:2] == ("context", "tool"):
        return path[2:]
    return path[1:] if path[0] == "resource" and action == "call" else ()


def _depends_on_the_tool(path: Steps, action: str) -> bool:
    is_an_annotation = set(_of_the_tool(path, action)[:1]) - ALWAYS_OF_A_TOOL.keys()
    return bool(is_an_annotation) or _never.is_argument(path)


def _actions_with(steps: Steps) -> list[str]:
    having = (a for a in RESOURCE_OF if variables(a, *_stand_in(_ANY_OTHER)).at(steps))
    return [f'Action::"{action}"' for action in having]


def _explain(
    complaint: Complaint, action: str, tool: str, shape: Shape, reach: _never.Reach
) -> Flaw | None:
    steps = complaint.steps
    word, value = steps[-1] if steps else "when", ".".join(steps)
    if not complaint.is_absent:
        of_tool = f" of {tool}" if _never.is_argument(steps) else ""
        where = f", in the test of `{value}`{of_tool}" if steps else ""
        return Flaw(f"{complaint.text}{where}.", word)
    holders = [found for each in reach.shapes if (found := each.at(steps[:-1]))]
    names = [name for holder in holders for name in holder.names]
    guard = f"Test it first: `{'.'.join(steps[:-1])} has {word}`."
    if word in names and _never.is_argument(steps):
        if action != "call":  # Whether this tool ever has such an effect is not known.
            return None
        lacks = "need not have" if shape.at(steps) else "has no"
        return Flaw(f"a call to {tool} {lacks} `{value}`, and would be refused. {guard}", word)
    if word in names or word == "title":
        where = f"the tool {tool}" if action == "call" else f'Action::"{action}"'
        return Flaw(
            f"there is no `{value}` for {where}, so the call would be refused. {guard}", word
        )
    if steps[:-1] in (("resource",), ("context",)) and (others := _actions_with(steps)):
        return Flaw(f"for `{value}`, the scope must name {' or '.join(others)}.", word)
    if near := _never.misspelt(word, names) or closest(word, names):
        return Flaw(f"there is no `{value}`. Did you mean {near!r}?", word)
    return Flaw(f"there is no `{value}`. There are: {_never.listed(names) or 'none'}.", word)
