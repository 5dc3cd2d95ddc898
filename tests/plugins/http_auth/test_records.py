"""Making and revoking a token is on record, with the key or without."""

import asyncio
import json

from hookhost import Host
from hookhost_audit import Audit, terminal_account
from hookhost_http_auth import _plugin, _records
from support import PATIENCE, run
from support.http import Poster, new_token, serve, whoami

ME = terminal_account()[0]


async def acts(host):
    found = await host.store.read(host.plugins["audit"].records)
    return [record for record in found if record["type"].startswith("token.")]


async def test_each_act_says_who_did_it_and_holds_no_secret():
    token = run("token", "create", "ann", "--console", "--group", "sre").stdout.strip()
    assert run("token", "revoke", token).stderr == ""
    async with Host.load() as host:
        made, revoked = records = await acts(host)
    assert [(r["type"], r["actor"]) for r in records] == [
        ("token.created", ME),
        ("token.revoked", ME),
    ]
    assert [made["data"][key] for key in ("actor", "kind", "groups")] == ["ann", "console", ["sre"]]
    assert revoked["data"]["id"] in token and token[-64:] not in json.dumps(records)


async def test_without_the_key_the_next_process_records_what_was_reported(config):
    config("[audit]\nkey_file = '${NOT_SET}/log.key'")
    refused = run("token", "create", "ann", "--console")
    assert refused.returncode == 2 and "No console token was made" in refused.stderr
    made, revoked = run("token", "create", "bot"), run("token", "revoke", "bot")
    assert made.stdout.startswith("hh1_") and "not yet signed" in made.stderr
    assert revoked.returncode == 0 and "NOT_SET" in revoked.stderr
    config("")
    for _ in range(2):
        async with (host := Host.load()):
            pass
    async with host:
        records = await acts(host)
    assert [record["type"] for record in records] == ["token.created", "token.revoked"]
    for record in records:
        assert record["actor"] == f"{ME} (as reported)" and record["data"]["reported"]["by"] == ME


async def test_a_command_makes_no_key_for_a_store_that_a_server_elsewhere_will_sign(
    postgres, home, config, monkeypatch
):
    monkeypatch.setattr(_plugin, "_CATCH_UP_EVERY", 0.01)
    config(f"[host]\nstore = '{postgres.new_store()}'")
    token = run("token", "create", "bot").stdout.strip()
    assert not (home / "keys").exists()
    async with serve(host := Host.load()):
        await host.store.write(lambda t: _records.revoke(t, None, "oncall", token))
        async with asyncio.timeout(PATIENCE):
            while len(records := await acts(host)) < 2:
                await asyncio.sleep(0.01)
    assert records[1]["actor"] == "oncall (as reported)"


async def test_signed_tokens_keeps_out_an_agents_row_that_was_forged_or_edited(monkeypatch):
    host = Host([Audit, whoami], config={"host": {"http": {"signed_tokens": True}}})
    audit, write = host.plugins["audit"], host.store.write

    async def status(token):
        async with Poster(url, token) as client:
            return (await client.post("whoami")).status_code

    async with serve(host) as url:
        token = await write(lambda t: _records.create(t, audit, ME, "agent", "bot", [], None))
        assert (await status(token), await status(await new_token(host, "root"))) == (200, 401)
        await write(lambda t: t.execute("UPDATE hookhost_tokens SET actor = 'root'"))
        assert await status(token) == 401
        await write(lambda t: _records.revoke(t, audit, ME, token))
        await write(lambda t: t.execute("UPDATE hookhost_tokens SET actor = 'bot', revoked = NULL"))
        monkeypatch.setattr(_plugin, "_PROOF_LASTS", 0)
        assert await status(token) == 401
