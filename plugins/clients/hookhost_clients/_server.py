"""The entry for hookhost's own MCP server."""

import os
from collections.abc import Iterator
from typing import Any

from hookhost import HookhostError

from ._clients import CLIENTS, NAME, config_file
from ._file import ClientFile, syntax_of
from ._launch import PLACES, Launch, folders, launcher, network_variables, places, with_env_vars
from ._undo import Undo

_HEADLESS = {
    "claude-code": f"pass --allowedTools mcp__{NAME}",
    "codex": 'set default_tools_approval_mode = "approve" in the entry',
    "gemini": 'set "trust": true in the entry',
}
_TRUST = {
    "claude-code": "Claude Code will ask you to approve this project's server.",
    "codex": "Codex reads this file only once you have trusted the project.",
}


def install_server(launch: Launch, dry_run: bool) -> Iterator[str]:
    """Add the entry, or bring it up to date. Yields what to tell the person."""
    client, key = launch.client, CLIENTS[launch.client].key
    path = config_file(client, launch.project)

    def preview(old: dict[str, Any]) -> str:
        """The entry without what the person put there, which may be secret."""
        new, fresh = _entry(launch, old), _entry(launch, {})
        env = {
            name: value if value == fresh["env"].get(name) else "<as it is>"
            for name, value in new["env"].items()
        }
        shown = {name: new[name] for name in fresh if name in new} | {"env": launch.masked(env)}
        return str(syntax_of(path).dumps({key: {NAME: shown}}).rstrip())

    try:
        file = ClientFile(path)
        file.expect(dict, key, NAME, "env")
        file.expect(list, key, NAME, "env_vars")
        old = file.expect(dict, key, NAME)
        if old.keys() & {"url", "httpUrl", "serverUrl"}:
            raise HookhostError(
                f"The entry {NAME!r} in {path} is a remote server. It is untouched."
            )
        file.set((key, NAME), new := _entry(launch, old))
        if not file.changed:
            yield f"{path} is up to date."
        elif dry_run:
            yield f"Would write to {path}:\n{preview(old)}"
        else:
            backup = Undo.of(file).save(private=bool(launch.copied), backup=True)
            yield f"Wrote {path}. Restart {client} to use it."
            if backup:
                yield f"The earlier file is {backup}."
    except HookhostError as error:
        yield preview({})
        raise HookhostError(f"{error} Fix that, or paste the entry above into it.") from None
    if file.changed:
        yield from _notes(launch, old, new)
    yield from launch.notes(new)
    if launch.project:
        yield "The entry holds this machine's paths, so keep it out of version control."


def _entry(launch: Launch, old: dict[str, Any]) -> dict[str, Any]:
    """An entry that needs nothing from its client's environment but the config's secrets."""
    command, *first = launcher()
    path = os.pathsep.join(filter(os.path.isabs, folders("PATH")))
    entry = old | CLIENTS[launch.client].extra
    entry |= {"command": command, "args": [*first, "serve", *launch.options]}
    if launch.client == "codex":
        # Codex waits one second for a server that is not required, and never lists it again.
        entry |= {"required": True, "startup_timeout_sec": 60} | entry
    entry = launch.pass_variables(entry | {"env": old.get("env", {}) | {"PATH": path} | places()})
    goes_online = launch.client == "codex" and launch.has_upstreams
    return with_env_vars(entry, network_variables()) if goes_online else entry


def _notes(launch: Launch, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if old.get("args", new["args"]) != new["args"]:
        yield f"The entry's earlier arguments are replaced: {old['args']}"
    for name in sorted(old.get("env", {}).keys() & set(PLACES) - os.environ.keys()):
        yield f"The entry keeps its {name}, which is not set here. Remove it there if it is stale."
    if launch.project and launch.client in _TRUST:
        yield _TRUST[launch.client]
    if launch.client in _HEADLESS:
        yield f"For runs with nobody to approve its tools, {_HEADLESS[launch.client]}."
