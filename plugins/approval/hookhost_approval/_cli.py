"""`hookhost approvals`, `approve` and `veto`."""

import attrs
import click

from hookhost import Denied, Host
from hookhost.cli import confirm, echo, echo_json, echo_table, pass_host

from . import _queue
from ._plugin import Approval, not_found
from ._terminal import terminal_account


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@pass_host(only=["approval"])
async def approvals(host: Host, as_json: bool) -> None:
    """List the calls and reviews that wait for a person."""
    waiting = await host.plugins["approval"].waiting()
    if as_json:
        echo_json([attrs.asdict(request) for request in waiting])
    elif waiting:
        rows = [
            (r.id, r.actor, r.tool, r.deadline, "(not kept)" if r.arguments is None else shown)
            for r in waiting
            for shown in [", ".join(r.arguments or ())]
        ]
        echo_table(("ID", "ACTOR", "TOOL", "DEADLINE", "ARGUMENTS"), rows)
    else:
        echo("Nothing waits for a person.")


@click.command()
@click.argument("request_id", metavar="ID")
@pass_host(only=["approval"], also=["audit"])
async def approve(host: Host, request_id: str) -> int:
    """Show a waiting call, and approve one run of it if you answer y."""
    return await _decide(host.plugins["approval"], request_id, approve=True)


@click.command()
@click.argument("request_id", metavar="ID")
@pass_host(only=["approval"], also=["audit"])
async def veto(host: Host, request_id: str) -> int:
    """Refuse a waiting call."""
    return await _decide(host.plugins["approval"], request_id, approve=False)


async def _decide(plugin: Approval, request_id: str, *, approve: bool) -> int:
    if (request := await plugin.get(request_id)) is None:
        raise not_found(request_id)
    name, groups = terminal_account()
    try:
        _queue.insist_pending(request)
        if approve and (obstacle := _queue.obstacle(request, name, groups)):
            raise Denied(obstacle)
        if approve and not confirm(f"{request.describe()}\nApprove as {name}?"):
            raise Denied("Not approved. It still waits; `hookhost veto` refuses it.")
        await plugin.decide(request.id, approve=approve, by=name, groups=groups, channel="terminal")
    except Denied as refusal:
        echo(str(refusal))
        return 1
    echo(f"{'Approved' if approve else 'Vetoed'} {request.id}.")
    return 0
