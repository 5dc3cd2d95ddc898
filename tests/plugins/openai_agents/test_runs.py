"""Which agents are reached, which session a call is in, and what of the SDK keeps working."""

import asyncio
import json

import pytest

from hookhost import Caller, HookhostError
from hookhost.testing import make_host
from hookhost_effects import Effects
from hookhost_openai_agents import govern
from hookhost_screen import Screen
from support import PATIENCE
from support.openai_agents import CLEAN, SECRET, Seen, agent, builtin, call, script, sdk, told


@pytest.fixture
def agents():
    return sdk()


@pytest.fixture
def seen():
    return Seen()


@pytest.fixture
async def host(seen):
    async with make_host(seen, Effects, Screen) as host:
        yield host


@pytest.fixture
def fetch(agents):
    @agents.function_tool
    def fetch(url: str):
        return SECRET

    return fetch


def get(name="example.com"):
    return call("fetch", {"url": f"https://{name}/"})


def shell():
    return builtin("shell_call", action={"commands": ["ls"]})


def named(seen):
    sends = [effect for each in seen.calls for effect in each.effects if effect.kind == "send"]
    return {effect.target: effect.details["named_by_user"] for effect in sends}


def marked(seen):
    return [each.notes["marks"]["untrusted"] for each in seen.calls]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("way", ["agent", "handoff", "chosen", "tool"])
async def test_every_agent_that_a_run_reaches_is_governed(agents, host, seen, fetch, way, late):
    inner = agent(get(), name="inner", tools=[fetch])
    first = agent(call("inner", {"input": "go"}) if way == "tool" else call("transfer_to_inner"))

    async def choose(context, arguments):
        return inner

    if late:
        govern(first, host)
    if way == "tool":
        first.tools.append(inner.as_tool("inner", "Ask."))
    elif way == "chosen":
        first.handoffs.append(agents.Handoff("transfer_to_inner", "", {}, choose, "inner"))
    else:
        first.handoffs.append(inner if way == "agent" else agents.handoff(inner))
    inner.handoffs.append(first)
    await agents.Runner.run(first if late else govern(first, host), "go")
    assert seen.statuses == [("fetch", "ok"), *[("inner", "ok")] * (way == "tool")]
    assert told(inner)[-1] == CLEAN and len({each.session for each in seen.calls}) == 1


async def test_clones_and_later_tools_are_governed_once_and_other_agents_are_not(
    agents, host, seen, fetch
):
    first = govern(govern(agent(get()), host), host)
    first.tools.append(fetch)
    clone, other = first.clone(model=script(get())), agent(get(), tools=[fetch])
    await asyncio.gather(*(agents.Runner.run(each, "go") for each in (first, clone, other)))
    assert [told(each) for each in (first, clone, other)] == [[CLEAN], [CLEAN], [SECRET]]
    assert len(seen.calls) == 2
    with pytest.raises(HookhostError, match="another host"):
        govern(first, make_host())


async def test_tools_that_cannot_be_governed_are_named(agents, host):
    hosted = agents.ShellTool(environment={"type": "container_auto"})
    inner = agent(name="inner", tools=[hosted])
    first = agent(tools=[agents.WebSearchTool()], handoffs=[agents.handoff(inner)])
    with pytest.raises(HookhostError) as raised:
        govern(first, host)
    assert "web_search (WebSearchTool of agent 'agent')" in str(raised.value)
    assert "shell (ShellTool of agent 'inner')" in str(raised.value)
    assert "ungoverned=['web_search', 'shell']" in str(raised.value)
    assert type(first) is type(inner) is agents.Agent

    govern(first, host, ungoverned=["web_search", "shell"])
    assert (await agents.Runner.run(first, "go")).final_output == "done"
    first.tools.append(agents.FileSearchTool(["store"]))
    with pytest.raises(HookhostError, match="file_search"):
        await agents.Runner.run(first, "go")


async def test_only_the_users_own_words_name_a_destination(agents, host, seen, fetch):
    inner = agent(get("model.example"), get("user.example"), name="inner", tools=[fetch])
    ask = call("inner", {"input": "Read https://model.example/"})
    first = agent(get("said.example"), ask, tools=[fetch, inner.as_tool("inner", "Ask.")])
    prompt = [
        {"role": "assistant", "content": "Try https://said.example/"},
        {"role": "user", "content": [{"type": "input_text", "text": "See https://user.example/"}]},
    ]
    await agents.Runner.run(govern(first, host), prompt)
    assert named(seen) == {"said.example": False, "model.example": False, "user.example": True}


async def test_concurrent_runs_have_their_own_callers_and_sessions(agents, host, seen, fetch):
    subject = agent(tools=[fetch, agents.ShellTool(str)])
    govern(subject, host, caller=lambda run: Caller(actor=run.context))
    turns = {"ann": [get(), shell()], "bob": [shell(), shell()]}
    configs = {who: agents.RunConfig(model=script(*each)) for who, each in turns.items()}
    await asyncio.gather(
        *(agents.Runner.run(subject, "go", context=who, run_config=configs[who]) for who in turns)
    )
    assert len({each.session for each in seen.calls}) == 2
    last = {each.actor: mark for each, mark in zip(seen.calls, marked(seen), strict=True)}
    assert last == {"ann": True, "bob": False}
    assert {each.client for each in seen.calls} == {"openai-agents"}


@pytest.mark.parametrize("way", ["history", "trimmed", "session", "caller"])
async def test_marks_follow_a_conversation_into_its_next_run(agents, host, seen, fetch, way):
    subject = agent([shell(), get()], "read", shell(), tools=[fetch, agents.ShellTool(str)])
    govern(subject, host, caller=Caller(session="chat-7") if way == "caller" else None)
    memory = agents.SQLiteSession("chat") if way == "session" else None
    result = await agents.Runner.run(subject, "go", session=memory)
    history = {"history": result.to_input_list(), "trimmed": result.to_input_list()[1:]}.get(
        way, []
    )
    await agents.Runner.run(subject, [*history, {"role": "user", "content": "on"}], session=memory)
    assert marked(seen)[-1] and len({each.session for each in seen.calls}) == 1
    if memory:
        memory.close()


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("kind", ["function", "shell", "inner"])
async def test_the_sdks_approval_pauses_a_run_which_resumes_in_its_session(
    agents, host, seen, fetch, kind, saved
):
    def make(*before):
        tool = agents.function_tool(lambda: SECRET, name_override="work", needs_approval=True)
        if kind == "shell":
            tool = agents.ShellTool(lambda _: SECRET, needs_approval=True)
        asked = shell() if kind == "shell" else call("work")
        if kind == "inner":
            inner = agent(*[asked] * len(before), SECRET, name="inner", tools=[tool])
            tool, asked = inner.as_tool("inner", "Ask."), call("inner", {"input": "go"})
        return govern(agent(*before, *[asked] * len(before), tools=[fetch, tool]), host)

    subject = make(get())
    state = (result := await agents.Runner.run(subject, "go")).to_state()
    assert not {"work", "shell"} & {each.tool for each in seen.calls}
    if saved:
        subject = make()
        state = await agents.RunState.from_json(subject, json.loads(result.to_state().to_string()))
    state.approve(state.get_interruptions()[0])
    await agents.Runner.run(subject, state)
    assert sum(each.tool in ("work", "shell") for each in seen.calls) == 1
    assert all(marked(seen)[1:]) and CLEAN in str(told(subject)[-1])


async def test_the_sdk_still_asks_when_validation_changes_what_its_rule_saw(agents, host):
    async def over_ten(context, arguments, call_id):
        return arguments.get("amount", 0) > 10

    @agents.function_tool(needs_approval=over_ten, strict_mode=False)
    def pay(amount: int = 99):
        return "paid"

    subject = govern(agent(call("pay", {"amount": 1}), call("pay"), tools=[pay]), host)
    assert (await agents.Runner.run(subject, "go")).interruptions and told(subject) == ["paid"]


async def test_guardrails_run_around_the_hooks_in_a_streamed_run(agents, host, seen, fetch):
    verdict, outputs = agents.ToolGuardrailFunctionOutput, []

    @agents.tool_input_guardrail
    def before(data):
        is_bad = "bad" in data.context.tool_arguments
        return verdict.reject_content("No.") if is_bad else verdict.allow()

    @agents.tool_output_guardrail
    def after(data):
        outputs.append(data.output)
        return verdict.allow()

    subject = govern(agent(get("bad.example"), get(), tools=[fetch]), host)
    fetch.tool_input_guardrails, fetch.tool_output_guardrails = [before], [after]
    events = [event async for event in agents.Runner.run_streamed(subject, "go").stream_events()]
    streamed = [e.item.output for e in events if getattr(e, "name", "") == "tool_output"]
    assert streamed == ["No.", CLEAN] and outputs == [CLEAN] and len(seen.calls) == 1


async def test_a_tool_that_is_disabled_while_the_model_thinks_does_not_run(agents, host, fetch):
    subject = govern(agent(get(), tools=[fetch]), host)
    fetch.is_enabled = lambda context, agent: not subject.model.calls
    with pytest.raises(agents.ModelBehaviorError, match="disabled"):
        await agents.Runner.run(subject, "go")


async def test_a_cancelled_run_cancels_its_call_on_record(agents, host, seen):
    started = asyncio.Event()

    @agents.function_tool
    async def hang():
        started.set()
        await asyncio.Event().wait()

    subject = govern(agent(call("hang"), tools=[hang]), host)
    running = asyncio.create_task(agents.Runner.run(subject, "go"))
    await asyncio.wait_for(started.wait(), PATIENCE)
    running.cancel()
    await asyncio.wait([running])
    await host.drain()
    assert seen.statuses == [("hang", "cancelled")]
