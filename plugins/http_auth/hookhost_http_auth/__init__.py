"""Says whose token an HTTP request bears: one of hookhost's own, or a JWT of an OIDC issuer."""

from ._plugin import HttpAuth

__all__ = ["HttpAuth"]
