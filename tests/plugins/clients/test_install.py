"""`hookhost install` and `uninstall`, on client files in a home folder of the test's own."""

import codecs
import importlib.util
import json
import os
import sys
import tomllib
from pathlib import Path

import pytest

from hookhost import HookhostError
from hookhost_clients import _jsonc
from hookhost_clients._clients import config_file
from hookhost_clients._file import ClientFile
from support import Wire, need, run

APP = "Library/Application Support" if sys.platform == "darwin" else ".config"
FILES = [
    ("claude-code", "~/.claude.json", "mcpServers"),
    ("claude-code --project", ".mcp.json", "mcpServers"),
    ("claude-desktop", f"~/{APP}/Claude/claude_desktop_config.json", "mcpServers"),
    ("cursor", "~/.cursor/mcp.json", "mcpServers"),
    ("cursor --project", ".cursor/mcp.json", "mcpServers"),
    ("windsurf", "~/.config/devin/mcp_config.json", "mcpServers"),
    ("vscode", f"~/{APP}/Code/User/mcp.json", "servers"),
    ("vscode --project", ".vscode/mcp.json", "servers"),
    ("codex", "~/.codex/config.toml", "mcp_servers"),
    ("codex --project", ".codex/config.toml", "mcp_servers"),
    ("gemini", "~/.gemini/settings.json", "mcpServers"),
    ("gemini --project", ".gemini/settings.json", "mcpServers"),
]
JSONC = """\
// Für alle 請求書
{
\t"url": "https://example.com/*not a comment*/", /* "mcpServers": {} */
\t"mcpServers": {
\t\t"other": {"command": "x", "args": ["a",],}, // keep me
\t},
\t"big": 1.10e400
}
"""
TOML = """\
model = "x" # für alle

[mcp_servers.other]
command = 'x'

# About profiles.
[profiles.fast]
model = "y"
"""
SECRET = '[commands.t]\nargv = ["true"]\nenv.A = "${API_TOKEN} ${USER}"'


def saved(client, data):
    path = config_file(client, False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def entry_of(client):
    path = config_file(client, False)
    data = (tomllib.loads if client == "codex" else _jsonc.loads)(path.read_text("utf-8"))
    return next(table["hookhost"] for key, table in data.items() if "ervers" in key)


@pytest.mark.parametrize(("client", "place", "key"), FILES)
def test_each_client_gets_its_entry_once_and_loses_it(hookhost, config, client, place, key):
    settings, path = config(""), Path(place).expanduser()
    loads = tomllib.loads if "codex" in client else json.loads
    assert str(settings) in hookhost(f"install {client} --dry-run").out
    assert not path.exists()
    hookhost(f"install {client}")
    entry = loads(first := path.read_text())[key]["hookhost"]
    assert os.path.isabs(entry["command"])
    assert entry["args"][-3:] == ["serve", "--config", str(settings)]
    assert entry.get("type") == ("stdio" if key == "servers" else None)
    assert entry.get("required", False) == ("codex" in client)
    assert path.stat().st_mode & 0o777 == 0o600
    assert "up to date" in hookhost(f"install {client}").out
    hookhost(f"uninstall {client} --dry-run")
    assert path.read_text() == first and not list(path.parent.glob("*.bak"))
    hookhost(f"uninstall {client}")
    assert not loads(path.read_text()).get(key)
    assert "no entry" in hookhost(f"uninstall {client}").out


def test_the_entry_starts_a_server_under_an_empty_environment(tmp_path, home, install_plugin):
    for folder, name, text in [
        ("brew", "own-node", '#!/bin/sh\necho "ran with $A"'),
        ("nvm", "own-tool", "#!/usr/bin/env own-node"),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(text + "\n")
        (tmp_path / folder / name).chmod(0o755)
    Path("my.toml").write_text(SECRET.replace("true", "own-tool") + "\n[acme]")
    install_plugin("acme", "import hookhost\n@hookhost.hookimpl\ndef start(): pass")
    path = os.pathsep.join([str(tmp_path / "nvm"), str(tmp_path / "brew"), ".", os.environ["PATH"]])
    arguments = ["--config", "my.toml", "install", "claude-desktop", "--copy-env", "API_TOKEN"]
    assert run(*arguments, env={"PATH": path}).returncode == 0
    entry = entry_of("claude-desktop")
    assert "." not in entry["env"]["PATH"].split(os.pathsep)
    os.chdir("/")
    variables = [f"{name}={value}" for name, value in entry["env"].items()]
    with Wire(command=["env", "-i", *variables, entry["command"], *entry["args"]]) as wire:
        assert wire.call("t")["content"][0]["text"] == "ran with s3cret ops-lead\n"
    assert (home / "hookhost.db").exists()


def test_the_url_of_a_store_is_a_secret(hookhost, monkeypatch):
    need(importlib.util.find_spec("psycopg"), "psycopg")
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", "postgresql://ops:s3cret@db.invalid/hookhost")
    assert "needs HOOKHOST_RECEIPT_DB" in hookhost("install cursor").out
    assert entry_of("cursor")["env"]["HOOKHOST_RECEIPT_DB"] == "${env:HOOKHOST_RECEIPT_DB}"


def test_with_no_config_the_entry_names_none(hookhost):
    assert "hookhost init" in hookhost("install cursor").out
    assert entry_of("cursor")["args"][-1] == "serve"


@pytest.mark.parametrize(
    ("client", "written"),
    [
        ("claude-code", '"API_TOKEN": "${API_TOKEN}"'),
        ("gemini", '"API_TOKEN": "${API_TOKEN}"'),
        ("cursor", '"API_TOKEN": "${env:API_TOKEN}"'),
        ("vscode", '"API_TOKEN": "${env:API_TOKEN}"'),
        ("windsurf", '"API_TOKEN": "${env:API_TOKEN}"'),
        ("codex", 'env_vars = ["API_TOKEN"]'),
        ("claude-desktop", '"USER": "ops-lead"'),
    ],
)
def test_a_secret_is_copied_only_when_asked_for(hookhost, config, client, written):
    config(SECRET)
    path = saved(client, "")
    path.chmod(0o644)
    assert "--copy-env API_TOKEN" in hookhost(f"install {client}").out
    assert written in path.read_text() and "s3cret" not in path.read_text()
    assert "up to date" in hookhost(f"install {client}").out
    assert "s3cret" not in hookhost(f"install {client} --copy-env API_TOKEN --dry-run").out
    assert "s3cret" not in hookhost(f"install {client} --copy-env API_TOKEN").out
    assert path.stat().st_mode & 0o777 == 0o600
    assert "--copy-env" not in hookhost(f"install {client}").out
    assert entry_of(client)["env"]["API_TOKEN"] == "s3cret"


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    ],
)
@pytest.mark.parametrize(
    ("client", "text"), [("gemini", JSONC), ("codex", TOML)], ids=["js", "toml"]
)
def test_a_file_comes_through_whole(hookhost, monkeypatch, client, text, mark, encoding, newline):
    original = mark + text.replace("\n", newline).encode(encoding)
    path = saved(client, original)
    path.chmod(0o640)
    hookhost(f"install {client}")
    backup = path.with_name(f"{path.name}.hookhost.bak")
    assert backup.read_bytes() == original and backup.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    hookhost(f"install {client}")
    now = path.read_bytes().removeprefix(mark).decode(encoding)
    assert "/data" in now and now.count("\n") == now.count(newline)
    hookhost(f"uninstall {client}")
    assert path.read_bytes() == original and path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("cursor", " \n"),
        ("cursor", "// only this"),
        ("cursor", '{"a":1}'),
        ("cursor", '{"mcpServers":{"a":{}},"mcpServers":{"hookhost":{},"hookhost":{}}}'),
        ("codex", "# only this"),
        ("codex", "mcp_servers = { a = { command = 'x' } }"),
        ("codex", "mcp_servers.a.command = 'x'"),
        ("codex", "[mcp_servers]\nhookhost = { command = 'old' }"),
        ("codex", '[mcp_servers."hookhost"]\nargs = [\n["a"],\n]\n[b]\n'),
    ],
)
def test_unusual_layouts(hookhost, client, text):
    path = saved(client, text)
    hookhost(f"install {client}")
    assert entry_of(client)["env"]["PATH"] and "serve" in entry_of(client)["args"]
    hookhost(f"uninstall {client}")
    assert "hookhost" not in path.read_text()
    assert ("only this" in text) == ("only this" in path.read_text())


def test_what_a_person_added_to_the_entry_stays(hookhost):
    entry = '{"args": ["old"], /* slow */ "timeout": 9, "env": {"HOOKHOST_RECEIPT_DB": "/x"}}'
    path = saved("gemini", f'{{"mcpServers": {{"hookhost": {entry}}}}}')
    said = hookhost("install gemini").out
    assert "replaced: ['old']" in said and "keeps its HOOKHOST_RECEIPT_DB" in said
    assert '/* slow */ "timeout": 9' in path.read_text()
    assert entry_of("gemini")["env"]["HOOKHOST_RECEIPT_DB"] == "/x"


def test_a_comment_about_the_next_table_outlives_ours(hookhost):
    ours = '[mcp_servers.hookhost]\ncommand = "old"\n'
    path = saved("codex", TOML.replace("\n# About", f"\n{ours}\n# About"))
    hookhost("install codex")
    hookhost("uninstall codex")
    assert path.read_text("utf-8").split() == TOML.split()


def test_a_link_stays_a_link(hookhost, user):
    (user / ".claude.json").symlink_to("dotfiles/claude.json")
    hookhost("install claude-code")
    assert "hookhost" in (user / "dotfiles/claude.json").read_text()
    hookhost("uninstall claude-code")
    assert (user / ".claude.json").is_symlink()
    assert os.listdir(user / "dotfiles") == ["claude.json"]


@pytest.mark.parametrize(
    ("client", "data"),
    [
        ("cursor", '{"a": 1'),
        ("cursor", "{,}"),
        ("cursor", "{} /* open"),
        ("cursor", "[]"),
        ("cursor", '{"mcpServers": []}'),
        ("cursor", b'{"a": "\xe9"}'),
        pytest.param("cursor", "[" * 100_000, id="deep"),
        ("codex", "[a"),
        ("codex", "mcp_servers = 1"),
        ("codex", '[mcp_servers.hookhost]\nenv_vars = "TOKEN"'),
    ],
)
def test_a_file_that_cannot_be_parsed_is_untouched_and_the_entry_printed(hookhost, client, data):
    path = saved(client, data)
    before = path.read_bytes()
    done = hookhost(f"install {client}", exits=2)
    assert str(path) in done.err and "paste" in done.err
    hookhost(f"uninstall {client}", exits=2)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]
    saved(client, done.out)
    assert "up to date" in hookhost(f"install {client}").out


def test_an_original_that_a_newer_release_saved_is_not_overwritten(hookhost, home):
    path = saved("cursor", "{}")
    hookhost("install cursor")
    (kept,) = (home / "clients").iterdir()
    kept.write_text('{"format": 2}')
    before = path.read_bytes()
    for line in ("install cursor --adopt", "uninstall cursor"):
        assert "newer release" in hookhost(line, exits=2).err
    assert path.read_bytes() == before and kept.read_text() == '{"format": 2}'


@pytest.mark.parametrize("key", ["http_headers.A", "env_http_headers.A", "bearer_token_env_var"])
def test_a_server_whose_header_is_not_a_string_is_not_adopted(hookhost, key):
    text = f'[mcp_servers.web]\nurl = "https://example.com"\n{key} = {{ a = 1 }}\n'
    path = saved("codex", text)
    assert "headers is not a string" in hookhost("install codex --adopt").out
    assert path.read_text() == text


def test_other_refusals(hookhost, config, user):
    assert "--project" in hookhost("install windsurf --project", exits=2).err
    assert "not set" in hookhost("install cursor --copy-env NO_SUCH", exits=2).err
    assert "Cannot read" in hookhost("install cursor --config none.toml", exits=2).err
    assert not list(user.iterdir())
    saved("cursor", '{"mcpServers": {"hookhost": {"url": "https://example.com/mcp"}}}')
    assert "remote" in hookhost("install cursor", exits=2).err
    saved("gemini", "{}").chmod(0o444)
    assert "read-only" in hookhost("install gemini", exits=2).err
    (user / ".claude.json").mkdir()
    assert "not a plain file" in hookhost("install claude-code", exits=2).err


def test_a_change_by_the_client_meanwhile_is_not_lost():
    path = saved("cursor", "{}")
    file = ClientFile(path)
    file.set(("mcpServers", "hookhost"), {"command": "x"})
    path.write_text('{"new": 1}')
    with pytest.raises(HookhostError, match="another program"):
        file.save()
    assert path.read_text() == '{"new": 1}' and not list(path.parent.glob(".*"))


def test_folders_that_the_environment_or_system_moves(monkeypatch, user):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "APPDATA"):
        monkeypatch.setenv(name, "/moved")
    assert config_file("claude-code", False) == Path("/moved/.claude.json")
    assert config_file("codex", False) == Path("/moved/config.toml")
    monkeypatch.setenv("GEMINI_CLI_HOME", "/moved")
    assert config_file("gemini", False) == Path("/moved/.gemini/settings.json")
    with monkeypatch.context() as patch:
        patch.setenv("VSCODE_PORTABLE", "/moved")
        assert config_file("vscode", False) == Path("/moved/user-data/User/mcp.json")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        windows = config_file("vscode", False)
        patch.setattr(sys, "platform", "darwin")
        mac = config_file("vscode", False)
    assert windows == Path("/moved/Code/User/mcp.json")
    assert mac == user / "Library/Application Support/Code/User/mcp.json"


def test_of_a_clients_two_files_the_one_that_it_reads_is_used(hookhost, user):
    earlier, current = user / ".codeium/windsurf", user / ".config/devin"
    earlier.mkdir(parents=True)
    assert str(earlier) in hookhost("install windsurf").out
    current.mkdir(parents=True)
    assert str(current) in hookhost("install windsurf").out
    assert hookhost("uninstall windsurf").out.count("Removed") == 2
    (user / ".claude").mkdir()
    (user / ".claude/.config.json").write_text("{}")
    assert ".config.json" in hookhost("install claude-code").out


@pytest.mark.parametrize("client", ["claude-code", "codex", "vscode"])
@pytest.mark.parametrize("again", [False, True])
def test_a_dry_run_shows_what_is_then_written(hookhost, config, monkeypatch, client, again):
    if again:
        hookhost(f"install {client}")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    config(SECRET + '\n[upstream.u]\ncommand = ["true"]')
    shown = hookhost(f"install {client} --dry-run").out.partition(":\n")[2]
    shown = shown.partition("For runs")[0].partition("The ")[0]
    hookhost(f"install {client}")
    [table] = (tomllib.loads if client == "codex" else json.loads)(shown).values()
    assert table["hookhost"] == entry_of(client) and "API_TOKEN" in shown
    assert ("HTTPS_PROXY" in shown) == (client == "codex")
