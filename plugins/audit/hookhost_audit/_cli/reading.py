"""`hookhost log` and its subcommands."""

import functools
from datetime import datetime
from typing import Any

import click

from hookhost import Host, Transaction, new_id
from hookhost.cli import echo

from .. import _show
from .._log import timestamp
from .._options import filter_options, json_option, moment
from .._plugin import Audit
from .common import check_log, no_record, unless_subcommand, with_audit


@click.group(invoke_without_command=True)
@unless_subcommand
@filter_options
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, help="How many; by default 50.")
@click.option("--all", "everything", is_flag=True, help="Also records that are not calls.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing as calls are made.")
@json_option
@with_audit
async def log(host: Host, audit: Audit, **options: Any) -> None:
    """List the latest calls, oldest first. `hookhost verify` is what checks them."""
    await _show.listing(host, **options)


@log.command()
@click.argument("audit_id", metavar="ID")
@json_option
@with_audit
async def show(host: Host, audit: Audit, audit_id: str, as_json: bool) -> None:
    """Show one call or record, with its kept content and the records that belong to it."""
    if not await _show.one(host, audit_id, as_json):
        raise no_record(audit_id)


@log.command()
@click.option(
    "--older-than",
    "cutoff",
    metavar="AGE",
    required=True,
    callback=moment,
    help="An age such as 90d, or a date.",
)
@with_audit
async def prune(host: Host, audit: Audit, cutoff: datetime) -> None:
    """Drop the content kept with old calls. Their records stay, and the log still verifies."""
    before = timestamp(max(0, cutoff.timestamp()))

    def plan(transaction: Transaction) -> tuple[int, int, int]:
        size = check_log(transaction, audit).size  # Else a prune would cover up lost content.
        ((young,),) = transaction.query(
            "SELECT min(position) FROM audit_log WHERE time >= ?", (before,)
        )
        below = size if young is None else young
        ((first, count),) = transaction.query(
            "SELECT min(position), count(*) FROM audit_content WHERE position < ?", (below,)
        )
        return first, below, count

    first, below, count = await host.store.read(plan)
    if count:
        data = {"below": below, "older_than": before, "count": count}
        record = {**audit._who(), "type": "prune", "id": new_id(), "data": data}
        await host.store.write(functools.partial(audit._write, (record, None), True))
        # In steps, so that no server waits long for the lock.
        for end in (*range(first + 2000, below, 2000), below):
            await host.store.write(functools.partial(_drop_content, end))
    await host.store.scrub()
    echo(f"Dropped the content of {count:,} records from before {before}.")


def _drop_content(below: int, transaction: Transaction) -> None:
    transaction.execute("DELETE FROM audit_content WHERE position < ?", (below,))
