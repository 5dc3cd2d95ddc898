"""`hookhost doctor`: each step of a start on its own, so that one fault does not hide the next."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import attrs
import click

from .. import __version__
from .._catalog import UNMATCHED_FIX
from .._config import Config, HostSettings, config_path
from .._errors import HookhostError
from .._hooks import Finding
from .._host import Host
from .._http.settings import HttpSettings
from .._plugins import choose, find_candidates
from .._program import run_program
from .._stdout import claim_stdout
from .._tool import Tool
from ..cli import _config, _config_option, _enable_option, echo, echo_json
from .basic import _json_option

_STARTING = ("start", "register_tools", "possible_tools", "guarded_tools")
_NOT_PLAIN = ("oneOf", "anyOf", "allOf", "not", "if", "enum", "$ref")
_HANDSHAKE_SECONDS = 120
_AGAIN = "Correct that and run `hookhost doctor` again."


@attrs.define
class _Report:
    findings: list[tuple[str, Finding]] = attrs.Factory(list)
    startable: bool = True

    def add(self, check: str, finding: Finding) -> None:
        if (check, finding) not in self.findings:
            self.findings.append((check, finding))

    def stop(self, check: str, message: str, fix: str = _AGAIN) -> None:
        """Report what keeps the server from starting."""
        self.startable = False
        self.add(check, Finding("problem", message, fix))

    @contextlib.contextmanager
    def step(self, check: str) -> Iterator[None]:
        try:
            yield
        except HookhostError as error:
            self.stop(check, str(error))


def _read_config(named: str | None, report: _Report) -> Config | None:
    with report.step("config"):
        config = Config.load(named)
        found = config.path or f"None at {config_path(named)[0]}, so the defaults apply."
        report.add("config", Finding("ok", str(found)))
        if config.path is None and os.path.isfile("hookhost.toml"):
            cause = (
                "The hookhost.toml in this folder is not read, as a cloned one could be anybody's."
            )
            report.add("config", Finding("warning", cause, "Name it with --config."))
        return config
    return None


def _assemble(config: Config, only: Collection[str] = ()) -> Host:
    host = Host.__new__(Host)
    host._assemble(config, (), installed=True, only=only)
    return host


def _sound_part(config: Config, report: _Report) -> Host | None:
    """A host with the plugins that load, having reported each one that does not."""
    with contextlib.suppress(HookhostError):
        return _assemble(config)
    with report.step("plugins"):
        installed = list(find_candidates((), installed=True))
        try:
            disable = config.settings("host", HostSettings).disable
            own = config.tables.get("host", {}) | {"disable": installed}
            bare = _assemble(attrs.evolve(config, tables={"host": own}))
        except HookhostError as error:
            report.stop("config", str(error))
            # Without its own table a host would look at the wrong store, so none is started.
            _load_each(attrs.evolve(config, tables=config.tables | {"host": {}}), (), report)
            return None
        sound = _load_each(config, disable, report)
        return _assemble(config, sound) if sound else bare
    return None


def _load_each(config: Config, disable: Sequence[str], report: _Report) -> list[str]:
    """The names of the plugins that are on and can be made."""
    candidates = find_candidates((), installed=True)
    for name, table in config.tables.items():
        with report.step("plugins"):
            choose(candidates, attrs.evolve(config, tables={name: table}), ())
    known = {name: table for name, table in config.tables.items() if name in candidates}
    for name in disable:
        with report.step("plugins"):
            choose(candidates, attrs.evolve(config, tables=known), [name])
    sound = []
    for name in [name for name, found in candidates.items() if found.on and name not in disable]:
        with report.step(name):
            _assemble(config, [name])
            sound.append(name)
    return sound


async def _check_host(host: Host, report: _Report) -> None:
    report.add("plugins", Finding("ok", f"On: {', '.join(sorted(host.plugins)) or 'none'}."))
    try:
        host._config.structure(host._settings.http, HttpSettings, "host.http")
    except HookhostError as error:  # It stops only `serve --http`, so the handshake is still tried.
        report.add("config", Finding("problem", str(error), _AGAIN))
    # The host would give up at the first of these to fail, so it starts without them.
    held = {name: host._hooks[name] for name in _STARTING}
    host._hooks |= {name: [] for name in _STARTING}
    host._programs.enter([])
    async with host:
        await _check_store(host, report)
        for hook in held["start"]:
            with report.step(hook.plugin):
                await host._ask_plugin(hook)
        for hook in held["register_tools"]:
            with report.step(hook.plugin):
                host._catalog.replace(hook.plugin, await host._list_from(hook))
        for hook in held["possible_tools"]:
            with report.step(hook.plugin):
                host._catalog.possible |= dict.fromkeys(await host._list_from(hook), hook.plugin)
        every_tool = report.startable
        for hook in held["guarded_tools"]:
            with report.step(hook.plugin):
                host._guards += [(hook.plugin, glob) for glob in await host._list_from(hook)]
        _check_rules(host, report, every_tool)
        _check_tools([tool for tool in host.tools.values() if tool.listed], report)
        await _check_plugins(host, report)


async def _check_plugins(host: Host, report: _Report) -> None:
    for hook in host._hooks["check_health"]:
        try:
            for finding in await host._list_from(hook):
                if not isinstance(finding, Finding):
                    raise hook.wrong_return(finding, "return a list of Finding")
                report.add(hook.plugin, finding)
        except HookhostError as error:
            report.add(hook.plugin, Finding("problem", str(error), _AGAIN))


async def _check_store(host: Host, report: _Report) -> None:
    store, path = host.store, host.store.path
    if store.in_memory:
        fix = "Unset HOOKHOST_DEV, or set [host] store to a file."
        return report.add("store", Finding("warning", "Nothing is kept after a process ends.", fix))
    fix = "[host] store and HOOKHOST_RECEIPT_DB say where the store is."
    if path and not os.path.lexists(path):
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
        report.add("store", Finding("problem", cause, "Restore it from a backup."))
    elif path and sys.platform != "win32" and path.stat().st_mode & 0o077:
        cause = f"{path} is open to other users."
        report.add("store", Finding("warning", cause, "Give it the mode 600 with chmod."))
    else:
        report.add("store", Finding("ok", f"{path or 'The database server'} takes writes."))
    return None


def _check_rules(host: Host, report: _Report, every_tool: bool) -> None:
    for impossible, message in host._catalog.unmatched(host._guards):
        if impossible and every_tool:
            report.stop("rules", message, UNMATCHED_FIX)
        else:
            fix = "Correct or remove the rule, unless its tool is only missing for now."
            report.add("rules", Finding("warning", message, fix))


def _check_tools(tools: list[Tool], report: _Report) -> None:
    for tool in tools:
        odd = [f"{key} at its input's root" for key in _NOT_PLAIN if key in tool.input_schema]
        if tool.output_schema and tool.output_schema.get("type") != "object":
            odd.append("an output that is not an object")
        if odd:
            cause = f"The schema of {tool.name} is not a plain object: it has {', '.join(odd)}."
            fix = "Some clients reject the whole list over it. Have it changed, or leave it out."
            report.add("tools", Finding("warning", cause, fix))
    if not tools and report.startable:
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


async def _examine(named: str | None, enable: Sequence[str]) -> _Report:
    report = _Report()
    if config := _read_config(named, report):
        for name in enable:
            config.tables.setdefault(name, {})
        if host := _sound_part(config, report):
            await _check_host(host, report)
    else:
        with report.step("plugins"):
            _load_each(Config.load({}), (), report)
    if report.startable:
        options = [f"--config={named}"] if named else []
        report.add("handshake", await _handshake(options + [f"--enable={n}" for n in enable]))
    else:
        skipped = "Not tried, as the server cannot start. Some other checks had to wait too."
        report.add("handshake", Finding("warning", skipped, "Mend the problems above first."))
    return report


@click.command()
@_config_option
@_enable_option
@_json_option
def doctor(config: str | None, enable: Sequence[str], as_json: bool) -> None:
    """Check the config, plugins, store, rules and tools, then start a server and talk to it.

    Exits with 1 if there is a problem. Warnings alone exit with 0.
    """
    claim_stdout()
    findings = asyncio.run(_examine(_config(config), enable)).findings
    if as_json:
        echo_json([{"check": check, **attrs.asdict(finding)} for check, finding in findings])
    else:
        width = max(len(check) for check, _ in findings)
        for check, finding in findings:
            text = f"{finding.message}\nFix: {finding.fix}" if finding.fix else finding.message
            indented = text.replace("\n", "\n" + " " * (width + 11))
            echo(f"{finding.status:7}  {check:{width}}  {indented}")
    sys.exit(int(any(finding.status == "problem" for _, finding in findings)))
