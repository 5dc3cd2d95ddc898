"""`hookhost upstream`."""

from collections.abc import Sequence

import click

from hookhost import HookhostError, Host
from hookhost.cli import confirm, echo, echo_json, echo_table, pass_host

from ._plugin import Upstream


@click.group()
def upstream() -> None:
    """List proxied servers, or accept a changed tool."""


@upstream.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_host(enable=["upstream"], tools=True)
async def list_servers(host: Host, as_json: bool) -> None:
    """Start each server, and show its state and how its tools have changed."""
    plugin: Upstream = host.plugins["upstream"]
    servers = await plugin.status()
    if as_json:
        return echo_json(servers)
    if not servers:
        return echo("There are no upstream servers. Add an [upstream.NAME] table to the config.")
    echo_table(
        ["SERVER", "STATE", "PROTOCOL", "TOOLS", "CHANGED"],
        [
            [s["name"], s["state"], s["protocol"] or "-", len(s["tools"]), len(s["changed"])]
            for s in servers
        ],
    )
    for server in servers:
        for remark in filter(None, [server["problem"], *server["notes"]]):
            echo(f"{server['name']} {remark}.")
        for change in server["changed"]:
            echo(f"\n{change['tool']} has changed:\n{change['diff']}")
    return None


@upstream.command()
@click.argument("names", nargs=-1)
@pass_host(only=["upstream"], tools=True)
async def accept(host: Host, names: Sequence[str]) -> int:
    """Show how tools have changed and, if you agree, offer them again.

    NAMES are servers or tools; by default, every changed tool.
    """
    plugin: Upstream = host.plugins["upstream"]
    changes = [c for c in await plugin.changes() if not names or {c.server, c.tool} & set(names)]
    known = {n for s in await plugin.status() for n in (s["name"], *s["tools"])}
    if unknown := set(names) - known - {change.tool for change in changes}:
        raise HookhostError(
            f"There is no server or tool {min(unknown)!r}. See `hookhost upstream list`."
        )
    if not changes:
        echo("No tool has changed.")
        return 0
    for change in changes:
        echo(f"{change.tool} has changed:\n{change.diff}\n")
    tools = ", ".join(change.tool for change in changes)
    if not confirm(f"Accept {tools} as shown?"):
        echo("Nothing was accepted.")
        return 1
    for change in changes:
        await plugin.accept(change)
        echo(f"Accepted {change.tool}.")
    return 0
