"""Hosts that are governed by some Cedar text."""

import importlib.util

import pytest

from hookhost import hookimpl
from hookhost.testing import make_host, stub_tool
from hookhost_policy import Policy
from support import need

ALL = '@id("all") permit (principal, action, resource);\n'

DEMO_TOOLS = '''
from hookhost import hookimpl, tool

@tool(read_only=True)
def status() -> str:
    """Report."""
    return "fine"

@tool
def deploy(env: str = "prod", replicas: int = 1) -> str:
    """Deploy."""
    return "deployed"

@tool(sensitive=True)
def login(env: str) -> str:
    """Log in."""
    return "in"

@hookimpl
def register_tools():
    return [status, deploy, login]
'''


def forbid(condition, marks='@id("rule")'):
    return f"{marks} forbid (principal, action, resource) when {{ {condition} }};\n"


def permit(condition, marks='@id("grant")'):
    return f"{marks} permit (principal, action, resource) when {{ {condition} }};\n"


def on(action, condition="true", marks='@id("rule")'):
    """A forbid about one effect, or about several if their names are given with spaces."""
    actions = ", ".join(f'Action::"{name}"' for name in action.split())
    return f"{marks} forbid (principal, action in [{actions}], resource) when {{ {condition} }};\n"


class Person:
    """Approves whatever needs it."""

    @hookimpl
    async def confirm_call(self, call):
        self.reasons = call.approval_reasons
        return True if call.approval_reasons else None


class Notes:
    """Keeps what the policy plugin noted on the last call."""

    @hookimpl
    async def after_call(self, call):
        self.last, self.lines = call.notes.get("policy"), call.notes.get("policy_lines")


@pytest.fixture
def governed(home):
    """Makes a host with the tools `look` and `work`, whose policy is in `home / "org.cedar"`."""
    need(importlib.util.find_spec("cedarpy"), "cedarpy")

    def make(text, *plugins, host=None, stubs=True, **settings):
        path = home / "org.cedar"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        tools = (stub_tool("look", read_only=True), stub_tool("work")) if stubs else ()
        config = {"policy": {"files": [str(path)], **settings}, "host": host or {}}
        return make_host(Policy, Notes, *tools, *plugins, config=config)

    return make
