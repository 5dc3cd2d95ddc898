"""For `hookhost doctor`: whether what `install` wrote would work, for a client started here."""

import itertools
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import click

import hookhost.cli
from hookhost import Finding, HookhostError, Host, run_program
from hookhost_agents import Hook, hooks_for

from ._adopt import program_is_gone, servers
from ._clients import CLIENTS, NAME, config_file, hooks_files, managed_files
from ._file import ClientFile, readable, unreadable
from ._installed import files_with_hooks, installed, mentions_us
from ._skipped_hooks import obstacles, project_folders
from ._undo import Undo
from ._wrapping import Entry, is_adopted


async def check_clients(host: Host | None) -> list[Finding]:
    """`host` is None if the config does not load. A client that does not use us has no finding."""
    findings: list[Finding] = []
    for client in CLIENTS:
        if CLIENTS[client].hooks_file:
            findings += [finding async for finding in _check_hooks(client, host)]
        findings += [*_check_servers(client), *servers_with_another_config(client)]
    return list(dict.fromkeys(findings))  # One broken file may hold both hooks and servers.


async def _check_hooks(client: str, host: Host | None) -> AsyncIterator[Finding]:
    own, managed = hooks_files(client, project=False), managed_files(client)
    in_project = hooks_files(client, project=True)
    if client == "codex":
        in_project = [folder / ".codex/hooks.json" for folder in project_folders()]
    expected = hooks_for(client, host.config_path if host else None)
    having = []
    for path in dict.fromkeys([*managed, *own, *in_project]):
        again = f"Run `hookhost install {client} --hooks{'' if path in own else ' --project'}`."
        again = "Tell whoever manages this machine." if path in managed else again
        try:
            file = ClientFile(path)
        except HookhostError:
            for finding in unreadable(filter(mentions_us, [path])):
                yield finding
            continue
        if not (commands := {hook.handler["command"] for hook in installed(file)}):
            continue
        having.append(str(path))
        found = [*obstacles(client, file), *_incomplete(client, file, expected, again)]
        ours = {*(hook.command for hook in expected), *Undo.of(file).commands}
        # A cloned project could give any command the look of ours.
        if path in (*own, *managed) or commands <= ours:
            if fault := await _run(client, file):
                cause = f"The hook of {client} in {path} fails. {fault}"
                found.append(
                    Finding("problem", cause, f"Correct that. Has hookhost moved? {again}")
                )
        else:
            cause = f"The hooks in {path} were not installed here, so doctor has not run them."
            found.append(Finding("warning", cause, again))
        if host and path not in managed and not found and _names(file, host.config_path) is False:
            cause = f"The hooks in {path} use another config than the one checked here."
            found.append(
                Finding("warning", cause, f"Check theirs with --config, or change it. {again}")
            )
        for finding in found or [Finding("ok", f"The hooks of {client} in {path} answer.")]:
            yield finding
    if len(having) > 1:
        cause = f"{client} may judge each call twice, with hooks in {' and '.join(having)}."
        yield Finding(
            "warning", cause, f"Remove one set with `hookhost uninstall {client} --hooks`."
        )


def _incomplete(client: str, file: ClientFile, expected: list[Hook], fix: str) -> Iterator[Finding]:
    hooks = {hook.event: hook.handler for hook in installed(file)}
    for event, _, seconds, _ in expected:
        needed = seconds * 1000 if client == "gemini" else seconds
        if event not in hooks:
            yield Finding("problem", f"{file.path} lacks the hook for {event}.", fix)
        elif isinstance(timeout := hooks[event].get("timeout"), int | float) and timeout < needed:
            cause = f"The timeout of the {event} hook in {file.path} is under {needed}."
            yield Finding("warning", cause, fix)


def _names(file: ClientFile, config: Path | None) -> bool | None:
    """Whether the hooks name this config. None if there was none when they were written."""
    command, named = installed(file)[0].handler["command"], f"HOOKHOST_CONFIG={config}"
    if "HOOKHOST_CONFIG=" not in command:
        return None
    return named in command or shlex.quote(named) in command


async def _run(client: str, file: ClientFile) -> str | None:
    """Run each command as the client would, and return the first fault.

    The start of a session goes all the way to a host under the hook's config, and is not recorded.
    """
    event = json.dumps(
        {"hook_event_name": "sessionStart" if client == "cursor" else "SessionStart"}
    )
    shell = ["/bin/sh", "-c"]
    if sys.platform == "win32":
        shells = {"claude-code": ["bash", "-c"], "codex": ["cmd", "/c"]}
        shell = shells.get(client, ["powershell", "-NoProfile", "-Command"])
    for command in dict.fromkeys(hook.handler["command"] for hook in installed(file)):
        try:
            run = await run_program([*shell, command], env=os.environ, stdin=event, timeout=30)
        except HookhostError as error:
            return str(error)
        if run.exit_code:
            cause = run.stderr.partition("hookhost could not check this step")[0].strip()
            return cause[-2000:] or f"It exited with {run.exit_code}."
    return None


def _our_entries(client: str, file: ClientFile) -> Iterator[tuple[str, Entry]]:
    """hookhost's own server and the adopted ones, by name."""
    for (*_, name), entry in servers(client, file):
        if is_adopted(entry) or (name == NAME and isinstance(entry, dict) and "command" in entry):
            yield name, entry


def _server_paths(client: str) -> list[Path]:
    """The user's file first."""
    scopes = (False, True) if CLIENTS[client].project_file else (False,)
    return [config_file(client, project) for project in scopes]


def _check_servers(client: str) -> Iterator[Finding]:
    paths = _server_paths(client)
    yield from unreadable(filter(mentions_us, paths))
    for file in readable(paths):
        project = file.path != paths[0]
        install, adopted = f"hookhost install {client}{' --project' if project else ''}", []
        for name, entry in _our_entries(client, file):
            if program_is_gone(entry):
                cause = (
                    f"{name!r} in {file.path} runs {entry.get('command')}, which is gone or has "
                    "lost its Python."
                )
                yield Finding("problem", cause, f"Run `{install}{' --adopt' * (name != NAME)}`.")
            elif is_adopted(entry):
                adopted.append(repr(name))
        if adopted:
            yield Finding("ok", f"Adopted in {file.path}: {', '.join(adopted)}.")


def servers_with_another_config(client: str) -> Iterator[Finding]:
    """Warns of each server of ours whose config is not that of the client's hooks."""
    with click.Context(click.Command(None)):  # So that this command's --config does not count.
        usual, _ = hookhost.cli.config_file(None)
    files = readable(_server_paths(client))
    entries = [pair for file in files for pair in _our_entries(client, file)]
    for file, (name, entry) in itertools.product(files_with_hooks(client), entries):
        words = map(str, entry["args"]) if isinstance(entry.get("args"), list) else ()
        after = dict(itertools.pairwise(itertools.takewhile("--".__ne__, words)))
        config = Path(after.get("--config", usual))
        if not (config == usual if (is_same := _names(file, config)) is None else is_same):
            cause = (
                f"The server {name!r} uses {config}, but the hooks in {file.path} do not. Their "
                "rules see only the arguments of its tools, not what those run."
            )
            yield Finding("warning", cause, "Use one config for both, or put the rules in both.")
