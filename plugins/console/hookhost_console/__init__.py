"""A web page for people: waiting calls, the log and the freeze."""

from ._plugin import Console

__all__ = ["Console"]
