"""`hookhost policy replay`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from hookhost import Host, printable
from hookhost.cli import echo, echo_json, echo_table, pass_host

from .._request import Decision, Request
from .._sets import NOTE, SITE_NOTES, VERDICTS, PolicySet, severity
from .common import drafts, files_argument, json_option, pack_option, site_option

if TYPE_CHECKING:
    from hookhost_audit import RecordedCall

    from .._decide import Policies


class _NotKept(Exception):
    """The log lacks something that the decision depends on. The text says what."""


@click.command()
@files_argument
@pack_option
@site_option
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the latest N calls.")
@json_option
@pass_host(only=["audit"])
async def replay(
    host: Host,
    files: Sequence[Path],
    packs: Sequence[str],
    for_site: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the recorded calls that a draft would decide differently. No tool runs.

    The files replace [policy] files.
    """
    sets = {each: each.files.current() for each in drafts(host, files, packs, for_site)}
    for statement in (s for policies in sets.values() for s in policies.statements):
        for flaw in statement.flaws:
            click.echo(f"hookhost: {printable(statement.about(flaw))}", err=True)
    count, changed, unjudged = 0, [], []
    async for call in host.plugins["audit"].calls():
        if (before := _recorded_decision(call)) is None:
            continue
        row: dict[str, Any] = {"id": call.id, "time": f"{call.time:%Y-%m-%dT%H:%M:%SZ}"}
        row |= {"actor": call.actor, "tool": call.tool, "before": before}
        try:
            if (decision := _strictest(sets, call)).verdict != before:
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
    notes = [call.notes.get(name) for name in (NOTE, *SITE_NOTES)]
    noted = [note.get("decision") for note in notes if isinstance(note, dict)]
    if verdicts := [verdict for verdict in VERDICTS if verdict in noted]:
        return verdicts[-1]
    stopped = call.outcome in ("refused", "invalid_arguments", "unknown_tool")
    return None if stopped or call.scope == "after" else "allow"


def _strictest(sets: "dict[PolicySet, Policies]", call: "RecordedCall") -> Decision:
    """A set that refuses the call decides, even if another cannot judge it."""
    request, decisions, lacks = Request.of_call(call, call.time.timestamp()), [], []
    for each, policies in sets.items():
        for actor, groups in each.identities(call.actor, call.groups):
            try:
                asked = request._replace(actor=actor, groups=groups)
                decisions.append(_judge(policies, call, asked))
            except _NotKept as lack:
                lacks.append(lack)
    if lacks and not any(decision.verdict == "deny" for decision in decisions):
        raise lacks[0]
    return max(decisions, key=severity)


def _judge(policies: "Policies", call: "RecordedCall", request: Request) -> Decision:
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
