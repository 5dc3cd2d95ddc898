"""Puts existing MCP servers behind the hooks."""

from ._pins import Change
from ._plugin import Upstream
from ._tokens import expect_login

__all__ = ["Change", "Upstream", "expect_login"]
