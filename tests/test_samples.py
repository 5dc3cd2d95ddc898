"""What earlier releases stored still opens, whole.

When a format changes, copy the last sample's config, policy and server to a new folder, and run
`python tests/test_samples.py FOLDER` to fill it. The keys and the token in it protect nothing.
"""

import asyncio
import importlib.util
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from hookhost import Host, Result
from support import ROOT, need, run, run_at_terminal
from support.http import Poster, serve

ENV = {"PYTHON": sys.executable, "DESCRIPTION": "As first seen."}
QUERY = {"purpose": "help", "subject_ids": ["user-abc"]}


async def begin():
    async with Host.load() as host:
        return (await host.begin_call("edit", {"path": "é.txt"})).ticket


def fill(folder):
    os.environ.update(ENV, HOOKHOST_HOME=str(folder))

    def do(*words, status=0):
        done = run(*words)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    do("call", "deploy", "env=prod", status=1)  # Its reason names local paths, and is pruned.
    time.sleep(2)
    do("log", "prune", "--older-than", "1s")
    (folder / "first.key.txt").write_text(do("key"))
    (folder / "early.checkpoint").write_text(do("checkpoint"))
    do("key", "rotate")
    assert run_at_terminal("restore", typed="y").returncode == 0
    call = json.loads(do("call", "--json", "greet", "name=wörld"))["_meta"]["hookhost/audit_id"]
    (folder / "call.receipt").write_text(do("receipt", call))
    (folder / "second.key.txt").write_text(do("key"))
    do("call", "greet", "name=root", status=1)
    (request,) = json.loads(do("approvals", "--json"))
    assert run_at_terminal("approve", request["id"], typed="y").returncode == 0
    grant = ("--subject", "user-abc", "--purpose", "help", "--operations", "ingest,query")
    granted = run_at_terminal("consent", "grant", *grant, "--expires", "2999-01-01", typed="y")
    assert granted.returncode == 0
    fact = ('data={"drink": "thé vert"}', 'provenance={"source_id": "chat"}')
    do("call", "ingest", "subject_id=user-abc", "purpose=help", *fact)
    token = do("token", "create", "agent").strip()
    made = {"time": time.time(), "call": call, "token": token, "begun": asyncio.run(begin())}
    (folder / "made.json").write_text(json.dumps(made, indent=2) + "\n")


@pytest.fixture(params=sorted(os.listdir(ROOT / "tests/samples")))
def sample(request, home, monkeypatch):
    """Puts a sample in the home folder, and gives what its maker noted."""
    need(importlib.util.find_spec("cedarpy"), "cedarpy")
    shutil.copytree(ROOT / "tests/samples" / request.param, home, dirs_exist_ok=True)
    monkeypatch.chdir(home)
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    return json.loads((home / "made.json").read_text())


def test_the_log_verifies_and_goes_on_under_its_key(sample):
    assert run("verify-receipt", "call.receipt", "--key", "second.key.txt").returncode == 0
    assert run("call", "greet", "name=again").stdout == "hello again\n"
    verified = run("verify", "--since", "early.checkpoint", "--key", "first.key.txt")
    assert verified.stdout.startswith("VERIFIED"), verified.stdout + verified.stderr
    assert run("key").stdout == Path("second.key.txt").read_text()
    assert "hello wörld" in run("log", "show", sample["call"]).stdout


async def test_limits_approvals_facts_and_tokens_still_hold(sample, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: sample["time"] + 1)
    async with Host.load() as host:
        assert (await host.call("greet", {"name": "wörld"})).error_code == "rate_limited"
        assert (await host.call("greet", {"name": "root"})).error_code == "denied"
        assert (await host.call("deploy", {"env": "prod"})).text == "deployed prod\n"
        facts = json.loads((await host.call("query", QUERY)).text)["data"]["results"]
        assert facts == {"user-abc": {"drink": "thé vert"}}
        assert host.tools["small_ping"].listed
    async with serve(Host.load()) as url, Poster(url, sample["token"]) as client:
        assert not (await client.call("query", QUERY))["isError"]


async def test_a_pin_still_catches_a_changed_tool(sample, monkeypatch):
    monkeypatch.setenv("DESCRIPTION", "Changed since.")
    async with Host.load() as host:
        (change,) = await host.plugins["upstream"].changes()
    assert "As first seen." in change.pinned


@pytest.mark.parametrize("sample", ["2"], indirect=True)
async def test_a_call_that_was_begun_can_be_ended(sample, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: sample["time"] + 1)
    async with Host.load() as host:
        result = await host.end_call(sample["begun"], Result("done"))
    assert not result.is_error
    assert "é.txt" in run("log", "show", result.meta["hookhost/audit_id"]).stdout
    assert "Restored at" in run("verify").stdout


@pytest.mark.parametrize("sample", ["2"], indirect=True)
def test_a_mark_still_keeps_its_key_from_a_new_store(sample):
    (key,) = [p for p in Path("keys").iterdir() if run("key").stdout.split("+")[1] in p.read_text()]
    Path("new.toml").write_text(f"[host]\nstore = 'new.db'\n[audit]\nkey_file = '{key.name}'")
    key.rename(key.name)
    for mark in list(Path("marks").iterdir()):
        mark.rename(mark.name)
    assert "already signs" in run("--config", "new.toml", "doctor").stdout


if __name__ == "__main__":
    fill(Path(sys.argv[1]).absolute())
