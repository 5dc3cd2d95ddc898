"""`hookhost init` and `hookhost doctor`: writing a first config, and checking a set-up."""

__all__: list[str] = []
