"""Where each MCP client keeps its servers, and the entry that starts ours."""

import os
import sys
import sysconfig
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import attrs

from hookhost import HookhostError

NAME = "hookhost"
# These decide which config, store, keys and plugins the server finds.
PLACES = (
    "HOME",
    "HOOKHOST_HOME",
    "HOOKHOST_RECEIPT_DB",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "SYSTEMROOT",
)


@attrs.frozen
class Client:
    user_file: str
    """`~` is the home folder, and APP the system's folder for settings."""
    project_file: str | None
    reference: str | None
    """How an entry names one of the client's own environment variables."""
    key: str = "mcpServers"
    moved_by: str = ""
    """A variable that names another folder for the user's file."""
    extra: dict[str, str] = attrs.Factory(dict)


CLIENTS = {
    "claude-code": Client("~/.claude.json", ".mcp.json", "${%s}", moved_by="CLAUDE_CONFIG_DIR"),
    "claude-desktop": Client("APP/Claude/claude_desktop_config.json", None, None),
    "cursor": Client("~/.cursor/mcp.json", ".cursor/mcp.json", "${env:%s}"),
    "windsurf": Client("~/.codeium/windsurf/mcp_config.json", None, "${env:%s}"),
    "vscode": Client(
        "APP/Code/User/mcp.json",
        ".vscode/mcp.json",
        "${env:%s}",
        "servers",
        extra={"type": "stdio"},
    ),
    "codex": Client(
        "~/.codex/config.toml", ".codex/config.toml", None, "mcp_servers", moved_by="CODEX_HOME"
    ),
    "gemini": Client("~/.gemini/settings.json", ".gemini/settings.json", "${%s}"),
}


def config_file(name: str, project: bool) -> Path:
    client = CLIENTS[name]
    if project:
        if client.project_file is None:
            raise HookhostError(f"{name} has no config file for a project. Leave out --project.")
        return Path(client.project_file).absolute()
    start, _, rest = client.user_file.partition("/")
    if folder := os.environ.get(client.moved_by):
        return Path(folder).expanduser().absolute() / Path(rest).name
    return (Path.home() if start == "~" else _settings_folder(name)) / rest


def _settings_folder(name: str) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    if sys.platform == "win32":
        packages = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local", "Packages")
        packaged = packages / "Claude_pzs8sxrjxfjjc/LocalCache/Roaming"
        if name == "claude-desktop" and packaged.is_dir():
            return packaged
        return Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()


def make_entry(
    name: str, options: Sequence[str], variables: Collection[str], old: dict[str, Any]
) -> dict[str, Any]:
    """An entry that needs nothing from its client's environment but the secrets in `variables`.

    It holds no value of those. What the `old` entry says about one is left to stand.
    """
    client, (command, *first) = CLIENTS[name], _launcher()
    env = {"PATH": os.pathsep.join(filter(os.path.isabs, _folders("PATH")))}
    # A policy plugin that was found this way would otherwise be missing without a word.
    if folders := _folders("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    for place in PLACES:
        if (value := os.environ.get(place)) and "://" not in value:
            env[place] = os.path.abspath(os.path.expanduser(value))
    entry = {**client.extra, "command": command, "args": [*first, "serve", *options], "env": env}
    lacking = sorted(set(variables) - env.keys() - old.get("env", {}).keys())
    if client.reference:
        env |= {variable: client.reference % variable for variable in lacking}
    elif name == "codex" and lacking:
        listed = old.get("env_vars", [])
        entry["env_vars"] = [*listed, *(variable for variable in lacking if variable not in listed)]
    return entry


def _folders(variable: str) -> list[str]:
    return list(dict.fromkeys(filter(None, os.environ.get(variable, "").split(os.pathsep))))


def _launcher() -> list[str]:
    name = f"{NAME}.exe" if sys.platform == "win32" else NAME
    script = Path(sysconfig.get_path("scripts"), name)
    # -P keeps a folder named hookhost in the client's working directory from being run instead.
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", NAME]
