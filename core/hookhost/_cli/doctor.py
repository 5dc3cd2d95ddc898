"""`hookhost doctor`: each step of a start on its own, so that one fault does not hide the next."""

import asyncio
import contextlib
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import click

from .._config.file import ConfigFile, config_path
from .._config.http import HttpSettings
from .._config.settings import Config
from .._host.host import Host
from .._model.errors import Finding, HookhostError, describe
from .._model.version import __version__
from .._plugins.discovery import entry_points
from .._plugins.selection import Faults, select_plugins
from .._programs.run import run_program
from .._runtime.streams import claim_stdout
from .helpers import config_option, enable_option, json_option, named_config
from .site import site_findings
from .terminal import echo, echo_json

_NOT_PLAIN = ("oneOf", "anyOf", "allOf", "not", "if", "enum", "$ref")
_HANDSHAKE_SECONDS = 120
_AGAIN = "Correct that and run `hookhost doctor` again."


class _Report(Faults):
    """Collects the faults at which a real start would stop."""

    def __init__(self) -> None:
        self.findings: list[tuple[str, Finding]] = []

    def add(self, check: str, finding: Finding) -> None:
        if (check, finding) not in self.findings:
            self.findings.append((check, finding))

    def problem(self, check: str, error: HookhostError) -> None:
        self.any_problem = True
        self.add(check, Finding("problem", str(error), _AGAIN))

    def warning(self, check: str, message: str, fix: str) -> None:
        self.add(check, Finding("warning", message, fix))


def _load_host(named: str | None, enable: Sequence[str], report: _Report) -> Host | None:
    """A host with the plugins that load, or None if the config does not say where its store is."""
    file = ConfigFile.load({}, site=False)
    with report.checking("config"):
        file = ConfigFile.load(named, enable)
        found = file.path or f"None at {config_path(named)[0]}, so the defaults apply."
        report.add("config", Finding("ok", str(found)))
        if file.path is None and os.path.isfile("hookhost.toml"):
            cause = "The hookhost.toml in this folder is not read: a cloned one could be anybody's."
            report.warning("config", cause, "Name it with --config.")
        host = Host(select_plugins(Config.resolve(file), faults=report))
        if file.site:
            for check, finding in site_findings(file.site, host):
                report.add(check, finding)
        return host
    with report.checking("plugins"):  # Their faults are worth knowing all the same.
        user = attrs.evolve(file.user, tables=file.user.tables | {"host": {}})
        defaults = Config.resolve(ConfigFile(user.tables, user, file.source))
        Host(select_plugins(attrs.evolve(defaults, store=None), faults=report))
    return None


async def _check_host(host: Host, report: _Report, *, in_use: bool) -> None:
    report.add("plugins", Finding("ok", f"On: {', '.join(sorted(host.plugins)) or 'none'}."))
    try:
        host.read_settings("host.http", HttpSettings)
    except HookhostError as error:  # It stops only `serve --http`, so the handshake is still tried.
        report.add("config", Finding("problem", str(error), _AGAIN))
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
        report.add(
            "store",
            Finding("problem", cause, "Stop the servers, and run `hookhost restore BACKUP`."),
        )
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
    if not (tools or guards_others or report.any_problem):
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
            found.append((point.name, Finding("problem", describe(error), _AGAIN)))
    return found


async def _examine(named: str | None, enable: Sequence[str]) -> _Report:
    report = _Report()
    host = _load_host(named, enable, report)
    surroundings = await _check_surroundings(host)
    if host:
        await _check_host(host, report, in_use=bool(surroundings))
    if not report.any_problem:
        options = [f"--config={named}"] if named else []
        report.add("handshake", await _handshake(options + [f"--enable={n}" for n in enable]))
    else:
        skipped = "Not tried, as the server cannot start. Some other checks had to wait too."
        report.add("handshake", Finding("warning", skipped, "Fix the problems above first."))
    report.findings += surroundings
    return report


@click.command()
@config_option
@enable_option
@json_option
def doctor(config: str | None, enable: Sequence[str], as_json: bool) -> None:
    """Check the config, plugins, store, rules and tools, then try a server and the clients' hooks.

    Exits with 1 if there is a problem. Warnings alone exit with 0.
    """
    claim_stdout()
    logging.getLogger("hookhost.site").setLevel(logging.ERROR)  # They are among the findings.
    findings = asyncio.run(_examine(named_config(config), enable)).findings
    if as_json:
        echo_json([{"check": check, **attrs.asdict(finding)} for check, finding in findings])
    else:
        width = max(len(check) for check, _ in findings)
        for check, finding in findings:
            text = f"{finding.message}\nFix: {finding.fix}" if finding.fix else finding.message
            indented = text.replace("\n", "\n" + " " * (width + 11))
            echo(f"{finding.status:7}  {check:{width}}  {indented}")
    sys.exit(int(any(finding.status == "problem" for _, finding in findings)))
