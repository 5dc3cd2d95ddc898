"""Puts the servers in a client's file behind hookhost, and gives them back."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookhost import HookhostError

from ._clients import CLIENTS, NAME, config_file
from ._conflicts import conflicts
from ._file import ClientFile, syntax_of
from ._installed import files_with_hooks
from ._launch import Launch, python_is_gone
from ._undo import Undo
from ._wrapping import HEADER, URL, Entry, is_adopted, unwrap, url_key, wrap

_HOOKHOST = re.compile(rf"(.*[/\\])?({NAME}|cleo-mcp-server)(\.exe)?")
# Codex begins its turn without a server that takes over a second to start, and hookhost adds about
# as much. Making the server `required` would also do, but then one that hangs would stop Codex.
_GRACE, _GRACE_MS = "mcp_optional_startup_grace_ms", 15_000


def servers(client: str, file: ClientFile) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each entry with its keys. Claude Code also keeps servers for single projects there."""
    key = CLIENTS[client].key
    projects = file.data.get("projects") if client == "claude-code" else None
    local = [("projects", folder, key) for folder in projects] if isinstance(projects, dict) else []
    for keys in [(key,), *local]:
        if isinstance(table := file.get(*keys), dict):
            yield from (((*keys, name), entry) for name, entry in table.items())


def program_is_gone(entry: Entry) -> bool:
    command = str(entry.get("command"))
    if "$" in command:  # The client expands its variables.
        return False
    program = shutil.which(command)
    return program is None or python_is_gone(program)


def adopt_servers(launch: Launch, data_dir: Path, dry_run: bool, hooks: bool) -> Iterator[str]:
    """Yields what to tell the person. `hooks` says that those are about to be installed too."""
    client, file = launch.client, ClientFile(config_file(launch.client, launch.project))
    file.expect(dict, CLIENTS[client].key)
    undo, adopted, left = Undo.of(file), {}, []
    for keys, entry in servers(client, file):
        # An adopted entry is written again only if hookhost has moved.
        is_done = not program_is_gone(entry) if is_adopted(entry) else _is_hookhost(keys[-1], entry)
        if is_done:
            continue
        try:
            own = _released(client, undo, keys, entry) if is_adopted(entry) else entry
            new = wrap(launch, keys[-1], own, per_project=launch.project or len(keys) > 2)
            if conflict := next(conflicts(client, file.path, keys[-1], own), None):
                raise HookhostError(conflict)
            file.set(keys, new)
        except HookhostError as reason:
            left.append(f"Left {_label(keys)} as it is: {str(reason).rstrip('.')}.")
        else:
            adopted[keys] = undo.adopted[json.dumps(keys)] = [own, new]
    if waits := bool(adopted) and client == "codex" and _GRACE not in file.data:
        file.set((_GRACE,), _GRACE_MS)
        undo.added = [_GRACE]
    if not adopted:
        yield f"{file.path} has no new server to adopt."
    elif dry_run:
        for keys, (old, new) in adopted.items():
            yield f"Would adopt {_label(keys)} in {file.path}:"
            yield syntax_of(file.path).dumps(_preview(launch, keys, old, new)).rstrip()
    else:
        undo.save(private=bool(launch.copied))
        yield f"Adopted {', '.join(map(_label, adopted))} in {file.path}. Restart {client} now."
        yield "Until then it still talks to these servers directly, and they are not governed."
    if waits:
        yield f"With {_GRACE} = {_GRACE_MS} in that file, Codex waits for the servers to start."
    yield from left
    elsewhere = [_label(keys) for keys, (old, _) in adopted.items() if old.get("cwd")]
    if client == "codex" and elsewhere and not (hooks or files_with_hooks(client)):
        yield (
            f"For {', '.join(elsewhere)}, rules will take the entry's cwd for the project, since "
            "Codex names it only to hooks. Run `hookhost install codex --hooks`, or set "
            "[effects] project."
        )
    for keys, (old, new) in adopted.items():
        if url_key(old) and not _has_token(new):
            if not dry_run and "${" not in new["env"][URL]:
                _expect_login(data_dir, keys[-1], new["env"][URL])
            login = shlex.join([NAME, "upstream", "login", keys[-1]])
            yield f"If {client} had to sign in to {keys[-1]!r}, sign in again with `{login}`."
    yield from dict.fromkeys(n for _, new in adopted.values() for n in _notes(launch, new))


def _is_hookhost(name: str, entry: Any) -> bool:
    """Calls to it pass the hooks already."""
    if name == NAME or not isinstance(entry, dict):
        return name == NAME
    args = entry["args"] if isinstance(entry.get("args"), list) else []
    return bool(_HOOKHOST.fullmatch(str(entry.get("command")))) or (
        NAME in args and "serve" in args
    )


def _label(keys: tuple[str, ...]) -> str:
    return f"{keys[-1]!r} (for {keys[1]})" if len(keys) > 2 else repr(keys[-1])


def _has_token(entry: Entry) -> bool:
    headers = (value for name, value in entry["env"].items() if name.startswith(HEADER))
    return any(header.lower().startswith("authorization:") for header in headers)


def _expect_login(data_dir: Path, name: str, url: str) -> None:
    from hookhost_upstream import expect_login  # It imports the MCP SDK.

    expect_login(data_dir, name, url)


def _notes(launch: Launch, entry: Entry) -> Iterator[str]:
    yield from launch.notes(entry)
    if launch.project and os.path.isabs(entry["command"]):
        yield "The entries hold this machine's paths, so keep the change out of version control."
    elif launch.project:
        yield "Whoever shares this file now needs hookhost on their PATH."


def _preview(launch: Launch, keys: tuple[str, ...], old: Entry, new: Entry) -> Entry:
    """The keys that change. The server's own arguments and values may be secret."""
    shown = {key: value for key, value in new.items() if value != old.get(key)}
    if old.get("args") and not url_key(old):
        shown["args"] = [*new["args"][: -len(old["args"])], "<its arguments>"]
    if "env" in shown:
        env = {name: v for name, v in new["env"].items() if v != old.get("env", {}).get(name)}
        for name in (name for name in env if name.startswith("HOOKHOST_ADOPTED_")):
            header = f"{env[name].partition(':')[0]}: " if name.startswith(HEADER) else ""
            env[name] = header + ("<its URL>" if name == URL else "<its value>")
        shown["env"] = launch.masked(env)
    return {keys[-2]: {keys[-1]: shown}}


def release_servers(client: str, undo: Undo) -> list[str]:
    """Give each adopted server its own entry back. Returns their names."""
    adopted = {keys: entry for keys, entry in servers(client, undo.file) if is_adopted(entry)}
    for keys, entry in adopted.items():
        undo.file.set(keys, _released(client, undo, keys, entry))
    if adopted and _GRACE in undo.added and undo.file.get(_GRACE) == _GRACE_MS:
        undo.file.set((_GRACE,), None)
    return list(map(_label, adopted))


def _released(client: str, undo: Undo, keys: tuple[str, ...], entry: Entry) -> Entry:
    """The entry as it was, with the edits that the person has made to the adopted one."""
    flag = next(str(word) for word in entry["args"] if str(word).startswith("--adopted="))
    # The flag still has the old name of an entry that was renamed.
    record = undo.adopted.get(json.dumps([*keys[:-1], flag.removeprefix("--adopted=")]))
    if record is None:
        return unwrap(client, entry)
    original, written = record
    key = url_key(original)
    merged: Entry = _merge(original, unwrap(client, written, key), unwrap(client, entry, key))
    return merged


def _merge(original: Any, before: Any, after: Any) -> Any:
    """`original` with the changes that lead from `before` to `after`. None stands for absent."""
    if before == after:
        return original
    if isinstance(before, dict) and isinstance(after, dict):
        original = original or {}
        keys = dict.fromkeys([*original, *after])
        merged = {key: _merge(original.get(key), before.get(key), after.get(key)) for key in keys}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(before, list) and isinstance(after, list):
        return [item for item in after if item in (original or []) or item not in before]
    return after
