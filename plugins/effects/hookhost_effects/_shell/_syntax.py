"""A parsed command line."""

from typing import TypeAlias

import attrs


class Unparsable(Exception):
    """Text that is not valid, or on which the parser and a shell could disagree."""


@attrs.frozen
class Text:
    text: str
    quoted: bool


@attrs.frozen
class Parameter:
    """`$name`, or `${name[index] operator operand}`. A leading `#` or `!` is the `prefix`."""

    name: str
    quoted: bool
    prefix: str = ""
    index: "Word" = ()
    operator: str = ""
    operand: "Word" = ()


@attrs.frozen
class Substitution:
    """The `opening` is `$(`, `<(` or `>(`."""

    opening: str
    body: "Node"
    quoted: bool


@attrs.frozen
class Arithmetic:
    expression: "Word"


Part: TypeAlias = Text | Parameter | Substitution | Arithmetic
Word: TypeAlias = tuple[Part, ...]


@attrs.frozen
class Assignment:
    name: str
    values: tuple[Word, ...]
    is_array: bool = False
    appends: bool = False


@attrs.frozen
class Redirection:
    """A here-document is given as the here-string `<<<` that means the same."""

    descriptor: str
    operator: str
    target: Word


@attrs.frozen
class Command:
    assignments: tuple[Assignment, ...]
    words: tuple[Word, ...]
    redirections: tuple[Redirection, ...]


@attrs.frozen
class Redirected:
    body: "Node"
    redirections: tuple[Redirection, ...]


@attrs.frozen
class Pipeline:
    stages: tuple["Node", ...]
    negated: bool


@attrs.frozen
class Chain:
    """Commands in turn. Each comes with the operator before it: `;`, `&&` or `||`."""

    links: tuple[tuple[str, "Node"], ...]


@attrs.frozen
class Subshell:
    body: "Node"


@attrs.frozen
class Branches:
    """An `if` or a `case`: conditions, each with its body. An `else` has no condition."""

    branches: tuple[tuple["Node | None", "Node"], ...]


@attrs.frozen
class For:
    name: str
    values: tuple[Word, ...]
    body: "Node"


@attrs.frozen
class While:
    condition: "Node"
    body: "Node"


@attrs.frozen
class Function:
    name: str
    body: "Node"


@attrs.frozen
class Test:
    """`[[ ]]`, `(( ))` or a pattern of a `case`. Only the substitutions in it do anything."""

    expression: Word


@attrs.frozen
class Unparsed:
    text: str


Node: TypeAlias = (
    Command
    | Redirected
    | Pipeline
    | Chain
    | Subshell
    | Branches
    | For
    | While
    | Function
    | Test
    | Unparsed
)
