"""`hookhost serve`."""

import os
import threading
from collections.abc import Sequence

import click

from .._doors.server import create_server, long_lived
from .._host.host import Host
from .._runtime.streams import claim_stdin, claim_stdout
from .helpers import actor_option, config_option, enable_option, named_config


@click.command()
@config_option
@enable_option
@actor_option
@click.option("--http", metavar="HOST:PORT", help="Serve /mcp over HTTP at this address.")
@click.option("--no-auth", is_flag=True, help="With --http on loopback, ask for no token.")
@click.option("--only", metavar="NAME", multiple=True, help="Offer only this plugin's tools.")
@click.option("--interceptors", is_flag=True, help="Also answer the draft interceptor extension.")
@click.option("--adopted", metavar="NAME", help="Offer only the server that COMMAND starts.")
@click.option("--scope", metavar="TEXT", help="With --adopted: tells servers of one name apart.")
@click.option("--env", metavar="NAME", multiple=True, help="With --adopted: one of its variables.")
@click.argument("command", nargs=-1)
def serve(
    config: str | None,
    enable: Sequence[str],
    actor: str | None,
    http: str | None,
    no_auth: bool,
    only: Sequence[str],
    interceptors: bool,
    adopted: str | None,
    scope: str | None,
    env: Sequence[str],
    command: tuple[str, ...],
) -> None:
    """Serve the tools to MCP clients, over standard input and output or over HTTP."""
    if no_auth and http is None:
        raise click.UsageError("--no-auth needs --http.")
    if actor and http is not None and not no_auth:
        raise click.UsageError("Over HTTP the token names the actor. Drop --actor.")
    if adopted is None and (command or scope or env):
        raise click.UsageError("A command, --scope and --env need --adopted NAME.")
    edit = None
    if adopted is not None:
        from .adopted import Adopted

        edit = Adopted(adopted, command, scope, env)
    # Before any plugin is imported, since an import may print.
    claim_stdin()
    claim_stdout()
    with long_lived():
        host = Host.load(
            named_config(config),
            enable=[*enable, *only],
            tools=["upstream"] if edit else only or True,
            actor=actor,
            follow=True,
            unattended=edit is not None,
            edit=edit,
        )
    if edit:
        host.expect_external_tools()  # The rules are written for all of the person's servers.
    server = create_server(host, interceptors=interceptors)
    if http is None:
        server.run()
    else:
        server.run("http", address=http, auth=not no_auth)
    # A thread that some plugin left running must not keep the process alive.
    last_resort = threading.Timer(2, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
