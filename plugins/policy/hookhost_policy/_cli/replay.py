"""`hookhost policy replay`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from hookhost import Host, printable
from hookhost.cli import echo, echo_json, echo_table, pass_host

from .._plugin import NOTE
from .._request import Decision, Request
from .._settings import follow
from .common import draft, files_argument, json_option, pack_option

if TYPE_CHECKING:
    from hookhost_audit import RecordedCall

    from .._decide import Policies


class _NotKept(Exception):
    """The log lacks something that the decision depends on. The text says what."""


@click.command()
@files_argument
@pack_option
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the latest N calls.")
@json_option
@pass_host(only=["audit"])
async def replay(
    host: Host, files: Sequence[Path], packs: Sequence[str], limit: int | None, as_json: bool
) -> None:
    """List the recorded calls that a draft would decide differently. No tool runs.

    The files stand in place of [policy] files.
    """
    policies = follow(draft(host, files, packs)).current()
    for statement in policies.statements:
        for slip in statement.slips:
            click.echo(f"hookhost: {printable(statement.about(slip))}", err=True)
    count, changed, unjudged = 0, [], []
    async for call in host.plugins["audit"].calls():
        if (before := _recorded_decision(call)) is None:
            continue
        row: dict[str, Any] = {"id": call.id, "time": f"{call.time:%Y-%m-%dT%H:%M:%SZ}"}
        row |= {"actor": call.actor, "tool": call.tool, "before": before}
        try:
            if (decision := _judge(policies, call)).verdict != before:
                names = [statement.name for statement in decision.policies]
                changed.append(row | {"after": decision.verdict, "policies": names})
        except _NotKept as lack:
            unjudged.append(row | {"why": str(lack)})
        if (count := count + 1) == limit:
            break
    if as_json:
        return echo_json({"calls": count, "changed": changed, "unjudged": unjudged})
    _table("Would change", changed)
    for why in dict.fromkeys(row["why"] for row in unjudged):
        _table(why, [row for row in unjudged if row["why"] == why])
    return echo(f"Of {count} calls, {len(changed)} would change; {len(unjudged)} cannot be judged.")


def _table(title: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        keys = [key for key in rows[0] if key != "why"]
        cells = [[", ".join(r[k]) if k == "policies" else r[k] for k in keys] for r in rows]
        echo(f"{title}:")
        echo_table([key.upper() for key in keys], cells)
        echo("")


def _recorded_decision(call: "RecordedCall") -> str | None:
    """What the policies made of a call, `allow` if there were none, or None if it ended sooner."""
    note = call.notes.get(NOTE)
    if isinstance(note, dict) and note.get("decision") in ("allow", "approval", "deny"):
        return str(note["decision"])
    stopped = call.outcome in ("refused", "invalid_arguments", "unknown_tool")
    return None if stopped or call.scope == "after" else "allow"


def _judge(policies: "Policies", call: "RecordedCall") -> Decision:
    request = Request.of_call(call, call.time.timestamp())
    lacks_arguments, effects_were_off = call.arguments is None, request.marks is None
    if lacks_arguments and policies.on_calls.reads("arguments", "decimals"):
        raise _NotKept("Arguments not kept")
    if effects_were_off and policies.on_calls.reads("session"):
        raise _NotKept("Effects were off")
    on_the_call = policies.decide(request._replace(effects=()))
    if on_the_call.verdict == "deny" or not policies.names_effects:
        return on_the_call
    if effects_were_off:
        raise _NotKept("Effects were off")
    if call.effects is None:
        raise _NotKept("Effects not kept")
    if lacks_arguments and call.effects and policies.reads_arguments:
        raise _NotKept("Arguments not kept")
    return policies.decide(request, _no_folder)


def _no_folder(*_: object) -> NoReturn:
    raise _NotKept("What the folder held then is not known")
