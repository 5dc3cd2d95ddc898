"""A plain tool cannot be stopped, so it keeps its slot after its call has ended."""

import asyncio
import threading

import pytest

from hookhost import Tool
from hookhost.testing import make_host
from hookhost_ratelimit import RateLimit
from support import PATIENCE


@pytest.mark.parametrize("ending", ["cancelled", "timeout"])
async def test_a_slot_is_held_until_the_tool_has_ended(ending):
    def work(arguments, call):
        started.set()
        release.wait(PATIENCE)

    started, release = threading.Event(), threading.Event()
    slow = Tool("slow", work, timeout=0.2 if ending == "timeout" else None)
    async with make_host(RateLimit, slow, config={"ratelimit": {"rules": [{"in_flight": 1}]}}) as h:
        first = asyncio.create_task(h.call("slow"))
        await asyncio.to_thread(started.wait, PATIENCE)
        if ending == "cancelled":
            first.cancel()
        await asyncio.wait([first])
        assert (await h.call("slow")).error_code == "rate_limited"
        release.set()
        async with asyncio.timeout(PATIENCE):
            while (await h.call("slow")).is_error:
                await asyncio.sleep(0.01)
