"""`hookhost install` and `hookhost uninstall`."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import click

from hookhost import HookhostError, Host
from hookhost.cli import echo

from ._clients import CLIENTS, NAME, PLACES, config_file, make_entry
from ._file import ClientFile, syntax_of

_client = click.argument("client", type=click.Choice(list(CLIENTS)))
_project = click.option("--project", is_flag=True, help="Use this folder's file, not the user's.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show the change and write nothing.")
_NO_SECRETS = ("USER", "USERNAME", "LOGNAME", "LANG", "TZ", "TMPDIR", "TEMP", "TMP")


@click.command()
@_client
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
    client: str, project: bool, dry_run: bool, config: str | None, copy_env: Sequence[str]
) -> None:
    """Add hookhost to an MCP client's config, or bring its entry up to date."""
    path, key = config_file(client, project), CLIENTS[client].key
    for name in copy_env:
        if name not in os.environ:
            raise HookhostError(f"--copy-env names {name[:80]!r}, which is not set here.")
    with contextlib.redirect_stdout(sys.stderr):
        host = Host.load(config or click.get_current_context().find_root().params.get("config"))
    options = ["--config", str(host.config_path)] if host.config_path else []
    # A store's URL may hold a password, so it is treated like the config's own variables.
    needed = host.config_variables | {name for name in PLACES if "://" in os.environ.get(name, "")}
    plain = {name: os.environ[name] for name in _NO_SECRETS if name in needed & os.environ.keys()}

    def entry(old: dict[str, Any], *, masked: bool) -> dict[str, Any]:
        copied = {
            name: f"<the value of {name}>" if masked else os.environ[name] for name in copy_env
        }
        made = make_entry(client, options, needed - {*plain, *copied}, old)
        return made | {"env": made["env"] | plain | copied}

    def show(old: dict[str, Any]) -> None:
        echo(syntax_of(path).dumps({key: {NAME: entry(old, masked=True)}}).rstrip())

    try:
        file = ClientFile(path, key)
        old = file.entry or {}
        if old.keys() & {"url", "httpUrl", "serverUrl"}:
            raise HookhostError(
                f"The entry {NAME!r} in {path} is a remote server. It is untouched."
            )
        notes = list(_notes(client, old, entry(old, masked=True), needed, copy_env))
        file.merge(entry(old, masked=False))
        if not file.changed:
            echo(f"{path} is up to date.")
        elif dry_run:
            echo(f"Would write to {path}:")
            show(old)
        else:
            backup = file.save(private=bool(copy_env))
            echo(f"Wrote {path}. Restart {client} to use it.")
            notes += [f"The earlier file is {backup}."] if backup else []
    except HookhostError as error:
        show({})
        raise HookhostError(f"{error} Mend that, or paste the entry above into it.") from None
    if project:
        notes.append("The entry holds this machine's paths, so keep it out of version control.")
    if host.config_path is None:
        notes.append("There is no hookhost config yet. `hookhost init` writes one.")
    for note in notes:
        echo(note)


def _notes(
    client: str,
    old: dict[str, Any],
    new: dict[str, Any],
    variables: Collection[str],
    copied: Sequence[str],
) -> Iterator[str]:
    if old.get("args", new["args"]) != new["args"]:
        yield f"The entry's earlier arguments are replaced: {old['args']}"
    for name in old.get("env", {}).keys() & set(PLACES) - os.environ.keys():
        yield f"The entry keeps its {name}, which is not set here. Remove it there if it is stale."
    reference = CLIENTS[client].reference
    env = old.get("env", {}) | new["env"]
    for name in sorted(set(variables) - set(copied)):
        if name in new.get("env_vars", ()) or (reference and env[name] == reference % name):
            need = f"Start {client} with it set"
        elif name not in env:
            need = f"{client} passes on no variables, so add it to the entry's env"
        else:
            continue
        yield f"The server needs {name}. {need}, or store its value with --copy-env {name}."
    if copied:
        yield f"The entry holds {', '.join(copied)} in plain text."
    if f"{os.sep}archive-v" in new["command"]:
        yield "This hookhost is in uv's cache, which may be cleared. Use `uv tool install` instead."


@click.command()
@_client
@_project
@_dry_run
def uninstall(client: str, project: bool, dry_run: bool) -> None:
    """Remove hookhost from an MCP client's config."""
    path = config_file(client, project)
    try:
        file = ClientFile(path, CLIENTS[client].key)
        if file.entry is None:
            return echo(f"{path} has no entry {NAME!r}.")
        file.remove()
        if dry_run:
            return echo(f"Would remove {NAME!r} from {path}.")
        return echo(f"Removed {NAME!r} from {path}. The earlier file is {file.save()}.")
    except HookhostError as error:
        raise HookhostError(f"{error} Mend that, or remove the entry {NAME!r} by hand.") from None
