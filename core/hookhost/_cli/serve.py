"""`hookhost serve`."""

import os
import threading
from collections.abc import Sequence

import click

from .._host import Host
from .._server import create_server
from .._stdout import claim_stdin, claim_stdout
from ..cli import _actor_option, _config, _config_option, _enable_option


@click.command()
@_config_option
@_enable_option
@_actor_option
@click.option("--only", metavar="NAME", multiple=True, help="Offer only this plugin's tools.")
@click.option("--interceptors", is_flag=True, help="Also answer the draft interceptor extension.")
def serve(
    config: str | None,
    enable: Sequence[str],
    actor: str | None,
    only: Sequence[str],
    interceptors: bool,
) -> None:
    """Serve the tools to an MCP client over standard input and output."""
    # Before any plugin is imported, since an import may print.
    claim_stdin()
    claim_stdout()
    host = Host.load(_config(config), enable=[*enable, *only], tools=only or True, actor=actor)
    create_server(host, interceptors=interceptors).run()
    # A thread that some plugin left running must not keep the process alive.
    last_resort = threading.Timer(2, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
