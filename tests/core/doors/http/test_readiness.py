"""`/readyz` fails exactly while calls would, and tells a stranger no more than that."""

import asyncio
import shutil

import httpx2
import pytest

from hookhost import Host, tool
from hookhost._doors import http_ready
from support.http import Poster, plain_client, serve, whoami
from support.pipeline import plugin


async def probe(http, url, path="/readyz"):
    response = await http.get(url.replace("/mcp", path), headers={"Host": "10.0.0.7"})
    assert path != "/readyz" or response.json()["status"] in ("ready", "not ready")
    assert path != "/readyz" or len(response.json()) == 1
    return response.status_code


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setattr(http_ready, "_ANSWER_LASTS", 0)


@pytest.mark.parametrize("name", ["rules.cedar", "hookhost.toml"])
async def test_a_broken_edit_is_not_ready_until_it_is_mended(home, config, no_cache, caplog, name):
    (home / "rules.cedar").write_text("permit (principal, action, resource);")
    config("[policy]\nfiles = ['rules.cedar']")
    host, sound = Host.load(plugins=[whoami], follow=True), (home / name).read_text()
    async with serve(host, auth=False) as url, Poster(url) as client:
        for text, status in [(sound, 200), ("permit (", 503), (sound, 200)]:
            (home / name).write_text(text)
            assert [await probe(client.http, url) for _ in range(2)] == [status, status]
            assert (await client.call("whoami")).get("isError", False) == (status == 503)
            assert await probe(client.http, url, "/healthz") == 200
    (line,) = [message for message in caplog.messages if message.startswith("Not ready")]
    assert name in line


async def test_a_replica_without_the_key_is_not_ready(home, no_cache):
    async with Host.load(plugins=[whoami]) as host:
        await host.call("whoami")
    shutil.move(home / "keys", home / "elsewhere")
    async with serve(Host.load()) as url, plain_client() as http:
        assert (await probe(http, url), await probe(http, url, "/healthz")) == (503, 200)
        shutil.move(home / "elsewhere", home / "keys")
        assert await probe(http, url) == 200


async def test_a_store_that_is_gone_is_not_ready(make, home, no_cache):
    async with serve(make()) as url, plain_client() as http:
        assert await probe(http, url) == 200
        (home / "hookhost.db").rename(home / "moved.db")
        assert await probe(http, url) == 503
        (home / "moved.db").rename(home / "hookhost.db")


async def test_probes_share_one_check_and_do_not_wait_for_a_stuck_one(make, monkeypatch):
    monkeypatch.setattr(http_ready, "_TIMEOUT", 0.05)
    monkeypatch.setattr(http_ready, "_ANSWER_LASTS", 600)
    asked, free = [], asyncio.Event()

    async def check_ready():
        asked.append(True)
        await free.wait()

    async with serve(make(plugin("p", check_ready=check_ready))) as url, plain_client() as http:
        assert set(await asyncio.gather(*(probe(http, url) for _ in range(10)))) == {503}
        free.set()
        monkeypatch.setattr(http_ready, "_TIMEOUT", 60)
        assert [await probe(http, url) for _ in range(3)] == [200] * 3
    assert len(asked) == 1


async def test_a_server_that_is_draining_is_not_ready(make):
    running, stop, finish = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @tool
    async def slow() -> None:
        """Run until told."""
        running.set()
        await finish.wait()

    async def watch(url):
        async with Poster(url) as client, plain_client() as http:
            call = asyncio.create_task(client.call("slow"))
            await running.wait()
            statuses = [await probe(http, url)]
            stop.set()
            try:
                statuses.append(await probe(http, url))
            except httpx2.TransportError:  # It soon stops listening, too.
                statuses.append(503)
            finish.set()
            return statuses, (await call).get("isError", False)

    async with serve(make(slow), auth=False) as url:
        watching = asyncio.create_task(watch(url))
        await stop.wait()
    assert await watching == ([200, 503], False)
