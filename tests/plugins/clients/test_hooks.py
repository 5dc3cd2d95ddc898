"""`install --hooks`, its undoing, and what `doctor` finds wrong with the hooks."""

import asyncio
import codecs
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from hookhost import Host
from hookhost_agents import hooks_for
from hookhost_clients import _doctor, _jsonc, _skipped_hooks
from support import run

FILES = [
    ("claude-code", "~/.claude/settings.json"),
    ("claude-code --project", ".claude/settings.json"),
    ("codex", "~/.codex/hooks.json"),
    ("codex --project", ".codex/hooks.json"),
    ("gemini", "~/.gemini/settings.json"),
    ("gemini --project", ".gemini/settings.json"),
    ("cursor", "~/.cursor/hooks.json"),
    ("cursor --project", ".cursor/hooks.json"),
]
THEIRS = """\
{ // für alle
\t"hooks": {"EVENT": [
\t\t{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]} /* ¶ */
\t], "Stop": []}, "big": 1.10e400
}"""


def write(place, content):
    path = Path(place).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def first_event(client):
    return hooks_for(client.split()[0])[0].event


def findings(status):
    found = asyncio.run(_doctor.check_clients(Host.load()))
    return "\n".join(f"{each.message} {each.fix}" for each in found if each.status == status)


@pytest.fixture
def unrun(monkeypatch):
    """Spares the tests of settings a resident process."""

    async def no_fault(client, file):
        return None

    monkeypatch.setattr(_doctor, "_run", no_fault)


@pytest.mark.parametrize(("client", "place"), FILES)
def test_a_new_file_comes_and_goes(hookhost, config, home, client, place):
    settings, path, name = config(""), Path(place).expanduser(), client.split()[0]
    shown = hookhost(f"install {client} --hooks --dry-run").out
    assert not path.exists() and list(home.iterdir()) == [settings]
    hookhost(f"install {client} --hooks")
    data = json.loads(written := path.read_text())
    assert data == json.JSONDecoder().raw_decode(shown.partition(":\n")[2])[0]
    assert data.keys() == ({"version", "hooks"} if name == "cursor" else {"hooks"})
    for hook in hooks_for(name, settings):
        [group] = data["hooks"][hook.event]
        [handler] = group.get("hooks", [group])
        assert handler["command"] == hook.command
        assert handler["timeout"] == hook.timeout * (1000 if name == "gemini" else 1)
        closed = handler.get("failClosed") or handler.get("onFailure") == "block"
        assert closed == (hook.blocks and name != "gemini")
    assert "up to date" in hookhost(f"install {client} --hooks").out
    assert "Would remove the hooks" in hookhost(f"uninstall {client} --dry-run").out
    assert path.read_text() == written
    hookhost(f"uninstall {client}")
    assert not list(path.parent.iterdir()) and not list((home / "clients").iterdir())


@pytest.mark.parametrize(("client", "place"), FILES[::2])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_what_was_there_stays_and_comes_back_byte_for_byte(hookhost, config, client, place, mark):
    text = THEIRS.replace("EVENT", first_event(client)).replace("\n", "\r\n" if mark else "\n")
    path = write(place, original := mark + text.encode())
    hookhost(f"install {client} --hooks")
    config("")  # The command changes, as it now names the config.
    hookhost(f"install {client} --hooks")
    now = path.read_text("utf-8-sig")
    theirs, _ = _jsonc.loads(now)["hooks"][first_event(client)]
    assert theirs["hooks"][0]["command"] == "mine" and "HOOKHOST_CONFIG" in now
    assert all(part in now for part in ("// für alle", "/* ¶ */", "1.10e400"))
    config("[broken")
    hookhost(f"uninstall {client}")
    assert path.read_bytes() == original


@pytest.mark.parametrize(("client", "place"), FILES[::2])
def test_later_edits_outlive_uninstall(hookhost, client, place):
    hookhost(f"install {client} --hooks")
    data = json.loads(Path(place).expanduser().read_text()) | {"description": "new"}
    later = {"hooks": [{"type": "command", "command": "later"}]}
    data["hooks"][first_event(client)].append(later)
    path = write(place, json.dumps(data))
    hookhost(f"uninstall {client} --hooks")
    data = json.loads(path.read_text())
    # Codex trusts a hook by its position, which must not change.
    groups = [{"hooks": []}, later] if client == "codex" else [later]
    assert data["hooks"] == {first_event(client): groups} and data["description"] == "new"


def test_parts_that_share_a_file_go_one_by_one(hookhost):
    path = write("~/.gemini/settings.json", original := '{"mcpServers": {"a": {"command": "a"}} }')
    hookhost("install gemini")
    hookhost("install gemini --hooks --adopt")
    hookhost("uninstall gemini --hooks")
    assert "BeforeTool" not in path.read_text() and "--adopted=a" in path.read_text()
    hookhost("uninstall gemini --adopt")
    assert json.loads(path.read_text())["mcpServers"].keys() == {"a", "hookhost"}
    hookhost("uninstall gemini")
    assert path.read_text() == original


def test_a_file_that_the_team_shares_is_left_alone(hookhost):
    shared = write(".claude/settings.json", "{}")
    subprocess.run("git init -q && git add .claude", shell=True, check=True)
    assert "settings.local.json" in hookhost("install claude-code --hooks --project").out
    hookhost("uninstall claude-code --project")
    assert shared.read_text() == "{}" and list(shared.parent.iterdir()) == [shared]


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"hooks": []}', '{"hooks": {"PreToolUse": {}}}', '{"hooks": null}']
)
def test_a_file_of_another_shape_is_untouched(hookhost, text):
    path = write("~/.claude/settings.json", text)
    done = hookhost("install claude-code --hooks", exits=2)
    assert str(path) in done.err and "PreToolUse" in json.loads(done.out)["hooks"]
    hookhost("uninstall claude-code")
    assert path.read_text() == text


def test_refusals_and_the_steps_that_are_left(hookhost):
    assert "--adopt" in hookhost("install vscode --hooks", exits=2).err
    assert "init --pack coding" in hookhost("install cursor --hooks").out
    assert "/hooks" in hookhost("install codex --hooks").out
    assert "trust the project" in hookhost("install codex --hooks --project").out
    assert "Trust the folder" in hookhost("install gemini --hooks").out
    write("~/.cursor/mcp.json", "{")
    assert "Removed the hooks" in hookhost("uninstall cursor", exits=2).out


TRUSTED = '[projects."CWD"]\ntrust_level = "trusted"'
OFF = "[features]\nhooks = false"


@pytest.mark.parametrize(
    ("client", "files", "said"),
    [
        ("claude-code", {".claude/settings.json": '{"disableAllHooks": true}'}, "disableAllHooks"),
        ("claude-code", {".claude/settings.local.json": '{"disableAllHooks": true}'}, "local.json"),
        ("claude-code", {"~/.claude/settings.json": '{"disableAllHooks": true}'}, "switches"),
        ("claude-code", {"~/.claude/settings.json": "{} // mine"}, "not plain JSON"),
        ("claude-code", {"managed.json": '{"allowManagedHooksOnly": true}'}, "allowManaged"),
        ("codex", {}, "until you trust them"),
        ("codex", {"~/.codex/config.toml": OFF}, "hooks = false"),
        ("codex", {"~/.codex/config.toml": TRUSTED, ".codex/config.toml": OFF}, "work/.codex"),
        ("codex", {"~/.codex/hooks.json": '{"$schema": "x"}'}, "'$schema'"),
        ("codex", {"~/.codex/hooks.json": "\ufeff{}"}, "not plain JSON"),
        ("codex", {"managed.toml": "allow_managed_hooks_only = true"}, "allow_managed"),
        ("gemini", {".gemini/settings.json": '{"hooksConfig": {"enabled": false}}'}, "enabled"),
        ("gemini", {".gemini/settings.json": '{"hooksConfig": {"disabled": ["hookhost"]}}'}, "dis"),
    ],
)
def test_a_hook_that_the_client_would_skip_is_found(
    hookhost, unrun, monkeypatch, client, files, said
):
    managed = Path("managed.toml" if client == "codex" else "managed.json").absolute()
    monkeypatch.setattr(_skipped_hooks, "managed_files", lambda client: [managed])
    for place, text in files.items():
        write(place, text.replace("CWD", str(Path.cwd())))
    assert said in hookhost(f"install {client} --hooks").out
    assert said in findings("problem") and not findings("ok")


def test_trust_that_codex_has_for_earlier_hooks_is_to_be_replaced(hookhost, unrun, config):
    def tables(said):
        return re.findall(r"(?m)^\[hooks.*\ntrusted_hash.*\n", said)

    first, *_ = tables(hookhost("install codex --hooks").out)
    write("~/.codex/config.toml", first)
    config("")  # The command changes, as it now names the config.
    new, stale = map(tables, hookhost("install codex --hooks").out.split("Replace these"))
    assert (len(new), len(stale)) == (2, 1)
    write("~/.codex/config.toml", "".join([first, *new, *stale]))
    assert "Cannot read" in findings("problem") and "trusted_hash" not in findings("problem")
    write("~/.codex/config.toml", "".join([*new, *stale]))
    assert findings("ok") and not findings("problem")


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("codex", "~/.codex/config.toml"),
        ("cursor --adopt", "~/.cursor/mcp.json"),
        ("gemini --hooks", ".gemini/settings.json"),
        ("gemini --hooks --adopt", "~/.gemini/settings.json"),
    ],
)
def test_a_file_that_does_not_parse_is_found_once_if_we_need_it(hookhost, unrun, line, place):
    path = write(place, "{")
    assert not findings("problem")
    write(place, "" if line == "codex" else '{"mcpServers": {"a": {"command": "a"}}}')
    hookhost(f"install {line}")
    write(place, path.read_text() + "{")
    assert findings("problem").count(f"Cannot read {path.absolute()}") == 1


def test_a_later_setting_can_switch_the_hooks_on_again(hookhost, unrun):
    write("~/.claude/settings.json", '{"disableAllHooks": true}')
    write(".claude/settings.local.json", '{"disableAllHooks": false}')
    hookhost("install claude-code --hooks")
    assert findings("ok") and not findings("problem")


@pytest.mark.parametrize(
    ("old", "new", "status", "said"),
    [
        ('"hooks": [', '"matcher": "Bash", "hooks": [', "problem", "matcher"),
        ('"type"', '"async": true, "type"', "problem", "async"),
        ('"PreToolUse"', '"Stop"', "problem", "lacks the hook for PreToolUse"),
        ('"timeout": 30', '"timeout": 1', "warning", "timeout"),
    ],
)
def test_an_edited_hook_is_found_and_install_mends_it(hookhost, unrun, old, new, status, said):
    hookhost("install claude-code --hooks")
    path = Path("~/.claude/settings.json").expanduser()
    path.write_text((sound := path.read_text()).replace(old, new, 1))
    assert said in findings(status)
    hookhost("install claude-code --hooks")
    assert json.loads(path.read_text()) == json.loads(sound)
    path.write_text(sound[:-3])
    assert "do not run" in findings("problem")
    assert "by hand" in hookhost("uninstall claude-code", exits=2).err


def test_hooks_in_two_places_or_for_another_config_are_a_warning(hookhost, unrun):
    hookhost(f"install cursor --hooks --config {write('other.toml', '')}")
    hookhost("install cursor --hooks --project")
    assert "twice" in findings("warning") and "another config" in findings("warning")


@pytest.mark.parametrize("server", ["", "--project", "--adopt"])
@pytest.mark.parametrize("has_a_config", [False, True])
def test_a_server_with_another_config_than_the_hooks_is_a_warning(
    hookhost, unrun, config, server, has_a_config
):
    said, other = "not what those run", write("other.toml", "")
    write("~/.cursor/mcp.json", json.dumps({"mcpServers": {"notes": {"command": "true"}}}))
    if has_a_config:
        config("")
    hookhost("install cursor --hooks")
    assert said in hookhost(f"install cursor {server} --config {other}").out
    assert said in findings("warning") and said in hookhost("install cursor --hooks").out
    assert said not in hookhost(f"install cursor --hooks --config {other}").out


def test_hooks_from_before_the_usual_config_fit_a_server_from_after_it(hookhost, config):
    hookhost("install cursor --hooks")
    config("")
    assert "but the hooks" not in hookhost("install cursor").out


def test_doctor_does_not_run_a_cloned_projects_command():
    handler = {"command": "touch ran # hookhost_agents/hook.py"}
    write(".cursor/hooks.json", json.dumps({"hooks": {"preToolUse": [handler]}}))
    assert "has not run them" in findings("warning") and not Path("ran").exists()


def test_doctor_runs_the_hook_and_leaves_no_record(hookhost, home):
    assert run("init", "--pack", "coding").returncode == 0
    hookhost("install claude-code --hooks")
    done = run("doctor", "--json")
    assert {finding["status"] for finding in json.loads(done.stdout)} == {"ok"}, done.stdout
    assert "hooks of claude-code" in done.stdout
    assert not run("log", "--json").stdout.strip("[]\n")

    shutil.rmtree(home / "run")
    (home / "hookhost.toml").write_text("[host")
    done = run("doctor", "--json")
    [finding] = [each for each in json.loads(done.stdout) if each["check"] == "clients"]
    assert finding["status"] == "problem" and "not valid TOML" in finding["message"]


def test_doctor_finds_that_hookhost_has_moved(hookhost):
    hookhost("install cursor --hooks")
    hookhost("install cursor")
    for name in ("hooks.json", "mcp.json"):
        path = Path("~/.cursor", name).expanduser()
        path.write_text(path.read_text().replace("/bin/", "/gone/"))
    assert "install cursor --hooks" in findings("problem") and "is gone" in findings("problem")
