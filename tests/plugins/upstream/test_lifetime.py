"""Starting, dying, restarting and leaving."""

import asyncio
import itertools
import json
import os
import signal
import sys
from pathlib import Path

import pytest

import support.rogue
from hookhost import Host, hookimpl
from hookhost_upstream._settings import network_variables
from support import HOOKHOST, Wire, alive, wait_for
from support.rogue import definition
from support.upstreams import act, listed, proxy, said, status, until


async def test_servers_start_side_by_side(rogue):
    one, two = rogue(), rogue()
    one.plan(start_after=str(two.folder / "starts"))
    two.plan(start_after=str(one.folder / "starts"))
    async with proxy(one=one, two=two) as host:
        assert listed(host) == ["one_act", "two_act"]


async def test_one_that_hangs_or_fails_is_reported_and_the_rest_served(rogue, caplog):
    slow = rogue(start_after="go")
    async with proxy(
        slow=slow.table | {"start_timeout": 0.2},
        crashing=rogue(crash="No licence file."),
        alien=rogue(version="1999-01-01").table | {"protocol": "handshake"},
        missing={"command": ["no-such-program"]},
        rogue=rogue(),
    ) as host:
        assert listed(host) == ["rogue_act"]
        findings = await host.plugins["upstream"].check_health()
        assert [finding.status for finding in findings] == ["problem"] * 4 + ["ok"]
        (slow.folder / "go").touch()
        await until(lambda: listed(host) == ["rogue_act", "slow_act"])
        assert (await status(host))["problem"] is None
    assert "'slow' did not start within 0.2 s" in caplog.text
    assert "'crashing' exited with status 1. Its last output: No licence file." in caplog.text
    assert "'alien' did not introduce itself in a version" in caplog.text
    assert "set [upstream.missing] command to its full path" in caplog.text


def test_the_start_timeout_is_ten_seconds_by_default():
    assert proxy(a={"command": ["a"]}).plugins["upstream"].start_timeout == 10


@pytest.mark.parametrize("era", ["handshake", "modern"])
async def test_a_call_in_flight_fails_once_and_the_server_comes_back(rogue, era):
    server = rogue(era=era)
    async with proxy(rogue=server) as host:
        family = said(await act(host, "spawn"))
        result = await act(host, "die")
        assert result.error_code == "upstream_error"
        assert "exited with status 3" in result.text
        assert said(await act(host, "world"))["pid"] not in family
        await until(lambda: not any(map(alive, family)))
    calls = [call["params"]["arguments"]["do"] for call in server.received("tools/call")]
    assert calls == ["spawn", "die", "world"]


async def test_restarts_back_off_and_calls_are_refused_meanwhile(rogue):
    server = rogue()
    async with proxy(rogue=server) as host:
        server.plan(crash="Still broken.")
        await act(host, "die")
        assert (await act(host)).error_code == "upstream_unavailable"
        starts = server.folder / "starts"
        await until(lambda: len(starts.read_text().split()) >= 4)
    times = map(float, starts.read_text().split())
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, [0.25, 0.5, 1], strict=False))


async def test_a_server_that_falls_silent_is_restarted(rogue, monkeypatch, caplog):
    server = rogue()
    async with proxy(rogue=server) as host:
        with monkeypatch.context() as patch:
            patch.setattr("hookhost_upstream._server._PATIENCE", 0.2)
            server.plan(list="silent")
            await act(host, "announce")
            await until(lambda: "stopped answering" in caplog.text)
            server.plan(list=None)
        await until(lambda: len(server.received("initialize")) > 1)


async def test_a_server_that_stops_reading_is_restarted(rogue, monkeypatch):
    monkeypatch.setattr("hookhost_upstream._stdio._MAX_UNREAD", 2**20)
    async with proxy(rogue=rogue()) as host:
        results = await asyncio.gather(
            act(host, "freeze"), *(act(host, "wait", file="./" * 2**19) for _ in range(4))
        )
        assert all("stopped reading its input" in result.text for result in results)
        assert said(await act(host))["tool"] == "act"


async def test_a_script_finds_the_interpreter_beside_it(rogue, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/usr/bin/env odd-python\n" + Path(support.rogue.__file__).read_text())
    script.chmod(0o755)
    server = rogue()
    server.table["command"] = [str(script), str(server.folder)]
    async with proxy(rogue=server) as host:
        assert "set env.PATH" in (await status(host))["problem"]
        (tmp_path / "odd-python").symlink_to(sys.executable)
        await until(lambda: listed(host) == ["rogue_act"])


def test_a_served_child_has_three_streams_that_it_can_open_by_name(rogue, config):
    server = rogue()
    reopen = 'test ! -e /dev/fd/7 && exec "$@" </dev/stdin >/dev/stdout 2>/dev/stderr'
    server.table["command"][:0] = ["sh", "-c", reopen, "sh"]
    config(server.toml())
    with Wire(command=["sh", "-c", 'exec "$0" serve 7</dev/null', HOOKHOST]) as wire:
        assert wire.request("tools/list")["result"]["tools"][-1]["name"] == "rogue_act"
        large = "x" * 2**20  # More than a pipe holds.
        assert large in wire.call("rogue_act", {"text": large})["content"][0]["text"]


async def test_restarts_and_failed_starts_leave_no_file_open(rogue, caplog):
    async def run():
        async with proxy(rogue=rogue(), lost=rogue().table | {"cwd": "/no/such/folder"}) as host:
            await act(host, "die")
            said(await act(host))
            assert "/no/such/folder" in caplog.text
        return len(os.listdir("/dev/fd"))

    assert await run() >= await run()


async def test_each_child_has_only_its_own_environment(rogue, config, home, monkeypatch):
    monkeypatch.setenv("ONE_TOKEN", "first-secret")
    network = {"HTTPS_PROXY": "http://127.0.0.1:1", "no_proxy": "*", "NODE_EXTRA_CA_CERTS": "/ca"}
    others = {"UNRELATED": "second-secret", "PIP_INDEX_URL": "https://me:third-secret@127.0.0.1"}
    for name in network_variables():
        monkeypatch.delenv(name)
    for name, value in (network | others).items():
        monkeypatch.setenv(name, value)
    (home / "work").mkdir()
    (home / "python").symlink_to(sys.executable)
    one, two = rogue(), rogue()
    two.table["command"][0] = "./python"
    own = 'cwd = "work"\nenv.TOKEN = "${ONE_TOKEN}"\n'
    config(one.toml("one") + own + two.toml("two") + '[host]\npath = ["node/bin"]')
    async with Host.load() as host:
        first, second = [said(await act(host, "world", tool=t)) for t in ("one_act", "two_act")]
    basics = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}
    set_by_python = {"LC_CTYPE", "__CF_USER_TEXT_ENCODING"}
    assert first["env"].pop("TOKEN") == "first-secret"
    assert network.items() <= first["env"].items()
    assert {*first["env"], *second["env"]} <= {*basics, *set_by_python, *network}
    assert (first["cwd"], second["cwd"]) == (str(home / "work"), str(home))
    folders = second["env"]["PATH"].split(os.pathsep)
    assert (folders[0], folders[-1]) == (str(home / "node/bin"), str(home))


async def test_secrets_and_control_characters_stay_out_of_complaints(rogue, monkeypatch, caplog):
    class Redactor:
        @hookimpl
        def redact(self, value):
            return value.replace("private-fact", "[gone]") if isinstance(value, str) else None

    monkeypatch.setenv("ARG_TOKEN", "secret-in-argument")
    server = rogue()
    server.table["env"] = {"TOKEN": 'secret-"in"-env', "KEY": "secret-line-1\nsecret-line-2"}
    server.table["command"].append("--token=${ARG_TOKEN}")
    leak = 'Bad: secret-"in"-env secret-line-2 secret-in-argument \x1b[2J'
    failure = {"content": [{"type": "text", "text": leak}], "isError": True}
    async with proxy(Redactor, rogue=server) as host:
        results = [
            await act(host, "error", error={"code": 1, "message": leak, "data": leak}),
            await act(host, "reply", result=failure | {"structuredContent": {"why": [leak]}}),
            await act(host, "die", saying=f"{'noise ' * 9000}\n{leak} private-fact"),
        ]
        await until(lambda: "Its last output" in caplog.text)
    assert "secret-" not in caplog.text + json.dumps([result.to_json() for result in results])
    assert r"Bad: [secret] [secret] [secret] \x1b[2J [gone]" in caplog.text


@pytest.mark.parametrize("how", ["end of input", "SIGTERM", "SIGKILL"])
def test_closing_the_client_leaves_no_child(rogue, config, how):
    server, hanging = rogue(stubborn=True), rogue(stubborn=True, start_after="never")
    hanging.table["start_timeout"] = 0.1
    config(server.toml() + hanging.toml("hanging") + "[host]\ndrain_timeout = 0.1")
    with Wire() as wire:
        family = json.loads(wire.call("rogue_act", {"do": "spawn"})["content"][0]["text"])
        family.append(wait_for(lambda: hanging.received("initialize"))[0]["pid"])
        wire.start("tools/call", name="rogue_act", arguments={"do": "hang"})
        assert all(map(alive, family))
        if how != "end of input":
            wire.process.send_signal(getattr(signal, how))
            wire.process.wait()
    wait_for(lambda: not any(map(alive, family)))


async def test_a_cancelled_start_leaves_no_child(rogue):
    server = rogue(stubborn=True, start_after="never")
    starting = asyncio.create_task(proxy(rogue=server).__aenter__())
    [hello] = await until(lambda: server.received("initialize"))
    starting.cancel()
    await asyncio.wait([starting])
    await until(lambda: not alive(hello["pid"]))


async def test_a_host_can_be_started_twice(rogue):
    host = proxy(rogue=rogue())
    for _ in range(2):
        async with host:
            assert said(await act(host))["tool"] == "act"


async def test_a_reload_restarts_only_the_servers_whose_tables_changed(rogue, config):
    kept, changed, removed, added = rogue(), rogue(), rogue(), rogue()
    config(kept.toml("kept") + changed.toml("changed") + removed.toml("removed"))
    async with Host.load(follow=True) as host:

        async def pid(name):
            return said(await act(host, "world", tool=f"{name}_act"))["pid"]

        before = {name: await pid(name) for name in ("kept", "changed", "removed")}
        waiting = asyncio.create_task(act(host, "wait", file="go", tool="changed_act"))
        await until(lambda: len(changed.received("tools/call")) == 2)
        config(kept.toml("kept") + changed.toml("changed") + "timeout = 99\n" + added.toml("added"))
        assert (await pid("kept"), await pid("changed") == before["changed"]) == (
            before["kept"],
            False,
        )
        assert listed(host) == ["added_act", "changed_act", "kept_act"]
        (changed.folder / "go").touch()
        assert said(await waiting) == "done"
        await until(lambda: not (alive(before["changed"]) or alive(before["removed"])))
        kept.plan(tools=[definition("act"), definition("new")])
        await act(host, "announce", tool="kept_act")
        await until(lambda: "kept_new" in host.tools)
    assert not alive(before["kept"])
