"""The hooks that record each call, and what other plugins may do with the log."""

import functools
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hookhost import (
    Call,
    Finding,
    HookhostError,
    Host,
    Outcome,
    Result,
    Transaction,
    hookimpl,
    new_id,
)

from . import _changes, _proven, _read
from ._account import terminal_account
from ._canonical import canonical
from ._draft import Draft, Entry, Settings, os_user
from ._index import Index
from ._indexer import Indexer
from ._keys import GivenKeys, OwnKeys
from ._log import HEAD, NOT_A_CALL, OWN_TYPES, SCHEMA, Log
from ._marks import Marks

MAX_DATA_BYTES = 2**20
AUDIT_ID = "hookhost/audit_id"


def _check_type(type: str) -> None:
    if type in OWN_TYPES or not re.fullmatch(r"[\w.:/-]{1,128}", type, re.ASCII):
        raise ValueError(
            f"a record's type is 1 to 128 letters, digits and _.:/-, and none of {OWN_TYPES}"
        )


class Audit:
    """Records every call. Another plugin lists it in `requires`, and finds it in `host.plugins`.

    A record is a dict, as in docs/reference/receipt-format.md. Wherever an id is taken, it may
    have a prefix that ends in a colon, such as `urn:aevum:audit:`.
    """

    migrations = (SCHEMA,)

    def __init__(self, settings: Settings, host: Host, previous: "Audit | None" = None) -> None:
        self._settings, self._host = settings, host
        self._drafts: dict[Call, Draft] = {}
        self._draft = functools.partial(Draft, host, settings, set[bytes]())
        given: Path | str | HookhostError | None
        try:
            given = settings.key_file or settings.key
        except (
            HookhostError
        ) as unset:  # It names a variable that is not set. Many commands need no key.
            given = unset
        if host.store.in_memory:  # A log that vanishes must not be signed with a real log's key.
            self._log: Log = previous._log if previous else Log(OwnKeys(None), Marks())
        else:
            keys = OwnKeys(host.data_dir / "keys") if given is None else GivenKeys(given)
            beside = [settings.key_file.parent] if settings.key_file else []
            self._log = Log(keys, Marks(*beside, host.data_dir / "marks"))
        self._index = Index(self._log)
        self._indexer = Indexer(host, self._index, self._append_own)
        # A freeze must hold on every process of a store, also on one made from a list.
        is_shared = host.dev or not host.store.in_memory
        if is_shared and "hookhost_freeze" not in host.settings.disable:
            host.enable("hookhost_freeze")

    def append(
        self,
        transaction: Transaction,
        type: str,
        data: Mapping[str, Any],
        *,
        actor: str | None = None,
        call: Call | None = None,
    ) -> str:
        """Add a record of your own inside a write, and return its audit id.

        It commits with the rest of that write or not at all. `data` is neither redacted nor
        ever pruned, so put digests there and not content. Raises ValueError for a bad argument.

        Args:
            type: Up to 128 letters, digits and `_.:/-`, led by your plugin's name: `acme.export`.
            data: A JSON object of up to 1 MiB.
            actor: Who did it; by default the call's actor, else the host's.
            call: The call that it belongs to. Its id and session go into the record.
        """
        _check_type(type)
        if not isinstance(data, Mapping) or len(canonical({"data": data})) > MAX_DATA_BYTES:
            raise ValueError("a record's data is a JSON object of up to 1 MiB")
        who = self._who(actor or (call or self._host).actor, call)
        record = {**who, "type": type, "id": new_id(), "data": data}
        self._write((record, None), False, transaction)
        return str(record["id"])

    def record_change(
        self,
        transaction: Transaction,
        type: str,
        source: str,
        files: Iterable[Path],
        records: Sequence[Mapping[str, Any]],
    ) -> None:
        """Inside a write, log what some files now say, once for all processes on the store.

        Args:
            source: Names what has changed, in the same words in every process.
            records: The data of each record. Nothing is logged while they stay the same.
        """
        _changes.record_change(transaction, self.append, type, source, files, records)

    def records(
        self,
        transaction: Transaction,
        *,
        id: str | None = None,
        type: str | None = None,
        call: str | None = None,
        after: int = -1,
        limit: int = 1000,
    ) -> list[dict[str, Any]]:
        """Read the records that match all that is given, oldest first, in a read or a write.

        They are as the store has them: `prove` checks one against the signed head.

        Args:
            id: One appended record, or the `intent` and `outcome` of a call.
            call: A call's id, for the records that were appended with that call.
            after: For the next page, the `position` of the last record of this one.
        """
        return _read.records(transaction, id=id, type=type, call=call, after=after, limit=limit)

    def may_begin(self, transaction: Transaction) -> bool:
        """False if a record would begin a shared store's log with a key that is made here, which
        a server elsewhere would then lack. Leave a record that can wait to the first call."""
        path = self._host.store.path
        is_own = self._host.store.in_memory or (path and path.is_relative_to(self._host.data_dir))
        return bool(is_own or isinstance(self._log.keys, GivenKeys) or transaction.query(HEAD))

    def newest_sql(self, type: str) -> str:
        """SQL for the position of the newest record of a type of yours, which is NULL at first.

        Put it in a statement that you make anyway, to notice a new record without another.
        """
        _check_type(type)
        return f"(SELECT max(position) FROM audit_log WHERE type = '{type}' AND {NOT_A_CALL})"

    def signed(self, transaction: Transaction, id: str) -> dict[str, Any] | None:
        """The last record with this id, if it is proven under a head that our key signed.

        None if there is none, or it was forged or changed. Use it in a read or a write. Raises
        `HookhostError` if this process lacks the key.
        """
        return _proven.signed(transaction, self._log, id)

    def signed_since(
        self, transaction: Transaction, position: int, mention: str
    ) -> tuple[list[dict[str, Any]], int]:
        """Every record from `position` on whose JSON has the text `mention`, and the log's size.

        It proves that none is missing by hashing all records from there, and raises `HookhostError`
        if they do not fit the signed head. For records that are not calls, `Watch` is far quicker.
        """
        head = _proven.head_of(transaction, self._log)
        found = _proven.select(transaction, head, position, head.size, lambda text: mention in text)
        return [_read.parse(*each) for each in found], head.size

    async def calls(self) -> AsyncIterator[_read.RecordedCall]:
        """Every recorded call, newest first, read a page at a time."""
        from . import _search  # Serving does not need it, and starts sooner without.

        before: int | None = _read.END
        while before is not None:
            read = functools.partial(_search.calls, before=before)
            page, before = await self._host.store.read(read)
            for call in page:
                yield call

    async def prove(self, id: str) -> _read.Proof | None:
        """The last record with this id and its receipt, or None if there is no such record.

        Raises `HookhostError` if the record does not fit the signed head.
        """
        store, prove = self._host.store, functools.partial(_read.prove, log=self._log, audit_id=id)
        proof = await _read.despite_rotation(store, lambda: store.read(prove))
        if proof is not None:
            await self._host.store.sync()
        return proof

    def _who(self, actor: str | None = None, call: Call | None = None) -> dict[str, Any]:
        """By default the person at the terminal, for this plugin's commands."""
        actor, session = actor or terminal_account()[0], (call or self._host).session
        who = {"actor": actor, "session": session, "os_user": os_user()}
        return who | {"call": call.id} if call else who

    def _write(self, entry: Entry, durable: bool, transaction: Transaction) -> None:
        self._indexer.save(transaction)
        self._log.append(transaction, *entry)
        if durable or self._settings.sync_all:
            transaction.durable()

    def _append_own(self, transaction: Transaction, type: str, data: Mapping[str, Any]) -> None:
        record = {**self._who("host"), "type": type, "id": new_id(), "data": data}
        self._log.append(transaction, record)

    def _outcome_writer(self, entry: Entry) -> Callable[[Transaction], None]:
        tried = False

        def write(transaction: Transaction) -> None:
            nonlocal tried
            # The store tries again after a fault, even if only the commit's answer was lost.
            if not (tried and _read.records(transaction, id=entry[0]["id"], type="outcome")):
                tried = True
                self._write(entry, False, transaction)

        return write

    @hookimpl(trylast=True)
    async def before_run(self, call: Call) -> Callable[[Transaction], None]:
        draft = self._draft(call)
        if not call.external:  # That may end in another process, which finds the salt in the store.
            self._drafts[call] = draft
        return functools.partial(self._write, await draft.intent(), not call.read_only)

    @hookimpl(trylast=True)
    async def filter_result(self, call: Call, result: Result) -> Result:
        given = result.meta.get(AUDIT_ID)
        audit_id = given if isinstance(given, str) and _read.bare(given) == call.id else call.id
        meta = {**result.meta, AUDIT_ID: audit_id, "hookhost/session": call.session}
        return result.replace(meta=meta)

    @hookimpl(trylast=True)
    async def after_call(
        self, call: Call, outcome: Outcome
    ) -> Callable[[Transaction], None] | None:
        draft = self._drafts.pop(call, None) or self._draft(call)
        self._indexer.count_call()
        if outcome.status == "allowed":
            return None
        try:
            if call.external:
                salt = await self._host.store.read(lambda reading: _read.salt(reading, call.id))
                draft = self._draft(call, salt)
            return self._outcome_writer(await draft.outcome(outcome))
        except BaseException:
            # Running out of time on huge content may cost the content, but not the record.
            bare = self._outcome_writer(draft.bare_outcome(outcome))
            self._host.store.write_eventually(bare).cancel()
            raise

    @hookimpl
    async def before_config(self, config: Mapping[str, Any]) -> Callable[[Transaction], None]:
        return lambda transaction: _changes.record_config(transaction, self.append, config)

    @hookimpl
    async def stop(self) -> None:
        self._indexer.stop()

    @hookimpl
    async def check_ready(self) -> None:
        def check(transaction: Transaction) -> None:
            if transaction.query(HEAD) or transaction.query("SELECT 1 FROM audit_log LIMIT 1"):
                self._log.open(transaction)
            elif isinstance(self._log.keys, GivenKeys):
                self._log.first_key()

        await self._host.store.write(check)  # Marks are read under the lock.

    @hookimpl
    async def check_health(self) -> list[Finding]:
        try:
            if not await self._host.store.read(lambda transaction: transaction.query(HEAD)):
                if isinstance(self._log.keys, GivenKeys):
                    self._log.first_key()
                return [Finding("ok", "The audit log begins with the first call.")]
            return await self._host.store.write(self._check_log)  # Marks are read under the lock.
        except HookhostError as error:
            return [Finding("problem", str(error), "Then run `hookhost verify`.")]

    def _check_log(self, transaction: Transaction) -> list[Finding]:
        keys, head = self._log.keys, transaction.query(HEAD)
        signer = self._log.signer_of(head)
        if missed := self._log.missed_mark(transaction, signer):
            raise self._log.behind(missed)
        label = signer.verifier.label
        findings = [Finding("ok", f"The audit log has {head[0][0]:,} records, signed by {label}.")]
        if not (self._host.store.in_memory or self._log.marks.is_on_disk(label)):
            message = "The key's mark cannot be saved, so an older copy of the log would be signed."
            findings.append(Finding("warning", message, f"Make {self._host.data_dir} writable."))
        if (path := keys.path(label)) and sys.platform != "win32" and path.stat().st_mode & 0o077:
            message = f"Other users can read the signing key {path}."
            findings.append(Finding("warning", message, "Run `chmod 600` on it."))
        if "hookhost_freeze" in self._host.settings.disable:
            message = "The freeze plugin is disabled, so `hookhost freeze` stops no call here."
            findings.append(Finding("warning", message, "Take it out of [host] disable."))
        return findings
