"""Claude Code."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hookhost import Effect, Result

from .._output import Output
from .._tools import (
    BOOKKEEPING,
    WEB_SEARCH,
    Arguments,
    Builtin,
    fetch,
    file_tool,
    listing,
    run,
    search,
    text,
)
from .base import Entry, Event
from .settings import named_by_prefix, servers_in

# In the other modes a question is answered for the person, or may be.
_MODES_THAT_ASK = ("default", "acceptEdits", "plan", "auto")
_GLOB = re.compile(r"(?:\{[^{}]*\}|[^\s,])+")
_FILE_TYPES = {
    "go": "*.go",
    "java": "*.{java,jsp,jspx,properties}",
    "js": "*.{js,jsx,cjs,mjs,vue}",
    "py": "*.{py,pyi}",
    "rust": "*.rs",
    "ts": "*.{ts,tsx,cts,mts}",
}
_WORKTREE = re.compile(r"[/\\]\.claude[/\\]worktrees[/\\][^/\\]+")
# A cmdlet or alias that may change something, or a call into .NET.
_ONLY_POWERSHELL_KNOWS = re.compile(
    r"(?:^|[;|&({=])\s{0,99}(?!(?:Get|Select|Where|Sort|Measure|Test|Format|Write|ForEach)-)"
    r"(?:[a-z]+-[a-z]+|del|erase|rd|ri|ren|move|copy|ni|sc|ac|iex|iwr|irm|cmd|start)\b|\]::|\.\w+\(",
    re.IGNORECASE | re.MULTILINE,
)
_SHELL_EXTRAS = ("description", "timeout", "timeout_ms")
_CANNOT_REPLACE = (
    "hookhost would have removed something from this output, such as a secret, but cannot change "
    "the output of a failed tool. Do not repeat or use any secret in it."
)


def _powershell(arguments: Arguments) -> Iterator[Effect]:
    """Read as a POSIX line, which finds the programs and files in a plain command."""
    yield run(line := text(arguments, "command"))
    if _ONLY_POWERSHELL_KNOWS.search(line):
        yield run('"$PowerShell"')  # A variable, so the program counts as unknown.


def _monitor(arguments: Arguments) -> Iterator[Effect]:
    if isinstance(socket := arguments.get("ws"), dict):
        yield fetch(text(socket, "url"))
    if "command" in arguments or not socket:
        yield run(text(arguments, "command"))


def _grep(arguments: Arguments) -> list[Effect]:
    flags = "(?i)" * bool(arguments.get("-i")) + "(?s)" * bool(arguments.get("multiline"))
    file_type = _FILE_TYPES.get(text(arguments, "type", default=""), "")
    globs = _GLOB.findall(text(arguments, "glob", default=file_type))
    pattern = flags + text(arguments, "pattern", default="")
    return search(text(arguments, "path", default="."), pattern, globs)


def _glob(arguments: Arguments) -> list[Effect]:
    return listing(text(arguments, "path", default="."), text(arguments, "pattern", default=""))


_BOOKKEEPING = (
    "Agent AskUserQuestion CronList EnterPlanMode ExitPlanMode ListAgents ListMcpResourcesTool "
    "ReportFindings Task TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate "
    "TodoWrite ToolSearch"
)
TOOLS = {
    "Bash": Builtin(lambda given: [run(text(given, "command"))], incidental=_SHELL_EXTRAS),
    "PowerShell": Builtin(_powershell, incidental=_SHELL_EXTRAS),
    "Monitor": Builtin(_monitor, incidental=_SHELL_EXTRAS),
    "Read": file_tool(["read"], "file_path"),
    "NotebookRead": file_tool(["read"], "notebook_path"),
    "LSP": file_tool(["read"], "filePath", "file_path"),
    "Write": file_tool(["write"], "file_path"),
    "Edit": file_tool(["read", "write"], "file_path"),
    "MultiEdit": file_tool(["read", "write"], "file_path"),
    "NotebookEdit": file_tool(["read", "write"], "notebook_path"),
    "Grep": Builtin(_grep, read_only=True),
    "Glob": Builtin(_glob, read_only=True),
    "LS": Builtin(_glob, read_only=True),
    "WebFetch": Builtin(lambda given: [fetch(text(given, "url"))], True, incidental=("prompt",)),
    "EnterWorktree": Builtin(),  # Its `path` is a place to work in, and is not read.
    "WebSearch": WEB_SEARCH,
    **dict.fromkeys(_BOOKKEEPING.split(), BOOKKEEPING),
}


class ClaudeCode(Event):
    client, tools = "claude-code", TOOLS

    def __init__(self, fields: dict[str, Any], env: Mapping[str, str], stage: str) -> None:
        super().__init__(fields, env, stage)
        self.can_ask = fields.get("permission_mode") in _MODES_THAT_ASK
        self.can_replace = self.name == "PostToolUse"
        if self.stage in ("before", "after") and self.is_mcp:
            self.link_by_id = ["session", self.client, fields.get("tool_use_id")]

    @property
    def _project(self) -> str:
        """`cwd` follows the agent's `cd`, and this variable does not."""
        return self.env.get("CLAUDE_PROJECT_DIR") or self.cwd

    @property
    def roots(self) -> list[str]:
        project = self._project
        worktree = self.cwd.startswith(project) and _WORKTREE.match(self.cwd, len(project))
        return [self.cwd[: worktree.end()] if worktree else project]

    def read_output(self) -> Output:
        if self.name == "PostToolUseFailure":
            return Output(self.fields.get("error"), failed=True)
        return Output(self.fields.get("tool_response"))

    def replace(self, filtered: Result) -> object:
        change: dict[str, Any] = {"additionalContext": _CANNOT_REPLACE}
        if self.can_replace:
            change = {"updatedToolOutput": self.output.shaped(filtered)}
            if filtered.is_error:  # Not every shape has a place for the reason.
                change["additionalContext"] = filtered.text
        return {"hookSpecificOutput": {"hookEventName": self.name, **change}}

    def entries(self) -> Iterator[Entry]:
        personal = self.home("CLAUDE_CONFIG_DIR", "") / ".claude.json"
        folders = [Path(self._project), *Path(self._project).parents]
        sources = {
            "user": [servers_in(personal, "mcpServers")],
            "local": [servers_in(personal, "projects", str(f), "mcpServers") for f in folders],
            "project": [servers_in(folder / ".mcp.json", "mcpServers") for folder in folders],
        }
        server = self.fields.get("mcp_server")  # Older versions do not say which it is.
        for source, tables in sources.items():
            for name, settings in (entry for table in tables for entry in table.items()):
                if isinstance(server, dict):
                    is_meant = (server.get("name"), server.get("source")) == (name, source)
                else:
                    is_meant = named_by_prefix(self.tool, name)
                if is_meant:
                    yield Entry(settings, source != "project")
