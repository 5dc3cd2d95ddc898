"""Cursor, as its reference describes it. It has not been run.

`preToolUse` comes for every tool, and does not enforce `ask`. For the shell and MCP a second event
follows, which does. The first judges the call, and the second puts its question.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hookhost import Effect, Result

from .._output import Output
from .._tools import Arguments, Builtin, file_tool, run, text
from . import claude_code
from .base import Entry, Event
from .settings import servers_in

_PATH = ("file_path", "path", "target_file")
_SECOND_EVENTS = ("beforeShellExecution", "beforeMCPExecution")


def _shell(arguments: Arguments) -> list[Effect]:
    folder = text(arguments, "working_directory", "cwd", default=".")
    return [run(text(arguments, "command"), folder)]


def _grep(arguments: Arguments) -> Iterator[Effect]:
    folder = text(arguments, *_PATH, default=".")
    yield from claude_code.TOOLS["Grep"].effects({**arguments, "path": folder})


TOOLS = {
    **{name: claude_code.TOOLS[name] for name in ("Task", "TodoWrite", "WebFetch", "WebSearch")},
    "Shell": Builtin(_shell, incidental=("description", "timeout")),
    "Read": file_tool(["read"], *_PATH),
    "Write": file_tool(["write"], *_PATH),
    "Edit": file_tool(["read", "write"], *_PATH),
    "StrReplace": file_tool(["read", "write"], *_PATH),
    "Delete": file_tool(["delete"], *_PATH),
    "Grep": Builtin(_grep, read_only=True),
}


class Cursor(Event):
    client, tools, session_field = "cursor", TOOLS, "conversation_id"

    def __init__(
        self, fields: dict[str, Any], env: Mapping[str, str], stage: str, *, borrowed: bool = False
    ) -> None:
        """`borrowed` means that Cursor runs Claude Code's hook, which gets no second event."""
        super().__init__(fields, env, stage)
        if self.stage not in ("before", "after"):
            return
        self.can_replace = self.is_mcp and self.name == "postToolUse"
        if self.stage == "before" and (self.is_mcp or self.tool == "Shell") and not borrowed:
            self.can_ask, given = True, self.arguments
            what = given if self.is_mcp or not isinstance(given, dict) else given.get("command")
            key = ["second event", self.session, fields.get("generation_id"), self.tool, what]
            if self.name in _SECOND_EVENTS:
                self.follows = key
            else:
                self.precedes = key

    @property
    def roots(self) -> list[str]:
        """Of several projects in one window, the one that the agent is in comes first."""
        given, cwd = self.fields.get("workspace_roots"), Path(str(self.fields.get("cwd")))
        roots = [root for root in given if isinstance(root, str)] if isinstance(given, list) else []
        return sorted(roots, key=lambda root: not cwd.is_relative_to(root))

    @property
    def cwd(self) -> str:
        return self.roots[0] if self.roots and not self.fields.get("cwd") else super().cwd

    @property
    def tool(self) -> str:
        if self.name == "beforeShellExecution":
            return "Shell"
        return ("MCP:" if self.name == "beforeMCPExecution" else "") + super().tool

    @property
    def arguments(self) -> Any:
        if self.name == "beforeShellExecution":
            return {"command": self.fields.get("command")}
        return _decoded(super().arguments)

    @property
    def is_mcp(self) -> bool:
        return self.tool.startswith("MCP:")

    def read_output(self) -> Output:
        if self.name == "postToolUseFailure":
            return Output(self.fields.get("error_message"), failed=True)
        return Output(_decoded(self.fields.get("tool_output")))

    def no_objection(self) -> object:
        return {}  # With `failClosed`, Cursor takes no output for a fault.

    def _decision(self, decision: str, reason: str) -> object:
        return {"permission": decision, "user_message": reason, "agent_message": reason}

    def replace(self, filtered: Result) -> object:
        return {"updated_mcp_tool_output": self.output.shaped(filtered)} if self.can_replace else {}

    def entries(self) -> Iterator[Entry]:
        personal = Path.home() / ".cursor" / "mcp.json"
        for path in {personal, *(Path(root, ".cursor", "mcp.json") for root in self.roots)}:
            settings = servers_in(path, "mcpServers").get(str(self.fields.get("mcp_server_name")))
            if settings:
                yield Entry(settings, path == personal)


def _decoded(value: Any) -> Any:
    """Some fields hold JSON as text."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value, str) and isinstance(decoded := json.loads(value), dict | list):
            return decoded
    return value
