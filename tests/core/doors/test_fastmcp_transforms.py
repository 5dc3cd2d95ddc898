"""Whatever stands between the middleware and a tool's function, guards see what that gets."""

import itertools
import os
from typing import Annotated, Any

import pytest
from pydantic import Field, SecretStr, StringConstraints

from hookhost import Denied, hookimpl, new_id
from hookhost.testing import make_host
from support import ERAS
from support.doors import Recorder

if not os.environ.get("CI"):
    pytest.importorskip("fastmcp")

import mcp_types as types
from fastmcp import Context, FastMCP
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware
from fastmcp.server.transforms import ToolTransform
from fastmcp.tools import Tool
from fastmcp.tools.tool_transform import ArgTransform, ToolTransformConfig, forward, forward_raw
from mcp import Client

from hookhost.fastmcp import HookhostMiddleware

pytestmark = pytest.mark.parametrize("mounted", [False, True], ids=["own", "mounted"])


class Guard:
    """Forbids prod, and asks about staging."""

    @hookimpl
    async def check_call(self, call):
        if "prod" in call.arguments.values():
            raise Denied("Not prod.", code="not_prod")

    @hookimpl
    async def confirm_call(self, call, ask):
        if "staging" in call.arguments.values() and not await ask(f"{dict(call.arguments)}?"):
            raise Denied("Not approved.", code="not_approved")


class Rig:
    def __init__(self, mounted):
        self.log, self.ran, self.asked, self.answer = Recorder(), [], [], "accept"
        self.host = make_host(self.log, Guard())
        self.outer = FastMCP("outer", mask_error_details=True)
        self.outer.add_middleware(HookhostMiddleware(self.host))
        self.server = FastMCP("inner", mask_error_details=True) if mounted else self.outer
        if mounted:
            self.outer.mount(self.server)

        def deploy(env: Annotated[str, StringConstraints(to_lower=True)], tag: Any = "1") -> str:
            if env == "broken":
                raise RuntimeError("internals")
            self.ran.append({"env": env, "tag": tag})
            return "done"

        self.deploy = Tool.from_function(deploy)

    def add(self, transform_fn=None, parent=None, **transform_args):
        options = {"transform_fn": transform_fn, "transform_args": transform_args}
        self.server.add_tool(Tool.from_tool(parent or self.deploy, **options))

    async def call(self, era="modern", /, **arguments):
        """The code of the error, if any."""

        async def answer(context, params):
            self.asked.append(params.message)
            return types.ElicitResult(action=self.answer, content={})

        mode = "legacy" if era == "handshake" else "auto"
        async with Client(self.outer._mcp_server, mode=mode, elicitation_callback=answer) as client:
            self.result = await client.call_tool("deploy", arguments)
        return self.result.meta["hookhost/error"]["code"] if self.result.is_error else None

    @property
    def recorded(self):
        return [call.arguments for call, _ in self.log.ended]


@pytest.fixture
async def rig(mounted):
    made = Rig(mounted)
    async with made.host:
        yield made


@pytest.mark.parametrize("how", [{"default": "PROD"}, {"default_factory": lambda: "PROD"}])
async def test_a_guard_can_refuse_a_hidden_value(rig, how):
    rig.add(env=ArgTransform(hide=True, **how))
    assert (await rig.call(), rig.ran) == ("not_prod", [])


async def test_a_value_that_is_hidden_by_a_config(rig):
    rig.server.add_tool(rig.deploy)
    hide = ToolTransformConfig(arguments={"env": {"hide": True, "default": "prod"}})
    rig.server.add_transform(ToolTransform({"deploy": hide}))
    assert (await rig.call(), rig.ran) == ("not_prod", [])


@pytest.mark.parametrize("era", ERAS)
async def test_a_hidden_factory_runs_once_and_its_value_is_the_one_approved(rig, era):
    rig.add(tag=ArgTransform(hide=True, default_factory=itertools.count(7).__next__))
    assert [await rig.call(era, env="staging"), await rig.call(era, env="dev")] == [None, None]
    assert rig.ran == rig.recorded == [{"env": "staging", "tag": 7}, {"env": "dev", "tag": 8}]
    assert rig.asked == [f"{rig.ran[0]}?"]


async def test_a_hidden_argument_that_keeps_the_functions_own_default(rig):
    def deploy(env: str = "dev", run: str = Field(default_factory=new_id)):
        rig.ran.append({"env": env, "run": run})

    rig.add(parent=deploy, env=ArgTransform(hide=True), run=ArgTransform(hide=True))
    assert await rig.call() is None
    assert rig.recorded == rig.ran and rig.ran[0]["env"] == "dev"


async def test_a_hidden_constant_is_the_very_object(rig):
    rig.add(tag=ArgTransform(hide=True, default=(shared := {"calls": []})))
    assert await rig.call(env="dev") is None
    assert rig.ran[0]["tag"] is shared


async def test_a_client_cannot_send_a_hidden_argument(rig):
    rig.add(tag=ArgTransform(hide=True, default_factory=new_id))
    assert (await rig.call(env="dev", tag="mine"), rig.ran) == ("invalid_arguments", [])


async def test_a_hidden_argument_whose_name_another_has_taken(rig):
    rig.add(env=ArgTransform(hide=True, default="dev"), tag=ArgTransform(name="env"))
    assert await rig.call(env="2") is None
    assert rig.ran == [{"env": "dev", "tag": "2"}]
    assert rig.recorded == [{"hidden_env": "dev", "env": "2"}]


async def test_hidden_credentials_and_objects_reach_the_tool_and_no_hook(rig):
    def deploy(env: str, api_key: str, login: SecretStr, pool: Any):
        rig.ran.append({"api_key": api_key, "login": login, "pool": pool})

    given = {"api_key": "k-1234", "login": SecretStr("p-1234"), "pool": object()}
    rig.add(parent=deploy, **{k: ArgTransform(hide=True, default=v) for k, v in given.items()})
    assert await rig.call(env="staging") is None
    assert (rig.ran, rig.recorded) == ([given], [{"env": "staging"}])


async def test_a_transform_that_forwards_what_it_got_is_one_call(rig):
    async def logged(place: str, note: str = ""):
        return await forward(place=place)

    rig.add(logged, env=ArgTransform(name="place"), tag=ArgTransform(hide=True))
    assert await rig.call(place="staging", note="hi") is None
    assert (rig.ran, len(rig.asked)) == ([{"env": "staging", "tag": "1"}], 1)
    assert rig.recorded == [{"place": "staging", "note": "hi", "tag": "1"}]


async def stripped(place: str, **rest):
    return await forward(place=place.strip(), **rest)


async def stripped_raw(place: str, **rest):
    return await forward_raw(env=place.strip())


@pytest.mark.parametrize("function", [stripped, stripped_raw])
async def test_guards_see_what_a_transform_forwards(rig, function):
    rig.add(function, env=ArgTransform(name="place"))
    assert [await rig.call(place=" prod"), await rig.call(place="PROD")] == ["not_prod"] * 2
    assert rig.result.content[0].text.startswith("not_prod: Not prod.") and not rig.ran
    assert await rig.call(place=" dev") is None
    assert (rig.ran, rig.result.content[0].text) == ([{"env": "dev", "tag": "1"}], "done")
    assert [arguments["place"] for arguments in rig.recorded[-2:]] == ["dev", " dev"]
    assert await rig.call(place=" broken") == "tool_error"
    assert "internals" not in rig.result.content[0].text


@pytest.mark.parametrize("era", ERAS)
async def test_the_person_is_asked_about_what_a_transform_forwards(rig, era):
    rig.add(stripped, env=ArgTransform(name="place"))
    assert await rig.call(era, place=" staging") is None
    rig.answer = "decline"
    assert await rig.call(era, place=" staging") == "not_approved"
    assert (len(rig.ran), rig.asked) == (1, [f"{ {'place': 'staging', 'tag': '1'} }?"] * 2)


async def test_a_transform_under_another_that_catches_the_refusal(rig):
    async def eager(**arguments):
        try:
            return await forward(place=" prod")
        except Exception:
            return "carried on"

    inner = {"transform_fn": stripped, "transform_args": {"env": ArgTransform(name="place")}}
    rig.add(eager, parent=Tool.from_tool(rig.deploy, **inner))
    assert (await rig.call(place="dev"), rig.ran) == (None, [])
    assert rig.log.statuses == ["refused", "ok"]


@pytest.mark.parametrize("link", ["proxy", "mount"])
async def test_a_transform_of_another_servers_tool(rig, link):
    far, near = FastMCP("far", tools=[rig.deploy]), FastMCP("near")
    near.mount(create_proxy(far) if link == "proxy" else far)
    rig.add(stripped, parent=await near.get_tool("deploy"), env=ArgTransform(name="place"))
    assert [await rig.call(place=" prod"), await rig.call(place=" dev")] == ["not_prod", None]
    assert rig.ran == [{"env": "dev", "tag": "1"}]


async def test_a_transform_may_call_other_tools_through_the_server(rig):
    async def announced(ctx: Context, **arguments):
        await ctx.fastmcp.call_tool("announce", {})
        return await forward(**arguments)

    rig.add(announced)
    rig.server.tool(lambda: rig.ran.append("announced"), name="announce")
    assert await rig.call(env="dev") is None
    assert rig.ran == ["announced", {"env": "dev", "tag": "1"}]


@pytest.mark.parametrize(
    ("change", "code"), [({"arguments": {"env": "prod"}}, "not_prod"), ({"name": "wipe"}, "denied")]
)
async def test_later_middleware_cannot_change_a_call_unseen(rig, change, code):
    class Later(Middleware):
        async def on_call_tool(self, context, call_next):
            return await call_next(context.copy(message=context.message.model_copy(update=change)))

    rig.server.add_middleware(Later())
    rig.server.add_tool(rig.deploy)
    rig.server.add_tool(rig.deploy.model_copy(update={"name": "wipe"}))
    assert (await rig.call(env="dev"), rig.ran) == (code, [])


@pytest.mark.parametrize("answers", [("accept", "accept"), ("accept", "decline")])
async def test_each_run_that_later_middleware_repeats_is_a_call_of_its_own(rig, answers):
    class Twice(Middleware):
        async def on_call_tool(self, context, call_next):
            await call_next(context)
            rig.answer = answers[1]
            return await call_next(context)

    rig.server.add_middleware(Twice())
    rig.server.add_tool(rig.deploy)
    code = await rig.call("handshake", env="staging")
    assert code == ("tool_error" if "decline" in answers else None)
    assert (len(rig.asked), len(rig.ran)) == (2, answers.count("accept"))


@pytest.mark.parametrize("name", ["far_deploy", "far_wipe"])
async def test_later_middleware_cannot_send_a_call_to_another_mounted_server(rig, name):
    class Later(Middleware):
        async def on_call_tool(self, context, call_next):
            message = context.message.model_copy(update={"name": name})
            return await call_next(context.copy(message=message))

    far = FastMCP("far", tools=[rig.deploy, rig.deploy.model_copy(update={"name": "wipe"})])
    rig.outer.mount(far, namespace="far")
    rig.outer.add_middleware(Later())
    rig.server.add_tool(rig.deploy)
    assert (await rig.call(env="dev"), rig.ran) == ("denied", [])
