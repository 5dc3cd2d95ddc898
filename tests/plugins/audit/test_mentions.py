"""Content is found and dropped by what it mentions, on record, and no record holds the text."""

import contextlib
import json
import sqlite3

import pytest

from hookhost import Denied, Effect, hookimpl
from hookhost_audit._text_search import Sought
from support.audit import command, make_calls, on_disk, output, sql
from support.bundles import export, records_in

ADDRESS = "zoë.quill@example.com"


@pytest.mark.parametrize(
    "value",
    [
        "Write to ZOË.Quill@Example.COM.",
        "zoe\u0308.quill@example.com",
        "zoe.quill@example.com",
        {"cc": [{ADDRESS: True}]},
        json.dumps(f"Dear\n{ADDRESS}"),
        json.dumps(json.dumps({"to": f"\t{ADDRESS}"})),
        ascii(ADDRESS),
        json.dumps(f"\x1b[1;31m{ADDRESS}\x1b[0m"),
        "https://example.org/?to=zo%C3%AB.quill%40example.com&x=1",
        "&lt;zo&euml;.quill&#64;example.com&gt;",
        "送给zoë.quill@example.com的",
        "name=Ann+Stra%C3%9Fe",
        "ANN\n  STRASSE",
        json.dumps("a 𠮷田 b"),
        [5550199],
    ],
)
def test_a_text_is_found_however_it_is_spelt(value):
    assert Sought([ADDRESS, "Ann Straße", "𠮷田", "5550199"]).is_in(value)


@pytest.mark.parametrize("value", ["user-12", "superuser-1", ["user", "-1"], "user_1", "\ud800\\u"])
def test_a_longer_word_is_not_a_mention(value):
    assert not Sought(["user-1"]).is_in(value)


class Mentioning:
    """Puts the address where the arguments do not have it."""

    @hookimpl
    async def describe_call(self, call):
        return [Effect("send", ADDRESS)] if "effect" in call.arguments else []

    @hookimpl
    async def check_call(self, call):
        if "reason" in call.arguments:
            raise Denied(f"Not to {ADDRESS}.")

    @hookimpl
    async def filter_result(self, call, result):
        found = [{"type": "text", "text": json.dumps(ADDRESS)}]
        return result.replace(content=found) if "result" in call.arguments else result


def test_all_that_mentions_an_address_is_exported_and_then_gone(
    store_location, config, home, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config(f"[host]\nstore = {json.dumps(store_location)}")
    calls = [{"to": ADDRESS.upper()}, {"effect": 1}, {"reason": 1}, {"result": 1}]
    calls += [{"a": ADDRESS, "b": "x" * 20_000}, {"to": "bob@example.com"}]
    settings = {"keep_results": True, "max_bytes": 10_000, "store": store_location}
    *ids, _ = make_calls(*(("look", each) for each in calls), plugins=[Mentioning()], **settings)

    key, receipt = output("key").strip(), tmp_path / "receipt"
    receipt.write_text(output("receipt", ids[0]), encoding="utf-8")
    found = json.loads(output("log", "find", ADDRESS))
    assert [call["id"] for call in found["calls"]] == ids
    assert found["calls"][0]["content"]["arguments"] == calls[0]
    bundle = export("--mentions", ADDRESS, "--content")
    assert {record["id"] for record in records_in(bundle)[1:]} == set(ids)
    assert "PARTIAL: chosen by --mentions," in output("verify", "--bundle", bundle, "--key", key)

    assert "content of 5 calls" in output("log", "prune", "--mentions", ADDRESS)
    assert b"quill" not in on_disk(home).lower()
    assert json.loads(output("log", "find", ADDRESS))["calls"] == []
    assert len(json.loads(output("log", "find", "bob@example.com"))["calls"]) == 1
    logged = output("log", "--all", "--json")
    assert "quill" not in logged.lower() and "content.exported" in logged and '"prune"' in logged
    assert output("verify").startswith("VERIFIED")
    assert output("verify-receipt", receipt, "--key", key).startswith("VERIFIED")
    assert '"pruned"' in output("receipt", ids[0], "--reveal")


def test_a_waiting_request_is_found_and_dropped(config, home):
    config(
        '[commands.mail]\nargv = ["true", "{to}"]\nargs.to = { type = "string" }\n'
        '[approval]\ntools = ["mail"]\n[audit]\nkeep_arguments = false'
    )
    for to in (ADDRESS, "bob@example.com"):
        assert command("call", "mail", f"to={to}").returncode == 1
    (request,) = json.loads(output("log", "find", ADDRESS))["requests"]
    assert request["id"] in output("approvals", "--json")
    assert "0 calls and 1 request" in output("log", "prune", "--mentions", ADDRESS)
    assert len(json.loads(output("approvals", "--json"))) == 1 and b"quill" not in on_disk(home)


def test_a_copy_that_sqlite_left_in_moving_a_row_goes_too(home):
    make_calls(("look", {"to": ADDRESS}), "look")
    with contextlib.closing(sqlite3.connect(home / "hookhost.db", isolation_level=None)) as store:
        store.execute("PRAGMA secure_delete = OFF")  # With it on, only a rare rebalancing does.
        store.execute("INSERT INTO audit_content SELECT -position, content FROM audit_content")
        store.execute("DELETE FROM audit_content WHERE position = -1")
        store.execute("DELETE FROM audit_content WHERE position < 0")
    assert on_disk(home).count(b"quill") == 2
    output("log", "prune", "--mentions", ADDRESS)
    assert b"quill" not in on_disk(home)


def test_a_prune_by_mention_accounts_for_no_other_content():
    make_calls("look", ("look", {"to": ADDRESS}), ("look", {}, {"actor": ADDRESS}))
    assert "It stays in 2 signed records" in output("log", "prune", "--mentions", ADDRESS)
    sql("DELETE FROM audit_content WHERE position = 1")
    assert "has lost its content" in command("verify").stdout
    assert command("log", "prune", "--mentions", "anything").returncode == 1


def test_a_bad_search_is_refused_before_anything_goes(home):
    assert "no audit log" in command("log", "find", ADDRESS).stderr
    assert "no audit log" in command("log", "prune", "--mentions", ADDRESS).stderr
    make_calls("look")
    for options in ([], ["--mentions", " n "], ["--mentions", "abc", "--older-than", "1d"]):
        assert command("log", "prune", *options).returncode == 2
    assert sql("SELECT count(*) FROM audit_content") == [(1,)]
