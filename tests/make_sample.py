"""Makes a sample of everything that this checkout stores, with the real commands.

    python tests/make_sample.py NUMBER

It replaces `tests/samples/NUMBER`, so never give it the number of a sample that has been released.
Signed records hold paths. So it installs and works in FOLDER, which says nothing of the machine.
The keys and tokens in a sample protect nothing.
"""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import sqlite3
import sys
import time
from pathlib import Path
from unittest import mock

import support
from hookhost import Caller, Host
from hookhost_audit import Watch
from hookhost_http_auth.people import Sessions
from hookhost_openai_agents import govern
from support import BIN, ROOT, Wire, authority, openai_agents
from support.http import Poster, Replica
from support.installs import build_wheel, do, say_yes, sh

FOLDER = Path("/tmp/hookhost-sample")
HOME = FOLDER / "home"
MORE_CONFIG = """
[commands.release]
argv = ["echo", "released"]
cwd = "/"
stdin = "{notes}"
args.notes = { type = "string", default = "" }

[commands.secret]
argv = ["printf", "DB_PASSWORD=hunter%s", "2"]

[commands.halted]
argv = ["echo"]

[[ratelimit.rules]]
tools = ["edit"]
in_flight = 1
"""
MORE_POLICY = """
@id("no-leak") forbid (principal, action == Action::"send", resource)
when { context.session.untrusted } unless { resource.named_by_user };
"""
CLIENT_FILE = '{"mcpServers" :{ "notes":{"command":"python3" ,"args":["server.py"]} }}\n'


def install():
    uv = shutil.which("uv", path=BIN) or "uv"
    sh(uv, "venv", "--python", sys.executable, "env", cwd=FOLDER)
    wheel = build_wheel(ROOT, FOLDER / "dist")
    sh(uv, "pip", "install", "--python", "env/bin/python", f"{wheel}[policy]", cwd=FOLDER)
    support.HOOKHOST = authority.HOOKHOST = str(FOLDER / "env/bin/hookhost")
    os.environ.clear()
    os.environ.update(
        PATH=f"{FOLDER}/env/bin:/usr/bin:/bin",
        HOME=str(FOLDER),
        HOOKHOST_HOME=str(HOME),
        HOOKHOST_SESSION="monday",
        PYTHON=str(FOLDER / "env/bin/python"),
        DESCRIPTION="Before it was accepted.",
        BROWSER="true",
    )


def configure():
    """The first sample's config, and more."""
    first = ROOT / "tests/samples/1"
    config = (first / "hookhost.toml").read_text()
    for line, added in {
        'store = "hookhost.db"': 'external_tools = ["edit"]',
        'description = "Pretend to deploy."': 'cwd = "/"',
        'protocol = "handshake"': "start_timeout = 60",
    }.items():
        config = config.replace(line, f"{line}\n{added}")
    config = config.replace(
        '["deploy"]', '["deploy", "release"]\nremember = ["release"]\nexpires = 3600'
    )
    Path("hookhost.toml").write_text(config + MORE_CONFIG)
    Path("org.cedar").write_text((first / "org.cedar").read_text() + MORE_POLICY)
    shutil.copy(first / "server.py", ".")


def call(server, tool, arguments=None, *, error=None):
    """Returns the call's id."""
    meta = server.call(tool, arguments)["_meta"]
    assert meta.get("hookhost/error", {}).get("code") == error, meta
    return meta["hookhost/audit_id"]


def begin_the_log():
    do("call", "greet", "name=pruned")
    time.sleep(2)
    do("log", "prune", "--older-than", "1s")
    Path("first.key.txt").write_text(do("key"))
    Path("early.checkpoint").write_text(do("checkpoint"))
    do("key", "rotate")
    say_yes("restore")
    Path("second.key.txt").write_text(do("key"))
    os.environ["DESCRIPTION"] = "As first seen."
    say_yes("upstream", "accept")


def make_calls(server):
    call(server, "greet", {"name": "root"}, error="denied")
    call(server, "greet", {"name": "ann@example.com"})
    call(server, "secret")
    with open("hookhost.toml", "a") as config:
        config.write("\n[effects]\n")
    return call(server, "greet", {"name": "wörld"})


def decide_requests(server):
    def held(tool, **arguments):
        return call(server, tool, arguments, error="approval_required")

    say_yes("approve", held("deploy", env="prod"))
    do("veto", held("deploy", env="vetoed"), "Not today.")
    held("deploy", env="waiting")
    edited = held("deploy", env="edited")
    with contextlib.closing(sqlite3.connect("hookhost.db")) as store, store:
        store.execute("UPDATE approval_requests SET state = 'approved' WHERE id = ?", (edited,))
    held("deploy", env="edited")
    say_yes("approve", withdrawn := held("release", notes="first"), "--remember")
    do("veto", withdrawn)
    say_yes("approve", held("release", notes="second"), "--remember")
    call(server, "release", {"notes": "second"})


def use_the_context_tools(server):
    terms = ("--purpose", "help", "--operations", "ingest,query,replay", "--expires", "2999-01-01")
    fact = {"data": {"drink": "thé vert"}, "provenance": {"source_id": "chat"}, "purpose": "help"}
    for subject in ("user-erased", "user-abc"):
        say_yes("consent", "grant", "--subject", subject, *terms)
        stored = call(server, "ingest", fact | {"subject_id": subject})
    do("erase", "user-erased", "--yes")
    call(server, "replay", {"audit_id": stored})
    call(server, "query", {"purpose": "help", "subject_ids": ["user-abc"]})
    call(server, "query", {"purpose": "ads", "subject_ids": ["user-abc"]}, error="consent_required")
    call(server, "commit", {"event_type": "app.saved", "payload": {"page": 1}})
    call(server, "commit", {"event_type": "consent.x", "payload": {}}, error="reserved_event_type")
    task = call(server, "create_task", {"name": "Brew"})
    call(server, "commit", {"event_type": "agent.task.working", "payload": {"task_id": task}})
    call(server, "get_task", {"task_id": task})
    do("export", "user-abc")
    review = {"action_type": "Buy tea", "reversible": False, "consequential": True}
    return {"task": task, "review": call(server, "govern", review)}


async def leave_a_question_open(token):
    """A replica that stops in good order takes its tickets with it, so this one is killed."""
    with Replica(command=[support.HOOKHOST, "serve", "--http", "127.0.0.1:0"]) as replica:
        async with Poster(replica.url, token, can_ask=True) as client:
            asked = await client.call("deploy", {"env": "asked"})
        replica.process.kill()
    answers = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
    return {"requestState": asked["requestState"], "inputResponses": answers}


async def use_the_python_api(console_token):
    sdk = openai_agents.sdk()

    @sdk.function_tool
    def fetch(url: str) -> str:
        return "A stranger's page."

    async with Host.load(tools=False) as host:
        fetching = openai_agents.call("fetch", {"url": "https://named.example"})
        agent = openai_agents.agent(fetching, tools=[fetch])
        govern(agent, host, caller=Caller(session="tuesday"))
        await sdk.Runner.run(agent, "Read https://named.example")

        sessions = Sessions(host)
        ended, session = [await sessions.begin(console_token, 3600) for _ in range(2)]
        await sessions.end(ended)

        # The real step would take a sample of 8,192 records.
        with mock.patch("hookhost_audit._index.STEP", 64):
            watch = Watch(host, ["approval.used"], lambda record: [])
            await host.store.read(lambda transaction: watch.since(transaction, 0))
        begun = await host.begin_call("edit", {"path": "é.txt"})
    made = {"session": session, "ended_session": ended, "begun": begun.ticket}
    return made | {"model_call": fetching.call_id}


def administer():
    do("freeze", "--tool", "greet")
    say_yes("freeze", "--lift")
    do("freeze", "--tool", "halted", "--reason", "Déjà vu")
    tokens = {
        "token": do("token", "create", "agent"),
        "revoked_token": do("token", "create", "former"),
        "console_token": do("token", "create", "ann", "--console", "--group", "sre"),
    }
    do("token", "revoke", "former")
    do("log", "find", "ann@example.com")
    do("log", "prune", "--mentions", "ann@example.com")
    return {name: token.strip() for name, token in tokens.items()}


def set_up_a_client():
    Path(".cursor").mkdir()
    Path(".cursor/mcp.json").write_text(CLIENT_FILE)
    Path("mcp.original.json").write_text(CLIENT_FILE)
    (FOLDER / "bin").mkdir()
    (FOLDER / "bin/hookhost").symlink_to(support.HOOKHOST)
    with mock.patch.dict(os.environ, PATH=f"{FOLDER}/bin:/usr/bin:/bin"):
        do("install", "cursor", "--project", "--adopt", "--hooks")
    for description in ("As adopted.", "Changed since."):
        command = ("sh", "-c", 'python3 server.py "$NOTE"')
        with (
            mock.patch.dict(os.environ, NOTE=description),
            Wire("--adopted=notes", "--", *command) as server,
        ):
            server.request("tools/list")


def sign_in_to_an_upstream():
    with authority.serving_authority() as remote:
        config = Path("remote.toml")
        config.write_text(f"[upstream.remote]\nurl = '{remote.url}'\n")
        authority.log_in("remote", "--config", str(config))
        config.unlink()
    return remote.issued[0]


def run_under_a_site():
    Path("site.toml").write_text("[screen]\n")
    site = {"HOOKHOST_SITE": str(HOME / "site.toml")}
    with mock.patch.dict(os.environ, site):
        do("call", "secret")
        do("store", "backup", "moved.db")
        Path("moved.toml").write_text("[host]\nstore = 'moved.db'\n")
        do("log", "--config", "moved.toml")
    for path in Path().glob("moved.*"):
        path.unlink()


def fill():
    configure()
    begin_the_log()
    with Wire() as server:
        made = {"call": make_calls(server), **use_the_context_tools(server)}
        decide_requests(server)
    made |= administer()
    set_up_a_client()
    made["access_token"] = sign_in_to_an_upstream()
    run_under_a_site()
    made |= asyncio.run(use_the_python_api(made["console_token"]))
    made["answer"] = asyncio.run(leave_a_question_open(made["token"]))
    made |= {"time": time.time(), "folder": str(HOME)}
    Path("call.receipt").write_text(do("receipt", made["call"]))
    Path("revealed.receipt").write_text(do("receipt", made["call"], "--reveal"))
    do("log", "export", "bundle.jsonl", "--tool", "greet", "--content")
    Path("made.json").write_text(json.dumps(made, indent=2) + "\n")
    # What only running processes share is no stored format.
    for folder in ("run", "adopted/sessions"):
        shutil.rmtree(folder, ignore_errors=True)


def main(number):
    target = ROOT / "tests/samples" / str(number)
    if number < 2:
        sys.exit("The first sample has been released, and never changes.")
    local = [str(ROOT), sys.prefix, f"{Path.home()}/", socket.gethostname()]
    HOME.mkdir(parents=True)
    try:
        install()
        os.chdir(HOME)
        fill()
        for path in filter(Path.is_file, HOME.rglob("*")):
            # A very short host name is in any random bytes.
            found = [text for text in local if len(text) > 5 and text.encode() in path.read_bytes()]
            assert not found, f"{path} names this machine: {found}"
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(HOME, target)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main(int(sys.argv[1]))
