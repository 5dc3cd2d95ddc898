"""Adds our hooks to a client's settings, and removes them."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookhost import HookhostError, run_program
from hookhost_agents import Hook, hooks_for

from ._clients import NAME, hooks_files
from ._file import ClientFile, syntax_of
from ._installed import Installed, installed
from ._launch import Launch
from ._skipped_hooks import obstacles
from ._undo import Undo


def install_hooks(launch: Launch, dry_run: bool) -> Iterator[str]:
    """Add our hooks after those that are there. Yields what to tell the person."""
    client, path = launch.client, _choose_file(launch.client, launch.project)
    hooks = hooks_for(client, launch.config)
    wanted = {hook.event: _handler(client, hook) for hook in hooks}
    groups = {event: [_group(client, handler)] for event, handler in wanted.items()}
    heading = {"version": 1} if client == "cursor" else {}
    preview = syntax_of(path).dumps(heading | {"hooks": groups})
    try:
        file = ClientFile(path)
        for key in heading.keys() - file.data.keys():
            file.set((key,), heading[key])
        _put(client, file, wanted)
        if not file.changed:
            yield f"The hooks in {path} are up to date."
        elif dry_run:
            yield f"Would add to {path}:\n{preview}"
        else:
            undo = Undo.of(file)
            undo.commands = [hook.command for hook in hooks]
            undo.save()
            yield f"Added hooks to {path}. Restart {client} to use them."
    except HookhostError as error:
        yield preview
        raise HookhostError(f"{error} Fix that, or paste the hooks above into it.") from None
    for finding in obstacles(client, file):
        yield f"{finding.message} {finding.fix}"
    if launch.variables:
        yield f"The hooks need {', '.join(sorted(launch.variables))}. Start {client} with that set."
    if launch.project:
        yield "The hooks hold this machine's paths, so keep them out of version control."


def _choose_file(client: str, project: bool) -> Path:
    """On another machine our hooks would refuse every tool, so avoid a file that a team shares."""
    usual, *personal = hooks_files(client, project)
    for path in [usual, *personal] if personal else []:
        with contextlib.suppress(HookhostError):
            if installed(ClientFile(path)):
                return path
    return personal[0] if personal and _tracked(usual) else usual


def _tracked(path: Path) -> bool:
    # A repository's own settings can name a program for core.fsmonitor.
    git = ["git", "-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", str(path)]
    try:
        return asyncio.run(run_program(git, timeout=10)).exit_code == 0
    except HookhostError:
        return False


def _handler(client: str, hook: Hook) -> dict[str, Any]:
    if client == "cursor":
        return {"command": hook.command, "timeout": hook.timeout, "failClosed": hook.blocks}
    handler = {"type": "command", "command": hook.command, "timeout": hook.timeout}
    if client == "gemini":
        return {"name": NAME} | handler | {"timeout": hook.timeout * 1000}
    # The command turns its own faults into refusals. This covers its being killed or frozen.
    return handler | ({"onFailure": "block"} if hook.blocks else {})


def _group(client: str, handler: dict[str, Any]) -> dict[str, Any]:
    return handler if client == "cursor" else {"hooks": [handler]}


def _put(client: str, file: ClientFile, wanted: dict[str, dict[str, Any]]) -> None:
    """One hook for each event. One that is there keeps its place, by which Codex knows it."""
    missing = dict(wanted)
    for hook in reversed(installed(file)):
        if hook.event in missing and hook.sees_all:
            file.set(hook.keys, missing.pop(hook.event))
        else:
            _remove(client, file, hook)
    for event, handler in missing.items():
        groups = file.expect(list, "hooks", event)
        file.set(("hooks", event), [*groups, _group(client, handler)])


def remove_hooks(client: str, file: ClientFile) -> bool:
    """Returns whether the file had any of ours."""
    ours = installed(file)
    for hook in reversed(ours):
        _remove(client, file, hook)
    if ours and file.get("hooks") == {} and client != "cursor":
        file.set(("hooks",), None)
    return bool(ours)


def _remove(client: str, file: ClientFile, hook: Installed) -> None:
    event, group = hook.keys[:2], hook.keys[:3]
    file.set(hook.keys, None)
    if hook.keys != group and not file.get(*group, "hooks"):
        # Codex trusts a hook by its position, so moving later ones up would switch them off.
        last = group[-1] == len(file.get(*event)) - 1
        if last or client != "codex":
            file.set(group, None)
    if not file.get(*event):
        file.set(event, None)
