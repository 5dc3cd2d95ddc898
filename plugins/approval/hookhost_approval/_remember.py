"""Approvals that last for a session: what one covers, and how it is stored.

A call has one key for each ground on which it is held. It needs no question if every key is in
some grant of its actor and session. Grants are rows in the table of requests, because a new table
would keep the previous release from sharing the store.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from hookhost import Call, Effect, Transaction

from ._queue import horizon, stamp
from ._request import Request
from ._settings import Settings

MAX_TARGETS = 20
"""A question shows no more effects, and a yes must not cover one that was not shown."""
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


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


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
            keys += [_digest(reason, effect) for effect in exact_effects(call, named)]
            rule, closing, _advice = line.rpartition("): ")
            covers.append(f"{rule})".removeprefix("Approval is required by ") if closing else line)
        else:
            general.append(reason)
    if general and (vague or len(effects) > MAX_TARGETS):
        keys.append(_digest(call.tool, general, call.arguments, effects))
        covers.append(f"{call.tool} with exactly these arguments")
    elif general:
        keys += [_digest(call.tool, why, effect) for why in general for effect in effects or [""]]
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
        "holder": _digest("grant", call.actor, call.session, rules),
        "keys": sorted(keys),
    }


def add(transaction: Transaction, request: Request, decision: str | None) -> None:
    offer, now = request.offer or {}, transaction.now
    transaction.execute(
        "DELETE FROM approval_requests WHERE kind = 'grant' AND deadline < ?", [now]
    )
    body = {
        name: getattr(request, name) for name in ("tool", "decided_by", "decided_at", "channel")
    }
    body |= {name: offer[name] for name in ("session", "covers", "keys")} | {"decision": decision}
    transaction.execute(
        "INSERT INTO approval_requests VALUES (?, 'grant', ?, ?, 'approved', ?, ?)",
        (
            request.id + _SUFFIX,
            request.actor,
            offer["holder"],
            now + offer["seconds"],
            json.dumps(body),
        ),
    )


def _select(
    transaction: Transaction, where: str, *params: Any
) -> list[tuple[Remembered, set[str]]]:
    rows = transaction.query(
        "SELECT id, actor, deadline, body FROM approval_requests "
        f"WHERE kind = 'grant' AND deadline > ? AND {where} ORDER BY deadline, id",
        (transaction.now, *params),
    )
    found = []
    for row_id, actor, deadline, text in rows:
        body = json.loads(text)
        keys, grant_id = set(body.pop("keys")), row_id.removesuffix(_SUFFIX)
        found.append((Remembered(id=grant_id, actor=actor, deadline=stamp(deadline), **body), keys))
    return found


def in_force(transaction: Transaction) -> list[Remembered]:
    return [grant for grant, _ in _select(transaction, "deadline <= ?", horizon(transaction))]


def covering(transaction: Transaction, offer: Mapping[str, Any]) -> list[Remembered]:
    """The grants that together cover all of a call's keys, or none."""
    needed, used = set(offer["keys"]), []
    latest = horizon(transaction, offer["seconds"])
    for grant, keys in _select(
        transaction, "digest = ? AND deadline <= ?", offer["holder"], latest
    ):
        if needed & keys:
            needed -= keys
            used.append(grant)
    return [] if needed else used


def note_of(grants: Sequence[Remembered]) -> dict[str, Any]:
    """For a call's receipt: the decision that it rests on, and any further ones."""
    named = ("decision", "decided_by", "decided_at", "channel")
    first, *more = [
        {"request": grant.id} | {name: getattr(grant, name) for name in named} for grant in grants
    ]
    return first | {"state": "remembered"} | ({"also": more} if more else {})


def all_stand(transaction: Transaction, note: Mapping[str, Any]) -> bool:
    ids = [each["request"] + _SUFFIX for each in (note, *note.get("also", ()))]
    return all(_select(transaction, "id = ?", row_id) for row_id in ids)


def remove(transaction: Transaction, request_id: str) -> Remembered | None:
    found = _select(transaction, "id = ?", request_id + _SUFFIX)
    transaction.execute("DELETE FROM approval_requests WHERE id = ?", [request_id + _SUFFIX])
    return found[0][0] if found else None
