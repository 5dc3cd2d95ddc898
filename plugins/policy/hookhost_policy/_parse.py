"""Reads Cedar text policy by policy, since cedarpy's own errors do not say where they are."""

import bisect
import collections
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import attrs
import cedarpy

from hookhost import HookhostError, decode_text

from . import _tree
from ._names import Flaw, actions_of, flaws

# Cedar's parser overflows its stack, and ends the process, some way beyond these.
_MAX_BRACKETS = 50
_MAX_OPERATORS = 2000
_MAX_ID = 100
_TOO_DEEP = "the policy is nested or chained too deeply. Use [...].contains(), or split it"
_PERMITS_NOTHING = (
    "a permit on an effect changes nothing, since an effect is allowed unless it is forbidden. "
    "To allow only some, write: forbid (...) unless { ... };"
)
_TOKEN = re.compile(r'//.*|"(?:\\.|[^"\\])*"?|&&|\|\||\w+|\S')
_OPERATORS = {"&&", "||", "if", "when", "unless", ".", "[", "+", "-", "*"}


@attrs.frozen
class Source:
    """A file of policies."""

    path: str
    name: str
    """A short name, for receipts."""
    data: bytes
    pack: str = ""

    def text(self) -> str:
        text = decode_text(self.data, self.path)
        # Editors empty a file before they write it, and its forbids must not lapse for that moment.
        if not text.strip():
            raise HookhostError(
                f"{self.path} is empty. Write a policy in it, or at least a // comment."
            )
        return text


@attrs.frozen(kw_only=True, eq=False)
class Statement:
    """One `permit` or `forbid`."""

    name: str
    source: Source
    line: int
    text: str
    tree: dict[str, Any]
    """Cedar's JSON form."""
    forbids: bool
    asks: bool
    reason: str
    actions: frozenset[str]
    tools: frozenset[str]
    reads: frozenset[tuple[str, ...]]
    """The paths into `context` that it may look at, up to two steps long."""
    flaws: tuple[Flaw, ...]
    """What is wrong with it, whichever tools there are."""

    @property
    def where(self) -> str:
        return f"{self.source.path}, line {self.line}"

    @functools.cached_property
    def place(self) -> str:
        return f"{self.source.name}:{self.line}"

    @property
    def is_unconditional(self) -> bool:
        scope = self.tree["principal"]["op"], self.tree["resource"]["op"]
        return scope == ("All", "All") and not self.tree["conditions"]

    def line_of(self, flaw: Flaw) -> int:
        """Comments and annotations may have the flaw's word too, and are passed over."""
        tokens = [token for token in _TOKEN.finditer(self.text) if not token[0].startswith("//")]
        first = next(n for n, token in enumerate(tokens) if token[0] in ("permit", "forbid"))
        found = (token for token in tokens[first:] if token[0].strip('"') == flaw.word)
        return self.line + self.text.count("\n", 0, next(found, tokens[first]).start())

    def about(self, flaw: Flaw) -> str:
        return f"{self.source.path}, line {self.line_of(flaw)}: {flaw.text}"

    def cited(self, what: str, effect: str = "") -> str:
        text = f"{what} by policy {self.name!r}{effect and f' ({effect})'}"
        return f"{text}: {self.reason.rstrip('.')}." if self.reason else f"{text}."


class Fault(HookhostError):
    """Text that is not a policy."""

    def __init__(self, source: Source, line: int, cause: str) -> None:
        super().__init__(f"{source.path}, line {line}: {cause}")
        self.line, self.cause = line, cause


def parse(source: Source) -> Iterator[Statement]:
    """Raises `Fault` at the first text that is not a policy."""
    on_line: collections.Counter[int] = collections.Counter()
    for line, text, too_deep in _split(source.text()):
        on_line[line] += 1
        try:
            if too_deep:
                raise RecursionError
            tree = json.loads(cedarpy.policies_to_json_str(text))
            yield _statement(tree, text, source, line, on_line[line])
        except RecursionError:
            raise Fault(source, line, f"{_TOO_DEEP}.") from None
        except ValueError as error:
            line += _lines_before(str(error), text)
            cause = str(error)[:500].rstrip(".")
            if re.match("unexpected (token `(@|permit|forbid)`|end)", cause):
                cause += ". Check that each policy ends in `;`"
            raise Fault(source, line, f"{cause}.") from None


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


def _statement(parsed: dict[str, Any], text: str, source: Source, line: int, nth: int) -> Statement:
    if parsed["templates"]:
        raise ValueError("a template would never apply. Put an entity in place of each ?slot")
    [policy] = parsed["staticPolicies"].values()
    marks = {key: value or "" for key, value in policy.pop("annotations", {}).items()}
    for key in marks:
        # Cedar ignores unknown annotations, so a typo here would permit a call unasked.
        if key != "approval" and re.search("ap+[ro]+v", key.lower()):
            raise ValueError(f"`@{key}` means nothing here. To ask a person, write @approval")
    if len(marks.get("id", "")) > _MAX_ID:
        raise ValueError(f"`@id` may have {_MAX_ID} characters")
    tools = frozenset(name for kind, name in _tree.entities(policy) if kind == "Tool")
    if any("*" in name for name in tools):
        raise ValueError('`Tool::"` takes no wildcard. Write: when { resource.name like "a*" }')
    actions = actions_of(policy)
    return Statement(
        name=marks.get("id") or f"{source.name[:_MAX_ID]}:{line}{f'.{nth}' if nth > 1 else ''}",
        source=source,
        line=line,
        text=text,
        tree=policy,
        forbids=policy["effect"] == "forbid",
        asks="approval" in marks,
        reason=marks.get("reason") or marks.get("approval", ""),
        actions=actions,
        tools=tools,
        reads=frozenset(_tree.context_reads(policy["conditions"])),
        flaws=tuple(_flaws(policy, actions, "approval" in marks)),
    )


def _flaws(policy: dict[str, Any], actions: frozenset[str], asks: bool) -> Iterator[Flaw]:
    """Only those are fatal that could let a call through: in a forbid, or a permit's exception."""
    forbids, conditions = policy["effect"] == "forbid", policy["conditions"]
    if actions and "call" not in actions and not (forbids or asks):
        yield Flaw(_PERMITS_NOTHING, "permit")
    in_scope = list(flaws(list(_tree.scope_tests(policy)), actions))
    if not actions and (foreign := [flaw for flaw in in_scope if flaw.level == "foreign"]):
        in_scope = foreign
    negates = any(
        node.get("kind") == "unless" or node.keys() & {"!", "!=", "if-then-else"}
        for node in _tree.nodes(conditions)
    )
    in_conditions = flaws(conditions, actions) if actions else ()
    for found, widens in (in_scope, forbids), (in_conditions, forbids or negates):
        for flaw in found:
            yield flaw._replace(level="finding") if flaw.level == "fatal" and not widens else flaw
