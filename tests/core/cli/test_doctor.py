"""`hookhost doctor`, run as a person would run it."""

import json
import sqlite3

import pytest

from support import run

HELLO = '[commands.hello]\nargv = ["echo", "hello"]\n'
GUARD = """
    from hookhost import hookimpl

    @hookimpl
    def guarded_tools():
        return ["helo", "deploy_*"]
"""


@pytest.fixture(autouse=True)
def no_clients(tmp_path, monkeypatch):
    """Doctor also checks the clients that it finds in the home folder."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)


def doctor(*args, exits, **options):
    """The messages by check and status. Whatever is not ok must come with a fix."""
    done = run("doctor", "--json", *args, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    found = {}
    for finding in json.loads(done.stdout):
        assert finding["status"] == "ok" or finding["fix"], finding
        key = finding["check"], finding["status"]
        found[key] = f"{found.get(key, '')}{finding['message']}\n"
    return found


def test_a_sound_setup_passes_and_is_left_as_it_was(tmp_path, home):
    (tmp_path / "other.toml").write_text(HELLO + '[host]\ndisable = ["sentient"]')
    found = doctor("--config", "other.toml", exits=0, cwd=tmp_path)
    assert {status for _, status in found} == {"ok"}
    assert {"config", "plugins", "store", "audit", "commands"} < {check for check, _ in found}
    assert "listed 1 tool" in found["handshake", "ok"]
    assert not list(home.iterdir())


def test_the_http_table_is_checked(config):
    config(HELLO + "[host.http]\nmax_sesions = 1")
    found = doctor(exits=1)
    assert "Did you mean 'max_sessions'" in found["config", "problem"]
    assert ("handshake", "ok") in found


def test_every_fault_is_found_in_one_run(config, install_plugin):
    config('[commands.gone]\nargv = ["no-such-program"]\n[acme]\n[ratelimit]\nrulez = []')
    hook = "from hookhost import hookimpl\n@hookimpl\ndef {}(): {}"
    install_plugin("unimportable", "print('noise')\nimport no_such_module")
    install_plugin("misspelt", hook.format("check_cal", "pass"))
    for name in ("start", "register_tools", "check_health"):
        install_plugin(f"bad_{name}", hook.format(name, "raise OSError('broke')"))
    install_plugin("odd", hook.format("check_health", "return ['fine']"))
    install_plugin("guard", GUARD)
    found = doctor(exits=1)
    assert "'acme'" in found["plugins", "problem"]
    assert "Did you mean 'rules'" in found["ratelimit", "problem"]
    assert "no_such_module" in found["unimportable", "problem"]
    assert "check_call" in found["misspelt", "problem"]
    for name in ("start", "register_tools", "check_health"):
        assert "broke" in found[f"bad_{name}", "problem"]
    assert "list of Finding" in found["odd", "problem"]
    assert "no-such-program" in found["commands", "problem"]
    assert "helo" in found["rules", "warning"], "a broken plugin might have had that tool"
    assert ("store", "ok") in found and ("handshake", "warning") in found


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[host", "not valid TOML"),
        ("[host]\nactr = 'x'", "Did you mean 'actor'"),
        ("[host]\nstore = 'mysql://db'", "postgresql://"),
    ],
)
def test_plugins_are_checked_though_the_config_is_broken(config, install_plugin, text, said):
    config(text)
    install_plugin("unimportable", "import no_such_module")
    found = doctor(exits=1)
    assert said in found["config", "problem"]
    assert ("unimportable", "problem") in found
    assert ("store", "ok") not in found


def test_a_packages_own_check_runs_though_the_config_is_broken(config, install_plugin):
    config("[host")
    source = """
        from hookhost import Finding

        async def check(host):
            return [Finding("ok", f"The host is {host}.")]
    """
    install_plugin("vpn", source, attribute="check", group="hookhost.doctor")
    install_plugin("faulty", "", attribute="check", group="hookhost.doctor")
    found = doctor(exits=1)
    assert found["vpn", "ok"] == "The host is None.\n" and ("faulty", "problem") in found


def test_rules_and_schemas(config, install_plugin):
    config(HELLO)
    install_plugin("guard", GUARD)
    source = """
        from hookhost import Tool, hookimpl

        @hookimpl
        def register_tools():
            either = {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
            return [Tool("either", print, input_schema=either)]
    """
    install_plugin("union", source)
    found = doctor(exits=1)
    assert "Did you mean 'hello'" in found["rules", "problem"]
    assert "deploy_*" in found["rules", "warning"]
    assert "either" in found["tools", "warning"] and "hello" not in found["tools", "warning"]


def test_the_handshake_is_real(install_plugin):
    source = """
        import sys
        from hookhost import hookimpl

        @hookimpl
        def start():
            if "serve" in sys.argv:
                raise OSError("only when serving")
    """
    install_plugin("moody", source, group="hookhost.optional")
    assert "only when serving" in doctor("--enable", "moody", exits=1)["handshake", "problem"]


def test_a_working_store_takes_writes(config, store_location):
    config(f"{HELLO}[host]\nstore = '{store_location}'")
    assert run("call", "hello").returncode == 0
    assert "takes writes" in doctor(exits=0)["store", "ok"]


def test_faults_of_the_store(config, home):
    config("[acme]")  # Spares each run the handshake.
    store = home / "hookhost.db"
    assert ("store", "warning") in doctor(exits=1, env={"HOOKHOST_DEV": "1"})
    store.write_text("not a database" * 100)
    assert "corrupt" in doctor(exits=1)["store", "problem"]
    below = {"HOOKHOST_RECEIPT_DB": str(store / "below.db")}
    assert "cannot be made" in doctor(exits=1, env=below)["store", "problem"]

    store.unlink()
    database = sqlite3.connect(store)
    database.executescript("PRAGMA page_size = 4096; CREATE TABLE other (a)")
    database.close()
    store.chmod(0o644)
    assert "other users" in doctor(exits=1)["store", "warning"]
    with store.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 4096)
    assert ("store", "problem") in doctor(exits=1)


def test_the_text_shows_each_fix_and_cannot_steer_a_terminal(config, install_plugin):
    config("[acme]")
    source = """
        from hookhost import Finding, hookimpl

        @hookimpl
        def check_health():
            yield Finding("problem", "Key \\x1b[2J lost.", "Restore it.")
    """
    install_plugin("vault", source)
    done = run("doctor")
    assert r"problem vault Key \x1b[2J lost. Fix: Restore it." in " ".join(done.stdout.split())
