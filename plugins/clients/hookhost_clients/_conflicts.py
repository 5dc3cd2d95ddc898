"""Settings elsewhere that depend on a server's command or URL, both of which adoption changes."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ._clients import config_file, hooks_files, managed_files
from ._file import readable
from ._wrapping import Entry


def conflicts(client: str, path: Path, name: str, entry: Entry) -> Iterator[str]:
    """Reasons to leave this entry of the file at `path` as it is."""
    if client == "claude-code":
        yield from _claude_code(entry)
    elif client == "codex":
        yield from _codex(path, name)


def _claude_code(entry: Entry) -> Iterator[str]:
    url, words = entry.get("url"), [entry.get("command"), *entry.get("args", [])]
    own = [*hooks_files("claude-code", project=False), *hooks_files("claude-code", project=True)]
    for file in readable([*managed_files("claude-code"), *own]):
        for rule in _rules(file.get("allowedMcpServers")):
            if "serverCommand" in rule or (url and "serverUrl" in rule):
                yield f"allowedMcpServers in {file.path} goes by command or URL"
        for rule in _rules(file.get("deniedMcpServers")):
            by_url = url and fnmatchcase(url.lower(), f"{rule.get('serverUrl')}*".lower())
            if by_url or rule.get("serverCommand") == words:
                yield f"deniedMcpServers in {file.path} would no longer stop it"


def _rules(value: object) -> list[dict[str, Any]]:
    return [rule for rule in value if isinstance(rule, dict)] if isinstance(value, list) else []


def _codex(path: Path, name: str) -> Iterator[str]:
    for file in readable(managed_files("codex")):
        if file.get("mcp_servers") is not None:
            yield f"{file.path} allows servers by command or URL"
    others = [config_file("codex", project=False)]
    if path in others:
        folders = [file.get("projects") for file in readable(others)]
        known = [f for table in folders if isinstance(table, dict) for f in table]
        others = [Path(folder, ".codex/config.toml").absolute() for folder in [".", *known]]
    for file in readable(other for other in others if other != path):
        if any(file.get("mcp_servers", name, key) for key in ("command", "args", "url")):
            yield f"Codex merges it with the entry in {file.path}. Rename or remove one of the two"
