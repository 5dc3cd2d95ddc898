"""Holds a call until a person approves it, in their client or at a terminal."""

from ._plugin import Approval
from ._remember import Remembered
from ._request import Request
from ._terminal import terminal_account, terminal_command

__all__ = ["Approval", "Remembered", "Request", "terminal_account", "terminal_command"]
