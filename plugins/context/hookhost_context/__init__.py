"""A durable memory that an agent can write and read only with consent, for a stated purpose."""

from ._grants import ConsentGrant
from ._plugin import Context

__all__ = ["ConsentGrant", "Context"]
