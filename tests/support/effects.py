"""A project, a home and a temporary folder of a test's own, and the effects of a call there."""

import asyncio
import tempfile
from types import SimpleNamespace

import pytest

from hookhost import Tool
from hookhost.testing import make_host
from hookhost_effects import Effects


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The project is the working directory, and holds `src/a.py`, `README.md` and `.env`."""
    home, temporary = tmp_path / "ann", tmp_path / "scratch"
    project = home / "shop"
    for name in ("shop/src/a.py", "shop/README.md", "shop/.env", ".ssh/id_ed25519"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("TOKEN=1\n" if name.endswith(".env") else "text\n")
    temporary.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(project)
    return SimpleNamespace(home=home, project=project, temporary=temporary)


def effects_of(name, arguments, *, settings=None, plugins=(), **options):
    """`options` are those of `Tool`."""

    async def describe():
        made = Tool(name, print, **options)
        async with make_host(Effects, made, *plugins, config={"effects": settings or {}}) as host:
            return (await host.describe(name, arguments)).effects

    return asyncio.run(describe())
