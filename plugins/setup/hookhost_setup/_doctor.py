"""`hookhost doctor`: each step of a start on its own, so that one fault does not hide the next."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import click

from hookhost import Finding, HookhostError, Host, __version__, run_program
from hookhost.cli import config_file, diagnose, echo, echo_json

from ._packages import entry_points

_NOT_PLAIN = ("oneOf", "anyOf", "allOf", "not", "if", "enum", "$ref")
_HANDSHAKE_SECONDS = 120


class _Report:
    def __init__(self) -> None:
        self.findings: list[tuple[str, Finding]] = []
        self.can_start = True

    def add(self, check: str, finding: Finding, stops_the_start: bool = False) -> None:
        self.can_start &= not stops_the_start
        if (check, finding) not in self.findings:
            self.findings.append((check, finding))


async def _check_host(host: Host, report: _Report, *, in_use: bool) -> None:
    report.add("plugins", Finding("ok", f"On: {', '.join(sorted(host.plugins)) or 'none'}."))
    await _check_store(host, report)
    async with host:
        _check_tools(host, report, in_use=in_use)
        for plugin, finding in await host.check_health():
            report.add(plugin, finding)


async def _check_store(host: Host, report: _Report) -> None:
    store, path = host.store, host.store.path
    if store.in_memory:
        fix = "Unset HOOKHOST_DEV, or set [host] store to a file."
        return report.add("store", Finding("warning", "Nothing is kept after a process ends.", fix))
    fix = "[host] store and HOOKHOST_RECEIPT_DB say where the store is."
    with contextlib.suppress(HookhostError):  # The write below reports it.
        for finding in await store.check():
            report.add("store", finding)
    if path and not (os.path.lexists(path) or os.path.lexists(f"{path}-wal")):
        folder = next(parent for parent in path.parents if os.path.lexists(parent))
        if folder.is_dir() and os.access(folder, os.W_OK | os.X_OK):
            return report.add("store", Finding("ok", f"{path} will be made on first use."))
        cause = f"{path} cannot be made: {folder} is not a folder that you can write to."
        return report.add("store", Finding("problem", cause, fix))
    try:
        await store.write(lambda transaction: None)
        rows = await store.read(lambda t: t.query("PRAGMA quick_check(1)")) if path else [("ok",)]
    except HookhostError as error:
        return report.add("store", Finding("problem", str(error), fix))
    if rows[0][0] != "ok":
        cause = f"{path} is damaged: {rows[0][0]}"
        fix = "Stop the servers, and run `hookhost restore BACKUP`."
        report.add("store", Finding("problem", cause, fix))
    elif path and sys.platform != "win32" and path.stat().st_mode & 0o077:
        cause = f"{path} is open to other users."
        report.add("store", Finding("warning", cause, "Give it the mode 600 with chmod."))
    else:
        report.add("store", Finding("ok", f"{path or 'The database server'} takes writes."))
    return None


def _check_tools(host: Host, report: _Report, *, in_use: bool) -> None:
    tools = [tool for tool in host.tools.values() if tool.listed]
    for tool in tools:
        odd = [f"{key} at its input's root" for key in _NOT_PLAIN if key in tool.input_schema]
        if tool.output_schema and tool.output_schema.get("type") != "object":
            odd.append("an output that is not an object")
        if odd:
            cause = f"The schema of {tool.name} is not a plain object: it has {', '.join(odd)}."
            fix = "Some clients reject the whole list over it. Have it changed, or leave it out."
            report.add("tools", Finding("warning", cause, fix))
    # Rules about effects are for an agent's own tools and adopted servers as much as for ours.
    guards_others = in_use or host.settings.external_tools or host.hooks["resolve_effects"]
    if report.can_start and not (tools or guards_others):
        fix = "`hookhost init` writes a config that shows how to add some."
        report.add("tools", Finding("warning", "No tools are offered.", fix))


async def _handshake(options: list[str]) -> Finding:
    """Start the server as a client would, and list its tools."""
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "hookhost doctor", "version": __version__},
    }
    messages: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    fix = "Run `hookhost serve` in a terminal to see what it does."
    try:
        run = await run_program(
            [sys.executable, "-P", "-m", "hookhost", "serve", *options],
            env=os.environ,
            stdin="".join(json.dumps({"jsonrpc": "2.0", **m}) + "\n" for m in messages),
            timeout=_HANDSHAKE_SECONDS,
            max_output=64 * 2**20,
        )
    except HookhostError as error:
        return Finding("problem", str(error), fix)
    try:
        replies = {r.get("id"): r for r in map(json.loads, filter(None, run.stdout.split("\n")))}
        version, tools = replies[1]["result"]["protocolVersion"], replies[2]["result"]["tools"]
    except (ValueError, KeyError, AttributeError):
        said = run.stderr.strip()[-2000:] or run.stdout.strip()[-2000:]
        cause = f"The server did not list its tools, and exited with {run.exit_code}. {said}"
        return Finding("problem", cause.strip(), fix)
    return Finding("ok", f"A server spoke MCP {version} and listed {len(tools)} tool(s).")


async def _check_surroundings(host: Host | None) -> list[tuple[str, Finding]]:
    """The checks in the group `hookhost.doctor`, which run however broken the config is."""
    found = []
    for point in entry_points("hookhost.doctor"):
        try:
            found += [(point.name, finding) for finding in await point.load()(host)]
        except Exception as error:
            cause = str(error) if isinstance(error, HookhostError) else repr(error)
            fix = "Correct that and run `hookhost doctor` again."
            found.append((point.name, Finding("problem", cause, fix)))
    return found


async def _examine(config: str | None, enable: Sequence[str]) -> _Report:
    report = _Report()
    host = diagnose(config, enable, report.add)
    surroundings = await _check_surroundings(host)
    if host:
        await _check_host(host, report, in_use=bool(surroundings))
    if report.can_start:
        path, is_named = config_file(config)
        options = [f"--config={path}"] if is_named else []
        report.add("handshake", await _handshake(options + [f"--enable={n}" for n in enable]))
    else:
        skipped = "Not tried, as the server cannot start. Some other checks had to wait too."
        report.add("handshake", Finding("warning", skipped, "Fix the problems above first."))
    report.findings += surroundings
    return report


@click.command()
@click.option(
    "--config", metavar="FILE", type=click.Path(readable=False), help="The config file to use."
)
@click.option("--enable", metavar="NAME", multiple=True, help="Turn on an optional plugin.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(config: str | None, enable: Sequence[str], as_json: bool) -> None:
    """Check the config, plugins, store, rules and tools, then try a server and the clients' hooks.

    Exits with 1 if there is a problem. Warnings alone exit with 0.
    """
    findings = asyncio.run(_examine(config, enable)).findings
    if as_json:
        echo_json([{"check": check, **attrs.asdict(finding)} for check, finding in findings])
    else:
        width = max(len(check) for check, _ in findings)
        for check, finding in findings:
            text = f"{finding.message}\nFix: {finding.fix}" if finding.fix else finding.message
            indented = text.replace("\n", "\n" + " " * (width + 11))
            echo(f"{finding.status:7}  {check:{width}}  {indented}")
    sys.exit(int(any(finding.status == "problem" for _, finding in findings)))
