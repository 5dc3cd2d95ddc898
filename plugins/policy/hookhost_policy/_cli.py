"""`hookhost policy check` and `hookhost policy replay`."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

import click

from hookhost import HookhostError, Host
from hookhost.cli import echo, echo_json, parse_arguments, pass_host

from ._plugin import Policy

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
@_json_option
@pass_host(tools=True)
async def check(
    host: Host,
    name: str,
    pairs: Sequence[str],
    groups: tuple[str, ...],
    at: float | None,
    as_json: bool,
) -> int:
    """Explain the decision on a call, without running the tool. Exits with 1 if it is denied."""
    if not isinstance(plugin := host.plugins.get("policy"), Policy):
        raise HookhostError('No policy is on. Add [policy] with files = ["..."] to the config.')
    policies = plugin._files.current()
    from ._decide import Request

    if (tool := host.tools.get(name)) is None:
        raise HookhostError(f"There is no tool {name[:80]!r}. `hookhost tools` lists them.")
    try:
        arguments = tool.accept(parse_arguments(pairs))
    except ValueError as error:
        raise HookhostError(f"The arguments do not fit {name}: {error}.") from None
    groups, provider = groups or host.groups, host.provider_of(name)
    call = Request(name, arguments, host.actor, groups, provider, tool.annotations, tool.read_only)
    decision = policies.decide(call, time.time() if at is None else at)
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
