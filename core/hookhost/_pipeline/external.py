"""Keeps a call whose tool somebody else runs, so that any process on the store can end it.

The call is encrypted with its ticket, which only the door has. So its arguments are not readable
in the store, and nobody who edits the store can change what the outcome will say.
"""

import hashlib
import json

import attrs

from .._model.call import Call
from .._model.effect import Effect
from .._model.values import freeze
from .._store.store import Store
from .._store.transaction import Transaction
from .state import CallState, Stop

KEEP_SECONDS = 7 * 86400
_VERSION = 1
_SAVED = [
    field.name
    for field in attrs.fields(Call)
    if not field.name.startswith("_") and field.name not in ("input_schema", "meta")
]


def _id_and_key(ticket: str) -> tuple[str, bytes]:
    digest = hashlib.sha512(ticket.encode(errors="surrogatepass")).digest()
    return digest[:32].hex(), digest[32:]


class Saved:
    """The row of one begun call."""

    def __init__(self, state: CallState, ticket: str) -> None:
        self._state, self._written = state, False
        self._id, self._key = _id_and_key(ticket)

    def write(self, transaction: Transaction) -> None:
        from nacl.secret import SecretBox

        call, now = self._state.call, transaction.now
        # Old beside the newest call too, so that one wrong reading of the clock drops none.
        transaction.execute(
            "DELETE FROM hookhost_begun WHERE expires < ?"
            " AND expires < (SELECT max(expires) FROM hookhost_begun) - ?",
            (now, KEEP_SECONDS),
        )
        if transaction.query("SELECT 1 FROM hookhost_begun WHERE id = ?", (self._id,)):
            reason = "A call with this ticket has begun and not ended. Give each call its own."
            raise Stop("refused", "invalid_state", reason, "host")
        saved = {
            "version": _VERSION,
            "call": {name: getattr(call, name) for name in _SAVED},
            "effects": [effect.to_json() for effect in call.effects],
            "notes": call.notes,
            "approval_reasons": call.approval_reasons,
            "began": now - call.elapsed,
        }
        sealed = bytes(SecretBox(self._key).encrypt(json.dumps(saved).encode()))
        transaction.execute(
            "INSERT INTO hookhost_begun VALUES (?, ?, ?)", (self._id, now + KEEP_SECONDS, sealed)
        )
        self._written = True

    def withdraw(self, store: Store) -> None:
        """A call that is cancelled during its commit ends at once, and must not end again."""

        def delete(transaction: Transaction) -> None:
            if self._written:  # Known only now, as the writer takes its jobs in order.
                transaction.execute("DELETE FROM hookhost_begun WHERE id = ?", (self._id,))

        if self._state.cancelled or self._written:
            store.write_eventually(delete).cancel()


def _take(ticket: str, transaction: Transaction) -> tuple[bytes, float]:
    """Of any number of racing attempts, one gets the call."""
    sql = "DELETE FROM hookhost_begun WHERE id = ? RETURNING sealed"
    rows = transaction.query(sql, (_id_and_key(ticket)[0],))
    return rows[0][0] if rows else b"", transaction.now


def _withheld(reason: str) -> Stop:
    return Stop("refused", "invalid_state", f"{reason} The result is withheld.", "host")


async def restore(state: CallState, store: Store, ticket: str) -> None:
    """Make `state` the call that began with this ticket, which is then used up."""
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    sealed, now = await store.write(lambda transaction: _take(ticket, transaction))
    try:
        saved = json.loads(SecretBox(_id_and_key(ticket)[1]).decrypt(sealed))
    except (CryptoError, TypeError):
        raise _withheld(
            "No open call has this ticket: it has ended, or never began here."
        ) from None
    if saved["version"] != _VERSION:
        raise _withheld("The call was begun by a newer release. Upgrade hookhost.")
    fields = {name: freeze(value) for name, value in saved["call"].items()}
    fields["groups"] = tuple(fields["groups"])
    state.call = attrs.evolve(state.call, **fields, notes=dict(freeze(saved["notes"])))
    state.learnt.effects = tuple(Effect(**effect) for effect in saved.get("effects", ()))
    state.approvals.reasons = saved["approval_reasons"]
    state.learnt.started -= max(0, now - saved["began"])
