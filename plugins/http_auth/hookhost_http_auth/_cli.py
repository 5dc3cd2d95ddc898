"""`hookhost token`."""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import click

from hookhost import HookhostError, Host, Store, Transaction, printable
from hookhost.cli import echo, echo_json, echo_table, parse_when, pass_host, pass_store
from hookhost_audit import Audit, terminal_account

from . import _records, _tokens

_Act = Callable[[Transaction, Audit | None], Any]
_LATER = "The next hookhost that has the signing key will put it on record."


def _seconds(text: str) -> float:
    when = parse_when(text)
    seconds = (
        when.total_seconds() if isinstance(when, timedelta) else when.timestamp() - time.time()
    )
    if seconds <= 0:
        raise click.BadParameter("the token would have expired. Give a later time.")
    return seconds


def _perform(
    config: str | None, act: _Act, show: Callable[[Any], int], *, needs_key: bool = False
) -> None:
    """Run `act` with its record if we can sign, and otherwise with the store alone. Then exit."""

    @pass_host(only=["audit"])
    async def signed(host: Host) -> int:
        audit = host.plugins["audit"]

        def write(transaction: Transaction) -> Any:
            if not (needs_key or audit.may_begin(transaction)):
                raise HookhostError("This store's audit log has not begun.")
            return act(transaction, audit)

        if host.store.in_memory:
            raise HookhostError("The store is in memory. Unset HOOKHOST_DEV, or set [host] store.")
        return show(await host.store.write(write))

    @pass_store
    async def unsigned(store: Store, cause: str) -> int:
        if (status := show(await store.write(lambda transaction: act(transaction, None)))) == 0:
            print(f"hookhost: Done, but not yet signed. {cause}. {_LATER}", file=sys.stderr)
        return status

    try:
        signed(config=config)
    except HookhostError as error:
        if needs_key:
            raise HookhostError(f"No console token was made. {error}") from None
        unsigned(config=config, cause=printable(str(error).partition(". ")[0].rstrip(".")))


_config_option = click.option(
    "--config", metavar="FILE", type=click.Path(readable=False), help="The config file to use."
)


@click.group()
def token() -> None:
    """Create, list and revoke the tokens of agents at /mcp, and of people at /console."""


@token.command()
@click.argument("actor")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="A group of the actor's.")
@click.option("--expires", metavar="WHEN", type=_seconds, help="An age such as 90d, or a date.")
@click.option("--console", is_flag=True, help="For a person at /console, and not for an agent.")
@_config_option
def create(
    actor: str, groups: Sequence[str], expires: float | None, console: bool, config: str | None
) -> None:
    """Print a new token for ACTOR. It cannot be shown again."""
    if any("," in group and "=" not in group for group in groups):  # An LDAP name has both.
        raise click.BadParameter("repeat it for each group.", param_hint="--group")
    by = terminal_account()[0]

    def act(transaction: Transaction, audit: Audit | None) -> str:
        kind: _tokens.Kind = "console" if console else "agent"
        return _records.create(transaction, audit, by, kind, actor, groups, expires)

    def show(made: str) -> int:
        echo(made)
        return 0

    _perform(config, act, show, needs_key=console)


@token.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_store
async def list_tokens(store: Store, as_json: bool) -> None:
    """List the tokens and the console's open sessions, without their secrets."""
    found = await store.read(_tokens.describe_all)
    for entry in found:
        entry |= {key: _records.iso(entry[key]) for key in ("created", "expires")}
    if as_json:
        echo_json(found)
    elif found:
        headers = ["ID", "ACTOR", "STATE", "EXPIRES", "GROUPS"]
        if any(entry["kind"] != "agent" for entry in found):
            headers.append("KIND")
        for entry in found:
            entry |= {"expires": entry["expires"] or "never", "groups": ", ".join(entry["groups"])}
        echo_table(headers, [[entry[name.lower()] for name in headers] for entry in found])
    else:
        echo("No tokens yet. `hookhost token create ACTOR` makes one.")


@token.command()
@click.argument("which")
@_config_option
def revoke(which: str, config: str | None) -> None:
    """Revoke at once, on every replica.

    WHICH is an id, a token, or an actor for all of their tokens and sessions.
    """

    def show(revoked: list[_tokens.Row]) -> int:
        for row in revoked:
            what = f"the session {row.id}" if row.kind == "session" else row.id
            echo(f"Revoked {what} of {row.actor}.")
        if not revoked:
            print("hookhost: No token matches. See `hookhost token list`.", file=sys.stderr)
        return 0 if revoked else 1

    _perform(
        config, functools.partial(_records.revoke, by=terminal_account()[0], which=which), show
    )
