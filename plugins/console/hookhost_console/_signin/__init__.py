"""Says which person a request comes from. Nothing that an agent holds gets past it."""

from .settings import Settings
from .signin import Person, Refused, SignIn

__all__ = ["Person", "Refused", "Settings", "SignIn"]
