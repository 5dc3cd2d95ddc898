"""Tests that are well typed and still never true: a misspelt name, or a value that cannot occur."""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from . import _spelling, _tree
from ._names import Flaw, closest, shortened
from ._partial import Node
from ._schema import Shape, Steps

_ARGUMENTS = (("context", "arguments"), ("context", "decimals"))
_SEVERAL_WORDS = re.compile(r"([\w-]+ )+-[\w-]+|-[\w-]+( \S+)+")
_MAX_LISTED = 12
_FOR_EFFECTS = 'A bare `action` is the call alone: name the effect, as in action == Action::"read"'


class Installed(NamedTuple):
    tools: Collection[str]
    providers: Collection[str]
    may_have_tool: Callable[[str], bool]


class Reach(NamedTuple):
    """What one statement can meet."""

    shapes: list[Shape]
    actions: Collection[str]
    narrowed: bool
    """Whether it names its tools."""


def is_argument(steps: Steps) -> bool:
    return steps[:2] in _ARGUMENTS and len(steps) > 2


def listed(values: Iterable[Any]) -> str:
    texts = list(dict.fromkeys(map(str, values)))
    return ", ".join(texts[:_MAX_LISTED]) + (", ..." if texts[_MAX_LISTED:] else "")


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """Stricter than `closest`, since a rule may also be meant for a tool that is not installed."""

    def is_near(name: str) -> bool:
        a, b = (re.sub(r"[-_.]", "", text[:200].casefold()) for text in (word, name))
        one_letter = len(a) == len(b) > 2 and sum(x != y for x, y in zip(a, b, strict=True)) == 1
        prefixed = name.endswith(f"_{word}") or word.endswith(f"_{name}")
        alike = sorted(a) == sorted(b) or difflib.SequenceMatcher(None, a, b).ratio() >= 0.8
        return one_letter or prefixed or alike

    near = [name for name in known if is_near(name)]
    return closest(word, near) or next(iter(near), None)


def flaws(condition: Node, reach: Reach, installed: Installed) -> Iterator[Flaw]:
    asked = list(_questions(condition))
    for kind, steps, parts in asked:
        # A rule that has the right spelling beside another one is being careful.
        written = {"*".join(map(str, p)) for k, s, p in asked if (k, s) == (kind, steps)}
        if kind == "has":
            yield from _has(steps, parts[0], reach, written)
        elif kind == "is":
            yield from _value(steps, parts, reach, installed, written)
        elif steps == ("context", "words") and _SEVERAL_WORDS.fullmatch(str(parts[0])):
            advice = f"Write context.words.containsAll({json.dumps(parts[0].split())})"
            yield Flaw(f"{parts[0]!r} is more than one word. {advice}.", parts[0])
        else:
            yield from _enum(steps, parts, [s.item for s in _found_at(steps, reach)], written)


def _questions(condition: Node) -> Iterator[tuple[str, Steps, list[Any]]]:
    """Whether a value `has` a field, `is` a literal or like a pattern, or `holds` a literal."""
    for node in _tree.nodes(condition):
        if test := _tree.comparison(node):
            yield from (("is", test[0], [v]) for v in test[2] if not isinstance(v, tuple))
        match node:
            case {"has": {"left": left, "attr": str(name)}} if steps := _tree.steps(left):
                yield "has", steps, [name]
            case {"like": {"left": left, "pattern": pattern}} if steps := _tree.steps(left):
                yield "is", steps, _tree.pattern_parts(pattern)
            case {"contains": sides} | {"containsAny": sides} | {"containsAll": sides}:
                if steps := _tree.steps(sides["left"]):
                    yield from (("holds", steps, [v]) for v in _tree.literals(sides["right"]) or ())


def _found_at(steps: Steps, reach: Reach) -> list[Shape]:
    return [found for shape in reach.shapes if (found := shape.at(steps))]


def _has(steps: Steps, name: str, reach: Reach, written: set[str]) -> Iterator[Flaw]:
    holders = _found_at(steps, reach)
    names = [each for holder in holders for each in holder.names]
    if name in names or not holders:
        return
    never = f"`{'.'.join(steps)} has {name}` is never true"
    of_tool = steps == ("context", "tool") or (steps == ("resource",) and "call" in reach.actions)
    is_open = any(holder.is_open for holder in holders)
    if steps == ("resource",) and set(reach.actions) == {"call"} and _is_of_an_effect(name):
        yield Flaw(f"{never}. {_FOR_EFFECTS}.", name)
    elif not (of_tool or is_argument((*steps, name))) or (
        reach.narrowed and not (of_tool or is_open)
    ):
        advice = misspelt(name, names) or closest(name, names)
        there = f"Did you mean {advice!r}?" if advice else f"It has: {listed(names) or 'nothing'}."
        yield Flaw(f"{never}. {there}", name)
    elif (near := misspelt(name, names) or shortened(name, names)) and near not in written:
        yield Flaw(f"{never}. Did you mean {near!r}?", name)
    elif not is_open:
        yield Flaw(f"{never} of the tools that are here now.", name, "note")


def _is_of_an_effect(attribute: str) -> bool:
    from ._effects import attributes_of

    return any(attribute in attributes_of(kind) for kind in ("Path", "Program", "Destination"))


def _matches(parts: list[Any], value: Any) -> bool:
    """`parts` are those between the wildcards of a pattern, or one plain value."""
    if len(parts) == 1 or not isinstance(value, str):
        return bool(parts == [value])
    return re.match(_tree.like_regex(parts), value) is not None


def _value(
    steps: Steps, parts: list[Any], reach: Reach, installed: Installed, written: set[str]
) -> Iterator[Flaw]:
    text = "*".join(map(str, parts))
    own = steps[:-1] == ("resource",)
    of_tool = steps[:-1] == ("context", "tool") or (own and set(reach.actions) == {"call"})
    if of_tool and steps[-1] in ("name", "provider") and isinstance(parts[0], str):
        is_name = steps[-1] == "name"
        known = installed.tools if is_name else installed.providers
        if any(_matches(parts, n) for n in known) or (is_name and installed.may_have_tool(text)):
            return
        never = f"no tool has {'a name' if is_name else 'a provider'} that fits {text!r}"
        if own and _spelling.looks_like_a_file(text):
            yield Flaw(f"{never}. {_FOR_EFFECTS}.", text)
        elif len(parts) == 1 and "*" in text:
            yield Flaw(f"{never}. Only `like` takes a wildcard.", text)
        elif (near := misspelt(text, _as_patterns(parts, known))) and near not in written:
            yield Flaw(f"{never}. Did you mean {near!r}?", text)
        else:
            yield Flaw(f"{never} now.", text, "note")
    elif own and isinstance(parts[0], str):
        if rule := _spelling.broken_rule(steps[-1], parts, reach.actions):
            yield Flaw(f"`{'.'.join(steps)}` never fits {text!r}. {rule}.", text)
        elif missed := _spelling.missed_by(steps[-1], text, written):
            why = "since `**/` needs a folder in its place. Test for both"
            yield Flaw(f"{text!r} does not fit all of {missed!r}, {why}.", text)
    else:
        yield from _enum(steps, parts, _found_at(steps, reach), written)


def _as_patterns(parts: list[str], names: Iterable[str]) -> Iterator[str]:
    """Each name, cut as the pattern would be if it were meant for that name."""
    for name in names:
        match parts:
            case [start, ""]:
                yield f"{name[: len(start)]}*"
                if (later := name.find(f"_{start}")) > 0:  # An upstream's prefix was forgotten.
                    yield f"{name[:later]}_{start}*"
            case ["", end]:
                yield f"*{name[-len(end) :]}"
            case _:
                yield name


def _enum(steps: Steps, parts: list[Any], shapes: list[Shape], written: set[str]) -> Iterator[Flaw]:
    typed = [shape for shape in shapes if shape.type or shape.values]
    if isinstance(parts[0], tuple) or not typed or any(shape.values is None for shape in typed):
        return
    values = [value for shape in typed for value in shape.values or ()]
    # A value of another type is for Cedar's validator to report.
    if any(_matches(parts, v) for v in values) or type(parts[0]) not in map(type, values):
        return
    text, texts = "*".join(map(str, parts)), [v for v in values if isinstance(v, str)]
    near = misspelt(text, texts) or closest(text, texts)
    if near not in written:
        advice = f"Did you mean {near!r}?" if near else f"It is one of: {listed(values)}."
        yield Flaw(f"`{'.'.join(steps)}` is never {text!r}. {advice}", text)
