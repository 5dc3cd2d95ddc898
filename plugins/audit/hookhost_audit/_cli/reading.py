"""`hookhost log` and its subcommands."""

from typing import Any

import attrs
import click

from hookhost import HookhostError, Host, Transaction
from hookhost.cli import echo, echo_json, progress

from .. import _ids, _read, _search
from .._account import terminal_account
from .._filters import Filters
from .._mentions import Mentions
from .._plugin import Audit
from .._views.sessions import latest_sessions, print_sessions
from .._views.summary import Summary
from .common import no_record, unless_subcommand, with_approvals, with_audit
from .exporting import export
from .listing import no_calls, print_calls
from .options import filter_options, json_option
from .pruning import prune
from .showing import print_record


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
    """List the latest calls and what each did, oldest first. `hookhost verify` checks them."""
    if limit and options["after"] is not None:
        raise HookhostError("--after lists all that follows, so leave out --limit.")
    await print_calls(host, limit=limit or 50, **options)


@log.command()
@click.argument("audit_id", metavar="ID")
@json_option
@with_audit
async def show(host: Host, audit: Audit, audit_id: str, as_json: bool) -> None:
    """Show one call or record: all that is kept, and for a refusal the rule and how to allow it.

    ID may be any start or end of the id that fits only one.
    """
    if not await print_record(host, audit_id, as_json):
        raise no_record(audit_id)


@log.command()
@filter_options
@click.option("--limit", type=click.IntRange(1, 10**4), default=20, help="How many; by default 20.")
@json_option
@with_audit
async def sessions(host: Host, audit: Audit, filters: Filters, limit: int, as_json: bool) -> None:
    """List the sessions with the latest calls, oldest first."""
    found = await host.store.read(lambda reading: latest_sessions(reading, filters, limit))
    if as_json:
        echo_json([{"session": name, **span.to_json()} for name, span in found.items()])
    elif found:
        print_sessions(found)
    else:
        echo(no_calls(filters))


@log.command()
@click.argument("name", metavar="[SESSION]", required=False)
@filter_options
@click.option(
    "--limit", type=click.IntRange(1), default=20, help="Lines under each heading; by default 20."
)
@json_option
@with_audit
async def summary(
    host: Host, audit: Audit, name: str | None, filters: Filters, limit: int, as_json: bool
) -> None:
    """Sum up calls: files changed, commands run, hosts reached, refusals and approvals.

    With no SESSION and no filter, it is the latest session. For this morning: --since today.
    """
    if name is not None and filters.session is not None:
        raise HookhostError("Name the session once: leave out --session.")

    def read(transaction: Transaction) -> Summary:
        session = filters.session if name is None else _ids.session(transaction, name)
        if session is None and filters == Filters():
            session = next(
                (r.get("session") for r, _ in _search.matching(transaction, filters)), None
            )
        return Summary(transaction, attrs.evolve(filters, session=session))

    found = await host.store.read(read)
    if name is not None and filters == Filters() and not found.span.outcomes:
        raise HookhostError(
            f"The log has no call in a session {name[:80]!r}. `hookhost log sessions` lists them."
        )
    if as_json:
        echo_json(found.to_json())
    elif found.span.outcomes:
        found.print(limit)
    else:
        echo(no_calls(filters))


@log.command()
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@with_approvals
async def find(host: Host, audit: Audit, texts: tuple[str, ...]) -> None:
    """Print as JSON all kept content that mentions a TEXT, such as a person's address.

    The search goes on record, without the text. `log prune --mentions` drops what it finds.
    """
    if await host.store.read(_read.last_position) < 0:
        raise HookhostError("This store has no audit log. Check --config and HOOKHOST_RECEIPT_DB.")
    with progress("Searching"):
        found = await Mentions(host, texts).export(by=terminal_account()[0])
    echo_json(found)


log.add_command(export)
log.add_command(prune)
