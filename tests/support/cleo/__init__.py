"""A `cleo` program that replays recordings of the real one, and a project for it."""

import json
import os
import shlex
import sys
from pathlib import Path

HERE = Path(__file__).parent
VERSIONS = ["2026.8.9", "2026.4.139"]
_USUAL = [
    "version",
    "status_fresh",
    "summary_fresh",
    "doctor_clean",
    "enable_success",
    "list_three_proposals",
    "tasks_list_twelve_all_verbose",
]


class ReplayedCleo:
    """Makes `folder/cleo-bin/cleo` and the project `folder/project`.

    The project has clean memory and twelve proposals. With `monkeypatch`, `cleo` is put on PATH.
    """

    def __init__(self, folder, monkeypatch=None, version=VERSIONS[0]):
        self.version = version
        self.bin = Path(folder).resolve() / "cleo-bin"
        self.project = Path(folder).resolve() / "project"
        self.bin.mkdir(parents=True)
        (self.project / ".cleo").mkdir(parents=True)
        (self.project / ".cleo/project-info.json").write_text("{}")
        command = shlex.join([sys.executable, "-I", "-S", str(HERE / "replay.py"), str(self.bin)])
        (self.bin / "cleo").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (self.bin / "cleo").chmod(0o755)
        (self.bin / "calls").touch()
        self._answers = {}
        self.play("summary_tier2_on", verb="sentient propose --json once enabled")
        for scenario in _USUAL:
            self.play(scenario)
        if monkeypatch:
            monkeypatch.setenv("PATH", f"{self.bin}{os.pathsep}{os.environ['PATH']}")

    def play(self, scenario, *, verb=None, **changes):
        """Answer the scenario's own command line, or `verb`, with its recording."""
        suffix = "" if self.version == VERSIONS[0] else f"_v{self.version}"
        recording = json.loads((HERE / f"recordings/{scenario}{suffix}.json").read_bytes())
        self._answers[verb or " ".join(recording["argv"][1:])] = recording | changes
        (self.bin / "answers").write_text(json.dumps(self._answers))

    @property
    def calls(self):
        """Each run so far: its `verb`, `cwd` and the `CLEO_` names in its `env`."""
        return [json.loads(line) for line in (self.bin / "calls").read_text().splitlines()]

    @property
    def enabled(self):
        return (self.bin / "enabled").exists()
