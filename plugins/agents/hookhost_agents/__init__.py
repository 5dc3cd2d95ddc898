"""Sends a coding agent's own tools through the pipeline, by the hooks of its client."""

from ._command import Hook, hooks_for, is_ours
from ._plugin import Agents

__all__ = ["Agents", "Hook", "hooks_for", "is_ours"]
