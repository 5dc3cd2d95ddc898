"""`hookhost freeze`."""

import contextlib
import difflib
import functools
import os
import re
from collections.abc import Callable
from typing import Any

import attrs
import click

from hookhost import Denied, HookhostError, Host, printable
from hookhost.cli import confirm, echo, echo_json, echo_table, pass_host, terminal_width
from hookhost_audit import terminal_account

from ._plugin import Freezes
from ._value import Freeze, since


def _essentials(tables: dict[str, Any]) -> dict[str, Any]:
    """Of `[host]`, keep what finds the store, so that no other mistake there stands in the way."""
    host = tables.get("host", {})
    if "store" not in host:  # A misspelt `store` must still be noticed.
        kept = {key: value for key, value in host.items() if _could_mean_store(key)}
    else:
        kept = {"store": host["store"]}
    if _is_plain(actor := host.get("actor")):
        kept["actor"] = actor
    if isinstance(disable := host.get("disable"), list) and "audit" in disable:
        kept["disable"] = ["audit"]
    return {**tables, "host": kept, "hookhost_freeze": {}}


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[\w.@+-]{1,256}", value))


def _could_mean_store(key: str) -> bool:
    return bool(difflib.get_close_matches(key.lower(), ["store", "database", "db"]))


def _explaining_a_broken_config(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def invoke(**options: Any) -> None:
        try:
            command(**options)
        except HookhostError as error:
            if "is not valid TOML" not in str(error):
                raise
            raise HookhostError(
                f"{error} Nothing was done. Fix it, or name the store in its place: "
                f"HOOKHOST_RECEIPT_DB=PATH_OR_URL hookhost freeze --config {os.devnull}"
            ) from None

    return invoke


@click.command()
@click.argument("freeze_id", metavar="[ID]", required=False)
@click.option("--actor", "who", metavar="NAME", help="Only this actor's calls.")
@click.option("--tool", metavar="GLOB", help="Only calls to these tools.")
@click.option("--reason", metavar="TEXT", help="Why. It goes on record, and callers are told.")
@click.option("--list", "listing", is_flag=True, help="Show what is frozen.")
@click.option("--lift", is_flag=True, help="End the freeze ID, those named by the options, or all.")
@click.option("--json", "as_json", is_flag=True, help="With --list, print JSON.")
@_explaining_a_broken_config
@pass_host(only=["hookhost_freeze"], edit=_essentials)
async def freeze(
    host: Host,
    freeze_id: str | None,
    who: str | None,
    tool: str | None,
    reason: str | None,
    listing: bool,
    lift: bool,
    as_json: bool,
) -> int:
    """Refuse calls at once, on every process of the store. By default, all calls.

    It needs only the store. Lifting needs a terminal and the audit log's key.
    """
    if listing and lift:
        raise click.UsageError("Choose --list or --lift.")
    if freeze_id is not None and not lift:
        raise click.UsageError(
            "An ID goes with --lift. To freeze, give --actor, --tool or nothing."
        )
    if as_json and not listing:
        raise click.UsageError("--json goes with --list.")
    if reason is not None and (lift or listing):
        raise click.UsageError("--reason goes with a new freeze.")
    if host.store.in_memory:
        raise HookhostError("The store is in memory. Unset HOOKHOST_DEV, or set [host] store.")
    if "audit" not in host.settings.disable:
        try:
            host.enable("audit")
        except HookhostError as error:
            if lift:
                raise
            _warn(f"The audit log cannot be used from here. {error}")
    plugin: Freezes = host.plugins["hookhost_freeze"]
    if not (listing or lift):
        return await _freeze(host, plugin, who, tool, reason)
    in_force = await plugin.in_force()
    chosen = [f for f in in_force if who in (None, f.actor) and tool in (None, f.tool)]
    if lift:
        return await _lift(plugin, _with_id(chosen, freeze_id), in_force)
    if as_json:
        echo_json([attrs.asdict(each) for each in chosen])
    else:
        _show(chosen, "No freeze names that." if in_force else "Nothing is frozen.")
    return 0


async def _freeze(
    host: Host, plugin: Freezes, who: str | None, tool: str | None, reason: str | None
) -> int:
    is_new = host.store.path and not host.store.path.exists()
    by = terminal_account()[0]
    made = await plugin.freeze(by=by, actor=who, tool=tool, reason=reason, channel="terminal")
    echo(f"Froze {made.scope}. To end it: hookhost freeze --lift {made.id[-8:]}")
    if is_new:
        _warn(f"There was no store at {host.store.path}. If servers use another, give --config.")
    for warning in await plugin.warnings(made):
        _warn(warning)
    return 0


def _with_id(freezes: list[Freeze], given: str | None) -> list[Freeze]:
    if given is None:
        return freezes
    part = given.strip().lower()
    found = [f for f in freezes if part and (f.id.startswith(part) or f.id.endswith(part))]
    if len(found) > 1:
        raise HookhostError(f"{part} fits {len(found)} freezes. Give more of the ID.")
    return found


async def _lift(plugin: Freezes, chosen: list[Freeze], in_force: list[Freeze]) -> int:
    if not in_force:
        echo("Nothing is frozen.")
        return 0
    if not chosen:
        raise HookhostError("No freeze in force fits that. `hookhost freeze --list` shows them.")
    name = terminal_account()[0]
    lines = [f"{f.by} froze {f.scope} at {since(f)}. {f.reason or ''}".strip() for f in chosen]
    these = "it" if len(chosen) == 1 else f"these {len(chosen)}"
    if not confirm("\n".join([*lines, f"Lift {these} as {name}?"])):
        echo("Not lifted.")
        return 1
    for each in chosen:
        with contextlib.suppress(Denied):  # Somebody else was quicker.
            await plugin.lift(each.id, by=name, channel="terminal")
        echo(f"Lifted the freeze of {each.scope}.")
    if left := await plugin.in_force():
        echo(f"Still frozen: {'; '.join(each.scope for each in left)}.")
    return 0


def _show(freezes: list[Freeze], otherwise: str) -> None:
    if not freezes:
        return echo(otherwise)
    start = -8 if terminal_width() else 0
    rows = [
        (f.id[start:], f.actor or "(all)", f.tool or "(all)", f.by, since(f), f.reason or "")
        for f in freezes
    ]
    return echo_table(("ID", "ACTOR", "TOOL", "BY", "SINCE", "REASON"), rows)


def _warn(text: str) -> None:
    click.echo(f"hookhost: {printable(text)}", err=True)
