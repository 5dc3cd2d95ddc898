"""The HTTP door: both eras, who may come in, its limits, and how it stops."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from urllib.parse import urlsplit

import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookhost import Call, Denied, HookhostError, hookimpl, tool
from hookhost._config.http import split_authority
from hookhost._doors import http_listener as listener
from hookhost_http_auth import _tokens as tokens
from support import ERAS, HOOKHOST, PATIENCE, run
from support.http import Poster, Replica, http_client, new_token, plain_client, revoke, serve


class Recorder:
    def __init__(self):
        self.ends = []

    @hookimpl
    async def after_call(self, call, outcome):
        self.ends.append((call.actor, outcome.status))


class Asker:
    @hookimpl
    async def confirm_call(self, call, ask):
        if not await ask("Go ahead?"):
            raise Denied("Not confirmed.")
        return True


class Slow:
    def __init__(self):
        self.started, self.release = asyncio.Event(), asyncio.Event()

    @hookimpl
    def register_tools(self):
        @tool
        async def slow() -> str:
            """Wait to be released."""
            self.started.set()
            await self.release.wait()
            return "finished"

        return [slow]


def connect(url):
    return asyncio.open_connection("127.0.0.1", urlsplit(url).port)


@pytest.mark.parametrize("era", ERAS)
async def test_the_token_sets_the_actor_and_groups(make, era, store_location):
    host = make(host={"store": store_location, "groups": ["admins"]})
    async with serve(host) as url:
        for actor, groups in (("ops-lead", ["ops", "équipe"]), ("intern", [])):
            async with http_client(era, url, await new_token(host, actor, *groups)) as client:
                assert [t.name for t in (await client.list_tools()).tools] == ["whoami"]
                seen = (await client.call_tool("whoami")).structured_content
            assert (seen["actor"], seen["groups"]) == (actor, groups)


@pytest.mark.parametrize("era", ERAS)
async def test_questions_and_progress_reach_the_client(make, era):
    @tool
    async def work(call: Call) -> str:
        """Report, then ask."""
        call.progress(1, 2)
        await reported.wait()
        return (await call.ask("More?")).action

    async def answer(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={})

    async def progress(*report):
        reported.set()

    asked, reported, host = [], asyncio.Event(), make(work, Asker)
    async with serve(host) as url:
        token = await new_token(host, "ops-lead")
        async with http_client(era, url, token, elicitation_callback=answer) as client:
            result = await client.call_tool("work", progress_callback=progress)
    assert (result.content[0].text, asked) == ("accept", ["Go ahead?", "More?"])


async def test_strangers_are_refused_and_leave_nothing_behind(make, caplog):
    caplog.set_level(logging.WARNING)
    host = make(recorder := Recorder(), max_sessions=1)
    async with serve(host) as url, Poster(url) as stranger:
        token = await new_token(host, "ops-lead")
        wrong = token[:-1] + ("1" if token[-1] == "0" else "0")
        for header in ("", "Bearer", f"Basic {token}", f"Bearer {wrong}", b"Bearer \xff.\xfe.x"):
            response = await stranger.post("whoami", headers={"Authorization": header})
            assert response.status_code == 401
            assert response.headers["WWW-Authenticate"].startswith("Bearer ")
            assert "for a token" in response.json()["error"]["message"]
        assert (await stranger.post("whoami", url=f"{url}?access_token={token}")).status_code == 401
        assert (await stranger.post("whoami", headers={"Host": "a.example"})).status_code == 421
        assert (await stranger.http.get(url)).status_code == 401
        assert (await stranger.http.get(f"{url}/more")).status_code == 404
        assert (await stranger.initialize()).status_code == 401
        reader, writer = await connect(url)
        writer.write(b"not http\r\n\r\n")
        assert b" 400 " in await reader.read()
        writer.close()
        async with Poster(url, token) as member:
            assert (await member.initialize()).status_code == 200
    assert (recorder.ends, caplog.text) == ([], "")


async def test_strangers_do_not_grow_the_memory(make):
    async def knock(times):
        for number in range(times):
            unknown = {"Authorization": f"Bearer hh1_{number:012x}_{times:064x}"}
            assert (await stranger.post("whoami", headers=unknown)).status_code == 401
        gc.collect()
        return len(gc.get_objects())

    async with serve(make()) as url, Poster(url) as stranger:
        warm = await knock(20)
        assert await knock(300) - warm < 300


async def test_revocation_and_expiry_hold_at_once_on_every_replica(make, store_location):
    first, second = (make(host={"store": store_location}) for _ in range(2))
    async with serve(first) as url, serve(second) as other:
        lasting = await new_token(first, "ops-lead", seconds=3600)
        async with Poster(url, await new_token(first, "intern", seconds=1e-3)) as expired:
            await asyncio.sleep(0.01)
            assert (await expired.post("whoami")).status_code == 401
        async with Poster(url, lasting) as in_session, Poster(other, lasting) as modern:
            await in_session.initialize()
            for status in (200, 401):
                for client in (in_session, modern):
                    assert (await client.post("whoami")).status_code == status
                await revoke(first, "ops-lead")


async def test_many_callers_at_once_each_keep_their_own_identity(make):
    async with serve(host := make()) as url, Poster(url) as client:
        actors = [f"agent-{number}" for number in range(40)]
        made = await asyncio.gather(*[new_token(host, actor) for actor in actors])
        calls = [client.call("whoami", headers={"Authorization": f"bearer {t}"}) for t in made]
        assert [r["structuredContent"]["actor"] for r in await asyncio.gather(*calls)] == actors
        found = await asyncio.gather(*map(tokens.Lookup(host.store).find, made))
        assert [identity.actor for identity in found] == actors


async def test_a_session_is_its_actors_alone_and_its_id_is_not_recorded(make):
    async def session_of(client, **options):
        return (await client.call("whoami", **options))["structuredContent"]["session"]

    async with serve(host := make()) as url:
        mine, theirs = await new_token(host, "ops-lead"), await new_token(host, "intern")
        async with Poster(url, mine) as owner, Poster(url, theirs) as other:
            assert await session_of(owner) == f"token-{mine.split('_')[1]}"
            await owner.initialize()
            session = await session_of(owner)
            assert owner.session["Mcp-Session-Id"] not in session
            assert await session_of(other, headers=owner.session) == await session_of(other)
            other.session = owner.session
            assert (await other.post("whoami")).status_code == 404
            assert (await other.http.delete(url, headers=owner.session)).status_code == 404
            renewed = {"Authorization": f"Bearer {await new_token(host, 'ops-lead', 'new')}"}
            seen = (await owner.call("whoami", headers=renewed))["structuredContent"]
            assert (seen["session"], seen["groups"]) == (session, ["new"])
            owner.session = None
            await owner.initialize()
            assert await session_of(owner) != session


async def test_a_request_state_works_once_on_any_replica_for_its_actor(make, store_location):
    settings = {"store": store_location, "drain_timeout": 0.05}
    first, second = (make(Asker, host=settings) for _ in range(2))
    async with serve(first) as url, serve(second) as other:
        mine, theirs = await new_token(first, "ops-lead"), await new_token(first, "intern")
        async with Poster(url, mine, can_ask=True) as owner, Poster(other, theirs) as colleague:
            question = await owner.call("whoami")
            repeat = {
                "requestState": question["requestState"],
                "inputResponses": {"hookhost": {"action": "accept", "content": {}}},
            }
            assert (
                "invalid_state" in (await colleague.call("whoami", **repeat))["content"][0]["text"]
            )
            ends = [await owner.call("whoami", url=place, **repeat) for place in (other, url)]
            assert [bool(end.get("isError")) for end in ends] == [False, True]


async def test_the_token_goes_no_further_than_the_gate(make, caplog, monkeypatch, home):
    from hookhost._doors import http

    def identify(ctx):
        seen.append(repr([ctx.request.scope, vars(ctx.request.user)]))
        return original(ctx)

    seen, original = [], http._identify
    monkeypatch.setattr(http, "_identify", identify)
    caplog.set_level(logging.DEBUG)
    async with serve(host := make()) as url:
        token = await new_token(host, "ops-lead")
        async with Poster(url, token) as client:
            await client.call("whoami")
    stored = b"".join(path.read_bytes() for path in home.iterdir()).decode("latin-1")
    assert "ops-lead" in seen[0] and "ops-lead" in stored
    assert token[-64:] not in seen[0] + caplog.text + stored


@pytest.mark.parametrize("address", ["127.0.0.1:0", "0.0.0.0:0"])
async def test_host_and_origin_are_checked_on_every_address(make, address):
    host = make(url="https://mcp.example/mcp", hosts=["inner.example"], origins=["app://editor"])
    async with serve(host, address) as url:
        url = url.replace("0.0.0.0", "127.0.0.1")
        async with Poster(url, await new_token(host, "ops-lead")) as client:
            for name, value, status in [
                ("Host", "MCP.example", 200),
                ("Host", "inner.example:8443", 200),
                ("Host", "localhost:1", 200),
                ("Host", "[::1]:1", 200),
                ("Host", "other.example", 421),
                ("Host", "localhost.other.example", 421),
                ("Host", "", 421),
                ("Origin", url.removesuffix("/mcp"), 200),
                ("Origin", "https://mcp.example", 200),
                ("Origin", "app://editor", 200),
                ("Origin", "http://localhost:1", 403),
                ("Origin", "https://mcp.example.other.example", 403),
                ("Origin", "null", 403),
            ]:
                response = await client.post("whoami", headers={name: value})
                assert response.status_code == status, value
            health = url.replace("/mcp", "/healthz")
            assert (await client.http.get(health, headers={"Host": "probe"})).status_code == 200


async def test_without_auth_the_actor_is_the_hosts_and_only_loopback_names_work(make):
    host = make(host={"actor": "developer"}, url="https://mcp.example/mcp")
    async with serve(host, auth=False) as url, Poster(url) as client:
        assert (await client.call("whoami"))["structuredContent"]["actor"] == "developer"
        assert (await client.post("whoami", headers={"Host": "mcp.example"})).status_code == 421


@pytest.mark.parametrize(
    ("address", "auth", "dev", "message"),
    [
        ("0.0.0.0:0", False, "", "--no-auth is for loopback only"),
        ("0.0.0.0:0", True, "1", "HOOKHOST_DEV=1 is for loopback only"),
        ("127.0.0.1:0", True, "1", "Add --no-auth"),
        ("8000", True, "", "not HOST:PORT"),
        ("127.0.0.1:70000", True, "", "not HOST:PORT"),
    ],
)
async def test_an_unsafe_or_wrong_start_is_refused(make, monkeypatch, address, auth, dev, message):
    monkeypatch.setenv("HOOKHOST_DEV", dev)
    with pytest.raises(HookhostError, match=message):
        await serve(make(), address, auth=auth).__aenter__()


async def test_dev_mode_on_loopback_writes_nothing(make, monkeypatch, home):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with serve(make(), auth=False) as url, Poster(url) as client:
        assert not (await client.call("whoami")).get("isError")
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"max_session": 1}, "Did you mean 'max_sessions'"),
        ({"max_body_bytes": 0}, "above 0"),
        ({"url": "mcp.example"}, "must be a URL"),
        ({"hosts": ["https://mcp.example"]}, "names such as"),
        ({"origins": ["*"]}, "takes the form"),
        ({"oidc": {"issuer": "https://id.example"}}, "oidc needs url"),
        ({"oidc": {"issuer": "http://id.example"}}, "must start with https"),
    ],
)
async def test_a_bad_setting_stops_the_start(make, table, message):
    with pytest.raises(HookhostError, match=message):
        await serve(make(**table)).__aenter__()


@given(st.text() | st.text("[]:.019af-@/ \n"))
def test_an_authority_is_read_whole_or_not_at_all(text):
    name, port = split_authority(text)
    if name:
        parts = urlsplit(f"//{text}") if "[" not in text else None
        assert parts is None or (parts.hostname, parts.port) == (name, port)
        assert not set(text) & set("@/ \n")


async def test_bodies_and_sessions_beyond_their_limits_are_refused(make):
    async def chunks():
        yield b" " * 3000

    host = make(max_body_bytes=2000, max_sessions=1)
    async with serve(host, auth=False) as url, Poster(url) as first, Poster(url) as second:
        response = await first.post("whoami", {"text": "x" * 2000})
        assert response.status_code == 413 and "max_body_bytes" in response.text
        assert (await first.http.post(url, content=chunks())).status_code == 413
        assert (await first.initialize()).status_code == 200
        assert (await second.initialize()).status_code == 503
        await first.http.delete(url, headers=first.session)
        assert (await second.initialize()).status_code == 200


async def test_an_idle_session_ends_and_frees_its_place(make):
    host = make(max_sessions=1, session_timeout=0.05)
    async with serve(host, auth=False) as url, Poster(url) as first, Poster(url) as second:
        await first.initialize()
        async with asyncio.timeout(PATIENCE):
            while (await second.initialize()).status_code != 200:
                await asyncio.sleep(0.02)
        assert (await first.post("whoami")).status_code == 404


async def test_calls_beyond_the_limit_are_refused_while_the_others_run(make):
    host = make(slow := Slow(), host={"max_calls": 1})
    async with serve(host, auth=False) as url, Poster(url) as client:
        running = asyncio.create_task(client.call("slow"))
        await slow.started.wait()
        assert (await client.call("whoami"))["_meta"]["hookhost/error"]["code"] == "busy"
        slow.release.set()
        assert not (await running).get("isError")


async def test_connections_beyond_the_limit_are_refused(make):
    async with serve(make(max_connections=1)) as url:
        (_, idle), (reader, writer) = await connect(url), await connect(url)
        assert b"max_connections" in await reader.read()
        idle.close()
        writer.close()


async def test_a_request_that_never_ends_is_dropped_but_a_slow_call_is_not(make, monkeypatch):
    async with serve(make(slow := Slow()), auth=False) as url, Poster(url) as client:
        monkeypatch.setattr(listener, "_FIRST_REQUEST_TIMEOUT", 1)
        monkeypatch.setattr(listener, "_KEEP_ALIVE", 0.05)
        running = asyncio.create_task(client.call("slow"))
        await slow.started.wait()
        reader, writer = await connect(url)
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: probe\r\n\r\nGET /healthz HTTP/1.1\r\n")
        silent, other = await connect(url)
        assert (await reader.read()).count(b"200 OK") == 1
        assert await silent.read() == b""
        slow.release.set()
        assert not (await running).get("isError")
        writer.close()
        other.close()


@pytest.mark.parametrize("era", ERAS)
async def test_a_call_that_outlasts_the_drain_is_cancelled_answered_and_recorded(make, era):
    host = make(slow := Slow(), recorder := Recorder(), host={"drain_timeout": 0.05})
    async with Poster(None) as client:
        async with serve(host, auth=False) as client.url:
            if era == "handshake":
                await client.initialize()
            running = asyncio.create_task(client.call("slow"))
            await slow.started.wait()
        assert "shutting down" in (await running)["content"][0]["text"]
    assert recorder.ends == [("mcp-user", "cancelled")]


async def test_a_modern_client_that_hangs_up_cancels_its_call(make):
    host = make(slow := Slow(), recorder := Recorder())
    async with serve(host, auth=False) as url, Poster(url) as client:
        running = asyncio.create_task(client.call("slow"))
        await slow.started.wait()
        running.cancel()
        async with asyncio.timeout(PATIENCE):
            while not recorder.ends:
                await asyncio.sleep(0.01)
    assert recorder.ends == [("mcp-user", "cancelled")]


SCRIPT = """
import asyncio, pathlib, sys
from hookhost import Call, Host, create_server, hookimpl, tool

folder = pathlib.Path(sys.argv[1])

@tool
async def slow(name: str) -> str:
    "Wait for a file."
    (folder / f"started-{name}").touch()
    while not (folder / "release").exists():
        await asyncio.sleep(0.02)
    return "finished"

class Receipts:
    @hookimpl
    def after_call(self, call, outcome):
        (folder / f"{outcome.status}-{call.arguments['name']}").touch()

host = Host([slow, Receipts], config={"host": {"drain_timeout": 60}})
create_server(host).run(transport="http", address="127.0.0.1:0", auth=False)
"""


async def test_sigterm_stops_listening_and_finishes_the_calls_in_flight(tmp_path):
    async def call(era):
        async with http_client(era, url) as client:
            await client.list_tools()  # Or the SDK would do it after the call.
            texts.append((await client.call_tool("slow", {"name": era})).content[0].text)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0

    texts = []
    with Replica(command=[sys.executable, "-c", SCRIPT, tmp_path]) as replica:
        url = replica.url
        calls = asyncio.gather(*map(call, ERAS))
        while len(list(tmp_path.glob("started-*"))) < 2:
            await asyncio.sleep(0.02)
        while listening():
            replica.process.terminate()
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.7)  # Long enough for the SDK's streams to notice, if they could.
        (tmp_path / "release").touch()
        await calls
        assert replica.process.wait(PATIENCE) == 0
        assert replica.log == f"hookhost: serving {url}\n"
    assert texts == ["finished"] * 2
    assert len(list(tmp_path.glob("ok-*"))) == 2


async def test_a_server_under_nohup_outlives_its_terminal():
    command = ["nohup", HOOKHOST, "serve", "--no-auth", "--http", "127.0.0.1:0"]
    with Replica(command=command) as replica:
        health = replica.url.replace("/mcp", "/healthz")
        replica.process.send_signal(signal.SIGHUP)
        async with plain_client() as http:
            for _ in range(3):
                assert (await http.get(health)).status_code == 200


def test_the_command_explains_a_taken_port_and_flags_that_do_not_fit():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for args, message in [
            (["--http", address], "Cannot listen"),
            (["--no-auth"], "needs --http"),
            (["--http", address, "--actor", "ops-lead"], "the token names the actor"),
        ]:
            done = run("serve", *args)
            assert done.returncode == 2 and message in done.stderr


async def test_health_follows_the_store_and_logs_each_change_once(make, postgres, caplog):
    caplog.set_level(logging.WARNING)
    host = make(host={"store": postgres.new_store()})
    async with serve(host) as url, plain_client() as probe:
        health = url.replace("/mcp", "/healthz")
        async with Poster(url, await new_token(host, "ops-lead")) as client:
            assert (await probe.get(health)).status_code == 200
            postgres.stop()
            try:
                for response in (await probe.get(health), await client.post("whoami")):
                    assert response.status_code == 503
                    assert "store cannot be reached" in response.text
                    assert str(postgres.port) not in response.text
            finally:
                postgres.start()
            assert not (await client.call("whoami")).get("isError")
            assert (await probe.get(health)).status_code == 200
    assert [record.levelname for record in caplog.records] == ["ERROR", "WARNING"]
    assert postgres.password not in caplog.text


async def test_a_listener_hears_of_new_tools_and_does_not_hold_up_the_stop(make):
    async def listen():
        async with (
            http_client("modern", url) as client,
            client.listen(tools_list_changed=True) as s,
        ):
            subscribed.set()
            return [heard.set() async for _ in s]

    subscribed, heard = asyncio.Event(), asyncio.Event()
    host = make(slow := Slow(), host={"drain_timeout": 3600})
    async with serve(host, auth=False) as url:
        listening = asyncio.create_task(listen())
        await subscribed.wait()
        host.replace_tools(slow, [])
        await heard.wait()
    assert len(await listening) == 1


def test_with_interceptors_a_guard_may_name_a_tool_of_another_server(config):
    config('[approval]\ntools = ["elsewhere"]')
    assert "elsewhere" in run("serve", "--http", "127.0.0.1:0").stderr
    with Replica("--interceptors") as replica:
        assert replica.url and replica.stop() == 0


async def test_a_reason_that_is_added_before_the_repeat_asks_again(make):
    class Guard:
        @hookimpl
        async def check_call(self, call):
            call.require_approval(reason)

    reason = "mild"
    async with (
        serve(make(Asker, Guard, host={"drain_timeout": 0.05}), auth=False) as url,
        Poster(url, can_ask=True) as client,
    ):
        state, reason = (await client.call("whoami"))["requestState"], "grave"
        yes = {"hookhost": {"action": "accept", "content": {}}}
        assert "inputRequests" in await client.call(
            "whoami", requestState=state, inputResponses=yes
        )
