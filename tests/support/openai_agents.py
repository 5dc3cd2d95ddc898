"""Runs of the real OpenAI Agents SDK with a scripted model, and a plugin that watches them."""

import importlib.util
import itertools
import os

from hookhost import hookimpl
from support import need

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
HAS_SDK = importlib.util.find_spec("agents") is not None
SECRET, CLEAN = "redis://:hunter2@cache", "redis://:[redacted]@cache"
_ids = (f"call_{n}" for n in itertools.count())


def sdk():
    need(HAS_SDK, "openai-agents")
    import agents

    agents.set_tracing_disabled(True)
    return agents


class Seen:
    """Keeps each call with its outcome."""

    def __init__(self):
        self.calls, self.outcomes = [], []

    @hookimpl
    async def after_call(self, call, outcome):
        self.calls.append(call)
        self.outcomes.append(outcome)

    @property
    def statuses(self):
        return [(c.tool, o.status) for c, o in zip(self.calls, self.outcomes, strict=True)]


def call(tool, arguments=None, **options):
    from agents.testing import function_call

    return function_call(tool, arguments or {}, call_id=next(_ids), **options)


def builtin(kind, **fields):
    """The model's request for one of the SDK's own tools, such as `shell_call`."""
    from openai.types.responses import ResponseOutputItem
    from pydantic import TypeAdapter

    made = next(_ids)
    item = {"type": kind, "id": made, "call_id": made, "status": "completed", **fields}
    return TypeAdapter(ResponseOutputItem).validate_python(item)


def script(*turns):
    """A model that takes these turns. Each is a call, a list of calls, or its final words."""
    from agents.testing import ScriptedModel, assistant_message

    turns = turns if turns and isinstance(turns[-1], str) else (*turns, "done")
    said = ([assistant_message(turn)] if isinstance(turn, str) else turn for turn in turns)
    return ScriptedModel([turn if isinstance(turn, list) else [turn] for turn in said])


def agent(*turns, name="agent", **options):
    return sdk().Agent(name=name, model=script(*turns), **options)


def told(agent):
    """The outputs of the tools, as the agent's model last got them."""
    items = agent.model.last_call.input
    return [item.get("output") for item in items if item.get("type", "").endswith("_output")]
