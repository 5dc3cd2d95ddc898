"""Puts existing MCP servers behind the hooks."""

from ._pins import Change
from ._plugin import Upstream

__all__ = ["Change", "Upstream"]
