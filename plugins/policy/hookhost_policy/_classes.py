"""Sorts resources, and the text of arguments, into the classes that some policies can tell apart.

Cedar gives one answer for a whole class, so a folder of 200,000 files needs only a few decisions.
A use of a value that is not understood here makes each value a class of its own.
"""

import collections
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from . import _tree
from ._parse import Statement


class _Tests:
    """What the policies ask about one attribute."""

    def __init__(self) -> None:
        self.whole = False
        self.values: set[Any] = set()
        self.patterns: dict[str, None] = {}

    def like(self, parts: Iterable[str]) -> None:
        self.patterns[_tree.like_regex(parts)] = None

    @functools.cached_property
    def _any(self) -> Callable[[str], object]:
        return re.compile("|".join(self.patterns) or "(?!)").match

    @functools.cached_property
    def _each(self) -> list[Callable[[str], object]]:
        return [re.compile(pattern).match for pattern in self.patterns]

    def outcome(self, value: Any) -> Hashable:
        if self.whole or not isinstance(value, str):
            return value, None
        liked = tuple([not match(value) for match in self._each]) if self._any(value) else ()
        return value if value in self.values else None, liked


class Classes:
    def __init__(self, statements: Iterable[Statement], attributes: Iterable[str], id: str) -> None:
        """`id` is the attribute that repeats the resource's id."""
        self._attributes, self._id = list(attributes), id
        self._tests: dict[str, _Tests] = {}
        for statement in statements:
            self._learn([*_tree.scope_tests(statement.tree), statement.tree["conditions"]])

    def of(self, facts: Mapping[str, Any]) -> Hashable:
        return tuple([tests.outcome(facts[name]) for name, tests in self._tests.items()])

    def _about(self, attribute: str) -> _Tests:
        if attribute not in self._attributes:  # An error for every resource alike.
            return _Tests()
        return self._tests.setdefault(attribute, _Tests())

    def _learn(self, tree: Any) -> None:
        todo = [tree]
        while todo:
            if not self._understand(node := todo.pop()):
                todo += _tree.children(node)

    def _understand(self, node: Any) -> bool:
        match _tree.comparison(node):
            case ("resource", name), "==", values:
                self._about(name).values.update(values)
                return True
            case ("resource",), _, values:
                for name in (value[1] for value in values if isinstance(value, tuple)):
                    self._about(self._id).values.add(name)
                    self._about(self._id).like([name.rstrip("/") + "/", ""])
                return True
        match node:
            case {"like": {"left": {".": {"left": {"Var": "resource"}, "attr": name}}} as like}:
                self._about(name).like(_tree.pattern_parts(like["pattern"]))
            case {"is": {"left": {"Var": "resource"}} as test} if "in" not in test:
                pass
            case {"has": {"left": {"Var": "resource"}}}:  # Alike for all of one type.
                pass
            case {".": {"left": {"Var": "resource"}, "attr": name}}:
                self._about(name).whole = True
            # Such as `Path::"/a".name`, which is an error unless that is the resource.
            case {"Var": "resource"} | {"type": "Path" | "Program" | "Destination", "id": _}:
                for name in self._attributes:
                    self._about(name).whole = True
            case _:
                return False
        return True


class ArgumentClasses:
    """For the arguments that policies only compare with literals and patterns."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        self._tests: dict[str, _Tests] = collections.defaultdict(_Tests)
        self._all_whole = False
        todo: list[Any] = [statement.tree["conditions"] for statement in statements]
        while todo:
            if not self._understand(node := todo.pop()):
                todo += _tree.children(node)

    def of(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        """The context, with the class of each such argument in place of its text."""
        if self._all_whole or not (arguments := context.get("arguments")):
            return context
        texts = {
            name: self._tests[name].outcome(value)
            for name, value in arguments.items()
            if type(value) is str and name in self._tests
        }
        others = {name: value for name, value in arguments.items() if name not in texts}
        return {**context, "arguments": [texts, others]}

    def _understand(self, node: Any) -> bool:
        match _tree.comparison(node):
            case ("context", "arguments", name), "==", values:
                self._tests[name].values.update(values)
                return True
        match node:
            case {"like": {"left": left, "pattern": pattern}}:
                match _tree.steps(left):
                    case "context", "arguments", name:
                        self._tests[name].like(_tree.pattern_parts(pattern))
                        return True
            case {"has": {"left": left, "attr": str()}}:
                return _tree.steps(left) in (("context",), ("context", "arguments"))
        match _tree.steps(node):
            case "context", "arguments", name, *_:
                self._tests[name].whole = True
            case ("context",) | ("context", "arguments"):
                self._all_whole = True
            case ():
                return False
        return True
