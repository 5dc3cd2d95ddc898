"""`hookhost token`."""

import asyncio
import re
import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from .._http import tokens
from .._store import Store
from ..cli import _config_option, echo, echo_json, echo_table
from .basic import _json_option
from .store import open_store

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9][0-9]{0,5})([smhd])", text)):
        raise click.BadParameter("write a number of up to six digits and s, m, h or d, as in 90d.")
    return int(match[1]) * _UNITS[match[2]]


@click.group()
def token() -> None:
    """Create, list and revoke the bearer tokens of `hookhost serve --http`."""


@token.command()
@click.argument("actor")
@click.option("--group", "groups", metavar="NAME", multiple=True, help="A group of the actor's.")
@click.option("--expires", metavar="AGE", callback=_seconds, help="Such as 12h or 90d.")
@_config_option
def create(actor: str, groups: Sequence[str], expires: int | None, config: str | None) -> None:
    """Print a new token for ACTOR. It cannot be shown again."""
    if any("," in group and "=" not in group for group in groups):  # An LDAP name has both.
        raise click.BadParameter("repeat it for each group.", param_hint="--group")
    with open_store(config) as store:
        echo(asyncio.run(tokens.create(store, actor, groups, expires)))


async def _described(store: Store) -> list[dict[str, Any]]:
    found = await store.read(tokens.describe_all)
    for entry in found:
        for key in ("created", "expires"):
            entry[key] = entry[key] and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry[key]))
    return found


@token.command("list")
@_json_option
@_config_option
def list_tokens(as_json: bool, config: str | None) -> None:
    """List the tokens, without their secrets."""
    with open_store(config) as store:
        found = asyncio.run(_described(store))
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
@_config_option
def revoke(which: str, config: str | None) -> None:
    """Revoke at once, on every replica. WHICH is an id, a token, or an actor for all of theirs."""
    with open_store(config) as store:
        revoked = asyncio.run(tokens.revoke(store, which))
    for name, actor in revoked:
        echo(f"Revoked {name} of {actor}.")
    if not revoked:
        print("hookhost: No token matches. See `hookhost token list`.", file=sys.stderr)
        sys.exit(1)
