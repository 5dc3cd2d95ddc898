"""Joins the calls that an agent makes to `hookhost serve` to that agent's session.

This plugin is always on, so it has no tables and imports next to nothing.
"""

import json
import os
from typing import TYPE_CHECKING, TypeGuard

from hookhost import Call, Host, hookimpl

if TYPE_CHECKING:
    from ._tools import Builtin

_MAX_SESSION = 256


class Agents:
    """The plugin."""

    name = "hookhost_agents"

    def __init__(self, host: Host) -> None:
        self._host = host

    @hookimpl
    async def identify_session(self, call: Call) -> str | None:
        session: object
        if (use := call.meta.get("claudecode/toolUseId")) or call.client == "claude-code":
            # The variable dates from the server's start, so it is out of date after /clear.
            session = self._noted("session", "claude-code", use)
            session = session or os.environ.get("CLAUDE_CODE_SESSION_ID")
        elif call.client.startswith("codex") or "x-codex-turn-metadata" in call.meta:
            session = call.meta.get("sessionId")
            self._note_project(call, session)
        elif call.client.startswith("gemini-cli"):
            session = self._noted("session", "gemini", os.getppid())
        else:
            return None
        return session if is_session(session) and not os.environ.get("HOOKHOST_SESSION") else None

    def builtin(self, name: str) -> "Builtin | None":
        """For `policy check`: what is known of an agent's own tool, such as Bash."""
        from ._clients import builtin

        return builtin(name)

    def _note_project(self, call: Call, session: object) -> None:
        """Codex gives no roots, and an entry's `cwd` may start us outside the project."""
        # Only the stdio door has a peer. A remote caller must not choose the project.
        if self._host.peer is not None and is_session(session):
            project = json.loads(self._noted("project", "codex", session) or "null")
            if project not in (None, os.getcwd()):
                call.note("hookhost_project", project)

    def _noted(self, what: str, client: str, link: object) -> str | None:
        """The session or project that the client's hook saw before this call."""
        from ._notes import Notes

        return Notes(self._host.data_dir).top([what, client, link])


def is_session(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and 0 < len(name) <= _MAX_SESSION and name.isprintable()
