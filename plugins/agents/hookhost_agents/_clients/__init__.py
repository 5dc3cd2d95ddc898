"""One adapter for each client: what it sends, which answers it obeys, and what its tools do."""

import json

from hookhost import HookhostError

from .._tools import Builtin
from .base import Event
from .claude_code import ClaudeCode
from .codex import Codex
from .cursor import Cursor
from .gemini import Gemini

_ADAPTERS = {adapter.client: adapter for adapter in (ClaudeCode, Codex, Cursor, Gemini)}


def builtin(name: str) -> Builtin | None:
    """The first client's tool of this name."""
    return next((each.tools[name] for each in _ADAPTERS.values() if name in each.tools), None)


def read_event(client: str, stage: str, data: bytes, env: dict[str, str]) -> Event:
    """Raises `HookhostError` unless it is an event of this client."""
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise HookhostError(f"The hook's input is not a JSON object, as {client} should send.")
    if client == ClaudeCode.client and "cursor_version" in fields:
        # Cursor also runs the hooks in Claude Code's settings, with events of its own.
        return Cursor(fields, env, stage, borrowed=True)
    return _ADAPTERS[client](fields, env, stage)
