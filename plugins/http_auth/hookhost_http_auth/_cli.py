"""`hookhost token`."""

import sys
import time
from collections.abc import Sequence
from datetime import timedelta

import click

from hookhost import Store
from hookhost.cli import echo, echo_json, echo_table, parse_when, pass_store

from . import _tokens


def _seconds(text: str) -> float:
    when = parse_when(text)
    seconds = (
        when.total_seconds() if isinstance(when, timedelta) else when.timestamp() - time.time()
    )
    if seconds <= 0:
        raise click.BadParameter("the token would have expired. Give a later time.")
    return seconds


@click.group()
def token() -> None:
    """Create, list and revoke the bearer tokens of `hookhost serve --http`."""


@token.command()
@click.argument("actor")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="A group of the actor's.")
@click.option("--expires", metavar="WHEN", type=_seconds, help="An age such as 90d, or a date.")
@pass_store
async def create(store: Store, actor: str, groups: Sequence[str], expires: float | None) -> None:
    """Print a new token for ACTOR. It cannot be shown again."""
    if any("," in group and "=" not in group for group in groups):  # An LDAP name has both.
        raise click.BadParameter("repeat it for each group.", param_hint="--group")
    echo(await _tokens.create(store, actor, groups, expires))


@token.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_store
async def list_tokens(store: Store, as_json: bool) -> None:
    """List the tokens, without their secrets."""
    found = await store.read(_tokens.describe_all)
    for entry in found:
        for key in ("created", "expires"):
            entry[key] = entry[key] and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry[key]))
    if as_json:
        echo_json(found)
    elif found:
        rows = [
            (t["id"], t["actor"], t["state"], t["expires"] or "never", ", ".join(t["groups"]))
            for t in found
        ]
        echo_table(("ID", "ACTOR", "STATE", "EXPIRES", "GROUPS"), rows)
    else:
        echo("No tokens yet. `hookhost token create ACTOR` makes one.")


@token.command()
@click.argument("which")
@pass_store
async def revoke(store: Store, which: str) -> int:
    """Revoke at once, on every replica. WHICH is an id, a token, or an actor for all of theirs."""
    revoked = await _tokens.revoke(store, which)
    for name, actor in revoked:
        echo(f"Revoked {name} of {actor}.")
    if not revoked:
        print("hookhost: No token matches. See `hookhost token list`.", file=sys.stderr)
    return 0 if revoked else 1
