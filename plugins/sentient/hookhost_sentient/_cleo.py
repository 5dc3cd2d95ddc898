"""Finds a CLEO project and runs `cleo` verbs in it. Nothing else of CLEO's is touched."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from hookhost import Denied, ProgramRun, ToolError, run_program

SETTING = "[sentient] command"
MAX_OUTPUT = 32 * 2**20
_NO_DATA = 100  # An exit status that is a success.
# Some verbs obey these and some do not, so one call could touch two projects.
_REDIRECTS = ("CLEO_ROOT", "CLEO_PROJECT_ROOT", "CLEO_DIR", "CLEO_WORKTREE_ROOT")


class CleoFailed(ToolError):
    """A verb gave no usable answer. `name` is CLEO's own name for the error, if it gave one."""

    def __init__(self, verb: str, detail: str, name: str = "") -> None:
        super().__init__(
            f"`cleo {verb}` failed: {detail}\nRun it in the project to see more.",
            code="cleo_failed",
        )
        self.name, self.detail = name, detail


def find_project(given: str, base: Path | None, roots: Sequence[Path] | None) -> Path:
    """The project that holds the path `given`, which is relative to `base` or else to here.

    Anywhere else, cleo would report defaults as if they were real, or create a stray `.cleo`.
    """
    if "\0" in given:
        raise _no_project("A path cannot hold a NUL character.")
    start = Path(os.path.realpath(Path(base or "", os.path.expanduser(given))))
    _confine(start, roots)
    if not os.path.isdir(start):
        raise _no_project(f"{start} is not a folder.")
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for folder in (start, *start.parents):
        if folder in (home, folder.parent):
            break
        if os.path.isfile(folder / ".cleo/project-info.json"):
            _confine(folder, roots)
            return folder
        if os.path.lexists(folder / ".git"):
            break
    raise _no_project(
        f"{start} is not in a CLEO project: no .cleo/project-info.json was found. `cleo init` "
        "writes it, and a fresh clone or a linked worktree lacks it."
    )


def _confine(path: Path, roots: Sequence[Path] | None) -> None:
    if roots is None:
        return
    # A second look, because realpath leaves links unresolved after a loop of them.
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(os.path.realpath(root)) for root in roots):
        allowed = ", ".join(map(str, roots)) or "none"
        raise Denied(f"projectRoot must be a project inside [sentient] roots ({allowed}).")


def _no_project(cause: str) -> ToolError:
    return ToolError(f"{cause} Set projectRoot to the project's folder.", code="invalid_arguments")


@attrs.frozen
class Cleo:
    """The `cleo` program in one folder."""

    command: Sequence[str]
    folder: Path
    timeout: float

    async def run(self, verb: str) -> ProgramRun:
        return await run_program(
            [*self.command, *verb.split()],
            cwd=self.folder,
            env=dict.fromkeys(_REDIRECTS),
            timeout=self.timeout,
            max_output=MAX_OUTPUT,
            setting=SETTING,
        )

    async def ask(self, verb: str, field: str, kind: type) -> dict[str, Any]:
        """The `data` of a verb's answer, which must have a `field` of this `kind`."""
        run = await self.run(verb)
        if run.stdout_cut:
            raise CleoFailed(verb, f"it printed more than {MAX_OUTPUT >> 20} MiB.")
        answer = first_answer(run.stdout)
        if isinstance(error := answer.get("error"), dict):
            name = str(error.get("codeName") or error.get("code"))
            raise CleoFailed(verb, f"{name}: {error.get('message')}", name)
        data = answer.get("data")
        statuses = (0, _NO_DATA) if kind is list else (0,)
        succeeded = run.exit_code in statuses and answer.get("success") is True
        if succeeded and isinstance(data, dict) and isinstance(data.get(field), kind):
            return data
        said = f"\n{run.stderr}" if run.stderr.strip() else ""
        raise CleoFailed(verb, f"it exited with status {run.exit_code} and gave no {field}.{said}")


def first_answer(stdout: str) -> dict[str, Any]:
    """The first JSON line. `sentient propose` verbs print their parent's summary after it."""
    for line in stdout.split("\n"):
        if "success" in (found := json_object(line)):
            return found
    return {}


def json_object(text: object) -> dict[str, Any]:
    """The object that `text` spells, or an empty one."""
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
