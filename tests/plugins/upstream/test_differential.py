"""Public servers give the same answer to every method, directly and through an adopted entry.

`comparable` takes out the differences that docs/reference/upstream.md lists, and no others.
"""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import pydantic
import pytest
from mcp import Client, MCPError

from support import ERAS, sdk_client
from support.upstreams import adopted, peer, until

pytestmark = [
    pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"),
    pytest.mark.slow,
]
LISTS = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
LABEL = re.compile(
    r"The upstream server 'server' asks \(this is not a hookhost approval\):\n> |"
    r"This request comes from the upstream server 'server'\.\n\n"
)
TIME_OF_DAY = re.compile(r"\d+:\d\d:\d\d\s[AP]M")
ENVELOPE = ("resultType", "ttlMs", "cacheScope", types.SERVER_INFO_META_KEY)


class Raw(pydantic.BaseModel, extra="allow"):
    pass


def comparable(value):
    if isinstance(value, pydantic.BaseModel):
        value = value.model_dump(by_alias=True, mode="json", exclude_none=True)
    if isinstance(value, str):
        return TIME_OF_DAY.sub("", LABEL.sub("", value))
    if isinstance(value, list | tuple):
        only_as_task = {"taskSupport": "required"}
        kept = [v for v in value if not isinstance(v, dict) or v.get("execution") != only_as_task]
        return list(map(comparable, kept))
    if not isinstance(value, dict):
        return value
    ours = [key for key in value if key.startswith("hookhost/") or key in ENVELOPE]
    kept = {key: comparable(item) for key, item in value.items() if key not in ours}
    empty = {"_meta": {}, "data": {}, "isError": False}
    return {key: item for key, item in kept.items() if key not in empty or item != empty[key]}


def call(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


class Observer:
    """A client that can do everything, and keeps all that it is told and asked."""

    def __init__(self, root):
        self.asked, self.updated, self.root = [], [], root
        self.options = {
            "elicitation_callback": self.elicit,
            "sampling_callback": self.sample,
            "list_roots_callback": self.list_roots,
            "message_handler": self.hear,
        }

    async def elicit(self, context, params):
        self.asked.append(params.model_copy(update={"meta": None, "elicitation_id": None}))
        content = {"name": "ops-lead"} if params.mode == "form" else None
        return types.ElicitResult(action="accept", content=content)

    async def sample(self, context, params):
        self.asked.append(params)
        text = types.TextContent(text="Blue.")
        return types.CreateMessageResult(role="assistant", content=text, model="scripted")

    async def list_roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=self.root.as_uri(), name="project")])

    async def hear(self, message):
        if isinstance(message, types.ResourceUpdatedNotification):
            self.updated.append(message.params.uri)

    async def ask(self, client, method, params):
        """A call goes through the client, which answers the modern era's questions."""
        reports = []

        async def progress(*report):
            reports.append(report)

        try:
            if method == "tools/call":
                return await client.call_tool(**params, progress_callback=progress), reports
            if method == "resources/read":
                return await client.read_resource(**params)
            if method == "prompts/get":
                return await client.get_prompt(**params)
            request = types.Request[dict, str](method=method, params=params)
            return await client.session.send_request(request, Raw)
        except MCPError as error:
            return error.error

    async def observe(self, connection, requests, ready=None):
        async with connection as client:
            while ready and ready[1] not in str(await self.ask(client, *ready[0])):
                await asyncio.sleep(0.02)
            declared = comparable(client.session.server_capabilities)
            seen = {
                "server": client.session.server_info,
                "instructions": client.session.instructions,
                "features": sorted(declared.keys() - {"tasks", "experimental", "extensions"}),
                "subscribe": declared.get("resources", {}).get("subscribe", False),
            }
            for number, request in enumerate([*((method, {}) for method in LISTS), *requests]):
                seen[f"{number} {request[0]}"] = await self.ask(client, *request)
                if request == call("toggle-subscriber-updates"):
                    seen["updated"] = (await until(lambda: self.updated))[0]
        return comparable(seen | {"asked": self.asked})


async def compare(era, root, command, requests, *, ready=None, reset=lambda: None):
    """The servers speak only the handshake era, so a modern client is compared with that."""
    direct, through = Observer(root), Observer(root)
    connection = sdk_client("handshake", *command[1:], command=command[0], **direct.options)
    expected = await direct.observe(connection, requests, ready)
    reset()
    got = await through.observe(sdk_client(era, *adopted(command), **through.options), requests)
    if era == "modern":  # That era has no such field.
        for tool in expected["0 tools/list"]["tools"]:
            del tool["execution"]
    assert got == expected
    return json.dumps(expected, ensure_ascii=False)


@pytest.mark.parametrize("era", ERAS)
async def test_everything(era, tmp_path):
    document = {"uri": "demo://resource/static/document/architecture.md"}
    template = {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}
    team = {"type": "ref/prompt", "name": "completable-prompt"}
    requests = [
        call("echo", message="café ✓"),
        call("get-tiny-image"),
        call("get-annotated-message", messageType="error", includeImage=True),
        call("get-resource-links", count=2),
        call("get-resource-reference"),
        call("get-structured-content", location="Chicago"),
        call("trigger-long-running-operation", duration=0.1, steps=2),
        call("trigger-elicitation-request"),
        call("trigger-url-elicitation", url="https://example.com/pay", elicitationId="one"),
        call("trigger-sampling-request", prompt="Which colour?"),
        call("get-roots-list"),
        ("resources/read", document),
        ("resources/read", {"uri": "demo://resource/dynamic/text/7"}),
        ("resources/read", {"uri": "demo://missing"}),
        ("prompts/get", {"name": "simple-prompt"}),
        ("prompts/get", {"name": "args-prompt", "arguments": {"city": "Köln"}}),
        ("prompts/get", {"name": "args-prompt", "arguments": {}}),
        (
            "prompts/get",
            {"name": "resource-prompt", "arguments": {"resourceType": "Text", "resourceId": "1"}},
        ),
        ("completion/complete", {"ref": team, "argument": {"name": "department", "value": "E"}}),
        (
            "completion/complete",
            {
                "ref": team,
                "argument": {"name": "name", "value": ""},
                "context": {"arguments": {"department": "Sales"}},
            },
        ),
        (
            "completion/complete",
            {"ref": template, "argument": {"name": "resourceId", "value": "3"}},
        ),
    ]
    if era == "handshake":
        requests += [
            ("ping", {}),
            ("logging/setLevel", {"level": "error"}),
            ("resources/subscribe", document),
            call("toggle-subscriber-updates"),
            ("resources/unsubscribe", document),
        ]
    ready = ("tools/list", {}), "get-roots-list"
    seen = await compare(era, tmp_path, [peer("everything")], requests, ready=ready)
    for proof in ("Engineering", "Köln", "Blue.", "ops-lead", "example.com/pay", tmp_path.as_uri()):
        assert proof in seen


async def test_filesystem(tmp_path):
    (project := tmp_path / "my projèct").mkdir()
    (tmp_path / "diary.txt").write_text("private")
    requests = [
        call("read_text_file", path=str(tmp_path / "diary.txt")),
        call("write_file", path="a.txt", content="one\ntwo\n"),
        call("edit_file", path="a.txt", edits=[{"oldText": "one", "newText": "1"}]),
        call("read_multiple_files", paths=["a.txt", "missing"]),
        call("search_files", path=".", pattern="*.txt"),
        call("directory_tree", path="."),
        call("list_allowed_directories"),
    ]
    ready = requests[-1], "projèct"  # Directly, a quick call would still find the wider folder.
    seen = await compare(
        "handshake", project, [peer("filesystem"), tmp_path], requests, ready=ready
    )
    assert "Access denied" in seen and "private" not in seen and "1\\ntwo" in seen


async def test_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORY_FILE_PATH", str(graph := tmp_path / "graph.jsonl"))
    shop = {"name": "shop", "entityType": "project", "observations": ["uses uv"]}
    requests = [
        call("create_entities", entities=[shop]),
        call("add_observations", observations=[{"entityName": "none", "contents": []}]),
        call("search_nodes", query="uv"),
        call("read_graph"),
        ("resources/read", {"uri": "memory://knowledge-graph"}),
    ]
    seen = await compare("handshake", tmp_path, [peer("memory")], requests, reset=graph.unlink)
    assert "uses uv" in seen and "uses uv" in graph.read_text()


async def test_git(tmp_path, monkeypatch):
    (repo := tmp_path / "repo").mkdir()
    monkeypatch.chdir(repo)
    (repo / "a.txt").write_text("one\n")
    git = ["git", "-c", "user.name=ops-lead", "-c", "user.email=ops-lead@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    (repo / "a.txt").write_text("two\n")
    requests = [call(f"git_{what}", repo_path=".") for what in ("status", "log", "diff_unstaged")]
    requests.append(call("git_show", repo_path=".", revision="missing"))
    requests.append(call("git_status", repo_path=str(tmp_path)))
    assert "+two" in await compare("handshake", repo, [peer("git"), "--repository", "."], requests)


@pytest.fixture(scope="module")
def fastmcp_url():
    pytest.importorskip("fastmcp")
    command = [sys.executable, Path(__file__).with_name("fastmcp_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


@pytest.mark.parametrize("era", ERAS)
async def test_fastmcp_over_http(era, fastmcp_url, tmp_path, monkeypatch):
    requests = [
        call("pages.update", page={"title": "Köln"}, link="https://example.com/wiki/Köln"),
        call("count"),
        call("fail"),
        *(
            ("resources/read", {"uri": f"wiki://{path}"})
            for path in ("home", "logo", "pages/a", "no")
        ),
        ("prompts/get", {"name": "review", "arguments": {"title": "Köln"}}),
        ("prompts/get", {"name": "review"}),
    ]
    direct, through = Observer(tmp_path), Observer(tmp_path)
    mode = "legacy" if era == "handshake" else "auto"
    expected = await direct.observe(Client(fastmcp_url, mode=mode, **direct.options), requests)
    monkeypatch.setenv("HOOKHOST_ADOPTED_URL", fastmcp_url)
    entry = sdk_client(era, "--adopted=server", **through.options)
    assert await through.observe(entry, requests) == expected
    assert expected["4 tools/call"][0]["structuredContent"]["given"] == ["title"]
