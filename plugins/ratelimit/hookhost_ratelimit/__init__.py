"""Rate limits and caps on calls in flight, shared by every process that uses the store."""

from ._plugin import RateLimit

__all__ = ["RateLimit"]
