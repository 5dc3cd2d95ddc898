"""`hookhost install` and `hookhost uninstall`."""

import contextlib
import os
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import click

from hookhost import HookhostError, Host, decode_text
from hookhost.cli import echo

from ._adopt import adopt_servers, release_servers
from ._clients import CLIENTS, NAME, config_files, hooks_files
from ._doctor import servers_with_another_config
from ._file import ClientFile
from ._hooks import install_hooks, remove_hooks
from ._installed import mentions_us
from ._launch import Launch, secret_places
from ._server import install_server
from ._undo import Undo

_client = click.argument("client", type=click.Choice(list(CLIENTS)))
_project = click.option("--project", is_flag=True, help="Use this folder's file, not the user's.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show the change and write nothing.")
_VERBS = {
    "server": ("remove", "Removed"),
    "adopt": ("give back", "Gave back"),
    "hooks": ("remove", "Removed"),
}
_PARTS = tuple(_VERBS)


@click.command()
@_client
@click.option("--hooks", is_flag=True, help="Govern the client's own shell, file and web tools.")
@click.option("--adopt", is_flag=True, help="Govern the MCP servers that the client already has.")
@_project
@_dry_run
@click.option("--config", metavar="FILE", help="The config file that the server is to use.")
@click.option(
    "--copy-env",
    metavar="NAME",
    multiple=True,
    help="Write this variable's value into the client's file, in plain text.",
)
def install(
    client: str,
    hooks: bool,
    adopt: bool,
    project: bool,
    dry_run: bool,
    config: str | None,
    copy_env: Sequence[str],
) -> None:
    """Add hookhost to a client: as an MCP server, or with --hooks or --adopt as its guard."""
    _check_hooks(client, hooks)
    if copy_env and hooks and not adopt:
        raise click.UsageError("--copy-env is for servers. Hooks get the client's own variables.")
    for name in copy_env:
        if name not in os.environ:
            raise HookhostError(f"--copy-env names {name[:80]!r}, which is not set here.")
    named = config or click.get_current_context().find_root().params.get("config")
    with contextlib.redirect_stdout(sys.stderr):
        host = Host.load(named)
    variables = _guards_variables(host) if hooks or adopt else host.config_variables
    launch = Launch(
        client,
        project,
        config=host.config_path,
        config_named=bool(named or os.environ.get("HOOKHOST_CONFIG")),
        variables=frozenset(variables | secret_places()),
        copied=copy_env,
        has_upstreams="upstream" in host.plugins,
    )

    steps = [] if hooks or adopt else [install_server(launch, dry_run)]
    steps += [adopt_servers(launch, host.data_dir, dry_run, hooks)] if adopt else []
    steps += [install_hooks(launch, dry_run)] if hooks else []
    for step in steps:
        for line in step:
            echo(line)
    for finding in () if dry_run else servers_with_another_config(client):
        echo(f"{finding.message} {finding.fix}")
    if f"{os.sep}archive-v" in sys.executable:
        echo("This hookhost is in uv's cache, which may be cleared. Use `uv tool install` instead.")
    if host.config_path is None:
        command = "hookhost init --pack coding" if hooks or adopt else "hookhost init"
        echo(f"There is no hookhost config yet. `{command}` writes one.")


def _check_hooks(client: str, wanted: bool) -> None:
    if wanted and not CLIENTS[client].hooks_file:
        able = ", ".join(name for name in CLIENTS if CLIENTS[name].hooks_file)
        raise click.UsageError(f"--hooks is for {able}. For {client}, there is --adopt.")


def _guards_variables(host: Host) -> set[str]:
    """The config's variables, but for those of its own tools, which hooks and adopted servers
    never start."""
    if (path := host.config_path) is None:
        return set(host.config_variables)
    tables = tomllib.loads(decode_text(path.read_bytes(), path))
    tools = repr([tables.pop(name, None) for name in ("commands", "upstream")])
    return {name for name in host.config_variables if name in repr(tables) or name not in tools}


@click.command()
@_client
@click.option("--hooks", is_flag=True, help="Only remove the hooks.")
@click.option("--adopt", is_flag=True, help="Only give back the adopted servers.")
@_project
@_dry_run
def uninstall(client: str, hooks: bool, adopt: bool, project: bool, dry_run: bool) -> None:
    """Undo `install`: remove hookhost's server and hooks, and give back adopted servers."""
    _check_hooks(client, hooks)
    parts = [part for part, asked in [("adopt", adopt), ("hooks", hooks)] if asked] or _PARTS
    with_servers = [] if hooks and not adopt else config_files(client, project)
    with_hooks = hooks_files(client, project) if "hooks" in parts else []
    faults, found = [], False
    for path in dict.fromkeys([*with_servers, *with_hooks]):
        try:
            for line in _uninstall(client, path, parts, dry_run):
                found = True
                echo(line)
        except HookhostError as error:  # One broken file must not keep the hooks in another.
            if path in with_servers or mentions_us(path):
                faults.append(str(error))
    if faults:
        raise HookhostError(f"{' '.join(faults)} Fix that, or remove {NAME} from it by hand.")
    if not found:
        echo(f"{(with_servers or with_hooks)[0]} has no entry {NAME!r}, and nothing to undo.")


def _uninstall(client: str, path: Path, parts: Collection[str], dry_run: bool) -> Iterator[str]:
    undo = Undo.of(file := ClientFile(path))
    if not (removed := _take_out(client, undo, parts)):
        return
    if dry_run:
        yield from (f"Would {_VERBS[part][0]} {what} {path}." for part, what in removed.items())
        return
    edited, backup = file.content, None
    if _take_out(client, undo, _PARTS):  # Some part of ours is to stay.
        file.load(edited)
        undo.save()
    else:
        file.load(undo.original or b"")
        _take_out(client, undo, _PARTS)
        if undo.original is None and "server" not in removed:
            file.delete()
        else:
            if undo.original is None:  # An empty file is not valid JSON.
                file.load(edited)
            backup = file.save(backup="server" in removed)
        undo.forget()
    for part, what in removed.items():
        earlier = f" The earlier file is {backup}." if part == "server" else ""
        yield f"{_VERBS[part][1]} {what} {path}.{earlier}"


def _take_out(client: str, undo: Undo, parts: Collection[str]) -> dict[str, str]:
    """Edit the file in memory. Returns words for each part that it had."""
    file, key, removed = undo.file, CLIENTS[client].key, {}
    if "server" in parts:
        file.expect(list, key, NAME, "env_vars")
        if file.get(key, NAME) is not None:
            file.set((key, NAME), None)
            removed["server"] = f"{NAME!r} from"
    if "adopt" in parts and (names := release_servers(client, undo)):
        removed["adopt"] = f"{', '.join(names)} in"
    if "hooks" in parts and remove_hooks(client, file):
        removed["hooks"] = "the hooks from"
    return removed
