"""`hookhost log` and its subcommands."""

from typing import Any

import click

from hookhost import HookhostError, Host

from .. import _show
from .._options import filter_options, json_option
from .._plugin import Audit
from .common import no_record, unless_subcommand, with_audit
from .pruning import prune


@click.group(invoke_without_command=True)
@unless_subcommand
@filter_options
@click.option("--limit", type=click.IntRange(1, 10**9), help="How many; by default 50.")
@click.option(
    "--after",
    metavar="POSITION",
    type=click.IntRange(-1, 10**18),
    help="All that follows this position, which --json shows, in place of the latest.",
)
@click.option("--all", "everything", is_flag=True, help="Also records that are not calls.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing as calls are made.")
@json_option
@with_audit
async def log(host: Host, audit: Audit, limit: int | None, **options: Any) -> None:
    """List the latest calls, oldest first. `hookhost verify` is what checks them."""
    if limit and options["after"] is not None:
        raise HookhostError("--after lists all that follows, so leave out --limit.")
    await _show.listing(host, limit=limit or 50, **options)


@log.command()
@click.argument("audit_id", metavar="ID")
@json_option
@with_audit
async def show(host: Host, audit: Audit, audit_id: str, as_json: bool) -> None:
    """Show one call or record, with its kept content and the records that belong to it."""
    if not await _show.one(host, audit_id, as_json):
        raise no_record(audit_id)


log.add_command(prune)
