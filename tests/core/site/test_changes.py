"""Each change of a policy or a config is on record, once."""

import hashlib

from hookhost import Host
from hookhost.testing import stub_tool
from support import run
from support.audit import command
from support.policies import ALL, forbid
from support.sites import records

MINE = "[policy]\nfiles = ['mine.cedar']\n"


async def after_a_call(type, config=None):
    """The records of a type, as a new host has them after its first call."""
    async with Host.load(config, plugins=[stub_tool("work")]) as host:
        await host.call("work")
        return await records(host, type)


async def test_a_policy_is_on_record_before_the_first_call_that_names_it(
    site, config, home, store_location
):
    site("[policy]\nfiles = ['site.cedar']", ALL + forbid("false", f'@reason("{"é" * 2**17}")'))
    config(f"{MINE}[host]\nstore = '{store_location}'")
    for text in ALL, ALL, ALL + forbid("false"), ALL, ALL + "// Only a comment.":
        (home / "mine.cedar").write_text(text)
        found = await after_a_call("policy.changed")
    assert [(r["data"]["set"], r["data"].get("part")) for r in found] == [
        *[("site_policy", part) for part in (0, 1)],
        *[("policy", None)] * 3,
    ]
    first = (await after_a_call("intent"))[0]
    for name, parts in ("site_policy", found[:2]), ("policy", found[2:3]):
        text = "".join(record["data"]["text"] for record in parts)
        digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        assert first["notes"][name]["digest"] == parts[0]["data"]["digest"] == digest
        assert parts[-1]["position"] < first["position"]
    [file, _] = found[-1]["data"]["files"]
    assert (file["path"], file["owner"]) == (str(home / "mine.cedar"), home.owner())


async def test_a_config_that_changed_while_nothing_ran(site, config):
    counts = []
    for text in "# a", "# a", "# b", "# b", "# a":
        config(text)
        counts.append(len(await after_a_call("config.changed")))
    assert counts == [0, 0, 1, 1, 2]
    path = site("# A site arrives.")
    assert (await after_a_call("config.changed"))[-1]["data"]["sites"][0]["path"] == str(path)
    path.unlink()
    *_, gone = found = await after_a_call("config.changed")
    assert len(found) == 4 and "sites" not in gone["data"]


async def test_an_edit_that_a_server_recorded_is_not_recorded_again(config):
    async with Host.load(plugins=[stub_tool("work")], follow=True) as host:
        await host.call("work")
        config("[screen]")
        await host.call("work")
        assert len(await records(host, "config.reloaded")) == 1
    assert await after_a_call("config.changed") == []


async def test_configs_that_take_turns_on_a_store_do_not_fill_the_log(site, home, monkeypatch):
    for name in "ab":
        (home / f"{name}.toml").write_text(f"# {name}")
    counts = []
    for name in "abababab":  # Each is a second site, so both are versions of one config.
        monkeypatch.setenv("HOOKHOST_SITE", str(home / f"{name}.toml"))
        counts.append(len(await after_a_call("config.changed")))
    assert counts == [1, 2, 3, 3, 3, 3, 3, 3]


def test_a_command_needs_only_the_variables_that_it_uses(config, home):
    config("[audit]\nkey_file = '${CREDENTIALS_DIRECTORY}/log.key'\n[commands.hi]\nargv = ['true']")
    unit = {"CREDENTIALS_DIRECTORY": str(home)}
    assert command("key", "generate", home / "log.key").returncode == 0
    assert run("call", "hi", env=unit).returncode == 0
    for words in ["log"], ["tools"], ["approvals"], ["token", "list"], ["freeze", "--list"]:
        assert (done := command(*words)).returncode == 0, done.stderr
    for done in command("call", "hi"), run("serve"):
        assert done.returncode == 2
        assert "variable CREDENTIALS_DIRECTORY, which is not set" in done.stderr
