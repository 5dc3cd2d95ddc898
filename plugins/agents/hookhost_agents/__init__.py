"""Sends a coding agent's own tools through the pipeline, by the hooks of its client."""

from ._plugin import Agents

__all__ = ["Agents"]
