"""Refuses calls at once, on every process of the store, until a person lifts the freeze."""

from ._plugin import Freezes
from ._value import Freeze

__all__ = ["Freeze", "Freezes"]
