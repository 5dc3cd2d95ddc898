"""Throwaway plugins for tests of the pipeline."""

from types import SimpleNamespace

from hookhost import Caller, Tool, hookimpl


def plugin(name, **hooks):
    return SimpleNamespace(name=name, **{key: hookimpl(hook) for key, hook in hooks.items()})


def raising(error):
    def hook():
        raise error

    return hook


def answering(answer, asked=None):
    async def ask(message, schema=None, *, timeout):
        if asked is not None:
            asked.append(message)
        return await answer() if callable(answer) else answer

    return Caller(ask=ask)


class Witness:
    """Provides the tool `work`, and remembers its runs and every outcome."""

    def __init__(self):
        self.runs, self.calls, self.outcomes = [], [], []

    @hookimpl
    async def register_tools(self):
        return [Tool("work", lambda arguments, call: self.runs.append(arguments) or "done")]

    @hookimpl
    async def after_call(self, call, outcome):
        self.calls.append(call)
        self.outcomes.append(outcome)
