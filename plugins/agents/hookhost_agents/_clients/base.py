"""What the door needs to know of an event. The defaults are what most clients agree on."""

import abc
import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from hookhost import HookhostError, Result

from .._command import EVENTS
from .._notes import Notes
from .._output import Output
from .._plugin import is_session
from .._tools import Builtin


class Entry(NamedTuple):
    """An MCP server as a client's settings describe it."""

    settings: Any
    personal: bool
    """False if it may have come with the project."""


class Event(abc.ABC):
    """One run of the hook. Reading a field that is missing raises `HookhostError`."""

    client: ClassVar[str]
    tools: ClassVar[Mapping[str, Builtin]]
    session_field: ClassVar[str] = "session_id"

    can_ask = False
    """Whether the answer `ask` would really put the question to a person."""
    can_replace = True
    """Whether the client lets us change the result that the model gets."""
    link_by_id: object = None
    """The key of the note from which `hookhost serve` learns the session of this very call."""
    precedes: object = None
    follows: object = None
    """Where a client sends two events before one call: the key that joins them."""

    def __init__(self, fields: dict[str, Any], env: Mapping[str, str], stage: str) -> None:
        self.fields, self.env = fields, env
        self.name = self.text("hook_event_name")
        self.stage = EVENTS[self.client].get(self.name)
        """None for an event that is about neither a tool nor a prompt."""
        is_about_a_session = "Session" in self.name.title() and "tool_name" not in fields
        if self.stage != stage and not is_about_a_session:
            raise HookhostError(
                f"The {stage} hook of {self.client} got the event {self.name!r:.80}."
            )

    def text(self, name: str) -> str:
        if not isinstance(value := self.fields.get(name), str) or not value:
            raise HookhostError(f"The hook's input has no {name}, which {self.client} should send.")
        return value

    @property
    def session(self) -> str:
        session = self.env.get("HOOKHOST_SESSION") or self.text(self.session_field)
        if not is_session(session):
            raise HookhostError("The name of a session must be 1 to 256 printable characters.")
        return session

    @property
    def cwd(self) -> str:
        if not os.path.isabs(cwd := self.text("cwd")):
            raise HookhostError("The cwd in the hook's input is not an absolute path.")
        return cwd

    @property
    def roots(self) -> list[str]:
        """The project first."""
        return [self.cwd]

    @property
    def prompt(self) -> str:
        return str(self.fields.get("prompt") or "")

    @property
    def tool(self) -> str:
        return self.text("tool_name")

    @property
    def arguments(self) -> Any:
        return self.fields.get("tool_input")

    @property
    def is_mcp(self) -> bool:
        return self.tool.startswith("mcp__")

    @property
    def builtin(self) -> Builtin | None:
        return None if self.is_mcp else self.tools.get(self.tool)

    @property
    def incidental(self) -> tuple[str, ...]:
        return self.builtin.incidental if self.builtin else ()

    @property
    def pair(self) -> object:
        """What the events before and after one call have in common."""
        same_call = self.fields.get("tool_use_id") or self.arguments
        return [self.client, self.text(self.session_field), self.tool, same_call]

    @functools.cached_property
    def output(self) -> Output:
        return self.read_output()

    async def link_to_server(self, shell_pid: int) -> object:
        """The key under which `hookhost serve` will look for the session, if it has to."""
        return self.link_by_id

    def recall(self, notes: Notes) -> None:  # noqa: B027
        """Save facts that the session's later events lack, or load them from an earlier event."""

    def check_paths(self) -> None:  # noqa: B027
        """Raise `Denied` if the client would guess which file its own tool is to work on."""

    def home(self, variable: str, usual: str) -> Path:
        """The client's own folder, which a variable can move."""
        return Path(self.env.get(variable) or Path.home() / usual)

    def no_objection(self) -> object:
        """Never `allow`, which would skip the client's own permissions."""
        return None

    def deny(self, reason: str) -> object:
        return self._decision("deny", reason)

    def ask(self, question: str) -> object:
        return self._decision("ask", question)

    def _decision(self, decision: str, reason: str) -> object:
        fields = {"permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": self.name, **fields}}

    @abc.abstractmethod
    def read_output(self) -> Output: ...

    @abc.abstractmethod
    def replace(self, filtered: Result) -> object:
        """The answer that gives the model this result in place of the tool's."""

    @abc.abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Every entry that could be the server of this MCP call. It reads files."""


def as_reason(filtered: Result, output: Output) -> str:
    """For a client that can only replace a result by the reason for blocking it."""
    shown = [filtered.text] if filtered.text else []
    if filtered.structured_content:
        shown.append(json.dumps(filtered.structured_content, ensure_ascii=False))
    ending = "ran and failed" if output.result.is_error else "ran"
    return "\n".join([f"The tool {ending}. This is its result, as hookhost filtered it:", *shown])
