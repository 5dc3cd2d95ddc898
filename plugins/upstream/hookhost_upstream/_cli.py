"""`hookhost upstream`."""

from collections.abc import Sequence
from urllib.parse import urlsplit

import click

from hookhost import HookhostError, Host
from hookhost.cli import confirm, echo, echo_json, echo_table, pass_host
from hookhost_audit import terminal_account

from ._pins import Change
from ._plugin import Upstream
from ._settings import Settings
from ._tokens import TokenFolder


@click.group()
def upstream() -> None:
    """List proxied servers, accept a changed tool, or sign in."""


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
        if "scope" in server:
            echo(f"{server['name']} is adopted in {server['scope']}, and shown as it last ran.")
        for remark in filter(None, [server["problem"], *server["notes"]]):
            echo(f"{server['name']} {remark}.")
        for change in server["changed"]:
            echo(f"\n{change['tool']} has changed:\n{change['diff']}")
    return None


@upstream.command()
@click.argument("names", nargs=-1)
@pass_host(only=["upstream"], also=["audit"], tools=True)
async def accept(host: Host, names: Sequence[str]) -> int:
    """Show how tools have changed and, if you agree, offer them again.

    NAMES are servers or tools; by default, every changed tool.
    """
    plugin: Upstream = host.plugins["upstream"]
    changes = [c for c in await plugin.changes() if not names or _names_of(c) & set(names)]
    known = {n for s in await plugin.status() for n in (s["name"], *s["tools"])}
    if unknown := set(names) - known - {change.tool for change in changes}:
        raise HookhostError(
            f"There is no server or tool {min(unknown)!r}. See `hookhost upstream list`."
        )
    if not changes:
        echo("No tool has changed.")
        return 0
    for change in changes:
        server, adopted, _ = change.server.rpartition("#")
        whose = f" of the adopted server {server!r}" if adopted else ""
        echo(f"{change.tool}{whose} has changed:\n{change.diff}\n")
    tools = ", ".join(change.tool for change in changes)
    if not confirm(f"Accept {tools} as shown?"):
        echo("Nothing was accepted.")
        return 1
    for change in changes:
        await plugin.accept(change, by=terminal_account()[0], channel="terminal")
        echo(f"Accepted {change.tool}.")
    return 0


def _names_of(change: Change) -> set[str]:
    return {change.server.rpartition("#")[0] or change.server, change.tool}


@upstream.command()
@click.argument("name")
@click.option("--url", help="The URL of an adopted server, if the name does not settle it.")
@click.option("--client-id", default="", help="For an authorization server that registers nobody.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="For the browser's return.")
@pass_host(only=["upstream"], also=["audit"])
async def login(host: Host, name: str, url: str | None, client_id: str, port: int) -> None:
    """Sign in to a remote server with OAuth, in the browser."""
    from ._oauth import log_in

    table = host.read_settings("upstream", dict[str, Settings]).get(name)
    if table and table.url and not url:
        if any(header.lower() == "authorization" for header in table.headers):
            raise HookhostError(f"[upstream.{name}] sets Authorization itself. Remove that header.")
        url, client_id = table.url, client_id or table.client_id
    folder = TokenFolder(host.data_dir, name, url) if url else _adopted(host, name)
    folder.remember()
    await log_in(folder, client_id or folder.read().get("client_id", ""), port)
    echo(f"Signed in to {name}. Running servers use it from now on.")
    if audit := host.plugins.get("audit"):
        # Only the host, since the rest of a URL may be a secret.
        data = {"server": name, "host": urlsplit(folder.url).hostname, "channel": "terminal"}
        by = terminal_account()[0]
        try:
            await host.store.write(lambda t: audit.append(t, "upstream.signed_in", data, actor=by))
        except HookhostError as error:
            raise HookhostError(f"The sign-in works, but is not on record. {error}") from None


def _adopted(host: Host, name: str) -> TokenFolder:
    found = TokenFolder.named(host.data_dir, name)
    if not found:
        raise HookhostError(
            f"No remote server is called {name!r}. If it is an adopted one, start its client once, "
            "or give --url."
        )
    if len(found) > 1:
        # Only the hosts, since the rest of a URL may be a secret.
        hosts = ", ".join(sorted({urlsplit(folder.url).hostname or "" for folder in found}))
        raise HookhostError(f"{len(found)} servers are called {name!r}, at {hosts}. Give --url.")
    return found[0]
