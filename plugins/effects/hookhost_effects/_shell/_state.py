"""One state that the shell can be in, and where a command's input and output go."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from ._values import BRACKET, UNKNOWN, WORD, opaque

_MAX_STATES = 16
_SUBSCRIPT = re.compile(rf"[\[{BRACKET}]")
_PLAIN = {*"$?!#", "RANDOM", "SECONDS", "LINENO", "UID", "EUID", "PPID", "USER", "HOSTNAME"}


class State(NamedTuple):
    cwd: str
    variables: Mapping[str, tuple[str, ...]]
    """Each is an array, and one that is missing may hold anything.

    `@` holds the arguments, and `NAME()` says whether that function is defined.
    """
    folders: tuple[str, ...] = ()
    """The stack of `pushd`."""

    def values(self, name: str) -> tuple[str, ...]:
        if name.isdecimal() and name != "0" and "@" in self.variables:
            given = self.variables["@"]
            return given[int(name[:6]) - 1 :][:1] or ((UNKNOWN,) if UNKNOWN in given else ())
        if name == "PWD" and name not in self.variables:
            return (self.cwd,)
        return self.variables.get(name, (WORD if name in _PLAIN else UNKNOWN,))

    def value(self, name: str) -> str:
        return "".join(self.values(name)[:1])

    def set(self, name: str, *values: str) -> "State":
        """`a[1]` sets one item of an array, after which the order of its items is unknown."""
        array, *subscript = _SUBSCRIPT.split(name)
        if subscript:
            name, values = array, (UNKNOWN, *self.variables.get(array, ()), *values)
        return self._replace(variables={**self.variables, name: values})

    def child(self, exported: Container[str], name: str, *arguments: str) -> "State":
        """The state of a new shell that this one starts."""
        kept = {key: values for key, values in self.variables.items() if key in exported}
        return State(self.cwd, kept | {"0": (name,), "@": arguments})

    def at(self, cwd: str) -> "State":
        kept = {name: values for name, values in self.variables.items() if name != "PWD"}
        return self._replace(cwd=cwd, variables=kept | {"OLDPWD": (self.cwd,)})


def distinct(states: Iterable[State]) -> list[State]:
    found: list[State] = []
    for state in states:
        if state not in found:
            found.append(state)
    return found if len(found) <= _MAX_STATES else [merged(found)]


def merged(states: list[State]) -> State:
    """One state for them all, in which whatever differs is unknown."""
    variables = {}
    for name in {name for state in states for name in state.variables}:
        options = {state.values(name) for state in states}
        every = (value for values in options for value in values)
        variables[name] = options.pop() if len(options) == 1 else (opaque(*every),)
    folders = {state.cwd for state in states}
    return State(folders.pop() if len(folders) == 1 else UNKNOWN, variables)


class Outcome(NamedTuple):
    """The states in which a command can end, by its exit status."""

    passed: list[State]
    failed: list[State]

    @property
    def states(self) -> list[State]:
        return self.passed if self.passed is self.failed else distinct(self.passed + self.failed)


def either(*states: State) -> Outcome:
    found = distinct(states)
    return Outcome(found, found)


class Streams(NamedTuple):
    output: list[str]
    """Each command adds what it prints."""
    input: str | None = None
    piped: bool = False
    """Whether the input comes from another command."""
    sources: frozenset[str] = frozenset()
    """The files that the earlier commands of the pipeline read."""
