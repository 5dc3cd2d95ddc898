"""Ways in which a config could leave a tool without its effects."""

import pytest

from hookhost import HookhostError, tool
from hookhost.testing import make_host
from hookhost_commands import Commands
from hookhost_effects import Effects


@pytest.mark.parametrize(
    "how",
    [
        {"argv": ["sh"], "stdin": "cat {what}"},
        {"argv": ["sh", "-c", 'cat "$F"'], "env": {"F": "{what}"}},
    ],
)
async def test_what_a_command_gets_by_stdin_or_env_is_followed(places, how):
    config = {"commands": {"show": {**how, "args": {"what": {"type": "string"}}}}}
    async with make_host(Effects, Commands, config=config) as host:
        call = await host.describe("show", {"what": ".env"})
        assert [e.target for e in call.effects if e.kind != "run"] == [f"{places.project}/.env"]
        call = await host.describe("show", {"what": "x" * 300_000})
        assert any(effect.details["unknown"] for effect in call.effects)


async def test_a_misspelt_argument_under_a_glob_stops_the_start():
    @tool
    def mail_send(recipients: list[str]) -> None:
        """Send."""

    config = {"effects": {"tools": {"mail_*": {"send": ["recipents"]}}}}
    with pytest.raises(HookhostError, match="Did you mean 'recipients'"):
        async with make_host(Effects, mail_send, config=config):
            pass


async def test_doctor_reports_a_project_that_is_not_there(places):
    async with make_host(Effects, config={"effects": {"project": "~/shpo"}}) as host:
        assert any("is not a folder" in found.message for _, found in await host.check_health())
