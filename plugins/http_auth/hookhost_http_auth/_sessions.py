"""A person's token, and the sessions that people begin. Each rests on a signed record."""

from collections.abc import Sequence

from hookhost import Caller, Denied, Host, Transaction

from . import _records, _tokens
from ._proof import ENDED, Proven, Revocations, audit_of, proven

_USE_A_CONSOLE_TOKEN = "Use a token from `hookhost token create NAME --console`."


class Sessions:
    """Says which person holds a token, for a page that agents must be kept out of.

    A session is a token too. Each method raises `Denied` for a token that is not good, and any
    other `HookhostError` if the store or the signing key fails. It needs the audit plugin.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._revocations = host, Revocations(host)
        self._lookup = _tokens.Lookup(host.store)

    async def holder(self, token: str, *, session: bool = False, acting: bool = True) -> Caller:
        """Whose console token, or session, this is.

        Args:
            acting: Also prove that no revocation was undone in the store. That is needless for
                a request that only reads, since whoever can edit the store can read it.
        """
        found = await self._find(token, "session" if session else "console")
        if acting:
            await self._revocations.check(found)
        return found.holder

    async def begin(self, token: str, seconds: float) -> str:
        """A session for the holder of a console token. It ends with that token, if not before."""
        parent = await self._find(token, "console")
        row, origin = parent.row, {"id": parent.row.id, "position": parent.since}
        return await self._begin(
            row.actor, parent.holder.groups, seconds, row.expires, token=origin
        )

    async def begin_for(self, person: Caller, seconds: float, *, issuer: str) -> str:
        """A session for somebody whom an issuer has just vouched for."""
        return await self._begin(person.actor or "", person.groups, seconds, None, issuer=issuer)

    async def end(self, session: str) -> None:
        name, audit = (await self._find(session, "session")).row.actor, audit_of(self._host)
        await self._host.store.write(
            lambda t: _records.revoke(t, audit, name, session, "console.signed_out")
        )

    async def _begin(
        self, name: str, groups: Sequence[str], seconds: float, latest: float | None, **via: object
    ) -> str:
        audit = audit_of(self._host)

        def write(transaction: Transaction) -> str:
            _records.forget_old_sessions(transaction)
            left = seconds if latest is None else min(seconds, latest - transaction.now)
            return _records.create(transaction, audit, name, "session", name, groups, left, **via)

        return await self._host.store.write(write)

    async def _find(self, token: str, wanted: _tokens.Kind) -> Proven:
        if (kind := _tokens.kind_of(token)) != wanted:
            raise Denied(f"{_why_not(token, kind)} {_USE_A_CONSOLE_TOKEN}")
        # First the shared read, so that strangers' guesses cannot crowd out other reads.
        if await self._lookup.find(token) is None:
            raise Denied("The session has ended." if kind == "session" else ENDED)
        audit = audit_of(self._host)
        return await self._host.store.read(lambda reading: proven(reading, audit, token))


def _why_not(token: str, kind: _tokens.Kind | None) -> str:
    if kind == "agent":
        return "This is an agent's token, and nothing that an agent holds can approve."
    if token.startswith("eyJ"):
        return "A JWT does not sign in here, since an agent may hold it."
    return "This is not a console token."
