"""Events, tasks and reviews."""

import pytest

from hookhost import Answer
from support.context import code, open_memory


def person(action):
    async def ask(message, schema=None, *, timeout):
        assert 'action_type = "wipe the cache"' in message
        return Answer(action)

    return ask


async def govern(memory, **more):
    action = {"action_type": "wipe the cache", "reversible": False, "consequential": True}
    return await memory.call("govern", **action, **more)


async def move(memory, task, state, by=None, **payload):
    payload = {"task_id": task["task_id"], **payload}
    return code(
        await memory.call("commit", event_type=f"agent.task.{state}", payload=payload, by=by)
    )


async def test_a_commit_needs_no_grant_and_replays_as_it_was(stored):
    event = await stored.call("commit", event_type="app.report_sent", payload={"pages": 3})
    assert event["data"] == {"committed": True, "event_type": "app.report_sent"}
    data = (await stored.call("replay", audit_id=event["audit_id"]))["data"]
    assert (data["replayed_payload"], data["event_type"]) == ({"pages": 3}, "app.report_sent")
    assert (
        code(await stored.call("replay", audit_id=event["audit_id"], by="x")) == "replay_not_found"
    )


async def test_event_types_have_a_grammar_and_the_hosts_are_reserved(memory):
    memory.grant()
    await memory.ingest({"a": 1})
    await memory.query()
    await memory.call("review", audit_id=(await govern(memory))["audit_id"], action="veto")
    written = {record["type"] for record in await memory.records()}
    tricks = {"Review.approved", " review.approved", "\uff52eview.x", "agent.task.completed"}
    for event_type in written | tricks | {"agent.task.created", "erasure.complete"}:
        answer = await memory.call("commit", event_type=event_type, payload={})
        assert code(answer) == "reserved_event_type", event_type
        assert (await memory.records(call=answer["audit_id"]))[0]["type"] == "commit.rejected"
    for event_type in ("", "App.x", "app..x", "app.x\n", "r\u0435view.approved"):
        answer = await memory.call("commit", event_type=event_type, payload={})
        assert code(answer) == "invalid_arguments", event_type


async def test_a_subject_puts_a_payload_under_consent(memory):
    event = {"event_type": "app.visit", "payload": {"a": 1}, "subject_id": "ada"}
    assert code(await memory.call("commit", **event)) == "consent_required"
    assert code(await memory.call("create_task", name="x", subject_id="ada")) == "consent_required"
    grant = memory.grant()
    committed = await memory.call("commit", **event)
    task = await memory.call("create_task", name="x", subject_id="ada")
    assert await memory.call("get_task", task_id=task["task_id"]) == task
    assert (await memory.query())["data"]["results"] == {}
    memory.plugin.revoke_consent_grant(grant)
    assert code(await memory.call("replay", audit_id=committed["audit_id"])) == "consent_required"
    assert code(await memory.call("get_task", task_id=task["task_id"])) == "consent_required"
    assert await move(memory, task, "working") == "consent_required"


async def test_a_task_is_stored_and_moves_by_checked_transitions(store_location):
    async with open_memory(store_location) as memory:
        task = await memory.call("create_task", name="Report", description="Q3", payload={"n": 1})
        assert task["state"] == "created"
        assert await move(memory, task, "working", message="Begun.") == "ok"
        assert await move(memory, task, "input_required") == "ok"
        assert await move(memory, task, "completed") == "invalid_transition"
        assert await move(memory, task, "working", by="intern") == "task_not_found"
        assert await move(memory, task, "working", artifacts="x") == "invalid_arguments"
        assert await move(memory, task, "created") == "reserved_event_type"
        assert await move(memory, task, "working") == "ok"
        assert await move(memory, task, "completed", artifacts=[{"file": "q3.pdf"}]) == "ok"
    async with open_memory(store_location) as memory:
        assert await move(memory, task, "working") == "invalid_transition"
        now = await memory.call("get_task", task_id=task["task_id"])
    assert (now["name"], now["description"], now["state"]) == ("Report", "Q3", "completed")
    assert [(m["role"], m["content"]) for m in now["messages"]] == [("agent", "Begun.")]
    assert (now["artifacts"], now["metadata"]["payload"]) == ([{"file": "q3.pdf"}], {"n": 1})


async def test_only_ones_own_tasks_are_tasks(memory):
    task = await memory.call("create_task", name="x")
    event = await memory.call("commit", event_type="app.x", payload={})
    for task_id, by in [("nothing", None), (event["audit_id"], None), (task["task_id"], "intern")]:
        assert code(await memory.call("get_task", task_id=task_id, by=by)) == "task_not_found"


async def test_a_task_waits_for_its_review(memory):
    task, review = await memory.call("create_task", name="x"), (await govern(memory))["audit_id"]
    assert await move(memory, task, "input_required", review_id=review) == "ok"
    assert await move(memory, task, "working") == "invalid_transition"
    await memory.host.plugins["approval"].decide(review, approve=True, by="ops-lead")
    assert await move(memory, task, "working") == "ok"


async def test_a_task_learns_nothing_from_the_review_of_another(memory):
    action = {"action_type": "x", "reversible": True, "consequential": False}
    review = (await memory.call("govern", by="intern", **action))["audit_id"]
    await memory.host.plugins["approval"].decide(review, approve=True, by="ops-lead")
    task = await memory.call("create_task", name="x")
    assert await move(memory, task, "input_required", review_id=review) == "ok"
    assert await move(memory, task, "working") == "invalid_transition"


async def test_only_a_person_can_approve_a_review(stored):
    opened = await govern(stored)
    assert (opened["status"], opened["review_required"]) == ("pending_review", True)
    context, review = opened["review_context"], {"audit_id": opened["audit_id"]}
    assert (context["proposed_action"], context["risk_assessment"]) == ("wipe the cache", "high")
    [waiting] = await stored.host.plugins["approval"].waiting()
    assert opened["audit_id"].endswith(waiting.id) and context["deadline"] == waiting.deadline
    for how in ({}, {"action": "approve"}, {"action": "approve", "ask": person("cancel")}):
        answer = await stored.call("review", **review, **how)
        assert (answer["status"], answer["review_context"]) == ("pending_review", context)
        assert f" approve {waiting.id}" in answer["data"]["next_step"]
    answer = await stored.call("review", **review, action="approve", ask=person("accept"))
    assert (answer["status"], answer["data"]["approved"]) == ("ok", True)
    assert (await stored.call("review", **review))["data"]["resolution"] == "approved"
    for action in ("approve", "veto"):
        assert (
            code(await stored.call("review", **review, action=action)) == "review_already_resolved"
        )


@pytest.mark.parametrize(
    "how", [{"action": "veto"}, {"action": "approve", "ask": person("decline")}]
)
async def test_a_veto_never_reads_as_success(memory, how):
    review = (await govern(memory))["audit_id"]
    for arguments in (how, {}):
        answer = await memory.call("review", audit_id=review, **arguments)
        assert (code(answer), answer["data"]["resolution"]) == ("review_vetoed", "vetoed")
    assert len(await memory.records(type="approval.vetoed")) == 1


async def test_silence_past_the_deadline_is_a_veto_even_if_nobody_polled(memory):
    review = (await govern(memory))["audit_id"]
    await memory.sql("UPDATE approval_requests SET deadline = deadline - 900")
    late = await memory.call("review", audit_id=review, action="approve", ask=person("accept"))
    assert code(late) == "review_already_resolved"
    await govern(memory)
    poll = await memory.call("review", audit_id=review)
    assert (code(poll), poll["data"]["resolution"]) == ("review_vetoed", "vetoed_by_timeout")


async def test_a_review_is_for_its_requester_and_the_approvers():
    async with open_memory(approval={"approvers": ["sre"], "self_approval": False}) as memory:
        review = {"audit_id": (await govern(memory, by="dev", groups=["sre"]))["audit_id"]}
        yes = {**review, "action": "approve", "ask": person("accept"), "groups": ["sre"]}
        assert code(await memory.call("review", **review, by="intern")) == "review_not_found"
        assert (
            code(await memory.call("review", **review, by="dev", action="ok")) == "invalid_action"
        )
        assert code(await memory.call("review", **yes, by="dev")) == "pending_review"
        assert (await memory.call("review", **yes, by="lead"))["data"]["decided_by"] == "lead"


async def test_a_task_with_too_many_events_can_only_end(memory, monkeypatch):
    monkeypatch.setattr("hookhost_context._tasks.MAX_EVENTS", 2)
    task = await memory.call("create_task", name="x")
    moves = [await move(memory, task, state) for state in ("working", "working", "failed")]
    assert moves == ["ok", "invalid_transition", "ok"]


async def test_doctor_hears_of_missing_consent_and_waiting_reviews(memory):
    async def statuses():
        plugins = memory.plugin, memory.host.plugins["approval"]
        return [(await plugin.check_health())[0].status for plugin in plugins]

    assert await statuses() == ["warning", "ok"]
    memory.grant()
    await govern(memory)
    assert await statuses() == ["ok", "warning"]
