"""`hookhost console`."""

import asyncio
import contextlib
import ipaddress
import shlex

import click

from hookhost import HookhostError, Host, printable, serve_routes
from hookhost.cli import pass_host
from hookhost_approval import terminal_account, terminal_command

from ._rights import Settings, approvers_of, groups_of


def _on_loopback(_context: object, _option: object, address: str) -> str:
    name = address.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        if name == "localhost" or ipaddress.ip_address(name).is_loopback:
            return address
    raise click.BadParameter(
        "give a loopback HOST:PORT, such as 127.0.0.1:8001. For a team, add [console] to the "
        "config of `hookhost serve --http`."
    )


@click.command()
@click.option(
    "--http",
    "address",
    metavar="HOST:PORT",
    default="127.0.0.1:8001",
    callback=_on_loopback,
    help="A loopback address; by default 127.0.0.1:8001.",
)
@pass_host(only=["console", "approval"], also=["hookhost_freeze", "hookhost_http_auth", "screen"])
async def console(host: Host, address: str) -> None:
    """Serve the web page on which people decide waiting calls, read the log and freeze.

    It offers no tools and starts no upstream server.
    """
    host.enable("console")  # It refuses another package's plugin of that name.
    if host.store.in_memory:
        raise HookhostError(
            "The store is in memory, so the console would see no calls. Unset HOOKHOST_DEV, or "
            "set [host] store."
        )
    settings = host.read_settings("console", Settings)
    needed = [approvers_of(host), *(groups_of(host, settings, k) for k in ("readers", "freezers"))]
    groups = [f"--group={name}" for name in sorted({each[0] for each in needed if each} - {"*"})]
    create = terminal_command(host, "token", "create", terminal_account()[0], "--console")
    host.plugins["console"]._is_alone = True
    async with serve_routes(host, address) as origin:
        lines = [
            f"hookhost: serving {origin}/console",
            "To sign in, run this in another terminal and paste the token into the page:",
            f"    {create} {shlex.join(groups)}".rstrip(),
            "Keep the token from your agent, since it can approve calls. Ctrl-C stops the console.",
        ]
        click.echo("\n".join(map(printable, lines)), err=True)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
