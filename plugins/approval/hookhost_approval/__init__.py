"""Holds a call until a person approves it, in their client or at a terminal."""

from hookhost_audit import terminal_account

from ._plugin import Approval
from ._remember import Remembered
from ._request import Request
from ._terminal import terminal_command

__all__ = ["Approval", "Remembered", "Request", "terminal_account", "terminal_command"]
