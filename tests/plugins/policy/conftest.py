from support.effects import places
from support.policies import governed

__all__ = ["governed", "places"]
