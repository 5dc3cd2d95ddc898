"""A receipt that also shows a call's kept arguments, as docs/reference/receipt-format.md says.

The arguments go into an extra line of the receipt's checkpoint, so the log's key signs them. The
record's `kept_digest` proves that they were recorded at the time of the call. It has a salt of its
own, because the call's salt would let a reader test guesses at the result. Records of the first
release have only `arguments_digest`, so their receipts must show the call's salt.
"""

import json
import re
from hashlib import sha256
from typing import Any

from hookhost import HookhostError, Transaction

from . import _read, _tree
from ._canonical import canonical
from ._files import MAX_FILE_BYTES
from ._formats import (
    Checkpoint,
    Tampered,
    Verifier,
    as_printed,
    check_receipt,
    kept_digest,
    kept_salt,
    write_receipt,
)
from ._log import CONTENT, HEAD, NOT_A_CALL, Log

_LINE, _FORMAT = "reveal ", 1
STATES = {
    "exact": "exactly as the hooks saw them",
    "redacted": "redacted before they were kept, so not all is as the tool got it",
    "cut": "cut at [audit] max_bytes, after any redaction, so this is only their start",
    "withheld": "never kept, because redacting them failed",
    "unkept": "never kept: the tool is sensitive, or [audit] keep_arguments was off",
    "pruned": "pruned, with all the call's content",
}
_WITH_TEXT = ("exact", "redacted", "cut")


def make(transaction: Transaction, log: Log, audit_id: str) -> tuple[str, list[str]] | None:
    """The receipt, and what its maker should know. Only what is proven gets signed."""
    if not (records := _read.records(transaction, id=audit_id)):
        return None
    if records[-1]["type"] not in ("intent", "outcome"):
        raise HookhostError("That record is not a call, so it has no arguments. Drop --reveal.")
    head = transaction.query(HEAD)
    signer, (size, peaks, checkpoint) = log.signer_of(head), head[0]

    def proven(position: int, signed: str = checkpoint) -> str:
        data = str(_read.whole(transaction, "record", position, "")).encode(errors="replace")
        text = write_receipt(
            data, position, _read.inclusion_path(transaction, position, size), signed
        )
        try:
            check_receipt(text, signer.verifier)
        except (Tampered, ValueError):
            raise _damaged(position) from None
        return text

    for record in records:
        proven(record["position"])
        if record["id"] != _read.bare(audit_id):
            raise _damaged(record["position"])
    first, last = records[0], records[-1]
    content = _read.whole(transaction, CONTENT, first["position"], "")
    if content is not None:
        shown = _kept(first, str(content))
    elif "content_digest" in first:
        proven(_prune_of(transaction, first["position"]))
        shown = {"state": "pruned"}
    else:
        shown = {"state": "unkept"}
    # The half of a call that another process ended may have been kept under other settings.
    if any(last.get(name) != first.get(name) for name in ("kept_digest", "arguments_digest")):
        last = first
    line = json.dumps({"version": _FORMAT, "position": last["position"], **shown})
    signed = signer.sign(size, _tree.root(peaks), f"{_LINE}{line}\n")
    receipt = proven(last["position"], signed)
    if len(receipt) > MAX_FILE_BYTES - 2**10:
        raise HookhostError(
            f"The arguments would make a receipt of over {MAX_FILE_BYTES >> 20} MiB. Use "
            "`hookhost log export --content` with filters."
        )
    _check(last, Checkpoint.parse(signed))
    remarks = []
    if shown["state"] != "exact":
        remarks.append(f"The arguments were {STATES[shown['state']]}. The receipt says so.")
    if "salt" in shown and "kept_digest" not in last:
        remarks.append(
            "This call is from the first release, so the proof shows its salt. With that, a guess "
            "at its result can be tested."
        )
    return receipt, remarks


def _kept(record: _read.Record, text: str) -> dict[str, Any]:
    if sha256(text.encode(errors="replace")).hexdigest() != record.get("content_digest"):
        raise _damaged(record["position"])
    content = json.loads(text)
    state = content.get("altered", {}).get("arguments", "exact")
    if "arguments" not in content:
        return {"state": "withheld" if state == "withheld" else "unkept"}
    kept = content["arguments"]
    shown = {"state": state, "arguments": kept if state == "cut" else canonical(kept).decode()}
    if "kept_digest" in record:
        return shown | {"salt": kept_salt(bytes.fromhex(content["salt"])).hex()}
    if state == "cut":
        raise HookhostError(
            "The first release cut these arguments, and no digest covers their start alone. Use "
            "`hookhost log export --content` with filters, which proves all that was kept."
        )
    return shown | {"salt": content["salt"]}


def _prune_of(transaction: Transaction, position: int) -> int:
    sql = f"SELECT position, record FROM audit_log WHERE type = 'prune' AND {NOT_A_CALL}"
    for row in transaction.query(sql):
        data = (record := _read.parse(*row)).get("data", {})
        if record["type"] == "prune" and (
            position < data["below"] or position in data.get("positions", ())
        ):
            return int(row[0])
    raise _damaged(position)


def _damaged(position: int) -> Tampered:
    return Tampered(f"Record {position} or its content was changed or lost. Run `hookhost verify`.")


def check_saved(text: str, key: Verifier) -> tuple[Any, int, Checkpoint, dict[str, Any] | None]:
    """As `check_receipt`, for any receipt as people pass it on. Adds what it reveals."""
    if not re.search(rf"(?m)^[> \t]*{_LINE}", text):
        text = as_printed(text)
    else:
        if not re.match(r"c2sp.*\nextra", text):  # It was indented or quoted.
            text = re.sub(r"(?m)^[> \t]+", "", text)
        if not re.search(rf'(?m)^{_LINE}{{"version": .*}}\n\n— ', text):
            raise ValueError("its `reveal` line is not whole, as when mail has wrapped it")
    data, index, checkpoint = check_receipt(text, key)
    record = json.loads(data)
    return record, index, checkpoint, _check(record, checkpoint)


def _check(record: Any, checkpoint: Checkpoint) -> dict[str, Any] | None:
    """What a receipt whose proof has passed reveals, if anything."""
    if not checkpoint.extension.startswith(_LINE):
        return None
    try:
        shown: dict[str, Any] = json.loads(checkpoint.extension.removeprefix(_LINE))
        if shown["version"] != _FORMAT:
            raise HookhostError("The receipt is from a newer release. Upgrade hookhost.")
        state = shown["state"]
        if state not in STATES or (state in _WITH_TEXT) != ("arguments" in shown):
            raise ValueError
        if shown["position"] != record["position"]:
            raise Tampered("The arguments that the receipt reveals are another record's.")
        if state not in _WITH_TEXT:
            return shown
        salt, text = bytes.fromhex(shown.get("salt", "")), shown["arguments"].encode()
        if "kept_digest" in record:
            is_bound = kept_digest(salt, state, text) == record["kept_digest"]
        else:
            is_bound = sha256(salt + text).hexdigest() == record.get("arguments_digest")
        if is_bound and len(salt) == 16:
            return shown
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError("its `reveal` line is not as it must be") from None
    raise Tampered("The arguments that the receipt reveals are not those that were recorded.")
