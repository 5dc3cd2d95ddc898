"""The commands that a client's settings hold. Codex distrusts a hook whose command has changed,
so a later release must write the same text."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hookhost import HookhostError

from .hook import IMPORT_PATH

_PLACES = (
    "HOOKHOST_HOME",
    "HOOKHOST_CONFIG",
    "HOOKHOST_RECEIPT_DB",
    "HOOKHOST_SITE",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
)
EVENTS = {
    "claude-code": {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
    },
    "codex": {"PreToolUse": "before", "PostToolUse": "after", "UserPromptSubmit": "prompt"},
    "gemini": {"BeforeTool": "before", "AfterTool": "after", "BeforeAgent": "prompt"},
    "cursor": {
        "preToolUse": "before",
        "beforeShellExecution": "before",
        "beforeMCPExecution": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "beforeSubmitPrompt": "prompt",
    },
}
"""The stage of a call that each event of each client stands for."""
_TIMEOUT = 30  # Above the hook's own deadlines, since a client runs the tool when this one passes.


class Hook(NamedTuple):
    """One entry for a client's settings. It is meant for every tool."""

    event: str
    command: str
    """A shell command that works from any folder, with any environment."""
    timeout: int
    """In seconds."""
    blocks: bool
    """Whether a fault must stop the step. False for the prompt, which a person can always send."""


def hooks_for(
    client: str,
    config: str | os.PathLike[str] | None = None,
    *,
    env: Mapping[str, str] | None = None,
) -> list[Hook]:
    """The hooks that send a client's own tools through the pipeline.

    Args:
        client: `claude-code`, `codex`, `gemini` or `cursor`.
        config: The config file. By default the hook finds it as any command does.
        env: Variables to write into the command, so no secrets. By default, those that now say
            where hookhost's files are. Pass `{}` for hooks that several accounts share.
    """
    if client not in EVENTS:
        raise HookhostError(f"hookhost has no hooks for {client}, only for {', '.join(EVENTS)}.")
    fixed = dict(_places() if env is None else env)
    if config is not None:
        fixed["HOOKHOST_CONFIG"] = os.path.abspath(config)
    start = [sys.executable, "-I", "-S", str(Path(__file__).with_name("hook.py")), client]
    variables = [f"{name}={value}" for name, value in sorted(fixed.items())]
    return [
        Hook(event, _command([*start, stage, *variables], client, stage), _TIMEOUT, blocks)
        for event, stage in EVENTS[client].items()
        for blocks in [stage != "prompt"]
    ]


def is_ours(command: object) -> bool:
    """Whether a hook's command came from `hooks_for`, in this installation or any other."""
    return isinstance(command, str) and bool(re.search(r"hookhost_agents[/\\]hook\.py", command))


def _places() -> dict[str, str]:
    # A database URL may hold a password.
    values = {name: os.environ.get(name, "") for name in _PLACES}
    places = {
        name: os.path.abspath(os.path.expanduser(value))
        for name, value in values.items()
        if value and "://" not in value
    }
    # A guard that is installed there must not be missing from the hook.
    if folders := list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))):
        places[IMPORT_PATH] = os.pathsep.join(map(os.path.abspath, folders))
    return places


def _command(argv: list[str], client: str, stage: str) -> str:
    """Exit status 2 with text on stderr is the one refusal that every client obeys."""
    status = 1 if stage == "prompt" else 2
    advice = (
        "hookhost could not check this step. Ask the person to run hookhost doctor in a terminal. "
        f"If hookhost has moved, they can run hookhost install {client} --hooks again. If it is "
        f"gone, they can delete this hook from the settings of {client}."
    )
    if sys.platform == "win32" and client == "codex":
        return f"{subprocess.list2cmdline(argv)} || (echo {advice} 1>&2 & exit /b {status})"
    if sys.platform == "win32" and client != "claude-code":  # That one uses Git's bash.
        words = " ".join("'" + word.replace("'", "''") + "'" for word in argv)
        fail = f"[Console]::Error.WriteLine('{advice}'); exit {status}"
        return f"try {{ & {words}; if ($LASTEXITCODE -eq 0) {{ exit 0 }} }} catch {{}}; {fail}"
    # Not a `{ ...; }` group: some clients use the person's own shell, which may be fish.
    return f"{shlex.join(argv)} || /bin/sh -c 'echo {advice} >&2; exit {status}'"
