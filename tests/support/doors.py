"""What the tests of the doors share."""

import json

from hookhost import hookimpl
from support import run

TOKEN = "ghp_" + "a1B2c3" * 6


class Recorder:
    """A plugin that keeps every call with its outcome."""

    def __init__(self):
        self.ended = []

    @hookimpl
    async def after_call(self, call, outcome):
        self.ended.append((call, outcome))

    @property
    def statuses(self):
        return [outcome.status for _, outcome in self.ended]


def intercept(half, message, *flags):
    """Run `hookhost intercept` as the gateway does. A string is sent as it is."""
    text = message if isinstance(message, str) else json.dumps(message)
    return run("intercept", half, *flags, stdin=text)


def gateway_call(name, arguments):
    return {"Session": {}, "Params": {"name": name, "arguments": arguments}, "Extra": None}
