import os
import shutil

import hypothesis
import pytest

pytest_plugins = ["support.effects", "support.http", "support.stores"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    """The server's own loop. The command line and `call_tool` cover the standard one."""
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own config, store and keys, in this process and in its children."""
    for name in [name for name in os.environ if name.startswith("HOOKHOST_")]:
        monkeypatch.delenv(name)
    folder = tmp_path / "hookhost-home"
    folder.mkdir()
    monkeypatch.setenv("HOOKHOST_HOME", str(folder))
    yield folder
    shutil.rmtree(folder / "run", ignore_errors=True)  # Ends a hook's resident process.


@pytest.fixture
def config(home):
    """Writes the config that hookhost will find."""

    def write(text):
        path = home / "hookhost.toml"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Makes source code an installed plugin, in this process and in its children."""
    site = tmp_path / "site"

    def install(name, source, *, attribute="", group="hookhost", package=None):
        from textwrap import dedent

        module = f"plugin_{package or name}_{tmp_path.name}"
        info = site / f"{package or name}-1.0.dist-info"
        info.mkdir(parents=True)
        (site / f"{module}.py").write_text(dedent(source), encoding="utf-8")
        (info / "METADATA").write_text(f"Name: {package or name}\nVersion: 1.0\n")
        target = f"{module}:{attribute}" if attribute else module
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site))

    return install
