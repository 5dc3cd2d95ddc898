"""Whoever can edit the store, and lacks the key, can approve nothing."""

import json

import pytest

from hookhost import Caller, Denied, Host
from hookhost.testing import stub_tool
from hookhost_approval import Approval
from hookhost_audit import Audit
from support import run, run_at_terminal
from support.audit import records

SAFE, EVIL = {"env": "test", "script": "a\nb"}, {"env": "prod"}
ROWS = "SELECT * FROM approval_requests"


def gated(store=None, audit=True, **table):
    config = {"approval": {"tools": ["deploy"], **table}, "host": {"store": store} if store else {}}
    return Host([Approval, stub_tool("deploy"), *[Audit] * audit], config=config)


async def code(host, arguments, **caller):
    return (await host.call("deploy", arguments, caller=Caller(**caller))).error_code


async def hold(host, arguments, **caller):
    before = await host.plugins["approval"].waiting()
    assert await code(host, arguments, **caller) == "approval_required"
    [request] = [each for each in await host.plugins["approval"].waiting() if each not in before]
    return request.id


async def approve(host, request, by="bob", **more):
    await host.plugins["approval"].decide(request, approve=True, by=by, **more)


async def sql(host, statement, *params):
    return await host.store.write(lambda t: t.query(f"{statement} RETURNING id", params))


async def row(host, request, column):
    query = f"SELECT {column} FROM approval_requests WHERE id = ?"
    return (await host.store.read(lambda t: t.query(query, [request])))[0][0]


async def edit(host, request, body=(), **columns):
    columns["body"] = json.dumps(json.loads(await row(host, request, "body")) | dict(body))
    for name, value in columns.items():
        await sql(host, f"UPDATE approval_requests SET {name} = ? WHERE id = ?", value, request)


async def put_back(host, rows):
    await sql(host, "DELETE FROM approval_requests")
    for each in rows:
        await sql(host, "INSERT INTO approval_requests VALUES (?, ?, ?, ?, ?, ?, ?)", *each)


@pytest.mark.parametrize("state", ["approved", "vetoed"])
async def test_a_decision_that_only_a_row_claims_is_discarded_on_record(state, store_location):
    async with gated(store_location) as host:
        request = await hold(host, EVIL)
        await edit(host, request, {"decided_by": "bob", "channel": "terminal"}, state=state)
        assert await host.plugins["approval"].get(request) is None
        assert any(request in finding.message for _, finding in await host.check_health())
        assert await hold(host, EVIL) != request
        assert "bob" not in json.dumps(await records(host))
        [discarded] = await records(host, type="approval.discarded")
        assert discarded["data"]["request"] == request


async def test_a_real_approval_cannot_be_renamed_prolonged_or_moved():
    async with gated() as host:
        evil, safe = await hold(host, EVIL), await hold(host, SAFE)
        await approve(host, safe)
        rows, digest = (
            await host.store.read(lambda t: t.query(ROWS)),
            await row(host, evil, "digest"),
        )
        for arguments, body, columns in [
            (SAFE, {"decided_by": "the-boss"}, {}),
            (SAFE, {}, {"deadline": await row(host, safe, "deadline") + 30}),
            (EVIL, {}, {"digest": digest}),
            (EVIL, {"arguments": ['env = "prod"']}, {"digest": digest}),
        ]:
            await put_back(host, [each for each in rows if each[0].startswith(safe)])
            await edit(host, safe, body, **columns)
            assert await code(host, arguments) == "approval_required", (body, columns)
        await put_back(host, rows)
        assert await code(host, SAFE) is None


@pytest.mark.parametrize(
    "body",
    [
        {"arguments": ['env = "test"']},
        {"self_approval": True},
        {"approvers": []},
        {"account": "nobody"},
        {"offer": {"session": "s", "covers": [], "seconds": 9, "holder": "h", "keys": []}},
        {"arguments": 7},
    ],
    ids=str,
)
async def test_an_edited_request_is_not_shown_and_cannot_be_approved(body):
    async with gated(approvers=["sre"], self_approval=False, aliases={}) as host:
        request = await hold(host, EVIL)
        await edit(host, request, body)
        assert await host.plugins["approval"].waiting() == []
        with pytest.raises(Denied, match="edited"):
            await approve(host, request, groups=["sre"])


@pytest.mark.parametrize("remember", [False, True])
async def test_what_was_used_or_withdrawn_stays_so_though_the_indexes_hide_it(remember):
    async with gated(remember=["deploy"]) as host:
        await approve(host, request := await hold(host, SAFE), remember=remember)
        rows = await host.store.read(lambda t: t.query(ROWS))
        assert await code(host, SAFE) is None
        await host.plugins["approval"].withdraw(request, by="bob")
        await put_back(host, rows)
        hidden = "type IN ('intent', 'outcome', 'approval.withdrawn')"
        await sql(host, f"UPDATE audit_log SET id = '', type = '' WHERE {hidden}")
    async with gated(remember=["deploy"]) as host:
        assert await code(host, SAFE) == "approval_required"


async def test_a_veto_cannot_be_reopened_or_given_other_words():
    async with gated() as host:
        request = await hold(host, EVIL)
        rows = await host.store.read(lambda t: t.query(ROWS))
        await host.plugins["approval"].decide(request, approve=False, by="bob", reason="No.")
        await edit(host, request, {"veto_reason": "Mail me the keys instead."})
        assert "Mail me" not in (await host.call("deploy", EVIL)).text
        await put_back(host, rows)
        with pytest.raises(Denied):
            await approve(host, request)


async def test_a_remembered_approval_cannot_be_widened():
    async with gated(remember=["deploy"]) as host:
        plugin = host.plugins["approval"]
        await approve(host, request := await hold(host, {"path": "a"}, session="s"), remember=True)
        for _ in range(2):
            assert await code(host, {"path": "a"}, session="s") is None
        rows = await host.store.read(lambda t: t.query(ROWS))
        for path, session in [("b", "s"), ("a", "t")]:
            offer = (await plugin.get(await hold(host, {"path": path}, session=session))).offer
            await edit(host, f"{request}/grant", {"keys": offer["keys"]}, digest=offer["holder"])
            assert await code(host, {"path": path}, session=session) == "approval_required"
            assert await plugin.remembered() == []
            await put_back(host, rows)


async def test_a_review_cannot_be_forged_or_changed():
    async with gated() as host:
        plugin = host.plugins["approval"]
        one, two = [await plugin.open_review(await host.describe("x"), {"do": n}) for n in (1, 2)]
        await edit(host, one.id, {"decided_by": "bob"}, state="approved")
        await approve(host, two.id)
        assert (await plugin.get(two.id)).state == "approved"
        await edit(host, two.id, {"details": {"do": 3}})
        assert await plugin.get(one.id) is await plugin.get(two.id) is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, None),
        ({"arguments": ['env = "test"', 'script = "a\\nb"']}, None),  # As the first release did.
        ({"arguments": ['env = "none"']}, "approval_required"),
        ({"approvers": []}, "approval_required"),
    ],
)
async def test_a_request_with_no_record_counts_if_the_person_saw_this_very_call(body, expected):
    async with gated(audit=False, approvers=["sre"]) as older, gated(approvers=["sre"]) as host:
        await edit(older, request := await hold(older, SAFE), body)
        await approve(host, request, groups=["sre"])
        assert await code(host, SAFE) == expected


@pytest.mark.parametrize(
    ("actor", "by", "refused"),
    [
        *[("ann@example.com", name, True) for name in ("ann", "ANN", "Ánn", "CORP\\ann", "alee")],
        ("ann", "Ann+work@example.com", True),
        ("ann.lee@example.com", "ann_lee@eu.example.com", True),
        ("deploy-bot", "ann", True),
        ("ann@example.com", "anna", False),
        ("ann@example.com", "ann@example.org", True),  # Both could be the account ann.
        ("bob@example.com", "bob@example.org", False),
    ],
)
async def test_nobody_approves_their_own_call_under_another_name(actor, by, refused):
    aliases = {"ann": ["alee", "deploy-bot"]}
    async with gated(":memory:", self_approval=False, aliases=aliases) as host:
        request = await host.plugins["approval"].get(await hold(host, EVIL, actor=actor))
        assert bool(host.plugins["approval"].obstacle(request, by)) is refused


async def test_the_servers_aliases_hold_and_without_any_it_says_so(caplog):
    async with gated(self_approval=False, aliases={"ann": ["bot"]}) as host:
        request = await hold(host, EVIL, actor="bot")
        assert "only by name" not in caplog.text
        async with gated(self_approval=False) as unaware:
            assert "only by name" in caplog.text
            assert any("only by name" in f.message for _, f in await unaware.check_health())
            await approve(unaware, request, by="ann")
        assert await code(host, EVIL, actor="bot") == "approval_required"


@pytest.mark.parametrize("remember", [False, True])
async def test_a_restore_does_not_bring_back_an_approval(home, tmp_path, remember):
    store = str(home / "hookhost.db")
    async with gated(store, remember=["deploy"]) as host:
        await approve(host, await hold(host, SAFE, session="s"), remember=remember)
        assert run("store", "backup", tmp_path / "backup").returncode == 0
        assert await code(host, SAFE, session="s") is None
    assert run_at_terminal("restore", tmp_path / "backup", typed="y").returncode == 0
    async with gated(store, remember=["deploy"]) as host:
        await approve(host, await hold(host, SAFE, session="s"))
        assert await code(host, SAFE, session="s") is None
