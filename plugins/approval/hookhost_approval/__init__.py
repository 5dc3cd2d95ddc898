"""Holds a call until a person approves it, in their client or at a terminal."""

from ._plugin import Approval
from ._queue import Request
from ._terminal import terminal_account, terminal_command

__all__ = ["Approval", "Request", "terminal_account", "terminal_command"]
