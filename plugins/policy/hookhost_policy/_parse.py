"""Reads Cedar text policy by policy, since cedarpy's own errors do not say where they are."""

import bisect
import collections
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import cedarpy

from hookhost import HookhostError, decode_text

# Cedar's parser overflows its stack, and ends the process, some way beyond these.
_MAX_BRACKETS = 50
_MAX_OPERATORS = 2000
_MAX_ID = 100
_TOO_DEEP = "the policy is nested or chained too deeply. Use [...].contains(), or split it"
_TOKEN = re.compile(r'//.*|"(?:\\.|[^"\\])*"?|&&|\|\||\w+|\S')
_OPERATORS = {"&&", "||", "if", "when", "unless", ".", "[", "+", "-", "*"}
_SCOPE = {
    "principal": (("Actor", "Group"), 'Actor::"NAME" or Group::"NAME"'),
    "action": (("Action",), 'Action::"call"'),
    "resource": (("Tool",), 'Tool::"NAME"'),
}


@attrs.frozen(kw_only=True, eq=False)
class Statement:
    """One `permit` or `forbid`."""

    name: str
    where: str
    text: str
    forbids: bool
    asks: bool
    reason: str
    tools: frozenset[str]
    reads: frozenset[tuple[str, ...]]
    """The paths into `context` that it may look at, up to two steps long."""
    warning: str

    def cited(self, what: str) -> str:
        return (
            f"{what} by policy {self.name!r}{': ' if self.reason else ''}{self.reason.rstrip('.')}."
        )


def decode(path: Path, data: bytes) -> str:
    """The text of a file as any editor may have saved it."""
    text = decode_text(data, path)
    # Editors empty a file before they write it, and its forbids must not lapse for that moment.
    if not text.strip():
        raise HookhostError(f"{path} is empty. Write a policy in it, or at least a // comment.")
    return text


def parse(path: Path, text: str) -> Iterator[Statement]:
    """Raises `HookhostError` with the file and line of the first fault."""
    on_line: collections.Counter[int] = collections.Counter()
    for line, source, too_deep in _split(text):
        on_line[line] += 1
        try:
            if too_deep:
                raise RecursionError
            tree = json.loads(cedarpy.policies_to_json_str(source))
            yield _statement(tree, source, path, line, on_line[line])
        except RecursionError:
            raise HookhostError(f"{path}, line {line}: {_TOO_DEEP}.") from None
        except ValueError as error:
            line += _lines_before(str(error), source)
            cause = str(error)[:500].rstrip(".")
            if re.match("unexpected (token `(@|permit|forbid)`|end)", cause):
                cause += ". Check that each policy ends in `;`"
            raise HookhostError(f"{path}, line {line}: {cause}.") from None


def _split(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each policy's first line, its text, and whether it is too deep to be parsed safely."""
    tokens = (token for token in _TOKEN.finditer(text) if not token[0].startswith("//"))
    line, counted = 1, 0
    for first in tokens:
        depth = deepest = operators = 0
        token = first
        while token[0] != ";":
            depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
            deepest, operators = max(depth, deepest), operators + (token[0] in _OPERATORS)
            if (following := next(tokens, None)) is None:
                break
            token = following
        line, counted = line + text.count("\n", counted, first.start()), first.start()
        too_deep = deepest > _MAX_BRACKETS or operators > _MAX_OPERATORS
        yield line, text[first.start() : token.end()], too_deep


def _lines_before(message: str, source: str) -> int:
    lines = source.split("\n")
    if message.startswith("unexpected end"):
        return len(lines) - 1
    if not message.startswith(("unexpected token", "invalid token")):
        word = re.search(r"`(.+?)`", message)
        return source.count("\n", 0, max(0, source.find(word[1]))) if word else 0

    def fails_alike(last: int) -> bool:
        try:
            cedarpy.policies_to_json_str("\n".join(lines[: last + 1]))
        except ValueError as error:
            return str(error) == message
        return False

    return bisect.bisect(range(len(lines) - 1), False, key=fails_alike)


def _statement(tree: dict[str, Any], source: str, path: Path, line: int, nth: int) -> Statement:
    if tree["templates"]:
        raise ValueError("a template would never apply. Put an entity in place of each ?slot")
    [policy] = tree["staticPolicies"].values()
    marks = {key: value or "" for key, value in policy.pop("annotations", {}).items()}
    for key in marks:
        # Cedar ignores unknown annotations, so a slip here would permit a call unasked.
        if key != "approval" and re.search("ap+[ro]+v", key.lower()):
            raise ValueError(f"`@{key}` means nothing here. To ask a person, write @approval")
    if len(marks.get("id", "")) > _MAX_ID:
        raise ValueError(f"`@id` may have {_MAX_ID} characters")
    tools = frozenset(name for kind, name in _entities(policy) if kind == "Tool")
    if any("*" in name for name in tools):
        raise ValueError('`Tool::"` takes no wildcard. Write: when { resource.name like "a*" }')
    forbids, warning = policy["effect"] == "forbid", ""
    for part, (kinds, wanted) in _SCOPE.items():
        named = list(_entities(policy[part]))
        if named and not any(k in kinds and (k != "Action" or n == "call") for k, n in named):
            kind, name = named[0]
            slip = (
                f'the {part} is never `{kind}::"{name}"`, so this matches no call. Write {wanted}'
            )
            # A type with a namespace belongs to another program that reads the same file.
            if forbids and "::" not in kind:
                raise ValueError(slip)
            warning = f"{path}, line {line}: {slip}."
    return Statement(
        name=marks.get("id") or f"{path.name[:_MAX_ID]}:{line}{f'.{nth}' if nth > 1 else ''}",
        where=f"{path}, line {line}",
        text=source,
        forbids=forbids,
        asks="approval" in marks,
        reason=marks.get("reason") or marks.get("approval", ""),
        tools=tools,
        reads=frozenset(_reads(policy["conditions"])),
        warning=warning,
    )


def _children(node: Any) -> list[Any]:
    if isinstance(node, dict):
        # The keys of a record are the author's own words, and must not pass for operators.
        return list((node["Record"] if node.keys() == {"Record"} else node).values())
    return node if isinstance(node, list) else []


def _entities(node: Any) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict) and node.keys() == {"type", "id"}:
        yield node["type"], node["id"]
    for child in _children(node):
        yield from _entities(child)


def _reads(node: Any) -> Iterator[tuple[str, ...]]:
    if (path := _context_path(node)) is not None:
        yield path[:2]
    else:
        for child in _children(node):
            yield from _reads(child)


def _context_path(node: Any) -> tuple[str, ...] | None:
    """The steps of `context.a.b` or `context.a has b`; None for any other expression."""
    match node:
        case {"Var": "context"}:
            return ()
        case {".": {"left": left, "attr": str(name)}} | {"has": {"left": left, "attr": str(name)}}:
            if (path := _context_path(left)) is not None:
                # `context has a` needs `a` to be there, but nothing that is inside it.
                return (*path, name, "") if "has" in node else (*path, name)
    return None
