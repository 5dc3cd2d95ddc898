"""A set of policies, and what it makes of a call."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import orjson

from hookhost import HookhostError, printable

from . import _tree
from ._cedar import Engine, Failure, entities
from ._classes import ArgumentClasses
from ._hiding import Hiding
from ._names import did_you_mean
from ._parse import Source, Statement, parse
from ._request import Decision, Request
from ._values import Unfit

if TYPE_CHECKING:
    from ._effects import EffectRules, Inside

MAX_REASONS = 32
_PER_RULE = 4
_MAX_SHOWN = 200
_REMEMBERED = 4096
_ASKS = "Approval is required"
_NO_DETOUR = "Do not try to reach the same end another way."


class Policies:
    """The parsed content of some files. Raises `HookhostError` if any of it is not valid."""

    def __init__(self, sources: Iterable[Source], disable: Collection[str] = ()) -> None:
        named: dict[str, Statement] = {}
        for statement in (s for source in sources for s in parse(source)):
            if (first := named.setdefault(statement.name, statement)) is not statement:
                raise HookhostError(
                    f"{statement.where}: the policy at {first.where} is also named "
                    f"{statement.name!r}. Give each its own @id."
                )
        for name in disable:
            if name not in named:
                advice = did_you_mean(name, named) or " `hookhost policy show` prints the rules."
                raise HookhostError(f"[policy] disable: no rule has the id {name!r}.{advice}")
        self.statements = [s for s in named.values() if s.name not in disable]
        fatal = (
            s.about(flaw) for s in self.statements for flaw in s.flaws if flaw.level == "fatal"
        )
        if fault := next(fatal, None):
            raise HookhostError(fault)
        self.tools = frozenset(name for statement in self.statements for name in statement.tools)
        self.text = "\n".join(statement.text for statement in self.statements)
        self.digest = f"sha256:{hashlib.sha256(self.text.encode()).hexdigest()}"
        self.on_calls = Engine(s for s in self.statements if "call" in s.actions)
        self._classes = ArgumentClasses(self.on_calls.statements)
        self._decided: dict[object, Decision] = {}

        everything = Engine(s for s in self.statements if s.actions)
        self.reads_arguments = everything.reads("arguments", "decimals")
        self.reads_marks = everything.reads("session")
        self.names_effects = any(s.actions - {"call"} for s in self.statements)
        self.needs_effects = self.names_effects or self.reads_marks

    @functools.cached_property
    def on_effects(self) -> "EffectRules":
        from ._effects import EffectRules

        return EffectRules(self.statements)

    @functools.cached_property
    def hiding(self) -> Hiding:
        return Hiding(self.on_calls.statements)

    @functools.cached_property
    def limiting_groups(self) -> frozenset[str]:
        return frozenset().union(*(_tree.limiting_groups(s.tree) for s in self.statements))

    def widening(self) -> list[str]:
        """A warning for each permit of a pack that goes beyond the list of permits in the files."""
        permits = [s for s in self.on_calls.statements if not s.forbids]
        own = [s for s in permits if not s.source.pack]
        if all(s.asks for s in own) or any(s.is_unconditional for s in own):
            return []
        return [
            f"The pack {s.source.pack!r} permits {'every call' if s.is_unconditional else 'calls'} "
            f"by its rule {s.name!r}, so your own permits, from {own[0].where}, are not the only "
            f'ones. To allow only what they name, add disable = ["{s.name}"] to [policy].'
            for s in permits
            if s.source.pack
        ]

    @functools.cached_property
    def _once_approved(self) -> Engine:
        return Engine(s for s in self.on_calls.statements if not (s.forbids and s.asks))

    def decide(self, request: Request, inside: "Inside | None" = None) -> Decision:
        """With `inside`, the files in a folder are judged too, which blocks on the disk."""
        try:
            decision = self._on_the_call(request)
            if decision.verdict == "deny" or not (self.names_effects and request.effects):
                return decision
            hits: dict[Statement, dict[str, None]] = {}
            for rule, effect in self.on_effects.hits(request, inside):
                hits.setdefault(rule, {})[str(effect)] = None
            return _with_hits(decision, hits) if hits else decision
        except Failure as failure:
            return Decision("deny", failure.statements, str(failure), failure.errors)
        except (orjson.JSONEncodeError, UnicodeEncodeError):
            return Decision("deny", (), "The policies cannot judge text with a lone surrogate.")
        except Unfit as unfit:
            return Decision("deny", (), f"The policies cannot judge a call that holds {unfit}.")

    def _on_the_call(self, request: Request) -> Decision:
        context = self.on_calls.context(request)
        alike = orjson.dumps(self._classes.of(context))
        key = request.parties(), alike if len(alike) < 256 else hashlib.sha256(alike).digest()
        if not (decision := self._decided.get(key)):
            if len(self._decided) >= _REMEMBERED:
                self._decided.clear()
            decision = self._decided[key] = self._evaluate(request, orjson.dumps(context))
        return decision

    def _evaluate(self, request: Request, context: bytes) -> Decision:
        tool = {"type": "Tool", "id": request.tool}
        question = request.actor, "call", tool, context, entities(*request.parties())
        matched, errors = self.on_calls.match(*question)
        if not errors and (plain := _plainly_allowed(matched)):
            return plain
        if forbids := tuple(s for s in matched if s.forbids and not s.asks):
            return Decision("deny", forbids, f"{_cite('Forbidden', forbids)} {_NO_DETOUR}", errors)
        if errors:
            raise self.on_calls.failure(errors)
        # A forbid hides the permits that match, and approval alone grants nothing.
        if gates := [s for s in matched if s.forbids]:
            matched, errors = self._once_approved.match(*question)
            if errors:
                raise self._once_approved.failure(errors)
        if not matched:
            message = f"No policy permits {request.actor!r} to make this call to {request.tool}."
            return Decision("deny", (), f"{message} Ask whoever keeps the policies.")
        asking = (*gates, *(s for s in matched if s.asks))
        reasons = tuple(statement.cited(_ASKS) for statement in asking)
        return Decision("approval", asking, " ".join(reasons), reasons=reasons)


@functools.lru_cache(1024)
def _plainly_allowed(matched: tuple[Statement, ...]) -> Decision | None:
    if not matched or any(s.forbids or s.asks for s in matched):
        return None
    return Decision("allow", matched, _cite("Permitted", matched))


def _cite(what: str, statements: Iterable[Statement]) -> str:
    return " ".join(statement.cited(what) for statement in statements)


def _with_hits(on_call: Decision, hits: Mapping[Statement, Collection[str]]) -> Decision:
    if forbids := tuple(rule for rule in hits if not rule.asks):
        cited = [
            rule.cited("Forbidden", ", ".join(_a_few(list(hits[rule]), _PER_RULE)))
            for rule in forbids[:MAX_REASONS]
        ]
        return Decision("deny", forbids, " ".join([*cited, _NO_DETOUR]))
    asking = tuple(dict.fromkeys([*(on_call.policies if on_call.reasons else ()), *hits]))
    # Every rule gets a reason, so that a yes never covers one that the person did not see.
    if (room := (MAX_REASONS - len(on_call.reasons)) // len(hits)) < 1:
        message = f"Over {MAX_REASONS} policies ask for approval of this call. Do less at a time."
        return Decision("deny", asking, message)
    reasons = on_call.reasons + tuple(
        rule.cited(_ASKS, effect)
        for rule, effects in hits.items()
        for effect in _a_few(list(effects), min(room, _PER_RULE))
    )
    return Decision("approval", asking, " ".join(reasons), reasons=reasons)


def _a_few(effects: Sequence[str], room: int) -> list[str]:
    """What is left out is named by a digest, so that its approval fits no other targets."""
    shown = [printable(effect) for effect in effects[:room]]
    for number, text in enumerate(shown):
        if len(text) > _MAX_SHOWN:
            half = _MAX_SHOWN // 2
            shown[number] = f"{text[:half]}...{text[-half:]} #{_digest([effects[number]])}"
    if rest := effects[room:]:
        shown[-1] += f" and {len(rest):,} more #{_digest(rest)}"
    return shown


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(texts)).encode()).hexdigest()[:16]
