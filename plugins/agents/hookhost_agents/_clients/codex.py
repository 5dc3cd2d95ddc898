"""Codex CLI. It runs a call whose hook says `ask`, so it is never asked."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from hookhost import Effect, Result

from .._notes import Notes
from .._output import Output
from .._patch import patch_effects, patch_effects_in_shell
from .._tools import BOOKKEEPING, WEB_SEARCH, Arguments, Builtin, file_tool, run, text, texts
from .base import Entry, Event, as_reason
from .settings import named_by_prefix, servers_in


def _shell(arguments: Arguments) -> list[Effect]:
    line, cwd = text(arguments, "command"), text(arguments, "workdir", default=".")
    return [run(line, cwd), *patch_effects_in_shell(line, cwd)]


def _apply_patch(arguments: Arguments) -> Iterator[Effect]:
    for patch in texts(arguments, "command", "input"):
        yield from patch_effects(patch)


_BOOKKEEPING = (
    "close_agent list_agent_models list_mcp_resource_templates list_mcp_resources "
    "request_user_input resume_agent send_input spawn_agent tool_search update_plan wait_agent"
)
TOOLS = {
    "Bash": Builtin(_shell, incidental=("description", "justification")),
    "apply_patch": Builtin(_apply_patch),
    "view_image": file_tool(["read"], "path"),
    "web_search": WEB_SEARCH,
    **dict.fromkeys(_BOOKKEEPING.split(), BOOKKEEPING),
}


class Codex(Event):
    client, tools = "codex", TOOLS
    _project: str | None = None

    def recall(self, notes: Notes) -> None:
        key = ["project", self.client, self.text("session_id")]
        if self.stage == "prompt":
            notes.put(key, json.dumps(self.cwd))
        self._project = json.loads(notes.top(key) or "null")

    @property
    def roots(self) -> list[str]:
        """A command's `cwd` is its `workdir`, which the model chooses, so it is not the project."""
        if self.tool != "Bash":
            return [self.cwd]
        # Codex starts a hook in the session's folder. One that is run by hand may be anywhere.
        folder = Path(self.env.get("PWD", self.cwd))
        if os.path.isfile(str(self.fields.get("transcript_path"))):
            return [str(folder)]
        is_repository = Path(self.cwd).is_relative_to(folder) and (folder / ".git").exists()
        return [self._project or (str(folder) if is_repository else self.cwd)]

    def read_output(self) -> Output:
        response = self.fields.get("tool_response")
        if self.is_mcp and isinstance(response, dict):
            failed = bool(response.get("isError"))
            shown = {key: item for key, item in response.items() if key not in ("isError", "_meta")}
            return Output(shown, failed=failed)
        return Output(response, status_unknown=self.tool == "Bash")

    def replace(self, filtered: Result) -> object:
        return {"decision": "block", "reason": as_reason(filtered, self.output)}

    def entries(self) -> Iterator[Entry]:
        personal = self.home("CODEX_HOME", ".codex") / "config.toml"
        folders = [Path(self.cwd), *Path(self.cwd).parents]
        for path in {personal, *(folder / ".codex" / "config.toml" for folder in folders)}:
            for name, settings in servers_in(path, "mcp_servers").items():
                if named_by_prefix(self.tool, name):
                    yield Entry(settings, path == personal)
