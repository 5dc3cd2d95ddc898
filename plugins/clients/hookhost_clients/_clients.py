"""Where each client keeps its servers and its hooks."""

import os
import sys
from pathlib import Path

import attrs

from hookhost import HookhostError

NAME = "hookhost"


@attrs.frozen
class Client:
    user_file: str
    """In the folder that `user_folder` gives."""
    project_file: str | None
    reference: str | None
    """How an entry names one of the client's own environment variables."""
    key: str = "mcpServers"
    hooks_file: str | None = None
    """In a project. The user's has the same name, in the folder that `user_folder` gives."""
    url_key: str = "url"
    extra: dict[str, str] = attrs.Factory(dict)


CLIENTS = {
    "claude-code": Client(".claude.json", ".mcp.json", "${%s}", hooks_file=".claude/settings.json"),
    "claude-desktop": Client("claude_desktop_config.json", None, None),
    "cursor": Client("mcp.json", ".cursor/mcp.json", "${env:%s}", hooks_file=".cursor/hooks.json"),
    "windsurf": Client("mcp_config.json", None, "${env:%s}", url_key="serverUrl"),
    "vscode": Client(
        "mcp.json", ".vscode/mcp.json", "${env:%s}", "servers", extra={"type": "stdio"}
    ),
    "codex": Client(
        "config.toml", ".codex/config.toml", None, "mcp_servers", hooks_file=".codex/hooks.json"
    ),
    "gemini": Client(
        "settings.json", ".gemini/settings.json", "${%s}", hooks_file=".gemini/settings.json"
    ),
}


def user_folder(name: str) -> Path:
    home = Path.home()
    match name:
        case "claude-code":
            return _moved("CLAUDE_CONFIG_DIR") or home / ".claude"
        case "claude-desktop":
            local = _moved("LOCALAPPDATA") or home / "AppData/Local"
            packaged = local / "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming"
            from_store = sys.platform == "win32" and packaged.is_dir()
            return (packaged if from_store else _settings_folder()) / "Claude"
        case "codex":
            return _moved("CODEX_HOME") or home / ".codex"
        case "gemini":
            return (_moved("GEMINI_CLI_HOME") or home) / ".gemini"
        case "vscode":
            if portable := _moved("VSCODE_PORTABLE"):
                return portable / "user-data/User"
            return (_moved("VSCODE_APPDATA") or _settings_folder()) / "Code/User"
        case "windsurf":  # It is now Devin Desktop, which uses ~/.config on macOS too.
            base = home / ".config" if sys.platform == "darwin" else _settings_folder()
            earlier = _earlier_windsurf()
            return earlier if earlier.is_dir() and not (base / "devin").is_dir() else base / "devin"
    return home / f".{name}"


def config_file(name: str, project: bool) -> Path:
    """The file from which the client reads its servers."""
    client = CLIENTS[name]
    if project:
        if client.project_file is None:
            raise HookhostError(f"{name} has no config file for a project. Leave out --project.")
        return Path(client.project_file).absolute()
    if name == "claude-code":
        earliest = user_folder(name) / ".config.json"  # Where it exists, it is still the one read.
        folder = _moved("CLAUDE_CONFIG_DIR") or Path.home()
        return earliest if earliest.exists() else folder / client.user_file
    return user_folder(name) / client.user_file


def config_files(name: str, project: bool) -> list[Path]:
    """That file, and any other that an earlier `install` may have chosen."""
    earlier = [_earlier_windsurf() / CLIENTS[name].user_file] if name == "windsurf" else []
    return list(dict.fromkeys([config_file(name, project), *earlier]))


def hooks_files(name: str, project: bool) -> list[Path]:
    """The files from which the client reads hooks, if it has hooks. The usual one is first."""
    if (place := CLIENTS[name].hooks_file) is None:
        return []
    if not project:
        return [user_folder(name) / Path(place).name]
    personal = [".claude/settings.local.json"] if name == "claude-code" else []
    return [Path(file).absolute() for file in (place, *personal)]


def managed_files(name: str) -> list[Path]:
    """The files in which an organisation sets what its people cannot change."""
    data = _moved("PROGRAMDATA") or Path("C:/ProgramData")
    support = "/Library/Application Support"
    # On Linux, macOS and Windows.
    folders: dict[str, tuple[str | Path, ...]] = {
        "claude-code": ("/etc/claude-code", f"{support}/ClaudeCode", "C:/Program Files/ClaudeCode"),
        "codex": ("/etc/codex", "/etc/codex", data / "OpenAI/Codex"),
        "cursor": ("/etc/cursor", f"{support}/Cursor", data / "Cursor"),
        "gemini": ("/etc/gemini-cli", f"{support}/GeminiCli", data / "gemini-cli"),
    }
    folder = Path(folders[name][{"darwin": 1, "win32": 2}.get(sys.platform, 0)])
    match name:
        case "claude-code":
            parts = sorted(folder.glob("managed-settings.d/*.json"))
            return [folder / "managed-settings.json", *parts]
        case "gemini":
            return [_moved("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or folder / "settings.json"]
    return [folder / ("requirements.toml" if name == "codex" else "hooks.json")]


def _moved(variable: str) -> Path | None:
    return Path(value).expanduser().absolute() if (value := os.environ.get(variable)) else None


def _earlier_windsurf() -> Path:
    return Path.home() / ".codeium/windsurf"


def _settings_folder() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    if sys.platform == "win32":
        return _moved("APPDATA") or Path.home() / "AppData/Roaming"
    return _moved("XDG_CONFIG_HOME") or Path.home() / ".config"
