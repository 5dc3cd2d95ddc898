"""JWTs, against an issuer of our own on loopback."""

import asyncio
import logging
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from hookhost_http_auth import _oidc as oidc
from support import ERAS, PATIENCE
from support.http import Poster, http_client, new_token, serve
from support.issuer import RESOURCE


@pytest.fixture
def trusting(make, issuer):
    return lambda **table: make(url=RESOURCE, oidc={"issuer": issuer.url, **table})


async def attempt(url, token):
    async with Poster(url, token) as client:
        return await client.post("whoami")


@pytest.mark.parametrize("era", ERAS)
async def test_a_jwt_sets_the_actor_and_groups_beside_our_own_tokens(trusting, issuer, era):
    async with serve(host := trusting()) as url:
        made = [issuer.sign(name, groups=["sre"]) for name in ("RS256", "ES256", "EdDSA")]
        for token in [*made, await new_token(host, "ops-lead", "sre")]:
            async with http_client(era, url, token) as client:
                seen = (await client.call_tool("whoami")).structured_content
            assert (seen["actor"], seen["groups"]) == ("ops-lead", ["sre"])
    assert issuer.fetches == 1


async def test_keys_issuer_audience_expiry_and_claims_are_checked(trusting, issuer, caplog):
    def with_header(header):
        return f"{jwt.utils.base64url_encode(header).decode()}.e30.{signature}"

    caplog.set_level(logging.WARNING)
    head, _, signature = issuer.sign().split(".")
    async with serve(trusting()) as url:
        for token, reason in [
            (issuer.sign(key=ec.generate_private_key(ec.SECP256R1())), "not signed by"),
            (f"{head}.{issuer.sign(sub='admin').split('.')[1]}.{signature}", "not signed by"),
            (issuer.sign(kid="unknown"), "not signed by"),
            (issuer.sign("none", kid="RS256"), "not signed by"),
            (issuer.sign("HS256"), "not signed by"),
            (issuer.sign("HS256", kid="RS256"), "not signed by"),
            (issuer.sign(iss=issuer.url[:-1]), "another audience or issuer"),
            (issuer.sign(aud="https://mcp.example"), "another audience or issuer"),
            (issuer.sign(aud=None), "lacks"),
            (issuer.sign(exp=None), "lacks"),
            (issuer.sign(exp=float("inf")), "lacks"),
            (issuer.sign(exp=time.time() - 60), "has expired"),
            (issuer.sign(nbf=time.time() + 600), "not valid yet"),
            (issuer.sign(sub=None), "does not name an actor"),
            (issuer.sign(sub="a\nb"), "does not name an actor"),
            (issuer.sign(groups=[1]), "does not list its groups"),
            (issuer.sign(_claim_names={"groups": "elsewhere"}), "does not list its groups"),
            ("not.a.jwt", "not valid"),
            (with_header(b'{"alg": [], "kid": "ES256"}'), "not signed by"),
            (with_header(b"{}"), "not signed by"),
            (with_header(b'{"kid": {}}'), "not valid"),
            (with_header(b"[" * 20_000), "not valid"),
        ]:
            response = await attempt(url, token)
            assert response.status_code == 401
            assert reason in response.headers["WWW-Authenticate"]
    assert "Traceback" not in caplog.text and len(caplog.records) == 11  # Up to 3 a message.


async def test_the_audience_claims_and_key_address_can_be_set(trusting, issuer):
    issuer.about = {}
    host = trusting(
        audience="api://tools",
        jwks_url=f"{issuer.url}/keys",
        actor_claim="email",
        groups_claim="realm_access.roles",
    )
    claims = {
        "aud": ["x", "api://tools"],
        "email": "ops@example.com",
        "realm_access": {"roles": "a"},
    }
    async with serve(host) as url:
        seen = (await attempt(url, issuer.sign(**claims))).json()["result"]["structuredContent"]
        assert (seen["actor"], seen["groups"]) == ("ops@example.com", ["a"])
        assert (await attempt(url, issuer.sign(**claims, email_verified=False))).status_code == 401


async def test_a_refusal_leads_to_the_resource_metadata(trusting, issuer):
    from mcp.client.auth.utils import extract_resource_metadata_from_www_auth
    from mcp.shared.auth import ProtectedResourceMetadata

    async with serve(trusting(scopes=["tools"])) as url, Poster(url) as client:
        place = extract_resource_metadata_from_www_auth(await client.post("whoami"))
        assert place == "https://mcp.example/.well-known/oauth-protected-resource/team/mcp"
        here = place.replace("https://mcp.example", url.removesuffix("/mcp"))
        for address in (here, here.removesuffix("/team/mcp")):
            found = ProtectedResourceMetadata(**(await client.http.get(address)).json())
            assert (str(found.resource), found.scopes_supported) == (RESOURCE, ["tools"])
            assert list(map(str, found.authorization_servers)) == [issuer.url]


async def test_keys_follow_the_issuer_and_strangers_cannot_flood_it(trusting, issuer, monkeypatch):
    issuer.published = ["RS256"]
    monkeypatch.setattr(oidc, "_COOLDOWN", 3600)
    async with serve(trusting()) as url:
        issuer.published = ["ES256"]
        for number in range(5):
            assert (await attempt(url, issuer.sign(kid=str(number)))).status_code == 401
        assert issuer.fetches == 1
        monkeypatch.setattr(oidc, "_COOLDOWN", 0)
        assert (await attempt(url, issuer.sign())).status_code == 200
        issuer.published = []
        monkeypatch.setattr(oidc, "_FRESH", 0)
        async with asyncio.timeout(PATIENCE):
            while (await attempt(url, issuer.sign())).status_code != 401:
                await asyncio.sleep(0.01)


async def test_an_outage_of_the_issuer_is_ridden_out_for_a_while(trusting, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_COOLDOWN", 0)
    async with serve(host := trusting()) as url:
        issuer.up = False
        assert (await attempt(url, issuer.sign(kid="unknown"))).status_code == 503
        assert (await attempt(url, issuer.sign())).status_code == 200
        monkeypatch.setattr(oidc, "_STALE", 0)
        assert (await attempt(url, issuer.sign())).status_code == 503
        assert (await attempt(url, await new_token(host, "ops-lead"))).status_code == 200


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [({"issuer": "other"}, "calls itself"), ({"jwks_uri": "ftp://127.0.0.1/"}, "over https")],
)
async def test_unsound_discovery_is_logged_once(
    trusting, issuer, caplog, monkeypatch, wrong, cause
):
    monkeypatch.setattr(oidc, "_COOLDOWN", 0)
    issuer.about |= wrong
    async with serve(trusting()) as url:
        assert (await attempt(url, issuer.sign())).status_code == 503
    assert caplog.text.count(cause) == 1
