"""`hookhost log prune`."""

import contextlib
import functools
from datetime import datetime, timedelta
from pathlib import Path

import click

from hookhost import HookhostError, Host, Store, StoreError, Transaction, new_id
from hookhost.cli import echo, parse_when, progress

from .._mentions import Mentions
from .._plugin import Audit
from .._prune.by_age import Plan, plan
from .._prune.spare_disk import disk_is_full, moved_to
from .._prune.wipe import write_in_turn
from .._read import despite_rotation
from .common import check_log, with_approvals

_STEP_CHARACTERS = 2**19


@click.command()
@click.option("--older-than", metavar="AGE", type=parse_when, help="An age such as 90d, or a date.")
@click.option(
    "--mentions",
    metavar="TEXT",
    multiple=True,
    help="In place of an age: all that mentions this, as `hookhost log find` shows. Repeatable.",
)
@click.option(
    "--spare",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="For a full disk: a folder on another, to hold the store meanwhile. Stop servers first.",
)
@with_approvals
async def prune(
    host: Host,
    audit: Audit,
    older_than: timedelta | datetime | None,
    mentions: tuple[str, ...],
    spare: Path | None,
) -> None:
    """Drop the content kept with calls, by age or by mention.

    Their records stay, and the log still verifies.
    """
    if (older_than is None) == (not mentions):
        raise HookhostError("Give either --older-than AGE or --mentions TEXT.")
    store = host.store
    try:
        async with moved_to(spare, store) if spare else contextlib.nullcontext():
            if older_than is not None:
                await _prune(store, audit, older_than)
            else:
                with progress("Verifying the log and searching it"):
                    said = await Mentions(host, mentions).prune()
                echo("\n".join(said))
    except StoreError as error:
        if spare or not (store.path and disk_is_full(store.path)):
            raise
        raise HookhostError(
            f"{error} There is too little room to prune in place. Delete none of the store's "
            "files: its -wal file holds records. Stop the servers, and run this again with "
            "--spare FOLDER, naming a folder on another disk."
        ) from None


async def _prune(store: Store, audit: Audit, older_than: timedelta | datetime) -> None:
    def checked_plan(transaction: Transaction) -> Plan:
        size = check_log(transaction, audit).size  # Else a prune would cover up lost content.
        return plan(transaction, size, older_than)

    chosen = await despite_rotation(store, lambda: store.read(checked_plan))
    if chosen.count:
        data = {"below": chosen.below, "older_than": chosen.cutoff, "count": chosen.count}
        record = {**audit._who(), "type": "prune", "id": new_id(), "data": data}
        await write_in_turn(store, functools.partial(audit._write, (record, None), True))
        start = 0
        with progress("Dropping content") as show:
            while ends := await store.read(functools.partial(_steps, start, chosen.below)):
                for end in ends:
                    await write_in_turn(store, functools.partial(_drop, start, end))
                    show(start := end, chosen.below)
    echo(f"Dropped the content of {chosen.count:,} records from before {chosen.cutoff}.")
    for remark in chosen.remarks:
        echo(remark)
    await store.close()  # A large store is only rebuilt if nobody has it open, ourselves included.
    try:
        with progress("Wiping it from the store's files"):
            await store.scrub()
    except TimeoutError:
        echo(
            "The store is busy, as with a long read, so its files still hold dropped content and "
            "its space. Prune again later to clear them."
        )
        return
    if store.path and store.path.exists() and (unused := await store.read(_unused_bytes)) > 2**22:
        echo(
            f"The store's file has {unused / 1e6:,.0f} MB free, which it will reuse. To give that "
            "back to the disk, stop the servers and prune again, with --spare if the disk is full."
        )


def _steps(start: int, below: int, transaction: Transaction) -> list[int]:
    """Where the next few deletes end. Each is small, as it holds the lock and needs disk."""
    rows = transaction.query(
        "SELECT position, length(content) FROM audit_content WHERE position >= ? AND position < ? "
        "ORDER BY position LIMIT 1000",
        (start, below),
    )
    ends, size = [], 0
    for position, length in rows:
        if (size := size + length) >= _STEP_CHARACTERS or position == rows[-1][0]:
            ends.append(position + 1)
            size = 0
    return ends


def _drop(start: int, end: int, transaction: Transaction) -> None:
    sql = "DELETE FROM audit_content WHERE position >= ? AND position < ?"
    transaction.execute(sql, (start, end))


def _unused_bytes(transaction: Transaction) -> int:
    sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    return int(transaction.query(sql)[0][0])
