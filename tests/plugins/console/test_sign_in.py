"""Who gets into the console. The page here only says whom a request comes from."""

import asyncio
import contextlib
import json
import shutil
from urllib.parse import parse_qsl, urlsplit

import pytest
from starlette.responses import HTMLResponse, JSONResponse
from starlette.routing import Route

from hookhost import HookhostError, Host, hookimpl, serve_routes
from hookhost_approval import Approval
from hookhost_audit import Audit
from hookhost_console._signin import Refused, Settings, SignIn
from hookhost_http_auth import _oidc_client, _records, _tokens
from support import need
from support.http import Poster, new_console_token, new_token, plain_client, serve, whoami
from support.issuer import RESOURCE

URL = "https://console.example/console"


class Page:
    name = "console"

    def __init__(self, settings: Settings, host):
        self.sign_in = SignIn(host, settings)

    async def who(self, request):
        try:
            person = await self.sign_in.person(request)
        except Refused as refused:
            return refused.response()
        return JSONResponse([person.name, *person.groups])

    @hookimpl
    def register_routes(self):
        return [
            *self.sign_in.routes(),
            Route("/console/who", self.who, methods=["GET", "POST"]),
            Route("/console/{page}", lambda request: HTMLResponse("<p>Hello")),
        ]


def make_host(store=None, http=(), **console):
    tables = {"http": dict(http)} | ({"store": str(store)} if store else {})
    return Host([Audit, Page, whoami], config={"host": tables, "console": console})


class Visitor:
    """Keeps both halves of a session, as the page does."""

    def __init__(self, http, origin):
        self.http, self.origin, self.headers = http, origin, {}

    async def post(self, path, headers=(), **body):
        url = f"{self.origin}/console/auth/{path}"
        response = await self.http.post(url, json=body, headers=self.headers | dict(headers))
        self.http.cookies.clear()
        if key := response.json().get("key"):
            cookie = response.headers.get_list("set-cookie")[-1].partition(";")[0]
            self.headers = {"X-Hookhost-Session": key, "Cookie": cookie}
        return response

    async def who(self, method="POST", *, bearer=None, headers=None, at=None):
        """The name and groups, or else the status and message."""
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else headers or self.headers
        url = f"{at or self.origin}/console/who"
        response = await self.http.request(method, url, headers=headers)
        said = response.json()
        return said if response.is_success else f"{response.status_code} {said['error']}"

    async def visit_issuer(self, issuer):
        begun = (await self.post("oidc/begin")).json()
        back = urlsplit(issuer.authorize(urlsplit(begun["url"]).query))
        assert back._replace(query="").geturl() == f"{URL}/auth/callback"
        return dict(parse_qsl(back.query), secret=begun["secret"])


@contextlib.asynccontextmanager
async def visiting(host):
    async with serve_routes(host, "127.0.0.1:0") as origin, plain_client() as http:
        yield Visitor(http, origin)


def edit(host, sql, *params):
    return host.store.write(lambda transaction: transaction.execute(sql, params))


def revoke(host, which):
    return host.store.write(lambda t: _records.revoke(t, host.plugins["audit"], "admin", which))


def records(host, type):
    return host.store.read(lambda reading: host.plugins["audit"].records(reading, type=type))


async def test_agents_and_people_cannot_use_each_others_tokens(issuer):
    host = make_host(http={"url": RESOURCE, "oidc": {"issuer": issuer.url}})
    async with serve(host) as url, plain_client() as http:
        ann = Visitor(http, url.removesuffix("/mcp"))
        own, agents = await new_console_token(host, "ann", "sre"), await new_token(host, "ann")
        assert await ann.who(bearer=own) == ["ann", "sre"]
        for token, cause in [
            (agents, "an agent's token"),
            (issuer.sign(), "A JWT does not sign in"),
            (agents.replace("hh1", "hhc1"), "unknown"),
            ("x" * 9000, "not a console token"),
        ]:
            assert cause in await ann.who(bearer=token)
            response = await ann.post("token", token=token)
            assert response.status_code == 401 and cause in response.text
        await ann.post("token", token=f" {own}\r\n")
        session = ann.headers["X-Hookhost-Session"] + ann.headers["Cookie"].partition("=")[2]
        for token in (own, session, own.replace("hhc1", "hh1")):
            async with Poster(url, token) as agent:
                response = await agent.post("whoami")
            assert response.status_code == 401
            assert ("a person's" in response.text) == (not token.startswith("hh1"))


async def test_a_session_holds_on_every_replica_until_it_is_ended(store_location):
    first, second = make_host(store_location), make_host(store_location, session_timeout=1e-3)
    async with visiting(first) as ann, visiting(second) as brief:
        token = await new_console_token(first, "Zoë", "sre")
        for end in (
            lambda: ann.post("sign-out"),
            lambda: revoke(second, ann.headers["X-Hookhost-Session"].split("_")[1]),
            lambda: revoke(second, token),
        ):
            await ann.post("token", token=token)
            assert await ann.who() == await ann.who(at=brief.origin) == ["Zoë", "sre"]
            await end()
            assert "401" in await ann.who("GET") and "401" in await ann.who(at=brief.origin)
        await brief.post("token", token=await new_console_token(first, "bob"))
        await asyncio.sleep(0.01)
        assert "401" in await brief.who("GET")
        assert len(await revoke(first, "bob")) == 1
        listed = await first.store.read(_tokens.describe_all)
        assert [each["kind"] for each in listed] == ["console", "console"]
        assert [r["actor"] for r in await records(first, "console.signed_out")] == ["Zoë"]
        assert token[-64:] not in json.dumps(await records(first, "console.signed_in"))


async def test_neither_half_of_a_session_is_enough_and_no_other_site_can_use_it():
    http = {"origins": ["https://client.example"], "url": "https://console.example/mcp"}
    async with visiting(host := make_host(http=http)) as ann:
        token = await new_console_token(host, "ann")
        behind_tls = await ann.post("token", {"Origin": "https://console.example"}, token=token)
        assert "Secure" in behind_tls.headers["set-cookie"]
        cookie = (await ann.post("token", {"Origin": ann.origin}, token=token)).headers[
            "set-cookie"
        ]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "Secure" not in cookie
        for half in ann.headers.items():
            assert "401" in await ann.who("GET", headers=dict([half]))
        for foreign in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "https://client.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert "403" in await ann.who(headers=ann.headers | foreign)
            assert (await ann.post("token", foreign, token=token)).status_code == 403
            assert (await ann.post("sign-out", foreign)).status_code == 403
        assert "421" in await ann.who(headers=ann.headers | {"Host": "rebound.example"})
        odd = {"X-Hookhost-Session": b"a_\xe9", "Cookie": b"hookhost-\xe9=1"}
        assert (await ann.post("sign-out", odd)).is_success
        assert await ann.who() == ["ann"]

        url, as_json = f"{ann.origin}/console/auth/token", {"Content-Type": "application/json"}
        for body, headers, status in [
            (json.dumps({"token": token}), {"Content-Type": "text/plain"}, 415),
            ("[" * 10_000, as_json, 400),
            ('{"token": 1}', as_json, 400),
            ('{"token": "\\ud800"}', as_json, 400),
            (" " * 20_000, as_json, 413),
        ]:
            assert (await ann.http.post(url, content=body, headers=headers)).status_code == status
        assert (await ann.http.post(f"{ann.origin}/mcp")).status_code == 404


async def test_editing_the_store_makes_or_changes_no_token_or_session(store_location):
    async with visiting(host := make_host(store_location)) as eve:
        ann = await new_console_token(host, "ann", "sre")
        for change in ("actor = 'ann'", "group_names = '[\"sre\"]'", "expires = NULL"):
            token = await new_console_token(host, "eve", seconds=600)
            await eve.post("token", token=token)
            await edit(host, f"UPDATE hookhost_tokens SET {change} WHERE actor = 'eve'")
            assert "signed record" in await eve.who("GET", bearer=token)
            assert "signed record" in await eve.who("GET")

        # A row of her own, which she then gets us to record late, or points at another's record.
        forged = await host.store.write(
            lambda t: _records.create(t, None, "admin", "console", "ann", ["sre"], None)
        )
        assert "signed record" in await eve.who(bearer=forged)
        await new_console_token(host, "bob")
        *_, late, _ = made = await records(host, "token.created")
        assert (late["actor"], late["data"]["actor"]) == ("admin (as reported)", "ann")
        assert "signed record" in await eve.who(bearer=forged)
        await edit(host, "UPDATE hookhost_token_records SET created_record = ?", made[0]["id"])
        assert "signed record" in await eve.who(bearer=forged)
        assert await eve.who(bearer=ann) == ["ann", "sre"]


@pytest.mark.parametrize(
    ("hiding", "refusal"),
    [
        ("UPDATE audit_log SET type = 'x', id = 'x' WHERE type IN (?, ?)", "401"),
        ("DELETE FROM audit_log WHERE type IN (?, ?)", "503"),
        ("UPDATE audit_log SET record = '{}' WHERE type IN (?, ?)", "503"),
    ],
    ids=["index", "row", "text"],
)
async def test_editing_the_store_undoes_no_revocation(hiding, refusal):
    async with visiting(host := make_host()) as eve:
        kept, stolen = await new_console_token(host, "ann"), await new_console_token(host, "ann")
        await eve.post("token", token=kept)
        await eve.post("sign-out")
        signed_out, eve.headers = eve.headers, {}
        await eve.post("token", token=stolen)
        await revoke(host, stolen)
        for _ in range(9):
            await new_console_token(host, "others")
        await edit(host, "UPDATE hookhost_tokens SET revoked = NULL")
        await edit(host, hiding, "token.revoked", "console.signed_out")
        for answer in (eve.who(bearer=stolen), eve.who(), eve.who(headers=signed_out)):
            assert (await answer)[:3] in (refusal, "401")


async def test_a_row_that_hides_from_a_revocation_does_not_escape_it(monkeypatch):
    monkeypatch.setattr("hookhost_audit._index.STEP", 3)
    async with visiting(host := make_host()) as eve:
        bobs, hidden = await new_console_token(host, "bob"), await new_console_token(host, "eve")
        rename = "UPDATE hookhost_tokens SET actor = ? WHERE id = ?"
        await edit(host, rename, "nobody", hidden.split("_")[1])
        await new_console_token(host, "eve")
        await revoke(host, "eve")
        await edit(host, rename, "eve", hidden.split("_")[1])
        assert await eve.who(bearer=bobs) == ["bob"]
        await new_console_token(host, "cy")  # A search is saved beside the next record.
    async with visiting(host := make_host()) as eve:  # This one goes on from the signed search.
        assert "401" in await eve.who(bearer=hidden)
        assert await records(host, "log.indexed")
        assert await eve.who(bearer=await new_console_token(host, "eve")) == ["eve"]


async def test_a_damaged_log_can_be_read_and_a_new_token_can_act():
    async with visiting(host := make_host()) as ann:
        old = await new_console_token(host, "ann")
        assert await ann.who(bearer=old) == ["ann"]
        await new_console_token(host, "bob")
        await edit(host, "UPDATE audit_log SET record = record || ' ' WHERE position = 2")
        assert await ann.who("GET", bearer=old) == ["ann"] and "503" in await ann.who(bearer=old)
        assert await ann.who(bearer=await new_console_token(host, "ann")) == ["ann"]


@pytest.mark.parametrize("methods", [None, ["client_secret_post"]])
async def test_oidc_begins_on_one_replica_and_ends_on_another(issuer, methods):
    issuer.client_secret = "s3:cr+t é"
    issuer.about["token_endpoint_auth_methods_supported"] = methods
    oidc = {"issuer": issuer.url, "client_id": "console", "client_secret": issuer.client_secret}
    first, second = make_host(url=URL, oidc=oidc), make_host(url=URL, oidc=oidc)
    async with visiting(first) as there, visiting(second) as ann:
        await ann.post("oidc/finish", **await there.visit_issuer(issuer))
        assert await ann.who() == ["ann@example.com", "sre"]
        await revoke(first, "ann@example.com")
        assert "401" in await ann.who()


async def test_oidc_takes_only_the_answer_to_this_browsers_question(issuer, monkeypatch, caplog):
    monkeypatch.setattr(_oidc_client, "_PENALTY", 0)
    oidc = {"issuer": issuer.url, "client_id": "console", "require_claims": {"hd": "example.com"}}
    usual = issuer.person = issuer.person | {"hd": "example.com"}
    async with visiting(make_host(url=URL, oidc=oidc)) as ann:

        async def refusal(answer):
            response = await ann.post("oidc/finish", **answer)
            assert response.status_code in (401, 503) and "set-cookie" not in response.headers
            return response.text

        mine, theirs = await ann.visit_issuer(issuer), await ann.visit_issuer(issuer)
        assert "not begun in this" in await refusal(theirs | {"secret": mine["secret"]})
        assert "issuer refused" in await refusal(mine | {"code": theirs["code"]})
        for claims, cause in [
            ({"nonce": "another"}, "another sign-in"),
            ({"aud": ["console", "agent"], "azp": "agent"}, "another sign-in"),
            ({"aud": RESOURCE}, "another audience"),
            ({"hd": None}, "claim hd"),
            ({"groups": None, "hasgroups": True}, "does not list its groups"),
        ]:
            issuer.person = usual | claims
            assert cause in await refusal(await ann.visit_issuer(issuer))
        assert "A JWT does not" in await ann.who(bearer=issuer.sign(aud="console", **usual))
        issuer.person = usual
        assert (await ann.post("oidc/finish", **mine)).is_success
        assert "issuer refused" in await refusal(mine)
        issuer.up = False
        assert "no usable answer" in await refusal(mine)
    assert caplog.text.count("invalid_grant") == 1


@pytest.mark.parametrize(
    ("console", "cause"),
    [
        ({"client_id": "api"}, "also the audience of agents"),
        ({"issuer": "https://accounts.google.com"}, "any Google account"),
        ({"issuer": "http://id.example"}, "https://"),
    ],
)
def test_a_config_that_would_let_others_in_is_refused(console, cause):
    agents = {"url": RESOURCE, "oidc": {"issuer": "https://id.example", "audience": "api"}}
    with pytest.raises(HookhostError, match=cause):
        make_host(http=agents, oidc={"issuer": "https://id.example", "client_id": "c", **console})


@pytest.mark.parametrize(
    ("issuer_url", "claim"),
    [("https://id.example", "email"), ("https://login.microsoftonline.com/t/v2.0", "sub")],
)
def test_self_approval_is_not_left_to_names_that_cannot_match(issuer_url, claim):
    config = {
        "host": {"http": {"url": RESOURCE, "oidc": {"issuer": issuer_url}}},
        "console": {"oidc": {"issuer": issuer_url, "client_id": "c", "actor_claim": claim}},
        "approval": {"self_approval": False},
    }
    with pytest.raises(HookhostError, match="the same actor_claim"):
        Host([Audit, Approval, Page], config=config)


async def test_in_a_browser_a_link_survives_and_another_port_gets_nothing_of_use(issuer):
    from playwright.async_api import async_playwright

    chromium, seen = need(shutil.which("chromium"), "Chromium"), {}

    class Neighbour:
        @hookimpl
        def register_routes(self):
            return [Route("/console/x", lambda r: seen.update(r.headers) or HTMLResponse("<p>"))]

    async with serve_routes(Host([Neighbour]), "127.0.0.1:0") as neighbour:
        async with serve_routes(Host([]), "127.0.0.1:0") as origin:
            pass  # Only to find a free port.
        host = make_host(url=f"{origin}/console", oidc={"issuer": issuer.url, "client_id": "c"})
        async with serve_routes(host, origin[7:]), async_playwright() as playwright:
            page = await (await playwright.chromium.launch(executable_path=chromium)).new_page()

            def auth(call):
                return page.evaluate(f"import('/console/auth/session.js').then(a => a.{call})")

            await page.goto(f"{origin}/console/auth/callback?code=theirs&state=theirs")
            await page.get_by_text("not begun in this browser tab").wait_for()
            await page.goto(link := f"{origin}/console/call?tool=a#top")
            async with page.expect_response("**/oidc/finish"):
                await page.evaluate(
                    "import('/console/auth/session.js').then(a => void a.signInWithOidc())"
                )
            await page.wait_for_url(link)
            assert await auth("whoami()") == {"name": "ann@example.com", "groups": ["sre"]}
            assert await page.evaluate("document.cookie") == ""

            await page.goto(f"{neighbour}/console/x")
            assert await page.evaluate("localStorage.length") == 0
            async with plain_client() as http:
                thief = Visitor(http, origin)
                assert "401" in await thief.who(headers={"Cookie": seen["cookie"]})
            await page.goto(link)
            await auth("signOut()")
            assert await auth("whoami()") is None and not await page.context.cookies()
