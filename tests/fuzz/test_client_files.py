"""`install` edits a client's file so that `uninstall` restores it, or leaves it and says why."""

import codecs
import json
import shutil

import tomlkit
from hypothesis import assume
from hypothesis import strategies as st

from hookhost_clients._clients import CLIENTS, config_file, hooks_files
from support.audit import command
from support.fuzz import ODD_TEXT, ODD_VALUES, fuzz, mutated, spliced

SERVERS = {
    "dépôt": {"command": "uvx", "args": ["a", "--b"], "env": {"HOME": "/a", "B": "${B}"}},
    "web": {"type": "http", "url": "https://example.com/mcp", "headers": {"A": "b"}},
    "more": {"url": "https://example.com", "env_http_headers": {"A": "B"}, "env_vars": ["C"]},
}
HANDLER = {"type": "command", "command": "lint", "timeout": 5}
HOOKS = {"PreToolUse": [{"matcher": "Bash", "hooks": [HANDLER]}], "preToolUse": [HANDLER]}
NAMES = """hookhost hooks version projects mcpServers command args env env_vars url type headers
envFile http_headers env_http_headers bearer_token_env_var BeforeTool hooksConfig features"""
KEYS = st.sampled_from(NAMES.split()) | ODD_TEXT
VALUES = ODD_VALUES | st.sampled_from([SERVERS, HOOKS, *SERVERS.values()])
SIGNS = [*'{}[]",:=#\\\n\r\t ', "// é\n", "/* é */", "# é\n", '"hooks": {},', "\0", "\u2028"]
ENCODINGS = [
    *[(b"", "utf-8")] * 4,
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (b"", "cp1252"),
]
JOBS = [
    *((client, option) for client in CLIENTS for option in [(), ("--adopt",)]),
    *((client, ("--hooks",)) for client in CLIENTS if CLIENTS[client].hooks_file),
]


def saved(draw, data, is_toml):
    """The data as some editor might have saved it, or damaged."""
    if is_toml:
        try:
            text = tomlkit.dumps(data)
        except (TypeError, ValueError):  # TOML has no null.
            assume(False)
    else:
        indent, escapes = draw(st.sampled_from([None, 2, "\t"])), draw(st.booleans())
        text = json.dumps(data, indent=indent, ensure_ascii=escapes)
    if draw(st.integers(0, 3)) == 3:
        text = spliced(draw, text, SIGNS)
    mark, encoding = draw(st.sampled_from(ENCODINGS))
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return mark + text.encode(encoding, "replace")


@fuzz(60, job=st.sampled_from(JOBS), data=st.data())
def test_a_file_comes_back_byte_for_byte_or_is_never_touched(home, monkeypatch, job, data):
    (client, option), user = job, home.parent / "user"
    for folder in (user, home / "clients"):
        shutil.rmtree(folder, ignore_errors=True)
    for name in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.chdir(home)
    is_hooks = option == ("--hooks",)
    path = hooks_files(client, False)[0] if is_hooks else config_file(client, False)
    settings = {"hooks": HOOKS} if is_hooks else {CLIENTS[client].key: SERVERS}
    settings = mutated(data.draw, {"theme": "é"} | settings, keys=KEYS, values=VALUES)
    # `uninstall` also removes an entry that a person has named so.
    assume("'hookhost'" not in str(settings) or not option)
    original = saved(data.draw, settings, path.suffix == ".toml")
    path.parent.mkdir(parents=True)
    path.write_bytes(original)

    done = command("install", client, *option)
    if done.returncode:
        assert done.returncode == 2 and str(path) in done.stderr and "untouched" in done.stderr
        assert path.read_bytes() == original
        return
    edited = path.read_bytes()
    assert edited != original or option == ("--adopt",)
    assert command("install", client, *option).returncode == 0
    assert path.read_bytes() == edited
    assert command("uninstall", client).returncode == 0 or edited == original
    assert path.read_bytes() == original or "'hookhost'" in str(settings)
