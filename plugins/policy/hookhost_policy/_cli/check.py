"""`hookhost policy check`."""

import contextlib
import logging
import os
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import click

from hookhost import Call, Caller, Effect, HookhostError, Host, Tool, hookimpl, printable
from hookhost.cli import echo, echo_json, parse_arguments, pass_host

from .._names import RESOURCE_OF, did_you_mean
from .._plugin import Policy
from .._request import MARKS, Decision, Request
from .._sets import PolicySet, severity
from .common import NO_POLICY, json_option

if TYPE_CHECKING:
    from .._decide import Policies

Tables = dict[str, Any]
_MAX_EFFECTS_SHOWN = 50
_UNJUDGED = Decision("allow", (), "No policy is on.")


class _NoSuchTool(HookhostError):
    pass


class _NoStore(Exception):
    """Showing the effects would create the store, which a check that has no need of it must not."""


class _AsTheAgentWould:
    """Describes a call to an agent's own tool, as the door for its hooks does."""

    name = "agent_tools"
    builtin: Any = None

    @hookimpl(tryfirst=True)
    async def describe_call(self, call: Call) -> list[Effect] | None:
        if self.builtin is None:
            return None
        call.note("described_by", "hookhost_agents")
        return list(self.builtin.effects(call.arguments))


def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write a time like 2027-01-08T17:30:00Z.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class _Servers:
    """Leaves out the upstream servers that cannot offer a tool, as each is slow to start."""

    def __init__(self, tool: str, *, unprefixed: bool) -> None:
        self._tool, self._unprefixed = tool, unprefixed
        self.in_memory = False
        self.left_out: list[str] = []
        """Globs of the tools that those servers could have."""

    def edit(self, tables: Tables) -> Tables:
        host, kept = tables.get("host", {}), {}
        if self.in_memory:
            tables = tables | {"host": (host := host | {"store": ":memory:"})}
        if not isinstance(external := host.get("external_tools", []), list):
            return tables
        for name, server in tables.get("upstream", {}).items():
            prefix = str(server.get("prefix", f"{name}_")) if isinstance(server, dict) else ""
            prefix = prefix.partition("$")[0]  # The rest comes from the environment.
            if self._tool.startswith(prefix) if prefix else self._unprefixed:
                kept[name] = server
            else:
                self.left_out.append(f"{prefix}*")
        if not self.left_out:
            return tables
        # Rules may still name their tools, and cannot be validated without them.
        logging.getLogger("hookhost.policy").setLevel(logging.ERROR)
        host = host | {"external_tools": [*external, *self.left_out]}
        return tables | {"host": host, "upstream": kept}


@click.command()
@click.argument("name", metavar="TOOL")
@click.argument("pairs", metavar="[NAME=VALUE ...]", nargs=-1)
@click.option("--group", "groups", metavar="NAME", multiple=True, help="In place of [host] groups.")
@click.option("--at", metavar="TIME", type=_moment, help="An ISO 8601 time, in place of now.")
@click.option(
    "--mark", "marks", type=click.Choice(MARKS), multiple=True, help="As if the session had it."
)
@click.option("--intercepted", is_flag=True, help="As an interceptor, which knows only the name.")
@json_option
@click.option("--config", metavar="FILE", help="The config file to use.")
@click.option("--enable", metavar="NAME", multiple=True, help="Turn on an optional plugin.")
@click.option("--actor", metavar="NAME", help="Who is calling.")
def check(**options: Any) -> None:
    """Explain the decision on a call, without running the tool. Exits with 1 if it is denied."""
    if any("," in group and "=" not in group for group in options["groups"]):  # LDAP has both.
        raise click.BadParameter("repeat it for each group.", param_hint="--group")

    # Not for the host, where a site may ignore the flag: this only asks what would happen.
    options["as_actor"] = options.pop("actor")
    # A server with no prefix could have any tool, so those are started last.
    for unprefixed in (False, True):
        servers = _Servers(options["name"], unprefixed=unprefixed)
        tools = not options["intercepted"]
        with_host = pass_host(plugins=[_AsTheAgentWould], tools=tools, edit=servers.edit)
        try:
            with contextlib.suppress(_NoStore):
                return with_host(_check)(servers=servers, **options)
            servers.in_memory = True
            return with_host(_check)(servers=servers, **options)
        except _NoSuchTool:
            if "*" not in servers.left_out:
                raise


async def _check(
    host: Host,
    servers: _Servers,
    name: str,
    pairs: Sequence[str],
    as_actor: str | None,
    groups: tuple[str, ...],
    at: float | None,
    marks: Sequence[str],
    intercepted: bool,
    as_json: bool,
) -> int:
    plugin, arguments = host.plugins.get("policy"), parse_arguments(pairs)
    sets = (
        {each: each.files.current() for each in plugin._all} if isinstance(plugin, Policy) else {}
    )
    # Effects are worth seeing before the first rule is written.
    has_effects = hasattr(host.plugins.get("effects"), "inside")  # Not a namesake of ours.
    if not (sets or has_effects):
        raise HookhostError(f"{NO_POLICY} To see only the effects, add --enable effects.")
    tool = name if intercepted else _find(host, name, arguments, servers.left_out)
    # Effects that no rule needs are only shown, and must not change the decision.
    needs_effects = any(policies.needs_effects for policies in sets.values())
    only_shown = bool(sets and not needs_effects and not has_effects)
    if not only_shown:
        host.enable("effects")
    elif (store := host.store.path) and not (store.exists() or servers.in_memory or host.site):
        raise _NoStore
    groups, now = groups or host.groups, time.time() if at is None else at
    # One of the host's own tools has its own working directory.
    cwd = None if intercepted or name in host.tools else os.getcwd()
    request = Request(name, actor := as_actor or host.actor, groups, arguments=arguments, now=now)
    caller = Caller(actor=actor, groups=groups, cwd=cwd)
    try:
        request = Request.of_call(await host.describe(tool, arguments, caller=caller), now)
    except HookhostError as error:  # A real call would end there too.
        decisions = {each: policies.decide(request) for each, policies in sets.items()}
        unfit: Decision | None = Decision("deny", (), str(error))
        if any(d.verdict == "deny" and not d.policies for d in decisions.values()):
            unfit = None
    else:
        if request.marks is not None:
            request = request._replace(marks={**request.marks, **dict.fromkeys(marks, True)})
        decisions = {each: await each.decide(policies, request) for each, policies in sets.items()}
        unfit = None
        if only_shown:
            with contextlib.suppress(HookhostError):  # Disabled, or beyond a limit of theirs.
                host.enable("effects")
                call = await host.describe(tool, arguments, caller=caller)
                request = request._replace(effects=call.effects)
    # Of two sets that say the same, one that is enforced tells more.
    by = max(sets, key=lambda each: (severity(decisions[each]), each.enforced), default=None)
    decision = unfit or (decisions[by] if by else _UNJUDGED)
    mode = "off" if by is None else "dev" if host.dev else by.settings.mode
    if as_json:
        found = _as_json(decision, request, sets[by] if by else None, mode)
        every = [_of_a_set(each, sets[each], decisions[each]) for each in sets]
        echo_json(found | ({"sets": every} if host.site else {}))
    else:
        _print(decision, request, mode)
        for each in sets if host.site else ():
            whose = f"The site's set ({each.site})" if each.site else "Your own set"
            echo(f"\n{whose}, in {each.settings.mode} mode: {decisions[each].verdict}.")
    return int(decision.verdict == "deny")


def _of_a_set(each: PolicySet, policies: "Policies", decision: Decision) -> object:
    return {
        "set": each.note,
        "decision": decision.verdict,
        "policies": [statement.name for statement in decision.policies],
        "digest": policies.digest,
        "mode": each.settings.mode,
    }


def _find(
    host: Host, name: str, arguments: Mapping[str, Any], left_out: Sequence[str]
) -> str | Tool:
    if tool := host.tools.get(name):
        try:
            tool.accept(arguments)
        except ValueError as error:
            raise HookhostError(f"The arguments do not fit {name}: {error}.") from None
        return name
    look_up = getattr(host.plugins.get("hookhost_agents"), "builtin", None)
    if look_up and (builtin := look_up(name)):
        host.plugins["agent_tools"].builtin = builtin
        host.enable("effects")
        return Tool(name, lambda arguments, call: None, read_only=builtin.read_only)
    external = [glob for glob in host.settings.external_tools if glob not in left_out]
    if any(fnmatchcase(name, glob) for glob in external):
        return name
    advice = did_you_mean(name, host.tools) or " `hookhost tools` lists them."
    raise _NoSuchTool(
        f"There is no tool {name[:80]!r}.{advice} For a tool behind an interceptor or another "
        "door, add --intercepted."
    )


def _as_json(
    decision: Decision, request: Request, policies: "Policies | None", mode: str
) -> dict[str, Any]:
    return {
        "decision": decision.verdict,
        "policies": [statement.name for statement in decision.policies],
        "where": [statement.place for statement in decision.policies],
        "digest": policies and policies.digest,
        "mode": mode,
        "message": decision.message,
        "errors": decision.errors,
        "arguments": request.arguments,
        "effects": [effect.to_json() for effect in request.effects],
        "marks": request.marks,
    }


def _print(decision: Decision, request: Request, mode: str) -> None:
    echo(f"{decision.verdict}: {decision.message}")
    lines = [_with_facts(effect) for effect in request.effects[:_MAX_EFFECTS_SHOWN]]
    if more := len(request.effects) - len(lines):
        lines.append(f"and {more:,} more; --json has them all")
    if lines:
        echo("\n  ".join(["\nEffects:", *lines]))
    if marks := [mark for mark, is_set in (request.marks or {}).items() if is_set]:
        echo(f"\nThe session is {' and '.join(marks)}.")
    for statement in decision.policies:
        echo(f"\n// {statement.where}\n{statement.text}")
    for error_text in decision.errors:
        echo(f"\nCedar: {error_text}")
    if mode in ("shadow", "dev"):
        echo(f"\nIn {mode} mode, a real call is not held to this decision.")


def _with_facts(effect: Effect) -> str:
    from .._effects import attributes_of

    known = attributes_of(RESOURCE_OF[effect.kind])
    facts = [
        name if value is True else f"{name} {value}"
        for name, value in effect.details.items()
        if value and name in known and name != "name"
    ]
    return printable(f"{effect}  ({', '.join(facts)})" if facts else str(effect))
