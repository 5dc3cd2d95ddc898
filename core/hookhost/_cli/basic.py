"""`hookhost tools`, `plugins` and `call`."""

from collections.abc import Sequence
from typing import Any

import click

from .._config.file import ConfigFile
from .._config.settings import Config
from .._host.host import Host
from .._model.door import Caller
from .._plugins.selection import Candidate, select_plugins
from .._runtime.streams import claim_stdout
from .helpers import (
    actor_option,
    config_option,
    enable_option,
    json_option,
    named_config,
    parse_arguments,
    pass_host,
)
from .terminal import echo, echo_json, echo_table


@click.command()
@json_option
@pass_host(tools=True)
async def tools(host: Host, as_json: bool) -> None:
    """List the tools that a client would see."""
    listed = [(tool, host.provider_of(tool.name)) for tool in await host.tools_for()]
    if as_json:
        echo_json([{**tool.to_json(), "provider": provider} for tool, provider in listed])
    elif listed:
        rows = [
            (tool.name, by, "yes" if tool.read_only else "no", tool.description.partition("\n")[0])
            for tool, by in listed
        ]
        echo_table(("TOOL", "PLUGIN", "READ-ONLY", "DESCRIPTION"), rows)
    else:
        echo("No tools yet. `hookhost init` writes a config that shows how to add some.")


def _describe(host: Host, plugin: Candidate) -> dict[str, Any]:
    package = getattr(plugin.source, "dist", None)
    return {
        "name": plugin.name,
        "package": package and package.name,
        "version": package and package.version,
        "enabled": plugin.on,
        "reason": plugin.why,
        "hooks": [hook for hook, names in host.hooks.items() if plugin.name in names],
    }


@click.command()
@json_option
@config_option
@enable_option
@actor_option
def plugins(config: str | None, enable: Sequence[str], actor: str | None, as_json: bool) -> None:
    """List the installed plugins, why each is on or off, and the order of their hooks."""
    claim_stdout()
    file = ConfigFile.load(named_config(config), enable, lenient=True)
    chosen = select_plugins(Config.resolve(file, actor))
    host = Host(chosen)
    found = [_describe(host, plugin) for plugin in chosen.candidates.values()]
    order = {hook: names for hook, names in host.hooks.items() if names}
    if as_json:
        for plugin in found:
            plugin["order"] = {n: order[n].index(plugin["name"]) + 1 for n in plugin["hooks"]}
        return echo_json(found)
    rows = [
        (p["name"], p["package"], p["version"], "on" if p["enabled"] else "off", p["reason"])
        for p in found
    ]
    echo_table(("PLUGIN", "PACKAGE", "VERSION", "STATE", "WHY"), rows)
    echo("")
    return echo_table(("HOOK", "ORDER"), [(n, ", ".join(names)) for n, names in order.items()])


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[NAME=VALUE ...]", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
@pass_host(tools=True)
async def call(host: Host, tool: str, arguments: Sequence[str], as_json: bool) -> int:
    """Make one call through every hook, and print the result.

    A value is text, converted as the tool's schema asks. NAME:=VALUE takes it as JSON.
    """
    result = await host.call(
        tool, parse_arguments(arguments), caller=Caller(client="hookhost call")
    )
    if as_json:
        echo_json(result.to_json())
    elif not result.content and result.structured_content is not None:
        echo_json(result.structured_content)
    else:
        for block in result.content:
            text = block.text if block.type == "text" else f"[{block.type}; see it with --json]"
            echo(text.replace("\r\n", "\n").removesuffix("\n"))
    return 2 if result.error_code == "unknown_tool" else int(result.is_error)
