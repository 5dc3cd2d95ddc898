"""`install --adopt` and its undoing, for each client's own forms."""

import asyncio
import codecs
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomlkit

from hookhost_clients import _doctor, _jsonc, _launch
from hookhost_clients._clients import CLIENTS, config_file
from support import HOOKHOST, PEERS, Wire, need, run, wait_for

URL = "https://example.com/mcp?key=s3cret"
BEARER = {"Authorization": "Bearer s3cret"}
STDIO = {"command": "npx", "args": ["-y", "x", "--", "a"], "env": {"TOKEN": "s3cret"}, "new": [1]}
ENTRIES = {
    "claude-code": [
        {"type": "stdio", "command": "${BIN:-x}", "args": [], "env": {}},
        {"type": "http", "url": "${BASE:-https://a.example}/mcp", "headers": {"A": "${T:-none}"}},
        {"type": "sse", "url": "https://example.com/sse", "headers": BEARER},
    ],
    "claude-desktop": [{"command": "x", "env": {"HOME": "/s3cret", "PYTHONPATH": "src"}}],
    "cursor": [
        {"command": "${workspaceFolder}/my server", "envFile": ".env", "env": {"A": "${env:A}"}},
        {"url": URL, "headers": {"A": "${env:A}"}, "disabled": True},
    ],
    "vscode": [
        {"type": "stdio", "command": "x", "cwd": "${workspaceFolder}", "args": ["${input:a}"]},
        {"type": "http", "url": URL, "headers": {"A": "${input:a}"}, "gallery": True},
    ],
    "windsurf": [{"serverUrl": URL, "headers": BEARER, "disabledTools": ["a"]}],
    "gemini": [
        {"command": "x", "cwd": "./sub", "trust": True, "includeTools": ["a"], "timeout": 9},
        {"httpUrl": URL, "headers": {"A": "$A"}, "excludeTools": ["a"]},
        {"url": "https://example.com/events", "type": "sse"},
    ],
    "codex": [
        {"command": "x", "env_vars": ["A"], "enabled_tools": ["a"], "tool_timeout_sec": 9.5},
        {"command": "x", "enabled": False, "required": False, "tools": {"a": {"b": 1}}},
        {
            "url": URL,
            "bearer_token_env_var": "T",
            "http_headers": {"A": "${s3cret}"},
            "env_http_headers": {"B": "B"},
            "startup_timeout_sec": 20,
        },
    ],
}
MOVED = re.compile(r"command|args|env|env_vars|type|.*[uU]rl|.*headers|bearer_token_env_var")


def save(client, servers, project=False, **more):
    path = config_file(client, project)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = {CLIENTS[client].key: servers, **more}
    path.write_text(tomlkit.dumps(data) if client == "codex" else json.dumps(data, indent=1))
    return path


def load(client, project=False):
    text = config_file(client, project).read_text("utf-8-sig")
    return (tomllib.loads if client == "codex" else _jsonc.loads)(text)[CLIENTS[client].key]


def servers_of(client):
    names = ["plain", "with.dots", "with spaces", "größe"]
    return dict(zip(names, [STDIO, *ENTRIES[client]], strict=False))


@pytest.mark.parametrize("client", CLIENTS)
def test_every_form_is_adopted_once_and_comes_back_byte_for_byte(hookhost, home, client):
    original = (path := save(client, servers := servers_of(client))).read_bytes()
    shown = hookhost(f"install {client} --adopt --dry-run").out
    assert shown.count("--adopted=") == len(servers) and "s3cret" not in shown
    assert path.read_bytes() == original and not list(home.iterdir())
    assert "s3cret" not in hookhost(f"install {client} --adopt").out
    adopted = load(client)
    assert list(adopted) == list(servers)
    for name, entry in adopted.items():
        assert entry["command"] == HOOKHOST and entry.get("type", "stdio") == "stdio"
        assert entry["args"][:3] == ["serve", f"--adopted={name}", f"--scope={client}"]
        assert "s3cret" not in str(entry["args"]) and not re.search("(?i)url|header", str([*entry]))
        assert all(entry[k] == v for k, v in servers[name].items() if not MOVED.fullmatch(k))
    assert adopted["plain"]["args"][3:] == ["--env=TOKEN", "--", "npx", "-y", "x", "--", "a"]
    assert ("startup_grace_ms" in path.read_text()) == (client == "codex")
    assert all(not file.stat().st_mode & 0o077 for file in home.rglob("*"))
    assert "no new server" in hookhost(f"install {client} --adopt").out and load(client) == adopted
    hookhost(f"uninstall {client}")
    assert path.read_bytes() == original and not list(path.parent.glob("*.bak"))


@pytest.mark.parametrize("client", CLIENTS)
def test_after_edits_the_original_entries_come_back_with_them(hookhost, client):
    save(client, servers := servers_of(client))
    hookhost(f"install {client} --adopt")
    edited = load(client) | {"later": {"command": "y"}}
    edited["renamed"] = edited.pop("plain") | {"timeout": 5}
    edited["renamed"]["args"].append("b")
    edited["renamed"]["env"] |= {"TOKEN": "rotated", "MORE": "1"}
    path = save(client, edited)
    assert hookhost(f"install {client} --adopt").out.startswith("Adopted 'later' in")
    hookhost(f"uninstall {client}")
    env, args = {"TOKEN": "rotated", "MORE": "1"}, [*STDIO["args"], "b"]
    servers["renamed"] = servers.pop("plain") | {"timeout": 5, "env": env, "args": args}
    assert load(client) == servers | {"later": {"command": "y"}}
    assert "grace" not in path.read_text()


@pytest.mark.parametrize("client", ["gemini", "codex"])
def test_a_token_that_was_rotated_in_the_adopted_entry_is_kept(hookhost, client):
    url, headers = ("url", "http_headers") if client == "codex" else ("httpUrl", "headers")
    path = save(client, {"a": {url: URL, headers: BEARER}})
    hookhost(f"install {client} --adopt")
    path.write_text(path.read_text().replace("Bearer s3cret", "Bearer new"))
    hookhost(f"uninstall {client}")
    assert load(client) == {"a": {url: URL, headers: {"Authorization": "Bearer new"}}}


@pytest.mark.parametrize("client", ["claude-code", "claude-desktop", "cursor", "codex"])
def test_without_the_kept_original_the_entries_are_rebuilt(hookhost, home, client):
    save(client, servers := servers_of(client))
    hookhost(f"install {client} --adopt")
    shutil.rmtree(home / "clients")
    hookhost(f"uninstall {client}")
    for name, entry in load(client).items():
        assert entry == {key: v for key, v in servers[name].items() if v not in ([], {})}


@pytest.mark.parametrize(
    ("client", "text"),
    [
        (
            "vscode",
            '{"servers": {\n"a": {"args": [\n"b", // ¶\n"c",\n], /* ¶ */ "command": "x",},},}',
        ),
        ("vscode", '{"servers":{"a":{"url":"http://a", // ¶\n"type":"http"}}} // ¶'),
        ("codex", "[mcp_servers.a] # ¶\ncommand = 'x'\nargs = [\n  'b', # ¶\n]\n\n# ¶\n[z]\n"),
        (
            "codex",
            "[mcp_servers.a]\nurl = 'http://a'\n[mcp_servers.a.http_headers]\nA = 'b'\n# ¶\n[z]",
        ),
        ("codex", "[mcp_servers.a.env]\nA = '1' # ¶\n[z]\n[mcp_servers.a]\ncommand = 'x'"),
        ("codex", "mcp_servers = { a = { command = 'x', args = ['b'] } } # ¶"),
        ("codex", "[mcp_servers.a]\nurl = 'http://a#b' # ¶\nbearer_token_env_var = 'T' # ¶\n"),
        ("codex", "[mcp_servers.a]\nurl='http://a'\n[mcp_servers.a.http_headers]\n# ¶\nA='1' # ¶"),
        ("cursor", '{"mcpServers": {"a": {"url": "http://a", "headers": {"A": "1" // ¶\n}}}}'),
        ("codex", "[mcp_servers]\na.command = 'x' # ¶\na.args = ['b']\nb = { url = 'http://b' }"),
    ],
)
def test_comments_and_layouts_survive_both_ways(hookhost, client, text):
    path = save(client, {})
    path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    servers = load(client)
    assert "Left" not in hookhost(f"install {client} --adopt").out
    assert all(entry["command"] == HOOKHOST for entry in load(client).values())
    path.write_bytes(path.read_bytes() + b"\r\n")
    hookhost(f"uninstall {client}")
    assert load(client) == servers and path.read_text("utf-8").count("¶") == text.count("¶")


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"type": "ws", "url": "wss://a"}, "'ws'"),
        ({"url": "ws://a"}, "not HTTP"),
        ({"url": URL, "headersHelper": "get"}, "headersHelper"),
        ({"url": URL, "oauth": {"clientId": "a"}}, "sign-in"),
        ({"url": URL, "headers": {"A": "${ANTHROPIC_API_KEY}"}}, "ANTHROPIC_API_KEY"),
        ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        ({"command": "npx -y x"}, "arguments"),
        ({"command": "/bin/sh server.sh"}, "arguments"),
        ({"command": "x", "url": URL}, "both"),
        ({"command": "x", "args": "a"}, "not a list"),
        ({"command": ["x"]}, "no command"),
        ({"disabled": True}, "no command"),
        (None, "not an object"),
    ],
)
def test_what_cannot_be_adopted_is_left_and_named(hookhost, entry, reason):
    ours = {"command": "/elsewhere/hookhost", "args": ["serve"]}
    save("claude-code", {"odd": entry, "fine": {"command": "x"}, "guard": ours})
    adopted, meanwhile, left, *_ = hookhost("install claude-code --adopt").out.splitlines()
    assert "Restart claude-code now" in adopted and "not governed" in meanwhile
    assert adopted.startswith("Adopted 'fine' in") and "'odd'" in left and reason in left
    assert load("claude-code")["odd"] == entry and load("claude-code")["guard"] == ours


@pytest.mark.parametrize(
    ("rules", "left"),
    [
        ({"deniedMcpServers": [{"serverUrl": "https://*.com/*"}, {"serverName": "a"}]}, ["web"]),
        ({"deniedMcpServers": [{"serverCommand": ["x", "y"]}]}, ["local"]),
        ({"allowedMcpServers": [{"serverCommand": ["x", "y"]}]}, ["web", "local"]),
        ({"allowedMcpServers": [{"serverName": "web"}]}, []),
    ],
)
def test_a_rule_about_a_command_or_url_is_neither_escaped_nor_broken(hookhost, user, rules, left):
    save("claude-code", {"web": {"url": URL}, "local": {"command": "x", "args": ["y"]}})
    (user / ".claude").mkdir()
    (user / ".claude/settings.json").write_text(json.dumps(rules))
    assert re.findall(r"Left '(\w+)'", hookhost("install claude-code --adopt").out) == left


@pytest.mark.parametrize("scope", ["", "--project"])
def test_an_entry_that_codex_merges_with_another_is_left(hookhost, scope):
    save("codex", {"a": {"url": URL}})
    save("codex", {"a": {"url": URL}}, project=True)
    assert "Codex merges it" in hookhost(f"install codex --adopt {scope}").out


@pytest.mark.parametrize("size", [1, 2**20])
def test_claude_codes_servers_for_single_projects_are_adopted_too(hookhost, size):
    projects = {"/a": {"mcpServers": {"db": {"command": "a"}}, "history": "a" * size}, "/b": {}}
    path = save("claude-code", {"db": {"command": "x"}}, projects=projects)
    assert "'db', 'db' (for /a)" in hookhost("install claude-code --adopt").out
    data = json.loads(path.read_text())
    assert data["projects"]["/a"]["mcpServers"]["db"]["args"] == [
        "serve",
        "--adopted=db",
        "--",
        "a",
    ]
    path.write_text(json.dumps(data | {"numStartups": 2}))
    hookhost("uninstall claude-code")
    assert json.loads(path.read_text())["projects"] == projects


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_a_projects_file_names_nothing_of_this_machine(hookhost, config, user, monkeypatch, client):
    config('[host]\nactor = "${API_TOKEN}"\n[commands.a]\nargv = ["true", "${HOME}"]')
    path = save(client, {"a": {"command": "x"}}, project=True)
    assert "version control" in hookhost(f"install {client} --adopt --project --dry-run").out
    (user / "hookhost").symlink_to(HOOKHOST)
    monkeypatch.setenv("PATH", f"{user}{os.pathsep}{os.environ['PATH']}")
    assert "on their PATH" in hookhost(f"install {client} --adopt --project").out
    text = path.read_text()
    assert "/" not in text and "s3cret" not in text and "API_TOKEN" in text
    assert [file for file in Path.cwd().rglob("*") if file.is_file()] == [path]


def test_adopting_again_follows_a_hookhost_that_has_moved(hookhost):
    original = (path := save("cursor", {"a": STDIO})).read_text()
    hookhost("install cursor --adopt")
    path.write_text((sound := path.read_text()).replace(HOOKHOST, "/gone/hookhost"))
    hookhost("install cursor --adopt")
    assert path.read_text() == sound
    hookhost("uninstall cursor")
    assert json.loads(path.read_text()) == json.loads(original)


@pytest.mark.parametrize("start", ["#!%s", '#!/bin/sh\n\'\'\'exec\' "%s" "$0" "$@"'])
def test_a_script_that_has_lost_its_python_is_not_used(hookhost, tmp_path, monkeypatch, start):
    (python := tmp_path / "python3").symlink_to(sys.executable)
    (script := tmp_path / "hookhost").write_text(f"{start % python}\n")
    script.chmod(0o755)
    monkeypatch.setattr(_launch, "sysconfig", SimpleNamespace(get_path=lambda name: tmp_path))
    save("cursor", {"a": STDIO})
    hookhost("install cursor --adopt")
    hookhost("install cursor")
    assert {entry["command"] for entry in load("cursor").values()} == {str(script)}
    python.unlink()
    assert [each.status for each in asyncio.run(_doctor.check_clients(None))] == ["problem"] * 2
    hookhost("install cursor --adopt")
    hookhost("install cursor")
    for entry in load("cursor").values():
        assert [entry["command"], *entry["args"][:3]] == [sys.executable, "-P", "-m", "hookhost"]


def test_without_hooks_a_codex_entry_with_a_cwd_is_a_warning(hookhost):
    said = "the entry's cwd for the project"
    save("codex", {"a": STDIO})
    assert said not in hookhost("install codex --adopt --dry-run").out
    save("codex", {"a": STDIO | {"cwd": "/srv"}})
    assert said in hookhost("install codex --adopt --dry-run").out
    assert said not in hookhost("install codex --adopt --hooks --dry-run").out
    hookhost("install codex --hooks")
    assert said not in hookhost("install codex --adopt").out


def test_doctor_lists_adopted_servers_and_asks_for_no_other_tools(hookhost):
    save("cursor", {"a": STDIO})
    hookhost("install cursor --adopt")
    said = run("doctor").stdout
    assert "Adopted in" in said and "warning" not in said


def start(entry, **inherited):
    """As a client would, with only these of its own variables."""
    env = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], **inherited, **entry["env"]}
    variables = [f"{name}={value}" for name, value in env.items()]
    return Wire(command=["env", "-i", *variables, entry["command"], *entry["args"]])


def peer(place):
    need((PEERS / place).exists(), f"{place}, which .ci/peers installs")
    return str(PEERS / place)


def test_a_public_server_keeps_what_it_had_and_obeys_a_config_written_later(hookhost, config):
    everything = peer("everything/node_modules/.bin/mcp-server-everything")
    Path("run").write_text(f'#!/bin/sh\nSEEN="$PWD $1" exec {everything}')
    Path("run").chmod(0o755)
    own = {"PGPASSWORD": "its own", "HOME": "/nowhere", "PYTHONHOME": "/nowhere"}
    save("cursor", {"all of.it": {"command": "./run", "args": ["a ${b}"], "env": own}})
    hookhost("install cursor --adopt")
    with start(load("cursor")["all of.it"], INHERITED="yes") as wire:
        env = json.loads(wire.call("get-env")["content"][0]["text"])
        assert env.items() >= (own | {"INHERITED": "yes", "SEEN": f"{Path.cwd()} a ${{b}}"}).items()
        assert not [name for name in env if name.startswith("HOOKHOST_")]
        assert wire.request("resources/list")["result"]["resources"]
        assert wire.request("prompts/list")["result"]["prompts"]
        config('[approval]\ntools = ["echo", "of_another_server"]')
        wait_for(lambda: wire.call("echo", {"message": "a"}).get("isError"))
    assert "approval_required" in run("log").stdout and run("verify").returncode == 0


@pytest.fixture
def echoing_url():
    source = """
import socket, uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
server = MCPServer("headers")
@server.tool()
def headers(context: Context) -> dict[str, str]:
    return dict(context.request_context.request.headers)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
"""
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        finally:
            server.kill()


def test_a_remote_server_gets_the_headers_that_codex_would_send(hookhost, echoing_url):
    entry = {
        "url": echoing_url,
        "bearer_token_env_var": "T",
        "http_headers": {"X-Literal": "a: ${T}", "X-Odd": "${1} $${T}"},
        "env_http_headers": {"X-Set": "SET", "X-Unset": "UNSET"},
    }
    save("codex", {"remote": entry})
    hookhost("install codex --adopt")
    assert {"T", "SET", "UNSET"} <= set(load("codex")["remote"]["env_vars"])
    with start(load("codex")["remote"], T="token", SET="set") as wire:
        sent = wire.call("headers")["structuredContent"]
    wanted = {"authorization": "Bearer token", "x-literal": "a: ${T}", "x-set": "set"}
    assert sent.items() >= wanted.items() and "x-unset" not in sent
    assert sent["x-odd"] == "${1} $${T}"


@pytest.mark.parametrize("value", ["a${PRIVATE}b", "${UNSET} $${PRIVATE} ${A:?b} ${1}"])
def test_what_the_client_hands_over_is_not_expanded_again(hookhost, echoing_url, value):
    entry = {"type": "http", "url": echoing_url + "?a=${UNSET}", "headers": {"X-Key": value}}
    save("claude-code", {"remote": entry})
    hookhost("install claude-code --adopt")
    with start(load("claude-code")["remote"], PRIVATE="private") as wire:
        assert wire.call("headers")["structuredContent"]["x-key"] == value


@pytest.mark.parametrize("name", ["PGPASSWORD", "PGHOST", "TZ", "PYTHONWARNINGS", "UserProfile"])
def test_a_servers_variables_do_not_steer_hookhost(hookhost, name):
    Path(".env").write_bytes(codecs.BOM_UTF8 + f"export {name}=1\r\nA=2\r\n".encode())
    by_file = {"command": "x", "envFile": "${workspaceFolder}/.env"}
    save("cursor", {"own": {"command": "x", "env": {name: "1"}}, "by file": by_file})
    assert f"its envFile sets {name}" in hookhost("install cursor --adopt").out
    env = load("cursor")["own"]["env"]
    assert name not in env and env[f"HOOKHOST_ADOPTED_ENV_{name}"] == "1"
    assert load("cursor")["by file"] == by_file
