"""Approvals that last for a session: what one covers, and how it is stored.

A call has one key for each ground on which it is held. It needs no question if every key is in
some grant of its actor and session. Grants are rows in the table of requests, because a new table
would keep the previous release from sharing the store.
"""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from hookhost import Call, Effect, Transaction

from ._queue import UNREADABLE, horizon, stamp
from ._request import DECIDER, Request, digest
from ._settings import Settings
from ._show import MAX_EFFECTS

_SUFFIX = "/grant"


@attrs.frozen(kw_only=True)
class Remembered:
    """A yes for the rest of a session. Times are in UTC."""

    id: str
    """The id of the request that was approved."""
    actor: str
    session: str
    tool: str
    covers: Sequence[str]
    """The lines that the person was shown."""
    deadline: str
    decided_by: str
    decided_at: str
    channel: str
    decision: str | None
    """The audit id of the record of the decision, if there is a log."""


@attrs.frozen
class Grant:
    """The row of a remembered approval, which is not yet known to agree with the log."""

    shown: Remembered
    keys: Sequence[str]
    terms: object
    salt: str


def terms(actor: str, tool: str, offer: Mapping[str, Any]) -> object:
    """All that a grant allows, which the record of its decision seals."""
    return [actor, tool, *(offer[name] for name in ("session", "holder", "covers", "keys"))]


def _is_vague(effect: Effect) -> bool:
    """Whether the same target could stand for something quite different next time."""
    facts = effect.details
    return bool(facts.get("unknown") or facts.get("downloaded") or "?" in facts.get("cwd", ""))


def placed(effect: Effect, call: Call) -> str:
    """The target, and for a command its folder: in another, the same words do something else."""
    folder = effect.kind == "run" and (effect.details.get("cwd") or call.cwd)
    return f"{effect.target} (in {folder})" if folder else effect.target


def exact_effects(call: Call, effects: Iterable[Effect]) -> list[str]:
    """All that a yes to these effects is tied to."""
    return sorted({f"{effect.kind} {placed(effect, call)}" for effect in effects})


def offer_for(call: Call, settings: Settings, shown: Sequence[str]) -> dict[str, Any]:
    """What a remembered yes to this call would cover. `shown` are its reasons, redacted."""
    effects, vague = exact_effects(call, call.effects), any(map(_is_vague, call.effects))
    keys, covers = [], []
    general: list[str | None] = [None] if settings.holds(call) else []
    for reason, line in zip(call.approval_reasons, shown, strict=True):
        # A policy puts the effect that it is about in brackets.
        named = [effect for effect in call.effects if f"({effect})" in reason]
        if named and not any(map(_is_vague, named)):
            keys += [digest(reason, effect) for effect in exact_effects(call, named)]
            rule, closing, _advice = line.rpartition("): ")
            covers.append(f"{rule})".removeprefix("Approval is required by ") if closing else line)
        else:
            general.append(reason)
    # A yes must not cover an effect that the question had no room to show.
    if general and (vague or len(effects) > MAX_EFFECTS):
        keys.append(digest(call.tool, general, call.arguments, effects))
        covers.append(f"{call.tool} with exactly these arguments")
    elif general:
        keys += [digest(call.tool, why, effect) for why in general for effect in effects or [""]]
        covers.append(
            f"{call.tool} with no other effects than these, whatever its arguments"
            if effects
            else f"{call.tool}, whatever its arguments"
        )
    # With the rules, so that a grant made under a laxer config is not taken for ours.
    rules = sorted(settings.approvers), settings.self_approval
    return {
        "session": call.session,
        "covers": covers,
        "seconds": settings.remember_for,
        "holder": digest("grant", call.actor, call.session, rules),
        "keys": sorted(keys),
    }


def add(transaction: Transaction, request: Request, decision: str | None, salt: str) -> None:
    offer, now = request.offer or {}, transaction.now
    transaction.execute(
        "DELETE FROM approval_requests WHERE kind = 'grant' AND deadline < ?", [now]
    )
    body = {"tool": request.tool, "decision": decision, "salt": salt}
    body |= {name: getattr(request, name) for name in DECIDER}
    body |= {name: offer[name] for name in ("session", "covers", "keys")}
    deadline = now + offer["seconds"]
    transaction.execute(
        "INSERT INTO approval_requests VALUES (?, 'grant', ?, ?, 'approved', ?, ?)",
        (request.id + _SUFFIX, request.actor, offer["holder"], deadline, json.dumps(body)),
    )


def _select(transaction: Transaction, where: str, *params: Any) -> list[Grant]:
    rows = transaction.query(
        "SELECT id, actor, digest, deadline, body FROM approval_requests "
        f"WHERE kind = 'grant' AND deadline > ? AND {where} ORDER BY deadline, id",
        (transaction.now, *params),
    )
    found = []
    for row_id, actor, holder, deadline, text in rows:
        with contextlib.suppress(*UNREADABLE):
            body = json.loads(text)
            sealed = terms(actor, body["tool"], body | {"holder": holder})
            keys, salt = [str(key) for key in body.pop("keys")], body.pop("salt", "")
            grant_id = row_id.removesuffix(_SUFFIX)
            shown = Remembered(id=grant_id, actor=actor, deadline=stamp(deadline), **body)
            found.append(Grant(shown, keys, sealed, salt))
    return found


def get(transaction: Transaction, request_id: str) -> Grant | None:
    return next(iter(_select(transaction, "id = ?", request_id + _SUFFIX)), None)


def in_force(transaction: Transaction) -> list[Grant]:
    return _select(transaction, "deadline <= ?", horizon(transaction))


def of_holder(transaction: Transaction, offer: Mapping[str, Any]) -> list[Grant]:
    """Those of the same actor, session and rules."""
    latest = horizon(transaction, offer["seconds"])
    return _select(transaction, "digest = ? AND deadline <= ?", offer["holder"], latest)


def note_of(grants: Sequence[Remembered]) -> dict[str, Any]:
    """For a call's receipt: the decision that it rests on, and any further ones."""
    named = ("decision", *DECIDER)
    first, *more = [
        {"request": grant.id} | {name: getattr(grant, name) for name in named} for grant in grants
    ]
    return first | {"state": "remembered"} | ({"also": more} if more else {})


def remove(transaction: Transaction, request_id: str) -> Remembered | None:
    found = get(transaction, request_id)
    transaction.execute("DELETE FROM approval_requests WHERE id = ?", [request_id + _SUFFIX])
    return found.shown if found else None
