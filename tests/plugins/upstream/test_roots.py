"""A server has the client's roots before any call runs, and never another client's."""

import json

import mcp_types as types
import pytest

from support import ERAS, Wire, run, sdk_client
from support.audit import sql
from support.http import http_client, serve
from support.policies import ALL
from support.upstreams import adopted, peer, proxy

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
ASK = {"do": "ask", "method": "roots/list", "params": {}}


def giving(folders):
    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=each.as_uri()) for each in folders])

    return {"list_roots_callback": list_roots}


@pytest.fixture
def tree(tmp_path):
    for name in ("first", "second", "second/docs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
    return tmp_path


def filesystem(name, folder, more=""):
    command = json.dumps([peer("filesystem"), str(folder)])
    return f"[upstream.{name}]\nstart_timeout = 90\ncommand = {command}\n{more}\n"


async def read(client, path, server="fs"):
    return (await client.call_tool(f"{server}_read_text_file", {"path": str(path)})).content[0].text


@pytest.mark.parametrize("era", ERAS)
async def test_the_server_and_the_rules_both_follow_the_roots(era, config, tree):
    rule = 'forbid (principal, action == Action::"read", resource) when {{ {} }};'
    elsewhere = rule.format('resource.project_path == "" && resource.name == "b.txt"')
    path = config(filesystem("fs", tree) + '[policy]\nfiles = ["org.cedar"]')
    docs = rule.format('resource.path like "*/second/docs/*"')
    path.with_name("org.cedar").write_text(ALL + elsewhere + docs)
    roots = [tree / "first"]
    async with sdk_client(era, **giving(roots)) as client:
        assert "Access denied" in await read(client, tree / "second/a.txt")
        assert await read(client, "a.txt") == "first"
        assert "ENOENT" in await read(client, "b.txt")
        roots[0] = tree / "second"
        if era == "handshake":
            await client.send_roots_list_changed()
        assert "Access denied" in await read(client, tree / "first/a.txt")
        assert await read(client, "a.txt") == "second"
        assert "Forbidden" in await read(client, "docs/a.txt")
        assert "Forbidden" in await read(client, tree / "first/b.txt")


async def test_roots_do_not_open_up_what_the_config_confines(config, tree):
    config(
        filesystem("fs", tree / "second/docs") + filesystem("own", tree / "first", "roots = false")
    )
    async with sdk_client("handshake", **giving([tree / "second"])) as client:
        assert "Access denied" in await read(client, tree / "second/a.txt")
        assert await read(client, "a.txt") == "second/docs"
        assert await read(client, "a.txt", "own") == "first"


async def test_a_root_beside_the_folders_of_the_config_opens_nothing(config, tree):
    config(filesystem("fs", tree / "first"))
    async with sdk_client("handshake", **giving([tree / "second"])) as client:
        assert "Access denied" in await read(client, tree / "second/a.txt")
        assert await read(client, "a.txt") == "first"


async def test_a_port_of_the_filesystem_server_gets_no_more_than_its_folders(rogue, config, tree):
    server = rogue(name="Rust-Filesystem")
    command = [*server.table["command"], str(tree / "first")]
    config(f"[upstream.fs]\ncommand = {json.dumps(command)}")
    async with sdk_client("handshake", **giving([tree / "first", tree / "second"])) as client:
        result = await client.call_tool("fs_act", ASK)
    assert json.loads(result.content[0].text) == {"roots": [{"uri": (tree / "first").as_uri()}]}


def pin_as_the_first_release():
    assert run("tools").returncode == 0
    sql("DELETE FROM upstream_pins WHERE tool = ''")


async def test_an_upgrade_gives_roots_only_to_a_server_that_is_new_or_set_to(rogue, config, tree):
    old = rogue().toml("old") + rogue().toml("set") + "\nroots = true\n"
    config(old)
    pin_as_the_first_release()
    config(old + rogue().toml("new"))
    given = [{"uri": tree.as_uri()}]
    for _start in range(2):
        async with sdk_client("handshake", **giving([tree])) as client:
            for name, roots in {"old": [], "set": given, "new": given}.items():
                result = await client.call_tool(f"{name}_act", ASK)
                assert json.loads(result.content[0].text) == {"roots": roots}, name


async def test_after_an_upgrade_roots_only_narrow_a_filesystem_server(config, tree):
    bare = f"[upstream.bare]\nstart_timeout = 90\ncommand = {json.dumps([peer('filesystem')])}\n"
    config(filesystem("fs", tree) + bare)
    pin_as_the_first_release()
    async with sdk_client("handshake", **giving([tree / "first"])) as client:
        assert await read(client, "a.txt") == "first"
        assert "Access denied" in await read(client, tree / "second/a.txt")
        assert "Access denied" in await read(client, tree / "first/a.txt", "bare")


async def test_a_filesystem_server_that_cannot_find_the_roots_keeps_its_folders(tree, monkeypatch):
    """As in a container: hookhost sees the folder, and the server does not."""
    monkeypatch.setattr("hookhost_upstream._roots._TAKE_UP_SECONDS", 0.1)
    monkeypatch.setattr("hookhost_upstream._paths.real_folders", lambda roots: ["/elsewhere"])

    class OnlyClient:
        is_modern, log_level = False, None

        async def request(self, method, params):
            return {"roots": [{"uri": (tree / "gone").as_uri()}]}

    host = proxy(fs={"command": [peer("filesystem"), str(tree / "first")], "start_timeout": 90})
    host.peer = OnlyClient()
    host.peer.capabilities = {"roots": {}}
    async with host:
        assert (await host.call("fs_read_text_file", {"path": "a.txt"})).text == "first"


@pytest.mark.parametrize("era", ERAS)
async def test_a_server_of_either_era_can_ask_during_a_call(era, rogue, config, tree):
    config("".join(rogue(era=theirs).toml(theirs) for theirs in ERAS))
    async with sdk_client(era, **giving([tree])) as client:
        for theirs in ERAS:
            result = await client.call_tool(f"{theirs}_act", ASK)
            assert json.loads(result.content[0].text) == {"roots": [{"uri": tree.as_uri()}]}


async def test_a_server_may_want_roots_before_it_lists_its_tools(rogue, tree):
    server = rogue(list="after roots")
    async with sdk_client(
        "handshake", *adopted(server.table["command"]), **giving([tree])
    ) as client:
        assert not (await client.call_tool("act")).is_error


def test_a_client_that_never_gives_its_roots_holds_up_no_call_for_good(rogue, install_plugin):
    install_plugin(
        "impatient",
        """
        from hookhost import hookimpl
        from hookhost._doors import only_client
        only_client._ROOTS_SECONDS = 0.1

        @hookimpl
        async def check_call(call):
            assert await call.roots() == ()
        """,
    )
    server = rogue()
    with Wire(*adopted(server.table["command"]), era="modern") as wire:  # No handshake yet.
        wire._meta, hello = {}, {"name": "wire", "version": "1"}
        wire.request(
            "initialize", protocolVersion="2025-11-25", capabilities={"roots": {}}, clientInfo=hello
        )
        assert not wire.call("act")["isError"]
        assert "has not given" in wire.call("act", ASK)["content"][0]["text"]


@pytest.mark.parametrize("theirs", ERAS)
async def test_a_server_that_callers_share_gets_nobodys_roots(rogue, tree, theirs):
    server = rogue(era=theirs)
    async with (
        serve(proxy(rogue=server), auth=False) as url,
        http_client("handshake", url, **giving([tree])) as client,
    ):
        result = await client.call_tool("rogue_act", ASK)
    assert json.loads(result.content[0].text) == {"roots": []}
    assert '"listChanged"' not in (server.folder / "received.jsonl").read_text()
