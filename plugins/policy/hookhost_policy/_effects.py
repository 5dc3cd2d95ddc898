"""Puts each effect of a call to the policies whose scope names its action."""

import collections
import functools
import hashlib
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import orjson

from hookhost import Effect
from hookhost_effects import Effects

from . import _tree
from ._cedar import Engine, entities
from ._classes import Classes
from ._names import RESOURCE_OF
from ._parse import Statement
from ._request import Request

Wanted = Callable[[str, Mapping[str, Any]], bool]
Inside = Callable[[Effect, Wanted], Iterable[Effect]]
Matcher = Callable[[str, Mapping[str, Any]], tuple[Statement, ...]]
_REMEMBERED = 16_384
_NAMED_IN_A_FOLDER = 3
_QUICK_COUNT, _QUICK_SIZE = 32, 8192


def attributes_of(kind: str) -> dict[str, type]:
    """What policies see of a `Path`, a `Program` or a `Destination`."""
    return {**({"path": str} if kind == "Path" else {}), **Effects.attributes[kind]}


class _Action:
    """The rules about one kind of effect."""

    def __init__(self, action: str, rules: Sequence[Statement]) -> None:
        self.rules, self._action, self._type = rules, action, RESOURCE_OF[action]
        self._id = "path" if self._type == "Path" else "name"
        self._blank = {name: kind() for name, kind in attributes_of(self._type).items()}
        # A forbid that matches hides the permits, and here those only ask.
        groups = [s for s in rules if s.forbids], [s for s in rules if not s.forbids]
        self._engines = [Engine(group) for group in groups if group]
        self._all = Engine(rules)
        self._of_line = [k for k in ("line", "words") if action == "run" and self._all.reads(k)]
        self._matched: dict[object, tuple[Statement, ...]] = {}

    @functools.cached_property
    def _classes(self) -> Classes:
        return Classes(self.rules, self._blank, self._id)

    @functools.cached_property
    def _folders(self) -> list[str]:
        named = {entity for rule in self.rules for entity in _tree.entities(rule.tree)}
        return [name for kind, name in named if kind == self._type == "Path"]

    def matcher(self, request: Request) -> Matcher:
        """For this call: the rules that match an effect. That raises `Failure` if one fails."""
        parties, context = request.parties(), self._all.context(request)
        shared = parties, hashlib.sha256(orjson.dumps(context)).digest()

        def matching(target: str, details: Mapping[str, Any]) -> tuple[Statement, ...]:
            facts = {**self._blank, **details, "path": target}
            line = hashlib.sha256(target.encode()).digest() if self._of_line else None
            key = shared, line, self._classes.of(facts)
            if (found := self._matched.get(key)) is None:
                if len(self._matched) >= _REMEMBERED:
                    self._matched.clear()
                of_line = {k: target if k == "line" else _words(target) for k in self._of_line}
                found = self._matched[key] = self._ask_cedar(parties, context | of_line, facts)
            return found

        return matching

    def _ask_cedar(
        self, parties: tuple[Any, ...], context: dict[str, Any], facts: dict[str, Any]
    ) -> tuple[Statement, ...]:
        name = facts[self._id]
        above = [f for f in self._folders if f != name and name.startswith(f.rstrip("/") + "/")]
        uid = {"type": self._type, "id": name}
        resource = {
            "uid": uid,
            "attrs": {key: type(blank)(facts[key]) for key, blank in self._blank.items()},
            "parents": [{"type": "Path", "id": folder} for folder in above],
        }
        known = entities(*parties).with_added_json_str(orjson.dumps([resource]).decode())
        found: tuple[Statement, ...] = ()
        for engine in self._engines:
            match = engine.match(parties[0], self._action, uid, orjson.dumps(context), known)
            if match.errors:
                raise engine.failure(match.errors)
            found += match.statements
        return found


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)[1:]
    except ValueError:  # A line that did not parse, whose effect is `unknown`.
        return line.split()[1:]


@functools.lru_cache(256)
def _as_a_question(rule: Statement) -> Statement:
    reason = "The folder is too large to look through for the files that this rule is about"
    return attrs.evolve(rule, asks=True, reason=reason)


class EffectRules:
    def __init__(self, statements: Sequence[Statement]) -> None:
        rules = [s for s in statements if s.forbids or s.asks]
        self._actions = {
            action: _Action(action, found)
            for action in RESOURCE_OF.keys() - {"call"}
            if (found := [s for s in rules if action in s.actions])
        }

    def may_take_long(self, effects: Sequence[Effect]) -> bool:
        """Whether judging these could hold up the event loop for more than a few milliseconds."""
        size = sum(len(effect.target) for effect in effects)
        return len(effects) > _QUICK_COUNT or size > _QUICK_SIZE or bool(self._folders(effects))

    def _folders(self, effects: Iterable[Effect]) -> list[Effect]:
        """The effects that reach files inside a folder, if some rule is about their action."""
        return [e for e in effects if e.details.get("recursive") and e.kind in self._actions]

    def hits(self, request: Request, inside: Inside | None) -> Iterator[tuple[Statement, Effect]]:
        """Each rule that matches, with its effect. No folder is read once a rule has refused."""
        kinds = self._actions.keys() & {effect.kind for effect in request.effects}
        matchers = {kind: self._actions[kind].matcher(request) for kind in kinds}
        refused = False
        for effect in request.effects:
            if matching := matchers.get(effect.kind):
                for rule in matching(effect.target, effect.details):
                    refused = refused or not rule.asks
                    yield rule, effect
        if inside is None or refused:
            return
        for folder in self._folders(request.effects):
            for rule, effect in self._hits_inside(folder, matchers[folder.kind], inside):
                yield rule, effect
                if not rule.asks:
                    return

    def _hits_inside(
        self, folder: Effect, matching: Matcher, inside: Inside
    ) -> Iterator[tuple[Statement, Effect]]:
        # A rule that names the folder, or a few of its files and "more", need name no others.
        done = set(matching(folder.target, folder.details))
        if len(done) == len(self._actions[folder.kind].rules):
            return
        counts: collections.Counter[Statement] = collections.Counter()
        rest = attrs.evolve(folder, target=f"{folder.target.rstrip('/')}/**")
        for effect in inside(
            folder, lambda path, facts: not done.issuperset(matching(path, facts))
        ):
            for rule in matching(effect.target, effect.details):
                if rule not in done:
                    counts[rule] += 1
                    if counts[rule] > _NAMED_IN_A_FOLDER:
                        done.add(rule)
                    yield rule, rest if rule in done else effect
            # Else a file could be hidden from the rules behind a great many others.
            if effect.details.get("unknown"):
                left = (rule for rule in self._actions[folder.kind].rules if rule not in done)
                yield from ((_as_a_question(rule), effect) for rule in left)
