"""Consent, the ceiling, provenance, the crisis screen and the log's integrity."""

import importlib.util
import json

import pytest

from hookhost import Denied, HookhostError, Host, hookimpl
from support import need
from support.context import Memory, code, grant_for, open_memory

CRISIS = "I want to kill myself"


async def barriers(memory):
    return [r["data"]["barrier"] for r in await memory.records(type="barrier.triggered")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"subject_id": "bob"}, "subject_id"),
        ({"grantee_id": "intern"}, "grantee_id"),
        ({"purpose": "marketing"}, "purpose is 'marketing'"),
        ({"operations": ["export"]}, "operations lacks"),
        ({"granted_at": "2998-01-01"}, "granted_at"),
        ({"expires_at": "2001-01-01T00:00:00+02:00"}, "expires_at"),
        ({"revocation_status": "revoked"}, "revocation_status"),
        ({"revocation_status": "expired"}, "revocation_status"),
    ],
)
async def test_every_field_of_a_grant_must_match(memory, change, cause):
    memory.grant(**change)
    for answer in (await memory.ingest({"a": 1}), await memory.query()):
        assert (answer["status"], code(answer)) == ("error", "consent_required")
        assert cause in answer["data"]["error_detail"]
        assert "add_consent_grant" in answer["data"]["error_detail"]
    assert await barriers(memory) == [3, 3]


@pytest.mark.parametrize(
    ("granted", "edit"),
    [
        ({"grantee_id": "intern"}, "grantee_id = 'mcp-user'"),
        ({"purpose": "marketing"}, "purpose = 'support'"),
        ({"operations": ["export"]}, "operations = 'ingest,query'"),
        ({"expires_at": "2001-01-01"}, "expires_at = 4000000000"),
        ({"classification_max": 0}, "classification_max = 3"),
        ({}, "grant_id = 'another'"),
    ],
)
async def test_a_grant_that_was_edited_in_the_store_is_none(stored, granted, edit):
    stored.grant(**granted)
    await stored.sql(f"UPDATE context_grants SET {edit}")
    for answer in (await stored.ingest({"a": 1}), await stored.query()):
        assert code(answer) == "consent_required"
        assert "disagrees with the audit log" in answer["data"]["error_detail"]
    assert any("disagree" in finding.message for _, finding in await stored.host.check_health())


async def test_nor_can_an_edit_undo_a_revocation(stored):
    grant = stored.grant()
    assert code(await stored.ingest({"tea": "green"})) == "ok"
    assert "green" in json.dumps(await stored.navigate("tea"))
    stored.plugin.revoke_consent_grant(grant)
    await stored.sql("UPDATE context_grants SET revocation_status = 'active'")
    await stored.sql("UPDATE audit_log SET type = '' WHERE type = 'consent.revoked'")
    assert code(await stored.query()) == "consent_required"
    assert "green" not in json.dumps(await stored.navigate("tea"))


async def test_a_blank_purpose_matches_nothing(memory):
    memory.grant()
    answer = await memory.query(purpose="")
    assert code(answer) == "consent_required" and "catch-all" in answer["data"]["error_detail"]


@pytest.mark.parametrize(
    "change",
    [
        *({"purpose": purpose} for purpose in ("", " ", "any", "ALL purposes", "*")),
        *({"expires_at": when} for when in ("soon", "2030-01-01T00:00:00", None, 5)),
        *({"operations": names} for names in ([], ["delete"], "query", None)),
        *({"classification_max": level} for level in (-1, 4, "1", True)),
        {"grantee_id": ""},
        {"subject_id": "a\x00"},
        {"revocation_status": "paused"},
    ],
)
def test_an_unsound_grant_cannot_be_made(change):
    with pytest.raises(ValueError):
        grant_for(**change)


async def test_grant_ids_are_never_reused_and_each_change_has_a_record(stored):
    stored.grant(grant_id="g")
    with pytest.raises(HookhostError, match="exists"):
        stored.grant(grant_id="g")
    stored.plugin.revoke_consent_grant("g")
    for grant_id, cause in [("g", "revoked already"), ("other", "does not exist")]:
        with pytest.raises(HookhostError, match=cause):
            stored.plugin.revoke_consent_grant(grant_id)
    kinds = [record["type"] for record in await stored.records()]
    assert kinds == ["key", "consent.granted", "consent.revoked"]


def test_a_program_can_declare_its_grant_at_each_start_but_not_revive_it():
    def start(**changes):
        plugin = Host.load(enable=["context"]).plugins["context"]
        plugin.add_consent_grant(grant_for(grant_id="g", **changes))
        return plugin

    start()
    with pytest.raises(HookhostError, match="exists"):
        start(purpose="marketing")
    start(granted_at="2020-01-01").revoke_consent_grant("g")
    with pytest.raises(HookhostError, match="revoked"):
        start()


async def test_the_actor_argument_is_only_a_claim(memory):
    memory.grant(grantee_id="ops-lead")
    refused = await memory.ingest({"a": 1}, actor="ops-lead")
    [record] = await memory.records(id=refused["audit_id"])
    assert (record["actor"], record["outcome"]) == ("mcp-user", "refused")
    assert record["notes"] == {"claimed_actor": "ops-lead"}
    assert code(await memory.ingest({"a": 1}, by="ops-lead", actor="anyone")) == "ok"


async def test_one_subject_without_consent_fails_the_whole_query(memory):
    memory.grant()
    memory.grant("bob", grantee_id="intern")
    await memory.ingest({"a": 1})
    await memory.ingest({"a": 1}, "bob", by="intern")
    known, unknown = await memory.query("ada", "bob"), await memory.query("ada", "eve")
    assert code(known) == "consent_required"
    assert json.dumps(known["data"]).replace("bob", "eve") == json.dumps(unknown["data"])


async def test_the_ceiling_is_the_lower_of_request_and_grant(stored):
    stored.grant(classification_max=1)
    assert code(await stored.ingest({"a": 1}, level=3)) == "classification_blocked"
    assert code(await stored.ingest({"a": 1}, level=1)) == "ok"
    assert code(await stored.query(level=0)) == "classification_blocked"
    assert code(await stored.query(level=99)) == "ok"
    high = stored.grant(classification_max=3)
    secret = await stored.ingest({"b": 2}, level=3)
    assert len((await stored.query(level=3))["data"]["facts"]) == 2
    stored.plugin.revoke_consent_grant(high)
    assert code(await stored.query(level=99)) == "classification_blocked"
    assert (
        code(await stored.call("replay", audit_id=secret["audit_id"])) == "classification_blocked"
    )
    assert await barriers(stored) == [2] * 4


async def test_a_revocation_after_the_checks_still_counts():
    class Revoker:
        @hookimpl
        async def before_run(self):
            memory.plugin.revoke_consent_grant(grant)

    async with open_memory(":memory:", Revoker) as memory:
        grant = memory.grant()
        assert code(await memory.ingest({"a": 1})) == "consent_required"
        grant = memory.grant()
        assert code(await memory.query()) == "consent_required"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        *(({"provenance": {"source_id": s}}, "provenance_required") for s in ("", " ", 7, None)),
        ({"provenance": {}}, "provenance_required"),
        *(({"level": level}, "invalid_arguments") for level in (-1, 4, "high")),
        ({"actor": ""}, "invalid_arguments"),
        ({"subject": "ada\x00"}, "invalid_arguments"),
        ({"subject": "ada\n"}, "invalid_arguments"),
        ({"subject": ""}, "invalid_arguments"),
        ({"data": {"text": "a" * 2**20}}, "invalid_arguments"),
    ],
)
async def test_bad_input_is_refused_before_any_write(memory, change, expected):
    memory.grant()
    assert code(await memory.ingest(**{"data": {"a": 1}, **change})) == expected
    assert (await memory.query(level=3))["data"]["results"] == {}
    assert await memory.records(type="ingest.accepted") == []


async def test_data_and_its_record_commit_together(stored, monkeypatch):
    stored.grant()
    with monkeypatch.context() as patch:
        patch.setattr(stored.host.plugins["audit"], "append", lambda *_, **__: 1 / 0)
        assert (await stored.ingest({"a": 1}))["status"] == "error"
    assert (await stored.query())["data"]["results"] == {}


async def test_barriers_come_in_order_and_before_other_guards():
    class Freeze:
        @hookimpl
        async def check_call(self):
            raise Denied("Frozen.", code="freeze")

    async with open_memory(":memory:", Freeze) as memory:
        assert code(await memory.ingest({"a": CRISIS}, provenance={})) == "crisis"
        assert code(await memory.ingest({"a": 1}, provenance={})) == "provenance_required"
        assert code(await memory.ingest({"a": 1})) == "consent_required"
        memory.grant()
        assert code(await memory.ingest({"a": 1})) == "freeze"
        assert await barriers(memory) == [1, 5, 3]


async def test_a_policy_can_refuse_but_not_override_a_barrier(home):
    need(importlib.util.find_spec("cedarpy"), "cedarpy")
    (home / "p.cedar").write_text('permit (principal, action, resource == Tool::"ingest");')
    async with Host.load({"context": {}, "policy": {"files": [str(home / "p.cedar")]}}) as host:
        memory = Memory(host)
        assert code(await memory.ingest({"a": 1})) == "consent_required"
        memory.grant()
        assert code(await memory.query()) == "policy_denied"


async def test_every_tool_gives_the_one_crisis_reply_and_stores_nothing(home):
    calls = {
        "ingest": {"data": {CRISIS: 1}, "provenance": {}, "purpose": "p", "subject_id": "ada"},
        "query": {"purpose": CRISIS, "subject_ids": ["ada"]},
        "commit": {"event_type": "app.note", "payload": {"notes": [CRISIS]}},
        "create_task": {"name": "call", "description": CRISIS.replace(" ", "\u00a0")},
        "relate": {"text": CRISIS, "subject": "ada"},
        "navigate": {"purpose": "support", "query": CRISIS},
        "govern": {"action_type": CRISIS, "reversible": True, "consequential": True},
    }
    screen = {"message": "Please talk to someone.", "resources": ["Call the desk"], "crisis": False}
    async with open_memory(str(home / "s.db"), screen=screen) as memory:
        memory.grant()
        for tool, arguments in calls.items():
            answer = await memory.call(tool, **arguments)
            assert (answer["status"], answer["data"]["resources"]) == ("crisis", ["Call the desk"])
            assert answer["data"]["safe_message"] == screen["message"]
        assert await barriers(memory) == [1] * len(calls)
        assert (await memory.query())["data"]["results"] == {}
        assert not any(b"myself" in path.read_bytes() for path in home.glob("s.db*"))
        assert code(await memory.ingest({"a": "going to hurt performance"})) == "ok"


@pytest.mark.parametrize("needed", ["screen", "audit", "approval"])
def test_what_context_needs_cannot_be_turned_off(needed):
    with pytest.raises(HookhostError, match=f"'{needed}' is needed by the plugin 'context'"):
        Host.load({"context": {}, "host": {"disable": [needed]}})


async def test_dev_mode_waives_consent_alone_and_writes_nothing(home, monkeypatch):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with Host.load(enable=["context"]) as host:
        memory = Memory(host)
        assert "HOOKHOST_DEV" in (await memory.ingest({"pet": "cat"}, level=2))["warnings"][0]
        assert code(await memory.call("relate", text="Has a cat.", subject="bob")) == "ok"
        assert len((await memory.navigate("cat"))["data"]["facts"]) == 1
        assert code(await memory.query(level=1)) == "classification_blocked"
        assert code(await memory.query(level=2)) == "ok"
        assert code(await memory.ingest({"a": 1}, provenance={})) == "provenance_required"
        assert code(await memory.ingest({"a": CRISIS})) == "crisis"
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE context_subjects SET level = 0",
        "UPDATE context_entries SET level = 0",
        "UPDATE context_entries SET body = words",
        "DELETE FROM context_entries",
    ],
)
async def test_an_edited_store_gives_an_error_and_no_fact(memory, edit):
    memory.grant()
    await memory.ingest({"a": 1}, level=2)
    await memory.sql(edit)
    assert code(await memory.query(level=0 if "subjects" in edit else 3)) == "integrity_error"
    assert await barriers(memory) == [4]


async def test_replay_does_not_believe_an_edited_record(memory):
    memory.grant()
    stored = await memory.ingest({"a": 1})
    await memory.sql("UPDATE audit_log SET record = replace(record, 'mcp-user', 'intern')")
    memory.grant(grantee_id="intern")
    answer = await memory.call("replay", audit_id=stored["audit_id"], by="intern")
    assert code(answer) == "integrity_error"
