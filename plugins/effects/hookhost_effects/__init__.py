"""Works out which files, programs and destinations a call touches, and marks its session."""

from ._plugin import Effects

__all__ = ["Effects"]
