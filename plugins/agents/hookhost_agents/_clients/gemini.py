"""Gemini CLI. It hangs on `ask`, and its events have no id for the call."""

import os
import re
import sys
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookhost import Denied, Effect, HookhostError, Result, run_program

from .._output import Output
from .._tools import (
    BOOKKEEPING,
    WEB_SEARCH,
    Arguments,
    Builtin,
    Describe,
    expand_braces,
    fetch,
    file_tool,
    listing,
    run,
    search,
    text,
)
from .base import Entry, Event, as_reason
from .settings import servers_in

_FAILED = re.compile(
    r"^(Exit Code: -?[1-9]\d*|Signal: \w+)\n(Background PIDs: .*\n)?Process Group", re.M
)


def _as_gemini_reads(describe: Describe) -> Describe:
    """It decodes `%2e` in a path, and drops a leading `@`. Each reading counts."""

    def effects(arguments: Arguments) -> Iterator[Effect]:
        for effect in describe(arguments):
            paths = [effect.target, re.sub(r"^@[/\\]*(?=.)", "", effect.target)]
            for path in dict.fromkeys([*paths, *map(urllib.parse.unquote, paths)]):
                yield Effect(effect.kind, path, effect.details)

    return effects


def _shell(arguments: Arguments) -> list[Effect]:
    folder = text(arguments, "dir_path", "directory", default=".")
    return [run(text(arguments, "command"), folder)]


def _grep(arguments: Arguments) -> list[Effect]:
    pattern = text(arguments, "pattern", default="")
    pattern = re.escape(pattern) if arguments.get("fixed_strings") else pattern
    glob = text(arguments, "include_pattern", "include", default="")
    return search(
        text(arguments, "dir_path", "path", default="."),
        f"(?i){pattern}",  # Without ripgrep, it ignores case whatever the call says.
        [glob] if glob else [],
        obeys_gitignore=not arguments.get("no_ignore"),
    )


def _list(arguments: Arguments) -> list[Effect]:
    folder = text(arguments, "dir_path", "path", default=".")
    return listing(folder, text(arguments, "pattern", default=""))


def _read_many(arguments: Arguments) -> Iterator[Effect]:
    options = arguments.get("file_filtering_options")
    reads_ignored = isinstance(options, dict) and options.get("respect_git_ignore") is False
    details = {"glob": True, "skips": [] if reads_ignored else ["ignored"]}
    given = arguments.get("include") or arguments.get("paths")
    for pattern in given if isinstance(given, list) else [given]:
        for glob in expand_braces(text({"include": pattern}, "include").replace("\\", "/")):
            glob = re.sub(r"[^/]*[?*+@!]\([^/]*", "*", glob)  # Such as `@(a|b)`.
            folder, slash, name = glob.rpartition("/")
            # It ignores case, and the names that rules are about are nearly all in lower case.
            for each in dict.fromkeys([glob, folder + slash + name.lower()]):
                yield Effect("read", each or ".", details)


def _fetch(arguments: Arguments) -> list[Effect]:
    urls = [word for word in text(arguments, "prompt", default="").split() if "://" in word]
    urls += filter(None, [text(arguments, "url", default="")])
    return [fetch(url) for url in urls] or [Effect("send", "?", {"unknown": True, "fetches": True})]


_FILE_TOOLS = {
    "read_file": file_tool(["read"], "file_path", "absolute_path"),
    "read_many_files": Builtin(_read_many, read_only=True),
    "write_file": file_tool(["write"], "file_path"),
    "replace": file_tool(["read", "write"], "file_path")._replace(incidental=("instruction",)),
    "grep_search": Builtin(_grep, read_only=True),
    "search_file_content": Builtin(_grep, read_only=True),
    "glob": Builtin(_list, read_only=True),
    "list_directory": Builtin(_list, read_only=True),
}
_BOOKKEEPING = (
    "activate_skill ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs "
    "invoke_agent list_background_processes list_mcp_resources read_background_output "
    "tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks "
    "tracker_update_task tracker_visualize update_topic write_todos"
)
TOOLS = {
    **{n: tool._replace(effects=_as_gemini_reads(tool.effects)) for n, tool in _FILE_TOOLS.items()},
    "run_shell_command": Builtin(_shell, incidental=("description",)),
    "web_fetch": Builtin(_fetch, read_only=True),
    "google_web_search": WEB_SEARCH,
    **dict.fromkeys(_BOOKKEEPING.split(), BOOKKEEPING),
}


class Gemini(Event):
    client, tools = "gemini", TOOLS

    @property
    def is_mcp(self) -> bool:
        return isinstance(self.fields.get("mcp_context"), dict)

    @property
    def incidental(self) -> tuple[str, ...]:
        return *super().incidental, "wait_for_previous"  # It adds this to every tool.

    @property
    def _settings_files(self) -> tuple[Path, Path]:
        """The person's, and the project's."""
        home = self.home("GEMINI_CLI_HOME", "")
        return home / ".gemini" / "settings.json", Path(self.cwd, ".gemini", "settings.json")

    def check_paths(self) -> None:
        if self.tool not in ("read_file", "write_file", "replace"):
            return
        if os.path.isabs(path := text(self.arguments, "file_path", "absolute_path")):
            return
        joined = os.path.normpath(os.path.join(self.cwd, path))
        exists = os.path.exists(joined) and os.path.exists(urllib.parse.unquote(joined))
        if any(servers_in(file, "ide").get("enabled") for file in self._settings_files):
            guess = "In IDE mode, Gemini may start a relative path from the editor's open folder"
        elif self.tool == "replace" and self.arguments.get("old_string") != "" and not exists:
            guess = "There is no such file, so Gemini would edit any whose path ends the same way"
        else:
            return
        raise Denied(f"{guess}. Give file_path as an absolute path.", code="invalid_arguments")

    async def link_to_server(self, shell_pid: int) -> object:
        """All that a hook and a server have in common is the process that started them."""
        try:
            return ["session", self.client, await _parent_of(shell_pid)]
        except (OSError, ValueError, HookhostError):
            return None

    def read_output(self) -> Output:
        response = self.fields.get("tool_response")
        if not isinstance(response, dict):
            return Output(response)
        shown, failed = response.get("llmContent"), bool(response.get("error"))
        if isinstance(shown, list | dict):
            shown = [_block(part) for part in (shown if isinstance(shown, list) else [shown])]
        elif self.tool == "run_shell_command" and _FAILED.search(str(shown)[-400:]):
            failed = True
        return Output(shown, failed=failed)

    def deny(self, reason: str) -> object:
        return {"decision": "deny", "reason": reason}

    def replace(self, filtered: Result) -> object:
        return self.deny(as_reason(filtered, self.output))

    def entries(self) -> Iterator[Entry]:
        running = self.fields["mcp_context"]
        personal, project = self._settings_files
        found = {
            path: servers_in(path, "mcpServers").get(str(running.get("server_name")))
            for path in (personal, project)
        }
        yield from (Entry(entry, path == personal) for path, entry in found.items() if entry)
        # The event says what is really running, but leaves out its variables.
        yield Entry(running, bool(found[personal]))


def _block(part: Any) -> dict[str, Any]:
    """One of Gemini's parts as an MCP content block."""
    if isinstance(part, dict) and isinstance(data := part.get("inlineData"), dict):
        return {"type": "image", "data": data.get("data", ""), "mimeType": data.get("mimeType", "")}
    return {"type": "text", "text": str(part.get("text", part) if isinstance(part, dict) else part)}


async def _parent_of(pid: int) -> int:
    if sys.platform == "linux":
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return int((await run_program(["ps", "-o", "ppid=", "-p", str(pid)], timeout=5)).stdout)
