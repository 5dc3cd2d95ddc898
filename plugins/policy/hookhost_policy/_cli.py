"""`hookhost policy check` and `hookhost policy replay`."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hookhost import Caller, HookhostError, Host, Tool, printable
from hookhost.cli import echo, echo_json, echo_table, parse_arguments, pass_host

from ._plugin import NOTE, Policy, Settings, follow, need_cedarpy

if TYPE_CHECKING:
    from hookhost_audit import RecordedCall

    from ._decide import Policies

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def policy() -> None:
    """Explain a decision, or try a draft policy on the recorded calls."""


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write a time like 2027-01-08T17:30:00Z.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@policy.command()
@click.argument("name", metavar="TOOL")
@click.argument("pairs", metavar="[NAME=VALUE ...]", nargs=-1)
@click.option("--group", "groups", metavar="NAME", multiple=True, help="In place of [host] groups.")
@click.option("--at", metavar="TIME", type=_moment, help="An ISO 8601 time, in place of now.")
@click.option("--intercepted", is_flag=True, help="As an interceptor, which knows only the name.")
@_json_option
@pass_host(tools=True)
async def check(
    host: Host,
    name: str,
    pairs: Sequence[str],
    groups: tuple[str, ...],
    at: float | None,
    intercepted: bool,
    as_json: bool,
) -> int:
    """Explain the decision on a call, without running the tool. Exits with 1 if it is denied."""
    if not isinstance(plugin := host.plugins.get("policy"), Policy):
        raise HookhostError('No policy is on. Add [policy] with files = ["..."] to the config.')
    if any("," in group and "=" not in group for group in groups):  # An LDAP name has both.
        raise click.BadParameter("repeat it for each group.", param_hint="--group")
    if not (intercepted or name in host.tools):
        raise HookhostError(
            f"There is no tool {name[:80]!r}. `hookhost tools` lists them. For a tool behind "
            "an interceptor or another door, add --intercepted."
        )
    policies = plugin._current()
    caller = Caller(actor=host.actor, groups=groups or host.groups)
    arguments: Mapping[str, Any] = parse_arguments(pairs)
    try:
        tool = Tool(name, print, read_only=False) if intercepted and name in host.tools else name
        call = await host.describe(tool, arguments, caller=caller)
    except HookhostError as error:
        raise HookhostError(f"The arguments do not fit {name}: {error}") from None
    arguments = call.arguments
    decision = await plugin._decide(policies, call, now=time.time() if at is None else at)
    mode = "dev" if host.dev else plugin._settings.mode
    if as_json:
        echo_json(
            {
                "decision": decision.verdict,
                "policies": [statement.name for statement in decision.policies],
                "digest": policies.digest,
                "mode": mode,
                "message": decision.message,
                "errors": decision.errors,
                "arguments": arguments,
            }
        )
    else:
        echo(f"{decision.verdict}: {decision.message}")
        for statement in decision.policies:
            echo(f"\n// {statement.where}\n{statement.text}")
        for error_text in decision.errors:
            echo(f"\nCedar: {error_text}")
        if mode != "enforce":
            echo(f"\nIn {mode} mode, a real call is not held to this decision.")
    return int(decision.verdict == "deny")


@policy.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the latest N calls.")
@_json_option
@pass_host(only=["audit"])
async def replay(host: Host, files: Sequence[Path], limit: int | None, as_json: bool) -> None:
    """List the recorded calls that a draft would decide differently. No tool runs.

    The files stand for the whole set of policies.
    """
    draft = follow(Settings(files=tuple(files))).current()
    for statement in draft.statements:
        for slip in statement.slips:
            click.echo(f"hookhost: {statement.where}: {printable(slip.text)}", err=True)
    count, changed, unjudged = 0, [], []
    async for call in host.plugins["audit"].calls():
        if (before := _recorded_decision(call)) is None:
            continue
        row = {"id": call.id, "time": f"{call.time:%Y-%m-%dT%H:%M:%SZ}", "actor": call.actor}
        row |= {"tool": call.tool, "before": before}
        if (judged := _judge(draft, call)) is None:
            unjudged.append(row)
        elif judged["after"] != before:
            changed.append(row | judged)
        if (count := count + 1) == limit:
            break
    if as_json:
        return echo_json({"calls": count, "changed": changed, "unjudged": unjudged})
    for title, rows in [("Would change", changed), ("Arguments not kept", unjudged)]:
        if rows:
            echo(f"{title}:")
            cells = [[", ".join(v) if type(v) is list else v for v in r.values()] for r in rows]
            echo_table([key.upper() for key in rows[0]], cells)
            echo("")
    return echo(f"Of {count} calls, {len(changed)} would change; {len(unjudged)} cannot be judged.")


def _recorded_decision(call: "RecordedCall") -> str | None:
    """What the policies made of a call, `allow` if there were none, or None if it ended sooner."""
    note = call.notes.get(NOTE)
    if isinstance(note, dict) and note.get("decision") in ("allow", "approval", "deny"):
        return str(note["decision"])
    stopped = call.outcome in ("refused", "invalid_arguments", "unknown_tool")
    return None if stopped or call.scope == "after" else "allow"


def _judge(draft: "Policies", call: "RecordedCall") -> dict[str, Any] | None:
    from ._cedar import Request

    if call.arguments is None and draft.reads_arguments:
        return None
    arguments, hints = call.arguments or {}, call.annotations
    read_only = hints.get("readOnlyHint") is True
    request = Request(
        call.tool,
        arguments,
        call.actor,
        call.groups,
        call.provider,
        hints,
        read_only,
        call.time.timestamp(),
    )
    decision = draft.decide(request)
    return {"after": decision.verdict, "policies": [s.name for s in decision.policies]}


@policy.command()
@click.argument("packs", metavar="[PACK ...]", nargs=-1)
def show(packs: tuple[str, ...]) -> None:
    """Print a pack."""
    need_cedarpy()
    from . import _packs

    for source in _packs.load(packs or ("coding",)):
        echo(source.text())
