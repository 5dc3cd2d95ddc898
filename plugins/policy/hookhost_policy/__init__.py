"""Decides each call by policies written in Cedar."""

from ._plugin import Policy

__all__ = ["Policy"]
