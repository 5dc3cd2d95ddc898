import pytest

from hookhost import Call, Host, tool


@tool(read_only=True)
async def whoami(call: Call) -> dict:
    """Say who is calling."""
    return {"actor": call.actor, "groups": list(call.groups), "session": call.session}


@pytest.fixture
def make():
    """Makes a host with the tool `whoami`. Keywords are the `[host.http]` table."""

    def build(*plugins, host=(), **http):
        return Host([whoami, *plugins], config={"host": {"http": http, **dict(host)}})

    return build
