"""The actions and types that requests have, and the tests of them that can never be true."""

import difflib
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from . import _spelling, _tree

RESOURCE_OF = {
    "call": "Tool",
    "read": "Path",
    "write": "Path",
    "delete": "Path",
    "run": "Program",
    "send": "Destination",
}
TYPES = ("Actor", "Group", "Action", *dict.fromkeys(RESOURCE_OF.values()), "Json")


class Flaw(NamedTuple):
    text: str
    word: str
    """What to look for in the policy, to find the line."""
    level: Literal["fatal", "finding", "foreign", "note"] = "finding"
    """`fatal` stops the start. A `foreign` one is in a rule that may be another program's, and
    a `note` is about a tool that may only be absent."""


def _of_type(kind: str, text: str, word: str, *, fatal: bool = True) -> Flaw:
    # A type with a namespace belongs to another program that reads the same file.
    return Flaw(f"{text}.", word, "foreign" if "::" in kind else "fatal" if fatal else "finding")


def closest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    found = difflib.get_close_matches(word[:200].casefold(), by_folded, n=1)
    return by_folded[found[0]] if found else shortened(word, by_folded.values())


def shortened(word: str, known: Iterable[str]) -> str | None:
    """The name of which the word is a longer or a shorter form, as with `env`."""
    pairs = ((name, *sorted([name.casefold(), word.casefold()], key=len)) for name in known)
    return next((name for name, a, b in pairs if len(a) > 2 and b.startswith(a)), None)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    return f" Did you mean {close!r}?" if (close := closest(word, known)) else ""


def actions_of(policy: dict[str, Any]) -> frozenset[str]:
    """What a policy is asked about. A bare `action` is the call alone, and no effect."""
    if policy["action"]["op"] == "All":
        return frozenset({"call"})
    named = _tree.entities(policy["action"])
    return frozenset(name for kind, name in named if kind == "Action" and name in RESOURCE_OF)


def flaws(tree: Any, actions: Collection[str]) -> Iterator[Flaw]:
    """The tests in a tree that no request for these actions can pass."""
    todo = [tree]
    while todo:
        node = todo.pop()
        if (test := _tree.comparison(node)) and _types_of(test[0], actions):
            yield from _compared(*test, actions)
            continue
        match node:
            case {"is": {"left": left, "entity_type": str(kind)}}:
                kinds = _types_of(_tree.steps(left), actions) or TYPES
                if kind not in kinds:
                    name = ".".join(_tree.steps(left)) or "value"
                    advice = _advice_for_is(name, kind, kinds)
                    yield _of_type(kind, f"the {name} is never a `{kind}`. {advice}", kind)
            case {"type": str(kind), "id": str(name)} if kind not in TYPES and actions:
                advice = f'Write {closest(kind, TYPES) or "Actor, Group or Tool"}::"{name}"'
                yield _of_type(kind, f"there is no type `{kind}`. {advice}", kind)
        todo += reversed(_tree.children(node))


def _types_of(steps: tuple[str, ...], actions: Collection[str]) -> list[str]:
    if steps == ("resource",):
        return sorted({RESOURCE_OF[action] for action in actions})
    known = {("principal",): ["Actor"], ("action",): ["Action"], ("context", "tool"): ["Tool"]}
    return known.get(steps, [])


def _advice_for_is(name: str, kind: str, kinds: Collection[str]) -> str:
    if name == "principal" and kind == "Group":
        return 'Write principal in Group::"NAME"'
    if name == "resource" and kind in RESOURCE_OF.values():
        return _name_the_action(kind)
    return f"Write `is {closest(kind, kinds) or '` or `is '.join(kinds)}`"


def _name_the_action(kind: str) -> str:
    wanted = " or ".join(f'Action::"{a}"' for a, of in RESOURCE_OF.items() if of == kind)
    return f"For a {kind}, the scope must name {wanted}"


def _compared(
    steps: tuple[str, ...], operator: str, values: list[Any], actions: Collection[str]
) -> Iterator[Flaw]:
    name, kinds = ".".join(steps), _types_of(steps, actions)
    for value in values:
        if not isinstance(value, tuple):
            never = f"the {name} is never the plain value {value!r}"
            yield _of_type("", f'{never}. Write {kinds[0]}::"{value}"', str(value))
        elif advice := _advice(name, operator, value, kinds, actions):
            kind, text = value
            # The first release let a list hold other actions beside its own.
            spare = name == "action" and ("Action", "call") in values and text not in RESOURCE_OF
            never = f'the {name} is never `{kind}::"{text}"`'
            yield _of_type(kind, f"{never}. {advice}", text, fatal=not spare)


def _advice(
    name: str, operator: str, entity: _tree.Entity, kinds: list[str], actions: Collection[str]
) -> str | None:
    """What to write in place of a test that cannot be true; None for one that can."""
    kind, text = entity
    if name == "principal":
        if kind == "Actor" or (kind == "Group" and operator == "in"):
            return None
        if closest(kind, ["Group"]):
            return f'Write principal in Group::"{text}"'
        return 'Write Actor::"NAME" or, after `in`, Group::"NAME"'
    if name == "action":
        if kind == "Action" and text in actions:
            return None
        if kind == "Action" and text in RESOURCE_OF:
            return f'Name it in the scope: (principal, action == Action::"{text}", resource)'
        if close := closest(text, RESOURCE_OF):
            return f'Write Action::"{close}"'
        return 'Write Action::"call", or an effect: read, write, delete, run or send'
    if kind not in kinds:
        if name == "resource" and kind == "Tool":
            return f'In a rule about an effect, write: when {{ context.tool == Tool::"{text}" }}'
        if name == "resource" and kind in RESOURCE_OF.values():
            return _name_the_action(kind)
        return "Write " + " or ".join(f'{each}::"NAME"' for each in kinds)
    if kind != "Tool" and "*" in text:
        attribute = "path" if kind == "Path" else "name"
        return f'It takes no wildcard. Write: when {{ resource.{attribute} like "{text}" }}'
    if kind == "Path" and not (os.path.isabs(text) and text == _normal(text)):
        return "Write the plain absolute path, or test resource.project_path or resource.home_path"
    if kind == "Program" and " " in text and "/" not in text:
        return f'Write Program::"{text.split(" ")[0]}", and test context.words for the rest'
    if kind == "Program" and "/" in text:
        return f'Write Program::"{text.rpartition("/")[2]}"'
    if kind == "Destination" and not _spelling.is_a_destination(text):
        return "Write the host or address alone, in lower case, with no scheme, port or path"
    return None


def _normal(path: str) -> str:
    return os.path.normpath(path).replace(os.sep, "/")
