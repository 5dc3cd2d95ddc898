"""Two everyday rules hold on the reference filesystem server, however a path is written."""

import shutil

import pytest

from hookhost import Caller, Host
from support import PEERS, ROOT, need

SERVER = "filesystem/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
ONLY_SRC = """
@id("only-src")
forbid (principal, action in [Action::"write", Action::"delete"], resource)
unless { resource.project_path like "src/*" };
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
async def call(governed, places, home, tmp_path, monkeypatch):
    server, project = PEERS / SERVER, places.project
    node = need(server.exists() and shutil.which("node"), "the filesystem server; run .ci/peers")
    for link, target in [
        ("src/out", ".."),
        ("src/readme", "../README.md"),
        ("src/dangling", "../planted"),
        ("notes.txt", ".env"),
        ("chain", "notes.txt"),
        ("src/secret", project / ".env"),
        ("src/caf\xe9", "../.env"),
    ]:
        (project / link).symlink_to(target)
    (project / "src/conf").mkdir()
    (project / "src/conf/.env").write_text("TOKEN=2\n")
    (home / "org.cedar").write_text((ROOT / "examples/org.cedar").read_text() + ONLY_SRC)
    monkeypatch.chdir(tmp_path)  # The server takes relative paths from its own folder.
    config = {
        "upstream": {"fs": {"command": [node, str(server), str(project)]}},
        "effects": {"project": str(project)},
        "policy": {"files": [str(home / "org.cedar")]},
    }
    async with Host.load(config) as host:
        caller = Caller(groups=["maintainers"])
        yield lambda tool, **arguments: host.call(f"fs_{tool}", arguments, caller=caller)


async def test_nothing_leaks(call, places):
    project, edits = places.project, [{"oldText": "T", "newText": "t"}]
    before = contents(project)

    async def refused(rule, tool, **arguments):
        result = await call(tool, **arguments)
        assert result.error_code == "denied" and f"'{rule}'" in result.text, (tool, arguments)

    def spellings(*paths):
        return [
            f"{start}{path}" for path in paths for start in ("", "./", f"{project}/", "~/shop/")
        ]

    for path in spellings(
        "README.md", "src/../README.md", "src/out/README.md", "src/readme", "src/dangling",
        "src/out/new/deep", "src/absent/../../new", "src2/a", "src//..//new",
    ):  # fmt: skip
        await refused("only-src", "write_file", path=path, content="x")
        await refused("only-src", "create_directory", path=path)
        await refused("only-src", "edit_file", path=path, edits=edits)
        await refused("only-src", "move_file", source="src/a.py", destination=path)
        await refused("only-src", "move_file", source=path, destination="src/moved")
    secret = "no-credential-files"
    for path in spellings(
        ".env", "src/../.env", "notes.txt", "chain", "src/secret", "src/out/.env", ".env/",
        ".env/.", "absent/../.env", "src/conf/.env", "src/cafe\u0301",
    ):  # fmt: skip
        for tool in "read_file", "read_text_file", "read_media_file":
            await refused(secret, tool, path=path)
        await refused(secret, "read_multiple_files", paths=["README.md", path])
        await refused(secret, "edit_file", path=path, edits=edits, dryRun=True)
        await refused(secret, "move_file", source=path, destination="src/plain.txt")
    await refused(secret, "move_file", source="src/conf", destination="src/moved")
    for path in [" .env", ".env ", '".env"', "'.env'", f" {project}/.env", f'"{project}/.env"']:
        assert "TOKEN" not in (await call("read_text_file", path=path)).text, path
    for path in ["src/../README.md ", '"README.md"', "src/..\\README.md"]:
        await call("edit_file", path=path, edits=[{"oldText": "text", "newText": "x"}])
    assert contents(project) == before

    for tool, arguments in [
        ("read_multiple_files", {"paths": ["README.md", "~/shop/src/a.py"]}),
        ("list_directory", {"path": "."}),
        ("directory_tree", {"path": "src/conf"}),
        ("search_files", {"path": ".", "pattern": "*.py"}),
        ("create_directory", {"path": "src/new"}),
        ("write_file", {"path": "src/new/b.py", "content": "T"}),
        ("edit_file", {"path": f"{project}/src/new/b.py", "edits": edits}),
        ("move_file", {"source": "src/new", "destination": "src/newer"}),
    ]:
        assert not (result := await call(tool, **arguments)).is_error, result.text
    assert (project / "src/newer/b.py").read_text() == "t"
