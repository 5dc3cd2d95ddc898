"""The config file, and the typed settings that come from it."""

import pytest

from hookhost import HookhostError, Host
from hookhost.testing import make_host
from support.acme import Acme, Rule, Settings


def settings():
    return Host.load(plugins=[Acme]).plugins["acme"].settings


def test_settings_are_typed_with_paths_and_variables(config, home, monkeypatch):
    monkeypatch.setenv("WHO", 'the "${team}"')
    config("[acme]\ngreeting = 'hi ${WHO} $${WHO}'\nfile = 'a.txt'\n[[acme.rules]]\ntools = ['a']")
    assert settings() == Settings(
        greeting='hi the "${team}" ${WHO}', file=home / "a.txt", rules=(Rule(["a"]),)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[acme]\ngreting = 'a'", "acme.greting. Did you mean 'greeting'?"),
        ("[acme]\nstrict = 'false'", "acme.strict must be true or false"),
        ("[acme]\nretries = true", "acme.retries must be a whole number"),
        ("[acme]\nretries = -1", "acme: retries cannot be negative"),
        ("[acme]\nmode = 'maybe'", "one of 'on', 'off'"),
        ("[[acme.rules]]", "acme.rules[0] needs the key 'tools'"),
        ("[[acme.rules]]\ntools = 'a'", "acme.rules[0].tools must be a list"),
        ("[acme]\ngreeting = '${NOT_SET_ANYWHERE}'", "NOT_SET_ANYWHERE"),
        ("[acmee]", "Did you mean 'acme'?"),
        ("[required_by_org]", "not installed"),
        ("[acme]\n[host]\ndisable = ['acme']", "both required"),
        ("[host]\ndisable = ['acm']", "Did you mean 'acme'?"),
        ("[host]\nhook_timeout = 0", "above 0"),
        ("[host]\nhook_timeout = nan", "above 0"),
        ("[host]\nactor = ''", "actor must be"),
        ("actor = 'a'", "must be a table"),
        ("[host\n", "line 1"),
        ('[host]\nstore = "C:\\Users\\a.db"', "single quotes"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**23, "over 4 MiB"),
    ],
    ids=range(20),
)
def test_a_mistake_in_the_config_is_named(config, text, cause):
    config(text)
    with pytest.raises(HookhostError) as raised:
        settings()
    assert cause in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(config, encoding):
    config("").write_bytes('[acme]\r\ngreeting = """café\r\nau lait"""\r\n'.encode(encoding))
    assert settings().greeting == "café\nau lait"


def test_a_config_in_a_legacy_encoding_names_the_line(config):
    config("").write_bytes("[acme]\ngreeting = 'café'".encode("cp1252"))
    with pytest.raises(HookhostError, match="line 2, is not UTF-8"):
        settings()


def test_the_config_is_the_named_one_then_the_variable_then_the_users(config, home, monkeypatch):
    config("[host]\nactor = 'user'")
    for name in ("variable", "named"):
        (home / name).write_text(f"[host]\nactor = '{name}'")
    assert Host.load().actor == "user"
    monkeypatch.setenv("HOOKHOST_CONFIG", str(home / "variable"))
    assert (Host.load().actor, Host.load(home / "named").actor) == ("variable", "named")
    (home / "variable").unlink()
    with pytest.raises(HookhostError, match="Cannot read the config"):
        Host.load()


def test_the_config_can_forbid_development_mode(monkeypatch):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    assert Host.load().store.in_memory
    with pytest.raises(HookhostError, match="allow_dev"):
        Host.load({"host": {"allow_dev": False}})


def test_the_variable_overrides_a_store_in_memory_except_in_a_test_host(home, monkeypatch):
    monkeypatch.setenv("HOOKHOST_RECEIPT_DB", str(home / "live.db"))
    assert Host(config={"host": {"store": ":memory:"}}).store.path == home / "live.db"
    assert make_host().store.in_memory
