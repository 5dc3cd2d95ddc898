"""What a user gets: the built wheel or a git URL, installed by pip outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from support import BIN, ERAS, ROOT, need, sdk_client
from support.installs import build_wheel, sh

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("install"), pytest.mark.slow]

# Much is imported late, so only this finds a dependency that is not declared.
IMPORT_EVERYTHING = """
import importlib, importlib.metadata
for file in importlib.metadata.files("hookhost"):
    if file.suffix == ".py" and file.stem != "__main__":
        importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` folder of an environment with the wheel, no extras, and the example plugin."""
    folder = tmp_path_factory.mktemp("installed")
    wheel = build_wheel(ROOT, folder)
    sh(sys.executable, "-m", "venv", "env", cwd=folder)
    sh(folder / "env/bin/pip", "install", wheel, ROOT / "examples/org-policy", cwd=folder)
    return folder / "env/bin"


@pytest.mark.parametrize("era", ERAS)
async def test_an_installed_plugin_refuses_a_call_with_no_config(installed, era):
    async with sdk_client(era, command=installed / "cleo-mcp-server") as client:
        assert len((await client.list_tools()).tools) == 3
        result = await client.call_tool("cleo_sentient_propose_enable", {})
    assert result.meta["hookhost/error"] == {"code": "change_freeze", "plugin": "org_policy"}


async def test_a_call_passes_the_plugin_and_runs_a_real_program(installed, tmp_path, monkeypatch):
    sh("git", "init", "repo", cwd=tmp_path)
    who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    sh("git", *who, "commit", "--allow-empty", "-m", "The first commit", cwd=tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    serve = ("serve", "--config", ROOT / "examples/git.toml")
    async with sdk_client("modern", *serve, command=installed / "hookhost") as client:
        assert "The first commit" in (await client.call_tool("git_log", {})).content[0].text
        assert (
            "may not touch" in (await client.call_tool("git_log", {"path": ".env"})).content[0].text
        )
    assert sh(installed / "hookhost", "verify", cwd=tmp_path).startswith("VERIFIED")


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("[policy]\nfiles = ['org.cedar']", "cedarpy"),
        ("[host]\nstore = 'postgresql://localhost/hookhost'", "psycopg"),
        ("[telemetry]", "opentelemetry"),
    ],
)
def test_a_missing_extra_stops_the_start_with_the_install_line(installed, config, text, missing):
    shutil.copy(ROOT / "examples/org.cedar", config(text).parent)
    done = subprocess.run([installed / "hookhost", "tools"], capture_output=True, text=True)
    assert done.returncode == 2 and missing in done.stderr and "pip install" in done.stderr


def test_installing_from_a_git_url(installed, tmp_path):
    need((ROOT / ".git").exists(), "a git checkout")
    sh(installed / "pip", "uninstall", "-y", "hookhost", cwd=tmp_path)
    sh(installed / "pip", "install", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    listed = json.loads(sh(installed / "hookhost", "plugins", "--json", cwd=tmp_path))
    assert {"audit", "org_policy"} <= {plugin["name"] for plugin in listed if plugin["enabled"]}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_with_all_extras_every_plugin_and_door_works(installed, source, config, tmp_path):
    """The installer is uv, as in the README's entry for `uvx`."""
    uv = need(shutil.which("uv", path=BIN) or shutil.which("uv"), "uv")
    (wheel,) = installed.parents[1].glob("*.whl")
    url = wheel.as_uri()
    if source == "git":
        need((ROOT / ".git").exists(), "a git checkout")
        url = f"git+{ROOT.as_uri()}"
    sh(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    python, hookhost = tmp_path / "env/bin/python", tmp_path / "env/bin/hookhost"
    sh(uv, "pip", "install", "--python", python, f"hookhost[all] @ {url}", cwd=tmp_path)
    sh(python, "-c", IMPORT_EVERYTHING, cwd=tmp_path)
    config(
        "[policy]\npacks = ['coding']\n[approval]\n[console]\n[context]\n"
        "[telemetry.env]\nOTEL_TRACES_EXPORTER = 'console'\nOTEL_METRICS_EXPORTER = 'none'\n"
        "[commands.show]\nargv = ['echo', '{path}']\nargs.path = { type = 'string' }"
    )
    assert sh(hookhost, "call", "show", "path=notes.txt", cwd=tmp_path) == "notes.txt\n"
    keys = [hookhost, "call", "show", "path=~/.ssh/id_rsa"]
    assert "denied" in subprocess.run(keys, cwd=tmp_path, capture_output=True, text=True).stdout
    assert sh(hookhost, "report", "-o", "report.html", cwd=tmp_path).startswith("VERIFIED")


def test_the_readmes_first_lines_reach_a_receipt_and_a_client(tmp_path, monkeypatch):
    need((ROOT / ".git").exists(), "a git checkout")
    sh("git", "clone", "-q", ROOT, "clone", cwd=tmp_path)
    install, use, _ = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    use += "hookhost install claude-code"
    shown = sh("bash", "-ec", f"{install}. .venv/bin/activate\n{use}", cwd=tmp_path / "clone")
    assert sh("git", "log", "-1", "--format=%s", cwd=ROOT) in shown and "VERIFIED" in shown
    entry = json.loads((tmp_path / ".claude.json").read_text())["mcpServers"]["hookhost"]
    assert entry["command"].endswith("clone/.venv/bin/hookhost")
    assert "PreToolUse" in json.loads((tmp_path / "settings.json").read_text())["hooks"]


@pytest.mark.parametrize("how", [["app.py"], ["-m", "app"], ["-c", "import app"]])
def test_bundled_plugins_are_found_in_the_folder_that_hookhost_is_vendored_in(installed, how):
    vendored = installed.parents[1] / "vend"
    if not vendored.exists():
        (wheel,) = vendored.parent.glob("*.whl")
        sh(installed / "pip", "install", "--no-deps", "--target", vendored, wheel, cwd=installed)
        app = "import hookhost\nprint(hookhost.__file__, *hookhost.Host.load().plugins)"
        (vendored / "app.py").write_text(app)
        # Only the dependencies, so that no other copy of hookhost can supply the plugins.
        (vendored.parent / "deps").mkdir()
        for item in next(installed.parent.glob("lib/*/site-packages")).iterdir():
            if not item.name.startswith(("hookhost", "org_policy")):
                (vendored.parent / "deps" / item.name).symlink_to(item)
    path = f"PYTHONPATH={vendored.parent / 'deps'}"
    printed = sh("env", path, sys.executable, "-S", *how, cwd=vendored)
    assert printed.startswith(str(vendored)) and "audit" in printed.split()
