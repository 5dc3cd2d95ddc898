"""The hooks."""

from hookhost import Call, hookimpl


class Agents:
    """The plugin."""

    @hookimpl
    async def identify_session(self, call: Call) -> str | None:
        return None
