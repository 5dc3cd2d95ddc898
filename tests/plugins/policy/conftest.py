from support.policies import governed

__all__ = ["governed"]
