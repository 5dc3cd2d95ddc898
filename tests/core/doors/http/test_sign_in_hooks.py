"""The hooks for tokens and routes. A plugin that is missing or broken lets nobody in."""

import asyncio

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from hookhost import Caller, Denied, HookhostError
from support import run
from support.http import Poster, serve
from support.pipeline import plugin, raising


async def test_a_plugin_says_whose_token_it_is(make):
    def authenticate_bearer(token):
        if token == "stolen":
            raise Denied('Revoked "today".\r\nX-Evil: 1')
        return Caller(actor="robot", groups=["ci"]) if token == "good" else None

    async with serve(make(plugin("sso", authenticate_bearer=authenticate_bearer))) as url:
        async with Poster(url, "good") as client:
            seen = (await client.call("whoami"))["structuredContent"]
        assert seen == {"actor": "robot", "groups": ["ci"], "session": "actor-robot"}
        for token in ("other", "stolen"):
            async with Poster(url, token) as client:
                response = await client.post("whoami")
            assert response.status_code == 401 and "X-Evil" not in response.headers


@pytest.mark.parametrize(
    "hook",
    [
        lambda: True,
        lambda: "admin",
        lambda: Caller(),
        lambda: Caller(actor=""),
        lambda token: raising(ValueError(token))(),
        lambda: asyncio.sleep(600),
    ],
    ids=range(6),
)
async def test_a_broken_hook_lets_nobody_in_and_is_logged_once(make, hook, caplog):
    host = make(plugin("sso", authenticate_bearer=hook), host={"hook_timeout": 0.2})
    async with serve(host) as url, Poster(url, "s3cret") as client:
        assert [(await client.post("whoami")).status_code for _ in range(2)] == [503, 503]
    assert caplog.text.count("'sso'") == 1 and "s3cret" not in caplog.text


def test_without_the_plugin_the_server_does_not_start_and_tokens_can_be_revoked(config):
    assert run("token", "create", "agent").returncode == 0
    config("[host]\ndisable = ['hookhost_http_auth']")
    done = run("serve", "--http", "127.0.0.1:0")
    assert done.returncode == 2 and "nobody could call" in done.stderr
    assert "Revoked" in run("token", "revoke", "agent").stdout


async def test_routes_pass_the_host_origin_and_size_checks(make):
    async def hello(request):
        return PlainTextResponse(f"hello {len(await request.body())}")

    routes = plugin("p", register_routes=lambda: [Route("/hello", hello, methods=["POST"])])
    async with serve(make(routes, max_body_bytes=9)) as url, Poster(url) as client:
        place, post = url.replace("/mcp", "/hello"), client.http.post
        assert (await post(place, content=b"abc")).text == "hello 3"
        assert (await post(place, content=bytes(10))).status_code == 413
        assert (await post(place, headers={"Origin": "https://evil.example"})).status_code == 403
    with pytest.raises(HookhostError, match="list of BaseRoute"):
        await serve(make(plugin("p", register_routes=lambda: ["/hello"]))).__aenter__()
