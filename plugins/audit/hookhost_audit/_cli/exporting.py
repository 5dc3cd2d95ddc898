"""`hookhost log export`."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from hookhost import HookhostError, Host, StoreError, Transaction, printable
from hookhost.cli import echo, progress

from .._account import terminal_account
from .._files import new_private_file
from .._filters import Filters
from .._formats import Checkpoint, Tampered, Verifier
from .._log import HEAD, read_head
from .._mentions import Mentions
from .._plugin import Audit
from .._read import despite_rotation, records
from .common import check_log, with_audit
from .options import ANY_FILE, filter_options, saved_checkpoint

if TYPE_CHECKING:
    from .._bundle import Check
    from .._export import Request


@click.command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@filter_options
@click.option(
    "--mentions",
    metavar="TEXT",
    multiple=True,
    help="Only calls with this in any of their kept content. Repeatable.",
)
@click.option("--content", is_flag=True, help="Also the kept arguments, effects and results.")
@click.option(
    "--checkpoint",
    "saved",
    metavar="FILE",
    type=ANY_FILE,
    callback=saved_checkpoint,
    help="A checkpoint that the auditor holds, to prove that the log continues it.",
)
@click.option(
    "--read-only", is_flag=True, help="For a copy of a store: record nothing, and do not seal."
)
@with_audit
async def export(
    host: Host,
    audit: Audit,
    file: Path,
    filters: Filters,
    mentions: tuple[str, ...],
    content: bool,
    saved: Checkpoint | None,
    read_only: bool,
) -> None:
    """Write evidence for an auditor to a new FILE, for `hookhost verify --bundle`.

    It holds all records, or all from --since until --until. Any other filter makes it partial.
    """
    from .._export import Request, write
    from .bundles import findings

    if filters.since and filters.until and filters.since >= filters.until:
        raise HookhostError("--since must be before --until.")
    if str(file) == "-":
        raise HookhostError("A bundle is only handed over whole, so name a file.")
    request = Request(filters=filters, mentions=mentions, content=content, saved=saved)
    sought = Mentions(host, mentions) if mentions else None

    def read(out: BinaryIO, sealed: bool, transaction: Transaction) -> "Check":
        signer = audit._log.signer_of(transaction.query(HEAD)) if sealed else None
        key = signer.verifier if signer else _first_key(transaction)
        head = check_log(transaction, audit, key=key, since=saved).checkpoint
        ids = sought._find(transaction).calls if sought else None
        with progress("Exporting") as show:
            return write(transaction, request, ids, head, signer, out.write, show)

    store = host.store
    with new_private_file(file) as out:
        sealed = not read_only and await despite_rotation(store, lambda: _record(host, request))
        # A rotation can only get in the way of finding the key, before anything is written.
        check = await despite_rotation(store, lambda: store.read(lambda t: read(out, sealed, t)))
        if sealed:
            await store.sync()  # The file holds a checkpoint.
        elif not read_only:
            with contextlib.suppress(StoreError):
                await store.sync()
    echo(f"Wrote {printable(str(file))}.")
    for line in findings(check):
        echo(printable(line))
    if filters.until and not check.claim.until:
        echo("No record is dated after --until, so the bundle cannot show that it reaches so far.")
    echo(f"Check it with `hookhost verify --bundle FILE --key {check.keys[-1].text}`.")


async def _record(host: Host, request: "Request") -> bool:
    """Record the export, before anything is read. False if we lack the key or write access."""
    audit: Audit = host.plugins["audit"]

    def has_key(transaction: Transaction) -> bool:
        if not (head := transaction.query(HEAD)):
            return False  # The check of the log says why.
        label = read_head(head)[2].signatures[0][0]
        try:
            return bool(audit._log.keys.find(label))
        except HookhostError:
            return False

    def append(transaction: Transaction) -> None:
        data = {**request.period(), "filters": request.narrowed_by(), "content": request.content}
        audit.append(transaction, "log.exported", data, actor=terminal_account()[0])
        transaction.durable()

    store = host.store
    if store.path and not os.access(store.path, os.W_OK):
        return False
    # Twice, since a rotation deletes the key of the head that was just read.
    if not (await store.read(has_key) or await store.read(has_key)):
        return False
    try:
        await store.write(append)
    except Tampered:
        raise
    except HookhostError as error:
        raise HookhostError(
            f"The export cannot be put on record. {error} To export from a copy of a store, or "
            "with no right to write, add --read-only."
        ) from None
    return True


def _first_key(transaction: Transaction) -> Verifier | None:
    """With this key the log can be checked for consistency, though not for whose it is."""
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
        return Verifier.parse(records(transaction, type="key", limit=1)[0]["data"]["key"])
    return None
