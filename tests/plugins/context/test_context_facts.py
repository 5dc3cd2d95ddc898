"""Storing, reading, searching and replaying facts."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from support.context import code, open_memory


def datas(answer):
    return [fact["data"] for fact in answer["data"]["facts"]]


async def pages(fetch):
    found, cursor = [], {}
    while True:
        answer = await fetch(**cursor)
        found.append(answer)
        if not (cursor := {"cursor": answer["data"]["next_cursor"]})["cursor"]:
            return found


async def test_the_ten_tools_keep_their_names_and_arguments(memory):
    required = {name: tool.input_schema["required"] for name, tool in memory.host.tools.items()}
    assert required == {
        "ingest": ["data", "provenance", "purpose", "subject_id"],
        "query": ["purpose", "subject_ids"],
        "review": ["audit_id"],
        "commit": ["event_type", "payload"],
        "replay": ["audit_id"],
        "create_task": ["name"],
        "get_task": ["task_id"],
        "relate": ["text", "subject"],
        "navigate": ["purpose", "query"],
        "govern": ["action_type", "reversible", "consequential"],
    }


async def test_facts_accumulate_each_with_its_level_provenance_and_time(stored):
    stored.grant()
    stored.grant("bob")
    first = await stored.ingest({"city": "Zürich", "pet": "cat\x00"}, idempotency_key=None)
    await stored.ingest({"city": "Oslo"}, provenance={"source_id": "crm", "classification": 2})
    assert first["data"] == {"ingested": True, "subject_id": "ada"}
    provenance = {"source_id": "chat", "classification": 0, "chain_of_custody": ["chat"]}
    assert first["provenance"] == {**provenance, "ingest_audit_id": first["audit_id"]}
    data = (await stored.query("ada", "bob", "ada", level=2))["data"]
    assert data["results"] == {"ada": {"city": "Oslo", "pet": "cat\x00"}}
    new, old = data["facts"]
    assert (old["audit_id"], old["provenance"]) == (first["audit_id"], provenance)
    assert new["provenance"]["classification"] == 2 and new["time"] >= old["time"]
    assert "Zürich" in data["context_bundle"]["agent_prompt"]
    assert (data["context_bundle"]["facts_count"], data["next_cursor"]) == (2, None)


async def test_a_predicate_and_value_make_a_typed_fact(memory):
    memory.grant()
    answer = await memory.ingest({"predicate": "vegan", "value": False, "source_type": "user"})
    typed = {"subject": "ada", "predicate": "vegan", "object_value": False, "source_type": "user"}
    assert answer["data"]["typed_fact"] == typed


async def test_secrets_are_removed_before_a_fact_is_stored(store_location):
    async with open_memory(store_location, screen={"patterns": ["pin-[0-9]+"]}) as memory:
        memory.grant()
        await memory.ingest({"note": "use pin-1234"})
    async with open_memory(store_location) as memory:
        [fact] = datas(await memory.query())
        assert fact["note"].startswith("use ") and "1234" not in fact["note"]


async def test_idempotency_keys_are_scoped_checked_and_survive_a_restart(store_location):
    async with open_memory(store_location) as memory:
        grant = memory.grant()
        memory.grant(grantee_id="intern")
        racing = [memory.ingest({"a": 1}, idempotency_key="k") for _ in range(3)]
        [first] = {answer["audit_id"] for answer in await asyncio.gather(*racing)}
    async with open_memory(store_location) as memory:
        assert (await memory.ingest({"a": 1}, idempotency_key="k"))["audit_id"] == first
        assert code(await memory.ingest({"a": 2}, idempotency_key="k")) == "idempotency_conflict"
        assert code(await memory.ingest({"a": 3}, idempotency_key="k", by="intern")) == "ok"
        event = {"event_type": "app.x", "payload": {}, "idempotency_key": "k"}
        once, twice = await memory.call("commit", **event), await memory.call("commit", **event)
        assert once["audit_id"] == twice["audit_id"] != first
        assert datas(await memory.query()) == [{"a": 3}, {"a": 1}]
        memory.plugin.revoke_consent_grant(grant)
        assert code(await memory.ingest({"a": 1}, idempotency_key="k")) == "consent_required"


async def test_one_grant_covers_a_tool_and_its_alias(memory):
    relate = {"text": "Likes tea.", "subject": "ada"}
    assert code(await memory.call("relate", **relate)) == "consent_required"
    memory.grant()
    assert (await memory.call("relate", **relate))["provenance"]["source_id"] == "mcp"
    assert datas(await memory.navigate("tea")) == datas(await memory.query()) == [relate]
    assert code(await memory.call("relate", **relate, source="")) == "provenance_required"
    assert code(await memory.call("relate", **relate, purpose="ads")) == "consent_required"
    memory.grant(purpose="billing")
    assert "billing, support" in (await memory.call("relate", **relate))["data"]["error_detail"]
    assert code(await memory.call("relate", **relate, purpose="billing")) == "ok"
    memory.grant(purpose="relate")
    assert code(await memory.call("relate", **relate)) == "ok"


async def test_depth_follows_edges_through_permitted_subjects_only(stored):
    edges = {"ada": ["bob", "eve", "kim"], "bob": ["cy", "ada"], "eve": ["dan"], "kim": ["dan"]}
    grants = {name: stored.grant(name) for name in ("ada", "bob", "cy", "dan", "eve", "kim")}
    for name in grants:
        await stored.ingest({"knows": edges.get(name, ["\x00"])}, name, level=2 * (name == "kim"))
    stored.plugin.revoke_consent_grant(grants["eve"])

    async def reached(depth, level=0):
        data = (await stored.query(depth=depth, level=level))["data"]
        assert data["context_bundle"]["excluded_count"] == 0
        return sorted(data["results"])

    assert await reached(0) == ["ada"]
    assert await reached(1) == ["ada", "bob"]
    assert await reached(5) == ["ada", "bob", "cy"]
    assert await reached(2, level=2) == ["ada", "bob", "cy", "dan", "kim"]


async def test_a_walk_stops_at_its_limit_and_says_so(monkeypatch):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with open_memory() as memory:
        names = [f"s{n}" for n in range(205)]
        await memory.ingest({"knows": names})
        await asyncio.gather(*(memory.ingest({"a": 1}, name) for name in names))
        answer = await memory.query(depth=1, limit=200)
    assert len(answer["data"]["results"]) == 200 and "200 subjects" in answer["warnings"][0]


async def test_large_answers_are_paged_without_loss_or_repeat(stored):
    for name in ("ada", "bob"):
        stored.grant(name)
        await asyncio.gather(*(stored.ingest({"tag": f"item {name}{n}"}, name) for n in range(60)))
    for fetch in (
        lambda **page: stored.query("ada", "bob", limit=30, **page),
        lambda **page: stored.navigate("item", limit=30, **page),
    ):
        found = await pages(fetch)
        assert [p["data"]["context_bundle"]["excluded_count"] for p in found] == [90, 60, 30, 0]
        assert len({fact["tag"] for page in found for fact in datas(page)}) == 120
        assert code(await fetch(cursor="3:eve")) == "invalid_arguments"
    for _ in range(2):
        await stored.ingest({"essay": "long " * 6000})
    assert [len(datas(page)) for page in await pages(stored.query)] == [1, 1, 50, 10]


async def test_navigate_ranks_by_relevance(stored):
    notes = [
        "Prefers green tea",
        "Tea at the CAFÉ, then a long walk",
        "Drives a green van",
        "喜欢绿茶",
    ]
    for name, note in zip(("ada", "bob", "ada", "bob"), notes, strict=True):
        stored.grant(name)
        await stored.ingest({"note": note}, name)

    async def found(query):
        return [notes.index(fact["note"]) for fact in datas(await stored.navigate(query))]

    assert await found("green tea") == [0, 2, 1]
    assert await found("cafe") == await found("walking") == [1]
    assert await found("prefer") == [0]
    assert await found("绿茶") == [3]
    assert sorted(await found("bob")) == [1, 3]
    assert await found("te") == await found("%") == []
    assert code(await stored.navigate("tea", purpose="ads")) == "consent_required"


async def test_forbidden_facts_change_no_count_rank_or_score(memory):
    memory.grant(classification_max=1)
    await memory.ingest({"note": "green tea"})
    await memory.ingest({"note": "black tea", "friend": "eve"})

    async def answers():
        searches = [await memory.navigate(q, classification_max=3) for q in ("green tea", "eve")]
        return [answer["data"] for answer in searches]

    before = await answers()
    for name, level in [("eve", 0), ("eve", 0), ("ada", 2)]:
        memory.grant(name, grantee_id="intern")
        assert (
            code(await memory.ingest({"note": "green tea, eve"}, name, level, by="intern")) == "ok"
        )
    assert await answers() == before and len(before[0]["facts"]) == 2


async def test_replay_gives_the_entry_with_its_proof_and_is_recorded(stored):
    stored.grant()
    fact = await stored.ingest({"pet": "cat"})
    answer = await stored.call("replay", audit_id=fact["audit_id"])
    data = answer["data"]
    assert data["replayed_payload"]["data"] == {"pet": "cat"}
    assert (data["event_type"], data["actor"]) == ("ingest.accepted", "mcp-user")
    assert data["record"]["data"]["entry_digest"] and data["time"] == data["record"]["time"]
    assert data["receipt"].startswith("c2sp.org/tlog-proof")
    [read] = await stored.records(call=answer["audit_id"])
    assert read["type"] == "replay.complete" and answer["audit_id"] != fact["audit_id"]
    queried = await stored.query()
    assert len(datas(queried)) == 1
    again = (await stored.call("replay", audit_id=queried["audit_id"]))["data"]["replayed_payload"]
    assert again["digest"] == queried["data"]["witness"]["result_digest"]
    assert '"cat"' not in json.dumps(await stored.records())


async def test_replay_checks_the_owner_and_every_subject(memory):
    memory.grant()
    memory.grant(grantee_id="intern")
    bob = memory.grant("bob")
    await memory.ingest({"a": 1}, "bob")
    queried = await memory.query("ada", "bob")
    replayed = await memory.call("replay", audit_id=queried["audit_id"])
    for audit_id, by in [(queried["audit_id"], "intern"), ("urn:aevum:audit:nothing", None)]:
        refused = await memory.call("replay", audit_id=audit_id, by=by)
        assert code(refused) == "replay_not_found"
        assert (await memory.records(id=refused["audit_id"]))[0]["code"] == "replay_not_found"
    memory.plugin.revoke_consent_grant(bob)
    memory.grant("bob", purpose="billing")
    for answer in (queried, replayed):
        assert code(await memory.call("replay", audit_id=answer["audit_id"])) == "consent_required"


async def test_every_id_that_is_returned_can_be_replayed(memory):
    answers = [await memory.query(), await memory.call("ingest"), await memory.navigate("a")]
    memory.grant()
    review = await memory.call("govern", action_type="x", reversible=True, consequential=False)
    task = await memory.call("create_task", name="x")
    answers += [
        review,
        {"audit_id": task["task_id"]},
        await memory.call("review", audit_id=review["audit_id"]),
        await memory.call("review", audit_id=review["audit_id"], action="veto"),
        await memory.call("commit", event_type="query.x", payload={}),
        await memory.call("relate", text="I want to kill myself", subject="ada"),
        await memory.call("relate", text="Hello", subject="ada"),
        await memory.call("get_task", task_id="nothing"),
        await memory.navigate("hello"),
    ]
    for answer in answers:
        replayed = await memory.call("replay", audit_id=answer["audit_id"])
        assert replayed["data"]["replayed_audit_id"] == answer["audit_id"]


@settings(max_examples=40)
@given(st.text(), st.text(min_size=1))
def test_no_text_breaks_a_search_a_cursor_or_an_id(text, other):
    async def run():
        async with open_memory() as memory:
            memory.grant()
            await memory.ingest({text: [other]})
            answers = [
                await memory.navigate(text),
                await memory.navigate(text, cursor=other),
                await memory.query(cursor=other, depth=1),
                await memory.call("commit", event_type=other, payload={}),
                await memory.call("replay", audit_id=other),
                await memory.call("review", audit_id=other),
            ]
        assert not {"tool_error", "hook_failed"} & set(map(code, answers))

    asyncio.run(run())
