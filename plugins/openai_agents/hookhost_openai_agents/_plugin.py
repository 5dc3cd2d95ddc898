"""The plugin that the door turns on, so that it can say what the SDK's own tools would do."""

from hookhost import Call, Effect, hookimpl

NAME = "openai_agents"


class OpenAIAgents:
    def __init__(self) -> None:
        self.effects: dict[str, list[Effect]] = {}
        """By the id of a call under way. No client chooses that id, so none can claim them."""

    @hookimpl
    async def describe_call(self, call: Call) -> list[Effect] | None:
        if call.id in self.effects:
            call.note("described_by", NAME)
        return self.effects.get(call.id)
