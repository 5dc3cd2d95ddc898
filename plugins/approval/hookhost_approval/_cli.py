"""`hookhost approvals`, `approve` and `veto`."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from datetime import date, datetime

import attrs
import click

from hookhost import Denied, HookhostError, Host, StoreError
from hookhost.cli import confirm, echo, echo_json, echo_table, pass_host, terminal_width
from hookhost_audit import terminal_account

from . import _queue
from ._plugin import Approval
from ._request import Request, not_found, not_rememberable, require_pending
from ._show import fit

_POLL = 0.5


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new requests, one to a line.")
@click.option("--remembered", is_flag=True, help="List the approvals that last for a session.")
@pass_host(only=["approval"], also=["audit"])
async def approvals(host: Host, as_json: bool, follow: bool, remembered: bool) -> None:
    """List the calls and reviews that wait for a person."""
    plugin: Approval = host.plugins["approval"]
    if follow and remembered:
        raise click.UsageError("Choose --follow or --remembered.")
    if follow:
        await _follow(plugin, as_json)
    elif as_json:
        found = await (plugin.remembered() if remembered else plugin.waiting())
        echo_json([attrs.asdict(each) for each in found])
    elif remembered:
        await _list_remembered(plugin)
    elif waiting := await plugin.waiting():
        echo_table(("ID", "ACTOR", "TOOL", "DEADLINE", "ARGUMENTS"), map(_row, waiting))
    else:
        echo("Nothing waits for a person.")


def _row(request: Request) -> tuple[str, ...]:
    arguments = "(not kept)" if request.arguments is None else ", ".join(request.arguments)
    return _id(request.id), request.actor, request.tool, _time(request.deadline), arguments


def _id(whole: str) -> str:
    """A terminal needs its room for what was asked. A script gets whole ids, and times in UTC."""
    return whole[-8:] if terminal_width() else whole


def _time(stamp: str) -> str:
    if not terminal_width():
        return stamp
    local = datetime.fromisoformat(stamp).astimezone()
    return local.strftime("%H:%M" if local.date() == date.today() else "%Y-%m-%d %H:%M")


def _session(name: str) -> str:
    return _id(name) if re.fullmatch(r"[0-9a-f-]{32,}", name) else name


async def _list_remembered(plugin: Approval) -> None:
    if grants := await plugin.remembered():
        rows = [
            (_id(g.id), g.actor, _session(g.session), _time(g.deadline), "; ".join(g.covers))
            for g in grants
        ]
        echo_table(("ID", "ACTOR", "SESSION", "DEADLINE", "COVERS"), rows)
    else:
        echo("No approval is remembered.")


async def _follow(plugin: Approval, as_json: bool) -> None:
    seen: set[str] = set()
    waiting = await plugin.waiting()
    click.echo("Waiting for requests. Ctrl-C ends this.", err=True)
    with contextlib.suppress(asyncio.CancelledError):
        while True:
            for request in (request for request in waiting if request.id not in seen):
                if as_json:
                    echo_json(attrs.asdict(request), indent=None)
                else:
                    echo(fit("  ".join(_row(request)), 300))
            seen = {request.id for request in waiting}
            await asyncio.sleep(_POLL)
            with contextlib.suppress(StoreError):  # A database that restarts will be back.
                waiting = await plugin.waiting()


@click.command()
@click.argument("request_id", metavar="[ID]", required=False)
@click.option("--remember", is_flag=True, help="Say yes for the rest of the agent's session.")
@pass_host(only=["approval"], also=["audit"])
async def approve(host: Host, request_id: str | None, remember: bool) -> int:
    """Show a waiting call, and approve one run of it if you answer y.

    With no ID, go through all that wait. Any unambiguous start or end of an ID will do.
    """
    plugin: Approval = host.plugins["approval"]
    if request_id is not None:
        request = await _get(plugin, await _whole_id(host, request_id))
        return await _approve(plugin, request, remember)
    if not (waiting := await plugin.waiting()):
        echo("Nothing waits for a person.")
    status = 0
    for listed in waiting:
        # It may have been decided while the person read the ones before it.
        if (now := await plugin.get(listed.id)) and now.state == "pending":
            status |= await _approve(plugin, now, remember and bool(now.offer))
            echo("")
    return status


async def _approve(plugin: Approval, request: Request, remember: bool) -> int:
    name, groups = terminal_account()
    lasting = " for the rest of the session" if remember else ""
    try:
        require_pending(request)
        if why_not := plugin.obstacle(request, name, groups):
            raise Denied(why_not)
        if remember and not request.offer:
            raise not_rememberable(request)
        shown = request if remember else attrs.evolve(request, offer=None)
        if not confirm(f"{shown.describe()}\nApprove as {name}{lasting}?"):
            raise Denied("Not approved. It still waits; `hookhost veto` refuses it.")
        await plugin.decide(
            request.id, approve=True, by=name, groups=groups, channel="terminal", remember=remember
        )
    except Denied as refusal:
        echo(str(refusal))
        return 1
    echo(f"Approved {request.id}{lasting}.")
    return 0


@click.command()
@click.argument("request_id", metavar="ID")
@click.argument("words", metavar="[REASON]", nargs=-1)
@click.option("--reason", metavar="TEXT", help="The same as REASON.")
@pass_host(only=["approval"], also=["audit"])
async def veto(host: Host, request_id: str, words: Sequence[str], reason: str | None) -> int:
    """Refuse a waiting call, and tell the model the REASON. Or withdraw a remembered approval."""
    plugin: Approval = host.plugins["approval"]
    request_id, name = await _whole_id(host, request_id), terminal_account()[0]
    if await plugin.withdraw(request_id, by=name, channel="terminal"):
        echo(f"Withdrew {request_id}.")
        return 0
    request, reason = await _get(plugin, request_id), " ".join(filter(None, [reason, *words]))
    try:
        await plugin.decide(request.id, approve=False, by=name, channel="terminal", reason=reason)
    except Denied as refusal:
        echo(str(refusal))
        return 1
    echo(f"Vetoed {request.id}.")
    return 0


async def _whole_id(host: Host, given: str) -> str:
    part = given.strip().lower().removeprefix("urn:aevum:audit:")
    found = await host.store.read(lambda transaction: _queue.ids_like(transaction, part))
    if len(found) > 1:
        raise HookhostError(f"{part} fits several requests, such as {', '.join(found)}. Give more.")
    if not found:
        raise not_found(given)
    return found[0]


async def _get(plugin: Approval, request_id: str) -> Request:
    if (request := await plugin.get(request_id)) is None:
        raise not_found(request_id)
    return request
