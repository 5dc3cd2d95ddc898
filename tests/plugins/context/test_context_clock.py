"""Consent and facts, under a clock that is wrong for a while."""

import time

import pytest

from support.context import code

YEAR = 365 * 86400


@pytest.mark.parametrize("error", [YEAR, -YEAR])
async def test_a_wrong_clock_refuses_while_it_lasts_and_loses_nothing(memory, monkeypatch, error):
    now = time.time()
    memory.grant(expires_at=time.strftime("%Y-%m-%d", time.gmtime(now + YEAR / 2)))
    await memory.ingest({"a": 1})
    before = (await memory.query())["data"]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now + error)
        assert code(await memory.query()) == "consent_required"
    assert (await memory.query())["data"] == before


async def test_a_grant_added_ahead_says_how_to_replace_it(memory, monkeypatch):
    ahead = time.time() + YEAR
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: ahead)
        early = memory.grant()
    assert "revoke it and grant anew" in str(await memory.ingest({"a": 1}))
    memory.plugin.revoke_consent_grant(early)
    memory.grant()
    assert code(await memory.ingest({"a": 1})) == "ok"
