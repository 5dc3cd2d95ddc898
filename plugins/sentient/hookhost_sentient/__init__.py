"""Three tools for CLEO's sentient daemon, which is reached only by running `cleo` verbs."""

import asyncio
import functools
import math
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import attrs

from hookhost import Call, Finding, HookhostError, Host, Tool, ToolError, find_program, hookimpl

from . import _tools
from ._cleo import SETTING, Cleo, find_project, first_answer

__all__ = ["Sentient"]

_PROJECT_ROOT = {
    "type": "string",
    "minLength": 1,
    "maxLength": 4096,
    "description": "The CLEO project's folder, or one inside it. Leave out for the server's own.",
}
_LIMIT = {"type": "integer", "minimum": 1, "default": 20, "description": "How many to return."}


@attrs.frozen
class _Spec:
    work: Callable[[Cleo, dict[str, Any]], Awaitable[dict[str, Any]]]
    description: str
    annotations: dict[str, bool]
    arguments: dict[str, Any] = attrs.field(factory=dict)


_TOOLS = {
    "cleo_sentient_status": _Spec(
        _tools.status,
        "Show the state of CLEO's sentient daemon, its kill switch and whether Tier-2 is enabled.",
        {"readOnlyHint": True},
    ),
    "cleo_sentient_propose_list": _Spec(
        _tools.propose_list,
        "List the Tier-2 proposals that wait for a decision, heaviest first.",
        {"readOnlyHint": True},
        {"limit": _LIMIT},
    ),
    "cleo_sentient_propose_enable": _Spec(
        _tools.propose_enable,
        "Let CLEO's daemon propose tasks (Tier-2), if its memory is clean (the M7 gate).",
        {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": True},
    ),
}


@attrs.frozen(kw_only=True)
class _Settings:
    command: str | list[str] = "cleo"
    project_root: Path | None = None
    roots: list[Path] | None = None
    timeout: float = 60.0

    def __attrs_post_init__(self) -> None:
        if not (self.command and self.command[0]):
            raise ValueError("command must name a program.")
        if not 0 < self.timeout < math.inf:
            raise ValueError("timeout must be a finite number above 0.")


class Sentient:
    """Offers the tools when `cleo` is installed, or when the plugin was asked for by name."""

    def __init__(self, settings: _Settings | None, host: Host) -> None:
        self._asked_for = settings is not None
        self._settings = settings or _Settings()
        command = self._settings.command
        program, *rest = [command] if isinstance(command, str) else command
        if os.path.dirname(program):
            program = str(host.folder_of("sentient.command") / os.path.expanduser(program))
        self._command = [program, *rest]
        self.start_timeout = self._settings.timeout

    @hookimpl
    async def register_tools(self) -> list[Tool]:
        if not self._asked_for and self._missing():
            return []
        return [self._tool(name, spec) for name, spec in _TOOLS.items()]

    @hookimpl
    async def possible_tools(self) -> list[str]:
        return list(_TOOLS)

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if not self._asked_for and self._missing():
            return []  # Somebody who has never heard of CLEO need not hear of it here.
        findings = [await self._check_program()]
        if self._settings.project_root is not None:
            try:
                findings.append(Finding("ok", f"The project is {await self._project('')}."))
            except HookhostError as error:
                findings.append(Finding("problem", str(error), "Correct [sentient] project_root."))
        return findings

    async def _check_program(self) -> Finding:
        import tempfile

        fix = f"Make `cleo --version` work, or set {SETTING}."
        try:
            with tempfile.TemporaryDirectory() as empty:
                cleo = Cleo(self._command, Path(empty), self._settings.timeout)
                run = await cleo.run("--version")
        except ToolError as error:
            return Finding("problem", str(error), fix)
        if run.exit_code:
            return Finding("problem", f"{run.program} does not run: {run.stderr[-500:]}", fix)
        data = first_answer(run.stdout).get("data")
        version = data.get("version") if isinstance(data, dict) else run.stdout.strip()[:80]
        return Finding("ok", f"Found cleo {version} at {run.program}.")

    def _missing(self) -> bool:
        try:
            return not find_program(self._command[0])
        except ToolError:
            return True

    def _tool(self, name: str, spec: _Spec) -> Tool:
        return Tool(
            name,
            functools.partial(self._run, spec),
            description=spec.description,
            input_schema={
                "type": "object",
                "properties": {"projectRoot": _PROJECT_ROOT, **spec.arguments},
                "additionalProperties": False,
            },
            annotations=spec.annotations,
            # Up to three verbs, each of which may wait as long again for its turn.
            timeout=6 * self._settings.timeout + 10,
        )

    async def _project(self, given: str) -> Path:
        settings = self._settings
        return await asyncio.to_thread(find_project, given, settings.project_root, settings.roots)

    async def _run(self, spec: _Spec, arguments: dict[str, Any], call: Call) -> dict[str, Any]:
        # First, since nothing that the caller could change would help without it.
        find_program(self._command[0], setting=SETTING)
        folder = await self._project(arguments.get("projectRoot", ""))
        call.note("cleo_project", str(folder))
        cleo = Cleo(self._command, folder, self._settings.timeout)
        return {"projectRoot": str(folder), **await spec.work(cleo, arguments)}
