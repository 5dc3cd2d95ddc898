"""The ways in that tests/test_doors.py does not cover."""

import pytest
from mcp import MCPError

from hookhost_freeze import Freezes
from support.agent_hooks import Machine
from support.http import http_client, serve
from support.rogue import FEATURES, Rogue
from support.upstreams import proxy


def test_an_agents_own_tools_stop_in_a_resident_process_that_is_running(tmp_path):
    with Machine(tmp_path) as machine:
        agent = machine.agent("claude-code")
        assert agent.shell("ls").stdout == ""
        machine.with_host(
            lambda host: host.plugins["hookhost_freeze"].freeze(by="bob", tool="Bash")
        )
        refused = agent.shell("ls")
    assert refused.decision == "deny" and "bob has frozen calls to Bash" in refused.reason


async def test_resources_and_prompts_stop(tmp_path):
    plan = {"resources": {"wiki://a": "A"}, "prompts": [{"name": "hi"}]}
    table = Rogue(tmp_path / "rogue", capabilities=FEATURES, **plan).table
    host = proxy(Freezes, rogue=table | {"resources": True, "prompts": True})
    async with serve(host, auth=False) as url, http_client("handshake", url) as client:
        assert (await client.read_resource("wiki://a")).contents[0].text == "A"
        await host.plugins["hookhost_freeze"].freeze(by="bob")
        for request in (client.read_resource("wiki://a"), client.get_prompt("rogue_hi")):
            with pytest.raises(MCPError, match="has frozen"):
                await request
