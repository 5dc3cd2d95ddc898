"""The plugin behind the door: it describes the door's calls, and remembers their sessions."""

import hashlib
import json
from collections.abc import Callable, Sequence

import attrs

from hookhost import Call, Effect, Transaction, hookimpl

NAME = "hookhost_openai_agents"
_MAX_LOOKED_UP = 500


@attrs.frozen
class Known:
    """What the door knows of a call, and a `Call` has no place for."""

    effects: list[Effect] | None
    """None leaves them to be inferred from the arguments."""
    model_id: str | None
    """An id that the model gave, by which a later run can find this call's session."""


class OpenAIAgents:
    migrations = ("CREATE TABLE openai_agents_calls (id TEXT PRIMARY KEY, session TEXT NOT NULL)",)

    def __init__(self) -> None:
        self.known: dict[str, Known] = {}
        """By the id of a call under way. No client chooses that id, so none can claim an entry."""

    @hookimpl
    async def describe_call(self, call: Call) -> list[Effect] | None:
        if (known := self.known.get(call.id)) is None or known.effects is None:
            return None
        call.note("described_by", NAME)
        return known.effects

    @hookimpl
    async def before_run(self, call: Call) -> Callable[[Transaction], object] | None:
        if (known := self.known.get(call.id)) is None or known.model_id is None:
            return None
        row = _key(call.actor, known.model_id), call.session

        def remember(transaction: Transaction) -> None:
            transaction.execute(
                "INSERT INTO openai_agents_calls VALUES (?, ?) "
                "ON CONFLICT (id) DO UPDATE SET session = excluded.session",
                row,
            )

        return remember


def session_of(transaction: Transaction, actor: str, model_ids: Sequence[str]) -> str | None:
    """The session of the latest of these calls that ran."""
    for model_id in reversed(model_ids[-_MAX_LOOKED_UP:]):
        sql = "SELECT session FROM openai_agents_calls WHERE id = ?"
        if rows := transaction.query(sql, (_key(actor, model_id),)):
            return str(rows[0][0])
    return None


def _key(actor: str, model_id: str) -> str:
    return hashlib.sha256(json.dumps([actor, model_id]).encode()).hexdigest()[:32]
