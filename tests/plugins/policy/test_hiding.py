"""A tool that a caller can never use is not shown to them."""

import asyncio

import pytest

from hookhost import Caller, tool
from support.policies import ALL, forbid, on, permit

WORK, X = 'resource == Tool::"work"', "context.arguments has x"


async def names(host, **caller):
    return [each.name for each in await host.tools_for(Caller(**caller))]


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (ALL + forbid(WORK), True),
        (ALL + forbid('resource.name like "w*" && resource.provider == "tools"'), True),
        (ALL + forbid(f"{X} || {WORK}"), True),
        (ALL + forbid(f"if {X} then {WORK} else !resource.read_only"), True),
        (permit("resource.read_only"), True),
        (permit(f"{X} && resource.read_only") + forbid("true", "@approval"), True),
        (ALL + forbid(f"{WORK} && {X}"), False),
        (ALL + forbid(f"{WORK} && context.hour >= 0"), False),
        (ALL + forbid(f"{WORK} && !context.session.private"), False),
        (ALL + forbid(f'{WORK} && principal in Group::"other"'), False),
        (ALL + forbid(WORK, "@approval"), False),
        (ALL + on("write"), False),
        (permit(f"resource.read_only || {X}", "@approval"), False),
    ],
)
async def test_only_what_is_always_refused_is_hidden(governed, text, hidden):
    async with governed(text) as host:
        assert await names(host) == (["look"] if hidden else ["look", "work"])
    async with governed(text, mode="shadow") as host:
        assert await names(host) == ["look", "work"]


async def test_no_error_tells_of_a_hidden_tool(governed):
    @tool
    def deploy(secret_target: int) -> None:
        """Deploy."""

    text = ALL + forbid('resource == Tool::"deploy" && !(principal in Group::"ops")')
    async with governed(text, deploy) as host:
        ops = Caller(groups=["ops"])
        assert "deploy" in await names(host, groups=["ops"]) and "deploy" not in await names(host)
        assert "secret_target" in (await host.call("deploy", caller=ops)).text
        assert "secret_target" not in (await host.call("deploy")).text
        assert "'deploy'" in (await host.call("deplyo", caller=ops)).text
        assert "'deploy'" not in (await host.call("deplyo")).text


async def test_clients_hear_of_an_edit_and_a_broken_one_shows_no_more(governed, home, monkeypatch):
    monkeypatch.setattr("hookhost_policy._plugin._WATCH_SECONDS", 0.01)
    async with governed(ALL) as host:
        changed = asyncio.Event()
        host.on_tools_changed(changed.set)
        (home / "org.cedar").write_text(ALL + forbid(WORK))
        await asyncio.wait_for(changed.wait(), 60)
        assert await names(host) == ["look"]
        (home / "org.cedar").write_text("broken")
        assert await names(host) == ["look"]
