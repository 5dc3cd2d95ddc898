import logging
import os
import shlex
import shutil
from types import SimpleNamespace

import pytest

from hookhost import cli
from hookhost_clients import _cli


@pytest.fixture(autouse=True)
def user(tmp_path, home, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("XDG_", "CLAUDE_", "CODEX_", "GEMINI_", "VSCODE_", "PYTHONPATH")):
            monkeypatch.delenv(name)
    for name in ("user", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("USER", "ops-lead")
    monkeypatch.setenv("API_TOKEN", "s3cret")
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "user"
    shutil.rmtree(home / "run", ignore_errors=True)  # This ends the hooks' resident process.


@pytest.fixture
def hookhost(monkeypatch, capsys):
    """Runs the command line in this process, which is many times quicker."""
    monkeypatch.setattr(_cli, "echo", print)
    monkeypatch.setattr(logging.getLogger("hookhost"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("hookhost"), "propagate", True)

    def main(line, exits=0):
        with pytest.raises(SystemExit) as stop:
            cli.main(shlex.split(line))
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == exits, out + err
        return SimpleNamespace(out=out, err=err)

    return main
